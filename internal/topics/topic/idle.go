package topic

import (
	"context"
	"time"

	"geminga/internal/topics/policy"
)

// Rest is what a partition with no client knows, and its records may not tell.
type Rest struct {
	// Since is when it last had a client or a new subscription, or else its load.
	Since time.Time
	// Unacked is for Survey.
	Unacked int64
}

// rest reports whether there is no client.
func (t *Topic) rest() (Rest, bool) {
	c, since := t.Counters(), t.lastProducer
	if c.Producers.Load()+c.Consumers.Load()+c.IndexReaders.Load() > 0 {
		return Rest{}, false
	}
	if last := c.lastClient.Load(); last != nil && last.After(since) {
		since = *last
	}
	for _, sub := range t.subscriptions {
		if !sub.Durable { // Its reader is coming back from a seek.
			return Rest{}, false
		}
		if sub.idleSince.After(since) {
			since = sub.idleSince
		}
	}
	return Rest{since, t.oldestUnacked()}, true
}

// Tend is Maintain for a partition that was loaded only for that, and had been
// without clients since the given time. It does nothing if one has come.
func (t *Topic) Tend(idleSince time.Time) {
	untouched := false
	_ = t.call(func() error { // One that is closing needs no upkeep.
		if untouched = t.Counters().lastClient.Load() == nil; untouched {
			for _, sub := range t.subscriptions {
				if !sub.idleSince.After(t.lastProducer) { // It came with the load.
					sub.idleSince = idleSince
				}
			}
		}
		return nil
	})
	if untouched {
		t.Maintain()
	}
}

// Progress is how far the work that Tend started has come.
type Progress struct {
	// Busy is set while anything is under way, and Compacting if that may take long.
	Busy, Compacting bool
	// Unacked is for Survey.
	Unacked int64
}

// Progress also has cursors saved at once, since trimming waits for that.
func (t *Topic) Progress() (p Progress, err error) {
	err = t.call(func() error {
		if _, unused := t.rest(); unused {
			t.state.Release()
		}
		p.Compacting, p.Unacked = t.compactor.Status().Running, t.oldestUnacked()
		p.Busy = p.Compacting || t.confirmingThreshold || t.expiring || t.groups.asking || t.backlog.busy() || t.changing > 0 || !t.stream.Idle() || !t.state.Idle()
		return nil
	})
	return p, err
}

func (t *Topic) inactive(p policy.Policies) (Rest, bool) {
	now := time.Now()
	rest, unused := t.rest()
	return rest, unused && now.Sub(rest.Since) >= p.Inactivity.After && t.changing == 0 &&
		!t.compactor.Status().Running && t.outlook().Disposable(p, t.host.Wall(now))
}

// Inactive reports whether the policies let the partition be deleted now.
func (t *Topic) Inactive(p policy.Policies) (inactive bool) {
	_ = t.call(func() error { // One that is closing cannot tell.
		_, inactive = t.inactive(p)
		return nil
	})
	return inactive
}

// CloseIfInactive is Close if the partition is Inactive. No client can attach between the two.
func (t *Topic) CloseIfInactive(ctx context.Context, p policy.Policies) (rest Rest, closed bool) {
	_ = t.call(func() error { // One that is closing cannot tell.
		if rest, closed = t.inactive(p); closed {
			t.drain()
		}
		return nil
	})
	if closed {
		t.Close(ctx)
	}
	return rest, closed
}
