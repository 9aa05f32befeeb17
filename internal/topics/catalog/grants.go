package catalog

import (
	"context"
	"errors"
	"slices"

	"google.golang.org/protobuf/proto"

	"geminga/internal/base/meta"
	"geminga/internal/base/name"
	"geminga/internal/topics/access"
	"geminga/internal/topics/policy"
)

// Grants returns what a scope grants now, and what its namespace does if it is a topic.
func (c *Catalog) Grants(ctx context.Context, s Scope) (own, inherited *access.Grants, _ error) {
	both, err := readFresh(ctx, c, func(v view) (both [2]*access.Grants, err error) {
		if both[0], err = v.grants(s); err == nil && s.key != namespaceKey(s.layers[0]) {
			both[1], _, err = get[*access.Grants](v, grantKey(s.layers[0]))
		}
		return both, err
	})
	return both[0], both[1], err
}

func (v view) grants(s Scope) (*access.Grants, error) {
	if !v.has(s) {
		return nil, s.gone
	}
	grants, _, err := get[*access.Grants](v, grantKey(s.id()))
	return grants, err
}

// TopicGrants returns the grants of each of a namespace's topics that has any.
func (c *Catalog) TopicGrants(ctx context.Context, n name.Namespace) (map[name.Topic]*access.Grants, error) {
	return readFresh(ctx, c, func(v view) (map[name.Topic]*access.Grants, error) {
		topics, err := v.topics(n)
		if err != nil {
			return nil, err
		}
		all := map[name.Topic]*access.Grants{}
		for _, t := range topics {
			grants, err := v.grants(t.Scope())
			if err != nil {
				return nil, err
			}
			if len(grants.GetActions()) > 0 {
				all[t.Name] = grants
			}
		}
		return all, nil
	})
}

// ChangeGrants replaces a scope's grants by what change makes of them. It may be
// called more than once.
func (c *Catalog) ChangeGrants(ctx context.Context, s Scope, change func(*access.Grants) *access.Grants) error {
	key := grantKey(s.id())
	return c.updateUnlessReadOnly(ctx, func(v view) (meta.Txn, error) {
		old, err := v.grants(s)
		if err != nil {
			return meta.Txn{}, err
		}
		changed := change(old)
		if err := access.Check(changed); err != nil {
			return meta.Txn{}, err
		}
		if proto.Equal(changed, old) {
			return meta.Txn{}, errDone
		}
		// An emptied record stays, so that a first grant which lands late cannot
		// find the key absent again.
		return meta.Txn{
			If:   []meta.Cond{meta.Present(s.key), v.unchanged(key)},
			Then: []meta.Op{meta.Put(key, meta.Encode(changed))},
		}, nil
	})
}

// WithGrants gives a new namespace grants from its first moment.
func WithGrants(grants *access.Grants) func(Namespace) meta.Op {
	return func(n Namespace) meta.Op { return meta.Put(grantKey(n.ID), meta.Encode(grants)) }
}

// CachedRights returns who may act on a target, with no wait. What does not exist
// gives no rights, and no error. After an error the rights allow no more than they should.
func (c *Catalog) CachedRights(target access.Target) (access.Rights, error) {
	rights, err := readCached(c, func(v view) (access.Rights, error) { return v.rights(target) })
	if errors.Is(err, ErrTenantNotFound) || errors.Is(err, ErrNamespaceNotFound) || errors.Is(err, ErrTopicNotFound) {
		err = nil
	}
	return rights, err
}

func (v view) rights(target access.Target) (rights access.Rights, _ error) {
	tenant, err := v.tenant(target.Tenant)
	if rights.TenantAdmins = tenant.AdminRoles; err != nil || target.Namespace == "" {
		return rights, err
	}
	ns, err := v.namespace(name.Namespace{Tenant: target.Tenant, Name: target.Namespace})
	if err != nil {
		return rights, err
	}
	layers, err := v.policies(ns.Scope())
	if err != nil {
		return rights, err
	}
	rights.SubscriptionPrefix = policy.Policies{}.With(layers...).SubscriptionPrefix
	if rights.Namespace, err = v.grants(ns.Scope()); err != nil || target.Topic.Local == "" {
		return rights, err
	}
	if v.hides(ns.ID) {
		return rights, nil
	}
	whole, _ := target.Topic.SplitPartition()
	found, err := v.resolve(whole)
	if err == nil {
		rights.Topic, err = v.grants(found.Topic.Scope())
	}
	return rights, err
}

// FollowRights calls changed whenever anyone's rights may have, until ctx ends.
func (c *Catalog) FollowRights(ctx context.Context, changed func()) {
	var seen meta.Mark
	for {
		next := c.Changed()
		touched, _ := readCached(c, func(v view) (bool, error) { // Loading the cache is a change.
			before := seen
			seen = v.records.Mark()
			return slices.ContainsFunc([]string{grantPrefix, tenantPrefix, policyPrefix}, func(prefix string) bool {
				return v.records.ChangedSince(before, prefix)
			}), nil
		})
		if touched {
			changed()
		}
		if !awaitChange(ctx, next) {
			return
		}
	}
}

func grantsFromRecord(g *access.Grants) (*access.Grants, error) { return g, access.Check(g) }
