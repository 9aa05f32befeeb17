package fleet_test

import (
	"testing"

	"geminga/internal/base/meta"
	"geminga/internal/base/wire/bookiewire"
	"geminga/internal/storage/fleet"
	"geminga/internal/storage/ledger"
)

func TestAnUnreadableLocationBreaksNoRuleOfPlacement(t *testing.T) {
	run(t, func(r *rig) {
		_, err := r.store.Commit(r.Context(), meta.Txn{Then: []meta.Op{meta.Put("bookies/locations/a", []byte("junk"))}})
		r.must(err)
		r.start("a")
		r.start("b")
		r.start("c")
		two, gold := ledger.Quorums{Ensemble: 2, Write: 2, Ack: 2}, ledger.Affinity{Primary: "gold"}
		r.places(two, "b", "c")
		r.places(standard, "a", "b", "c")
		_, err = r.PlaceIn(gold, ledger.Quorums{Ensemble: 1, Write: 1, Ack: 1}, false)
		r.fails(err, bookiewire.ErrUnavailable, "gold")
		if r.Outside(gold, "a") || !r.Outside(gold, "b") {
			r.Error("a bookie is outside a group if, and only if, that is known")
		}

		r.open(fleet.Options{StrictAffinity: true})
		r.must(r.Wait(r.Context()))
		r.places(two, "b", "c")
		_, err = r.Place(ledger.Quorums{Ensemble: 3, Write: 3, Ack: 3}, false)
		r.fails(err, bookiewire.ErrUnavailable, "strictBookieAffinityEnabled")
	})
}
