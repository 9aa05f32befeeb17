package statelog

import (
	"context"
	"errors"
	"fmt"

	"geminga/internal/base/meta"
	"geminga/internal/storage/ledger"
	"geminga/internal/topics/partition"
	"geminga/internal/topics/statelog/statepb"
)

const loadReadBytes = 1 << 20

// Saved is the stored form of one piece of state.
type Saved struct {
	// Chunks are those of the last snapshot, if Whole is set, and of every
	// delta since.
	Chunks [][]byte
	Whole  bool
}

// Contents is what a state log holds.
type Contents struct {
	saved map[Key]Saved
	lost  bool
}

// Of returns one piece of state. After an accepted loss it is whole, and has
// only what was written since: what came before may have been undone.
func (c Contents) Of(key Key) Saved {
	saved := c.saved[key]
	saved.Whole = saved.Whole || c.lost
	return saved
}

// Load opens a claimed partition's state log, fencing and recovering its
// ledgers, and returns what it holds. It fails rather than return less, unless
// an operator has accepted the loss. covers gives the end of the partition's log, which each write records.
func Load(ctx context.Context, host *partition.Host, records partition.Records, covers func() int64) (*Log, Contents, error) {
	l := &Log{host: host, covers: covers}
	r := replay{saved: map[Key]Saved{}}
	if kv := records.Get(foldedKey); kv.Exists() {
		l.folded, l.durable.Folded = true, kv.Value
		if err := r.batch(kv); err != nil {
			return nil, Contents{}, err
		}
	}
	for _, kv := range records.Under(string(partition.StateLedgers)) {
		id, err := partition.LedgerID(kv.Key)
		if err != nil {
			return nil, Contents{}, err
		}
		if err := meta.Decode(kv, &statepb.Listing{}); err != nil {
			return nil, Contents{}, err
		}
		recovered, err := host.Ledgers.Recover(ctx, id)
		if err == nil {
			err = r.extent(ctx, recovered, ExtentOf(recovered), func() {
				host.Log.Warn("acknowledgements are lost, and their loss was accepted; subscriptions may get messages again", "ledger", id)
			})
		}
		if err != nil {
			return nil, Contents{}, partition.Explain(err)
		}
		l.listed, l.durable.Ledgers = append(l.listed, id), append(l.durable.Ledgers, ExtentOf(recovered))
	}
	l.fold = r.lost // What is left of a ledger need not be read again.
	return l, Contents{saved: r.saved, lost: r.lost}, nil
}

// replay gathers sections in the order written.
type replay struct {
	saved map[Key]Saved
	parts []*statepb.Section // Of the snapshot being read. Its parts are adjacent.
	lost  bool
}

// forget starts afresh after lost entries. One of them may have been a seek
// backwards, so earlier acknowledgements cannot be trusted.
func (r *replay) forget(firstLoss func()) {
	if !r.lost {
		firstLoss()
	}
	clear(r.saved)
	r.parts, r.lost = nil, true
}

func (r *replay) extent(ctx context.Context, from *ledger.Ledger, extent Extent, firstLoss func()) error {
	source := fmt.Sprintf("state ledger %d", extent.Ledger)
	for next, last := int64(0), extent.Entries-1; next <= last; {
		entries, err := from.Read(ctx, next, last, loadReadBytes)
		if lost, ok := errors.AsType[*ledger.LostError](err); ok {
			r.forget(firstLoss)
			next = min(lost.Through, last) + 1
			continue
		}
		if err != nil {
			return err
		}
		for _, e := range entries {
			if err := r.batch(meta.KV{Key: source, Value: e.Payload}); err != nil {
				return err
			}
		}
		next += int64(len(entries))
	}
	if extent.Forced {
		r.forget(firstLoss)
	}
	return nil
}

func (r *replay) batch(kv meta.KV) error {
	var batch statepb.Batch
	if err := meta.Decode(kv, &batch); err != nil {
		return err
	}
	for _, section := range batch.GetSections() {
		// Skipping it would lose it, at the next snapshot.
		if kind := section.GetKind(); kind == statepb.Kind_KIND_UNSPECIFIED || statepb.Kind_name[int32(kind)] == "" {
			return fmt.Errorf("%w: %q holds state of unknown kind %d; run a newer geminga", meta.ErrBadRecord, kv.Key, section.GetKind())
		}
		r.section(section)
	}
	return nil
}

// section ignores a snapshot unless it has all its parts. A crash may have lost
// the last ones, and an accepted loss the first.
func (r *replay) section(section *statepb.Section) {
	key := Key{Kind: section.GetKind(), ID: section.GetId()}
	if !r.continues(section) {
		r.parts = nil
	}
	if section.GetParts() == 0 {
		saved := r.saved[key]
		saved.Chunks = append(saved.Chunks, section.GetChunk())
		r.saved[key] = saved
		return
	}
	if int(section.GetPart()) != len(r.parts) {
		return
	}
	if r.parts = append(r.parts, section); len(r.parts) == int(section.GetParts()) {
		saved := Saved{Whole: true}
		for _, part := range r.parts {
			saved.Chunks = append(saved.Chunks, part.GetChunk())
		}
		r.saved[key], r.parts = saved, nil
	}
}

// continues reports whether a section is the next part of the snapshot being read.
func (r *replay) continues(next *statepb.Section) bool {
	if len(r.parts) == 0 {
		return false
	}
	first := r.parts[0]
	return next.GetKind() == first.GetKind() && next.GetId() == first.GetId() &&
		next.GetParts() == first.GetParts() && int(next.GetPart()) == len(r.parts)
}
