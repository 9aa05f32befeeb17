package ledger

import (
	"context"
	"errors"
	"fmt"
	"math"

	"geminga/internal/base/meta"
	"geminga/internal/base/wire/bookiewire"
)

// ErrNotClosed means that a ledger cannot be raised until its writer closes it, or
// someone recovers it.
var ErrNotClosed = errors.New("it is not closed")

// Raise gives a closed ledger as many copies of each entry as q has, unless it has
// that many already, and moves those that are outside its groups. It lowers none of
// its quorums, and keeps each other bookie that is not departing. The record changes in
// one write, once every copy is durable. A released ledger has no copies to raise.
//
// With too few bookies the error is ErrNoSpare, whether or not the ledger is closed.
func (c *Client) Raise(ctx context.Context, id int64, q Quorums, pace Pace) error {
	m := mending{client: c, id: id, pace: pace}
	if err := m.raise(ctx, q); err != nil {
		return fmt.Errorf("raise ledger %d to %v: %w", id, q, err)
	}
	return nil
}

func (m *mending) raise(ctx context.Context, q Quorums) (err error) {
	if err := q.Validate(); err != nil {
		return err
	}
	wanting := func(rec record) bool {
		return !rec.released() && (rec.quorums.Below(q) || m.client.Strays(rec.affinity, rec.bookies()...))
	}
	if m.record, err = m.client.loadUndeleted(ctx, m.id); err != nil || !wanting(m.record) {
		return err
	}
	q = q.atLeast(m.record.quorums)
	fragments := make([]fragment, len(m.record.fragments))
	for index, frag := range m.record.fragments {
		if fragments[index], err = m.widen(frag, q); err != nil {
			return err
		}
	}
	if m.record.state != stateClosed {
		return ErrNotClosed
	}
	return m.locked(ctx, func(unlock meta.Txn) error {
		for index, next := range fragments {
			if err := m.spread(ctx, index, q, next.ensemble); err != nil {
				return err
			}
		}
		// A newcomer may have failed or begun to depart, unseen by an auditor that
		// goes by the records.
		also := unlock.And(meta.Txn{Then: []meta.Op{auditOp(m.id)}})
		rec, err := m.client.update(ctx, m.id, raiseTo(q, fragments, m.record.revision), also)
		if err == nil && wanting(rec) {
			return errOvertaken
		}
		return err
	})
}

// widen picks a fragment's bookies under q. Those that stay keep their positions,
// where they hold the most of what they will be owed.
func (m *mending) widen(frag fragment, q Quorums) (fragment, error) {
	v := Vacancy{Ledger: m.id, Quorums: q, Ensemble: make([]bookiewire.BookieID, q.Ensemble), Affinity: m.record.affinity, Recovery: true}
	kept := firstPositions(copy(v.Ensemble, frag.ensemble)) &^ m.client.unwanted(v.Affinity, frag.ensemble)
	vacant := q.everyone() &^ kept
	ensemble, filled := m.client.replace(v, vacant)
	if filled != vacant {
		return fragment{}, v.Affinity.blame(ErrNoSpare)
	}
	return fragment{first: frag.first, ensemble: ensemble}, nil
}

// spread gives each bookie of a fragment's next ensemble what it is owed under q.
func (m *mending) spread(ctx context.Context, index int, q Quorums, ensemble []bookiewire.BookieID) error {
	frag := m.record.fragments[index]
	_, err := m.client.survey(ctx, m.id, m.record, index, math.MaxInt64, func(found census) error {
		for position, bookie := range ensemble {
			owed := q.owed(found.span, position)
			// A newcomer is sent even what it has, since a sweep that began before
			// the lock may be about to drop that.
			if position < len(frag.ensemble) && frag.ensemble[position] == bookie {
				if found.silent().has(position) {
					return fmt.Errorf("%w: bookie %s does not answer", bookiewire.ErrUnavailable, bookie)
				}
				owed.AndNot(found.held[position])
			}
			if err := m.supply(ctx, frag, found, owed, bookie); err != nil {
				return err
			}
		}
		return nil
	})
	return err
}
