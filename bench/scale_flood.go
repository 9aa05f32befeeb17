package main

import (
	"bufio"
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"google.golang.org/protobuf/proto"

	"geminga/internal/base/wire/pulsarwire"
	"geminga/internal/base/wire/pulsarwire/pulsarpb"
)

var errFloodOver = errors.New("the flood is over")

// A flood is the clients of the overload case. They set no bound on what they have in flight and
// decode next to nothing, so that it is the server that holds them back. The first failure ends all.
type flood struct {
	pulsarAddress, kafkaAddress string

	ctx     context.Context
	fail    context.CancelCauseFunc
	begun   chan struct{}
	running sync.WaitGroup

	pulsarReceipts, kafkaReceipts, delivered, starved atomic.Int64

	began time.Time // It is set once begun is closed.
	// Kafka's producers connect and attach during the flood. kafkaUnserved have had no
	// receipt yet, and kafkaServed is how long the last of the others waited for its first.
	kafkaUnserved, kafkaServed atomic.Int64
}

func newFlood(ctx context.Context, pulsarAddress, kafkaAddress string) *flood {
	f := &flood{pulsarAddress: pulsarAddress, kafkaAddress: kafkaAddress, begun: make(chan struct{})}
	f.ctx, f.fail = context.WithCancelCause(ctx)
	return f
}

// begin sets off all the clients that have been attached.
func (f *flood) begin() time.Time {
	f.began = time.Now()
	close(f.begun)
	return f.began
}

// stop returns the failure that ended the flood early, if any did.
func (f *flood) stop() error {
	f.fail(errFloodOver)
	f.running.Wait()
	if err := context.Cause(f.ctx); !errors.Is(err, errFloodOver) {
		return err
	}
	return nil
}

// repeat runs a step from the flood's beginning to its end.
func (f *flood) repeat(what string, step func() error) {
	f.running.Go(func() {
		select {
		case <-f.begun:
		case <-f.ctx.Done():
		}
		for f.ctx.Err() == nil {
			if err := step(); err != nil {
				f.fail(fmt.Errorf("%s: %w", what, err))
			}
		}
	})
}

// A floodConn carries frames that start with their size, as those of both protocols do.
type floodConn struct {
	net.Conn
	in *bufio.Reader
}

func (f *flood) dial(address string) (*floodConn, error) {
	socket, err := (&net.Dialer{}).DialContext(f.ctx, "tcp", address)
	if err != nil {
		return nil, err
	}
	context.AfterFunc(f.ctx, func() { _ = socket.Close() }) // Nothing that is unsent matters.
	return &floodConn{socket, bufio.NewReaderSize(socket, 64<<10)}, nil
}

// next skips a frame, once it has shown how that starts to look, which may be nil.
func (c *floodConn) next(look func(start []byte) error) (size int, _ error) {
	const shown = 4 << 10
	var prefix [4]byte
	if _, err := io.ReadFull(c.in, prefix[:]); err != nil {
		return 0, err
	}
	size = int(binary.BigEndian.Uint32(prefix[:]))
	start, err := c.in.Peek(min(size, shown))
	if err == nil && look != nil {
		err = look(start)
	}
	if err == nil {
		_, err = c.in.Discard(size)
	}
	return size, err
}

// expect skips a frame of Pulsar's, which must be of one type.
func (c *floodConn) expect(want pulsarpb.BaseCommand_Type) (size int, _ error) {
	return c.next(func(start []byte) error {
		command, _, err := pulsarwire.SplitFrame(start)
		if err != nil {
			return err
		}
		if kind, _, err := pulsarwire.PeekCommand(command); err != nil || kind != want {
			return errors.Join(err, fmt.Errorf("the server sent %v in place of %v: %q", kind, want, command))
		}
		return nil
	})
}

// attach returns a connection with one producer or consumer, whose id is 0.
func (f *flood) attach(request *pulsarpb.BaseCommand, want pulsarpb.BaseCommand_Type) (*floodConn, error) {
	c, err := f.dial(f.pulsarAddress)
	if err != nil {
		return nil, err
	}
	frames := pulsarwire.AppendCommand(nil, &pulsarpb.BaseCommand{
		Type:    pulsarpb.BaseCommand_CONNECT.Enum(),
		Connect: &pulsarpb.CommandConnect{ClientVersion: new("bench"), ProtocolVersion: new(int32(19))},
	})
	if _, err = c.Write(pulsarwire.AppendCommand(frames, request)); err == nil {
		_, err = c.expect(pulsarpb.BaseCommand_CONNECTED)
	}
	if err == nil {
		_, err = c.expect(want)
	}
	return c, err
}

func (f *flood) attachConsumer(topic string, number int) (*floodConn, error) {
	return f.attach(&pulsarpb.BaseCommand{
		Type: pulsarpb.BaseCommand_SUBSCRIBE.Enum(),
		Subscribe: &pulsarpb.CommandSubscribe{
			RequestId: new(uint64(0)), ConsumerId: new(uint64(0)), Topic: new("persistent://" + scaleNamespace + topic),
			Subscription: new(fmt.Sprint("subscription-", number)), SubType: pulsarpb.CommandSubscribe_Exclusive.Enum(),
			InitialPosition: pulsarpb.CommandSubscribe_Earliest.Enum(),
		},
	}, pulsarpb.BaseCommand_SUCCESS)
}

// attachProducer also returns a SEND, which can be written again and again.
func (f *flood) attachProducer(topic string, size int) (_ *floodConn, send []byte, _ error) {
	zero := new(uint64(0))
	metadata, err := proto.Marshal(&pulsarpb.MessageMetadata{ProducerName: new("bench"), SequenceId: zero, PublishTime: new(uint64(time.Now().UnixMilli()))})
	if err != nil {
		return nil, nil, err
	}
	send = pulsarwire.AppendCommand(nil, &pulsarpb.BaseCommand{Type: pulsarpb.BaseCommand_SEND.Enum(), Send: &pulsarpb.CommandSend{ProducerId: zero, SequenceId: zero}})
	send = append(append(binary.BigEndian.AppendUint32(send, uint32(len(metadata))), metadata...), make([]byte, size)...)
	binary.BigEndian.PutUint32(send, uint32(len(send)-4))
	c, err := f.attach(&pulsarpb.BaseCommand{
		Type:     pulsarpb.BaseCommand_PRODUCER.Enum(),
		Producer: &pulsarpb.CommandProducer{RequestId: zero, ProducerId: zero, Topic: new("persistent://" + scaleNamespace + topic)},
	}, pulsarpb.BaseCommand_PRODUCER_SUCCESS)
	return c, send, err
}

// store gives a topic a backlog, and returns once that is durable.
func (f *flood) store(topic string, size, messages int) error {
	if _, err := f.attachConsumer(topic, -1); err != nil {
		return err
	}
	c, send, err := f.attachProducer(topic, size)
	for i := 0; i < messages && err == nil; i++ {
		if _, err = c.Write(send); err == nil {
			_, err = c.expect(pulsarpb.BaseCommand_SEND_RECEIPT)
		}
	}
	return err
}

func (f *flood) produce(topic string, size int) {
	c, send, err := f.attachProducer(topic, size)
	if err != nil {
		f.fail(err)
		return
	}
	sends := bytes.Repeat(send, 1+(64<<10)/size)
	f.repeat("send to "+topic, func() error {
		_, err := c.Write(sends)
		return err
	})
	f.repeat("await a receipt from "+topic, func() error {
		_, err := c.expect(pulsarpb.BaseCommand_SEND_RECEIPT)
		f.pulsarReceipts.Add(1)
		return err
	})
}

// consume asks for all of a topic, whether or not it then reads.
func (f *flood) consume(topic string, number int, reads bool) {
	c, err := f.attachConsumer(topic, number)
	if err != nil {
		f.fail(err)
		return
	}
	if reads {
		f.starved.Add(1)
	}
	fed := sync.OnceFunc(func() { f.starved.Add(-1) })
	ask := sync.OnceValue(func() error {
		_, err := c.Write(flowFrame(0, 1<<30))
		return err
	})
	f.repeat("consume "+topic, func() error {
		if err := ask(); err != nil {
			return err
		}
		if !reads {
			<-f.ctx.Done()
			return nil
		}
		size, err := c.expect(pulsarpb.BaseCommand_MESSAGE)
		f.delivered.Add(int64(size))
		fed()
		return err
	})
}

// fetch asks in Kafka's protocol for as much of a topic's start as it can get.
func (f *flood) fetch(topic string, reads bool) {
	const most = 50 << 20
	request := kmsg.NewPtrFetchRequest()
	partition := kmsg.NewFetchRequestTopicPartition()
	partition.PartitionMaxBytes = most
	request.Version, request.MaxBytes, request.MinBytes, request.MaxWaitMillis = 11, most, 1, 500
	request.Topics = []kmsg.FetchRequestTopic{{Topic: topic, Partitions: []kmsg.FetchRequestTopicPartition{partition}}}
	frame := kmsg.NewRequestFormatter(kmsg.FormatterClientID("bench")).AppendRequest(nil, request, 1)
	c, err := f.dial(f.kafkaAddress)
	if err != nil {
		f.fail(err)
		return
	}
	f.repeat("fetch "+topic, func() error {
		if _, err := c.Write(frame); err != nil {
			return err
		}
		if !reads {
			<-f.ctx.Done()
			return nil
		}
		size, err := c.next(nil)
		f.delivered.Add(int64(size))
		return err
	})
}

func (f *flood) produceKafka(topic string, size int) {
	client, err := kgo.NewClient(kgo.SeedBrokers(f.kafkaAddress), kgo.DefaultProduceTopic(topic), kgo.ProducerBatchMaxBytes(2<<20),
		kgo.ProducerBatchCompression(kgo.NoCompression()), kgo.MaxBufferedBytes(16<<20))
	if err != nil {
		f.fail(err)
		return
	}
	context.AfterFunc(f.ctx, client.Close)
	value := make([]byte, size)
	f.kafkaUnserved.Add(1)
	served := sync.OnceFunc(func() {
		f.kafkaServed.Store(int64(time.Since(f.began)))
		f.kafkaUnserved.Add(-1)
	})
	confirmed := func(_ *kgo.Record, err error) {
		if err != nil {
			f.fail(fmt.Errorf("produce to %s: %w", topic, err))
			return
		}
		f.kafkaReceipts.Add(1)
		served()
	}
	f.repeat("produce to "+topic, func() error {
		client.Produce(f.ctx, &kgo.Record{Value: value}, confirmed)
		return nil
	})
}
