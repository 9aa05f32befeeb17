package memstore

import (
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"geminga/internal/base/meta"
)

func TestFaults(t *testing.T) {
	for label, tc := range map[string]struct {
		fault              Fault
		err                error
		atOnce, eventually bool // Whether the write is there.
	}{
		"slow":       {Fault{Delay: time.Second}, nil, true, true},
		"dropped":    {Fault{Drop: true}, meta.ErrUnavailable, false, false},
		"lost reply": {Fault{LoseReply: true}, meta.ErrUnavailable, true, true},
		"late":       {Fault{Delay: 2 * Timeout}, meta.ErrUnavailable, false, true},
	} {
		synctest.Test(t, func(t *testing.T) {
			s := New()
			s.SetFault(func(c Call) Fault {
				if c.Writes("a") {
					return tc.fault
				}
				return Fault{}
			})
			if _, err := s.Commit(t.Context(), meta.Txn{Then: []meta.Op{meta.Put("a", nil)}}); !errors.Is(err, tc.err) {
				t.Errorf("%s: got %v, want %v", label, err, tc.err)
			}
			for i, want := range []bool{tc.atOnce, tc.eventually} {
				if kv, err := s.Get(t.Context(), "a"); err != nil || kv.Exists() != want {
					t.Errorf("%s: read %d gave %+v, %v", label, i, kv, err)
				}
				time.Sleep(time.Minute)
			}
		})
	}
}

func TestHistoryIsBounded(t *testing.T) {
	s := New()
	var last meta.Revision
	for range maxHistory + 1 {
		var err error
		if last, err = s.Commit(t.Context(), meta.Txn{Then: []meta.Op{meta.Put("a", nil)}}); err != nil {
			t.Fatal(err)
		}
	}
	next := func(after meta.Revision) (meta.Update, error) {
		w, err := s.Watch(t.Context(), "a", after)
		if err != nil {
			t.Fatal(err)
		}
		return w.Next()
	}
	if _, err := next(1); !errors.Is(err, meta.ErrCompacted) {
		t.Errorf("from the start: %v", err)
	}
	if update, err := next(last - 1); err != nil || update.Revision != last {
		t.Errorf("from near the end: %+v, %v", update, err)
	}
}
