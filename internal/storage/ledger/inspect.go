package ledger

import (
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/RoaringBitmap/roaring/v2/roaring64"

	"geminga/internal/base/meta"
	"geminga/internal/base/wire/bookiewire"
	"geminga/internal/storage/ledger/ledgerpb"
)

// This file looks at ledgers without fencing them or changing a record.

// Index is the ledgers' records in one listing of the store. It does no I/O.
type Index struct {
	// Records are by id, and are decoded only when they are used.
	Records map[int64]meta.KV
	// Doomed ledgers have an intent to delete them, and Probes belong to health checks.
	Doomed, Probes map[int64]bool
	// Ledgers below RestoredBelow may have stale records.
	RestoredBelow int64
}

// IndexPrefix covers every key that an Index takes.
const IndexPrefix = "ledger"

// NewIndex returns an empty index.
func NewIndex() *Index {
	return &Index{Records: map[int64]meta.KV{}, Doomed: map[int64]bool{}, Probes: map[int64]bool{}}
}

// Add takes a key under IndexPrefix, and fails only for that key.
func (x *Index) Add(kv meta.KV) (err error) {
	var id int64
	switch prefix := kv.Key[:max(len(kv.Key)-16, 0)]; {
	case kv.Key == counterKey:
		var stored ledgerpb.Counter
		err = meta.Decode(kv, &stored)
		x.RestoredBelow = stored.GetRestoredBelow()
	case prefix == intentPrefix:
		id, err = ledgerOfKey(prefix, kv.Key)
		x.Doomed[id] = err == nil
	case prefix == probePrefix:
		id, err = ledgerOfKey(prefix, kv.Key)
		x.Probes[id] = err == nil
	case strings.HasPrefix(kv.Key, recordPrefix):
		if id, err = ledgerOfKey(recordPrefix, kv.Key); err == nil {
			x.Records[id] = kv
		}
	}
	return err
}

// Reindex reads the records of some ledgers as they are now.
func (c *Client) Reindex(ctx context.Context, old *Index, ids []int64) (*Index, error) {
	x := NewIndex()
	x.RestoredBelow = old.RestoredBelow
	for _, id := range ids {
		for _, key := range []string{intentKey(id), recordKey(id)} {
			kv, err := c.store.Get(ctx, key)
			if err == nil && kv.Exists() {
				err = x.Add(kv)
			}
			if err != nil {
				return nil, err
			}
		}
	}
	return x, nil
}

// Stored is a ledger's record.
type Stored struct {
	ID  int64
	rec record
}

// Get returns a ledger's record, ErrNotFound or meta.ErrBadRecord.
func (x *Index) Get(id int64) (Stored, error) {
	kv, ok := x.Records[id]
	if !ok {
		return Stored{ID: id}, ErrNotFound
	}
	rec, err := decodeRecord(kv)
	return Stored{id, rec}, err
}

// Owner returns what the ledger was created for.
func (s Stored) Owner() string { return s.rec.owner }

// Quorums returns how it is replicated.
func (s Stored) Quorums() Quorums { return s.rec.quorums }

// Entries returns the length of a closed ledger.
func (s Stored) Entries() (entries int64, closed bool) {
	return s.rec.end.LastEntry + 1, s.rec.state == stateClosed
}

// EndForced is as for a Ledger.
func (s Stored) EndForced() bool { return s.rec.endForced }

// Guard holds while the record is as it was read.
func (s Stored) Guard() meta.Cond { return meta.Unchanged(recordKey(s.ID), s.rec.revision) }

// RequestAudit returns the write that has the auditor look at the ledger.
func (s Stored) RequestAudit() meta.Op { return auditOp(s.ID) }

// Copies is what a ledger's bookies hold of its confirmed entries.
type Copies struct {
	// No recovery can end the ledger before Kept entries, or after Reach.
	Kept, Reach int64
	// Lost entries have no copy, Weak ones fewer than the ack quorum, and Short ones
	// fewer than the write quorum. Each count includes the one before.
	Lost, Weak, Short int64
	// FirstShort tells a copy that is missing from one that is on its way.
	FirstShort int64
	// Silent bookies did not answer, and are assumed to hold all that they should.
	Silent []bookiewire.BookieID
	// Stray means that a bookie is outside the ledger's groups.
	Stray bool
}

// Count asks the bookies what they hold. It fails only if ctx ends.
func (c *Client) Count(ctx context.Context, s Stored) (Copies, error) {
	const everything = 1 << 62
	kept := s.rec.confirmed() + 1
	copies := Copies{Kept: kept, Reach: kept, Stray: c.Strays(s.rec.affinity, s.rec.bookies()...)}
	for index, frag := range s.rec.fragments {
		gone := c.where(frag.ensemble, Condition.gone)
		_, err := c.survey(ctx, s.ID, s.rec, index, everything, func(found census) error {
			assumed := found.silent() &^ gone
			for position, id := range frag.ensemble {
				if assumed.has(position) && !slices.Contains(copies.Silent, id) {
					copies.Silent = append(copies.Silent, id)
				}
			}
			levels := found.levels(assumed)
			copies.tally(found, levels, s.rec.accepted)
			if !s.rec.settled(index) {
				copies.Kept = max(copies.Kept, found.confirmed+1)
				for assumed == 0 && levels[s.rec.quorums.Ack-1].Contains(uint64(copies.Kept)) {
					copies.Kept++
				}
				copies.Reach = max(copies.Reach, copies.Kept, found.highest+1)
			}
			return nil
		})
		if err != nil {
			return Copies{}, err
		}
	}
	if s.rec.offloaded() {
		copies.Lost = 0
	}
	return copies, nil
}

// levels returns, at index n, the entries that have more than n copies.
func (c census) levels(assumed positions) []*roaring64.Bitmap {
	levels := make([]*roaring64.Bitmap, c.quorums.Write)
	for n := range levels {
		levels[n] = roaring64.New()
	}
	for position, held := range c.held {
		owed := c.owed(position)
		if held != nil {
			owed.And(held)
		} else if !assumed.has(position) {
			continue
		}
		for n := len(levels) - 1; n > 0; n-- {
			levels[n].Or(roaring64.And(levels[n-1], owed))
		}
		levels[0].Or(owed)
	}
	return levels
}

func (c *Copies) tally(found census, levels []*roaring64.Bitmap, accepted []run) {
	short := span{found.span.first, min(found.span.last, found.confirmed)}.bitmap()
	if short.AndNot(levels[len(levels)-1]); short.IsEmpty() {
		return
	}
	if short.AndNot(entriesOf(accepted, found.span)); c.Short == 0 && !short.IsEmpty() {
		c.FirstShort = int64(short.Minimum())
	}
	c.Short += int64(short.GetCardinality())
	c.Weak += int64(roaring64.AndNot(short, levels[found.quorums.Ack-1]).GetCardinality())
	c.Lost += int64(roaring64.AndNot(short, levels[0]).GetCardinality())
}

// Skim visits the payloads of the entries that are sure to be kept, and calls
// skipped in place of those whose loss was accepted. It never disturbs the writer.
func (c *Client) Skim(ctx context.Context, s Stored, copies Copies, visit func([]byte) error, skipped func()) error {
	const readBytes = 1 << 20
	l := c.handle(s.ID, s.rec)
	l.confirmed.Store(copies.Kept - 1)
	for next := int64(0); next < copies.Kept; {
		entries, err := l.Read(ctx, next, copies.Kept-1, readBytes)
		if lost, ok := errors.AsType[*LostError](err); ok {
			skipped()
			next = min(lost.Through, copies.Kept-1) + 1
			continue
		}
		if err != nil {
			return err
		}
		for _, e := range entries {
			if err := visit(e.Payload); err != nil {
				return err
			}
		}
		next += int64(len(entries))
	}
	if s.rec.endForced {
		skipped()
	}
	return nil
}
