package ledger

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/RoaringBitmap/roaring/v2/roaring64"

	"geminga/internal/base/meta"
	"geminga/internal/base/wire/bookiewire"
	"geminga/internal/storage/ledger/ledgerpb"
)

const (
	// copyBytes is how much one read and add of a repair carry.
	copyBytes = 1 << 20
	// A read of a repair spans at most copyEntries wanted entries, and passes
	// over at most copySkip unwanted ones in a row.
	copyEntries, copySkip = 1 << 14, 64
)

// ErrNoSpare means that a repair needs a bookie outside the ledger's ensemble,
// and none is healthy and has room.
var ErrNoSpare = errors.New("no other bookie can take the copy")

// Pace waits until a repair may move some more bytes.
type Pace func(ctx context.Context, bytes int) error

// Mend fills the gaps in a ledger's copies, and moves its settled fragments off
// departing bookies. It does all that it can, and returns what is then left to
// do along with the first obstacle. It never disturbs the writer. If the ledger
// cannot be audited afterwards, the finding is nil.
func (c *Client) Mend(ctx context.Context, id int64, pace Pace) (*Finding, error) {
	m := mending{client: c, id: id, pace: pace, through: math.MaxInt64}
	err := m.run(ctx)
	var left *Finding
	f, auditErr := c.audit(ctx, id, m.through)
	if auditErr == nil && f.Lost {
		if rec, _ := c.reclaimObject(ctx, id, c.opts.DefaultStore); rec.offloaded() { // If it fails, the loss stands.
			f, auditErr = c.audit(ctx, id, m.through)
		}
	}
	if auditErr == nil && f.onlyInObject {
		// The bookies' copy cannot be made whole, so the lag protects nothing.
		_, err = c.Release(ctx, id)
		f, auditErr = c.audit(ctx, id, m.through)
	}
	if auditErr == nil {
		left = &f
	} else {
		err = auditErr
	}
	if err != nil {
		err = fmt.Errorf("repair ledger %d: %w", id, err)
	}
	return left, err
}

// ClearRepairLocks frees the locks that dead repairers left. A repair that is
// still running fails harmlessly.
func (c *Client) ClearRepairLocks(ctx context.Context) error {
	locks, _, err := c.store.List(ctx, lockPrefix)
	if err == nil && len(locks) > 0 {
		_, err = c.store.Commit(ctx, meta.Txn{Then: []meta.Op{meta.DeletePrefix(lockPrefix)}})
	}
	return err
}

// mending is one attempt to repair a ledger.
type mending struct {
	client *Client
	id     int64
	pace   Pace
	record record
	// through is how far the fragment that is being written was mended.
	through int64
}

func (m *mending) run(ctx context.Context) (err error) {
	if m.record, err = m.client.load(ctx, m.id); err != nil {
		return err
	}
	if m.record.released() {
		return m.client.reviewDamage(ctx, m.id, m.record)
	}
	for index, frag := range m.record.fragments {
		departing := m.client.where(frag.ensemble, Condition.Departing)
		refusing, fillErr := m.fill(ctx, index)
		err = cmp.Or(err, fillErr)
		// Fencing counts the bookies of the last fragment, so until the ledger
		// is closed only its writer may change them.
		if !m.record.settled(index) {
			continue
		}
		for position := range frag.ensemble {
			if (departing | refusing).has(position) {
				err = cmp.Or(m.move(ctx, index, position), err)
			}
		}
	}
	return err
}

// fill gives a fragment's bookies the entries that they lack, and returns those
// that would not take them.
func (m *mending) fill(ctx context.Context, index int) (refusing positions, err error) {
	frag := m.record.fragments[index]
	var silent positions
	last, surveyErr := m.client.survey(ctx, m.id, m.record, index, math.MaxInt64, func(found census) error {
		silent |= found.silent()
		for position, bookie := range frag.ensemble {
			if (found.silent() | refusing).has(position) {
				continue
			}
			copyErr := m.copy(ctx, frag, found, found.gaps(position), bookie)
			if errors.Is(copyErr, errRefused) {
				refusing.add(position)
			}
			err = cmp.Or(err, copyErr)
		}
		return nil
	})
	// A bookie that was silent may hold entries beyond last.
	if surveyErr == nil && silent == 0 && !m.record.settled(index) {
		m.through = last
	}
	return refusing, cmp.Or(surveyErr, err)
}

// move copies a position's entries to a new bookie, and only then records it.
func (m *mending) move(ctx context.Context, index, position int) error {
	frag := m.record.fragments[index]
	var vacant positions
	vacant.add(position)
	ensemble, changed := m.client.replace(m.record.vacancy(m.id, frag.ensemble), vacant)
	if changed == 0 {
		return m.record.affinity.blame(ErrNoSpare)
	}
	return m.locked(ctx, func(unlock meta.Txn) error {
		_, err := m.client.survey(ctx, m.id, m.record, index, math.MaxInt64, func(found census) error {
			return m.supply(ctx, frag, found, found.owed(position), ensemble[position])
		})
		if err != nil {
			return err
		}
		rec, err := m.client.update(ctx, m.id, substitute(m.record.quorums, frag.first, position, frag.ensemble[position], ensemble[position]), unlock)
		if err != nil {
			return err
		}
		if rec.quorums != m.record.quorums || rec.released() {
			return errOvertaken
		}
		m.record.fragments = slices.Clone(m.record.fragments)
		m.record.fragments[index] = rec.fragments[index]
		return nil
	})
}

var errOvertaken = errors.New("its record changed during the copy")

// locked runs work that copies to bookies which the record does not name, and
// then commits unlock with the change that names them. The lock keeps those from
// taking their copies for surplus ones. As it is a condition of the change,
// losing it cannot go unnoticed.
func (m *mending) locked(ctx context.Context, work func(unlock meta.Txn) error) error {
	key := ledgerKey(lockPrefix, m.id)
	taken, err := m.client.store.Commit(ctx, meta.Txn{Then: []meta.Op{meta.Put(key, meta.Encode(&ledgerpb.RepairLock{}))}})
	if err != nil {
		return err
	}
	unlock := meta.Txn{If: []meta.Cond{meta.Unchanged(key, taken)}, Then: []meta.Op{meta.Delete(key)}}
	if err = work(unlock); err != nil {
		_, _ = m.client.store.Commit(ctx, unlock) // ClearRepairLocks covers a failure.
	}
	return err
}

// supply sends a bookie all that it will be owed, but for what was given up.
func (m *mending) supply(ctx context.Context, frag fragment, found census, owed *roaring64.Bitmap, to bookiewire.BookieID) error {
	// The record must go on naming a bookie that may have the only copy.
	if unfound := roaring64.And(owed, found.unfound(m.record.accepted)); !unfound.IsEmpty() {
		return fmt.Errorf("no bookie within reach has entry %d", unfound.Minimum())
	}
	return m.copy(ctx, frag, found, roaring64.And(owed, found.available()), to)
}

var errRefused = errors.New("a bookie would not take its copy")

// copy sends a bookie some entries, which it uses up, from those who hold them.
func (m *mending) copy(ctx context.Context, frag fragment, found census, wanted *roaring64.Bitmap, to bookiewire.BookieID) error {
	for !wanted.IsEmpty() {
		entries, err := m.fetch(ctx, frag, found, nextToCopy(wanted))
		if err != nil {
			return err
		}
		if err := m.pace(ctx, payloadBytes(entries)); err != nil {
			return err
		}
		entries = slices.DeleteFunc(slices.Clone(entries), func(e bookiewire.Entry) bool { return !wanted.CheckedRemove(uint64(e.ID)) })
		if err := m.store(ctx, to, entries); err != nil {
			return fmt.Errorf("%w: bookie %s: %w", errRefused, to, err)
		}
		m.client.copiedBytes.Add(int64(payloadBytes(entries)))
	}
	return nil
}

func nextToCopy(wanted *roaring64.Bitmap) span {
	first := int64(wanted.Minimum())
	s, ids := span{first, first}, wanted.Iterator()
	for n := 0; n < copyEntries && ids.HasNext() && int64(ids.PeekNext()) <= s.last+copySkip; n++ {
		s.last = int64(ids.Next())
	}
	return s
}

func (m *mending) fetch(ctx context.Context, frag fragment, found census, s span) ([]bookiewire.Entry, error) {
	var holders []bookiewire.BookieID
	for position, held := range found.held {
		if held != nil && held.Contains(uint64(s.first)) {
			holders = append(holders, frag.ensemble[position])
		}
	}
	m.client.rank(holders, "")
	entries, _, err := m.client.readAny(ctx, holders, bookiewire.Read{Ledger: m.id, First: s.first, Last: s.last, MaxBytes: copyBytes})
	if err != nil {
		return nil, fmt.Errorf("read entry %d: %w", s.first, err)
	}
	return entries, nil
}

func (m *mending) store(ctx context.Context, to bookiewire.BookieID, entries []bookiewire.Entry) error {
	ctx, cancel := context.WithTimeout(ctx, m.client.opts.BookieTimeout)
	defer cancel()
	done := make(chan error, 1)
	m.client.add(to, bookiewire.Add{Entries: entries, Recovery: true}, func(err error) { done <- err })
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

func payloadBytes(entries []bookiewire.Entry) (n int) {
	for i := range entries {
		n += len(entries[i].Payload)
	}
	return n
}
