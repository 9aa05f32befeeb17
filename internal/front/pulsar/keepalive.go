package pulsar

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"geminga/internal/base/sleep"
	pb "geminga/internal/base/wire/pulsarwire/pulsarpb"
	"geminga/internal/front/admission"
)

// probeTimeout is how long a connection has to answer when another client
// wants its producer's name or its exclusive subscription.
const probeTimeout = 5 * time.Second

// errUnresponsive marks a client that has stopped reading or writing.
var errUnresponsive = admission.ErrUnresponsive

// liveness tells a quiet client from a dead one.
type liveness struct {
	reads   atomic.Uint64
	paused  atomic.Bool // The server is not reading, so silence means nothing.
	greeted atomic.Bool

	mu    sync.Mutex
	timer *time.Timer   // Nil once stopped.
	pong  chan struct{} // Closed by the next PONG. Nil if nobody waits.
}

func (c *conn) heard() { c.liveness.reads.Add(1) }

// pause notes that the reader is held up by the server, until resume is called.
func (c *conn) pause() (resume func()) {
	c.liveness.paused.Store(true)
	return func() {
		c.heard()
		c.liveness.paused.Store(false)
	}
}

func (c *conn) silentSince(reads uint64) bool {
	return !c.liveness.paused.Load() && c.liveness.reads.Load() == reads
}

// startKeepAlive pings at each interval, whether or not the reader is paused,
// and closes a connection that says nothing in the interval after a ping.
func (c *conn) startKeepAlive() {
	l, interval := &c.liveness, c.server.opts.KeepAlive
	var readsAtPing uint64 // Guarded by mu.
	l.mu.Lock()
	defer l.mu.Unlock()
	l.timer = time.AfterFunc(interval, func() {
		l.mu.Lock()
		silent := c.silentSince(readsAtPing)
		if readsAtPing = l.reads.Load(); l.timer != nil {
			l.timer.Reset(interval)
		}
		l.mu.Unlock()
		switch {
		case !l.greeted.Load():
			c.close(fmt.Errorf("%w: it sent no CONNECT within %s", errUnresponsive, interval))
		case silent:
			c.close(fmt.Errorf("%w: it answered no ping within %s", errUnresponsive, interval))
		default:
			c.keepAlive()
			c.forgetDropped(interval)
		}
	})
}

func (c *conn) stopKeepAlive() {
	l := &c.liveness
	l.mu.Lock()
	defer l.mu.Unlock()
	l.timer.Stop()
	l.timer = nil
}

func (c *conn) ping() {
	c.reply(&pb.BaseCommand{Type: pb.BaseCommand_PING.Enum(), Ping: &pb.CommandPing{}})
}

func (c *conn) handlePong() {
	l := &c.liveness
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.pong != nil {
		close(l.pong)
		l.pong = nil
	}
}

// probe returns a channel that the next PONG closes.
func (c *conn) probe() <-chan struct{} {
	l := &c.liveness
	l.mu.Lock()
	first := l.pong == nil
	if first {
		l.pong = make(chan struct{})
	}
	pong := l.pong
	l.mu.Unlock()
	if first {
		c.ping()
	}
	return pong
}

// catchUp waits for a PONG, which comes behind what the client has written. It
// stops early if the reader waits for requests to end, as the caller may be one.
func (c *conn) catchUp(ctx context.Context) error {
	for pong := c.probe(); !c.asking.Wanted(); {
		select {
		case <-pong:
			return nil
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-time.After(resendPause):
		}
	}
	return nil
}

// sleep ends early if the connection does.
func (c *conn) sleep(d time.Duration) {
	sleep.For(c.ctx, d)
}

// Alive probes the connection, and closes it if it is dead. Only a PONG is a
// quick yes: other input may have been sent just before the link was cut.
func (c *conn) Alive(ctx context.Context) bool {
	reads := c.liveness.reads.Load()
	select {
	case <-c.probe():
	case <-ctx.Done():
	case <-c.ctx.Done():
	case <-time.After(probeTimeout):
		if c.silentSince(reads) {
			c.close(fmt.Errorf("%w: it answered no ping within %s, and another client wants its place", errUnresponsive, probeTimeout))
		}
	}
	return c.ctx.Err() == nil
}
