package ledger

import (
	"iter"
	"slices"

	"geminga/internal/base/wire/bookiewire"
)

// pipeline follows entries from sending to confirmation, in order, whatever the
// order of the bookies' answers.
type pipeline struct {
	quorums   Quorums
	confirmed End
	// changing holds the positions whose change of bookie may be recorded or not.
	// Each counts only when both its bookies have an entry, so what is confirmed
	// meanwhile can be found, and fenced, under either record.
	changing positions
	// The batches with unconfirmed entries, linked from oldest to newest. The
	// sender bounds them.
	oldest, newest *batch
}

// batch is consecutive entries that travel together: each bookie gets its share
// in one add, and answers for all of it.
type batch struct {
	unconfirmed      []bookiewire.Entry
	seated, incoming answers
	next             *batch
}

// answers is what the bookies of one ensemble last said of a batch.
type answers struct{ stored, failed positions }

func (a *answers) note(position int, err error) {
	if err == nil {
		a.stored.add(position)
	} else {
		a.failed.add(position)
	}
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

func (p *pipeline) pending() iter.Seq[*batch] {
	return func(yield func(*batch) bool) {
		for b := p.oldest; b != nil; b = b.next {
			if !yield(b) {
				return
			}
		}
	}
}

// finishChange seats the incoming bookies. What those before them stored counts
// no more, since the record will not lead a reader there.
func (p *pipeline) finishChange() {
	for b := range p.pending() {
		b.seated.stored = b.seated.stored&^p.changing | b.incoming.stored
		b.seated.failed = b.seated.failed&^p.changing | b.incoming.failed
		b.incoming = answers{}
	}
	p.changing = 0
}

// advance confirms what the answers so far allow.
func (p *pipeline) advance() {
	for !p.idle() {
		b := p.oldest
		n := p.withQuorum(b, b.seated.stored&(b.incoming.stored|^p.changing))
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

// blocked reports whether a batch needs a bookie that has failed it.
func (p *pipeline) blocked(b *batch) bool {
	return p.withQuorum(b, ^(b.seated.failed|b.incoming.failed)) < len(b.unconfirmed)
}

// withQuorum counts a batch's leading entries that have an ack quorum among some positions.
func (p *pipeline) withQuorum(b *batch, among positions) int {
	// Write sets repeat after one lap of the ensemble.
	for i := range min(len(b.unconfirmed), p.quorums.Ensemble) {
		if (p.quorums.writeSet(b.unconfirmed[i].ID) & among).count() < p.quorums.Ack {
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
