// Package agent produces and consumes on behalf of a web client. It is a client of
// Pulsar's protocol that reaches each topic's owner as a node, in memory if that is
// this broker, and takes the web client's role there. So grants, quotas, deduplication
// and schemas are enforced where they are for any client. With Options.Introduce it is
// an ordinary client with credentials of its own, as geminga replay needs.
//
// The stock Go client cannot do this job: it dials only TCP, would need the caller's
// credentials, which a certificate's holder cannot hand over, and bounds what it has
// received by count and not by size.
//
// Invariants:
//   - A send succeeds only on its receipt (P1).
//   - What is dropped attaches again, wherever its topic now is, and repeats the
//     sends that have no receipt, in order.
//   - An entry takes memory from the Budget before it is read or unpacked (P7).
package agent

import (
	"cmp"
	"context"
	"errors"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"geminga/internal/base/name"
	pb "geminga/internal/base/wire/pulsarwire/pulsarpb"
	"geminga/internal/cluster/broker"
	"geminga/internal/topics/access"
)

// closeTimeout bounds the wait for owners to confirm that all is detached.
const closeTimeout = time.Second

// ErrClosed means that the client was closed before an operation had ended.
var ErrClosed = errors.New("it was given up before the topic's broker had answered")

// Broker finds topics.
type Broker interface {
	Lookup(ctx context.Context, t name.Topic) (broker.Owner, error)
	PartitionCount(ctx context.Context, t name.Topic, mayCreate bool) (int, error)
}

// Options are what the clients of one broker share. Every field is required unless it says otherwise.
type Options struct {
	Broker Broker
	// Dial reaches an owner's Pulsar protocol as this node.
	Dial    func(context.Context, broker.Owner) (net.Conn, error)
	Budget  *Budget
	Version string
	// KeepAlive is the interval of pings, and of looking for new partitions.
	KeepAlive time.Duration
	// MaxMessageSize is 0 to go by what the owners say.
	MaxMessageSize int
	// QueuedBytes, if set, replaces the limit on what is received and not yet opened.
	QueuedBytes int64
	// Introduce, if set, adds credentials to CONNECT. The client then acts for nobody else.
	Introduce func(*pb.CommandConnect) error
}

// Client acts for one web client, and has one connection to each owner. An owner's answers
// wait behind the messages that a consumer has yet to take. So one who stops calling Next
// to wait for a receipt sends through another Client.
type Client struct {
	opts    *Options
	caller  access.Caller
	address string
	abort   func(error)
	ids     atomic.Uint64 // Of requests, producers and consumers.
	// ownersMaxSize is the maxMessageSize of the owner that was last connected to.
	ownersMaxSize atomic.Int32

	sending, queued, opened *Share

	// ctx ends when Close begins, and receiving when messages are no longer wanted.
	ctx, receiving      context.Context
	stop, stopReceiving context.CancelFunc
	// followers keep producers and consumers attached, and carriers serve connections.
	followers, carriers sync.WaitGroup

	mu          sync.Mutex
	conns       map[string]*conn // By broker.
	attachments int
}

// NewClient connects to nobody yet. The caller must have been authorized for a topic
// before it is named here, since finding a topic may create it. abort is told of
// each failure that cannot be outlived, and must not block.
func NewClient(opts *Options, caller access.Caller, address string, abort func(error)) *Client {
	c := &Client{
		opts: opts, caller: caller, address: address, abort: abort, conns: map[string]*conn{},
		sending: newShare(opts.Budget.sending, maxSendingBytes, abort),
		queued:  newShare(opts.Budget.queued, cmp.Or(opts.QueuedBytes, maxQueuedBytes), abort),
		opened:  newShare(opts.Budget.opened, 0, abort),
	}
	c.ctx, c.stop = context.WithCancel(context.Background())
	c.receiving, c.stopReceiving = context.WithCancel(c.ctx)
	return c
}

// Close fails the sends that have no receipt, and detaches everything. Unless it
// returns an error, the owners have taken every acknowledgement, and freed every name.
// No other call may be under way. It may be called again.
func (c *Client) Close() (err error) {
	c.stop()
	c.followers.Wait()
	ctx, cancel := context.WithTimeout(context.Background(), closeTimeout)
	defer cancel()
	for _, conn := range c.conns {
		err = errors.Join(err, conn.detachAll(ctx))
		conn.close(ErrClosed)
	}
	clear(c.conns)
	c.carriers.Wait()
	for _, share := range []*Share{c.sending, c.queued, c.opened} {
		share.Close()
	}
	return err
}

// connTo returns the connection to a topic's owner.
func (c *Client) connTo(ctx context.Context, t name.Topic) (*conn, error) {
	owner, err := c.opts.Broker.Lookup(ctx, t)
	if err != nil {
		return nil, err
	}
	if known := c.adopt(owner.Name, nil); known != nil {
		return known, nil
	}
	fresh, err := c.connect(ctx, owner)
	if err != nil {
		return nil, err
	}
	kept := c.adopt(owner.Name, fresh)
	if kept != fresh {
		fresh.close(ErrClosed)
	}
	return kept, nil
}

// adopt returns the live connection to a broker. If there is none, fresh becomes it.
func (c *Client) adopt(broker string, fresh *conn) *conn {
	c.mu.Lock()
	defer c.mu.Unlock()
	if known := c.conns[broker]; known != nil && known.ctx.Err() == nil {
		return known
	}
	if fresh != nil {
		c.conns[broker] = fresh
	}
	return fresh
}
