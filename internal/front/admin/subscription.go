package admin

import (
	"context"
	"errors"
	"net/http"
	"slices"

	"geminga/internal/base/entry"
	"geminga/internal/base/name"
	"geminga/internal/topics/topic"
)

func (s *Server) listSubscriptions(ctx context.Context, r *request) (any, error) {
	partitions, err := s.partitionsOf(ctx, r.topic)
	if err != nil {
		return nil, err
	}
	all, err := eachPartition(ctx, partitions, s.stats)
	names := []string{}
	for _, stats := range all {
		for _, sub := range stats.Subscriptions {
			names = append(names, sub.Name)
		}
	}
	slices.Sort(names)
	return slices.Compact(names), err
}

func (s *Server) createSubscription(ctx context.Context, r *request) (any, error) {
	replicated, err := r.flag("replicated", false)
	if err != nil {
		return nil, err
	}
	if replicated {
		return nil, fail(http.StatusNotImplemented, "Replicated subscriptions are not supported")
	}
	start, err := r.decodeStart()
	if err != nil {
		return nil, err
	}
	if _, err := s.opts.Broker.Resolve(ctx, r.topic, true); err != nil {
		return nil, err
	}
	return nil, s.changePartitions(ctx, r.topic, topic.ErrSubscriptionExists, func(ctx context.Context, t *topic.Topic) error {
		return t.CreateSubscription(ctx, r.subscription, start)
	})
}

// decodeStart reads the id of a new subscription's first message.
func (r *request) decodeStart() (entry.ID, error) {
	var ledgerID, entryID *int64
	var properties map[string]string
	others, err := r.decodeObject(map[string]any{
		"ledgerId": &ledgerID, "entryId": &entryID, "properties": &properties, "partitionIndex": new(int),
	})
	if err != nil {
		return entry.ID{}, err
	}
	wholeEntry := map[string][]any{"batchIndex": {-1.0, 0.0}, "excluded": {false}}
	if err := errors.Join(refuseProperties(properties), others.without(wholeEntry).refuseUnlessEmpty("The position's field")); err != nil {
		return entry.ID{}, err
	}
	switch {
	case ledgerID == nil && entryID == nil:
		return entry.Latest, nil
	case ledgerID == nil || entryID == nil:
		return entry.ID{}, fail(http.StatusBadRequest, "A position needs both ledgerId and entryId")
	}
	return entry.ID{Ledger: *ledgerID, Entry: *entryID}, nil
}

func (s *Server) deleteSubscription(ctx context.Context, r *request) (any, error) {
	force, err := r.flag("force", false)
	if err != nil {
		return nil, err
	}
	if !force {
		if err := s.checkUnused(ctx, r.topic, r.subscription); err != nil {
			return nil, err
		}
	}
	return nil, s.changePartitions(ctx, r.topic, topic.ErrSubscriptionNotFound, func(ctx context.Context, t *topic.Topic) error {
		return t.DeleteSubscription(ctx, r.subscription, force)
	})
}

// checkUnused keeps a consumer on one partition from refusing a deletion that
// has already dropped the backlog of the others.
func (s *Server) checkUnused(ctx context.Context, t name.Topic, subscription string) error {
	partitions, err := s.partitionsOf(ctx, t)
	if err != nil {
		return err
	}
	all, err := eachPartition(ctx, partitions, s.stats)
	for _, stats := range all {
		for _, sub := range stats.Subscriptions {
			if sub.Name == subscription && len(sub.Consumers) > 0 {
				return fail(http.StatusPreconditionFailed, "Subscription has active connected consumers")
			}
		}
	}
	return err
}

// changePartitions applies a change to each of a topic's partitions. The error
// that says it was made already counts only if every partition gives it, so a
// request that failed half-way can be repeated.
func (s *Server) changePartitions(ctx context.Context, t name.Topic, already error, change func(context.Context, *topic.Topic) error) error {
	partitions, err := s.partitionsOf(ctx, t)
	if err != nil {
		return err
	}
	changed, err := eachPartition(ctx, partitions, func(ctx context.Context, partition name.Topic) (bool, error) {
		loaded, err := s.opts.Broker.Topic(ctx, partition, false)
		if err == nil {
			err = change(ctx, loaded)
		}
		if errors.Is(err, already) {
			return false, nil
		}
		return true, err
	})
	if err == nil && !slices.Contains(changed, true) {
		return already
	}
	return err
}
