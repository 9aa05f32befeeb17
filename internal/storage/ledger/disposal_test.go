package ledger

import (
	"context"
	"slices"
	"testing"

	"geminga/internal/base/meta"
	"geminga/internal/base/meta/memstore"
)

// forgetfulStore lists nothing, as if the listing had ended early.
type forgetfulStore struct{ meta.Store }

func (forgetfulStore) List(context.Context, string) ([]meta.KV, meta.Revision, error) {
	return nil, 1, nil
}

func TestAShortListingCondemnsNothing(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		kept, deleted := w.create(single).ID(), w.create(single).ID()
		w.commit(meta.Delete(recordKey(deleted)))
		client := NewClient(forgetfulStore{w.store}, w.fleet, Options{Logger: quiet})
		defer client.Close()
		d, err := client.Disposable(w.ctx, "b0", []int64{kept, deleted})
		if must(t, err); !slices.Equal(d.Deleted, []int64{deleted}) || len(d.Surplus) > 0 {
			t.Errorf("got %+v", d)
		}
	})
}

func TestAFailedReadCondemnsNothing(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		id := w.create(single).ID()
		w.commit(meta.Delete(recordKey(id)))
		for failing := range 4 {
			calls := 0
			w.store.SetFault(func(memstore.Call) memstore.Fault {
				calls++
				return memstore.Fault{Drop: calls == failing+1}
			})
			if d, err := w.client.Disposable(w.ctx, "b0", []int64{id}); err == nil || len(d.Deleted) > 0 {
				t.Errorf("with read %d failing: got %+v, %v", failing, d, err)
			}
		}
	})
}

func TestMetadataOlderThanTheBookieCondemnsNothing(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		forgotten := []int64{w.create(single).ID() + 1, 5000}
		_, err := w.client.Disposable(w.ctx, "b0", forgotten)
		wantError(t, err, meta.ErrBadRecord)

		must(t, AfterRestore(w.ctx, w.store))
		restarted := NewClient(w.store, w.fleet, Options{Logger: quiet})
		defer restarted.Close()
		l, err := restarted.Create(w.ctx, CreateRequest{Quorums: single})
		if must(t, err); l.ID() <= 5000 {
			t.Errorf("ledger %d may be on the bookies already", l.ID())
		}
		w.commit(meta.Delete(recordKey(l.ID())))
		d, err := restarted.Disposable(w.ctx, "b0", append(forgotten, l.ID()))
		if must(t, err); !slices.Equal(d.Deleted, []int64{l.ID()}) {
			t.Errorf("got %+v", d)
		}
	})
}
