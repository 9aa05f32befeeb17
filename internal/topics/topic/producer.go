package topic

import (
	"context"
	"fmt"
	"slices"
	"time"

	"geminga/internal/base/entry"
	"geminga/internal/topics/stream"
)

// ProducerSpec describes a producer that wants to attach.
type ProducerSpec struct {
	ClientInfo
	ID     uint64 // The client's own number for it.
	Client Client
}

// Publication is consecutive entries from one producer.
type Publication interface {
	// Entries are given up to the topic.
	Entries() []entry.Entry
	// Done is called once, on the topic's loop, in the order of publishing, and
	// must not block or keep ids. Either the entries are durable under those ids
	// (P1), or the outcome is unknown and the producer is dropped.
	Done(ids []entry.ID, err error)
}

// Producer is one attached sender.
type Producer struct {
	topic *Topic
	spec  ProducerSpec

	// These belong to the loop.
	attached bool
	in       meter
	inFlight int
	settled  func(error) // Called when nothing is in flight, if set.
}

type pendingPublish struct {
	producer    *Producer
	publication Publication
	end         int64 // One past its last entry.
}

// AddProducer attaches a producer, and returns once a ledger is open for it.
func (t *Topic) AddProducer(ctx context.Context, spec ProducerSpec) (*Producer, error) {
	p := &Producer{topic: t, spec: spec}
	var opened *stream.Opening
	attach := func() error {
		if holder := t.producers[spec.Name]; holder != nil {
			return &takenError{
				error:  fmt.Errorf("%w: %q is already connected to %s; close it, or choose another name", ErrProducerBusy, spec.Name, t.name),
				holder: holder.spec.Client, drop: func() { t.dropProducer(holder) },
			}
		}
		t.producers[spec.Name], p.attached = p, true
		t.counters.addProducers(1)
		p.in.start(time.Now())
		opened = t.stream.Open()
		return nil
	}
	if err := t.evictDead(ctx, func() error { return t.call(attach) }); err != nil {
		return nil, err
	}
	err := t.wait(ctx, opened.Done)
	if err == nil {
		err = opened.Err
	}
	if err != nil {
		p.Detach()
		return nil, fmt.Errorf("open a ledger for %s: %w", t.name, err)
	}
	return p, nil
}

// Publish appends entries to the log. The caller bounds how much is in flight.
func (p *Producer) Publish(publication Publication) {
	t := p.topic
	t.host.Loop.Run(func() {
		if !p.attached || !t.serving() {
			publication.Done(nil, ErrClosed)
			return
		}
		p.inFlight++
		end := t.stream.Append(publication.Entries(), time.Now())
		t.pending = append(t.pending, pendingPublish{producer: p, publication: publication, end: end})
	})
}

// Detach frees the producer's name. What it has published is still stored.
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
	if p.attached {
		p.attached = false
		delete(t.producers, p.spec.Name)
		t.counters.addProducers(-1)
		t.lastProducer = time.Now()
	}
}

func (t *Topic) dropProducer(p *Producer) {
	if p.attached {
		t.detachProducer(p)
		p.spec.Client.Dropped()
	}
}

// confirmPublishes reports the publications that have become durable.
func (t *Topic) confirmPublishes() {
	var confirmed traffic
	n := 0
	for ; n < len(t.pending) && t.pending[n].end <= t.stream.End(); n++ {
		pending := t.pending[n]
		entries := pending.publication.Entries()
		var stored traffic
		t.ids = t.ids[:0]
		for i, e := range entries {
			t.ids = append(t.ids, t.stream.ID(pending.end-int64(len(entries)-i)))
			stored.add(e, e.Messages())
		}
		pending.publication.Done(t.ids, nil)
		pending.producer.in.merge(stored)
		pending.producer.inFlight--
		pending.producer.checkSettled()
		confirmed.merge(stored)
	}
	if n > 0 {
		t.pending = slices.Delete(t.pending, 0, n)
		t.in.merge(confirmed)
		t.counters.addIn(confirmed)
	}
}

func (t *Topic) failPublishes(cause error) {
	for _, pending := range t.pending {
		pending.publication.Done(nil, cause)
		pending.producer.inFlight--
		pending.producer.checkSettled()
	}
	t.pending = nil
}
