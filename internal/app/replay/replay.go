// Package replay sends the messages of a dead-letter topic back to where they came from.
//
// Invariants:
//   - A message is acknowledged only after its copy has a receipt, so an
//     interruption may repeat messages and loses none.
//   - Nothing past a partition's end at the start is sent, so a message that
//     fails again does not go round.
//   - A property leads only to a topic that exists, in a namespace that the caller named.
package replay

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"geminga/internal/base/entry"
	"geminga/internal/base/name"
	"geminga/internal/front/agent"
)

// OwnSubscription is the one that a replay creates, at the earliest message.
const OwnSubscription = "replay"

// Options say what to replay, and where to.
type Options struct {
	Source name.Topic
	// Subscription remembers what has been replayed. It must exist, unless it is OwnSubscription.
	Subscription string
	// To, unless it is zero, takes every message, wherever it came from.
	To name.Topic
	// Namespaces are where messages may go back to, besides the source's.
	Namespaces []name.Namespace
	// Limit is the most messages to replay, or 0 for all.
	Limit int64
	// DryRun sends, acknowledges and creates nothing.
	DryRun bool
	// Timeout bounds the wait for a receipt, and for a message of the backlog.
	Timeout time.Duration
	// Progress is told how many entries the partition at hand has left.
	Progress func(remaining int64, soFar *Result)
}

type run struct {
	Options
	server server
	router router
	outbox outbox
	result Result
}

// Run returns what it did even if it fails.
func Run(ctx context.Context, cluster Cluster, o Options) (Result, error) {
	r := &run{Options: o, server: server{cluster}, result: newResult(o.DryRun)}
	r.router = router{Options: o, server: r.server}
	r.outbox = outbox{server: r.server, timeout: o.Timeout, result: &r.result}
	defer r.outbox.close()
	err := r.replayAll(ctx)
	return r.result, err
}

func (r *run) replayAll(ctx context.Context) error {
	partitions, err := r.server.partitionsOf(ctx, r.Source)
	if err != nil {
		return err
	}
	if err := r.router.checkTo(ctx); err != nil {
		return err
	}
	if err := r.checkSubscription(ctx, partitions); err != nil {
		return err
	}
	ends := make([]entry.ID, len(partitions))
	for i, partition := range partitions {
		if ends[i], err = r.server.end(ctx, partition); err != nil {
			return err
		}
	}
	for i, partition := range partitions {
		if err := r.replayPartition(ctx, partition, ends[i]); err != nil || r.atLimit() {
			return err
		}
	}
	return nil
}

// checkSubscription keeps a misspelt name from sending again all that was ever replayed.
func (r *run) checkSubscription(ctx context.Context, partitions []name.Topic) error {
	if r.Subscription == OwnSubscription {
		return nil
	}
	for _, partition := range partitions {
		if _, exists, err := r.server.backlog(ctx, partition, r.Subscription); err != nil || exists {
			return err
		}
	}
	return fmt.Errorf("subscription %q of %s is %w; see geminga subscriptions list", r.Subscription, r.Source, ErrNotFound)
}

func (r *run) atLimit() bool {
	return r.Limit > 0 && r.result.Replayed+int64(len(r.outbox.pending)) >= r.Limit
}

func (r *run) replayPartition(ctx context.Context, partition name.Topic, end entry.ID) (err error) {
	_, exists, err := r.server.backlog(ctx, partition, r.Subscription)
	if err != nil {
		return err
	}
	in, err := r.server.subscribe(ctx, partition, r.Subscription, exists || !r.DryRun)
	if err != nil {
		return err
	}
	defer in.close()
	r.outbox.source = in
	// Even after a failure, what has a receipt need not come again.
	defer func() { err = cmp.Or(err, r.outbox.settle(ctx)) }()
	remaining, _, err := r.server.backlog(ctx, partition, r.Subscription)
	if err != nil || remaining == 0 {
		return err
	}
	for last := entry.Earliest; !r.atLimit(); {
		message, err := r.next(ctx, in)
		if message == nil || message.ID.Compare(end) > 0 {
			return err
		}
		if err := r.replay(ctx, in, *message); err != nil {
			return err
		}
		id := message.ID
		if id.ID != last {
			last, remaining = id.ID, remaining-1
		}
		r.Progress(max(remaining, 0), &r.result)
		if id.ID == end && id.BatchIndex == id.BatchSize-1 {
			break
		}
	}
	return nil
}

// next returns no message once the backlog is only what is held. The last entry
// is no sure sign: it may be acknowledged already, or a transaction's marker.
func (r *run) next(ctx context.Context, in *inbox) (*agent.Received, error) {
	deadline := time.Now().Add(r.Timeout)
	for drained := false; ; {
		select {
		case message, ok := <-in.messages:
			if !ok {
				return nil, context.Cause(in.ctx)
			}
			return &message, nil
		case <-time.After(quietAfter):
		}
		// One more wait has passed, in case the rest of a held batch was on its way.
		if drained {
			return nil, nil
		}
		if time.Now().After(deadline.Add(quietAfter)) {
			return nil, fmt.Errorf("%s delivered nothing for %v, though subscription %q has a backlog; "+
				"an open transaction or an unfinished chunked message may hold it up", in.partition, r.Timeout, r.Subscription)
		}
		if err := r.outbox.settle(ctx); err != nil {
			return nil, err
		}
		backlog, _, err := r.server.backlog(ctx, in.partition, r.Subscription)
		if err != nil {
			return nil, err
		}
		drained = backlog <= in.held
	}
}

func (r *run) replay(ctx context.Context, in *inbox, message agent.Received) error {
	route, err := r.router.route(ctx, message)
	if err == nil && !r.DryRun {
		if err = r.outbox.send(ctx, route, message); !errors.Is(err, agent.ErrTooLarge) {
			return err
		}
		err = leftError("larger than maxMessageSize, even compressed; copies are not sent in chunks")
	}
	switch reason, left := errors.AsType[leftError](err); {
	case left:
		// An encrypted batch comes whole.
		r.result.leave(string(reason), message.ID, int64(max(message.Encrypted.GetNumMessagesInBatch(), 1)))
	case err != nil:
		return err
	default:
		r.result.count(route.topic)
	}
	in.hold(message.ID)
	return nil
}
