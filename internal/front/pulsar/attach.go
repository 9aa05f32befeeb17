package pulsar

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"time"

	"geminga/internal/base/name"
	"geminga/internal/base/wire/pulsarwire"
	pb "geminga/internal/base/wire/pulsarwire/pulsarpb"
	"geminga/internal/cluster/broker"
	"geminga/internal/front/admission"
	"geminga/internal/topics/topic"
)

// A topic may be unloaded or moved between a client's lookup and its attach. The
// client gets either an error or a success that a close follows, never an error
// and a close: each would start a reconnection, and the second repeats sends.

const (
	attachAttempts = 3
	// maxRehearsals bounds a server's connections to other brokers.
	maxRehearsals = admission.GreetingSlack / 2
	// firstUseWait is how long a client that is to be sent on may stay idle here.
	firstUseWait = time.Second
)

// attaching makes a request of an attach. A server that is closing waits for its
// answer, since the Go client takes the end of the connection for both a failure
// and a close.
func attaching[Command any](c *conn, attach func(context.Context, Command), cmd Command) request {
	c.out.owe(1)
	return func(ctx context.Context) {
		defer c.out.owe(-1)
		attach(ctx, cmd)
	}
}

// outlastUnload repeats an attach that the closing of its topic has interrupted.
func outlastUnload(attach func() error) (err error) {
	for range attachAttempts {
		if err = attach(); !errors.Is(err, topic.ErrClosed) {
			break
		}
	}
	return err
}

func (c *conn) loadTopic(ctx context.Context, t name.Topic, mayCreate bool) (*topic.Topic, error) {
	loaded, err := c.server.opts.Broker.Topic(ctx, t, mayCreate)
	if errors.Is(err, broker.ErrPartitioned) {
		// That is final for the client, and the topic may have been made anew.
		c.server.opts.Catalog.CatchUp(ctx)
		return c.server.opts.Broker.Topic(ctx, t, mayCreate)
	}
	return loaded, err
}

// strands reports whether a refusal says only that the topic is elsewhere, to a
// client that would give up on it. The Go client retries no first attach.
func (c *conn) strands(refusal error) bool {
	return c.isGoClient() && (errors.Is(refusal, broker.ErrNotOwner) || errors.Is(refusal, broker.ErrClosed))
}

// firstUse notes a SEND or FLOW from a client that is not attached. One that is
// being sent on is closed only then, as a close races with the Go client's setup.
type firstUse chan struct{}

func newFirstUse() firstUse { return make(firstUse, 1) }

func (u firstUse) note() {
	select {
	case u <- struct{}{}:
	default:
	}
}

func (u firstUse) await(ctx context.Context) {
	select {
	case <-u:
	case <-time.After(firstUseWait):
	case <-ctx.Done():
	}
}

// rehearse attaches at a topic's new owner in a client's place, and detaches
// again. It returns that broker's answer, or nil if there is none. After a success
// the subscription exists, so the client can be told that it has attached, and
// then be sent on as if the topic had moved a moment later. The request is
// made as this node, so the client must have been authorized here.
func (s *Server) rehearse(ctx context.Context, t name.Topic, attach, detach *pb.BaseCommand) *pb.BaseCommand {
	next, moved := s.opts.Broker.Successor(t)
	if !moved {
		return nil
	}
	select {
	case s.rehearsals <- struct{}{}:
		defer func() { <-s.rehearsals }()
	case <-ctx.Done():
		return nil
	}
	answer, err := s.rehearseAt(ctx, nodeAddress(next), attach, detach)
	if err != nil {
		s.opts.Logger.Warn("cannot pass a client's request on to its topic's new owner", "topic", t.String(), "broker", next.Name, "cause", err)
		return nil
	}
	return answer
}

func (s *Server) rehearseAt(ctx context.Context, address string, attach, detach *pb.BaseCommand) (*pb.BaseCommand, error) {
	socket, err := s.opts.Dial(ctx, address)
	if err != nil {
		return nil, err
	}
	hangUp := func() { _ = socket.Close() }
	defer hangUp()
	defer context.AfterFunc(ctx, hangUp)()
	welcome, err := exchange(socket, &pb.BaseCommand{Type: pb.BaseCommand_CONNECT.Enum(), Connect: &pb.CommandConnect{
		ClientVersion: new("geminga " + s.opts.Version), ProtocolVersion: new(protocolVersion),
	}})
	if err != nil {
		return nil, err
	}
	if refusal := welcome.GetError(); refusal != nil {
		return nil, fmt.Errorf("it refuses this node: %s", refusal.GetMessage())
	}
	answer, err := exchange(socket, attach)
	if err == nil && !answer.GetProducerSuccess().GetProducerReady() {
		return nil, errors.New("the producer would have to wait there for exclusive access")
	}
	if err == nil && answer.Error == nil {
		_, err = exchange(socket, detach) // The client will want the same name or place.
	}
	return answer, err
}

// exchange sends a request to another broker, and returns its answer.
func exchange(socket net.Conn, request *pb.BaseCommand) (*pb.BaseCommand, error) {
	if _, err := socket.Write(pulsarwire.AppendCommand(nil, request)); err != nil {
		return nil, err
	}
	for {
		var size uint32
		if err := binary.Read(socket, binary.BigEndian, &size); err != nil {
			return nil, err
		}
		if size > maxReadBuffer {
			return nil, fmt.Errorf("%w: an answer of %d bytes", errViolation, size)
		}
		frame := make([]byte, size)
		if _, err := io.ReadFull(socket, frame); err != nil {
			return nil, err
		}
		command, _, err := pulsarwire.SplitFrame(frame)
		if err != nil {
			return nil, err
		}
		answer, err := pulsarwire.DecodeCommand(command)
		if err != nil {
			return nil, err
		}
		switch answer.GetType() {
		case pb.BaseCommand_CONNECTED, pb.BaseCommand_PRODUCER_SUCCESS, pb.BaseCommand_SUCCESS, pb.BaseCommand_ERROR:
			return answer, nil
		}
	}
}
