package broker

import (
	"context"
	"time"

	"golang.org/x/sync/errgroup"

	"geminga/internal/base/bundle"
	"geminga/internal/base/name"
	"geminga/internal/cluster/directory"
	"geminga/internal/topics/catalog"
	"geminga/internal/topics/topic"
)

const (
	// firstOwnerWait is how long an answer waits for bundles to get their first owners.
	firstOwnerWait = 5 * time.Second
	// firstOwnersAtOnce bounds the calls to the leader for one answer.
	firstOwnersAtOnce = 16
)

// Placement is where a bundle is served, as far as the watched records tell.
type Placement struct {
	directory.Address
	// Epoch is the bundle's, or 0 if it has no owner.
	Epoch int32
	// Live is false if there is no owner, or it is about to be replaced.
	Live bool

	bundle bundle.Range
}

// PlacementOf returns where a hash is served. It never waits.
func (b *Broker) PlacementOf(ns catalog.Namespace, hash uint32) Placement {
	o, owned, _ := b.directory.Find(ns, hash) // Loads report an unreadable record.
	if !owned {
		return Placement{bundle: ns.Bundles.Find(hash)}
	}
	owner, err := b.directory.Owner(o)
	// A lease may have ended only because the store was away (P6). Asking for the
	// silence starts a ping, which ends the lease of a process that has gone.
	live := err == nil && (b.pulse.KnownSilence(owner) == 0 || owner.Present())
	return Placement{Address: owner.Address, Epoch: o.Epoch, Live: live, bundle: o.Range}
}

// Placements is PlacementOf for many hashes, at the cost of one look for each bundle.
// Bundles with no owner are given one first, if that takes only a short while.
func (b *Broker) Placements(ctx context.Context, ns catalog.Namespace, hashes []uint32) []*Placement {
	placed, ownerless := b.place(ns, hashes)
	if len(ownerless) == 0 || b.cutOff() {
		return placed
	}
	ctx, cancel := context.WithTimeout(ctx, firstOwnerWait)
	defer cancel()
	calls, ctx := errgroup.WithContext(ctx)
	calls.SetLimit(firstOwnersAtOnce)
	for i := 0; i < len(ownerless) && ctx.Err() == nil; i++ {
		calls.Go(func() error {
			_, err := b.ownership(ctx, ns, ownerless[i])
			return err
		})
	}
	if err := calls.Wait(); err != nil {
		b.opts.Logger.Debug("leaving bundles without an owner", "cause", err)
	}
	placed, _ = b.place(ns, hashes)
	return placed
}

// place also returns one hash of each bundle that has no owner.
func (b *Broker) place(ns catalog.Namespace, hashes []uint32) (placed []*Placement, ownerless []uint32) {
	placed = make([]*Placement, len(hashes))
	known := map[bundle.Range]*Placement{}
	for i, hash := range hashes {
		r := ns.Bundles.Find(hash)
		// The directory may know of a split before the catalog does.
		if placed[i] = known[r]; placed[i] == nil || !placed[i].bundle.Contains(hash) {
			placed[i] = new(b.PlacementOf(ns, hash))
			if known[r] = placed[i]; placed[i].Epoch == 0 {
				ownerless = append(ownerless, hash)
			}
		}
	}
	return placed, ownerless
}

// Present returns the brokers that hold a lease, and this one. The second result is
// the name of the leader, if there is one. It never waits.
func (b *Broker) Present() (present []directory.Address, leader string) {
	brokers, _ := b.directory.Brokers() // What could be read is still worth telling.
	for _, other := range brokers {
		if other.Present() || other.Name == b.opts.Name {
			present = append(present, other.Address)
		}
	}
	elected, _ := b.directory.Leader()
	return present, elected.Name
}

// Self returns this broker's address as it is on record, and so with its KafkaID.
func (b *Broker) Self() directory.Address {
	if self, err := b.directory.Broker(b.opts.Name); err == nil && self.KafkaID != 0 {
		return self.Address
	}
	return b.opts.Address
}

// Served is a partition that is loaded here.
type Served struct {
	Topic *topic.Topic
	// Epoch is the partition's, as catalog.Topic.Epoch gives it.
	Epoch int32
}

// Serving returns a partition if it is loaded, and never waits. Otherwise it starts
// the load, or returns ErrNotOwner if the watched records name another owner.
func (b *Broker) Serving(found catalog.Resolved) (_ Served, loaded bool, _ error) {
	b.mu.Lock()
	s := b.slotOf(found)
	wanted := s != nil && !s.leaving && !s.wantedAt.IsZero()
	b.mu.Unlock()
	if !wanted {
		full := found.Topic.Name.Partition(found.Partition)
		if b.ownedByAnother(found.Namespace, full) {
			return Served{}, false, ErrNotOwner
		}
		var err error
		if s, _, err = b.slotFor(found); s == nil {
			return Served{}, false, err
		}
	}
	if !s.hasTopic() || isClosed(s.topic.Closing()) {
		return Served{}, false, nil
	}
	return s.served(), true, nil
}

// Serve is Serving, but waits for the load.
func (b *Broker) Serve(ctx context.Context, found catalog.Resolved) (Served, error) {
	for {
		if served, loaded, err := b.Serving(found); loaded || err != nil {
			return served, err
		}
		if b.ownedByAnother(found.Namespace, found.Topic.Name.Partition(found.Partition)) {
			return Served{}, ErrNotOwner // It is being handed over.
		}
		_, again, err := b.topic(ctx, found)
		if again != nil {
			err = wait(ctx, again)
		}
		if err != nil {
			return Served{}, err
		}
	}
}

func (b *Broker) ownedByAnother(ns catalog.Namespace, t name.Topic) bool {
	o, owned, _ := b.directory.Find(ns, bundle.Hash(t)) // The load meets any error again.
	return owned && o.Broker != b.opts.Name
}

func (s *slot) served() Served { return Served{Topic: s.topic, Epoch: s.Topic.Epoch(s.epoch.Load())} }
