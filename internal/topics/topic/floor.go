package topic

import (
	"context"
	"errors"
	"fmt"
	"strconv"

	"geminga/internal/base/audit"
	"geminga/internal/base/formats"
	"geminga/internal/base/removal"
	"geminga/internal/topics/compact"
	"geminga/internal/topics/stream"
)

// Deleting the messages below an index raises the stream's floor, in one transaction
// with the audit record. From then on nobody is given them. The rest follows from the
// floor, also after a crash: cursors move up to it, and the ledgers below it are dropped.
// An entry that holds the floor stays whole for subscriptions.

// ErrCompactOnly means that the cleanup policy lets only compaction remove messages.
var ErrCompactOnly = errors.New("cleanup.policy does not include delete")

// prefixDeletion is the state of that work.
type prefixDeletion struct {
	by audit.Actor // Who last asked, if that was since the load.
	// raised is closed when the floor that is being raised is on record.
	raised chan struct{}
	// These are the floors that cursors were last moved to, and saved for.
	followed, saved int64
}

// DeleteBelow deletes the messages below an index, or all if it is negative, whatever
// retention, subscriptions and groups would keep. It returns the log's start once that is on record.
func (t *Topic) DeleteBelow(ctx context.Context, index int64) (start int64, _ error) {
	if t.formats != nil {
		if err := t.formats.Require(ctx, formats.Kafka); err != nil {
			return 0, err
		}
	}
	to, start, err := t.findFloor(ctx, index)
	if err != nil || to.Index <= start {
		return start, err
	}
	for {
		err := t.await(ctx, func(done func(error)) { t.raiseFloor(to, audit.ActorFrom(ctx), done) })
		earlier, waits := errors.AsType[changingError](err)
		if !waits {
			return to.Index, err
		}
		if err := t.wait(ctx, earlier); err != nil {
			return 0, err
		}
	}
}

func (t *Topic) findFloor(ctx context.Context, index int64) (to stream.Edge, start int64, err error) {
	var h *History
	if err := t.call(func() error {
		if cleanup := t.host.Policies.Cleanup; cleanup.Compact && !cleanup.Expire {
			return fmt.Errorf("%w; set it to compact,delete", ErrCompactOnly)
		} else if t.stream.Volatile() {
			return errVolatile
		}
		h = t.history(t.stream.View())
		return nil
	}); err != nil {
		return to, 0, err
	}
	switch to.Index = index; {
	case index < 0 || index == h.End:
		to = stream.Edge{Ordinal: h.end, Index: h.End}
	case index > h.End:
		err = h.refuse(index)
	case index <= h.Start:
	case index < h.first.Index:
		to.Ordinal, err = h.findSurvivor(ctx, index)
	default:
		to.Ordinal, err = h.locate(ctx, index)
	}
	return to, h.Start, err
}

// findSurvivor returns an ordinal that divides the survivors which subscriptions see into
// those wholly below an index, and the others.
func (h *History) findSurvivor(ctx context.Context, index int64) (int64, error) {
	low, high := h.view.Floor().Ordinal, min(h.horizon, h.first.Ordinal)
	for low < high {
		middle := low + (high-low)/2
		var found []compact.Survivor
		for next := middle; len(found) == 0 && h.log.Next(next) < high; { // Some may be lost.
			var err error
			if found, next, err = h.log.Read(ctx, next, 1); err != nil {
				return 0, err
			}
		}
		if len(found) == 0 || indexAfter(found[0].Entry) > index {
			high = middle
		} else {
			low = found[0].Ordinal + 1
		}
	}
	return low, nil
}

func (t *Topic) raiseFloor(to stream.Edge, by audit.Actor, done func(error)) {
	start := t.indexBounds().Start
	switch {
	case t.stream.Raising():
		done(changingError(t.deletion.raised))
	case to.Index <= start:
		done(nil)
	default:
		order := t.requested(by, removal.Messages, "records were deleted up to an offset")
		order.Details = map[string]string{"before": strconv.FormatInt(start, 10), "after": strconv.FormatInt(to.Index, 10)}
		t.deletion.by = by
		t.recordFloor(to, &order, func() {
			if to.Ordinal == t.acceptedEnd() {
				t.stream.Cut() // All of the open ledger can go.
			}
			t.showLog()
			done(nil)
		})
	}
}

func (t *Topic) recordFloor(to stream.Edge, order *removal.Order, done func()) {
	raised := make(chan struct{})
	t.deletion.raised, to.Ordinal = raised, max(to.Ordinal, t.stream.Floor().Ordinal)
	t.stream.RaiseFloor(to, order, func() {
		close(raised)
		done()
	})
}

// stepFloor starts what the floor calls for.
func (t *Topic) stepFloor() {
	if !t.serving() {
		return
	}
	t.keepStart()
	floor, d := t.stream.Floor().Ordinal, &t.deletion
	if floor == 0 {
		return
	}
	oldest, closed := t.stream.Oldest()
	droppable := closed && oldest <= floor
	if d.followed < floor || droppable { // A subscription may have been made, or moved back, since.
		for sub := range t.cursors {
			if sub.cursor.First() < floor {
				sub.advance(t.requested(d.by, removal.Backlog, "it lay below the log start offset"), func() { sub.catchUp(floor) })
			}
		}
	}
	if droppable && d.saved < floor {
		d.saved = floor
		t.saveHolds(func(error) {}) // If that fails, the next check saves them.
	}
	d.followed = floor
	if t.truncation != nil {
		return
	}
	log, running := t.compactor.Log(), t.compactor.Status().Running
	// Without a threshold, that would also end the hold on what is not yet compacted.
	if !running && log.Exists() && log.Horizon() <= floor && (t.host.Policies.CompactionThreshold > 0 || floor == t.acceptedEnd()) {
		t.discardCompacted(t.requested(d.by, removal.Messages, "the compacted ledger lay below the log start offset"), func(error) {}) // Only a running compaction refuses.
	} else if droppable && !running {
		t.stream.Truncate(min(floor, t.durableHold(oldest)), d.by)
	}
}

// keepStart records the log's start before its first compaction, after which the
// start no longer follows from the segments.
func (t *Topic) keepStart() {
	if !t.compactor.Status().Running || t.compactor.Log().Exists() || t.stream.Raising() {
		return
	}
	if first, _ := t.stream.Indexes(); first > t.stream.Floor().Index && !t.stream.Trimming() && (t.formats == nil || t.formats.Allows(formats.Kafka)) {
		t.recordFloor(stream.Edge{Ordinal: t.stream.First(), Index: first}, nil, func() {})
	}
}
