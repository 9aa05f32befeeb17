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

	"github.com/apache/pulsar-client-go/pulsar"
	"github.com/apache/pulsar-client-go/pulsar/crypto"

	"geminga/internal/app/pulsarclient"
	"geminga/internal/base/name"
)

// ErrBusy means that the subscription has another consumer.
var ErrBusy = errors.New("the subscription has a consumer")

const (
	// quietAfter is how long a partition is silent before the server is asked whether more will come.
	quietAfter = 100 * time.Millisecond
	prefetch   = 100
)

// Options say what to replay, and where to.
type Options struct {
	Source name.Topic
	// Subscription remembers what has been replayed. A new one starts at the earliest message.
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

type position struct {
	Ledger int64 `json:"ledgerId"`
	Entry  int64 `json:"entryId"`
}

func (p position) compare(other position) int {
	return cmp.Or(cmp.Compare(p.Ledger, other.Ledger), cmp.Compare(p.Entry, other.Entry))
}

type run struct {
	Options
	server server
	client pulsar.Client
	router router
	outbox outbox
	result Result
}

// Run returns what it did even if it fails.
func Run(ctx context.Context, admin Admin, client pulsar.Client, o Options) (Result, error) {
	r := &run{Options: o, server: server{admin}, client: client, result: newResult(o.DryRun)}
	r.router = router{Options: o, server: r.server}
	r.outbox = outbox{client: client, timeout: o.Timeout, result: &r.result}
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
	ends := make([]position, len(partitions))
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

func (r *run) atLimit() bool {
	return r.Limit > 0 && r.result.Replayed+int64(len(r.outbox.pending)) >= r.Limit
}

func (r *run) subscribe(ctx context.Context, partition name.Topic) (pulsar.Consumer, error) {
	options := pulsar.ConsumerOptions{
		Topic: partition.String(), SubscriptionName: r.Subscription, Type: pulsar.Exclusive,
		SubscriptionInitialPosition: pulsar.SubscriptionPositionEarliest, ReceiverQueueSize: prefetch,
		AckWithResponse: true, EnableBatchIndexAcknowledgment: true,
		// The client would otherwise hold an encrypted message back without a word.
		Decryption: &pulsar.MessageDecryptionInfo{ConsumerCryptoFailureAction: crypto.ConsumerCryptoFailureActionConsume},
	}
	if r.DryRun {
		_, exists, err := r.server.backlog(ctx, partition, r.Subscription)
		if err != nil {
			return nil, err
		}
		if !exists {
			options.SubscriptionMode = pulsar.NonDurable
		}
	}
	consumer, err := pulsarclient.Await(ctx, func() (pulsar.Consumer, error) { return r.client.Subscribe(options) })
	if pulsarclient.IsBusy(err) {
		return nil, fmt.Errorf("%w: stop the consumer of %q on %s, or choose another --subscription", ErrBusy, r.Subscription, partition)
	} else if err != nil {
		return nil, fmt.Errorf("subscribe to %s: %w", partition, err)
	}
	return consumer, nil
}

func (r *run) replayPartition(ctx context.Context, partition name.Topic, end position) (err error) {
	consumer, err := r.subscribe(ctx, partition)
	if err != nil {
		return err
	}
	r.outbox.source = consumer
	defer func() {
		// Even after a failure, what has a receipt need not come again.
		if err = cmp.Or(err, r.outbox.settle()); err == nil {
			consumer.Close() // With the server gone it would hang, so a failure leaves it to the client's end.
		}
	}()
	remaining, _, err := r.server.backlog(ctx, partition, r.Subscription)
	if err != nil || remaining == 0 {
		return err
	}
	var held int64 // Entries that were received, and stay in the backlog.
	var last, lastHeld *position
	for !r.atLimit() {
		message, err := r.next(ctx, consumer, partition, held)
		if message == nil {
			return err
		}
		id := message.ID()
		at := position{id.LedgerID(), id.EntryID()}
		if at.compare(end) > 0 {
			return nil
		}
		if last == nil || at.compare(*last) > 0 {
			last, remaining = &at, remaining-1
		}
		sent, err := r.replay(ctx, message)
		if err != nil {
			return err
		}
		if !sent && (lastHeld == nil || at.compare(*lastHeld) > 0) {
			lastHeld, held = &at, held+1
		}
		r.Progress(max(remaining, 0), &r.result)
		if at == end && id.BatchIdx() >= id.BatchSize()-1 {
			return nil
		}
	}
	return nil
}

// next returns no message once the backlog is only what is held. The last entry
// is no sure sign: it may be acknowledged already, or a transaction's marker.
func (r *run) next(ctx context.Context, consumer pulsar.Consumer, partition name.Topic, held int64) (pulsar.Message, error) {
	for deadline := time.Now().Add(r.Timeout); ctx.Err() == nil; {
		select {
		case received := <-consumer.Chan():
			return received.Message, nil
		case <-ctx.Done():
			return nil, ctx.Err()
		case <-time.After(quietAfter):
		}
		if err := r.outbox.settle(); err != nil {
			return nil, err
		}
		backlog, _, err := r.server.backlog(ctx, partition, r.Subscription)
		switch {
		case err != nil:
			return nil, err
		case len(consumer.Chan()) > 0:
		case backlog <= held:
			return nil, nil
		case time.Now().After(deadline):
			return nil, fmt.Errorf("%s delivered nothing for %v, though subscription %q has a backlog; "+
				"an open transaction or an unfinished chunked message may hold it up", partition, r.Timeout, r.Subscription)
		}
	}
	return nil, ctx.Err()
}

// replay reports whether the message is on its way.
func (r *run) replay(ctx context.Context, message pulsar.Message) (sent bool, err error) {
	route, err := r.router.route(ctx, message)
	if reason, ok := errors.AsType[leftError](err); ok {
		r.result.leave(string(reason), message.ID())
		return false, nil
	} else if err != nil {
		return false, err
	}
	if r.DryRun {
		r.result.count(route.topic)
		return false, nil
	}
	return true, r.outbox.send(ctx, route, message)
}
