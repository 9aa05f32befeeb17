package sequence

import (
	"container/list"
	"errors"
	"fmt"
	"math"

	"google.golang.org/protobuf/proto"

	"geminga/internal/topics/sequence/sequencepb"
)

const (
	// producersPerChunk keeps a chunk under 200 KiB.
	producersPerChunk = 1024
	// essentialProducers take some 20 KiB at most.
	essentialProducers = 128
)

// ErrUnreadable means that saved bytes are not producers.
var ErrUnreadable = errors.New("unreadable state of idempotent producers")

// saves tells what is durable. Not every save that starts is written.
type saves struct {
	// covered is by the last save that is durable, and covering by the last to start.
	covered, covering int64
	// resets counts the changes that only a snapshot tells. The other three are its
	// value at Start, in the last save to start, and in the last that is durable.
	resets, started, resetsSaving, resetsSaved uint64
}

func (s *saves) unsaved(p *producer) bool { return p.ordinal >= s.covered }

// Load returns the table that chunks were saved from: those of a snapshot, and of
// the deltas since. If it is on, Replay must be given the log from Covered on.
func Load(chunks [][]byte) (*Table, error) {
	t := New()
	for _, chunk := range chunks {
		var saved sequencepb.Producers
		if err := proto.Unmarshal(chunk, &saved); err != nil {
			return nil, fmt.Errorf("%w: %w", ErrUnreadable, err)
		}
		for _, record := range saved.GetProducers() {
			if err := t.restore(record); err != nil {
				return nil, err
			}
		}
		if saved.GetCovers() < 0 {
			return nil, fmt.Errorf("%w: it covers %d entries", ErrUnreadable, saved.GetCovers())
		}
		if saved.Covers != nil {
			t.on, t.end, t.covered = true, saved.GetCovers(), saved.GetCovers()
		}
	}
	if !t.on && t.Len() > 0 {
		t.Stop() // An accepted loss has left only part of a save.
	}
	return t, nil
}

func (t *Table) restore(record *sequencepb.Producer) error {
	n, epoch := len(record.GetBatches()), record.GetEpoch()
	if n == 0 || n > windowSize || epoch < math.MinInt16 || epoch > math.MaxInt16 {
		return fmt.Errorf("%w: producer %d has %d batches of epoch %d", ErrUnreadable, record.GetId(), n, epoch)
	}
	w := window{n: n, epoch: int16(epoch)}
	for i, b := range record.GetBatches() {
		w.batches[i] = placed{b.GetFirstSequence(), b.GetLastSequence(), b.GetOffset()}
	}
	p := t.producer(record.GetId())
	p.accepted, p.persisted = w, w
	t.wrote(p, -1, record.GetUnixMs())
	return nil
}

// Replay counts the next batch of the log. Confirm ends the replay.
func (t *Table) Replay(b Batch, at Place) {
	p := t.producer(b.Producer)
	// A save that a crash cut short has windows that are ahead of what is covered.
	if p.persisted.n == 0 || p.persisted.newest().offset < at.Offset {
		p.persisted.push(b, at.Offset)
		p.accepted = p.persisted
	}
	t.wrote(p, at.Ordinal, at.Time)
}

// Covered is the first entry that a load would replay. The log must keep it.
func (t *Table) Covered() int64 { return t.covered }

// Dependable reports whether a load would find the table on, and so would count
// a batch that is stored from now on.
func (t *Table) Dependable() bool { return t.on && t.resetsSaved >= t.started }

// Changes starts a save of the producers that have written, or else of all.
func (t *Table) Changes() (chunks [][]byte, whole bool) {
	if t.resets != t.resetsSaved || !t.on {
		return t.Snapshot(), true
	}
	var first *list.Element
	for e := t.written.Back(); e != nil && t.unsaved(producerAt(e)); e = e.Prev() {
		first = e
	}
	return t.encode(first), false
}

// Snapshot starts a save of all producers.
func (t *Table) Snapshot() (chunks [][]byte) { return t.encode(t.written.Front()) }

// Essentials is Snapshot for only those that wrote last, so that many producers do
// not keep acknowledgements from being saved while there is no ledger.
func (t *Table) Essentials() (chunks [][]byte) {
	first := t.written.Back()
	for n := 1; n < min(essentialProducers, t.written.Len()); n++ {
		first = first.Prev()
	}
	return t.encode(first)
}

// Saved says that the last save to start is durable.
func (t *Table) Saved() {
	if t.resetsSaved = t.resetsSaving; t.Dependable() {
		t.covered = t.covering
	}
}

// encode saves the producers from one on. It puts the position last, so that a
// save which a crash cuts short claims none.
func (t *Table) encode(e *list.Element) (chunks [][]byte) {
	t.covering, t.resetsSaving = t.end, t.resets
	for len(chunks) == 0 || e != nil {
		var saved sequencepb.Producers
		for ; e != nil && len(saved.Producers) < producersPerChunk; e = e.Next() {
			saved.Producers = append(saved.Producers, producerAt(e).record())
		}
		if e == nil && t.on {
			saved.Covers = &t.end
		}
		chunk, err := proto.Marshal(&saved)
		if err != nil {
			panic(err) // It has no text and no required field.
		}
		chunks = append(chunks, chunk)
	}
	return chunks
}

func (p *producer) record() *sequencepb.Producer {
	w := &p.persisted
	record := &sequencepb.Producer{Id: p.id, Epoch: int32(w.epoch), UnixMs: p.time}
	for _, b := range w.batches[:w.n] {
		record.Batches = append(record.Batches, &sequencepb.Batch{FirstSequence: b.first, LastSequence: b.last, Offset: b.offset})
	}
	return record
}
