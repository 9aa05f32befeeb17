package pulsar

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"geminga/internal/base/entry"
	"geminga/internal/base/wire/pulsarwire"
	pb "geminga/internal/base/wire/pulsarwire/pulsarpb"
	"geminga/internal/topics/access"
	"geminga/internal/topics/throttle"
	"geminga/internal/topics/topic"
)

// The protocol has no way to slow one producer, other than not to read its connection.
// That stops all else on it, so it is the last resort. First, sends that a rate holds
// back are set aside, and the reader goes on. Their memory has a bound of its own, so
// they use none of the credit that others need to reach the disk (P7).

const (
	// reassurePause spaces the frames for a client that is not being read. It is under
	// a second, which is the shortest keep-alive interval of the Java and C++ clients.
	reassurePause = 500 * time.Millisecond
	// maxRelease is about the most that is published at once from what is held.
	maxRelease = 256 << 10
)

// holding is a connection's part in keeping sends that a limit holds back.
type holding struct {
	bytes atomic.Int64
	// heldUp says that a limit has stopped the reader since the last keep-alive.
	heldUp atomic.Bool
	// changed wakes the reader when it may be able to go on.
	changed signal
}

// signal wakes one waiter, now or when it next waits.
type signal chan struct{}

func newSignal() signal { return make(signal, 1) }

func (s signal) raise() {
	select {
	case s <- struct{}{}:
	default:
	}
}

// pacer takes one attached producer's sends through its limits.
type pacer struct {
	handle *topic.Producer
	// pass belongs to the goroutine that releases held sends while busy is set, and
	// otherwise to the reader. Only the reader sets it.
	pass *throttle.Pass
	busy atomic.Bool
	turn signal // Wakes that goroutine.
	// dropped says that the client has been told to send again, so what is held must go.
	dropped atomic.Bool

	mu       sync.Mutex
	held     []heldSend
	released chan struct{} // Closed when held is empty again. Nil while it is.
}

type heldSend struct {
	entry entry.Entry
	missedSend
}

func (s *heldSend) cost() int64 { return int64(len(s.entry) + sendCost) }

func (s *send) traffic() throttle.Cost {
	return throttle.Cost{Messages: int64(s.metadata.Messages), Bytes: int64(entry.PulsarSize(s.checked) - entry.HeaderSize)}
}

func (c *conn) newPacer(handle *topic.Producer) *pacer {
	pc := &pacer{handle: handle, turn: newSignal()}
	pc.pass = handle.NewPass(func() { c.wake(pc) })
	return pc
}

func (c *conn) wake(pc *pacer) {
	pc.turn.raise()
	c.holding.changed.raise()
}

// engaged reports whether sends must go through the pacer.
func (pc *pacer) engaged() bool { return pc.busy.Load() || pc.pass.Limited() }

func (pc *pacer) admit(cost throttle.Cost) bool {
	ready := pc.pass.Ready(cost)
	if ready {
		pc.pass.Spend(cost)
	}
	return ready
}

// ready is for the reader, and reports whether a send could go at once.
func (pc *pacer) ready(next throttle.Cost) bool { return !pc.busy.Load() && pc.pass.Ready(next) }

// rest is for the reader, when it has no more for the producer.
func (pc *pacer) rest() {
	if !pc.busy.Load() {
		pc.pass.Rest()
	}
}

// publishPaced publishes what the limits allow, and holds the rest or waits for it.
func (p *producer) publishPaced(pc *pacer, sends []send, run uint64) error {
	defer pc.rest()
	for {
		n := 0
		for idle := !pc.busy.Load(); idle && n < len(sends) && pc.admit(sends[n].traffic()); {
			n++
		}
		if n > 0 {
			if err := p.publish(pc.handle, sends[:n], run); err != nil || n == len(sends) {
				return err
			}
		}
		sends = sends[n:]
		_, cost := measure(sends)
		// A large frame had its wait before it was read, and must not keep that credit.
		if p.run.own != nil || p.mayHold(cost) {
			p.hold(pc, sends)
			return nil
		}
		if err := p.awaitTurn(pc, sends[0].traffic(), cost); err != nil {
			return err
		}
		run = p.runs.Add(1)
		if _, sends = p.screen(sends, run); sends == nil {
			return nil
		}
	}
}

// mayHold gives a connection up to a third of what is free. So many that flood
// cannot take all, and one alone gets a quarter.
func (c *conn) mayHold(cost int64) bool {
	return c.holding.bytes.Load()+cost <= (c.server.opts.PublishBufferBytes/2-c.server.heldBytes.Load())/3
}

func (c *conn) countHeld(bytes int64) {
	c.holding.bytes.Add(bytes)
	c.server.heldBytes.Add(bytes)
}

// HeldBytes returns the memory of the sends that wait for a rate limit.
func (s *Server) HeldBytes() int64 { return s.heldBytes.Load() }

// hold gives each send memory of its own, since they leave one by one.
func (p *producer) hold(pc *pacer, sends []send) {
	pc.mu.Lock()
	defer pc.mu.Unlock()
	for i := range sends {
		s := &sends[i]
		held := heldSend{
			entry.FromPulsar(p.run.memory(entry.PulsarSize(s.checked)), s.checked, s.crc, &s.metadata),
			missedSend{s.sequence, s.crc, p.runs.Add(1)},
		}
		pc.held = append(pc.held, held)
		p.countHeld(held.cost())
	}
	if !pc.busy.Swap(true) {
		pc.released = make(chan struct{})
		p.requests.Go(func() { p.releaseAll(pc) })
	}
}

// releaseAll publishes held sends as the limits allow, until there are none.
func (p *producer) releaseAll(pc *pacer) {
	defer p.holding.changed.raise()
	for gone := 0; ; {
		held := pc.advance(gone)
		if len(held) == 0 {
			return
		}
		if gone = p.release(pc, held); gone == 0 {
			select {
			case <-pc.turn:
			case <-p.ctx.Done():
			}
		}
		for i := range gone {
			p.countHeld(-held[i].cost())
		}
		if gone > 0 {
			p.holding.changed.raise()
		}
	}
}

// advance removes sends from the front, and returns the others. With none, it gives the pass back.
func (pc *pacer) advance(gone int) []heldSend {
	pc.mu.Lock()
	defer pc.mu.Unlock()
	clear(pc.held[:gone])
	if pc.held = pc.held[gone:]; len(pc.held) == 0 {
		pc.pass.Rest()
		close(pc.released)
		pc.held, pc.released = nil, nil
		pc.busy.Store(false)
	}
	return pc.held
}

// release returns how many sends it has published, or left for the client to repeat.
func (p *producer) release(pc *pacer, held []heldSend) int {
	if pc.dropped.Load() || p.ctx.Err() != nil || p.revokedWhileClosing() {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.miss(held[0].missedSend)
		return len(held)
	}
	pub := &publication{producer: p, run: held[0].run, firstCRC: held[0].crc}
	for _, s := range held {
		if pub.cost >= maxRelease || !pc.admit(throttle.Cost{Messages: int64(s.entry.Messages()), Bytes: int64(len(s.entry.Body()))}) {
			break
		}
		pub.entries, pub.sequences, pub.cost = append(pub.entries, s.entry), append(pub.sequences, s.sequence), pub.cost+s.cost()
	}
	n := len(pub.entries)
	if n == 0 || p.sending.Take(p.ctx, pub.cost) != nil {
		return 0
	}
	if pub.buffer = p.server.limits.TryStore(p.sending, pub.cost); pub.buffer == nil {
		pub.buffer = p.server.limits.Storing
		if pub.buffer.Take(p.ctx, pub.cost) != nil {
			p.sending.Release(pub.cost)
			return 0
		}
	}
	pc.handle.Publish(pub)
	return n
}

// revokedWhileClosing covers a producer that its client has closed, which dropRevoked no longer sees.
func (p *producer) revokedWhileClosing() bool {
	return p.handle.Load() == nil && p.revoked(access.Produce, access.OnTopic(p.topic, "")) != nil
}

// dropHeld follows the topic's letting go of the producer.
func (p *producer) dropHeld() {
	if pc := p.pacer.Load(); pc != nil {
		pc.dropped.Store(true)
		p.wake(pc)
	}
}

// holds reports whether the producer has sends set aside.
func (p *producer) holds() bool {
	pc := p.pacer.Load()
	return pc != nil && pc.busy.Load()
}

// awaitReleased returns once the sends that are held now are with the topic, or dropped.
func (p *producer) awaitReleased(ctx context.Context) error {
	pc := p.pacer.Load()
	if pc == nil {
		return nil
	}
	pc.mu.Lock()
	released := pc.released
	pc.mu.Unlock()
	if released == nil {
		return nil
	}
	select {
	case <-released:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// awaitTurn stops the reader until the producer's next send may be published, or
// sends of that cost be held.
func (p *producer) awaitTurn(pc *pacer, next throttle.Cost, cost int64) error {
	return p.holdUp(func() bool { return p.handle.Load() == nil || pc.ready(next) || p.mayHold(cost) })
}

// holdUp stops the reader until done. The client's pings go unread meanwhile, so it
// is sent their answers unasked: any frame tells a client that the link is alive.
func (c *conn) holdUp(done func() bool) error {
	if done() {
		return nil
	}
	defer c.pause()()
	reassure := time.NewTicker(reassurePause)
	defer reassure.Stop()
	for !done() {
		c.holding.heldUp.Store(true)
		select {
		case <-c.holding.changed:
		case <-reassure.C:
			c.pong()
		case <-c.ctx.Done():
			return context.Cause(c.ctx)
		}
	}
	return nil
}

func (c *conn) pong() {
	c.reply(&pb.BaseCommand{Type: pb.BaseCommand_PONG.Enum(), Pong: &pb.CommandPong{}})
}

// keepAlive pings, unless a limit has lately stopped the reader. The client's socket is
// then full, and the Go client reads nothing more until it has written its answer: it
// would miss its receipts, and hang up on a link that it takes for dead.
func (c *conn) keepAlive() {
	if c.holding.heldUp.Swap(false) {
		c.heard() // It owes no answer.
		c.pong()
	} else {
		c.ping()
	}
}

// pacedSender returns the producer of a SEND that starts with these bytes, if it is
// under a limit. What is wrong with a frame is found when all of it is there.
func (c *conn) pacedSender(start []byte) (*producer, *pacer) {
	command, _, err := pulsarwire.SplitFrame(start)
	if err != nil {
		return nil, nil
	}
	var cmd pulsarwire.Send
	if kind, inner, err := pulsarwire.PeekCommand(command); err != nil || kind != pb.BaseCommand_SEND || cmd.Decode(inner) != nil {
		return nil, nil
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if p := c.producers[cmd.ProducerID]; p != nil && p.handle.Load() != nil && p.pacer.Load().engaged() {
		return p, p.pacer.Load()
	}
	return nil, nil
}
