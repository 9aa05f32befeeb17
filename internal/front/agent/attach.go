package agent

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"geminga/internal/base/name"
	"geminga/internal/base/sleep"
	pb "geminga/internal/base/wire/pulsarwire/pulsarpb"
	"geminga/internal/front/pulsar"
	"geminga/internal/topics/topic"
)

const (
	// attemptTimeout outlasts an owner's own limit on a request, so that its reason is heard.
	attemptTimeout = 12 * time.Second
	// openTimeout bounds the attempts for which a web client waits.
	openTimeout = 15 * time.Second
	// A name or subscription may still be held by the socket that a page has just
	// closed, or by a connection of ours whose end its owner has yet to notice.
	busyWhenOpening, busyWhenReturning = 300 * time.Millisecond, 30 * time.Second

	firstPause, longestPause = 10 * time.Millisecond, 2 * time.Second
	// An attachment that lasts less than shortLife is followed by a pause, lest it be made in a loop.
	shortLife = 100 * time.Millisecond
)

var errCrowded = &Refusal{pb.ServerError_TooManyRequests,
	"the broker's web clients have their limit of partitions; try again, or raise webSocketPulsarClientMemoryLimitInMB"}

// Refusal is a failure as Pulsar's protocol has it.
type Refusal struct {
	Code    pb.ServerError
	Message string
}

func (r *Refusal) Error() string { return r.Message }

// Code classifies any failure.
func Code(err error) pb.ServerError {
	if refusal, ok := errors.AsType[*Refusal](err); ok {
		return refusal.Code
	}
	return pulsar.Code(err)
}

// isFinal reports whether it is no use to try again, after trying for so long.
func isFinal(err error, opening bool, tried time.Duration) bool {
	switch Code(err) {
	case pb.ServerError_ServiceNotReady:
		return false
	case pb.ServerError_MetadataError:
		return strings.Contains(err.Error(), topic.ErrEncryptionRequired.Error()) // It shares that code, as in Pulsar.
	case pb.ServerError_ProducerBlockedQuotaExceededError:
		return opening
	case pb.ServerError_ProducerBusy, pb.ServerError_ConsumerBusy:
		return opening && tried >= busyWhenOpening || tried >= busyWhenReturning
	}
	return true
}

// persist repeats an attempt until it succeeds or fails for good. While
// opening it has a time limit.
func persist(ctx context.Context, opening bool, attempt func(context.Context) error) error {
	start := time.Now()
	for pause := firstPause; ; pause = min(2*pause, longestPause) {
		limited, cancel := context.WithTimeout(ctx, attemptTimeout)
		err := attempt(limited)
		cancel()
		if tried := time.Since(start); err == nil || isFinal(err, opening, tried) || opening && tried+pause >= openTimeout {
			return err
		}
		if !sleep.For(ctx, pause) {
			return fmt.Errorf("%w; the last attempt ended with: %s", context.Cause(ctx), err.Error())
		}
	}
}

// attachment is one partition's producer or consumer.
type attachment interface {
	attach(context.Context, *conn) (*link, error)
	// detached is told that the link has ended. With an error, no other will follow.
	detached(error)
}

// keep attaches to a partition, and again whenever that ends, until the client is closed.
func (c *Client) keep(ctx context.Context, t name.Topic, a attachment) error {
	var current *link
	attempt := func(ctx context.Context) error {
		conn, err := c.connTo(ctx, t)
		if err == nil {
			current, err = a.attach(ctx, conn)
		}
		return err
	}
	if !c.countAttachment() {
		return errCrowded
	}
	if err := persist(ctx, true, attempt); err != nil {
		c.uncountAttachment()
		return err
	}
	c.followers.Go(func() {
		defer c.uncountAttachment()
		for {
			earliest := time.Now().Add(shortLife)
			select {
			case <-current.dropped:
			case <-c.ctx.Done():
				a.detached(ErrClosed)
				return
			}
			a.detached(nil)
			sleep.For(c.ctx, time.Until(earliest))
			if err := persist(c.ctx, false, attempt); err != nil {
				a.detached(err)
				c.abort(err)
				return
			}
		}
	})
	return nil
}

// countAttachment reports whether there is room for another.
func (c *Client) countAttachment() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.attachments >= lightAttachments && !c.opts.Budget.attachments.TryTake(1) {
		return false
	}
	c.attachments++
	return true
}

func (c *Client) uncountAttachment() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.attachments--; c.attachments >= lightAttachments {
		c.opts.Budget.attachments.Release(1)
	}
}

// partitionCount is 0 for a topic that is plain, or is itself a partition.
func (c *Client) partitionCount(ctx context.Context, t name.Topic, mayCreate bool) (count int, err error) {
	err = persist(ctx, true, func(ctx context.Context) error {
		count, err = c.opts.Broker.PartitionCount(ctx, t, mayCreate)
		return err
	})
	return count, err
}

// followGrowth tells grown of a partitioned topic's count now and then.
func (c *Client) followGrowth(t name.Topic, grown func(count int)) {
	c.followers.Go(func() {
		for sleep.For(c.ctx, c.opts.KeepAlive) {
			if count, err := c.opts.Broker.PartitionCount(c.ctx, t, false); err == nil && count > 0 {
				grown(count)
			}
		}
	})
}
