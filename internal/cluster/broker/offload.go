package broker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"time"

	"geminga/internal/base/bundle"
	"geminga/internal/base/meta"
	"geminga/internal/base/name"
	"geminga/internal/cluster/offload"
	"geminga/internal/cluster/peer"
	"geminga/internal/storage/ledger"
	"geminga/internal/topics/catalog"
	"geminga/internal/topics/policy"
	"geminga/internal/topics/topic"
)

// sightTimeout bounds one broker's look at an object.
const sightTimeout = 10 * time.Second

func (b *Broker) openOffloader() {
	b.offloader = offload.New(offload.Options{
		Store: b.opts.Store, Ledgers: b.opts.Ledgers, Broker: offloading{b}, Logger: b.opts.Logger,
		Workers: cmp.Or(b.opts.OffloadWorkers, 2), Interval: b.opts.MaintenanceInterval,
		Now: func() time.Time { return time.UnixMilli(b.wall()) }, Trail: b.opts.Trail, Formats: b.opts.Formats,
	})
	peer.SeesObject.Handle(b.peers, func(ctx context.Context, id int64) (peer.None, error) {
		return peer.None{}, b.opts.Ledgers.SeeObject(ctx, id)
	})
}

// Offloader returns what moves this broker's ledgers to object stores.
func (b *Broker) Offloader() *offload.Offloader { return b.offloader }

// Offload starts to offload a partition's closed ledgers below the one that a message id names.
func (b *Broker) Offload(ctx context.Context, t *topic.Topic, limit int64) error {
	found, err := b.opts.Catalog.ResolveFresh(ctx, t.Name())
	if err != nil {
		return err
	}
	c, ours := offloading{b}.Charge(offload.ID{Topic: found.Topic.ID, Index: found.Partition})
	if c.Loaded = t; !ours {
		return ErrNotOwner
	}
	return b.offloader.Request(ctx, c, limit)
}

// OffloadStatus returns what this broker has offloaded of a partition. It does no I/O.
func (b *Broker) OffloadStatus(t name.Topic) offload.Status {
	found, _ := b.opts.Catalog.ResolveCached(t) // No partition has the zero id.
	return b.offloader.Status(offload.ID{Topic: found.Topic.ID, Index: found.Partition})
}

// WalkStore visits this cluster's objects in a store.
func (b *Broker) WalkStore(ctx context.Context, location string, visit func(_ ledger.StoreItem, owner string, recorded bool) error) error {
	cluster, err := meta.EnsureCluster(ctx, b.opts.Store)
	if err != nil {
		return err
	}
	return b.opts.Ledgers.WalkStore(ctx, location, cluster, func(item ledger.StoreItem) error {
		l, err := b.opts.Ledgers.Open(ctx, item.Ledger)
		if errors.Is(err, ledger.ErrNotFound) {
			return visit(item, "", false)
		} else if err != nil {
			return err
		}
		status := l.Offload()
		return visit(item, l.Owner(), !item.Unfinished && status.State >= ledger.Offloaded && status.Key == item.Key)
	})
}

// offloading is the broker as its offloader sees it.
type offloading struct{ b *Broker }

// dormantStamp changes with each load of a partition, whether for a client or a visit.
type dormantStamp struct {
	dormancy *dormancy
	outlook  *topic.Outlook
}

func (o offloading) Leading() bool { return o.b.candidate.Leading() }

// Charges leaves out the group logs, which a coordinator reads whole before it answers (P6).
func (o offloading) Charges() iter.Seq[offload.Charge] {
	return func(yield func(offload.Charge) bool) {
		for c := range o.b.charges(anyPolicies) {
			if c.Topic.Name.Domain == name.Persistent && !o.b.cutOff() && !yield(o.describe(c.Resolved, c.policies.Offload)) {
				return
			}
		}
	}
}

func (o offloading) Charge(id offload.ID) (offload.Charge, bool) {
	t, err := o.b.opts.Catalog.CachedTopic(id.Topic)
	if err != nil {
		return offload.Charge{}, false
	}
	ns, nsErr := o.b.opts.Catalog.CachedNamespace(t.Name.Namespace)
	p, err := o.b.cachedPolicies(t)
	if nsErr != nil || err != nil {
		return offload.Charge{}, false
	}
	owner, owned, err := o.b.directory.Find(ns, bundle.Hash(t.Name.Partition(id.Index)))
	ours := err == nil && (owner.Broker == o.b.opts.Name || !owned && o.Leading())
	return o.describe(catalog.Resolved{Namespace: ns, Topic: t, Partition: id.Index}, p.Offload), ours
}

func (o offloading) describe(found catalog.Resolved, p policy.Offload) offload.Charge {
	c := offload.Charge{ID: offload.ID{Topic: found.Topic.ID, Index: found.Partition}, Name: found.Topic.Name.Partition(found.Partition).String(), Policy: p}
	o.b.mu.Lock()
	defer o.b.mu.Unlock()
	if s := o.b.slotOf(found); s != nil && s.hasTopic() {
		c.Loaded = s.topic
	} else if d := o.b.dormant[idOf(found)]; s == nil && d != nil {
		c.Stamp = dormantStamp{d, d.outlook}
	}
	return c
}

func (o offloading) CachedPolicy(id catalog.ID) (policy.Offload, bool) {
	t, err := o.b.opts.Catalog.CachedTopic(id)
	if err != nil {
		return policy.Offload{}, false
	}
	p, err := o.b.cachedPolicies(t)
	return p.Offload, err == nil
}

func (o offloading) Policy(ctx context.Context, id catalog.ID) (string, policy.Offload, error) {
	if err := errors.Join(o.b.confirmDefaults(ctx), o.b.opts.Catalog.Barrier(ctx)); err != nil {
		return "", policy.Offload{}, err
	}
	var layers catalog.Layers
	t, err := o.b.opts.Catalog.CachedTopic(id)
	if err == nil {
		layers, err = o.b.opts.Catalog.CachedPolicies(t.Scope())
	} else if errors.Is(err, catalog.ErrTopicNotFound) {
		t, layers, err = catalog.ReadTrashedTopic(ctx, o.b.opts.Store, id)
	}
	return t.Name.String(), o.b.Policies(layers).Offload, err
}

// AllSee leaves this broker out, since the release reads the whole object here.
func (o offloading) AllSee(ctx context.Context, id int64) error {
	brokers, err := o.b.directory.Brokers()
	if err != nil {
		return err
	}
	for _, other := range brokers {
		if !other.Present() || other.Name == o.b.opts.Name {
			continue
		}
		limited, cancel := context.WithTimeout(ctx, sightTimeout)
		_, err := peer.SeesObject.Call(limited, o.b.peers, other.Address, id)
		if cancel(); err != nil {
			return fmt.Errorf("the broker %q cannot see the object; every node needs the store's credentials, or its directory mounted: %w", other.Name, err)
		}
	}
	return nil
}
