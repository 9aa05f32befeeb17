package node

import (
	"context"
	"log/slog"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"geminga/internal/base/meta"
	"geminga/internal/base/meta/memstore"
)

// cutOff is one node's way to a store, on which its lease can be kept from renewal.
type cutOff struct {
	meta.Backend
	cut atomic.Bool
}

func (c *cutOff) Renew(ctx context.Context, lease meta.LeaseID) error {
	if c.cut.Load() {
		return meta.ErrUnavailable
	}
	return c.Backend.Renew(ctx, lease)
}

func (c *cutOff) Grant(ctx context.Context, ttl time.Duration) (meta.LeaseID, error) {
	if c.cut.Load() {
		return 0, meta.ErrUnavailable
	}
	return c.Backend.Grant(ctx, ttl)
}

// standBy runs a candidate, lets the election settle, and says whether it serves.
func standBy(t *testing.T, store meta.Backend, name string) *atomic.Bool {
	var serving atomic.Bool
	halt, resign := standby{
		store: store, name: name, log: slog.New(slog.DiscardHandler),
		serve: func(context.Context) { serving.Store(true) },
		yield: func(error) { serving.Store(false) },
	}.start()
	t.Cleanup(resign)
	t.Cleanup(halt)
	time.Sleep(time.Minute)
	return &serving
}

func TestBrokerKeepsServingWithoutTheMetadataStore(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := memstore.New()
		first, second := standBy(t, store, "first"), standBy(t, store, "second")
		store.SetDown(true)
		time.Sleep(time.Minute)
		if !first.Load() || second.Load() {
			t.Errorf("in the outage, first serves: %t, and second: %t", first.Load(), second.Load())
		}
		store.SetDown(false)
		time.Sleep(time.Minute)
		if first.Load() == second.Load() {
			t.Errorf("after the outage, both serve: %t", first.Load())
		}
	})
}

func TestBrokerYieldsToItsSuccessor(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := memstore.New()
		way := &cutOff{Backend: store}
		first, second := standBy(t, way, "first"), standBy(t, store, "second")
		way.cut.Store(true)
		time.Sleep(time.Minute)
		if first.Load() || !second.Load() {
			t.Errorf("first serves: %t, and second: %t", first.Load(), second.Load())
		}
	})
}

func TestOneOfTwoNamesakesServes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := memstore.New()
		if first, second := standBy(t, store, "same"), standBy(t, store, "same"); first.Load() == second.Load() {
			t.Errorf("both serve: %t", first.Load())
		}
	})
}
