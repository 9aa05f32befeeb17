package agent

import (
	"bufio"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"slices"
	"strings"
	"sync"
	"time"

	"geminga/internal/base/config"
	"geminga/internal/base/wire/pulsarwire"
	pb "geminga/internal/base/wire/pulsarwire/pulsarpb"
	"geminga/internal/cluster/broker"
	"geminga/internal/front/pulsar"
)

const (
	// maxQueuedFrames makes writers wait. It is over MaxPending, so a producer never does.
	maxQueuedFrames = 1024
	// smallCommand is the most that is left in the queue, where no budget counts it.
	smallCommand    = 256
	maxCommandBytes = 1 << 20
	maxFrameBytes   = config.LargestMessageSize + maxCommandBytes
	// entryCost is what an entry occupies beyond its bytes.
	entryCost = 256
	// connectID stands for CONNECT among the requests, whose own ids start at 1.
	connectID = 0
)

// conn is a connection to one owner. One goroutine reads it, and one writes.
type conn struct {
	client *Client
	socket net.Conn
	ctx    context.Context // Ends, with the reason, when the connection does.
	cancel context.CancelCauseFunc
	out    chan *frame

	mu      sync.Mutex
	answers map[uint64]chan *pb.BaseCommand
	links   map[uint64]*link
}

type frame struct {
	head, body []byte
	written    chan struct{} // Nil unless its sender waits.
}

// link is a producer or consumer on one connection. Each has an id of its own, so
// that nothing written for an earlier one can be taken for its.
type link struct {
	conn    *conn
	id      uint64
	dropped chan struct{}
	end     linkEnd
}

// linkEnd is what is attached.
type linkEnd interface {
	// receive is called by the connection's reader, and must not block. It takes over the hold.
	receive(from *link, cmd *pb.BaseCommand, body []byte, held Hold)
	closeCommand(id, requestID uint64) *pb.BaseCommand
}

func (c *Client) connect(ctx context.Context, owner broker.Owner) (*conn, error) {
	socket, err := c.opts.Dial(ctx, owner)
	if err != nil {
		return nil, fmt.Errorf("reach broker %s: %w", owner.Name, err)
	}
	n := &conn{client: c, socket: socket, out: make(chan *frame, maxQueuedFrames), answers: map[uint64]chan *pb.BaseCommand{}, links: map[uint64]*link{}}
	n.ctx, n.cancel = context.WithCancelCause(context.Background())
	lost := func(err error) { n.close(fmt.Errorf("lost broker %s: %w", owner.Name, err)) }
	c.carriers.Go(func() { lost(n.readFrames()) })
	c.carriers.Go(func() { lost(n.writeFrames()) })

	hello := &pb.CommandConnect{ClientVersion: new("geminga-web " + c.opts.Version), ProtocolVersion: new(int32(pb.ProtocolVersion_v21))}
	if c.opts.Introduce != nil {
		if err := c.opts.Introduce(hello); err != nil {
			n.close(err)
			return nil, err
		}
	} else if !c.caller.Node {
		hello.AuthMethodName, hello.OriginalPrincipal, hello.AuthData = new(pulsar.DelegatedMethod), &c.caller.Role, []byte(c.address)
	}
	answer, err := n.request(ctx, connectID, &pb.BaseCommand{Type: pb.BaseCommand_CONNECT.Enum(), Connect: hello})
	if err == nil && c.caller.Role != "" && !strings.HasSuffix(answer.GetConnected().GetServerVersion(), pulsar.DelegatedMark) {
		err = fmt.Errorf("the topic's broker, %s, cannot act for a web client; upgrade it", owner.Name)
	}
	if err != nil {
		n.close(err)
		return nil, err
	}
	c.ownersMaxSize.Store(answer.GetConnected().GetMaxMessageSize())
	return n, nil
}

// close may be called from anywhere, and more than once.
func (n *conn) close(cause error) {
	n.cancel(cause)
	_ = n.socket.Close()
	for _, l := range n.allLinks() {
		n.unlink(l.id)
	}
}

func (n *conn) allLinks() []*link {
	n.mu.Lock()
	defer n.mu.Unlock()
	return slices.Collect(maps.Values(n.links))
}

// attach sends the request that makes a link. The link is known before its answer,
// since a close may follow that at once.
func (n *conn) attach(ctx context.Context, end linkEnd, request func(id uint64) *pb.BaseCommand) (*link, *pb.BaseCommand, error) {
	l := &link{conn: n, id: n.client.ids.Add(1), dropped: make(chan struct{}), end: end}
	n.mu.Lock()
	n.links[l.id] = l
	n.mu.Unlock()
	answer, err := n.request(ctx, l.id, request(l.id))
	if err != nil {
		l.abandon()
		return nil, nil, err
	}
	return l, answer, nil
}

// abandon detaches a link that its owner may or may not have, with no wait.
func (l *link) abandon() {
	l.conn.unlink(l.id)
	if !l.conn.offer(l.end.closeCommand(l.id, l.conn.client.ids.Add(1))) {
		l.conn.close(errors.New("the topic's broker reads nothing"))
	}
}

func (n *conn) unlink(id uint64) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if l := n.links[id]; l != nil {
		delete(n.links, id)
		close(l.dropped)
	}
}

// detachAll returns once the owner has handled all that was written.
func (n *conn) detachAll(ctx context.Context) error {
	for _, l := range n.allLinks() {
		requestID := n.client.ids.Add(1)
		if _, err := n.request(ctx, requestID, l.end.closeCommand(l.id, requestID)); err != nil {
			return err
		}
	}
	return context.Cause(n.ctx)
}

func (n *conn) request(ctx context.Context, id uint64, cmd *pb.BaseCommand) (*pb.BaseCommand, error) {
	answered := make(chan *pb.BaseCommand, 1)
	n.mu.Lock()
	n.answers[id] = answered
	n.mu.Unlock()
	defer func() {
		n.mu.Lock()
		defer n.mu.Unlock()
		delete(n.answers, id)
	}()
	n.send(ctx, cmd)
	select {
	case answer := <-answered:
		if failed := answer.GetError(); failed != nil {
			return nil, &Refusal{failed.GetError(), failed.GetMessage()}
		}
		if acked := answer.GetAckResponse(); acked != nil && acked.Error != nil {
			return nil, &Refusal{acked.GetError(), acked.GetMessage()}
		}
		return answer, nil
	case <-n.ctx.Done():
		return nil, context.Cause(n.ctx)
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
}

// send queues a command, unless the connection or ctx ends while there is no room. It waits
// until a large one is written: an id of a few bytes can make an ACK of 160 KiB.
func (n *conn) send(ctx context.Context, cmd *pb.BaseCommand) {
	f := &frame{head: pulsarwire.AppendCommand(nil, cmd)}
	if len(f.head) <= smallCommand {
		n.write(ctx, f)
		return
	}
	f.written = make(chan struct{})
	n.write(ctx, f)
	select {
	case <-f.written:
	case <-n.ctx.Done():
	case <-ctx.Done():
	}
}

func (n *conn) write(ctx context.Context, f *frame) {
	select {
	case n.out <- f:
		return
	default:
	}
	select {
	case n.out <- f:
	case <-n.ctx.Done():
	case <-ctx.Done():
	}
}

// offer is send with no wait, and reports whether there was room.
func (n *conn) offer(cmd *pb.BaseCommand) bool {
	select {
	case n.out <- &frame{head: pulsarwire.AppendCommand(nil, cmd)}:
		return true
	default:
		return false
	}
}

// writeFrames pings too, which tells the owner that a reader who waits for memory is alive.
func (n *conn) writeFrames() error {
	ticker := time.NewTicker(n.client.opts.KeepAlive / 2)
	defer ticker.Stop()
	w := bufio.NewWriter(n.socket)
	for {
		select {
		case f := <-n.out:
			_, _ = w.Write(f.head) // The next write returns its error.
			_, err := w.Write(f.body)
			if err == nil && len(n.out) == 0 {
				err = w.Flush()
			}
			if err != nil {
				return err
			}
			if f.written != nil {
				close(f.written)
			}
		case <-ticker.C:
			n.offer(&pb.BaseCommand{Type: pb.BaseCommand_PING.Enum(), Ping: &pb.CommandPing{}})
		case <-n.ctx.Done():
			return ErrClosed
		}
	}
}

func (n *conn) readFrames() error {
	receiving, cancel := context.WithCancel(n.client.receiving)
	defer cancel()
	defer context.AfterFunc(n.ctx, cancel)()
	r := bufio.NewReader(patientReader{n.socket, 2*n.client.opts.KeepAlive + attemptTimeout})
	for {
		cmd, bodySize, err := readCommand(r)
		if err != nil {
			return err
		}
		if bodySize == 0 {
			n.handle(cmd, nil, Hold{})
			continue
		}
		// While this waits the owner's outbox fills, and its dispatch stops.
		held, err := n.client.queued.Take(receiving, int64(bodySize+entryCost))
		if err != nil { // No more messages are wanted, but an answer may be behind them.
			if _, err := r.Discard(bodySize); err != nil {
				return err
			}
			continue
		}
		body := make([]byte, bodySize)
		if _, err := io.ReadFull(r, body); err != nil {
			held.Release()
			return err
		}
		n.handle(cmd, body, held)
	}
}

// patientReader fails when an owner, which pings, has been silent for too long.
type patientReader struct {
	socket   net.Conn
	patience time.Duration
}

func (r patientReader) Read(p []byte) (int, error) {
	if err := r.socket.SetReadDeadline(time.Now().Add(r.patience)); err != nil {
		return 0, err
	}
	return r.socket.Read(p)
}

// readCommand reads a frame up to its body.
func readCommand(r io.Reader) (cmd *pb.BaseCommand, bodySize int, err error) {
	var sizes [8]byte
	if _, err := io.ReadFull(r, sizes[:]); err != nil {
		return nil, 0, err
	}
	total, size := binary.BigEndian.Uint32(sizes[:]), binary.BigEndian.Uint32(sizes[4:])
	if total > maxFrameBytes || size > maxCommandBytes || total < 4+size {
		return nil, 0, fmt.Errorf("%w: a command of %d bytes in a frame of %d", pulsarwire.ErrMalformed, size, total)
	}
	command := make([]byte, size)
	if _, err := io.ReadFull(r, command); err != nil {
		return nil, 0, err
	}
	cmd, err = pulsarwire.DecodeCommand(command)
	return cmd, int(total - 4 - size), err
}

func (n *conn) handle(cmd *pb.BaseCommand, body []byte, held Hold) {
	switch cmd.GetType() {
	case pb.BaseCommand_MESSAGE:
		n.pass(cmd.GetMessage().GetConsumerId(), cmd, body, held)
		return
	case pb.BaseCommand_REACHED_END_OF_TOPIC:
		n.pass(cmd.GetReachedEndOfTopic().GetConsumerId(), cmd, nil, Hold{})
	case pb.BaseCommand_SEND_RECEIPT:
		n.pass(cmd.GetSendReceipt().GetProducerId(), cmd, nil, Hold{})
	case pb.BaseCommand_SEND_ERROR:
		n.pass(cmd.GetSendError().GetProducerId(), cmd, nil, Hold{})
	case pb.BaseCommand_CLOSE_PRODUCER:
		n.unlink(cmd.GetCloseProducer().GetProducerId())
	case pb.BaseCommand_CLOSE_CONSUMER:
		n.unlink(cmd.GetCloseConsumer().GetConsumerId())
	case pb.BaseCommand_PING:
		n.offer(&pb.BaseCommand{Type: pb.BaseCommand_PONG.Enum(), Pong: &pb.CommandPong{}}) // With no room, it has enough to hear.
	case pb.BaseCommand_CONNECTED:
		n.answer(connectID, cmd)
	case pb.BaseCommand_SUCCESS:
		n.answer(cmd.GetSuccess().GetRequestId(), cmd)
	case pb.BaseCommand_PRODUCER_SUCCESS:
		n.answer(cmd.GetProducerSuccess().GetRequestId(), cmd)
	case pb.BaseCommand_ACK_RESPONSE:
		n.answer(cmd.GetAckResponse().GetRequestId(), cmd)
	case pb.BaseCommand_GET_LAST_MESSAGE_ID_RESPONSE:
		n.answer(cmd.GetGetLastMessageIdResponse().GetRequestId(), cmd)
	case pb.BaseCommand_ERROR:
		if id := cmd.GetError().GetRequestId(); int64(id) >= 0 {
			n.answer(id, cmd)
		} else { // A CONNECT is refused under the id -1.
			n.answer(connectID, cmd)
		}
	}
	held.Release()
}

func (n *conn) pass(id uint64, cmd *pb.BaseCommand, body []byte, held Hold) {
	n.mu.Lock()
	l := n.links[id]
	n.mu.Unlock()
	if l == nil {
		held.Release()
		return
	}
	l.end.receive(l, cmd, body, held)
}

func (n *conn) answer(id uint64, cmd *pb.BaseCommand) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if answered := n.answers[id]; answered != nil {
		delete(n.answers, id)
		answered <- cmd
	}
}
