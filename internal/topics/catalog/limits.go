package catalog

import (
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"sync/atomic"

	"geminga/internal/base/meta"
	"geminga/internal/base/name"
	"geminga/internal/topics/policy"
)

var (
	// ErrLimit means that a tenant, namespace or topic may hold no more.
	ErrLimit = errors.New("over a limit")
	// ErrTooManyPartitions is the ErrLimit of a topic.
	ErrTooManyPartitions = fmt.Errorf("%w of partitions", ErrLimit)
)

// limitError is an ErrLimit whose text stands alone, since it opens with Pulsar's.
type limitError struct {
	cause error
	text  string
}

func (e limitError) Error() string { return e.text }
func (e limitError) Unwrap() error { return e.cause }

// limits is what a Catalog needs to keep tenants and namespaces within their limits.
type limits struct {
	defaults atomic.Pointer[policy.Policies]
	// turns keep this node's creations under one parent from conflicting with each
	// other. They are not mutexes, because they are held across calls to the store.
	turns [32]chan struct{}
}

func newLimits() *limits {
	l := &limits{}
	l.defaults.Store(&policy.Policies{})
	for i := range l.turns {
		l.turns[i] = make(chan struct{}, 1)
	}
	return l
}

// SetDefaults gives the catalog the broker's limits on namespaces, topics and
// partitions. What is over a new limit stays.
func (c *Catalog) SetDefaults(p policy.Policies) { c.limits.defaults.Store(&p) }

func (c *Catalog) brokerLimits() policy.BrokerLimits { return c.limits.defaults.Load().Broker }

// takeTurn waits for this node's other creations under a parent that has a limit.
func (c *Catalog) takeTurn(ctx context.Context, parent string, limited bool) (release func(), err error) {
	if !limited {
		return func() {}, nil
	}
	turn := c.limits.turns[crc32.ChecksumIEEE([]byte(parent))%uint32(len(c.limits.turns))]
	select {
	case turn <- struct{}{}:
		return func() { <-turn }, nil
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
}

// updateTopics is update for a plan that calls admitTopics.
func (c *Catalog) updateTopics(ctx context.Context, n name.Namespace, plan func(view) (meta.Txn, error)) error {
	limit, _ := readHit(ctx, c, func(v view) (int, error) { // The plan meets any error again.
		ns, err := v.namespace(n)
		if err != nil {
			return 0, err
		}
		return c.maxTopics(v, ns)
	})
	release, err := c.takeTurn(ctx, n.String(), limit > 0)
	if err != nil {
		return err
	}
	defer release()
	return c.update(ctx, plan)
}

func (c *Catalog) maxTopics(v view, ns Namespace) (int, error) {
	own, _, err := get[*policy.Overrides](v, policyKey(ns.ID))
	return c.limits.defaults.Load().With(own).MaxTopics, err
}

// admitTopics returns what makes it safe for a topic to go from old partitions to a
// new count. A plain topic counts as one.
func (c *Catalog) admitTopics(v view, ns Namespace, old, count int) (meta.Txn, error) {
	if limit := c.brokerLimits().MostPartitions(); count > limit {
		return meta.Txn{}, limitError{ErrTooManyPartitions, fmt.Sprintf("Number of partitions should be less than or equal to %d", limit)}
	}
	txn := meta.Txn{If: []meta.Cond{v.unchanged(policyKey(ns.ID))}}
	limit, err := c.maxTopics(v, ns)
	if err != nil || limit == 0 {
		return txn, err
	}
	topics, err := v.topicsOf(ns.ID)
	if err != nil {
		return meta.Txn{}, err
	}
	held := 0
	for _, t := range topics {
		held += max(t.Partitions, 1)
	}
	if held-old+max(count, 1) > limit {
		return meta.Txn{}, limitError{ErrLimit, fmt.Sprintf("Exceed maximum number of topics in namespace. "+
			"%s has %d, counting each partition, and may have %d; delete some, or raise maxTopicsPerNamespace", ns.Name, held, limit)}
	}
	return txn.And(v.serialize(namespaceNameKey(ns.TenantID, ns.Name), ns.ID)), nil
}

// admitNamespace returns what makes it safe to add a namespace to a tenant.
func (c *Catalog) admitNamespace(v view, t Tenant) (meta.Txn, error) {
	limit := c.brokerLimits().NamespacesPerTenant
	if limit == 0 {
		return meta.Txn{}, nil
	}
	held, err := v.records.List(namespaceNames(t.ID))
	if err == nil && len(held) >= limit {
		err = limitError{ErrLimit, fmt.Sprintf("Exceed the maximum number of namespace in tenant :%s. "+
			"It may have %d; delete some, or raise maxNamespacesPerTenant", t.Name, limit)}
	}
	return v.serialize(tenantNameKey(t.Name), t.ID), err
}

// serialize writes a parent's name again, so that of two additions which were
// counted from the same view, only one is committed.
func (v view) serialize(nameKey string, parent ID) meta.Txn {
	return meta.Txn{If: []meta.Cond{v.unchanged(nameKey)}, Then: []meta.Op{link(nameKey, parent)}}
}
