package topic

import (
	"context"
	"fmt"
	"slices"
	"time"

	"geminga/internal/base/loop"
	"geminga/internal/topics/dedup"
	"geminga/internal/topics/stream"
)

// ProducerSpec describes a producer that wants to attach.
type ProducerSpec struct {
	ClientInfo
	ID     uint64 // The client's own number for it.
	Client Client
	Access Access
	// Epoch is the topic epoch that it was last given, if any.
	Epoch *uint64
	// Encrypted says that it encrypts its messages.
	Encrypted bool
	// Kafka says that it sends record batches, which Pulsar's deduplication leaves alone,
	// and Idempotent that some of them have sequence numbers.
	Kafka, Idempotent bool
}

// Grant is what a producer is told when it may start to publish.
type Grant struct {
	// LastSequence is the highest sequence id stored under its name, or -1.
	LastSequence int64
	// Epoch is the topic's, or NoTopicEpoch for a producer that shares the topic.
	Epoch int64
}

// Producer is one sender. It may first wait for its turn. It then arrives, which
// takes its name and its place, and is answered once what it will be told is durable.
type Producer struct {
	topic *Topic
	spec  ProducerSpec
	// turn is nil unless it has had to wait, and is closed when that is over.
	turn chan struct{}
	// answered is closed once grant or refusal is final.
	answered chan struct{}
	grant    Grant
	refusal  error
	caller   loop.Caller

	// These belong to the loop.
	attached bool
	leaving  bool // It is to be dropped after its receipts, and may publish no more.
	opening  *stream.Opening
	marks    *dedup.Name // Nil without deduplication.
	saves    int         // Of marks or sequences, which its answer waits for.
	in       meter
	inFlight int
	settled  func(error) // Called when nothing is in flight, if set.
}

// AddProducer attaches a producer, and returns once it may publish. One that is
// Queued is returned at once instead.
func (t *Topic) AddProducer(ctx context.Context, spec ProducerSpec) (*Producer, error) {
	p := &Producer{topic: t, spec: spec, answered: make(chan struct{})}
	err := t.await(ctx, t.measureAgeBriefly)
	if err == nil {
		err = t.evictDead(ctx, func() error { return t.call(func() error { return t.admit(p, false) }) })
	}
	if spec.Access == WaitForExclusive && isTaken(err) {
		err = t.call(func() error { return t.admit(p, true) })
	}
	if err == nil && !p.Queued() {
		err = p.AwaitGrant(ctx)
	}
	if err != nil {
		return nil, err
	}
	return p, nil
}

// AwaitGrant returns once the producer may publish. After an error it is detached.
func (p *Producer) AwaitGrant(ctx context.Context) error {
	err := p.topic.wait(ctx, p.answered)
	if err != nil {
		err = fmt.Errorf("attach to %s: %w", p.topic.name, err)
	} else {
		err = p.refusal
	}
	if err != nil {
		p.Detach()
	}
	return err
}

// Grant is known once the producer may publish.
func (p *Producer) Grant() Grant { return p.grant }

// attachProducer gives a producer its name and its place, which must be free.
func (t *Topic) attachProducer(p *Producer) {
	put(&t.producers, p.spec.Name, p)
	p.attached = true
	t.arriving = append(t.arriving, p)
	t.counters.addProducers(1)
	p.in.start(time.Now())
	p.opening = t.stream.Open()
	p.grant = Grant{LastSequence: -1, Epoch: t.takeEpoch(p)}
	t.joinMarks(p)
	t.joinSequences(p)
}

// answerArrivals answers the producers that wait for nothing more.
func (t *Topic) answerArrivals() {
	if len(t.arriving) == 0 {
		return
	}
	arriving := t.arriving
	t.arriving = nil
	for _, p := range arriving {
		settled := true
		if p.marks != nil {
			// Either guess at a namesake's sends under way could cost this one messages.
			p.grant.LastSequence, settled = p.marks.Last()
		}
		switch opened := isClosed(p.opening.Done); {
		case opened && p.opening.Err != nil:
			t.answer(p, t.noLedger(p.opening.Err))
		case opened && settled && p.saves == 0 && p.grant.Epoch <= t.savedEpoch:
			t.answer(p, nil)
		default:
			t.arriving = append(t.arriving, p)
		}
	}
}

func (t *Topic) noLedger(cause error) error {
	return fmt.Errorf("open a ledger for %s: %w", t.name, cause)
}

// answer ends a producer's wait or its arrival. Only the first answer counts.
func (t *Topic) answer(p *Producer, refusal error) {
	if isClosed(p.answered) {
		return
	}
	same := func(other *Producer) bool { return other == p }
	t.waiters, t.arriving = slices.DeleteFunc(t.waiters, same), slices.DeleteFunc(t.arriving, same)
	p.refusal = refusal
	close(p.answered)
}

func isClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

// Detach frees the producer's name, or its place in the queue. What it has
// published is still stored.
func (p *Producer) Detach() { p.topic.host.Loop.Run(func() { p.topic.detachProducer(p) }) }

// Settle waits until the publications of a detached producer are done.
func (p *Producer) Settle(ctx context.Context) error {
	return p.topic.await(ctx, func(done func(error)) {
		p.settled = done
		p.checkSettled()
	})
}

func (p *Producer) checkSettled() {
	if p.inFlight == 0 && p.settled != nil {
		p.settled(nil)
		p.settled = nil
	}
}

func (t *Topic) detachProducer(p *Producer) {
	t.answer(p, ErrClosed)
	if !p.attached {
		return
	}
	p.attached = false
	if delete(t.producers, p.spec.Name); len(t.producers) == 0 {
		t.producers = nil // A map never shrinks.
	}
	t.counters.addProducers(-1)
	t.lastProducer = time.Now()
	t.leaveMarks(p, t.lastProducer)
	if t.holder == p {
		t.holder = nil
	}
	if len(t.waiters) > 0 && len(t.producers) == 0 {
		t.host.Loop.Post(t.promoteWaiter)
	}
}

// dropProducer tells the client to attach again. One that has no answer yet gets the cause.
func (t *Topic) dropProducer(p *Producer, cause error) {
	t.answer(p, cause)
	if p.attached {
		t.detachProducer(p)
		p.spec.Client.Dropped()
	}
}

// dropProducers turns away the waiting too, or one would take the place of a
// holder that is on its way back.
func (t *Topic) dropProducers(cause error) {
	waiters := t.waiters
	t.waiters = nil
	for _, p := range waiters {
		t.answer(p, cause)
	}
	for _, p := range t.producers {
		t.dropProducer(p, cause)
	}
}
