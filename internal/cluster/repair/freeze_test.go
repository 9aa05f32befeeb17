package repair

import (
	"errors"
	"slices"
	"testing"
	"time"

	"geminga/internal/base/meta"
	"geminga/internal/base/removal"
	"geminga/internal/storage/ledger"
	"geminga/internal/storage/roster"
)

func (r *rig) write(ops ...meta.Op) {
	r.t.Helper()
	_, err := r.store.Commit(r.ctx, meta.Txn{Then: ops})
	must(r.t, err)
}

func TestASweepWaitsOutAFreeze(t *testing.T) {
	inCluster(t, 3, Options{}, func(t *testing.T, r *rig) {
		g, absent := r.fill(quorums(3, 3, 3), 6)[2], r.nodes[0] // So that it surely has a copy.
		r.kill(absent)
		r.write(ledger.DeleteOp(g.ID()))
		r.broker.ledgers.Collect()
		time.Sleep(time.Minute)
		if _, err := r.broker.ledgers.Open(r.ctx, g.ID()); !errors.Is(err, ledger.ErrNotFound) {
			t.Fatalf("the ledger is not deleted: %v", err)
		}
		for _, frozen := range []bool{true, false} {
			if r.write(removal.Freeze(frozen)); frozen {
				r.start(absent)
			}
			time.Sleep(2 * time.Minute)
			if held := r.held(absent); slices.Contains(held, g.ID()) != frozen {
				t.Errorf("frozen %v: the bookie holds %v", frozen, held)
			}
		}
	})
}

func TestAFreezeDoesNotStopADecommission(t *testing.T) {
	inCluster(t, 3, Options{}, func(t *testing.T, r *rig) {
		g := r.fill(quorums(2, 2, 2), 6)[2]
		r.write(removal.Freeze(true), ledger.DeleteOp(g.ID()))
		listed, err := r.broker.ledgers.List(r.ctx)
		must(t, err)
		named := listed[slices.IndexFunc(listed, func(l ledger.Listed) bool { return l.ID == g.ID() })].Bookies[0]
		leaving := r.nodes[slices.IndexFunc(r.nodes, func(n *node) bool { return n.bookie.ID() == named })]
		must(t, roster.Drain(r.ctx, r.store, leaving.name))
		r.await("the bookie is decommissioned", func(Status) bool {
			members, err := r.broker.roster.Members()
			must(t, err)
			return slices.ContainsFunc(members, func(m roster.Member) bool { return m.Standing == roster.Decommissioned })
		})
	})
}
