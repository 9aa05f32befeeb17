package kafka

import (
	"context"
	"errors"
	"time"

	"geminga/internal/storage/ledger"
	"geminga/internal/topics/topic"
)

const (
	// coldWait is how long an object store may hold up a reply, and so the connection's
	// other partitions and requests (P6). Once it has, further reads have coldGlance,
	// which is enough for what has been fetched already.
	coldWait, coldGlance = 250 * time.Millisecond, 10 * time.Millisecond
	// coldStuck is how long a partition gets empty replies before it gets errors.
	coldStuck = 10 * time.Second
)

// readBriefly returns an empty page rather than wait long for an object store. The request
// to the store goes on, and a later fetch finds its result.
func (f *fetch) readBriefly(ctx context.Context, place *fetchPlace, rest topic.PageRead) (topic.Page, error) {
	wait := coldWait
	if f.storeSlow.Load() {
		wait = coldGlance
	}
	ctx, cancel := ledger.WithColdPatience(ctx, wait)
	defer cancel()
	page, err := rest(ctx)
	if !errors.Is(err, context.Canceled) || !errors.Is(context.Cause(ctx), ledger.ErrStoreSlow) {
		place.coldSince = time.Time{}
		return page, err
	}
	if f.storeSlow.Store(true); place.coldSince.IsZero() {
		place.coldSince = time.Now()
	} else if time.Since(place.coldSince) > coldStuck {
		return topic.Page{}, ledger.ErrStoreSlow
	}
	return topic.Page{}, nil
}
