package bookie

import (
	"context"
	"errors"

	"geminga/internal/storage/bookie/entrylog"
)

// Mark returns the present moment, for Drop.
func (b *Bookie) Mark() uint64 {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.activity.now
}

// Drop frees the bookie's copy of a closed ledger. It leaves no tombstone, so
// the ledger can be stored here again, and any fence stays. It does nothing,
// and reports false, if an add to the ledger may have been under way at any
// time since mark.
//
// Only the index records a drop. So nothing that is replayed can remove a later
// add, and the entries may be back after a crash or a rebuild.
func (b *Bookie) Drop(ctx context.Context, ledger int64, mark uint64) (dropped bool, err error) {
	if err := errors.Join(ctx.Err(), checkLedger(ledger)); err != nil {
		return false, err
	}
	req := dropRequest{ledger: ledger, mark: mark, result: make(chan dropResult, 1)}
	select {
	case b.drops <- req:
		result := <-req.result
		return result.dropped, result.err
	case <-b.keeperDone:
		b.mu.Lock()
		defer b.mu.Unlock()
		return false, b.unavailable()
	case <-ctx.Done():
		return false, ctx.Err()
	}
}

type dropRequest struct {
	ledger int64
	mark   uint64
	result chan dropResult
}

type dropResult struct {
	dropped bool
	err     error
}

// drop runs on the keeper. So an add that is admitted after the check stays in
// memory until the index has changed, and is neither removed nor taken for a
// repeat.
func (b *Bookie) drop(req dropRequest) error {
	b.mu.Lock()
	refusal := b.unavailable()
	quiet := refusal == nil && b.activity.quietSince(req.ledger, req.mark)
	if quiet {
		b.cache.forget(req.ledger)
	}
	b.mu.Unlock()
	if !quiet {
		req.result <- dropResult{err: refusal}
		return nil
	}
	err := b.archive.drop(req.ledger)
	b.reader.cache.forget(req.ledger)
	req.result <- dropResult{dropped: err == nil, err: err}
	return err
}

func (a *archive) drop(ledger int64) error {
	c := newChange()
	err := a.index.LedgerRuns(ledger, 0, func(run entrylog.Run) bool {
		c.remove = append(c.remove, run)
		return true
	})
	if err != nil || len(c.remove) == 0 {
		return err
	}
	return a.commit(c)
}

// maxRemembered is how many ledgers may take adds before marks start to expire.
const maxRemembered = 1 << 17

// activity knows which ledgers have had adds lately. Its clock ticks when an
// add is settled.
type activity struct {
	now      uint64
	inFlight map[int64]int
	// recent and older give the time of each ledger's last add since horizon.
	recent, older        map[int64]uint64
	recentSince, horizon uint64
}

func newActivity() activity { return activity{inFlight: map[int64]int{}, recent: map[int64]uint64{}} }

func (a *activity) admitted(ledger int64) { a.inFlight[ledger]++ }

func (a *activity) settled(ledger int64) {
	if n := a.inFlight[ledger]; n > 1 {
		a.inFlight[ledger] = n - 1
	} else {
		delete(a.inFlight, ledger)
	}
	if len(a.recent) == maxRemembered {
		a.older, a.horizon = a.recent, a.recentSince
		a.recent, a.recentSince = map[int64]uint64{}, a.now
	}
	a.now++
	a.recent[ledger] = a.now
}

// deleted forgets a ledger that has nothing left to protect.
func (a *activity) deleted(ledger int64) {
	delete(a.recent, ledger)
	delete(a.older, ledger)
}

func (a *activity) quietSince(ledger int64, mark uint64) bool {
	return a.inFlight[ledger] == 0 && max(a.horizon, a.recent[ledger], a.older[ledger]) <= mark && mark <= a.now
}
