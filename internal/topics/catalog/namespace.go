package catalog

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"

	"geminga/internal/base/bundle"
	"geminga/internal/base/meta"
	"geminga/internal/base/name"
	"geminga/internal/base/removal"
	"geminga/internal/topics/catalog/catalogpb"
	"geminga/internal/topics/policy"
	"geminga/internal/topics/policy/policypb"
	"geminga/internal/topics/trashed"
)

// Namespace is a namespace's record.
type Namespace struct {
	ID       ID
	TenantID ID
	Name     name.Namespace
	Created  time.Time
	Bundles  bundle.Ring
}

// Guard holds until the namespace is deleted.
func (n Namespace) Guard() meta.Cond { return meta.Present(namespaceKey(n.ID)) }

// Recut returns the write that gives the namespace another ring. The caller
// keeps two of them from racing.
func (n Namespace) Recut(ring bundle.Ring) meta.Op {
	n.Bundles = ring
	return meta.Put(namespaceKey(n.ID), meta.Encode(n.record()))
}

func (n Namespace) create() meta.Txn {
	nameKey := namespaceNameKey(n.TenantID, n.Name)
	return meta.Txn{
		If:   []meta.Cond{meta.Absent(nameKey)},
		Then: []meta.Op{link(nameKey, n.ID), meta.Put(namespaceKey(n.ID), meta.Encode(n.record()))},
	}
}

// defaultBundles is the size of public/default's ring.
const defaultBundles = 16

// Bootstrap creates the tenant public, allowed on the given clusters, and the
// namespace public/default. It does so once in a store's life: if they are
// deleted, they stay deleted.
func (c *Catalog) Bootstrap(ctx context.Context, clusters ...string) error {
	spec, n := TenantSpec{AllowedClusters: clusters}, name.Default()
	if err := spec.validate(n.Tenant); err != nil {
		return err
	}
	ring, err := bundle.Even(defaultBundles)
	if err != nil {
		return err
	}
	return c.update(ctx, func(v view) (meta.Txn, error) {
		if _, done, _ := get[struct{}](v, bootstrapKey); done {
			return meta.Txn{}, errDone
		}
		txn := meta.Txn{
			If:   []meta.Cond{meta.Absent(bootstrapKey)},
			Then: []meta.Op{meta.Put(bootstrapKey, meta.Encode(&catalogpb.Bootstrap{}))},
		}
		if _, taken, err := get[ID](v, tenantNameKey(n.Tenant)); taken || err != nil {
			return txn, err // Someone has made public their own.
		}
		tenant := Tenant{ID: NewID(), Name: n.Tenant, Created: now(), TenantSpec: spec}
		ns := Namespace{ID: NewID(), TenantID: tenant.ID, Name: n, Created: now(), Bundles: ring}
		return txn.And(tenant.create()).And(ns.create()), nil
	})
}

// CreateNamespace creates a namespace in an existing tenant, or returns ErrExists.
// It has the given policies, which may be nil, from its first moment.
func (c *Catalog) CreateNamespace(ctx context.Context, n name.Namespace, bundles bundle.Ring, policies *policy.Overrides, with ...func(Namespace) meta.Op) (Namespace, error) {
	if err := n.Validate(); err != nil {
		return Namespace{}, err
	}
	if bundles.Len() == 0 {
		return Namespace{}, fmt.Errorf("%w: a namespace needs at least one bundle", ErrInvalid)
	}
	if err := c.checkPolicies(nil, Layers{policies}); err != nil {
		return Namespace{}, err
	}
	release, err := c.takeTurn(ctx, n.Tenant, c.brokerLimits().NamespacesPerTenant > 0)
	if err != nil {
		return Namespace{}, err
	}
	defer release()
	var created Namespace
	tried := attempts[Namespace]{}
	err = c.updateUnlessReadOnly(ctx, func(v view) (meta.Txn, error) {
		tenant, err := v.tenant(n.Tenant)
		if err != nil {
			return meta.Txn{}, err
		}
		id, taken, err := get[ID](v, namespaceNameKey(tenant.ID, n))
		if err == nil && taken {
			created, err = tried.outcome(id, "namespace", n.String())
		}
		if err != nil {
			return meta.Txn{}, err
		}
		admitted, err := c.admitNamespace(v, tenant)
		if err != nil {
			return meta.Txn{}, err
		}
		created = Namespace{ID: NewID(), TenantID: tenant.ID, Name: n, Created: now(), Bundles: bundles}
		tried[created.ID] = created
		txn := created.create().And(meta.Txn{If: []meta.Cond{tenant.Guard()}}).And(admitted)
		if policies != nil {
			txn.Then = append(txn.Then, meta.Put(policyKey(created.ID), meta.Encode(policies)))
		}
		for _, write := range with {
			txn.Then = append(txn.Then, write(created))
		}
		return txn, nil
	})
	if err != nil {
		return Namespace{}, err
	}
	return created, nil
}

// Namespace returns a namespace as it is now.
func (c *Catalog) Namespace(ctx context.Context, n name.Namespace) (Namespace, error) {
	return readFresh(ctx, c, func(v view) (Namespace, error) { return v.namespace(n) })
}

// ResolveNamespace is Namespace for lookups: a hit costs no call to the store,
// and may be stale.
func (c *Catalog) ResolveNamespace(ctx context.Context, n name.Namespace) (Namespace, error) {
	return readHit(ctx, c, func(v view) (Namespace, error) { return v.namespace(n) })
}

// CachedNamespace never waits for the store, so even its miss may be stale.
func (c *Catalog) CachedNamespace(n name.Namespace) (Namespace, error) {
	return readCached(c, func(v view) (Namespace, error) { return v.namespace(n) })
}

// Namespaces returns a tenant's namespaces as they are now, sorted by name.
func (c *Catalog) Namespaces(ctx context.Context, tenant string) ([]Namespace, error) {
	namespaces, err := readFresh(ctx, c, func(v view) ([]Namespace, error) {
		t, err := v.tenant(tenant)
		if err != nil {
			return nil, err
		}
		return allNamed[Namespace](v, namespaceNames(t.ID), namespaceKey)
	})
	slices.SortFunc(namespaces, func(a, b Namespace) int { return strings.Compare(a.Name.Name, b.Name.Name) })
	return namespaces, err
}

// DeleteNamespace deletes the namespace with ns's id, if it has no topics, and
// commits extra in the same transaction. Deletions that are still pending do
// not count as topics. If a condition of extra stays false, the error is
// meta.ErrConflict.
func (c *Catalog) DeleteNamespace(ctx context.Context, ns Namespace, extra meta.Txn, options ...DeleteOption) error {
	g := newGrounds(ctx, ns.ID, options)
	return c.updateAfter(ctx, g.reader(c), unlessReadOnly(func(v view) (meta.Txn, error) {
		stored, found, err := get[Namespace](v, namespaceKey(ns.ID))
		found = found && stored.Name == ns.Name // It may have been restored as another.
		switch {
		case err != nil:
			return meta.Txn{}, err
		case !found && v.unsure:
			return meta.Txn{}, errDone
		case !found:
			return meta.Txn{}, fmt.Errorf("%w: %q", ErrNamespaceNotFound, ns.Name)
		}
		if err := v.checkShown(stored); err != nil {
			return meta.Txn{}, err
		}
		vacated, err := g.vacate(v, stored)
		if err != nil {
			return meta.Txn{}, err
		}
		txn, err := g.unlink(subject{
			kind: trashed.Namespace, name: stored.Name.String(), nameKey: namespaceNameKey(stored.TenantID, stored.Name), recordKey: namespaceKey(ns.ID),
			record: meta.Encode(stored.record()), tenant: stored.TenantID, forGood: []removal.Step{removal.Key(autoCreationKey(ns.ID))},
		}, v.unchanged(namespaceKey(ns.ID)))
		return txn.And(vacated).And(extra), err
	}))
}

// BarCreation turns auto-creation off in a namespace that is about to be emptied. With
// undoable, it notes the policy that it replaces, for FinishRestore.
func (c *Catalog) BarCreation(ctx context.Context, ns Namespace, undoable bool) error {
	return c.updateUnlessReadOnly(ctx, func(v view) (meta.Txn, error) {
		layers, err := v.policies(ns.Scope())
		if err == nil {
			err = v.checkShown(ns)
		}
		if err == nil && barsCreation(layers.Own()) {
			err = errDone // Any note is from before the first attempt.
		}
		if err != nil {
			return meta.Txn{}, err
		}
		key, kind := policyKey(ns.ID), policy.AutoTopicCreation
		barred := kind.Replace(layers.Own(), &policy.Overrides{AutoTopicCreation: &policypb.AutoTopicCreation{}})
		txn := meta.Txn{If: []meta.Cond{ns.Guard(), v.unchanged(key)}, Then: []meta.Op{meta.Put(key, meta.Encode(barred))}}
		if undoable {
			txn.Then = append(txn.Then, meta.Put(autoCreationKey(ns.ID), meta.Encode(kind.Replace(nil, layers.Own()))))
		}
		return txn, nil
	})
}

func barsCreation(own *policy.Overrides) bool {
	return own.GetAutoTopicCreation() != nil && proto.Size(own.GetAutoTopicCreation()) == 0
}
