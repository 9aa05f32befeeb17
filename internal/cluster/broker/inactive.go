package broker

import (
	"context"
	"errors"
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"

	"geminga/internal/base/bundle"
	"geminga/internal/base/meta"
	"geminga/internal/base/removal"
	"geminga/internal/cluster/directory"
	"geminga/internal/cluster/peer"
	"geminga/internal/cluster/setup"
	"geminga/internal/cluster/trash"
	"geminga/internal/topics/catalog"
	"geminga/internal/topics/partition"
	"geminga/internal/topics/policy"
	"geminga/internal/topics/topic"
)

// The owner of a topic's first partition deletes it when it is inactive:
//
//  1. It asks each partition's owner, which disturbs nothing.
//  2. It notes the topic's record, its policies, its groups' hold and the settings, and writes
//     a key that any later load of any partition removes.
//  3. Each owner closes its partitions if they are still inactive, revokes their
//     claims, and judges them again by their records.
//  4. One transaction deletes the topic if nothing from step 2 has changed.
//
// A client that attached before step 3 is seen by it. One that comes later needs a
// load, which either precedes step 4 and fails it, or finds the topic gone.

// inactiveTimeout bounds the attempt at one topic.
const inactiveTimeout = time.Minute

var errActive = errors.New("a partition is not known to be inactive")

func (b *Broker) deleteInactive(ctx context.Context) {
	attempts, ctx := errgroup.WithContext(ctx)
	attempts.SetLimit(maxVisits)
	for c := range b.charges(func(p *policy.Policies) bool { return p.Inactivity.Delete }) {
		if ctx.Err() != nil {
			break
		}
		if c.Partition > 0 || !b.seemsInactive(c) {
			continue
		}
		time.Sleep(surveyPause)
		attempts.Go(func() error {
			switch err := b.deleteIfInactive(ctx, c.Namespace, c.Topic, c.policies.Inactivity); {
			case err == nil:
				b.opts.Logger.Info("deleted an inactive topic", "topic", c.Topic.Name.String(), "after", c.policies.Inactivity.After)
			case errors.Is(err, meta.ErrUnavailable):
				return err
			case !errors.Is(err, errActive) && !errors.Is(err, meta.ErrConflict) && ctx.Err() == nil:
				b.opts.Logger.Info("keeping a topic that may be inactive", "topic", c.Topic.Name.String(), "cause", err)
			}
			return nil
		})
	}
	_ = attempts.Wait() // The next round tries again.
}

func (b *Broker) deleteIfInactive(ctx context.Context, ns catalog.Namespace, t catalog.Topic, rules policy.Inactivity) error {
	ctx, cancel := context.WithTimeout(ctx, inactiveTimeout)
	defer cancel()
	if err := b.askOwners(ctx, ns, t, false); err != nil {
		return err
	}
	// Owners read the policies after this, so they judge by these or the deletion fails.
	unchanged, err := b.opts.Catalog.Pin(ctx, t)
	if err != nil {
		return err
	}
	hold, err := b.opts.Catalog.CachedGroupHold(t.ID)
	if err != nil {
		return err
	}
	settings, err := setup.SettingsUnchanged(ctx, b.opts.Store)
	if err != nil {
		return err
	}
	toTrash, err := b.trashIsOn(ctx)
	if err != nil {
		return err
	}
	untaken, err := partition.Untaken(ctx, b.opts.Store, t.ID.String(), t.Guard())
	if err != nil {
		return err
	}
	if err := b.askOwners(ctx, ns, t, true); err != nil {
		return err
	}
	defer b.wakePurger() // Even after an error, since the deletion may have happened.
	return b.opts.Catalog.DeletePinned(ctx, unchanged, untaken, catalog.While(settings), catalog.While(hold.Unchanged()), catalog.ToTrash(toTrash),
		catalog.ByPolicy(removal.Inactivity, fmt.Sprintf("inactive topics are deleted after %v", rules.After)), catalog.Because("nobody was using it"))
}

// askOwners returns nil only if every partition's owner calls it inactive.
func (b *Broker) askOwners(ctx context.Context, ns catalog.Namespace, t catalog.Topic, final bool) error {
	shares := map[string][]int{}
	addresses := map[string]directory.Address{}
	for _, index := range t.Indexes() {
		o, err := b.ownership(ctx, ns, bundle.Hash(t.Name.Partition(index)))
		if err != nil {
			return err
		}
		owner, err := b.directory.Owner(o)
		if err != nil {
			return err
		}
		shares[o.Broker], addresses[o.Broker] = append(shares[o.Broker], index), owner.Address
	}
	calls, ctx := errgroup.WithContext(ctx)
	calls.SetLimit(partitionsAtOnce)
	for owner, indexes := range shares {
		calls.Go(func() error {
			inactive, err := peer.Inactive.Call(ctx, b.peers, addresses[owner], peer.InactiveRequest{Topic: t.ID, Partitions: indexes, Final: final})
			if err == nil && !inactive {
				err = errActive
			}
			return err
		})
	}
	return calls.Wait()
}

func (b *Broker) answerInactive(ctx context.Context, req peer.InactiveRequest) (bool, error) {
	judge := func(c charge, _ directory.Ownership) error {
		if !b.seemsInactive(c) {
			return errActive
		}
		return b.groupsCaughtUp(ctx, c)
	}
	if req.Final {
		release, err := b.barLoads(ctx, req.Topic)
		if err != nil {
			return false, err
		}
		defer release()
		if err := errors.Join(b.opts.Catalog.Barrier(ctx), b.confirmDefaults(ctx)); err != nil {
			return false, err
		}
		judge = func(c charge, o directory.Ownership) error { return b.vouchInactive(ctx, c, o) }
	}
	t, err := b.opts.Catalog.CachedTopic(req.Topic)
	if err != nil {
		return false, err
	}
	ns, err := b.opts.Catalog.CachedNamespace(t.Name.Namespace)
	if err != nil {
		return false, err
	}
	p, err := b.sharedPolicies(t)
	if err != nil {
		return false, err
	}
	verdicts, stopped := errgroup.WithContext(ctx)
	verdicts.SetLimit(partitionsAtOnce)
	for _, index := range req.Partitions {
		verdicts.Go(func() error {
			o, _, err := b.directory.Find(ns, bundle.Hash(t.Name.Partition(index)))
			if err != nil || o.Broker != b.opts.Name || stopped.Err() != nil {
				return errActive
			}
			return judge(charge{Resolved: catalog.Resolved{Namespace: ns, Topic: t, Partition: index}, epoch: o.Epoch, policies: p}, o)
		})
	}
	if err = verdicts.Wait(); errors.Is(err, errActive) {
		return false, nil
	}
	return err == nil, err
}

// clientsSlot returns a partition's slot, or nil, and reports whether its topic
// knows of all the clients that there have lately been.
func (b *Broker) clientsSlot(c charge) (s *slot, knows bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	s = b.slotOf(c.Resolved)
	return s, s != nil && s.hasTopic() && s.epoch.Load() == c.epoch && !s.wantedAt.IsZero()
}

// seemsInactive goes by what is in memory.
func (b *Broker) seemsInactive(c charge) bool {
	if rules := c.policies.Inactivity; !rules.Delete || rules.SparePartitioned && c.Topic.Partitioned() || c.epoch == 0 {
		return false
	}
	if restored := c.Topic.Restored; !restored.IsZero() && time.UnixMilli(b.wall()).Sub(restored) < trash.Respite {
		return false
	}
	if s, knows := b.clientsSlot(c); s != nil {
		return knows && s.topic.Inactive(*c.policies)
	}
	_, d := b.dormancyOf(c)
	return d.outlook != nil && time.Since(d.since) >= c.policies.Inactivity.After && d.outlook.Disposable(*c.policies, b.wall())
}

// vouchInactive returns nil if the partition is inactive, and nobody can use it
// without a new claim. Its caller bars loads.
func (b *Broker) vouchInactive(ctx context.Context, c charge, o directory.Ownership) error {
	if s, knows := b.clientsSlot(c); s != nil && (!knows || !b.closeIfInactive(c, s)) {
		return errActive
	}
	d, known := b.dormancyOf(c)
	if d == nil || time.Since(known.since) < c.policies.Inactivity.After {
		return errActive
	}
	// The claim may be a former owner's, which has yet to hear of the move.
	records, err := partition.Revoke(ctx, b.opts.Store, c.Topic.ID.String(), c.Partition, o.Guard())
	if err != nil {
		return err
	}
	outlook, err := topic.Survey(records, known.unacked)
	if err != nil {
		return err
	}
	b.mu.Lock()
	d.outlook = &outlook
	b.mu.Unlock()
	if !outlook.Disposable(*c.policies, b.wall()) {
		return errActive
	}
	return b.groupsCaughtUp(ctx, c)
}

// closeIfInactive leaves the partition dormant, with its idle time.
func (b *Broker) closeIfInactive(c charge, s *slot) bool {
	ctx, cancel := context.WithTimeout(b.ctx, closeTimeout)
	defer cancel()
	rest, closed := s.topic.CloseIfInactive(ctx, *c.policies)
	if closed {
		b.mu.Lock()
		defer b.mu.Unlock()
		b.dormant[idOf(c.Resolved)] = &dormancy{epoch: c.epoch, since: rest.Since, unacked: rest.Unacked, lastSeen: b.rounds.Load()}
	}
	return closed
}
