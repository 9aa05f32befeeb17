package agent

import (
	"context"
	"fmt"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"

	"geminga/internal/base/entry"
	"geminga/internal/base/name"
	pb "geminga/internal/base/wire/pulsarwire/pulsarpb"
	"geminga/internal/topics/topic"
)

const (
	// maxInlets bounds the partitions of one consumer, over all its topics.
	maxInlets = 1024
	// attachesAtOnce stays far below an owner's bound on sockets that have yet to connect.
	attachesAtOnce = 8
)

var errTooManyInlets = fmt.Errorf("%w: a web client may consume from %d partitions at most; name single partitions, or use a Pulsar client", topic.ErrNotAllowed, maxInlets)

// ConsumerOptions configures a Consumer.
type ConsumerOptions struct {
	Topics       []name.Topic
	Subscription string
	Type         pb.CommandSubscribe_SubType
	Durable      bool
	// Earliest has a new subscription start at the first message, and not after the last.
	Earliest bool
	Name     string
	Priority int32
	// Reader acknowledges all by itself, and delivers nothing twice. It is Exclusive and not Durable.
	Reader bool
	// After has a reader of one partition start after a message.
	After *ID
	// JoinOnly creates no topic and no durable subscription, whatever the policies allow.
	JoinOnly bool
}

// Consumer receives from the partitions of some topics. Next and Passed belong to one
// goroutine, and the rest is safe for concurrent use.
type Consumer struct {
	client  *Client
	opts    ConsumerOptions
	changed chan struct{} // Holds a token if Next may have more to do.

	// working covers the entry that is open, and the chunks that wait for their rest.
	working Hold
	chunks  assembly

	mu     sync.Mutex
	inlets []*inlet
	queue  []arrival
	ready  []Received // The rest of the open entry.
	epoch  uint64     // Of that entry's inlet, when it was sent.
	busy   bool       // An entry has left the queue, and not all of it has been passed on.
}

// Consume attaches to every partition.
func (c *Client) Consume(ctx context.Context, opts ConsumerOptions) (*Consumer, error) {
	s := &Consumer{client: c, opts: opts, changed: make(chan struct{}, 1)}
	counts := map[name.Topic]int{}
	var partitions []name.Topic
	for _, t := range opts.Topics {
		if _, repeated := counts[t]; repeated {
			continue
		}
		count, err := c.partitionCount(ctx, t, !opts.JoinOnly)
		if err != nil {
			return nil, err
		}
		if count > 0 && opts.After != nil {
			return nil, fmt.Errorf("%w: a message id names a place in one partition, and %s has %d; read %s, say, or start at earliest or latest",
				topic.ErrNotAllowed, t, count, t.Partition(0).Local)
		}
		if counts[t] = count; count == 0 {
			partitions = append(partitions, t)
		}
		if partitions = append(partitions, partitionsOf(t, 0, count)...); len(partitions) > maxInlets {
			return nil, errTooManyInlets
		}
	}
	if err := s.add(ctx, partitions, opts.Earliest); err != nil {
		return nil, err
	}
	for t, known := range counts {
		if known == 0 {
			continue
		}
		c.followGrowth(t, func(count int) {
			if err := s.add(c.ctx, partitionsOf(t, known, count), true); err != nil && isFinal(err, false, 0) {
				c.abort(err)
			}
		})
	}
	return s, nil
}

// partitionsOf stops just past what a consumer may have.
func partitionsOf(t name.Topic, first, end int) (partitions []name.Topic) {
	for i := first; i < min(end, maxInlets+1); i++ {
		partitions = append(partitions, t.Partition(i))
	}
	return partitions
}

// add attaches to those of the partitions that are new.
func (s *Consumer) add(ctx context.Context, partitions []name.Topic, earliest bool) error {
	seen := map[name.Topic]bool{}
	for _, in := range s.allInlets() {
		seen[in.topic] = true
	}
	partitions = slices.DeleteFunc(partitions, func(t name.Topic) (known bool) {
		known, seen[t] = seen[t], true
		return known
	})
	if len(seen) > maxInlets {
		return errTooManyInlets
	}
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(attachesAtOnce)
	for _, t := range partitions {
		_, index := t.SplitPartition()
		in := &inlet{consumer: s, topic: t, partition: int32(index), earliest: earliest}
		if s.opts.After != nil {
			in.resume = placeAfter(*s.opts.After)
		}
		group.Go(func() error {
			if err := s.client.keep(ctx, t, in); err != nil {
				return err
			}
			s.mu.Lock()
			defer s.mu.Unlock()
			s.inlets = append(s.inlets, in)
			s.wake()
			return nil
		})
	}
	return group.Wait()
}

func (s *Consumer) allInlets() []*inlet {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.inlets)
}

func (s *Consumer) wake() {
	select {
	case s.changed <- struct{}{}:
	default:
	}
}

// Ended reports whether every partition is terminated, and all of it is acknowledged and passed on.
func (s *Consumer) Ended() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return !s.busy && len(s.queue) == 0 && !slices.ContainsFunc(s.inlets, func(in *inlet) bool { return !in.ended })
}

// Unsubscribe deletes the subscription. The consumer is of no more use, even if that fails.
func (s *Consumer) Unsubscribe(ctx context.Context) error {
	s.client.stopReceiving()
	for _, in := range s.allInlets() {
		err := in.ask(ctx, func(id, requestID uint64) *pb.BaseCommand {
			return &pb.BaseCommand{Type: pb.BaseCommand_UNSUBSCRIBE.Enum(), Unsubscribe: &pb.CommandUnsubscribe{ConsumerId: &id, RequestId: &requestID}}
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// place is a message of an entry, or where the next will be.
type place struct {
	entry.ID
	index int32
}

func placeAfter(id ID) *place {
	if id.BatchIndex >= 0 && id.BatchIndex != id.BatchSize-1 {
		return &place{id.ID, id.BatchIndex + 1}
	}
	return &place{ID: entry.ID{Ledger: id.Ledger, Entry: id.Entry + 1}}
}
