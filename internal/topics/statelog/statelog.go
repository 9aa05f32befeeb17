// Package statelog makes a partition's side state durable, such as its cursors.
//
// The stored state is the folded record in the metadata store, if there is
// one, followed by the listed state ledgers in order. Each new ledger opens
// with a snapshot of everything, and deltas follow. While the bookies can take
// no ledger, each write replaces the folded record instead.
//
// Invariants:
//   - Sync reports success only when every earlier change is durable.
//   - Any other change starts its write within a second (P3), if it can be stored.
//   - Older forms are dropped only when a snapshot that replaces them is durable.
//   - Writing to an open log never waits for the metadata store (P6).
//
// A Log belongs to its host's loop. Its methods only note what is wanted; Step,
// at the end of each turn, starts whatever I/O that calls for.
package statelog

import (
	"errors"
	"time"

	"geminga/internal/storage/ledger"
	"geminga/internal/topics/partition"
	"geminga/internal/topics/statelog/statepb"
)

// flushDelay is how long changes that nobody waits for gather before a write,
// unless the policies ask for longer.
const flushDelay = 100 * time.Millisecond

// failurePause is how long the log does without a ledger after one has failed.
const failurePause = 10 * time.Second

// A ledger is replaced once its deltas outweigh its snapshot and pass one of
// these, which bounds the time that loading takes.
const (
	rolloverBytes   = 4 << 20
	rolloverEntries = 20_000
)

// Key names a piece of state.
type Key struct {
	Kind statepb.Kind
	ID   uint64
}

// CursorKey names the cursor of the subscription with the given id.
func CursorKey(id uint64) Key { return Key{Kind: statepb.Kind_KIND_CURSOR, ID: id} }

// DelaysKey names the partition's index of delayed entries.
func DelaysKey() Key { return Key{Kind: statepb.Kind_KIND_DELAYS} }

// State is a piece of state that can save itself in chunks of modest size. At
// most one save is under way at a time.
type State interface {
	// Changes starts a save of what changed since the last. It may give a
	// snapshot instead, and then sets whole.
	Changes() (chunks [][]byte, whole bool)
	// Snapshot starts a save of everything, in at least one chunk.
	Snapshot() (chunks [][]byte)
	// Saved says that the last save to start is durable.
	Saved()
}

// Reducible is a State of which some or all may be lost. That part is left out
// while there is no ledger, rather than keep acknowledgements from being saved.
type Reducible interface {
	State
	// Essentials is Snapshot, for only what must be kept.
	Essentials() (chunks [][]byte)
}

func essentials(state State) [][]byte {
	if reducible, ok := state.(Reducible); ok {
		return reducible.Essentials()
	}
	return state.Snapshot()
}

// Log is one partition's state log.
type Log struct {
	host   *partition.Host
	covers func() int64

	states  map[Key]State // It and dirty are nil until first written.
	dirty   map[Key]struct{}
	waiters []func(error) // For the next write.
	due     bool          // The next write should start now.
	timer   *time.Timer   // Makes it due. Set only while there are changes.
	write   *write        // Under way.

	wanted  bool          // Keep a ledger open.
	fold    bool          // Close it, and fold the state if that is small.
	opened  chan struct{} // Nil if nobody is waiting.
	head    *head
	spare   *partition.NewLedger
	setback partition.Setback

	busy   bool    // A chore is under way.
	listed []int64 // State ledgers, oldest first.
	folded bool    // The folded record exists.
	unused []int64 // Listed ledgers that nothing durable depends on.
	// supersedes is a ledger whose snapshot is durable, while older forms remain.
	supersedes *ledger.Ledger
	durable    Form // As of the last write that completed.
}

// head is the ledger being written.
type head struct {
	log            *Log
	ledger         *ledger.Ledger
	layout         partition.Layout
	writer         *ledger.Writer
	entries, bytes int64
	snapshotBytes  int64
}

// write is a set of saves that become durable together.
type write struct {
	lastEntry int64
	opening   bool // It is the head's snapshot.
	states    []State
	waiters   []func(error)
}

// Track includes a piece of state in snapshots. It must equal its stored form,
// or be reported with Changed.
func (l *Log) Track(key Key, state State) {
	if l.states == nil {
		l.states = map[Key]State{}
	}
	l.states[key] = state
}

// Forget leaves a piece of state out of later snapshots.
func (l *Log) Forget(key Key) {
	delete(l.states, key)
	delete(l.dirty, key)
}

func (l *Log) markDirty(key Key) {
	if l.dirty == nil {
		l.dirty = map[Key]struct{}{}
	}
	l.dirty[key] = struct{}{}
}

// Changed notes that a tracked piece of state has something to save.
func (l *Log) Changed(key Key) {
	l.markDirty(key)
	if l.timer != nil || l.due {
		return
	}
	delay := flushDelay
	if rate := l.host.Policies.AckSaveRate; rate > 0 {
		delay = max(delay, time.Duration(float64(time.Second)/rate))
	}
	l.flushAfter(delay)
}

func (l *Log) flushAfter(delay time.Duration) {
	l.timer = time.AfterFunc(delay, func() { l.host.Loop.Run(l.Flush) })
}

// Flush starts the write of all changes without further delay.
func (l *Log) Flush() {
	l.stopTimer()
	l.due = len(l.dirty) > 0 || len(l.waiters) > 0
}

// Writing reports whether changes are on their way to an open ledger.
func (l *Log) Writing() bool { return l.write != nil || l.due && l.head != nil }

// Sync calls done, perhaps at once, when all changes so far are durable or the
// partition has stopped. The caller bounds how many calls are waiting.
func (l *Log) Sync(done func(error)) {
	switch {
	case len(l.dirty) > 0:
		l.waiters, l.due = append(l.waiters, done), true
	case l.write != nil:
		l.write.waiters = append(l.write.waiters, done)
	default:
		done(nil)
	}
}

// Open asks for a ledger to write to. The channel is closed once there is one,
// or the log has to do without.
func (l *Log) Open() <-chan struct{} {
	l.wanted, l.fold = true, false
	if l.opened == nil {
		l.opened = make(chan struct{})
	}
	return l.opened
}

// Release writes all changes, closes the ledger, and folds the state into the
// metadata store if it is small.
func (l *Log) Release() {
	l.wanted, l.fold = false, true
	l.Flush()
}

// Setback returns why the last ledger could not be created or written, or nil.
func (l *Log) Setback() error { return l.setback.Under(l.host.Layout()) }

// Settled reports whether later changes will be written under the present
// layout, unless the bookies have just refused that.
func (l *Log) Settled(now time.Time) bool {
	return !l.outdated() || l.spare != nil || l.setback.Stands(l.host.Layout(), now)
}

// outdated reports whether the head has another layout than the policies ask for.
func (l *Log) outdated() bool { return l.head != nil && l.head.layout != l.host.Layout() }

// Idle reports whether no ledger is open and no work is left.
func (l *Log) Idle() bool { return !l.needsLedger() && !l.busy && l.head == nil && l.spare == nil }

// Abandon fails those who wait, after the host has stopped.
func (l *Log) Abandon() {
	l.stopTimer()
	if l.write != nil {
		l.waiters = append(l.write.waiters, l.waiters...)
	}
	for _, done := range l.waiters {
		done(l.host.Err())
	}
	l.write, l.waiters = nil, nil
}

// Step starts the I/O that the log's state calls for.
func (l *Log) Step(now time.Time) {
	if l.spare != nil && l.spare.Layout != l.host.Layout() {
		l.unused, l.spare = append(l.unused, l.spare.ID()), nil
	}
	switch {
	case l.write != nil:
	case l.spare != nil:
		l.useSpare()
	case l.due && l.head != nil:
		l.writeChanges()
	}
	hindered := l.setback.Stands(l.host.Layout(), now)
	if l.opened != nil && (l.head != nil || hindered) {
		close(l.opened)
		l.opened = nil
	}
	if !l.busy {
		l.startChore(hindered)
	}
}

func (l *Log) needsLedger() bool { return l.wanted || l.due || len(l.dirty) > 0 }

// useSpare moves to a new ledger. No write is under way, so whatever part of
// the new one survives a crash follows on from the whole of the old.
func (l *Log) useSpare() {
	if l.head != nil {
		l.head.writer.Seal()
	}
	l.head = &head{log: l, ledger: l.spare.Ledger, layout: l.spare.Layout}
	l.head.writer = l.host.Writer(l.spare.Ledger, l.head)
	l.spare = nil
	sections, states := l.snapshot(State.Snapshot)
	l.start(sections, &write{opening: true, states: states})
	l.head.snapshotBytes = l.head.bytes
}

func (l *Log) snapshot(take func(State) [][]byte) (sections []*statepb.Section, states []State) {
	for _, key := range sortedKeys(l.states) {
		sections = appendSections(sections, key, take(l.states[key]), true)
		states = append(states, l.states[key])
	}
	return sections, states
}

func (l *Log) writeChanges() {
	var sections []*statepb.Section
	w := &write{}
	for _, key := range sortedKeys(l.dirty) {
		chunks, whole := l.states[key].Changes()
		sections = appendSections(sections, key, chunks, whole)
		w.states = append(w.states, l.states[key])
	}
	l.start(sections, w)
}

func (l *Log) start(sections []*statepb.Section, w *write) {
	payloads := encodeBatches(sections, l.covers())
	for _, payload := range payloads {
		l.head.entries++
		l.head.bytes += int64(len(payload))
	}
	w.lastEntry = l.head.entries - 1
	l.begin(w)
	l.head.writer.Append(payloads)
}

// begin notes that w carries every change so far.
func (l *Log) begin(w *write) {
	w.waiters = l.waiters
	l.write, l.waiters, l.due = w, nil, false
	clear(l.dirty)
	l.stopTimer()
}

// finish notes that the write under way is durable.
func (l *Log) finish() {
	w := l.write
	l.write = nil
	for _, state := range w.states {
		state.Saved()
	}
	for _, done := range w.waiters {
		done(nil)
	}
}

func (l *Log) stopTimer() {
	if l.timer != nil {
		l.timer.Stop()
		l.timer = nil
	}
}

// Confirmed completes the write under way, once all of it is durable.
func (h *head) Confirmed(through int64) {
	l := h.log
	w := l.write
	if w == nil || through < w.lastEntry {
		return
	}
	if w.opening && (l.folded || len(l.listed) > 1) {
		l.supersedes = h.ledger
	}
	// It opens with a snapshot, so it needs no other.
	l.durable = Form{Ledgers: append(l.durable.Ledgers[:0], Extent{Ledger: h.ledger.ID(), Entries: w.lastEntry + 1})}
	l.finish()
}

// Failed gives the ledger up. The next write is a snapshot, so it does not
// matter how much of the last one the bookies have.
func (h *head) Failed(err error) {
	l := h.log
	if errors.Is(err, ledger.ErrFenced) {
		l.host.Stop(err)
		return
	}
	h.writer.Seal()
	l.head = nil
	l.setback = partition.Setback{Cause: err, Layout: l.host.Layout(), Until: time.Now().Add(failurePause)}
	if w := l.write; w != nil {
		if w.opening {
			l.unused = append(l.unused, h.ledger.ID())
		}
		for key := range l.states {
			l.markDirty(key)
		}
		l.write, l.waiters, l.due = nil, append(w.waiters, l.waiters...), true
	}
}

func (h *head) full() bool {
	deltas := h.bytes - h.snapshotBytes
	return deltas > h.snapshotBytes && (deltas > rolloverBytes || h.entries > rolloverEntries)
}

// Head returns the ledger that is being written, or nil.
func (l *Log) Head() *ledger.Ledger {
	if l.head == nil {
		return nil
	}
	return l.head.ledger
}
