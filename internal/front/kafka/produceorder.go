package kafka

import (
	"errors"
	"sync"
	"time"

	"geminga/internal/topics/sequence"
	"geminga/internal/topics/topic"
)

// When a batch fails, its client may have later ones on their way, which must not be
// stored ahead of its repeat. Sequence numbers see to that once a partition knows the
// producer, so a lane need only say which batches follow one that failed. Nothing marks
// those of other producers: they are refused until the failed batch comes again, or the
// client has had time to hear of the failure.

const (
	// hearingTime is half of the time for which clients back off by default.
	hearingTime = 50 * time.Millisecond
	// repeatPatience is how long a failed batch is expected back.
	repeatPatience = 30 * time.Second
)

// laneOrder remembers the first of a lane's batches that its client has to send again.
type laneOrder struct {
	mu       sync.Mutex
	failed   batchClaim
	failedIn uint64    // The number of its request.
	until    time.Time // Zero if there is none.
}

// overtakes reports whether a batch was made after the one that failed.
func (o *laneOrder) overtakes(claim batchClaim, arrived time.Time) bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	switch {
	case !arrived.Before(o.until) || claim.idempotent != o.failed.idempotent:
		return false
	case claim.idempotent:
		return claim.place.Follows(o.failed.place)
	case claim.checksum == o.failed.checksum && claim.checksum != 0:
		o.until = time.Time{}
		return false
	}
	return true
}

// fail notes a batch's error. An idempotent producer uses its sequence numbers again
// even after one that is final, for the halves of a batch that was too large.
func (o *laneOrder) fail(claim batchClaim, request uint64, err error) {
	if errors.Is(err, topic.ErrOvertaking) || errors.Is(err, sequence.ErrOutOfOrder) || errors.Is(err, sequence.ErrOldEpoch) ||
		!claim.idempotent && !produceRetriable(err) {
		return
	}
	now := time.Now()
	o.mu.Lock()
	defer o.mu.Unlock()
	later := claim.place.Follows(o.failed.place)
	if !claim.idempotent {
		later = !o.failed.idempotent && request > o.failedIn
	}
	switch {
	case !later || !now.Before(o.until):
		o.failed, o.failedIn, o.until = claim, request, now.Add(repeatPatience)
	case claim.idempotent: // Those behind it may have had to wait for all that time.
		o.until = now.Add(repeatPatience)
	}
}

// answered notes that a request's reply is going out.
func (o *laneOrder) answered(request uint64) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.failedIn == request && !o.failed.idempotent && !o.until.IsZero() {
		o.until = time.Now().Add(hearingTime)
	}
}
