// Package history records what clients asked of a cluster and what they were
// told, and judges that against geminga's promises. The simulation and the runs
// with real faults share it.
//
// An operation is recorded before it is sent, and its success after the answer.
// Any other outcome counts as unknown: it may have happened or not.
//
// Everything is safe for concurrent use. No clock is read: "before" means the
// order of the calls.
package history

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"sync"
)

// ID names a stored message. Batch is 0 for one that is in no batch.
type ID struct {
	Ledger, Entry int64
	Batch         int32
}

// Compare orders ids as the log does.
func (id ID) Compare(other ID) int {
	return cmp.Or(cmp.Compare(id.Ledger, other.Ledger), cmp.Compare(id.Entry, other.Entry), cmp.Compare(id.Batch, other.Batch))
}

func (id ID) String() string { return fmt.Sprintf("%d:%d:%d", id.Ledger, id.Entry, id.Batch) }

// History is the record of one run.
type History struct {
	mu         sync.Mutex
	moment     moment
	sends      []*Send
	partitions map[string]*partition
	things     map[string]*thing
	found      findings
	deliveries int
}

// moment counts the events that other events are compared with. Zero is never.
type moment int64

type partition struct {
	name string
	// log has every message that a receipt or a delivery has shown to be stored.
	log           map[ID]*Send
	subscriptions map[string]*subscription
	deduplicated  bool
	forsaken      bool
	offsetLog
}

// New returns an empty history.
func New() *History {
	return &History{partitions: map[string]*partition{}, things: map[string]*thing{}}
}

func (h *History) now() moment {
	h.moment++
	return h.moment
}

func (h *History) partition(name string) *partition {
	if h.partitions[name] == nil {
		h.partitions[name] = &partition{name: name, log: map[ID]*Send{}, subscriptions: map[string]*subscription{}, offsetLog: newOffsetLog()}
	}
	return h.partitions[name]
}

// Deduplicate says that the partition must store no send twice.
func (h *History) Deduplicate(partition string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.partition(partition).deduplicated = true
}

// Forsake is called before a partition is deleted. It then owes nobody a
// message, though what it delivers must still be right.
func (h *History) Forsake(partition string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.partition(partition).forsaken = true
}

// Send is one message of one producer, however often it is sent.
type Send struct {
	history   *History
	partition *partition
	number    int
	producer  string
	key       string
	size      int
	began     moment
	delayed   bool
	confirmed bool
	// transmissions is 0 if the client does not tell.
	transmissions     int
	kafka, idempotent bool
	// Where it is known to be stored, by each protocol's names.
	ids     []ID
	offsets []int64
	// floor is where the log's offsets were known to end when it was sent.
	floor int64
}

// minPayload holds a send's number.
const minPayload = 8

// Send records a message that is about to be sent. The messages of one producer
// must be stored in the order of these calls, so a client that gives up on a
// message goes on under another producer name. key may be empty.
func (h *History) Send(partition, producer, key string, size int) *Send {
	h.mu.Lock()
	defer h.mu.Unlock()
	s := &Send{
		history: h, partition: h.partition(partition), number: len(h.sends),
		producer: producer, key: key, size: max(size, minPayload), began: h.now(), floor: h.partition(partition).end,
	}
	h.sends = append(h.sends, s)
	return s
}

// Payload returns the bytes to send, from which a delivery is recognised.
func (s *Send) Payload() []byte {
	payload := binary.BigEndian.AppendUint64(make([]byte, 0, s.size+8), uint64(s.number))
	var filler rand.PCG
	filler.Seed(uint64(s.number), uint64(s.size))
	for len(payload) < s.size {
		payload = binary.BigEndian.AppendUint64(payload, filler.Uint64())
	}
	return payload[:s.size]
}

// Delay says that the message may be held back, and so be overtaken within its key.
func (s *Send) Delay() {
	s.history.mu.Lock()
	defer s.history.mu.Unlock()
	s.delayed = true
}

// Transmitting is called each time that the message is about to go out, or never.
func (s *Send) Transmitting() {
	s.history.mu.Lock()
	defer s.history.mu.Unlock()
	s.transmissions++
}

// Confirmed records a receipt. One for a duplicate has a negative ledger.
func (s *Send) Confirmed(id ID) {
	h := s.history
	h.mu.Lock()
	defer h.mu.Unlock()
	s.confirmed = true
	if id.Ledger >= 0 {
		h.stored(s, id)
	}
}

func (s *Send) String() string { return fmt.Sprintf("message %d of %s", s.number, s.producer) }

// stored notes that a send lies at an id, and reports whether that can be so.
func (h *History) stored(s *Send, id ID) bool {
	switch other := s.partition.log[id]; other {
	case nil:
		s.partition.log[id], s.ids = s, append(s.ids, id)
	case s:
	default:
		h.found.add(Altered, "%s: %s is both %s and %s", s.partition.name, id, other, s)
		return false
	}
	return true
}

// recognise returns the send that a payload belongs to, or nil.
func (h *History) recognise(p *partition, payload []byte) *Send {
	if len(payload) < minPayload || binary.BigEndian.Uint64(payload) >= uint64(len(h.sends)) {
		return nil
	}
	if s := h.sends[binary.BigEndian.Uint64(payload)]; s.partition == p && bytes.Equal(payload, s.Payload()) {
		return s
	}
	return nil
}
