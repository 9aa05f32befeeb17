package topic

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"geminga/internal/base/meta"
	"geminga/internal/base/wire/bookiewire"
	"geminga/internal/storage/ledger"
	"geminga/internal/topics/partition"
	"geminga/internal/topics/policy"
)

// storage is the state of the topic's dealings with bookies that cannot give it
// what its policies ask for.
type storage struct {
	// onFull is Shared.OnFull.
	onFull func()
	// hindered is whether the log last said that there was a setback.
	hindered bool
	// settling are those who wait for the ledgers to follow the policies.
	settling []func(error)
}

// SetPolicies replaces the topic's policies. It never blocks, and calls take
// effect in the order made. Nobody may change p afterwards.
func (t *Topic) SetPolicies(p *policy.Policies) {
	t.host.Loop.Post(func() {
		before := t.host.Policies
		if t.host.Policies = p; t.stream.Volatile() {
			t.host.Policies = new(p.NonPersistent())
		}
		if t.serving() {
			t.followDedupPolicy()
			t.dropUnencrypted()
		}
		if t.host.Policies.Backlog != before.Backlog {
			t.checkBacklog()
		}
		if t.host.Policies.Dedup.SnapshotInterval != before.Dedup.SnapshotInterval {
			t.stopSaveTimer()
		}
		t.followRates()
		for _, sub := range t.active {
			rules := sub.rules()
			sub.dispatcher.SetLimits(rules.MaxUnackedPerConsumer, rules.MaxUnackedPerSubscription)
			sub.dispatcher.SetDelays(t.delaysInForce())
			sub.wake()
		}
	})
}

// AwaitPolicies returns once the policies set so far govern every later write,
// or the bookies have turned out to be too few for them.
func (t *Topic) AwaitPolicies(ctx context.Context) error {
	err := t.await(ctx, func(done func(error)) { t.settling = append(t.settling, done) })
	if errors.Is(err, ErrClosed) {
		return nil // It takes no more writes.
	}
	return err
}

// Abandon closes the topic at once, and leaves the rest to recovery.
func (t *Topic) Abandon(cause error) { t.host.Loop.Post(func() { t.host.Stop(cause) }) }

// CloseIfFenced abandons the topic if bookies say that someone else has recovered
// one of its open ledgers. An idle topic would not find that out by itself.
func (t *Topic) CloseIfFenced(ctx context.Context) {
	heads := func() []*ledger.Ledger { return []*ledger.Ledger{t.stream.Head(), t.state.Head()} }
	var open []*ledger.Ledger
	_ = t.call(func() error { // A topic that is closing has none.
		open = heads()
		return nil
	})
	for _, l := range open {
		if l == nil || !l.Fenced(ctx) {
			continue
		}
		t.host.Loop.Post(func() {
			// One that it has finished with meanwhile may have been deleted.
			if slices.Contains(heads(), l) {
				t.host.Stop(fmt.Errorf("ledger %d: %w", l.ID(), ledger.ErrFenced))
			}
		})
	}
}

// CloseIfUnclaimed abandons the topic if its claim has been taken, or the store has
// forgotten some of its records. An error means that the store did not answer.
func (t *Topic) CloseIfUnclaimed(ctx context.Context) error {
	err := t.host.Claim.Check(ctx)
	if errors.Is(err, partition.ErrLost) || errors.Is(err, meta.ErrBadRecord) {
		t.host.Loop.Run(func() { t.host.Stop(err) })
		return nil
	}
	return err
}

// stepStream turns producers away if the stream cannot take their entries.
// Consumers stay, since it takes them to empty a full disk.
func (t *Topic) stepStream(now time.Time) {
	refusal := t.stream.Step(now)
	t.confirmPublishes(now)
	if refusal == nil {
		return
	}
	t.failPublishes(refusal)
	t.dropProducers(t.noLedger(refusal))
	if errors.Is(refusal, bookiewire.ErrFull) {
		t.onFull()
	}
}

// reportStorage tells the log, and those who wait, how the ledgers stand.
func (t *Topic) reportStorage(now time.Time) {
	switch cause := cmp.Or(t.stream.Setback(), t.state.Setback()); {
	case cause != nil && !t.hindered:
		t.hindered = true
		t.host.Log.Warn("cannot get a new ledger; producers are refused unless they have an open one, and consumers go on",
			"quorums", t.host.Policies.Quorums.String(), "cause", cause)
	case cause == nil && t.hindered:
		t.hindered = false
		t.host.Log.Info("no longer short of a ledger")
	}
	if len(t.settling) > 0 && t.switching == 0 && t.stream.Settled(now) && t.state.Settled(now) {
		for _, done := range t.settling {
			done(nil)
		}
		t.settling = nil
	}
}

// Reclaim gives up the open data ledger too, if nobody needs any of it. That
// costs a rollover, so the broker asks only while bookies are full.
func (t *Topic) Reclaim() {
	t.host.Loop.Run(func() {
		if end := t.stream.End(); t.mayTrim() && t.hold(end) >= end {
			t.stream.Yield(time.Now())
		}
	})
}
