package sequence

import (
	"fmt"
	"math"

	"geminga/internal/base/wire/kafkabatch"
)

// windowSize is how many batches a Kafka producer may have without an answer.
const windowSize = 5

// Batch is a record batch's place among those of its producer.
type Batch struct {
	Producer int64
	Epoch    int16
	// First and Last are the sequence numbers of its first and last record.
	First, Last int32
}

// Of returns the place that a record batch claims, and whether it claims any.
func Of(records kafkabatch.Batch) (_ Batch, idempotent bool) {
	b := Batch{Producer: records.ProducerID(), Epoch: records.ProducerEpoch(), First: records.BaseSequence()}
	b.Last = add(b.First, int32(records.Span()-1))
	return b, b.Producer >= 0 && b.Epoch >= 0
}

// add wraps to 0, as sequence numbers do.
func add(sequence, n int32) int32 { return (sequence + n) & math.MaxInt32 }

// Follows reports whether the same producer made b after other, under the same epoch.
func (b Batch) Follows(other Batch) bool {
	distance := add(b.First, -other.First)
	return b.Producer == other.Producer && b.Epoch == other.Epoch && distance > 0 && distance <= math.MaxInt32/2
}

// window is a producer's last batches, which are consecutive and of one epoch.
type window struct {
	batches [windowSize]placed // Oldest first.
	n       int
	epoch   int16
}

// placed is a batch that has an offset.
type placed struct {
	first, last int32
	offset      int64
}

func (w *window) newest() placed { return w.batches[w.n-1] }

// next is the sequence number that must come next under an epoch.
func (w *window) next(epoch int16) int32 {
	if epoch != w.epoch {
		return 0
	}
	return add(w.newest().last, 1)
}

// judge says whether a batch repeats one of a window that is not empty, or else may follow it.
func (w *window) judge(b Batch) (original int64, repeat bool, _ error) {
	if b.Epoch < w.epoch {
		return 0, false, fmt.Errorf("%w: producer %d has gone on from epoch %d to %d", ErrOldEpoch, b.Producer, b.Epoch, w.epoch)
	}
	if b.Epoch == w.epoch {
		for _, p := range w.batches[:w.n] {
			if p.first == b.First && p.last == b.Last {
				return p.offset, true, nil
			}
		}
	}
	if next := w.next(b.Epoch); b.First != next {
		return 0, false, fmt.Errorf("%w: producer %d sent %d under epoch %d, where %d comes next", ErrOutOfOrder, b.Producer, b.First, b.Epoch, next)
	}
	return 0, false, nil
}

// push starts afresh at a gap, which a replay meets if the producer had been forgotten.
func (w *window) push(b Batch, offset int64) {
	switch {
	case w.n == 0 || b.Epoch != w.epoch || b.First != w.next(b.Epoch):
		*w = window{epoch: b.Epoch}
	case w.n == windowSize:
		w.n = copy(w.batches[:], w.batches[1:])
	}
	w.batches[w.n] = placed{b.First, b.Last, offset}
	w.n++
}
