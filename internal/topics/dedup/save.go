package dedup

import (
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"geminga/internal/base/entry"
	"geminga/internal/topics/dedup/deduppb"
)

// marksPerChunk keeps a chunk under 200 KiB.
const marksPerChunk = 1024

// essentialNames take some 32 KiB at most.
const essentialNames = 200

// ErrUnreadable means that saved bytes are not marks.
var ErrUnreadable = errors.New("unreadable deduplication marks")

// saves tells what is durable. Saves are numbered from 1, and a change is kept
// until one that has it is durable, since not every save that starts is written.
type saves struct {
	next     uint64            // The number of the next save to start.
	changed  map[string]uint64 // For each key, the first save to have its last change.
	wholeIn  uint64            // The same for a change that only a snapshot tells, or 0.
	covered  int64             // By the last save that is durable.
	covering int64             // What the last save to start covers.
}

func (s *saves) change(n *Name) {
	if n.changedIn != s.next {
		if s.changed == nil {
			s.changed = map[string]uint64{}
		}
		n.changedIn, s.changed[n.key] = s.next, s.next
	}
}

func (s *saves) changeAll() {
	s.wholeIn = s.next
	clear(s.changed)
}

// Load returns the table that chunks were saved from: those of a snapshot, and of
// the deltas since. If it is on, Replay must be given the log from Covered on.
// Every name counts as having left now, since its producer may be on its way back.
func Load(chunks [][]byte, now time.Time) (*Table, error) {
	t := New()
	for _, chunk := range chunks {
		var saved deduppb.Marks
		if err := proto.Unmarshal(chunk, &saved); err != nil {
			return nil, fmt.Errorf("%w: %w", ErrUnreadable, err)
		}
		for _, m := range saved.GetMarks() {
			u := m.GetUnfinished()
			n := t.Join(string(m.GetName()))
			t.restore(n, mark{m.GetSequence(), m.Sequence != nil, unfinished{u.GetSequence(), u.GetChecksum(), u.GetChunks()}}, now)
		}
		if saved.GetCovers() < 0 {
			return nil, fmt.Errorf("%w: they cover %d entries", ErrUnreadable, saved.GetCovers())
		}
		if saved.Covers != nil {
			t.on, t.end, t.covered = true, saved.GetCovers(), saved.GetCovers()
		}
	}
	if !t.on && len(t.names) > 0 {
		t.Stop() // An accepted loss has left only part of a save.
	}
	return t, nil
}

// Replay counts the next entry of the log. Confirm ends the replay.
func (t *Table) Replay(e entry.Entry, now time.Time) {
	if !counts(e) {
		return
	}
	s := e.Sequence()
	n := t.Join(string(s.Producer))
	t.change(n)
	t.restore(n, n.persisted.after(s), now)
}

func (t *Table) restore(n *Name, m mark, now time.Time) {
	n.accepted, n.persisted = m, m
	t.Leave(n, now)
}

// Covered is the first entry that a load would replay. The log must keep it.
func (t *Table) Covered() int64 { return t.covered }

// Dependable reports whether a load would agree with what a new producer of the
// name is told now. If not, a save must come first: a mark that came back from
// being forgotten would drop that producer's messages.
func (t *Table) Dependable(name string) bool {
	key := keyOf(name)
	n := t.names[key]
	return t.wholeIn == 0 && (t.changed[key] == 0 || n != nil && n.persisted.set)
}

// Changes starts a save of the marks that have changed, or else of all.
func (t *Table) Changes() (chunks [][]byte, whole bool) {
	if t.wholeIn != 0 || !t.on {
		return t.Snapshot(), true
	}
	return t.encode(slices.Sorted(maps.Keys(t.changed))), false
}

// Snapshot starts a save of all marks, in the order in which to forget them.
func (t *Table) Snapshot() (chunks [][]byte) {
	keys := make([]string, 0, len(t.names))
	for e := t.absent.Front(); e != nil; e = e.Next() {
		n, _ := e.Value.(*Name)
		keys = append(keys, n.key)
	}
	for key, n := range t.names {
		if n.absent == nil && n.persisted != (mark{}) {
			keys = append(keys, key)
		}
	}
	slices.Sort(keys[t.absent.Len():])
	return t.encode(keys)
}

// Essentials forgets all but the names that left last, so that many of those do
// not keep acknowledgements from being saved while there is no ledger.
func (t *Table) Essentials() (chunks [][]byte) {
	t.Forget(essentialNames, math.MaxInt64, time.Time{})
	return t.Snapshot()
}

// Saved says that the last save to start is durable.
func (t *Table) Saved() {
	maps.DeleteFunc(t.changed, func(_ string, in uint64) bool { return in < t.next })
	if t.wholeIn < t.next {
		t.wholeIn, t.covered = 0, t.covering
	}
}

// encode puts the position last, so that a save which a crash cuts short claims none.
func (t *Table) encode(keys []string) (chunks [][]byte) {
	t.next++
	t.covering = t.end
	for len(chunks) == 0 || len(keys) > 0 {
		var saved deduppb.Marks
		for ; len(keys) > 0 && len(saved.Marks) < marksPerChunk; keys = keys[1:] {
			saved.Marks = append(saved.Marks, t.record(keys[0]))
		}
		if len(keys) == 0 && t.on {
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

func (t *Table) record(key string) *deduppb.Mark {
	record := &deduppb.Mark{Name: []byte(key)}
	n := t.names[key]
	if n == nil {
		return record
	}
	if n.persisted.set {
		record.Sequence = &n.persisted.sequence
	}
	if u := n.persisted.unfinished; u != (unfinished{}) {
		record.Unfinished = &deduppb.Unfinished{Sequence: u.sequence, Checksum: u.checksum, Chunks: u.chunks}
	}
	return record
}
