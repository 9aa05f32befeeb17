package broker

import (
	"context"
	"errors"
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"

	"geminga/internal/base/meta"
	"geminga/internal/base/name"
	"geminga/internal/base/removal"
	"geminga/internal/cluster/directory"
	"geminga/internal/cluster/setup"
	"geminga/internal/topics/catalog"
	"geminga/internal/topics/partition"
)

// purgeRetryDelay spaces the attempts to remove what deleted topics left.
const purgeRetryDelay = 5 * time.Second

// DeleteTopic deletes a plain topic, a partitioned one with all its partitions, or
// what one partition holds. If a client is attached, that takes force. When it returns
// the name is free and the ledgers are closed. Their space comes back afterwards, or
// once they have left the trash.
func (b *Broker) DeleteTopic(ctx context.Context, t name.Topic, force bool) error {
	found, err := b.opts.Catalog.ResolveFresh(ctx, t)
	if err != nil {
		return err
	}
	return b.DeleteResolved(ctx, found, force)
}

// DeleteResolved is DeleteTopic for what a name stood for. It spares a later namesake.
func (b *Broker) DeleteResolved(ctx context.Context, found catalog.Resolved, force bool) error {
	if found.Partition >= 0 {
		return b.deletePartition(ctx, found, force)
	}
	toTrash, err := b.trashIsOn(ctx)
	if err != nil {
		return err
	}
	if err = b.deleteTopic(ctx, found, force, catalog.ToTrash(toTrash), onRequest(force)); err == nil && toTrash {
		b.settle(ctx, found.Topic)
	}
	return err
}

func onRequest(force bool) catalog.DeleteOption {
	if force {
		return catalog.Because("deleted with force")
	}
	return catalog.Because("deleted on request")
}

func (b *Broker) deleteTopic(ctx context.Context, found catalog.Resolved, force bool, options ...catalog.DeleteOption) error {
	release, err := b.barLoads(ctx, found.Topic.ID)
	if err != nil {
		return err
	}
	defer release()
	if err := b.unloadEverywhere(ctx, found, !force); err != nil {
		return err
	}
	// Even after an error, since the deletion may have happened.
	defer b.wakePurger()
	if err := b.opts.Catalog.DeleteTopic(ctx, found.Topic, options...); err != nil {
		return err
	}
	// Another broker may have loaded a partition again meanwhile.
	if err := b.unloadEverywhere(ctx, found, false); err != nil {
		return fmt.Errorf("the topic is deleted, but its clients may not all be disconnected yet: %w", err)
	}
	return nil
}

// barLoads keeps a topic's partitions from loading until release is called.
func (b *Broker) barLoads(ctx context.Context, id catalog.ID) (release func(), err error) {
	attempt := make(chan struct{})
	for {
		b.mu.Lock()
		other := b.deleting[id]
		if other == nil {
			b.deleting[id] = attempt
		}
		b.mu.Unlock()
		if other == nil {
			break
		}
		if err := wait(ctx, other); err != nil {
			return nil, err
		}
	}
	return func() {
		b.mu.Lock()
		defer b.mu.Unlock()
		delete(b.deleting, id)
		close(attempt)
	}, nil
}

// DeleteNamespace deletes a namespace that has no topics, with its bundles.
func (b *Broker) DeleteNamespace(ctx context.Context, n name.Namespace) error {
	namespace, err := b.opts.Catalog.Namespace(ctx, n)
	if err != nil {
		return err
	}
	toTrash, err := b.trashIsOn(ctx)
	if err != nil {
		return err
	}
	return b.deleteNamespace(ctx, namespace, toTrash)
}

func (b *Broker) deleteNamespace(ctx context.Context, namespace catalog.Namespace, toTrash bool, options ...catalog.DeleteOption) error {
	extra := directory.Erase(namespace.ID).And(setup.EraseQuotas(namespace.ID))
	if toTrash {
		extra = directory.Disown(namespace.ID)
	}
	defer b.wakePurger() // For its group log.
	return b.opts.Catalog.DeleteNamespace(ctx, namespace, extra, append(options, catalog.ToTrash(toTrash))...)
}

// DeleteTenant deletes a tenant that has no namespaces, or with force, those too.
func (b *Broker) DeleteTenant(ctx context.Context, tenant string, force bool) error {
	toTrash, err := b.trashIsOn(ctx)
	var namespaces []catalog.Namespace
	if err == nil && force {
		namespaces, err = b.opts.Catalog.Namespaces(ctx, tenant)
	}
	if err != nil {
		return err
	}
	for _, ns := range namespaces {
		err := b.forceDeleteNamespace(ctx, ns, toTrash, catalog.Along(ns.TenantID), catalog.Because("its tenant was deleted with force"))
		if err != nil && !errors.Is(err, catalog.ErrNamespaceNotFound) {
			return err
		}
	}
	return b.opts.Catalog.DeleteTenant(ctx, tenant, catalog.ToTrash(toTrash), onRequest(force))
}

const (
	maxConcurrentDeletions = 8
	// emptyingRounds covers topics whose creation was under way.
	emptyingRounds = 3
)

// ForceDeleteNamespace deletes a namespace with all its topics, and disconnects their
// clients. If it fails half-way, auto-creation stays off, and it may be repeated.
func (b *Broker) ForceDeleteNamespace(ctx context.Context, namespace catalog.Namespace) error {
	toTrash, err := b.trashIsOn(ctx)
	if err != nil {
		return err
	}
	return b.forceDeleteNamespace(ctx, namespace, toTrash, onRequest(true))
}

func (b *Broker) forceDeleteNamespace(ctx context.Context, namespace catalog.Namespace, toTrash bool, options ...catalog.DeleteOption) error {
	// Clients would otherwise make their topics anew. If policies are read-only,
	// this also fails before any topic has gone.
	if err := b.opts.Catalog.BarCreation(ctx, namespace, toTrash); err != nil {
		return err
	}
	for round := 1; ; round++ {
		if err := b.deleteTopicsOf(ctx, namespace, toTrash); err != nil {
			return fmt.Errorf("not all of the topics of %s are deleted, and their auto-creation is off; try again: %w", namespace.Name, err)
		}
		if err := b.deleteNamespace(ctx, namespace, toTrash, options...); !errors.Is(err, catalog.ErrNotEmpty) || round == emptyingRounds {
			return err
		}
	}
}

func (b *Broker) deleteTopicsOf(ctx context.Context, namespace catalog.Namespace, toTrash bool) error {
	options := []catalog.DeleteOption{catalog.ToTrash(toTrash), catalog.Along(namespace.ID), catalog.Because("its namespace was deleted with force")}
	topics, err := b.opts.Catalog.Topics(ctx, namespace.Name)
	if err != nil {
		return err
	}
	deletions, ctx := errgroup.WithContext(ctx)
	deletions.SetLimit(maxConcurrentDeletions)
	for _, t := range topics {
		if t.NamespaceID != namespace.ID { // The name stands for a new namespace by now.
			break
		}
		deletions.Go(func() error {
			if err := b.deleteTopic(ctx, catalog.Resolved{Namespace: namespace, Topic: t, Partition: -1}, true, options...); !errors.Is(err, catalog.ErrTopicNotFound) {
				return err
			}
			return nil
		})
	}
	return deletions.Wait()
}

func (b *Broker) wakePurger() {
	select {
	case b.purge <- struct{}{}:
	default:
	}
}

// purgeDeleted removes the records and ledgers of deleted topics.
func (b *Broker) purgeDeleted() {
	var retry <-chan time.Time
	for {
		select {
		case <-b.purge:
		case <-retry:
		case <-b.ctx.Done():
			return
		}
		retry = nil
		if err := b.purgeOnce(b.ctx); err != nil && b.ctx.Err() == nil {
			if !errors.Is(err, removal.ErrFrozen) {
				b.opts.Logger.Warn("cannot yet remove the data of deleted topics; will try again", "cause", err)
			}
			retry = time.After(purgeRetryDelay)
		}
	}
}

func (b *Broker) purgeOnce(ctx context.Context) error {
	deletions, err := b.opts.Catalog.PendingDeletions(ctx)
	if err == nil && len(deletions) > 0 {
		err = removal.Allowed(ctx, b.opts.Store)
	}
	if err != nil {
		return err
	}
	for _, deletion := range deletions {
		id := deletion.Topic.ID
		// A deletion whose reply was lost may have landed after a new load.
		b.unload(ctx, b.slotsOf(id, anySlot))
		switch err := partition.Purge(ctx, b.opts.Store, b.opts.Ledgers, id.String(), deletion.Guard()); {
		case errors.Is(err, meta.ErrConflict): // Another broker has finished it.
			continue
		case err != nil:
			return err
		}
		if err := b.opts.Catalog.FinishDeletion(ctx, id); err != nil {
			return err
		}
	}
	return nil
}
