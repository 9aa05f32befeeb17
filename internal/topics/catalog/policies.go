package catalog

import (
	"context"
	"fmt"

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
}

// Scope returns the namespace as a holder of policies.
func (n Namespace) Scope() Scope {
	return Scope{layers: []ID{n.ID}, key: namespaceKey(n.ID), gone: ErrNamespaceNotFound}
}

// Scope returns the topic as a holder of policies.
func (t Topic) Scope() Scope {
	return Scope{layers: []ID{t.NamespaceID, t.ID}, key: topicKey(t.ID), gone: ErrTopicNotFound}
}

// Covers reports whether the scope's own policies apply to a topic.
func (s Scope) Covers(t Topic) bool { return s.id() == t.ID || s.id() == t.NamespaceID }

func (s Scope) id() ID { return s.layers[len(s.layers)-1] }

// Layers are the overrides that apply to a scope, ending with its own.
type Layers []*policy.Overrides

// Own returns what the scope itself sets.
func (l Layers) Own() *policy.Overrides { return l[len(l)-1] }

// policies fails for a deleted scope. Its overrides went with it, which must
// not pass for a return to the defaults (P4).
func (v view) policies(s Scope) (layers Layers, err error) {
	if _, found, _ := get[any](v, s.key); !found {
		return nil, fmt.Errorf("%w: it has been deleted", s.gone)
	}
	layers = make(Layers, len(s.layers))
	for i, id := range s.layers {
		if layers[i], _, err = get[*policy.Overrides](v, policyKey(id)); err != nil {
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
	if _, err := policy.Check(value); err != nil {
		return err
	}
	key := policyKey(s.id())
	return c.updateUnlessReadOnly(ctx, func(v view) (meta.Txn, error) {
		layers, err := v.policies(s)
		if err != nil {
			return meta.Txn{}, err
		}
		changed := kind.Replace(layers.Own(), value)
		if proto.Equal(changed, layers.Own()) {
			return meta.Txn{}, errDone
		}
		// An emptied record stays, so that a first write which lands late cannot
		// find the key absent again.
		return meta.Txn{
			If:   []meta.Cond{meta.Present(s.key), v.unchanged(key)},
			Then: []meta.Op{meta.Put(key, meta.Encode(changed))},
		}, nil
	})
}

func overridesFromRecord(o *policy.Overrides) (*policy.Overrides, error) {
	_, err := policy.Check(o)
	return o, err
}
