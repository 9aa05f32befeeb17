package agent

import (
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"sync/atomic"
	"time"
	"unicode/utf16"

	"github.com/twmb/murmur3"

	"geminga/internal/base/name"
	pb "geminga/internal/base/wire/pulsarwire/pulsarpb"
)

// MaxPending is the most sends that a producer may have without a receipt.
const MaxPending = 1000

// ErrSendTimeout means that a send had no receipt in time.
var ErrSendTimeout = errors.New("no receipt came in time")

// ProducerOptions configures a Producer. Only Topic is required.
type ProducerOptions struct {
	Topic name.Topic
	// Name is empty to have owners make one up.
	Name   string
	Schema *pb.Schema
	// LastSequence is nil to go on from what each partition has stored under the name.
	LastSequence *int64
	// Murmur hashes keys with Murmur3, and not as Java does strings.
	Murmur bool
	// RoundRobin spreads messages that have no key. They otherwise go to one partition.
	RoundRobin  bool
	Compression pb.CompressionType
	// SendTimeout is 0 for none, and MaxPending 0 for the most.
	SendTimeout time.Duration
	MaxPending  int
}

// Producer sends to one topic. Its methods belong to one goroutine.
type Producer struct {
	client     *Client
	opts       ProducerOptions
	partitions atomic.Int64
	turn       int
	outlets    map[int]*outlet // Each is attached on first use.
	slots      chan struct{}   // One for each send that has no receipt.
	version    []byte
}

// Produce attaches to one partition, so that most refusals come now.
func (c *Client) Produce(ctx context.Context, opts ProducerOptions) (*Producer, error) {
	count, err := c.partitionCount(ctx, opts.Topic, true)
	if err != nil {
		return nil, err
	}
	if opts.MaxPending <= 0 || opts.MaxPending > MaxPending {
		opts.MaxPending = MaxPending
	}
	p := &Producer{client: c, opts: opts, turn: rand.IntN(max(count, 1)), outlets: map[int]*outlet{}, slots: make(chan struct{}, opts.MaxPending)}
	p.partitions.Store(int64(count))
	first, err := p.outletFor(ctx, nil)
	if err != nil {
		return nil, err
	}
	if count > 0 {
		c.followGrowth(opts.Topic, func(count int) { p.partitions.Store(int64(count)) })
	}
	first.mu.Lock()
	defer first.mu.Unlock()
	p.version = first.version
	return p, nil
}

// SchemaVersion is empty for a producer with no schema.
func (p *Producer) SchemaVersion() []byte { return p.version }

// Send waits for room, and starts a message on its way. Unless it fails, done is called
// once, and must not block. A repeat that deduplication drops gets the id -1:-1.
func (p *Producer) Send(ctx context.Context, m Outgoing, done func(ID, error)) error {
	var deadline time.Time
	if timeout := p.opts.SendTimeout; timeout > 0 {
		deadline = time.Now().Add(timeout)
		var cancel context.CancelFunc
		ctx, cancel = context.WithDeadlineCause(ctx, deadline, fmt.Errorf("%w: earlier messages have none either, and this one was not sent", ErrSendTimeout))
		defer cancel()
	}
	o, err := p.outletFor(ctx, m.Key)
	if err != nil {
		return err
	}
	select {
	case p.slots <- struct{}{}:
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	s := &send{done: done}
	if s.held, err = p.client.sending.Take(ctx, m.size()); err == nil {
		err = o.start(s, &m, deadline)
	}
	if err != nil {
		p.free(s)
	}
	return err
}

func (p *Producer) free(s *send) {
	s.held.Release()
	<-p.slots
}

// Flush waits until no send lacks a receipt, and reports whether that came before
// ctx ended. Nothing may be sent afterwards.
func (p *Producer) Flush(ctx context.Context) bool {
	for range cap(p.slots) {
		select {
		case p.slots <- struct{}{}:
		case <-ctx.Done():
			return false
		}
	}
	return true
}

func (p *Producer) outletFor(ctx context.Context, key *string) (*outlet, error) {
	index := p.route(key)
	if o := p.outlets[index]; o != nil {
		return o, nil
	}
	o := &outlet{producer: p, topic: p.opts.Topic.Partition(index), name: p.opts.Name}
	if err := p.client.keep(ctx, o.topic, o); err != nil {
		return nil, err
	}
	p.outlets[index] = o
	return o, nil
}

// route puts a key where Pulsar's clients do. It returns -1 if there are no partitions.
func (p *Producer) route(key *string) int {
	count := int(p.partitions.Load())
	switch {
	case count == 0:
		return -1
	case key != nil && p.opts.Murmur:
		return int(murmur3.StringSum32(*key)&math.MaxInt32) % count
	case key != nil:
		var hash uint32
		for _, unit := range utf16.Encode([]rune(*key)) {
			hash = 31*hash + uint32(unit)
		}
		return int(hash&math.MaxInt32) % count
	case p.opts.RoundRobin:
		p.turn++
	}
	return p.turn % count
}
