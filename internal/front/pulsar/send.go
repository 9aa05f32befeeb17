package pulsar

import (
	"errors"
	"fmt"
	"math"
	"sync"

	"geminga/internal/base/entry"
	"geminga/internal/base/wire/pulsarwire"
	pb "geminga/internal/base/wire/pulsarwire/pulsarpb"
	"geminga/internal/front/admission"
	"geminga/internal/topics/topic"
)

const (
	// sendCost is what an entry occupies beyond its bytes, on its way to the disk.
	sendCost = 192
	// maxSlack is how much of a frame besides the entry may stay in memory with
	// it. No bound counts those bytes.
	maxSlack = 256
)

var (
	errTooLarge    = fmt.Errorf("%w: the message is over its topic's maxMessageSize; raise that, or send it in chunks", topic.ErrNotAllowed)
	errTooFarAhead = fmt.Errorf("%w: the message's delay is over its topic's maxDeliveryDelayInMillis; shorten it, or raise that", topic.ErrNotAllowed)
)

// sendRun is consecutive sends of one producer that arrived in one read. They
// share one allocation, one turn of their topic, and one write of receipts.
type sendRun struct {
	producer *producer
	sends    []send
	// own is memory that ends with the frame being handled, and may be kept.
	own []byte
}

// send is a checked SEND that still lies in the read buffer.
type send struct {
	sequence sequence
	checked  []byte
	crc      uint32
	metadata pulsarwire.Metadata
}

// sequence is what a receipt echoes.
type sequence struct{ first, highest uint64 }

const noHighest = math.MaxUint64

func sequenceOf(cmd *pulsarwire.Send) sequence {
	if cmd.HasHighest {
		return sequence{cmd.SequenceID, cmd.HighestSequenceID}
	}
	return sequence{cmd.SequenceID, noHighest}
}

func (c *conn) handleSend(inner, body []byte) error {
	var cmd pulsarwire.Send
	if err := cmd.Decode(inner); err != nil {
		return err
	}
	if c.run.producer == nil || c.run.producer.id != cmd.ProducerID {
		if err := c.startRun(cmd.ProducerID); err != nil {
			return err
		}
	}
	s := send{sequence: sequenceOf(&cmd)}
	var err error
	if s.checked, s.crc, err = pulsarwire.OpenBody(body); errors.Is(err, pulsarwire.ErrChecksum) {
		// Storing the sends behind it would put them ahead of its repeat.
		return errors.Join(err, c.refuseSend(&cmd, err))
	}
	if err == nil {
		err = s.metadata.Scan(s.checked)
	}
	if err != nil {
		return err
	}
	if refusal := c.checkSend(&cmd, &s); refusal != nil {
		return c.refuseSend(&cmd, refusal)
	}
	c.run.sends = append(c.run.sends, s)
	return nil
}

func (c *conn) startRun(producerID uint64) error {
	if err := c.publishRun(); err != nil {
		return err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.run.producer = c.producers[producerID]; c.run.producer == nil {
		return fmt.Errorf("%w: SEND for producer %d, which was never created", errViolation, producerID)
	}
	return nil
}

func (c *conn) checkSend(cmd *pulsarwire.Send, s *send) error {
	// The rest of the padding is for the MESSAGE command. An entry that left no
	// room for one would end the connection of every consumer that reached it.
	limit := c.server.opts.MaxMessageSize
	switch {
	case len(s.checked) > limit+pulsarwire.FramePadding/2:
		return fmt.Errorf("%w: a message of %d bytes is over maxMessageSize (%d); raise it, or turn on chunking", topic.ErrNotAllowed, len(s.checked), limit)
	case cmd.Transactional || s.metadata.Transactional:
		return errTransactions
	case cmd.Marker || s.metadata.Marker:
		return fmt.Errorf("marker messages are %w", errUnsupported)
	}
	return nil
}

// refuseSend answers with SEND_ERROR, after the receipts of all earlier sends.
func (c *conn) refuseSend(cmd *pulsarwire.Send, cause error) error {
	p := c.run.producer
	if err := c.publishRun(); err != nil {
		return err
	}
	if err := c.holdUp(func() bool { return !p.holds() }); err != nil {
		return err
	}
	if err := c.take(c.sending, c.sending.Size()); err != nil {
		return err
	}
	c.sending.Release(c.sending.Size())
	c.reply(sendError(cmd.ProducerID, sequenceOf(cmd), cause))
	return nil
}

func sendError(producerID uint64, s sequence, cause error) *pb.BaseCommand {
	sequenceID := s.first
	if s.highest != noHighest {
		sequenceID = uint64(max(int64(s.first), int64(s.highest)))
	}
	code, message := describe(cause)
	return &pb.BaseCommand{Type: pb.BaseCommand_SEND_ERROR.Enum(), SendError: &pb.CommandSendError{
		ProducerId: &producerID, SequenceId: &sequenceID, Error: code, Message: message,
	}}
}

// publishRun sends the gathered sends on their way.
func (c *conn) publishRun() error {
	p, sends := c.run.producer, c.run.sends
	c.run.producer, c.run.sends = nil, sends[:0]
	if len(sends) == 0 {
		return nil
	}
	defer clear(sends)
	run := p.runs.Add(1)
	handle, sends := p.screen(sends, run)
	if handle == nil {
		return nil
	}
	if pc := p.pacer.Load(); pc.engaged() {
		return p.publishPaced(pc, sends, run)
	}
	return p.publish(handle, sends, run)
}

// measure returns the size of the entries that sends become, and the credit that they take.
func measure(sends []send) (size int, cost int64) {
	for i := range sends {
		size += entry.PulsarSize(sends[i].checked)
	}
	return size, int64(size + len(sends)*sendCost)
}

// publish takes credit for sends, and hands them to the topic.
func (p *producer) publish(handle *topic.Producer, sends []send, run uint64) error {
	size, cost := measure(sends)
	if err := p.take(p.sending, cost); err != nil {
		return err
	}
	buffer := p.server.limits.TryStore(p.sending, cost)
	if buffer == nil {
		buffer = p.server.limits.Storing
		if err := p.take(buffer, cost); err != nil {
			p.sending.Release(cost)
			return err
		}
	}
	handle.Publish(newPublication(p, sends, run, p.run.memory(size), buffer, cost))
	return nil
}

// memory returns room for entries. A large frame's is its own.
func (r *sendRun) memory(size int) []byte {
	if r.own != nil && len(r.own)-size <= maxSlack {
		return r.own[len(r.own)-size:]
	}
	return make([]byte, size)
}

// publication is a run of sends on its way to the disk.
type publication struct {
	producer  *producer
	entries   []entry.Entry
	sequences []sequence
	cost      int64
	buffer    *admission.Credit // The part of the publish buffer that cost is from.
	run       uint64
	firstCRC  uint32
}

// publications are reused with their arrays, but never with the entries' memory.
var publications = sync.Pool{New: func() any { return new(publication) }}

func (pub *publication) recycle() {
	clear(pub.entries)
	*pub = publication{entries: pub.entries[:0], sequences: pub.sequences[:0]}
	publications.Put(pub)
}

func newPublication(p *producer, sends []send, run uint64, slab []byte, buffer *admission.Credit, cost int64) *publication {
	pub := publications.Get().(*publication)
	pub.producer, pub.buffer, pub.cost, pub.run, pub.firstCRC = p, buffer, cost, run, sends[0].crc
	// No credit counts arrays that are far too long.
	if n := len(sends); cap(pub.entries) < n || cap(pub.sequences) < n || cap(pub.entries) > 4*n {
		pub.entries, pub.sequences = make([]entry.Entry, n), make([]sequence, n)
	} else {
		pub.entries, pub.sequences = pub.entries[:n], pub.sequences[:n]
	}
	for i := range sends {
		s := &sends[i]
		size := entry.PulsarSize(s.checked)
		pub.entries[i], pub.sequences[i] = entry.FromPulsar(slab[:size:size], s.checked, s.crc, &s.metadata), s.sequence
		slab = slab[size:]
	}
	return pub
}

// Entries implements topic.Publication.
func (pub *publication) Entries() []entry.Entry { return pub.entries }

// Done sends the receipts. A failure needs no answer: the producer is dropped.
func (pub *publication) Done(ids []entry.ID, err error) {
	p := pub.producer
	if err == nil {
		p.out.reply(func(dst []byte) []byte {
			for i, s := range pub.sequences {
				if refusal := refusalFor(ids[i]); refusal != nil {
					dst = pulsarwire.AppendCommand(dst, sendError(p.id, s, refusal))
				} else {
					dst = pulsarwire.AppendSendReceipt(dst, p.id, s.first, s.highest, ids[i].Ledger, ids[i].Entry)
				}
			}
			return dst
		})
	} else {
		p.mu.Lock()
		p.miss(missedSend{pub.sequences[0], pub.firstCRC, pub.run})
		p.mu.Unlock()
	}
	pub.buffer.Release(pub.cost)
	p.sending.Release(pub.cost)
	pub.recycle()
}

func refusalFor(outcome entry.ID) error {
	switch outcome {
	case topic.Unencrypted:
		return errUnencrypted
	case topic.TooLarge:
		return errTooLarge
	case topic.TooFarAhead:
		return errTooFarAhead
	}
	return nil
}
