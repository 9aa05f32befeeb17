package agent

import (
	"cmp"
	"context"
	"encoding/binary"
	"fmt"
	"slices"
	"sync"
	"time"

	"geminga/internal/base/name"
	"geminga/internal/base/wire/pulsarwire"
	pb "geminga/internal/base/wire/pulsarwire/pulsarpb"
)

var errUnconfirmed = fmt.Errorf("%w; the message may yet be stored", ErrSendTimeout)

// outlet is a producer's part at one partition.
type outlet struct {
	producer *Producer
	topic    name.Topic

	mu       sync.Mutex
	link     *link // Nil while detached.
	attaches uint64
	failure  error // Set once it will not attach again.
	name     string
	version  []byte
	next     uint64  // The sequence id.
	pending  []*send // In the order of their receipts.
}

// send is a message that has no receipt. One that has timed out keeps its place
// and its memory for as long as its frame may be on its way, but is not repeated.
type send struct {
	sequence uint64
	body     []byte
	held     Hold
	timer    *time.Timer     // Nil with no timeout.
	done     func(ID, error) // Nil once it has been called.
}

func (s *send) report(id ID, err error) {
	if s.timer != nil {
		s.timer.Stop()
	}
	if done := s.done; done != nil {
		s.done = nil
		done(id, err)
	}
}

func (o *outlet) attach(ctx context.Context, to *conn) (*link, error) {
	opts := &o.producer.opts
	o.mu.Lock()
	cmd := &pb.CommandProducer{Topic: new(o.topic.String()), ProducerName: new(o.name), Epoch: new(o.attaches), Schema: opts.Schema}
	o.mu.Unlock()
	l, answer, err := to.attach(ctx, o, func(id uint64) *pb.BaseCommand {
		cmd.ProducerId, cmd.RequestId = &id, &id
		return &pb.BaseCommand{Type: pb.BaseCommand_PRODUCER.Enum(), Producer: cmd}
	})
	if err != nil {
		return nil, err
	}
	success := answer.GetProducerSuccess()
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.attaches++; o.attaches == 1 {
		if o.next = uint64(success.GetLastSequenceId() + 1); opts.LastSequence != nil {
			o.next = uint64(*opts.LastSequence + 1)
		}
	}
	o.link, o.name, o.version = l, success.GetProducerName(), success.GetSchemaVersion()
	for _, s := range o.pending {
		o.transmit(s)
	}
	return l, nil
}

func (o *outlet) detached(failure error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.link, o.failure = nil, failure; failure != nil {
		for _, s := range o.pending {
			s.report(ID{}, failure)
		}
	}
	o.dropReported()
}

// dropReported needs mu, and no link.
func (o *outlet) dropReported() {
	o.pending = slices.DeleteFunc(o.pending, func(s *send) bool {
		if s.done == nil {
			o.producer.free(s)
		}
		return s.done == nil
	})
}

// start is called by the producer's one goroutine, so the sequence id stays free while it packs.
func (o *outlet) start(s *send, m *Outgoing, deadline time.Time) (err error) {
	o.mu.Lock()
	metadata := &pb.MessageMetadata{ProducerName: new(o.name), SequenceId: &s.sequence, Compression: new(o.producer.opts.Compression)}
	if len(o.version) > 0 {
		metadata.SchemaVersion = o.version
	}
	if s.sequence = o.next; m.Sequence != nil {
		s.sequence = *m.Sequence
	}
	o.mu.Unlock()
	client := o.producer.client
	if s.body, err = m.pack(metadata, cmp.Or(client.opts.MaxMessageSize, int(client.ownersMaxSize.Load()))); err != nil {
		return err
	}

	o.mu.Lock()
	defer o.mu.Unlock()
	if o.failure != nil {
		return o.failure
	}
	o.next, o.pending = max(o.next, s.sequence+1), append(o.pending, s)
	if !deadline.IsZero() {
		s.timer = time.AfterFunc(time.Until(deadline), func() { o.expire(s) })
	}
	if o.link != nil {
		o.transmit(s)
	}
	return nil
}

// transmit needs mu.
func (o *outlet) transmit(s *send) {
	head := pulsarwire.AppendCommand(nil, &pb.BaseCommand{Type: pb.BaseCommand_SEND.Enum(), Send: &pb.CommandSend{ProducerId: &o.link.id, SequenceId: &s.sequence}})
	binary.BigEndian.PutUint32(head, binary.BigEndian.Uint32(head)+uint32(len(s.body)))
	o.link.conn.write(o.producer.client.ctx, &frame{head: head, body: s.body})
}

func (o *outlet) expire(s *send) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if s.report(ID{}, errUnconfirmed); o.link == nil {
		o.dropReported()
	}
}

func (o *outlet) receive(from *link, cmd *pb.BaseCommand, _ []byte, held Hold) {
	held.Release()
	_, partition := o.topic.SplitPartition()
	sequence, id := cmd.GetSendReceipt().GetSequenceId(), ID{ID: entryID(cmd.GetSendReceipt().GetMessageId()), Partition: int32(partition), BatchIndex: -1}
	var err error
	if refused := cmd.GetSendError(); refused != nil {
		sequence, err = refused.GetSequenceId(), &Refusal{refused.GetError(), refused.GetMessage()}
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	if from != o.link {
		return
	}
	if len(o.pending) == 0 || o.pending[0].sequence != sequence {
		from.conn.close(fmt.Errorf("the receipt for sequence id %d is out of order", sequence))
		return
	}
	s := o.pending[0]
	o.pending[0], o.pending = nil, o.pending[1:]
	s.report(id, err)
	o.producer.free(s)
}

func (o *outlet) closeCommand(id, requestID uint64) *pb.BaseCommand {
	return &pb.BaseCommand{Type: pb.BaseCommand_CLOSE_PRODUCER.Enum(), CloseProducer: &pb.CommandCloseProducer{ProducerId: &id, RequestId: &requestID}}
}
