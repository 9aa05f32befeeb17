package repair

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"

	"geminga/internal/base/meta"
	"geminga/internal/cluster/repair/repairpb"
	"geminga/internal/storage/ledger"
	"geminga/internal/topics/catalog"
)

// wishListings is how often the ledgers are listed for one wish. The second listing
// finds those that a broker made as the first was taken. With no bound, a broker
// that has other defaults would have its writers fenced for ever.
const wishListings = 2

// wish asks for every ledger to have as many copies as a new one of its topic would,
// and in the same groups of bookies.
type wish struct {
	id string
	// defaults are for topics with no policy of their own.
	defaults ledger.Quorums
	done     bool
}

// ReplicateOp records the wish that old ledgers be raised to the quorums of their
// topics' policies, or with none, to the defaults. It replaces an earlier one.
func ReplicateOp(defaults ledger.Quorums) meta.Op {
	return wish{id: rand.Text(), defaults: defaults}.put()
}

func (w wish) pending() bool { return w.id != "" && !w.done }

func (w wish) put() meta.Op {
	q := w.defaults
	return meta.Put(wishKey, meta.Encode(&repairpb.Wish{
		Id: w.id, EnsembleSize: uint32(q.Ensemble), WriteQuorum: uint32(q.Write), AckQuorum: uint32(q.Ack), Done: w.done,
	}))
}

func decodeWish(kv meta.KV) (wish, error) {
	var stored repairpb.Wish
	err := meta.Decode(kv, &stored)
	q := ledger.Quorums{Ensemble: int(stored.GetEnsembleSize()), Write: int(stored.GetWriteQuorum()), Ack: int(stored.GetAckQuorum())}
	return wish{id: stored.GetId(), defaults: q, done: stored.GetDone()}, err
}

// followWish brings the worklist in line with the wish on record. It reports
// whether that is pending, and has nothing left to do.
func (a *auditor) followWish(ctx context.Context) (met bool, _ error) {
	var now meta.Record[wish]
	if err := a.wishes.Read(func(v *meta.View[wish]) (err error) {
		now, err = v.Get(wishKey)
		return err
	}); err != nil {
		now = meta.Record[wish]{} // Repair must go on. The monitor reports an unreadable wish.
	}
	if now.Revision != a.wish.Revision {
		a.wish, a.listings = now, 0
		a.work.forgetRaises()
	}
	if !now.Value.pending() {
		return false, nil
	}
	for ; a.listings < wishListings && !a.work.raising(); a.listings++ {
		if err := a.planRaises(ctx, now.Value.defaults); err != nil {
			return false, fmt.Errorf("find the ledgers to raise: %w", err)
		}
	}
	return !a.work.raising() && len(a.work.undecided) == 0, nil
}

func (a *auditor) planRaises(ctx context.Context, defaults ledger.Quorums) error {
	listed, err := a.Ledgers.List(ctx)
	if err != nil {
		return err
	}
	// The catalog is read second, so a topic that it lacks has been deleted.
	topics := catalog.New(a.Store, catalog.Options{Logger: a.Logger})
	defer topics.Close()
	if err := topics.Barrier(ctx); err != nil {
		return err
	}
	a.work.undecided = nil
	for _, l := range listed {
		switch wanted, err := layoutOf(ctx, a.Store, topics, l.Owner, defaults); {
		case errors.Is(err, meta.ErrUnavailable):
			return err
		case l.Err != nil || l.Offload.State == ledger.Released || errors.Is(err, catalog.ErrTopicNotFound):
		case err != nil:
			a.Logger.Error("a ledger is not raised, since its topic's policies cannot be read; correct that, and run `geminga bookies replicate` again",
				"ledger", l.ID, "error", err)
			a.work.undecided = append(a.work.undecided, l.ID)
		case l.Quorums.Below(wanted.Quorums) || a.Ledgers.Strays(wanted.Affinity, l.Bookies...):
			a.work.raise(l.ID, wanted.Quorums)
		}
	}
	return nil
}

func (a *auditor) finishWish(ctx context.Context) error {
	met := a.wish.Value
	met.done = true
	_, err := a.Store.Commit(ctx, meta.Txn{If: []meta.Cond{a.term.Holds(), meta.Unchanged(wishKey, a.wish.Revision)}, Then: []meta.Op{met.put()}})
	if err == nil {
		a.Logger.Info("every ledger has the quorums that its topic calls for", "defaults", met.defaults)
	} else if !errors.Is(err, meta.ErrConflict) {
		return fmt.Errorf("record that the ledgers are raised: %w", err)
	}
	return nil
}
