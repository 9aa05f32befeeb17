package catalog

import (
	"context"
	"errors"
	"fmt"
	"time"

	"google.golang.org/protobuf/proto"

	"geminga/internal/base/audit"
	"geminga/internal/base/meta"
	"geminga/internal/base/name"
	"geminga/internal/base/removal"
	"geminga/internal/topics/access"
	"geminga/internal/topics/catalog/catalogpb"
	"geminga/internal/topics/policy"
	"geminga/internal/topics/trashed"
)

// Restore asks for something to be taken out of the trash. It keeps its id.
type Restore struct {
	Entry trashed.Entry
	// Along says that it comes back with its parent, into that alone, and whatever the limits.
	Along bool
	// Check changes nothing.
	Check bool
	// Extra is committed with it.
	Extra meta.Txn
	// LastEpoch returns the highest epoch that a trashed topic's partitions may have had.
	// It is needed unless the topic comes back Along.
	LastEpoch func(context.Context, Topic) (int32, error)
}

// Restored says how something came back.
type Restored struct {
	// Layers are a topic's policies in its new place.
	Layers Layers
	// GrantsWithheld means that it had grants, and has lost them by changing tenant.
	GrantsWithheld bool
}

// RestoreTopic makes a trashed topic, or what a deleted partition held, the topic with
// a name. It returns ErrExists if that is taken, and trashed.ErrGone if it comes too late.
func (c *Catalog) RestoreTopic(ctx context.Context, r Restore, as name.Topic) (result Restored, _ error) {
	if err := as.Validate(); err != nil && (!r.Along || as != name.GroupLog(as.Namespace)) {
		return result, err
	}
	if _, index := as.SplitPartition(); index >= 0 {
		return result, fmt.Errorf("%w: %q; choose another", ErrPartitionName, as)
	}
	var h held
	var lastEpoch int32
	read := func(ctx context.Context) error {
		if err := h.reader(c.store, r.Entry)(ctx); err != nil || h.err != nil || r.LastEpoch == nil {
			return err
		}
		t, err := h.topic()
		if err == nil { // Otherwise the plan says why.
			lastEpoch, err = r.LastEpoch(ctx, t)
			return err
		}
		return nil
	}
	err := c.updateAfter(ctx, read, func(v view) (meta.Txn, error) {
		found, err := v.resolve(as)
		switch back := err == nil && found.Topic.ID == h.id; {
		case back && v.unsure:
			return meta.Txn{}, errDone
		case back:
			return meta.Txn{}, fmt.Errorf("%s is %w: it has been restored", as, trashed.ErrGone)
		case h.err != nil:
			return meta.Txn{}, h.err
		case err == nil:
			return meta.Txn{}, fmt.Errorf("topic %q %w", as, ErrExists)
		case !errors.Is(err, ErrTopicNotFound):
			return meta.Txn{}, err
		}
		ns := found.Namespace
		t, err := h.topic()
		switch {
		case err != nil:
			return meta.Txn{}, err
		case t.Name.Domain != as.Domain:
			return meta.Txn{}, fmt.Errorf("%w: %s must stay %s", ErrInvalid, t.Name, t.Name.Domain)
		case r.Along && ns.ID != t.NamespaceID:
			return meta.Txn{}, fmt.Errorf("%w: %q stands for another by now", ErrNamespaceNotFound, ns.Name)
		}
		admitted := meta.Txn{}
		if !r.Along {
			if admitted, err = c.admitTopics(v, ns, 0, t.Partitions); err != nil {
				return meta.Txn{}, err
			}
		}
		if r.Entry.Kind == trashed.Partition {
			h.contents = v.policiesOfSource(r.Entry)
		}
		if result.Layers, err = v.layersOf(h.contents, ns.ID); err != nil {
			return meta.Txn{}, err
		}
		result.GrantsWithheld = h.withholdGrants(t.Name.Namespace.Tenant, ns.TenantID, as.Namespace.Tenant)
		// Another name may lie in a bundle with a lower epoch. A namespace that comes
		// back gives all its bundles new ones.
		if !r.Along && (t.NamespaceID != ns.ID || t.Name != as) {
			t.EpochBase = max(t.EpochBase, lastEpoch)
		}
		t.NamespaceID, t.Name = ns.ID, as
		t.Restored = time.UnixMilli(max(now().UnixMilli(), t.restoredMs()+1))
		nameKey := topicNameKey(ns.ID, as)
		txn, err := h.leave()
		return r.commit(ctx, &h, as.String(), err, txn, admitted, meta.Txn{
			If:   []meta.Cond{v.unchanged(namespaceKey(ns.ID)), meta.Absent(nameKey), NoTopic(t.ID)},
			Then: []meta.Op{link(nameKey, t.ID), meta.Put(topicKey(t.ID), meta.Encode(t.record()))},
		})
	})
	return result, err
}

// RestoreNamespace brings back a namespace with no topics, and leaves its entry
// trashed.Restoring until FinishRestore. Auto-creation stays as the deletion left it
// until then, so that no client takes the name of a topic that is still to come.
func (c *Catalog) RestoreNamespace(ctx context.Context, r Restore, as name.Namespace) (result Restored, _ error) {
	if err := as.Validate(); err != nil {
		return result, err
	}
	var h held
	err := c.updateAfter(ctx, h.reader(c.store, r.Entry), unlessReadOnly(func(v view) (meta.Txn, error) {
		if err := h.checkUnbegun(as.String()); err != nil {
			return meta.Txn{}, err
		}
		ns, err := keptRecord[Namespace](&h, namespaceKey)
		if err != nil {
			return meta.Txn{}, err
		}
		tenant, err := v.tenant(as.Tenant)
		if err == nil && r.Along && tenant.ID != ns.TenantID {
			err = fmt.Errorf("%w: %q stands for another by now", ErrTenantNotFound, as.Tenant)
		}
		if err != nil {
			return meta.Txn{}, err
		}
		if err := h.checkFree(v, namespaceNameKey(tenant.ID, as), as.String()); err != nil {
			return meta.Txn{}, err
		}
		admitted := meta.Txn{}
		if !r.Along {
			if admitted, err = c.admitNamespace(v, tenant); err != nil {
				return meta.Txn{}, err
			}
		}
		result.GrantsWithheld = h.withholdGrants(ns.Name.Tenant, tenant.ID, as.Tenant)
		ns.TenantID, ns.Name = tenant.ID, as
		txn, err := h.begin(as.String())
		return r.commit(ctx, &h, as.String(), err, txn, admitted, ns.create(), meta.Txn{If: []meta.Cond{v.unchanged(tenantKey(tenant.ID))}})
	}))
	return result, err
}

// RestoreTenant is RestoreNamespace for a tenant.
func (c *Catalog) RestoreTenant(ctx context.Context, r Restore, as string) error {
	if err := name.ValidateTenant(as); err != nil {
		return err
	}
	var h held
	return c.updateAfter(ctx, h.reader(c.store, r.Entry), unlessReadOnly(func(v view) (meta.Txn, error) {
		if err := h.checkUnbegun(as); err != nil {
			return meta.Txn{}, err
		}
		tenant, err := keptRecord[Tenant](&h, tenantKey)
		if err != nil {
			return meta.Txn{}, err
		}
		if err := h.checkFree(v, tenantNameKey(as), as); err != nil {
			return meta.Txn{}, err
		}
		tenant.Name = as
		txn, err := h.begin(as)
		return r.commit(ctx, &h, as, err, txn, tenant.create())
	}))
}

// FinishRestore removes the entry of a tenant or namespace, once what went with it is
// back, and undoes BarCreation. It may be repeated.
func (c *Catalog) FinishRestore(ctx context.Context, e trashed.Entry) error {
	var h held
	var before meta.KV
	read := h.reader(c.store, e)
	return c.updateAfter(ctx, func(ctx context.Context) (err error) {
		if err = read(ctx); err == nil {
			before, err = c.store.Get(ctx, autoCreationKey(h.id))
		}
		return err
	}, func(v view) (meta.Txn, error) {
		key := policyKey(h.id)
		steps := []removal.Step{removal.Key(autoCreationKey(h.id))}
		own, _, _ := get[*policy.Overrides](v, key) // What cannot be read is left as it is.
		if was := new(policy.Overrides); barsCreation(own) && meta.Decode(before, was) == nil {
			steps = append(steps, removal.Put(key, meta.Encode(policy.AutoTopicCreation.Replace(own, was))))
		}
		txn, err := h.finish(trashed.Restoring, steps...)
		return txn.And(meta.Txn{If: []meta.Cond{v.unchanged(key)}}), err
	})
}

// checkUnbegun returns errDone if the restore to that name has begun already.
func (h *held) checkUnbegun(as string) error {
	switch e := h.entry; {
	case h.err != nil:
		return h.err
	case e.State == trashed.Purging:
		return fmt.Errorf("%s is %w any more: it is being purged", e.Name, trashed.ErrGone)
	case e.State == trashed.Restoring && e.Name != as:
		return fmt.Errorf("%w it as %s: it is being restored as %s", trashed.ErrTaken, as, e.Name)
	case e.State == trashed.Restoring:
		return errDone
	}
	return nil
}

// checkFree returns errDone if another has begun the same restore since the entry was read.
func (h *held) checkFree(v view, nameKey, as string) error {
	switch id, taken, _ := get[ID](v, nameKey); {
	case !taken:
		return nil
	case id == h.id:
		return errDone
	}
	return fmt.Errorf("%s %q %w", h.entry.Kind, as, ErrExists)
}

func (h *held) begin(as string) (meta.Txn, error) {
	begun := h.entry
	begun.State, begun.Name = trashed.Restoring, as
	return h.move(removal.Put(begun.Key(), begun.Value()))
}

// withholdGrants keeps one tenant's roles from gaining rights in another.
func (h *held) withholdGrants(from string, to ID, toName string) bool {
	if from == toName || string(h.contents.GetTenantId()) == string(to[:]) {
		return false
	}
	grants, err := decodeKept[*access.Grants](grantKey(h.id), h.contents.GetGrants())
	h.contents.Grants = nil
	return err != nil || proto.Size(grants) > 0
}

// commit joins the parts of a restore, and adds the policies, grants and audit record.
func (r Restore) commit(ctx context.Context, h *held, as string, err error, parts ...meta.Txn) (meta.Txn, error) {
	if err == nil && r.Check {
		err = errDone
	}
	txn := r.Extra
	for _, part := range parts {
		txn = txn.And(part)
	}
	keys := attachedKeys(h.id)
	for i, value := range [][]byte{h.contents.GetPolicies(), h.contents.GetGlobalPolicies(), h.contents.GetGrants()} {
		if len(value) > 0 {
			txn.Then = append(txn.Then, meta.Put(keys[i], value))
		}
	}
	if !r.Along {
		txn.Then = append(txn.Then, audit.Put(audit.Changes, audit.Event{
			Actor: audit.ActorFrom(ctx), Cause: "restore", Kind: string(r.Entry.Kind), Name: as, Why: "restored from the trash",
			Details: map[string]string{"trash": r.Entry.Ticket, "was": r.Entry.Name},
		}))
	}
	return txn, err
}

// policiesOfSource gives a partition the policies that its topic has, if that lives,
// since its namespace's may keep less.
func (v view) policiesOfSource(e trashed.Entry) *catalogpb.Contents {
	source, _ := ParseID(e.Topic) // The zero id has none.
	stored := func(key string) []byte {
		if own, found, err := get[*policy.Overrides](v, key); found && err == nil {
			return meta.Encode(own)
		}
		return nil
	}
	return &catalogpb.Contents{Policies: stored(policyKey(source)), GlobalPolicies: stored(globalPolicyKey(source))}
}

func (v view) layersOf(topic *catalogpb.Contents, namespace ID) (Layers, error) {
	inherited, _, err := get[*policy.Overrides](v, policyKey(namespace))
	if err != nil {
		return nil, err
	}
	return keptLayers(inherited, topic), nil
}

// keptLayers leaves out what cannot be read, which then stops the topic's load.
func keptLayers(inherited *policy.Overrides, topic *catalogpb.Contents) Layers {
	global, _ := decodeKept[*policy.Overrides](policyPrefix, topic.GetGlobalPolicies())
	local, _ := decodeKept[*policy.Overrides](policyPrefix, topic.GetPolicies())
	return Layers{inherited, global, local}
}

// ReadTrashedTopic returns a topic that is in the trash, and the policies that it
// would have if it were restored. It returns ErrTopicNotFound for any other.
func ReadTrashedTopic(ctx context.Context, store meta.Store, id ID) (Topic, Layers, error) {
	contents, err := readContents(ctx, store, id)
	if errors.Is(err, trashed.ErrGone) {
		err = noTopicWith(id)
	}
	if err != nil {
		return Topic{}, nil, err
	}
	t, err := keptRecord[Topic](&held{id: id, contents: contents}, topicKey)
	if err != nil {
		return Topic{}, nil, err
	}
	var inherited *policy.Overrides
	switch parent, gone := readContents(ctx, store, t.NamespaceID); {
	case errors.Is(gone, trashed.ErrGone):
		inherited, err = ReadNamespacePolicies(ctx, store, t)
	case gone != nil:
		err = gone
	default:
		inherited, err = decodeKept[*policy.Overrides](policyPrefix, parent.GetPolicies())
	}
	return t, keptLayers(inherited, contents), err
}
