package offload

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"sync"
	"time"

	"geminga/internal/base/audit"
	"geminga/internal/base/removal"
	"geminga/internal/storage/ledger"
	"geminga/internal/storage/objstore"
)

// A partition uploads one ledger in a turn, and then goes to the back of the queue.

// enqueue needs mu.
func (o *Offloader) enqueue(t *tracked, c Charge) {
	if t.location = Location(c.Policy.Store); !t.queued && len(t.due)+len(t.asked) > 0 {
		t.queued, o.queue = true, append(o.queue, t)
	}
	o.poke()
}

func (o *Offloader) poke() {
	select {
	case o.wake <- struct{}{}:
	default:
	}
}

func (o *Offloader) dispatch(ctx context.Context, running *sync.WaitGroup) {
	for ctx.Err() == nil {
		var retry <-chan time.Time
		if o.startTurns(ctx, running) {
			retry = time.After(firstPause)
		}
		select {
		case <-o.wake:
		case <-retry:
		case <-ctx.Done():
		}
	}
}

// startTurns reports whether some partition waits out a pause. A request waits for none.
func (o *Offloader) startTurns(ctx context.Context, running *sync.WaitGroup) (pausing bool) {
	o.mu.Lock()
	defer o.mu.Unlock()
	now := time.Now()
	o.queue = slices.DeleteFunc(o.queue, func(t *tracked) bool {
		store, failing := o.stores[t.location]
		switch {
		case len(t.due)+len(t.asked) == 0:
			t.queued = false
			return true
		case o.working >= o.opts.Workers:
			return false
		case len(t.asked) == 0 && (now.Before(t.retry.until) || now.Before(store.until)):
			pausing = true
			return false
		case failing: // One partition tries it for all.
			o.stores[t.location] = backoff{store.pause, now.Add(store.pause)}
		}
		turn, abort := context.WithCancel(ctx)
		id := t.next()
		t.abort, o.working = abort, o.working+1
		running.Go(func() {
			defer abort()
			o.takeTurn(turn, t, id)
		})
		return true
	})
	return pausing
}

func (t *tracked) next() int64 {
	if len(t.asked) > 0 {
		return t.asked[0]
	}
	return t.due[max(0, slices.IndexFunc(t.due, func(id int64) bool { return !t.troubled[id] }))]
}

func (o *Offloader) takeTurn(ctx context.Context, t *tracked, id int64) {
	c, ours := o.opts.Broker.Charge(t.id) // The partition may have moved, or its policy changed.
	uploaded, err := false, c.Policy.Obstacle()
	if !ours {
		o.forget(t)
	} else if err == nil {
		uploaded, err = o.upload(ctx, c, id)
	}
	failed := err != nil && ours && ctx.Err() == nil
	if failed {
		o.countFailure(err)
		o.opts.Logger.Warn("cannot offload a ledger; it stays on its bookies", "topic", t.name, "ledger", id, "cause", err)
	}

	o.mu.Lock()
	defer o.mu.Unlock()
	t.abort, t.queued, o.working = nil, false, o.working-1
	switch location := Location(c.Policy.Store); {
	case err == nil:
		t.done[id], t.retry = true, backoff{}
		if t.due, t.asked = t.undone(t.due), t.undone(t.asked); uploaded {
			t.status.LastLedger, t.status.LastSuccess = id, o.opts.Now()
			delete(o.stores, location)
		}
	case failed:
		t.retry.fail(time.Now())
		if t.status.LastFailure = o.opts.Now(); slices.Contains(t.asked, id) {
			t.asked, t.status.Err = nil, err
		}
		if store := o.stores[location]; isOfStore(err) {
			store.fail(time.Now())
			o.stores[location] = store
		} else {
			t.troubled[id] = true
		}
	}
	o.enqueue(t, c)
}

// upload does nothing for a ledger that has an object already, or has been deleted.
func (o *Offloader) upload(ctx context.Context, c Charge, id int64) (uploaded bool, err error) {
	status, err := o.opts.Ledgers.OffloadStatus(ctx, id)
	if err == nil && status.State < ledger.Offloaded {
		if err = o.listForRelease(ctx, id); err == nil {
			status, err = o.opts.Ledgers.Offload(ctx, id, Location(c.Policy.Store))
		}
		uploaded = err == nil
	}
	if uploaded {
		o.offloads.Add(1)
		o.note(c.Name, "a ledger is copied to the object store", id, status)
		_ = o.listForRelease(ctx, id) // This only has the leader look sooner.
	}
	if errors.Is(err, ledger.ErrNotFound) {
		err = nil
	}
	return uploaded, err
}

func (o *Offloader) note(topicName, why string, id int64, status ledger.OffloadStatus) {
	o.opts.Trail.Note(audit.Routine, audit.Event{
		Cause: "offload", Policy: "offloadPolicies", Kind: string(removal.Ledger), Name: topicName, Why: why,
		Details: map[string]string{"ledger": strconv.FormatInt(id, 10), "object": status.Key},
	})
}

func isOfStore(err error) bool {
	return errors.Is(err, objstore.ErrUnavailable) || errors.Is(err, objstore.ErrDenied)
}

func (o *Offloader) countFailure(err error) {
	if o.failures.Add(1); isOfStore(err) {
		o.storeFailures.Add(1)
	}
}
