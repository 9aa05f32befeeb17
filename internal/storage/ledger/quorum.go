package ledger

import (
	"fmt"
	"math/bits"
)

// MaxEnsemble is the most bookies that a ledger can be striped over.
const MaxEnsemble = 64

// Quorums says how a ledger is replicated: it is striped over Ensemble bookies,
// and each entry is sent to Write of them and confirmed once Ack have it.
type Quorums struct{ Ensemble, Write, Ack int }

func (q Quorums) String() string { return fmt.Sprintf("%d/%d/%d", q.Ensemble, q.Write, q.Ack) }

// Validate requires Ensemble ≥ Write ≥ Ack ≥ (Write+1)/2, and says why.
func (q Quorums) Validate() error {
	var why string
	switch {
	case min(q.Ensemble, q.Write, q.Ack) < 1:
		why = "the ensemble size, write quorum and ack quorum must each be at least 1"
	case q.Ensemble > MaxEnsemble:
		why = fmt.Sprintf("the ensemble size must be at most %d", MaxEnsemble)
	case q.Write > q.Ensemble:
		why = "the write quorum must not exceed the ensemble size, since each copy needs its own bookie"
	case q.Ack > q.Write:
		why = "the ack quorum must not exceed the write quorum, since only a bookie that is sent an entry can acknowledge it"
	case q.Ack < (q.Write+1)/2:
		why = fmt.Sprintf("the ack quorum must be at least %d, half the write quorum, "+
			"or recovery would need answers from %d of an entry's %d bookies", (q.Write+1)/2, q.veto(), q.Write)
	default:
		return nil
	}
	return fmt.Errorf("quorums %v: %s", q, why)
}

// Below reports whether q keeps fewer copies of an entry than other.
func (q Quorums) Below(other Quorums) bool { return q.Write < other.Write }

// atLeast returns the higher of each number, which is valid if both quorums are.
func (q Quorums) atLeast(other Quorums) Quorums {
	return Quorums{max(q.Ensemble, other.Ensemble), max(q.Write, other.Write), max(q.Ack, other.Ack)}
}

// Within returns the most of q that some bookies allow.
func (q Quorums) Within(bookies int) Quorums {
	return Quorums{min(q.Ensemble, bookies), min(q.Write, bookies), min(q.Ack, bookies)}
}

// veto is how many members of a write set leave the rest short of an ack quorum.
func (q Quorums) veto() int { return q.Write - q.Ack + 1 }

// position returns the place in the ensemble of an entry's i-th copy.
func (q Quorums) position(entry int64, i int) int {
	return (int(entry%int64(q.Ensemble)) + i) % q.Ensemble
}

// writeSet returns the positions that store an entry.
func (q Quorums) writeSet(entry int64) positions {
	run, shift := firstPositions(q.Write), q.position(entry, 0)
	return (run<<shift | run>>(q.Ensemble-shift)) & q.everyone()
}

func (q Quorums) everyone() positions { return firstPositions(q.Ensemble) }

// vetoesAll reports whether no entry at all can reach an ack quorum without p.
func (q Quorums) vetoesAll(p positions) bool {
	for entry := range int64(q.Ensemble) {
		if (q.writeSet(entry) & p).count() < q.veto() {
			return false
		}
	}
	return true
}

// positions is a set of places in an ensemble, so a repeated answer counts once.
type positions uint64

func firstPositions(n int) positions { return ^positions(0) >> (MaxEnsemble - n) }

func (p positions) has(i int) bool { return p>>i&1 != 0 }
func (p *positions) add(i int)     { *p |= 1 << i }
func (p positions) count() int     { return bits.OnesCount64(uint64(p)) }
