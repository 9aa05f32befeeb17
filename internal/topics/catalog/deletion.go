package catalog

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

	"geminga/internal/base/meta"
	"geminga/internal/base/removal"
	"geminga/internal/topics/trashed"
)

// Deletion is the intent to remove what a deleted topic left behind.
type Deletion struct {
	Topic   Topic // As it was when it was deleted.
	Deleted time.Time
}

// Guard holds until the deletion is finished. It is the positive evidence that
// a removal under the topic's id needs.
func (d Deletion) Guard() meta.Cond { return meta.Present(deletionKey(d.Topic.ID)) }

// DeleteTopic deletes the topic with t's id, with all its partitions. The name is
// free at once. Unless it goes to the trash, a Deletion stays on record until
// FinishDeletion. If it has grown since t was read, the error is meta.ErrConflict.
func (c *Catalog) DeleteTopic(ctx context.Context, t Topic, options ...DeleteOption) error {
	g := newGrounds(ctx, t.ID, options)
	return c.updateAfter(ctx, g.reader(c), func(v view) (meta.Txn, error) {
		p, err := v.pin(t)
		if errors.Is(err, ErrTopicNotFound) && v.unsure {
			err = errDone
		}
		if err != nil {
			return meta.Txn{}, err
		}
		return g.unlink(p.subject, v.unchanged(topicKey(t.ID)))
	})
}

// errGrown stops a deletion that has not considered every partition.
func errGrown(t Topic) error {
	return fmt.Errorf("%w: partitions were added to %q; try again", meta.ErrConflict, t.Name)
}

func (t Topic) intent() removal.Step {
	return removal.Put(deletionKey(t.ID), meta.Encode(Deletion{Topic: t, Deleted: now()}.record()))
}

// Pinned is a topic's record and policies at one moment.
type Pinned struct {
	id        ID
	subject   subject
	unchanged []meta.Cond
}

// Pin returns a topic as it is now, if it has t's partitions.
func (c *Catalog) Pin(ctx context.Context, t Topic) (Pinned, error) {
	return readFresh(ctx, c, func(v view) (Pinned, error) { return v.pin(t) })
}

func (v view) pin(t Topic) (Pinned, error) {
	stored, _, err := get[Topic](v, topicKey(t.ID))
	switch {
	case err != nil:
		return Pinned{}, err
	case !v.has(t.Scope()):
		return Pinned{}, fmt.Errorf("%w: %q", ErrTopicNotFound, t.Name)
	case stored.Partitions != t.Partitions:
		return Pinned{}, errGrown(t)
	}
	ns, _, _ := get[Namespace](v, namespaceKey(stored.NamespaceID)) // Without it, a restore goes by the tenant's name.
	return Pinned{t.ID, subject{
		kind: trashed.Topic, name: stored.Name.String(), nameKey: topicNameKey(stored.NamespaceID, stored.Name), recordKey: topicKey(t.ID),
		record: meta.Encode(stored.record()), tenant: ns.TenantID, forGood: []removal.Step{stored.intent()},
		details: map[string]string{"partitions": strconv.Itoa(stored.Partitions)},
	}, []meta.Cond{
		v.unchanged(topicKey(t.ID)), v.unchanged(policyKey(t.ID)), v.unchanged(globalPolicyKey(t.ID)), v.unchanged(policyKey(t.NamespaceID)),
	}}, nil
}

// DeletePinned is DeleteTopic for a deletion that a policy calls for. It tries once,
// and returns meta.ErrConflict unless what was pinned is unchanged and the guard holds.
func (c *Catalog) DeletePinned(ctx context.Context, p Pinned, guard meta.Cond, options ...DeleteOption) error {
	g := newGrounds(ctx, p.id, options)
	if err := g.reader(c)(ctx); err != nil {
		return fmt.Errorf("read the catalog: %w", err)
	}
	txn, err := g.unlink(p.subject, append([]meta.Cond{guard}, p.unchanged...)...)
	if err != nil {
		return err
	}
	revision, err := c.store.Commit(ctx, txn)
	if err != nil {
		return fmt.Errorf("write the catalog: %w", err)
	}
	_ = c.cache.WaitFor(ctx, revision) // The write stands even if the cache cannot follow.
	return nil
}

// PendingDeletions returns the unfinished deletions as they are now. A topic's
// namespace may be gone by then.
func (c *Catalog) PendingDeletions(ctx context.Context) ([]Deletion, error) {
	return readFresh(ctx, c, func(v view) ([]Deletion, error) {
		records, err := v.records.List(deletionPrefix)
		var deletions []Deletion
		for _, r := range records {
			deletions = append(deletions, r.Value.(Deletion))
		}
		return deletions, err
	})
}

// FinishDeletion removes a deleted topic's intent and schemas. Call it last,
// once the topic's other keys and its ledgers are gone. It may be repeated, and
// refuses a topic that has not been deleted.
func (c *Catalog) FinishDeletion(ctx context.Context, id ID) error {
	return c.update(ctx, func(v view) (meta.Txn, error) {
		if _, live, _ := get[Topic](v, topicKey(id)); live {
			return meta.Txn{}, fmt.Errorf("%w: topic %s has not been deleted", ErrInvalid, id)
		}
		intent, pending, err := get[Deletion](v, deletionKey(id))
		if err == nil && !pending {
			err = errDone
		}
		if err != nil {
			return meta.Txn{}, err
		}
		order := removal.Order{Cause: removal.Collection, Kind: removal.Topic, Why: "its topic is deleted", Basis: []meta.Cond{intent.Guard()}}
		return order.Txn(removal.Key(deletionKey(id)), removal.Key(groupHoldKey(id)), removal.Prefix(SchemaPrefix(id)), removal.Prefix(trashed.InsidePrefix(id.String())))
	})
}
