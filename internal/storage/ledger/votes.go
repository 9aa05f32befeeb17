package ledger

import (
	"errors"

	"geminga/internal/base/wire/bookiewire"
)

// fenceTally counts the answers to a fence.
type fenceTally struct {
	quorums        Quorums
	fenced, failed positions
	// confirmed is the last entry known to be confirmed. There may be more.
	confirmed int64
}

func (t *fenceTally) answer(position int, lac int64, err error) {
	if err != nil {
		t.failed.add(position)
		return
	}
	t.fenced.add(position)
	t.confirmed = max(t.confirmed, lac)
}

// holds reports whether the writer has lost its ack quorum in every write set.
func (t *fenceTally) holds() bool { return t.quorums.vetoesAll(t.fenced) }

// possible reports whether the answers still to come could make the fence hold.
func (t *fenceTally) possible() bool { return t.quorums.vetoesAll(t.quorums.everyone() &^ t.failed) }

// entryVote counts the members of a write set that did not supply an entry. One
// valid copy ends the vote: the entry exists.
type entryVote struct {
	quorums          Quorums
	answered, absent positions
}

func (v *entryVote) answer(position int, err error) {
	v.answered.add(position)
	if errors.Is(err, bookiewire.ErrAbsent) {
		v.absent.add(position)
	}
}

// neverConfirmed reports whether so many bookies lack the entry that no ack
// quorum has it. The read fenced them, so none ever will acknowledge it.
func (v *entryVote) neverConfirmed() bool { return v.absent.count() >= v.quorums.veto() }

// complete reports whether the whole write set has answered.
func (v *entryVote) complete() bool { return v.answered.count() == v.quorums.Write }
