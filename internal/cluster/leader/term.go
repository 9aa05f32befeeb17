package leader

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"geminga/internal/base/meta"
	"geminga/internal/cluster/balance"
	"geminga/internal/cluster/directory"
	"geminga/internal/cluster/peer"
)

const (
	// recheckDelay follows a failure, and spaces the pings of an absent broker.
	recheckDelay = 500 * time.Millisecond
	splitTimeout = 10 * time.Second
)

// term is one unbroken time as the leader.
type term struct {
	Options
	candidate *Candidate
	held      meta.Term
	presence  *directory.Presence
	lastPlan  atomic.Pointer[balance.Plan]

	// turn is held from a decision until the directory shows it, so that the
	// next one counts it. It is no mutex, since it is held across I/O.
	turn chan struct{}
	// owners is guarded by turn.
	owners directory.Owners

	mu       sync.Mutex
	planner  *balance.Planner
	verdicts verdicts
	// reached is when another broker last reported, or too few were there to.
	reached time.Time
}

func newTerm(c *Candidate, held meta.Term, presence *directory.Presence) *term {
	return &term{
		Options: c.opts, candidate: c, held: held, presence: presence,
		turn: make(chan struct{}, 1), planner: balance.New(c.opts.Balance), verdicts: verdicts{}, reached: time.Now(),
	}
}

func (t *term) run(ctx context.Context) {
	var rounds sync.WaitGroup
	defer rounds.Wait()
	ctx, resign := context.WithCancel(ctx)
	defer resign()
	rounds.Go(func() {
		t.balance(ctx)
		resign()
	})
	for failing := false; ; {
		changed, allowed := t.Directory.Changed(), t.Isolation.Changed()
		undecided, err := t.judge(ctx)
		if err == nil {
			err = t.evacuate(ctx)
		}
		if err != nil && !failing && ctx.Err() == nil {
			t.Logger.Warn("cannot move the bundles of brokers that have left; still trying", "error", err)
		}
		var again <-chan time.Time
		if failing = err != nil; failing || undecided {
			again = time.After(recheckDelay)
		}
		select {
		case <-changed:
		case <-allowed:
		case <-again:
		case <-ctx.Done():
			return
		}
	}
}

// judge pings the brokers that have no lease, and reports whether any of them
// still awaits a verdict.
func (t *term) judge(ctx context.Context) (undecided bool, _ error) {
	brokers, err := t.Directory.Brokers()
	if err != nil {
		return false, err
	}
	t.mu.Lock()
	absent := t.verdicts.update(brokers, time.Now())
	t.mu.Unlock()
	answers := make([]bool, len(absent))
	var pings sync.WaitGroup
	for i, b := range absent {
		pings.Go(func() { _, answers[i] = t.Pulse.Silence(ctx, b) })
	}
	if pings.Wait(); ctx.Err() != nil {
		return false, ctx.Err()
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	for i, b := range absent {
		undecided = !t.verdicts.judge(b.Name, answers[i], t.presence.Regained(), time.Now()) || undecided
	}
	return undecided, nil
}

func (t *term) evacuate(ctx context.Context) error {
	return t.withTurn(ctx, func() error {
		if stay, err := t.ownersStay(); stay || err != nil {
			return err
		}
		t.owners = directory.Owners{} // That forgets those who are about to own nothing.
		now, err := t.snapshot()
		if err != nil {
			return err
		}
		t.mu.Lock()
		moves := t.planner.Evacuate(time.Now(), now.Cluster)
		t.mu.Unlock()
		return t.move(ctx, now, moves)
	})
}

// ownersStay reports whether every bundle is known to be on a broker that may keep it.
// It follows each change to the directory, so it reads only what has changed.
func (t *term) ownersStay() (bool, error) {
	if err := t.Directory.UpdateOwners(&t.owners); err != nil {
		return false, err
	}
	now, err := t.outline()
	if err != nil {
		return false, err
	}
	stays := make(map[string]bool, len(now.Brokers))
	for _, b := range now.Brokers {
		stays[b.Name] = b.State != balance.Leaving
	}
	for owner := range t.owners.Names() {
		if !stays[owner] {
			return false, nil
		}
	}
	return true, nil
}

// balance returns early if another broker should lead.
func (t *term) balance(ctx context.Context) {
	ticker := time.NewTicker(t.Balance.Interval)
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
		case <-ctx.Done():
			return
		}
		if t.outOfReach() {
			t.Logger.Warn("no other broker reaches this one, so it gives up leading; check the network to its HTTP port")
			return
		}
		if err := t.round(ctx); err != nil && ctx.Err() == nil {
			t.Logger.Warn("a round of balancing was cut short", "error", err)
		}
	}
}

// outOfReach reports whether the other brokers have all stopped reporting. This
// one keeps its lease, so nobody would replace it, and they could get no bundle
// assigned. With just one other, either may be at fault.
func (t *term) outOfReach() bool {
	brokers, _ := t.Directory.Brokers() // The round reports an unreadable record.
	others := slices.DeleteFunc(brokers, func(b directory.Broker) bool { return !b.Present() || b.Name == t.Name })
	t.mu.Lock()
	defer t.mu.Unlock()
	if len(others) < 2 {
		t.reached = time.Now()
	}
	return time.Since(t.reached) > max(2*t.Balance.Interval, grace)
}

func (t *term) round(ctx context.Context) error {
	var now snapshot
	var plan balance.Plan
	err := t.withTurn(ctx, func() (err error) {
		if now, plan, err = t.decide(ctx); err != nil {
			return err
		}
		t.lastPlan.Store(&plan)
		return t.move(ctx, now, t.withAnsweringEnds(ctx, plan.Moves))
	})
	if err != nil {
		return err
	}
	for _, split := range plan.Splits {
		err = errors.Join(err, t.split(ctx, split))
	}
	return errors.Join(err, t.forgetDead(ctx, now))
}

func (t *term) decide(ctx context.Context) (snapshot, balance.Plan, error) {
	now, err := t.snapshot()
	if err == nil {
		err = now.countSiblings(ctx, t.Catalog)
	}
	if err != nil {
		return snapshot{}, balance.Plan{}, err
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	return now, t.planner.Plan(time.Now(), now.Cluster), nil
}

// withAnsweringEnds leaves out the moves that would not be clean hand-overs.
func (t *term) withAnsweringEnds(ctx context.Context, moves []balance.Move) []balance.Move {
	known := map[string]bool{}
	answers := func(broker string) bool {
		if _, asked := known[broker]; !asked {
			known[broker] = t.answers(ctx, broker)
		}
		return known[broker]
	}
	return slices.DeleteFunc(slices.Clone(moves), func(m balance.Move) bool { return !answers(m.From) || !answers(m.To) })
}

func (t *term) answers(ctx context.Context, broker string) bool {
	b, err := t.Directory.Broker(broker)
	if err != nil || !b.Present() || b.Stopping {
		return false
	}
	_, answers := t.Pulse.Silence(ctx, b)
	return answers
}

func (t *term) split(ctx context.Context, split balance.Split) error {
	now, err := t.snapshot()
	o, owned := now.owned[split.Bundle]
	if err != nil || !owned {
		return err
	}
	owner, err := t.Directory.Owner(o)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, splitTimeout)
	defer cancel()
	ranges, err := peer.Split.Call(ctx, t.Peers, owner.Address, peer.SplitRequest{
		Namespace: o.NamespaceName, Range: o.Range, MaxCuts: min(split.MaxCuts, directory.MaxChanges-1),
	})
	if err != nil || len(ranges) < 2 {
		return ignoreRefusal(err)
	}
	t.Logger.Info("split a bundle", "bundle", o.String(), "pieces", len(ranges), "reason", split.Reason)
	pieces := make([]balance.BundleID, len(ranges))
	for i, r := range ranges {
		pieces[i] = balance.BundleID{Namespace: split.Bundle.Namespace, Range: r}
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.planner.Divided(time.Now(), split.Bundle, pieces)
	return nil
}

func (t *term) forgetDead(ctx context.Context, now snapshot) error {
	for _, b := range now.brokers {
		t.mu.Lock()
		forgettable := t.verdicts.forgettable(b, time.Now())
		t.mu.Unlock()
		if forgettable && !slices.ContainsFunc(now.Bundles, func(owned balance.Bundle) bool { return owned.Owner == b.Name }) {
			if err := t.Directory.Forget(ctx, b, t.held.Holds()); err != nil {
				return err
			}
		}
	}
	return nil
}

func (t *term) withTurn(ctx context.Context, work func() error) error {
	select {
	case t.turn <- struct{}{}:
		defer func() { <-t.turn }()
		return work()
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}
