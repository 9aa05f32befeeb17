package catalog

import (
	"context"
	"errors"
	"fmt"

	"geminga/internal/base/meta"
	"geminga/internal/base/name"
	"geminga/internal/topics/trashed"
)

// A namespace's group log is a topic that is in no list and under no limit. It is
// deleted in the same transaction as its namespace, and restored along with it.

// GroupLogPartitions is how many partitions a group log has. Group ids are hashed to
// them, so it can never change.
const GroupLogPartitions = 4

func isInternal(t Topic) bool { return t.Name.Domain == name.Internal }

func (v view) groupLog(ns ID, n name.Namespace) (Topic, bool, error) {
	return named[Topic](v, topicNameKey(ns, name.GroupLog(n)), topicKey)
}

// CachedGroupLog returns a namespace's group log, if it has one. It never waits for the store.
func (c *Catalog) CachedGroupLog(ns Namespace) (log Topic, found bool, err error) {
	log, err = readCached(c, func(v view) (log Topic, err error) {
		if !v.hides(ns.ID) {
			log, found, err = v.groupLog(ns.ID, ns.Name)
		}
		return log, err
	})
	return log, found, err
}

// EnsureGroupLog returns a namespace's group log, which it creates if there is none.
func (c *Catalog) EnsureGroupLog(ctx context.Context, ns Namespace) (Topic, error) {
	log, found, err := c.CachedGroupLog(ns)
	if found && err == nil {
		return log, nil
	}
	var restoring meta.KV
	err = c.updateAfter(ctx, func(ctx context.Context) (err error) {
		restoring, err = c.store.Get(ctx, trashed.Key(ns.ID.String()))
		return err
	}, func(v view) (meta.Txn, error) {
		stored, err := v.namespace(ns.Name)
		if err == nil && stored.ID != ns.ID {
			err = fmt.Errorf("%w: %q stands for another by now", ErrNamespaceNotFound, ns.Name)
		}
		if err == nil {
			err = v.checkShown(stored)
		}
		if err == nil {
			log, found, err = v.groupLog(ns.ID, ns.Name)
		}
		switch {
		case err != nil:
			return meta.Txn{}, err
		case found:
			return meta.Txn{}, errDone
		case restoring.Exists(): // An empty log would take the place of the one that is coming back.
			return meta.Txn{}, fmt.Errorf("%w: namespace %q is being restored; try again", meta.ErrConflict, ns.Name)
		}
		log = newGroupLog(ns)
		nameKey := topicNameKey(ns.ID, log.Name)
		return meta.Txn{
			If:   []meta.Cond{v.unchanged(namespaceKey(ns.ID)), meta.Absent(nameKey), meta.Absent(trashed.Key(ns.ID.String()))},
			Then: []meta.Op{link(nameKey, log.ID), meta.Put(topicKey(log.ID), meta.Encode(log.record()))},
		}, nil
	})
	if err != nil {
		return Topic{}, err
	}
	return log, nil
}

func newGroupLog(ns Namespace) Topic {
	return Topic{ID: NewID(), NamespaceID: ns.ID, Name: name.GroupLog(ns.Name), Created: now(), TopicSpec: TopicSpec{Partitions: GroupLogPartitions}}
}

// vacate returns what deletes a namespace's group log on the namespace's grounds, and
// holds while there is no other topic in it.
func (g *grounds) vacate(v view, ns Namespace) (meta.Txn, error) {
	txn, topics := meta.Txn{If: []meta.Cond{v.unchanged(topicNameKey(ns.ID, name.GroupLog(ns.Name)))}}, 0
	for _, domain := range []name.Domain{name.Persistent, name.NonPersistent} {
		prefix := topicNames(ns.ID) + string(domain) + "/"
		names, err := v.records.List(prefix)
		if err != nil {
			return meta.Txn{}, err
		}
		txn.If, topics = append(txn.If, meta.Empty(prefix)), topics+len(names)
	}
	if topics > 0 {
		return meta.Txn{}, fmt.Errorf("namespace %q is %w: delete its topics first (it has %d)", ns.Name, ErrNotEmpty, topics)
	}
	log, found, err := v.groupLog(ns.ID, ns.Name)
	if err != nil || !found {
		return txn, err
	}
	p, pinErr := v.pin(log)
	along := &grounds{order: g.order, toTrash: g.toTrash, parent: ns.ID.String(), id: log.ID}
	along.order.Why = "its namespace was deleted"
	unlinked, err := along.unlink(p.subject, v.unchanged(topicKey(log.ID)))
	return txn.And(unlinked), errors.Join(pinErr, err)
}
