package ledger

import (
	"errors"
	"fmt"
	"slices"

	"geminga/internal/base/wire/bookiewire"
)

// pipeline follows entries from sending to confirmation, in order, whatever the
// order of the bookies' answers.
type pipeline struct {
	quorums   Quorums
	confirmed End
	// The batches with unconfirmed entries, linked from oldest to newest. The
	// sender bounds them.
	oldest, newest *batch
}

// batch is consecutive entries that travel together: each bookie gets its share
// in one add, and answers for all of it.
type batch struct {
	unconfirmed    []bookiewire.Entry
	stored, failed positions
	next           *batch
}

// push starts following entries, which come straight after the last ones pushed.
func (p *pipeline) push(entries []bookiewire.Entry) *batch {
	b := &batch{unconfirmed: entries}
	if p.idle() {
		p.oldest = b
	} else {
		p.newest.next = b
	}
	p.newest = b
	return b
}

func (p *pipeline) idle() bool { return p.oldest == nil }

// answer takes a bookie's answer to its share of a batch. An error is final.
func (p *pipeline) answer(b *batch, position int, err error) error {
	if err == nil {
		b.stored.add(position)
		p.advance()
		return nil
	}
	// One fence proves that a recoverer is at work, even if a quorum remains.
	if errors.Is(err, bookiewire.ErrFenced) {
		return err
	}
	b.failed.add(position)
	// Write sets repeat after one lap of the ensemble.
	for _, e := range b.unconfirmed[:min(len(b.unconfirmed), p.quorums.Ensemble)] {
		if (p.quorums.writeSet(e.ID) & b.failed).count() >= p.quorums.veto() {
			return fmt.Errorf("entry %d cannot reach an ack quorum of %d: %w", e.ID, p.quorums.Ack, err)
		}
	}
	return nil
}

func (p *pipeline) advance() {
	for !p.idle() {
		b := p.oldest
		n := p.withQuorum(b)
		if n > 0 {
			p.confirmed = endAt(&b.unconfirmed[n-1])
		}
		if n < len(b.unconfirmed) {
			b.unconfirmed = b.unconfirmed[n:]
			return
		}
		// A slow bookie still points to b, and must not pin more through it.
		p.oldest, b.next, b.unconfirmed = b.next, nil, nil
	}
	p.newest = nil
}

// withQuorum counts a batch's leading entries that an ack quorum has stored.
func (p *pipeline) withQuorum(b *batch) int {
	for i := range min(len(b.unconfirmed), p.quorums.Ensemble) {
		if (p.quorums.writeSet(b.unconfirmed[i].ID) & b.stored).count() < p.quorums.Ack {
			return i
		}
	}
	return len(b.unconfirmed)
}

// share returns those of some consecutive entries that a position stores.
func (q Quorums) share(entries []bookiewire.Entry, position int) []bookiewire.Entry {
	if q.Write == q.Ensemble {
		return slices.Clip(entries)
	}
	var share []bookiewire.Entry
	for _, e := range entries {
		if !q.writeSet(e.ID).has(position) {
			continue
		}
		if share == nil {
			laps := (len(entries) + q.Ensemble - 1) / q.Ensemble
			share = make([]bookiewire.Entry, 0, min(len(entries), laps*q.Write))
		}
		share = append(share, e)
	}
	return share
}
