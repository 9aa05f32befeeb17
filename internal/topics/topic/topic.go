// Package topic is the state machine of one partition. It joins producers to
// the stream, and the stream to subscriptions.
//
// Invariants:
//   - All state belongs to one loop. Events only change state; the end of each
//     turn sends the receipts, messages and writes that the new state calls for.
//   - A Topic exists only once its policies, ledgers and cursors have all been
//     loaded, in that order, so it never acts on absent information (P4).
//   - Bookies that cannot take writes cost producers alone. Losing the claim or
//     a ledger to someone else closes the topic. Its clients reconnect, and the
//     next load recovers as it would after a crash.
//
// Exported methods are safe for concurrent use. Those that return an error or a
// result block; the rest never do.
package topic

import (
	"context"
	"errors"
	"fmt"
	"time"

	"geminga/internal/base/audit"
	"geminga/internal/base/formats"
	"geminga/internal/base/name"
	"geminga/internal/topics/compact"
	"geminga/internal/topics/dedup"
	"geminga/internal/topics/partition"
	"geminga/internal/topics/statelog"
	"geminga/internal/topics/stream"
	"geminga/internal/topics/trashed"
)

var (
	// ErrClosed means that the topic is closing, or has dropped the client.
	// Loading the topic and attaching again is the remedy.
	ErrClosed = errors.New("topic is being unloaded")
	// ErrInUse means that attached clients stand in the way of a deletion.
	ErrInUse = errors.New("in use")
	// ErrProducerBusy means that another producer has the name.
	ErrProducerBusy = errors.New("producer name is taken")
	// ErrTopicBusy means that other producers have, or wait for, exclusive access.
	ErrTopicBusy = errors.New("topic is taken")
	// ErrProducerFenced means that a producer cannot have exclusive access, or has lost it.
	ErrProducerFenced = errors.New("producer is fenced")
	// ErrTerminated means that the topic's log has ended.
	ErrTerminated = errors.New("topic is terminated")
	// ErrEncryptionRequired means that a policy refuses messages that are not encrypted.
	ErrEncryptionRequired = errors.New("encryption is required")
	// ErrSubscriptionNotFound means that there is no such subscription.
	ErrSubscriptionNotFound = errors.New("subscription not found")
	// ErrSubscriptionExists means that there already is such a subscription.
	ErrSubscriptionExists = errors.New("subscription already exists")
	// ErrNotAllowed means that the request is wrong, and would be again.
	ErrNotAllowed = errors.New("not allowed")
)

// Shared is what all the topics of a broker have in common.
type Shared struct {
	Memory      *stream.Memory
	Compactions *compact.Slots
	Counters    *Counters
	Quotas      *Quotas
	// Each of these three may be nil.
	Trash   *trashed.Switch
	Trail   *audit.Trail
	Formats *formats.Gate
	// OnFull is told when a producer is refused for lack of space. It is called
	// on a topic's loop, and must not block.
	OnFull func()
}

// Topic is a plain topic, or one partition of a partitioned topic.
type Topic struct {
	name     name.Topic
	host     *partition.Host
	counters tally
	trail    *audit.Trail
	formats  *formats.Gate
	closing  chan struct{} // Closed when the topic starts to refuse requests.
	done     chan struct{} // Closed when nothing of it runs any more.

	// The rest belongs to the loop.
	phase     phase
	stream    *stream.Stream
	state     *statelog.Log
	compactor *compact.Compactor

	producers map[string]*Producer
	pending   []pendingPublish // In log order.
	in        meter
	writes    *writeMeter // Nil until the first, and once a scrape finds it empty.
	sequences sequencing

	subscriptions map[string]*subscription
	active        []*subscription // Those with consumers.
	changing      int             // Records that are being written.

	access
	deduplication
	termination
	trash
	delivery
	upkeep
	expiry
	storage
	quota
}

type phase uint8

const (
	serving phase = iota
	draining
	stopped
)

// Load recovers a partition from its claim and the records read with it. The
// topic takes no step until its first call, so that policies which changed
// during the load can be set first.
func Load(ctx context.Context, topic name.Topic, host *partition.Host, records partition.Records, shared Shared) (*Topic, error) {
	t := &Topic{
		name: topic, host: host, trail: shared.Trail, formats: shared.Formats,
		trash:    trash{trashing: shared.Trash},
		counters: tally{&Counters{}, shared.Counters}, storage: storage{onFull: shared.OnFull},
		closing: make(chan struct{}), done: make(chan struct{}),
		deduplication: deduplication{marks: dedup.New()},
	}
	err := errors.Join(t.loadEpoch(records), t.loadTermination(records))
	if err != nil {
		return nil, fmt.Errorf("load %s: %w", topic, err)
	}
	if topic.Domain == name.NonPersistent {
		t.stream, host.Policies = stream.NewVolatile(host, shared.Memory), new(host.Policies.NonPersistent())
	} else if t.stream, err = stream.Load(ctx, host, records, shared.Memory); err != nil {
		return nil, fmt.Errorf("load the log of %s: %w", topic, err)
	}
	if t.compactor, err = compact.Load(ctx, host, records, shared.Compactions, shared.Memory); err != nil {
		return nil, fmt.Errorf("load %s: %w", topic, err)
	}
	if err := t.loadSubscriptions(ctx, records); err != nil {
		return nil, fmt.Errorf("load the subscriptions of %s: %w", topic, err)
	}
	reach := max(t.compactor.Log().Horizon(), t.delays.index.End())
	for sub := range t.cursors {
		reach = max(reach, sub.cursor.End())
	}
	if err := t.stream.Reconcile(ctx, reach); err != nil {
		return nil, fmt.Errorf("load the log of %s: %w", topic, err)
	}
	if err := errors.Join(t.replayMarks(ctx), t.replaySequences(ctx)); err != nil {
		return nil, fmt.Errorf("load %s: %w", topic, err)
	}
	now := time.Now()
	t.in.start(now)
	t.joinQuotas(shared.Quotas, topic.Namespace.Tenant)
	t.followRates()
	t.upkeep = upkeep{lastProducer: now, lastConsumer: now, fresh: true}
	host.Loop.EndOfTurn = t.endOfTurn
	return t, nil
}

// Name returns the name that clients attach to.
func (t *Topic) Name() name.Topic { return t.name }

// Closing returns a channel that is closed once the topic refuses requests.
func (t *Topic) Closing() <-chan struct{} { return t.closing }

// Done returns a channel that is closed once the partition may be loaded again.
func (t *Topic) Done() <-chan struct{} { return t.done }

// Close finishes the sends under way, saves cursors, closes ledgers, and tells
// clients to reconnect. If ctx ends first, the rest is left to recovery, which
// loses nothing that was confirmed.
func (t *Topic) Close(ctx context.Context) {
	t.host.Loop.Run(t.drain)
	select {
	case <-t.done:
	case <-ctx.Done():
		t.host.Loop.Run(func() { t.host.Stop(fmt.Errorf("closing took too long: %w", context.Cause(ctx))) })
		<-t.done
	}
}

// CloseIfUnused is Close, unless a client is attached: then it is ErrInUse.
func (t *Topic) CloseIfUnused(ctx context.Context) error {
	err := t.call(func() error {
		if len(t.producers) > 0 || len(t.active) > 0 {
			return fmt.Errorf("%s is %w by connected producers or consumers; close them, or use force", t.name, ErrInUse)
		}
		t.drain()
		return nil
	})
	if errors.Is(err, ErrInUse) {
		return err
	}
	t.Close(ctx)
	return nil
}

func (t *Topic) drain() {
	if t.phase == serving {
		t.phase = draining
		close(t.closing)
		t.stream.Release()
		t.state.Release()
	}
}

// endOfTurn starts writes first, so that the disk works during the rest.
func (t *Topic) endOfTurn() {
	if t.phase == stopped {
		return
	}
	if t.host.Err() == nil {
		now := time.Now()
		t.trim(now)
		t.stepStream(now)
		t.stepTermination()
		t.answerArrivals()
		t.stepMarks()
		t.stepSequences()
		t.deliver(now)
		if t.stream.Err() != nil {
			t.drain() // Acknowledgements still get their write.
		}
		t.state.Step(now)
		t.compactor.Step()
		t.reportStorage(now)
		if t.stream.Err() != nil && !t.state.Writing() {
			t.host.Stop(t.stream.Err())
		} else if t.phase == draining && t.changing == 0 && t.stream.Idle() && t.state.Idle() {
			t.host.Stop(ErrClosed)
		}
	}
	if cause := t.host.Err(); cause != nil {
		t.stop(cause)
	}
}

func (t *Topic) stop(cause error) {
	if !errors.Is(cause, ErrClosed) {
		t.host.Log.Warn("topic closed; its next use recovers it", "cause", cause)
	}
	t.drain()
	t.phase = stopped
	t.confirmPublishes(time.Now())
	t.failPublishes(cause)
	t.dropProducers(ErrClosed)
	t.state.Abandon()
	for _, sub := range t.subscriptions {
		t.dropConsumers(sub)
	}
	t.stopDelivery()
	t.stopSaveTimer()
	go func() {
		t.host.Wait()
		close(t.done)
		t.counters.noteDone()
	}()
}

func (t *Topic) serving() bool { return t.phase == serving && t.host.Err() == nil }

// call runs f on the loop, if the topic is serving. No event blocks, so the
// wait is short and needs no context.
func (t *Topic) call(f func() error) error {
	result := make(chan error, 1)
	t.host.Loop.Run(func() {
		if t.serving() {
			result <- f()
		} else {
			result <- ErrClosed
		}
	})
	return <-result
}

// await is call for an operation that goes on after its first event, and gives
// its outcome to done.
func (t *Topic) await(ctx context.Context, start func(done func(error))) error {
	result := make(chan error, 1)
	if err := t.call(func() error { start(func(err error) { result <- err }); return nil }); err != nil {
		return err
	}
	select {
	case err := <-result:
		return err
	case <-ctx.Done():
		return context.Cause(ctx)
	case <-t.done:
	}
	select {
	case err := <-result:
		return err
	default:
		return ErrClosed
	}
}

// wait returns once ready is closed, or never will be.
func (t *Topic) wait(ctx context.Context, ready <-chan struct{}) error {
	select {
	case <-ready:
		return nil
	case <-t.closing:
		return ErrClosed
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// put makes a map at its first use. Most topics of a large broker never have one.
func put[V any](m *map[string]V, key string, value V) {
	if *m == nil {
		*m = map[string]V{}
	}
	(*m)[key] = value
}
