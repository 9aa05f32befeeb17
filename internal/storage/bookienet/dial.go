package bookienet

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"geminga/internal/base/rawsock"
	"geminga/internal/base/sleep"
	"geminga/internal/storage/bookienet/codec"
)

const (
	firstBackoff = 25 * time.Millisecond
	maxBackoff   = 500 * time.Millisecond
	// probeTimeout is short, since a probe that times out is only tried again.
	probeTimeout = 2 * time.Second
	// idleProbes is how many probes in a row are made for no caller.
	idleProbes = 10
)

// health is what a client knows of its bookie from dials and from silence. The
// loss of a connection says nothing: the next call dials, and so finds out.
type health struct {
	// epoch rises at each Kick, which voids what earlier dials will report.
	epoch uint64
	// down, while it is set, fails calls that have no link. A prober then runs,
	// until a handshake succeeds or stopProber is called.
	down       error
	stopProber context.CancelFunc
	// wanted means that down has failed a call since the last probe.
	wanted bool
	// doubted means that the bookie was down when the prober stopped for lack of
	// callers. The next call may well succeed, so it gets a dial, but a brief one.
	doubted bool
}

func (h *health) dialTicks() int {
	if h.doubted {
		return 1
	}
	return patienceTicks
}

func (h *health) forget() {
	if h.down != nil {
		h.stopProber()
	}
	*h = health{epoch: h.epoch}
}

// Kick says that the bookie has just registered, perhaps at another address.
// The next call dials it, however recently that failed. Kick never blocks.
func (c *Client) Kick() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.health.forget()
	c.health.epoch++
	if c.ctx.Err() == nil && c.links != [laneCount]*link{} {
		links := c.links
		c.running.Go(func() { c.abortMoved(links) })
	}
}

// abortMoved spares calls the wait for silence at an address that was given up.
func (c *Client) abortMoved(links [laneCount]*link) {
	address := c.opts.Address()
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, l := range links {
		if l != nil && address != "" && l.address != "" && l.address != address {
			l.abort(fmt.Errorf("it has moved from %q to %q", l.address, address))
		}
	}
}

// silent ends a link that hears nothing, and the others, which would each take
// as long to find out. It needs mu.
func (c *Client) silent(l *link, cause error) {
	if l.connected && l.epoch != c.health.epoch {
		// Its far end may be a process that is gone, and the bookie well.
		for _, other := range c.links {
			if other != nil && other.epoch != c.health.epoch {
				other.abort(cause)
			}
		}
		return
	}
	l.abort(cause)
	if c.markDown(l.epoch, cause) {
		for _, other := range c.links {
			if other != nil {
				other.abort(cause)
			}
		}
	}
}

// markDown reports false if what was learnt is out of date. It needs mu.
func (c *Client) markDown(epoch uint64, cause error) bool {
	if epoch != c.health.epoch || c.ctx.Err() != nil {
		return false
	}
	if c.health.down == nil {
		ctx, stop := context.WithCancel(c.ctx)
		c.health.stopProber = stop
		news := !c.health.doubted
		c.running.Go(func() {
			if news {
				c.opts.Logger.Warn("cannot reach a bookie", "bookie", c.opts.ID, "cause", cause)
			}
			c.probeUntilUp(ctx)
		})
	}
	c.health.down = c.unavailable(cause)
	return true
}

// markUp needs mu.
func (c *Client) markUp(epoch uint64) {
	if epoch == c.health.epoch {
		c.health.forget()
	}
}

func (c *Client) probeUntilUp(ctx context.Context) {
	for backoff, idle := firstBackoff, 0; sleep.For(ctx, backoff); backoff = min(2*backoff, maxBackoff) {
		err := c.probe(ctx)
		c.mu.Lock()
		h := &c.health
		switch {
		case ctx.Err() != nil:
		case err == nil:
			h.forget()
		case h.wanted:
			h.down, h.wanted, idle = c.unavailable(err), false, 0
		default:
			if idle++; idle >= idleProbes {
				h.forget()
				h.doubted = true
			}
		}
		c.mu.Unlock()
		if err == nil {
			c.opts.Logger.Info("a bookie can be reached again", "bookie", c.opts.ID)
		}
	}
}

func (c *Client) probe(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	address := c.opts.Address()
	s, err := c.connect(ctx, address, laneControl, func() {})
	if err == nil {
		s.close()
	} else if ctx.Err() != nil {
		err = fmt.Errorf("no handshake came from %q within %v; it is frozen, or cut off", address, probeTimeout)
	}
	return err
}

// session is a connection that the wanted bookie has welcomed.
type session struct {
	reader     *codec.Reader
	writer     *codec.Writer
	maxPayload int64
	close      func()
}

// connect dials and shakes hands. The session is closed when ctx ends.
func (c *Client) connect(ctx context.Context, address string, on lane, heard func()) (*session, error) {
	if address == "" {
		return nil, errors.New("it has no known address; start it, so that it registers")
	}
	c.dials.Add(1)
	socket, err := c.opts.Dial(ctx, address)
	if err != nil {
		return nil, err
	}
	s := &session{
		reader: codec.NewReader(meteredReader{rawsock.NewReader(socket), func(n int) {
			heard()
			c.received.Add(int64(n))
		}}),
		writer: codec.NewWriter(socket, func(n int) { c.sent.Add(int64(n)) }),
		close:  sync.OnceFunc(func() { _ = socket.Close() }),
	}
	context.AfterFunc(ctx, s.close)
	hello := codec.Message{Kind: codec.Hello, Lane: uint8(on), Cluster: c.opts.ClusterID, Bookie: string(c.opts.ID)}
	if err := s.shakeHands(&hello); err != nil {
		s.close()
		return nil, fmt.Errorf("the handshake with %q failed: %w", address, err)
	}
	return s, nil
}

func (s *session) shakeHands(hello *codec.Message) error {
	if err := s.writer.Handshake(hello); err != nil {
		return err
	}
	reply, err := s.reader.Handshake()
	switch {
	case err != nil:
		return err
	case reply.Kind == codec.Failed:
		return errors.New(reply.Text)
	case reply.Kind != codec.Welcome:
		return fmt.Errorf("%w: a message of kind %d does not answer a hello", codec.ErrGarbled, reply.Kind)
	}
	s.maxPayload = min(reply.Limit, codec.MaxPayload)
	return nil
}
