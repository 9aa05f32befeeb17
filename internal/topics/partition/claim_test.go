package partition

import (
	"errors"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"geminga/internal/base/meta"
	"geminga/internal/base/meta/memstore"
)

func take(t *testing.T, store meta.Store) *Claim {
	t.Helper()
	c, _, err := Take(t.Context(), store, "topic", -1, 1)
	if err != nil {
		t.Fatal(err)
	}
	return c
}

func put(t *testing.T, c *Claim, value string) error {
	return c.Commit(t.Context(), meta.Txn{Then: []meta.Op{meta.Put(c.Key("k"), []byte(value))}})
}

func expectValue(t *testing.T, store meta.Store, c *Claim, want string) {
	t.Helper()
	if kv, err := store.Get(t.Context(), c.Key("k")); err != nil || string(kv.Value) != want {
		t.Fatalf("stored %q (%v), want %q", kv.Value, err, want)
	}
}

func TestAnEarlierOwnerCannotWrite(t *testing.T) {
	store := memstore.New()
	old, current := take(t, store), take(t, store)
	if err := put(t, current, "new"); err != nil {
		t.Fatal(err)
	}
	if err := put(t, old, "old"); !errors.Is(err, ErrLost) {
		t.Fatalf("the earlier owner got %v", err)
	}
	expectValue(t, store, current, "new")
}

func TestAClaimNeedsItsGuards(t *testing.T) {
	if _, _, err := Take(t.Context(), memstore.New(), "topic", 0, 1, meta.Present("bundle")); !errors.Is(err, ErrLost) {
		t.Fatalf("got %v", err)
	}
}

func TestAWriteHappensOnceWhateverBecomesOfItsFirstAttempt(t *testing.T) {
	for what, fault := range map[string]memstore.Fault{
		"dropped":    {Drop: true},
		"reply lost": {LoseReply: true},
		"late":       {Delay: time.Minute},
	} {
		t.Run(what, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				store := memstore.New()
				c := take(t, store)
				var spent atomic.Bool
				store.SetFault(func(memstore.Call) memstore.Fault {
					if spent.Swap(true) {
						return memstore.Fault{}
					}
					return fault
				})
				if err := errors.Join(put(t, c, "first"), put(t, c, "second")); err != nil {
					t.Fatal(err)
				}
				time.Sleep(time.Hour)
				expectValue(t, store, c, "second")
			})
		})
	}
}
