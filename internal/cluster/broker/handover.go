package broker

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"geminga/internal/base/meta"
	"geminga/internal/cluster/directory"
	"geminga/internal/cluster/peer"
	"geminga/internal/topics/catalog"
	"geminga/internal/topics/partition"
)

// A bundle moves when its record changes, and its partitions then follow one by
// one, so that each pauses only for its own close and load. The former owner
// closes a few at a time and sends their clients on. The new owner asks it to
// close a partition before loading that, in case a client comes sooner. So
// every send is either confirmed by the one, or unknown to it and sent again to
// the other. If the former owner does not answer, its ledgers are fenced.

const (
	// handOverTimeout bounds the clean close of a partition that has moved, and
	// releaseTimeout its new owner's wait for that.
	handOverTimeout = 2 * time.Second
	releaseTimeout  = handOverTimeout + time.Second
	// minHandOvers partitions move at once, or more if there are very many.
	minHandOvers = 2
	// A load makes about loadCost times the round trips of a close. A hand-over
	// waits for it by that estimate, but only in its first pacingTime.
	loadCost   = 3
	pacingTime = 2 * time.Second
)

// followOwnership lets go of the partitions whose bundles have moved.
func (b *Broker) followOwnership() {
	var mark meta.Mark
	for heard := false; ; {
		changed := b.directory.Changed()
		b.directory.ForgetHearsay()
		if moved, all := b.directory.MovedSince(&mark); all || heard || b.hasSlotsIn(slices.Values(moved)) {
			b.handOver(b.ctx, b.slots(anySlot))
		}
		b.released.keepOnly(b.stillOwns)
		select {
		case <-changed:
			heard = false
		case <-b.directory.Heard():
			heard = true
		case <-b.ctx.Done():
			return
		}
	}
}

// outdated reports whether a slot's claim dates from an ownership that has ended.
// Even if the bundle is ours again, another broker may have had the partition. An
// earlier epoch counts too, since the store may have been restored.
func (b *Broker) outdated(s *slot, owners *directory.Finder) bool {
	epoch := s.epoch.Load()
	o, _, err := owners.Find(s.Namespace, s.hash)
	return err == nil && epoch != 0 && (o.Epoch != epoch || o.Broker != b.opts.Name)
}

// handOver closes those of some slots that are outdated. Once ctx ends it begins
// no more, but cuts none short: that would have a send stored twice.
//
// It keeps in step with the new owner's loads. If they piled up, each partition
// would pause for the work of the whole bundle.
func (b *Broker) handOver(ctx context.Context, slots []*slot) {
	moved := b.abortOutdated(slots)
	if len(moved) == 0 {
		return
	}
	pacedUntil := time.Now().Add(pacingTime)
	select {
	case b.handingOver <- struct{}{}:
		defer func() { <-b.handingOver }()
	case <-ctx.Done():
		return
	}
	limit := min(max(len(moved)/32, minHandOvers), maxConcurrentLoads)
	if b.cutOff() {
		limit = len(moved) // Each will take its whole timeout.
	}
	_ = closeEach(moved, limit, func(s *slot) error {
		if ctx.Err() != nil {
			return nil
		}
		start := time.Now()
		closeMoved(s)
		// After the last one too: this node may next stop a member of the store that the load is using.
		time.Sleep(min(loadCost*time.Since(start), time.Until(pacedUntil)))
		return nil
	})
}

// abortOutdated returns the slots that are outdated, and ends their loads, which
// may wait long for the store or the bookies.
func (b *Broker) abortOutdated(slots []*slot) (moved []*slot) {
	owners := b.directory.NewFinder()
	for _, s := range slots {
		if b.outdated(s, owners) {
			if abort := s.abort.Load(); abort != nil {
				(*abort)(partition.ErrLost)
			}
			moved = append(moved, s)
		}
	}
	return moved
}

func closeMoved(s *slot) {
	ctx, cancel := context.WithTimeout(context.Background(), handOverTimeout)
	defer cancel()
	s.topic.Close(ctx)
}

// answerRelease closes a partition out of turn, since its clients are waiting.
func (b *Broker) answerRelease(_ context.Context, req peer.ReleaseRequest) (bool, error) {
	b.directory.Hear(req.Moved)
	slots := b.slotsOf(req.Topic, func(s *slot) bool { return s.Partition == req.Partition })
	_ = closeEach(b.abortOutdated(slots), 1, func(s *slot) error { closeMoved(s); return nil })
	return !b.holdsAny(req.Moved.BundleID), nil
}

// answerVacate closes a bundle's partitions even if it has stayed here.
func (b *Broker) answerVacate(_ context.Context, req peer.VacateRequest) (peer.None, error) {
	slots := b.slots(within(req.Now.BundleID))
	if req.Now.Broker == b.opts.Name {
		b.unload(context.Background(), slots)
	} else {
		b.directory.Hear(req.Now)
		b.handOver(context.Background(), slots)
	}
	return peer.None{}, nil
}

func within(id directory.BundleID) func(*slot) bool {
	return func(s *slot) bool { return s.Namespace.ID == id.Namespace && id.Range.Contains(s.hash) }
}

func (b *Broker) holdsAny(id directory.BundleID) bool {
	in := within(id)
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, partitions := range b.topics {
		for _, s := range partitions {
			if in(s) && !s.vacant() {
				return true
			}
		}
	}
	return false
}

// awaitRelease has a bundle's former owners close a partition. One that fails to
// is not asked again, so that it delays one load and not all.
func (b *Broker) awaitRelease(ctx context.Context, o directory.Ownership, found catalog.Resolved) {
	for _, former := range o.Previous {
		key := release{o.BundleID, o.Epoch, former}
		if b.released.has(key) {
			continue
		}
		var done bool
		from, err := b.directory.Broker(former)
		if err == nil {
			call, cancel := context.WithTimeout(ctx, releaseTimeout)
			done, err = peer.Release.Call(call, b.peers, from.Address, peer.ReleaseRequest{
				Moved: directory.Handover{Ownership: o, To: b.opts.Address}, Topic: found.Topic.ID, Partition: found.Partition,
			})
			cancel()
		}
		if done || err != nil {
			b.released.add(key, o)
		}
	}
}

// release is a former owner that is done with a bundle.
type release struct {
	bundle directory.BundleID
	epoch  int32
	former string
}

// releases holds at most a few for each bundle that the broker owns.
type releases struct {
	mu  sync.Mutex
	set map[release]directory.Ownership
}

func (r *releases) has(key release) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	_, ok := r.set[key]
	return ok
}

func (r *releases) add(key release, o directory.Ownership) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.set == nil {
		r.set = map[release]directory.Ownership{}
	}
	r.set[key] = o
}

func (r *releases) keepOnly(current func(directory.Ownership) bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for key, o := range r.set {
		if !current(o) {
			delete(r.set, key)
		}
	}
}

func (b *Broker) stillOwns(o directory.Ownership) bool {
	ns, err := b.opts.Catalog.CachedNamespace(o.NamespaceName)
	if err != nil {
		return false
	}
	now, _, _ := b.directory.Find(ns, o.Range.Low)
	return now.BundleID == o.BundleID && now.Epoch == o.Epoch
}

// leaveTimeout is most of the time that a process is given to stop.
const leaveTimeout = 15 * time.Second

// leave hands over every bundle that another broker can take.
func (b *Broker) leave(ctx context.Context, presence *directory.Presence) {
	ctx, cancel := context.WithTimeout(ctx, leaveTimeout)
	defer cancel()
	// It says so even with no taker, since the nodes that hold its storage then wait for it.
	if ctx.Err() != nil || b.opts.Alone || b.cutOff() || presence.Stop(ctx) != nil {
		return
	}
	for changed := b.directory.Changed(); b.awaitsTakers() && ctx.Err() == nil; changed = b.directory.Changed() {
		select {
		case <-changed:
		case <-time.After(recheckDelay):
		case <-ctx.Done():
		}
	}
	if errors.Is(ctx.Err(), context.DeadlineExceeded) {
		b.opts.Logger.Warn("the leader has not moved every bundle in time; it will once this broker is gone")
	}
	b.handOver(ctx, b.slots(anySlot))
}

// awaitsTakers reports whether the broker has bundles that others could take. It
// counts as having some until it is known to be stopping, and can get no more.
func (b *Broker) awaitsTakers() bool {
	brokers, _ := b.directory.Brokers()
	ownerships, _ := b.directory.Ownerships()
	takers, owns := false, false
	for _, other := range brokers {
		if other.Name == b.opts.Name {
			owns = !other.Stopping
		} else {
			takers = takers || other.Present() && !other.Stopping
		}
	}
	obstacle := b.candidate.Obstacles()
	for _, o := range ownerships {
		owns = owns || o.Broker == b.opts.Name && obstacle(o.NamespaceName) == nil
	}
	return owns && takers && !b.cutOff()
}
