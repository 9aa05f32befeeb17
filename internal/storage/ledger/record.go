package ledger

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"unicode/utf8"

	"geminga/internal/base/meta"
	"geminga/internal/base/wire/bookiewire"
	"geminga/internal/storage/ledger/ledgerpb"
)

// End is where a ledger stops.
type End struct {
	// LastEntry is -1 for an empty ledger.
	LastEntry int64
	// Length is the total of the payloads, in bytes.
	Length int64
}

func emptyEnd() End { return End{LastEntry: bookiewire.NoEntry} }

func endAt(e *bookiewire.Entry) End { return End{LastEntry: e.ID, Length: e.Length} }

const (
	stateOpen       = ledgerpb.State_STATE_OPEN
	stateInRecovery = ledgerpb.State_STATE_IN_RECOVERY
	stateClosed     = ledgerpb.State_STATE_CLOSED
)

// record is a ledger's metadata. Copies share fragments, which nobody edits.
type record struct {
	quorums   Quorums // They may be raised once it is closed.
	state     ledgerpb.State
	end       End // If closed.
	endForced bool
	fragments []fragment // None once it is released.
	owner     string
	affinity  Affinity
	// accepted is the entries whose loss an operator has accepted.
	accepted []run
	// object is its verified copy in a store, and attempt the one upload that may
	// yet become that. Either may be nil.
	object, attempt *object
	// stores are the locations that may hold anything of it.
	stores []string
	// revision is that of the stored copy, or zero if it is not known.
	revision meta.Revision
}

// fragment names the ensemble for the entries from first to the next fragment.
type fragment struct {
	first    int64
	ensemble []bookiewire.BookieID
}

func newRecord(q Quorums, ensemble []bookiewire.BookieID, owner string) record {
	return record{quorums: q, state: stateOpen, fragments: []fragment{{ensemble: ensemble}}, owner: owner}
}

// lastFragment has no bookies once the ledger is released.
func (r record) lastFragment() fragment {
	if len(r.fragments) == 0 {
		return fragment{}
	}
	return r.fragments[len(r.fragments)-1]
}

// vacancy is for a place in one of the ledger's ensembles, as repair would fill it.
func (r record) vacancy(id int64, ensemble []bookiewire.BookieID) Vacancy {
	return Vacancy{Ledger: id, Quorums: r.quorums, Ensemble: ensemble, Affinity: r.affinity, Recovery: true}
}

// fragmentOf returns an entry's fragment, and the last entry that it can hold.
func (r record) fragmentOf(entry int64) (f fragment, last int64) {
	i, last := len(r.fragments)-1, int64(math.MaxInt64)
	for ; r.fragments[i].first > entry; i-- {
		last = r.fragments[i].first - 1
	}
	return r.fragments[i], last
}

// settled reports whether a fragment's entries are all written.
func (r record) settled(index int) bool { return index < len(r.fragments)-1 || r.state == stateClosed }

// span returns a fragment's entries. It is endless until the fragment is settled.
func (r record) span(index int) span {
	s := span{first: r.fragments[index].first, last: math.MaxInt64}
	if index < len(r.fragments)-1 {
		s.last = r.fragments[index+1].first - 1
	} else if r.state == stateClosed {
		s.last = r.end.LastEntry
	}
	return s
}

// writeSet returns an entry's bookies, with the best to read from first. If
// entries are striped, that is the one with the longest run from this entry on.
// If not, it is always the same, so that its reading ahead pays.
func (r record) writeSet(entry int64) []bookiewire.BookieID {
	frag, _ := r.fragmentOf(entry)
	if r.quorums.Write == r.quorums.Ensemble {
		entry = 0
	}
	set := make([]bookiewire.BookieID, r.quorums.Write)
	for i := range set {
		set[i] = frag.ensemble[r.quorums.position(entry, len(set)-1-i)]
	}
	return set
}

// confirmed returns the last entry that the record alone shows to be confirmed.
// A fragment starts just after an entry that was.
func (r record) confirmed() int64 {
	if r.state == stateClosed {
		return r.end.LastEntry
	}
	return r.lastFragment().first - 1
}

// bookies returns each bookie that the record names, once.
func (r record) bookies() []bookiewire.BookieID {
	var ids []bookiewire.BookieID
	for _, f := range r.fragments {
		ids = append(ids, f.ensemble...)
	}
	slices.Sort(ids)
	return slices.Compact(ids)
}

func (r record) validate() error {
	if err := r.quorums.Validate(); err != nil {
		return err
	}
	switch {
	case r.state < stateOpen || r.state > stateClosed:
		return fmt.Errorf("state %d is unknown", r.state)
	case r.end.LastEntry < bookiewire.NoEntry || r.end.Length < 0:
		return fmt.Errorf("the end %+v is negative", r.end)
	case !r.released() && (len(r.fragments) == 0 || r.fragments[0].first != 0):
		return errors.New("no fragment starts at entry 0")
	case slices.ContainsFunc(r.accepted, func(lost run) bool { return lost.first < 0 || lost.step < 1 || lost.step > MaxEnsemble }):
		return errors.New("an accepted loss starts or steps out of range")
	}
	for i, f := range r.fragments {
		if i > 0 && f.first <= r.fragments[i-1].first {
			return fmt.Errorf("the fragment at entry %d is out of order", f.first)
		}
		if err := validateEnsemble(f.ensemble, r.quorums.Ensemble); err != nil {
			return err
		}
	}
	return r.validateObjects()
}

// validateEnsemble refuses a repeated bookie, whose one copy would count as two.
func validateEnsemble(ensemble []bookiewire.BookieID, size int) error {
	if len(ensemble) != size {
		return fmt.Errorf("the ensemble %q should have %d bookies", ensemble, size)
	}
	for i, id := range ensemble {
		if err := validateBookieID(id); err != nil {
			return err
		}
		if slices.Contains(ensemble[:i], id) {
			return fmt.Errorf("the ensemble %q names bookie %q twice", ensemble, id)
		}
	}
	return nil
}

func validateBookieID(id bookiewire.BookieID) error {
	if id == "" || !utf8.ValidString(string(id)) {
		return fmt.Errorf("bookie id %q is empty or not UTF-8", id)
	}
	return nil
}

func (r record) encode() []byte {
	stored := &ledgerpb.Ledger{
		EnsembleSize: uint32(r.quorums.Ensemble),
		WriteQuorum:  uint32(r.quorums.Write),
		AckQuorum:    uint32(r.quorums.Ack),
		State:        r.state,
		LastEntry:    r.end.LastEntry,
		Length:       r.end.Length,
		Owner:        []byte(r.owner),
		EndForced:    r.endForced,

		PrimaryGroups: []byte(r.affinity.Primary), SecondaryGroups: []byte(r.affinity.Secondary),

		Object: r.object.encode(), Attempt: r.attempt.encode(),
	}
	for _, location := range r.stores {
		stored.Stores = append(stored.Stores, []byte(location))
	}
	for _, lost := range r.accepted {
		stored.AcceptedLoss = append(stored.AcceptedLoss, &ledgerpb.Run{First: lost.first, Last: lost.last, Step: lost.step})
	}
	for _, f := range r.fragments {
		stored.Fragments = append(stored.Fragments,
			&ledgerpb.Fragment{FirstEntry: f.first, Bookies: convertStrings[string](f.ensemble)})
	}
	return meta.Encode(stored)
}

func decodeRecord(kv meta.KV) (record, error) {
	var stored ledgerpb.Ledger
	if err := meta.Decode(kv, &stored); err != nil {
		return record{}, err
	}
	r := record{
		quorums: Quorums{int(stored.GetEnsembleSize()), int(stored.GetWriteQuorum()), int(stored.GetAckQuorum())},
		state:   stored.GetState(),
		end:     End{LastEntry: stored.GetLastEntry(), Length: stored.GetLength()},
		owner:   string(stored.GetOwner()),

		affinity:  Affinity{Primary: string(stored.GetPrimaryGroups()), Secondary: string(stored.GetSecondaryGroups())},
		endForced: stored.GetEndForced(),
		revision:  kv.Revision,

		object: decodeObject(stored.GetObject()), attempt: decodeObject(stored.GetAttempt()),
	}
	for _, location := range stored.GetStores() {
		r.stores = append(r.stores, string(location))
	}
	for _, lost := range stored.GetAcceptedLoss() {
		r.accepted = append(r.accepted, run{span{lost.GetFirst(), lost.GetLast()}, lost.GetStep()})
	}
	for _, f := range stored.GetFragments() {
		r.fragments = append(r.fragments,
			fragment{first: f.GetFirstEntry(), ensemble: convertStrings[bookiewire.BookieID](f.GetBookies())})
	}
	if err := r.validate(); err != nil {
		return record{}, fmt.Errorf("%w: %q: %w", meta.ErrBadRecord, kv.Key, err)
	}
	return r, nil
}

func convertStrings[To, From ~string](from []From) []To {
	to := make([]To, len(from))
	for i, s := range from {
		to[i] = To(s)
	}
	return to
}
