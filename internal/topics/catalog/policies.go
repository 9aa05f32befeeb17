package catalog

import (
	"context"
	"fmt"
	"slices"

	"google.golang.org/protobuf/proto"

	"geminga/internal/base/meta"
	"geminga/internal/topics/policy"
)

// Scope is a namespace, or a topic with all its partitions, as a holder of
// policies.
type Scope struct {
	// layers are the ids whose policies apply. The last is the scope's own.
	layers []ID
	key    string // Of its record.
	gone   error
	// global chooses a topic's global policies, which its local ones override.
	global bool
	// restored is the topic's. A scope from an earlier life is that of a deleted topic.
	restored int64
}

// Scope returns the namespace as a holder of policies.
func (n Namespace) Scope() Scope {
	return Scope{layers: []ID{n.ID}, key: namespaceKey(n.ID), gone: ErrNamespaceNotFound}
}

// Scope returns the topic as a holder of policies.
func (t Topic) Scope() Scope {
	return Scope{layers: []ID{t.NamespaceID, t.ID}, key: topicKey(t.ID), gone: ErrTopicNotFound, restored: t.restoredMs()}
}

// GlobalScope is Scope for the policies that Pulsar would copy to other clusters.
func (t Topic) GlobalScope() Scope {
	s := t.Scope()
	s.global = true
	return s
}

func globalPolicyKey(topic ID) string { return policyKey(topic) + "/global" }

// policyKeys are where the layers lie.
func (s Scope) policyKeys() []string {
	switch namespace := policyKey(s.layers[0]); {
	case len(s.layers) == 1:
		return []string{namespace}
	case s.global:
		return []string{namespace, globalPolicyKey(s.id())}
	default:
		return []string{namespace, globalPolicyKey(s.id()), policyKey(s.id())}
	}
}

// Covers reports whether the scope's own policies apply to a topic.
func (s Scope) Covers(t Topic) bool { return s.id() == t.ID || s.id() == t.NamespaceID }

// Topic returns the scope's id, and reports whether that is a topic's.
func (s Scope) Topic() (ID, bool) { return s.id(), len(s.layers) > 1 }

func (s Scope) id() ID { return s.layers[len(s.layers)-1] }

// Layers are the overrides that apply to a scope, ending with its own: the
// namespace's, a topic's global ones, and its local ones.
type Layers []*policy.Overrides

// Own returns what the scope itself sets.
func (l Layers) Own() *policy.Overrides { return l[len(l)-1] }

func (v view) has(s Scope) bool {
	record, found, _ := get[any](v, s.key)
	t, isTopic := record.(Topic)
	return found && (!isTopic || t.restoredMs() == s.restored)
}

// policies fails for a deleted scope. Its overrides went with it, which must
// not pass for a return to the defaults (P4).
func (v view) policies(s Scope) (layers Layers, err error) {
	if !v.has(s) {
		return nil, fmt.Errorf("%w: it has been deleted", s.gone)
	}
	keys := s.policyKeys()
	layers = make(Layers, len(keys))
	for i, key := range keys {
		if layers[i], _, err = get[*policy.Overrides](v, key); err != nil {
			return nil, err
		}
	}
	return layers, nil
}

// Policies returns the overrides that apply to a scope now.
func (c *Catalog) Policies(ctx context.Context, s Scope) (Layers, error) {
	return readFresh(ctx, c, func(v view) (Layers, error) { return v.policies(s) })
}

// CachedPolicies is Policies with no wait. It may be stale, though never more
// so than an earlier answer.
func (c *Catalog) CachedPolicies(s Scope) (Layers, error) {
	return readCached(c, func(v view) (Layers, error) { return v.policies(s) })
}

// SetPolicy gives a scope one policy as value has it, and leaves its others
// alone. If value does not set that kind, the scope inherits it again.
func (c *Catalog) SetPolicy(ctx context.Context, s Scope, kind policy.Kind, value *policy.Overrides) error {
	return c.ChangePolicies(ctx, s, func(own *policy.Overrides) *policy.Overrides { return kind.Replace(own, value) })
}

// ChangePolicies replaces what a scope sets by what change makes of it. That may be
// called more than once, and must leave its argument as it is.
func (c *Catalog) ChangePolicies(ctx context.Context, s Scope, change func(own *policy.Overrides) *policy.Overrides) error {
	return c.updateUnlessReadOnly(ctx, func(v view) (meta.Txn, error) {
		layers, err := v.policies(s)
		if err != nil {
			return meta.Txn{}, err
		}
		old, own := layers.Own(), len(layers)-1
		layers[own] = change(old)
		if err := c.checkPolicies(old, layers); err != nil {
			return meta.Txn{}, err
		}
		if proto.Equal(layers[own], old) {
			return meta.Txn{}, errDone
		}
		// An emptied record stays, so that a first write which lands late cannot
		// find the key absent again.
		key := s.policyKeys()[own]
		return meta.Txn{
			If:   []meta.Cond{meta.Present(s.key), v.unchanged(key)},
			Then: []meta.Op{meta.Put(key, meta.Encode(layers[own]))},
		}, nil
	})
}

// CheckPolicies says whether ChangePolicies would take own in place of the last of the layers.
func (c *Catalog) CheckPolicies(ctx context.Context, layers Layers, own *policy.Overrides) error {
	if _, err := c.Writable(ctx); err != nil {
		return err
	}
	return c.checkPolicies(layers.Own(), append(slices.Clone(layers[:len(layers)-1]), own))
}

func (c *Catalog) checkPolicies(old *policy.Overrides, layers Layers) error {
	if _, err := policy.Check(layers.Own()); err != nil {
		return err
	}
	return policy.CheckChange(c.brokerLimits(), old, layers...)
}

// ClearPolicies makes a topic inherit every policy, in one write. That mends a
// record which cannot be read, too.
func (c *Catalog) ClearPolicies(ctx context.Context, topic Scope) error {
	return c.updateUnlessReadOnly(ctx, func(v view) (meta.Txn, error) {
		if _, found, _ := get[Topic](v, topicKey(topic.id())); !found {
			return meta.Txn{}, noTopicWith(topic.id())
		}
		txn := meta.Txn{If: []meta.Cond{meta.Present(topic.key)}}
		for _, key := range []string{globalPolicyKey(topic.id()), policyKey(topic.id())} {
			txn.If = append(txn.If, v.unchanged(key))
			if set, _, err := get[*policy.Overrides](v, key); err != nil || proto.Size(set) > 0 {
				txn.Then = append(txn.Then, meta.Put(key, meta.Encode(&policy.Overrides{})))
			}
		}
		if len(txn.Then) == 0 {
			return meta.Txn{}, errDone
		}
		return txn, nil
	})
}

func overridesFromRecord(o *policy.Overrides) (*policy.Overrides, error) {
	_, err := policy.Check(o)
	return o, err
}
