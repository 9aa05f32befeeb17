package main

import (
	"bufio"
	"context"
	"encoding/binary"
	"fmt"
	"io"
	"net"
	"sync"
	"time"

	"google.golang.org/protobuf/proto"

	"geminga/internal/base/wire/pulsarwire"
	"geminga/internal/base/wire/pulsarwire/pulsarpb"
)

const (
	scaleMessageSize  = 128
	scaleReplyTimeout = time.Minute
)

// A scaleSite is the server of one case, and the connections to it.
type scaleSite struct {
	*server
	pulsarAddress, httpURL string

	mu    sync.Mutex
	conns []*scaleConn
}

// leave kills the server while its clients are still attached.
func (at *scaleSite) leave() {
	at.stop()
	for _, c := range at.conns {
		_ = c.socket.Close() // Its peer is gone.
		for range c.replies {
			continue // Lets its reader end.
		}
	}
}

// A scaleConn speaks just enough of Pulsar's protocol, for one goroutine. A stock client
// spends more on an idle producer than the server does, and would be what is measured.
type scaleConn struct {
	socket   net.Conn
	replies  chan *pulsarpb.BaseCommand // Closed once readErr is set.
	readErr  error
	sequence uint64
}

// dial returns a connection that answers pings until the site is left.
func (at *scaleSite) dial(ctx context.Context) (*scaleConn, error) {
	socket, err := (&net.Dialer{}).DialContext(ctx, "tcp", at.pulsarAddress)
	if err != nil {
		return nil, err
	}
	c := &scaleConn{socket: socket, replies: make(chan *pulsarpb.BaseCommand, 64)}
	go func() {
		defer close(c.replies)
		c.readErr = c.read()
	}()
	at.mu.Lock()
	at.conns = append(at.conns, c)
	at.mu.Unlock()
	return c, c.call(ctx, pulsarpb.BaseCommand_CONNECTED, &pulsarpb.BaseCommand{
		Type:    pulsarpb.BaseCommand_CONNECT.Enum(),
		Connect: &pulsarpb.CommandConnect{ClientVersion: new("bench"), ProtocolVersion: new(int32(19))},
	})
}

func (c *scaleConn) read() error {
	pong := pulsarwire.AppendCommand(nil, &pulsarpb.BaseCommand{Type: pulsarpb.BaseCommand_PONG.Enum(), Pong: &pulsarpb.CommandPong{}})
	for in := bufio.NewReader(c.socket); ; {
		var size [4]byte
		if _, err := io.ReadFull(in, size[:]); err != nil {
			return err
		}
		frame := make([]byte, binary.BigEndian.Uint32(size[:]))
		if _, err := io.ReadFull(in, frame); err != nil {
			return err
		}
		command, _, err := pulsarwire.SplitFrame(frame)
		if err != nil {
			return err
		}
		reply, err := pulsarwire.DecodeCommand(command)
		if err != nil {
			return err
		}
		switch reply.GetType() {
		case pulsarpb.BaseCommand_PONG:
		case pulsarpb.BaseCommand_PING:
			if _, err := c.socket.Write(pong); err != nil {
				return err
			}
		default:
			c.replies <- reply
		}
	}
}

// exchange writes frames, and returns the last of the replies that they call for.
func (c *scaleConn) exchange(ctx context.Context, frames []byte, want pulsarpb.BaseCommand_Type, replies int) (last *pulsarpb.BaseCommand, _ error) {
	ctx, cancel := context.WithTimeout(ctx, scaleReplyTimeout)
	defer cancel()
	if _, err := c.socket.Write(frames); err != nil {
		return nil, err
	}
	for range replies {
		select {
		case last = <-c.replies:
		case <-ctx.Done():
			return nil, fmt.Errorf("await %v: %w", want, ctx.Err())
		}
		if last == nil {
			return nil, fmt.Errorf("await %v: %w", want, c.readErr)
		}
		if last.GetType() != want {
			return nil, fmt.Errorf("the server sent %v in place of %v", last, want)
		}
	}
	return last, nil
}

func (c *scaleConn) call(ctx context.Context, want pulsarpb.BaseCommand_Type, request *pulsarpb.BaseCommand) error {
	_, err := c.exchange(ctx, pulsarwire.AppendCommand(nil, request), want, 1)
	return err
}

func (c *scaleConn) attachProducer(ctx context.Context, topic string, id uint64) error {
	return c.call(ctx, pulsarpb.BaseCommand_PRODUCER_SUCCESS, &pulsarpb.BaseCommand{
		Type:     pulsarpb.BaseCommand_PRODUCER.Enum(),
		Producer: &pulsarpb.CommandProducer{RequestId: &id, ProducerId: &id, Topic: &topic},
	})
}

func (c *scaleConn) closeProducer(ctx context.Context, id uint64) error {
	return c.call(ctx, pulsarpb.BaseCommand_SUCCESS, &pulsarpb.BaseCommand{
		Type:          pulsarpb.BaseCommand_CLOSE_PRODUCER.Enum(),
		CloseProducer: &pulsarpb.CommandCloseProducer{RequestId: &id, ProducerId: &id},
	})
}

// subscribe attaches a durable consumer, which gives no permits.
func (c *scaleConn) subscribe(ctx context.Context, topic string, id uint64) error {
	return c.call(ctx, pulsarpb.BaseCommand_SUCCESS, &pulsarpb.BaseCommand{
		Type: pulsarpb.BaseCommand_SUBSCRIBE.Enum(),
		Subscribe: &pulsarpb.CommandSubscribe{
			RequestId: &id, ConsumerId: &id, Topic: &topic,
			Subscription: new(fmt.Sprint("subscription-", id)), SubType: pulsarpb.CommandSubscribe_Shared.Enum(),
		},
	})
}

// send returns the ledger of the last of n messages, once all have their receipts.
func (c *scaleConn) send(ctx context.Context, producer uint64, n int) (ledger uint64, _ error) {
	var frames []byte
	now := uint64(time.Now().UnixMilli())
	for range n {
		c.sequence++
		metadata, err := proto.Marshal(&pulsarpb.MessageMetadata{ProducerName: new("bench"), SequenceId: &c.sequence, PublishTime: &now})
		if err != nil {
			return 0, err
		}
		start := len(frames)
		frames = pulsarwire.AppendCommand(frames, &pulsarpb.BaseCommand{
			Type: pulsarpb.BaseCommand_SEND.Enum(), Send: &pulsarpb.CommandSend{ProducerId: &producer, SequenceId: &c.sequence},
		})
		frames = append(binary.BigEndian.AppendUint32(frames, uint32(len(metadata))), metadata...)
		frames = append(frames, make([]byte, scaleMessageSize)...)
		binary.BigEndian.PutUint32(frames[start:], uint32(len(frames)-start-4))
	}
	receipt, err := c.exchange(ctx, frames, pulsarpb.BaseCommand_SEND_RECEIPT, n)
	return receipt.GetSendReceipt().GetMessageId().GetLedgerId(), err
}

// produceOnce attaches a producer, and has it store one message.
func (c *scaleConn) produceOnce(ctx context.Context, topic string, id uint64) error {
	err := c.attachProducer(ctx, topic, id)
	if err == nil {
		_, err = c.send(ctx, id, 1)
	}
	return err
}
