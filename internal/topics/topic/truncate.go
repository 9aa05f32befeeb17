package topic

import (
	"context"
	"errors"
	"fmt"
	"time"

	"geminga/internal/base/audit"
	"geminga/internal/base/removal"
	"geminga/internal/topics/compact"
)

// truncation is the removal of a whole log. Ledgers go whole, so it first closes
// the open one, and that moment decides which entries go. It then moves every
// subscription past them, and drops them only once that is durable.
type truncation struct {
	by   audit.Actor
	done func(error)
	over chan struct{}
	// end is the first entry that stays, once cut is set.
	end int64
	cut bool
}

// Truncate removes all that the topic holds, whatever its retention and its
// subscriptions would keep, and returns once that is on record. Clients stay attached.
func (t *Topic) Truncate(ctx context.Context) error {
	if err := t.vouchFor(ctx, nil); err != nil {
		return err
	}
	for {
		err := t.await(ctx, func(done func(error)) {
			switch {
			case t.stream.Volatile():
				done(errVolatile)
			case t.truncation != nil:
				done(changingError(t.truncation.over)) // That one may have cut before this call.
			case t.compactor.Status().Running:
				done(fmt.Errorf("%w; truncate once it has ended", compact.ErrRunning))
			default:
				t.truncation = &truncation{by: audit.ActorFrom(ctx), done: done, over: make(chan struct{})}
				t.stream.Cut()
			}
		})
		earlier, waits := errors.AsType[changingError](err)
		if !waits {
			return err
		}
		if err := t.wait(ctx, earlier); err != nil {
			return err
		}
	}
}

// stepTruncation takes the place of trimming. So a compaction that starts meanwhile
// never has the only copy of a later entry, and can be discarded.
func (t *Topic) stepTruncation() {
	tr := t.truncation
	if !t.serving() || !tr.cut && t.stream.Cutting() {
		return
	}
	if !tr.cut {
		tr.end, tr.cut = t.stream.ClosedEnd(), true
		t.host.Log.Info("truncating", "entries", tr.end-t.stream.First())
		t.advanceAll(tr)
		t.saveHolds(func(err error) {
			if err != nil {
				t.endTruncation(tr, err)
			}
		})
	}
	t.advanceAll(tr) // One may have been made or moved back since.
	switch {
	case t.compactor.Status().Running:
	case t.compactor.Log().Exists():
		t.discardCompacted(t.requested(tr.by, removal.Messages, "truncated, with its compacted ledger"), func(error) {}) // Only a running compaction refuses.
	default:
		if t.stream.Truncate(min(tr.end, t.durableHold(t.stream.First())), tr.by); t.stream.First() >= tr.end && !t.stream.Trimming() {
			t.endTruncation(tr, nil)
		}
	}
}

// durableHold is what even a removal on request waits for: the state that a load needs.
func (t *Topic) durableHold(floor int64) int64 { return t.replayHold(t.clientsHold(floor)) }

func (t *Topic) advanceAll(tr *truncation) {
	for sub := range t.cursors {
		sub.advance(t.requested(tr.by, removal.Backlog, "truncated"), func() { sub.catchUp(tr.end) })
	}
}

func (t *Topic) endTruncation(tr *truncation, err error) {
	if t.truncation == tr {
		t.truncation = nil
		close(tr.over)
		tr.done(err)
	}
}

// saveHolds calls done once what trimming waits for is durable.
func (t *Topic) saveHolds(done func(error)) {
	t.maintainMarks(time.Now())
	t.state.Sync(done)
}

// Trim applies retention without waiting for the next check. The ledgers that it
// frees are gone for readers when it returns, and are deleted soon after.
func (t *Topic) Trim(ctx context.Context) error {
	return t.await(ctx, func(done func(error)) {
		t.fresh = false
		t.groups.hurry()
		t.saveHolds(done) // Each turn ends with trimming.
	})
}
