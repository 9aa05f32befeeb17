package compact

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"math/bits"
	"slices"
	"sort"

	"github.com/RoaringBitmap/roaring/v2/roaring64"

	"geminga/internal/base/entry"
	"geminga/internal/base/meta"
	"geminga/internal/storage/ledger"
	"geminga/internal/topics/compact/compactpb"
	"geminga/internal/topics/partition"
	"geminga/internal/topics/stream"
)

// Log is the outcome of one compaction. It never changes, so any goroutine may use it.
//
// Survivors that hold only tombstones for Kafka's consumers are hidden. They count
// only for Stored, and for the methods that go by index.
type Log struct {
	memory         *stream.Memory
	ledger         *ledger.Ledger // Nil if there has been none.
	horizon        int64
	stored         roaring64.Bitmap // The ordinals of the ledger's entries.
	ordinals       roaring64.Bitmap // Those that are not hidden.
	lastIndexes    roaring64.Bitmap // The index of the last message of each stored one.
	sources        []*compactpb.Source
	lastBatchIndex int
	unfinished     bool // Some chunked message lacks its end.
	ages           ages
}

// Survivor is an entry that holds the latest message of some key.
type Survivor struct {
	Ordinal int64
	Entry   entry.Entry
	// Left has a bit set for each message that is left of a batch. It is nil if all are.
	// The bit of a tombstone that is kept only for Kafka's consumers is clear.
	Left []uint64
}

func (s Survivor) hidden() bool { return s.Left != nil && slices.Max(s.Left) == 0 }

func (s Survivor) encode() []byte {
	stored := binary.BigEndian.AppendUint32(make([]byte, 0, 4+8*len(s.Left)+len(s.Entry)), uint32(len(s.Left)))
	for _, word := range s.Left {
		stored = binary.BigEndian.AppendUint64(stored, word)
	}
	return append(stored, s.Entry...)
}

func decodeSurvivor(stored []byte) (s Survivor, err error) {
	if len(stored) < 4 || int64(binary.BigEndian.Uint32(stored)) > int64(len(stored)-4)/8 {
		return s, fmt.Errorf("%w: its set of messages runs past its end", entry.ErrUnreadable)
	}
	words, rest := binary.BigEndian.Uint32(stored), stored[4:]
	for range words {
		s.Left, rest = append(s.Left, binary.BigEndian.Uint64(rest)), rest[8:]
	}
	s.Entry, err = entry.Parse(rest)
	return s, err
}

func openLog(ctx context.Context, l *ledger.Ledger, listing *compactpb.Listing, memory *stream.Memory) (*Log, error) {
	var encoded []byte
	for next, last := listing.GetSurvivors(), l.End().LastEntry; next <= last; {
		pieces, err := l.Read(ctx, next, last, stream.MaxReadBytes)
		if err != nil {
			return nil, err
		}
		for _, piece := range pieces {
			encoded = append(encoded, piece.Payload...)
		}
		next += int64(len(pieces))
	}
	log, err := decodeIndex(encoded, listing)
	if err != nil {
		return nil, err
	}
	log.ledger, log.memory = l, memory
	return log, nil
}

func (l *Log) encodeIndex() (_ []byte, err error) {
	l.ordinals.RunOptimize()
	index := &compactpb.Index{
		Sources: l.sources, LastBatchIndex: int32(l.lastBatchIndex), Unfinished: l.unfinished,
		FirstTombstone: l.ages.firstTombstone, Passes: l.ages.passes, OldestTime: l.ages.oldestTime, BytesAfterOldest: l.ages.bytesAfterOldest,
	}
	err = errors.Join(encodeSet(&index.Ordinals, &l.stored), encodeSet(&index.LastIndexes, &l.lastIndexes),
		encodeSet(&index.Hidden, roaring64.AndNot(&l.stored, &l.ordinals)))
	return meta.Encode(index), err
}

func encodeSet(dst *[]byte, set *roaring64.Bitmap) (err error) {
	set.RunOptimize()
	*dst, err = set.ToBytes()
	return err
}

// decodeSet takes an absent set for an empty one.
func decodeSet(set *roaring64.Bitmap, encoded []byte) error {
	if len(encoded) == 0 {
		return nil
	}
	return cmp.Or(set.UnmarshalBinary(encoded), set.Validate())
}

func decodeIndex(encoded []byte, listing *compactpb.Listing) (*Log, error) {
	var index compactpb.Index
	if err := meta.Decode(meta.KV{Key: "the index", Value: encoded}, &index); err != nil {
		return nil, err
	}
	l := &Log{
		horizon: listing.GetHorizon(), sources: index.GetSources(), lastBatchIndex: int(index.GetLastBatchIndex()), unfinished: index.GetUnfinished(),
		ages: ages{index.FirstTombstone, index.GetPasses(), index.GetOldestTime(), index.GetBytesAfterOldest()},
	}
	var hidden roaring64.Bitmap
	err := cmp.Or(decodeSet(&l.stored, index.GetOrdinals()), decodeSet(&hidden, index.GetHidden()), decodeSet(&l.lastIndexes, index.GetLastIndexes()))
	if err != nil || l.Stored() != listing.GetSurvivors() || !l.ordered() {
		return nil, errors.Join(fmt.Errorf("%w: the index does not fit its listing", meta.ErrBadRecord), err)
	}
	l.ordinals = *roaring64.AndNot(&l.stored, &hidden)
	return l, nil
}

// ordered reports whether every survivor lies below the horizon, and has an id
// above those before it.
func (l *Log) ordered() bool {
	before := &compactpb.Source{Ledger: -1, Start: -1}
	for _, source := range l.sources {
		if source.GetLedger() <= before.GetLedger() || source.GetStart() <= before.GetStart() || source.GetStart() >= l.horizon {
			return false
		}
		before = source
	}
	if l.stored.IsEmpty() {
		return l.horizon >= 0
	}
	return len(l.sources) > 0 && l.stored.Maximum() < uint64(l.horizon) && l.sources[0].GetStart() <= int64(l.stored.Minimum())
}

// Exists reports whether there has been a compaction.
func (l *Log) Exists() bool { return l.ledger != nil }

// Horizon is the first entry that is not compacted.
func (l *Log) Horizon() int64 { return l.horizon }

// Entries counts the survivors.
func (l *Log) Entries() int64 { return int64(l.ordinals.GetCardinality()) }

// Stored counts the hidden ones too.
func (l *Log) Stored() int64 { return int64(l.stored.GetCardinality()) }

// Ledger returns the id and size of the ledger, or -1 and 0.
func (l *Log) Ledger() (id, bytes int64) {
	if l.ledger == nil {
		return -1, 0
	}
	return l.ledger.ID(), l.ledger.End().Length
}

// rank counts the survivors below an ordinal.
func (l *Log) rank(ordinal int64) int64 { return countBelow(&l.ordinals, ordinal) }

func countBelow(set *roaring64.Bitmap, ordinal int64) int64 {
	if ordinal <= 0 {
		return 0
	}
	return int64(set.Rank(uint64(ordinal - 1)))
}

// nth returns the ordinal of a survivor, or the horizon past the last.
func (l *Log) nth(rank int64) int64 { return l.nthOf(&l.ordinals, rank) }

func (l *Log) nthOf(set *roaring64.Bitmap, rank int64) int64 {
	ordinal, err := set.Select(uint64(rank))
	if err != nil {
		return l.horizon
	}
	return int64(ordinal)
}

// Next returns the first survivor at or after an ordinal, or else the horizon.
func (l *Log) Next(ordinal int64) int64 { return l.nth(l.rank(ordinal)) }

// ID returns the id of a survivor.
func (l *Log) ID(ordinal int64) entry.ID {
	source := l.sources[sort.Search(len(l.sources), func(i int) bool { return l.sources[i].GetStart() > ordinal })-1]
	return entry.ID{Ledger: source.GetLedger(), Entry: ordinal - source.GetStart()}
}

// Before returns the id of the last survivor below an ordinal, or entry.Earliest.
func (l *Log) Before(ordinal int64) entry.ID {
	if rank := l.rank(ordinal); rank > 0 {
		return l.ID(l.nth(rank - 1))
	}
	return entry.Earliest
}

// Last returns the last survivor's id, and the index in it of its last message.
func (l *Log) Last() (id entry.ID, batchIndex int) {
	if l.Entries() == 0 {
		return entry.Earliest, -1
	}
	return l.Before(l.horizon), l.lastBatchIndex
}

// Find returns the first survivor with the id or a higher one, or else the
// horizon, and reports whether it has that very id.
func (l *Log) Find(id entry.ID) (ordinal int64, exact bool) {
	i := sort.Search(len(l.sources), func(i int) bool { return l.sources[i].GetLedger() >= id.Ledger })
	if i == len(l.sources) {
		return l.horizon, false
	}
	ordinal, end := l.sources[i].GetStart(), l.horizon
	if i+1 < len(l.sources) {
		end = l.sources[i+1].GetStart()
	}
	if l.sources[i].GetLedger() == id.Ledger {
		ordinal += min(max(id.Entry, 0), end-ordinal)
	}
	if !l.ordinals.Contains(uint64(ordinal)) { // It spares acknowledgements the cost of ranking.
		ordinal = l.Next(ordinal)
	}
	return ordinal, ordinal < l.horizon && l.ID(ordinal) == id
}

// FindTime returns the first survivor that was published at or after a time in
// Unix milliseconds, or else the horizon.
func (l *Log) FindTime(ctx context.Context, millis int64) (ordinal int64, err error) {
	rank := sort.Search(int(l.Entries()), func(rank int) bool {
		var found []Survivor
		if err == nil {
			found, _, err = l.Read(ctx, l.nth(int64(rank)), 1)
		}
		return len(found) == 0 || found[0].Entry.ProducerTime() >= millis
	})
	return l.nth(int64(rank)), err
}

// Read returns up to count survivors from an ordinal on. Between that and end
// there is no other, save those whose loss was accepted.
func (l *Log) Read(ctx context.Context, from int64, count int) (survivors []Survivor, end int64, err error) {
	survivors, next, err := l.readStored(ctx, countBelow(&l.stored, l.Next(from)), count, stream.MaxReadBytes)
	if err != nil {
		return nil, 0, err
	}
	return slices.DeleteFunc(survivors, Survivor.hidden), l.Next(l.nthOf(&l.stored, next)), nil
}

// readStored reads the ledger from its entry first, and returns where to go on. It returns
// no survivor at the end, and for entries whose loss was accepted.
func (l *Log) readStored(ctx context.Context, first int64, count, maxBytes int) (survivors []Survivor, next int64, _ error) {
	if first >= l.Stored() {
		return nil, l.Stored(), nil
	}
	release, err := l.memory.Reserve(ctx)
	if err != nil {
		return nil, 0, err
	}
	defer release()
	stored, err := l.ledger.Read(ctx, first, min(first+int64(count), l.Stored())-1, maxBytes)
	if lost, ok := errors.AsType[*ledger.LostError](err); ok {
		return nil, min(lost.Through, l.Stored()-1) + 1, nil
	}
	if err != nil {
		return nil, 0, partition.Explain(err)
	}
	ordinals := l.stored.Iterator()
	ordinals.AdvanceIfNeeded(uint64(l.nthOf(&l.stored, first)))
	for _, e := range stored {
		s, err := decodeSurvivor(e.Payload)
		if err != nil {
			return nil, 0, fmt.Errorf("entry %d:%d: %w", l.ledger.ID(), e.ID, err)
		}
		s.Ordinal = int64(ordinals.Next())
		survivors = append(survivors, s)
	}
	return survivors, first + int64(len(stored)), nil
}

// scan visits hidden survivors too.
func (l *Log) scan(ctx context.Context, visit func(Survivor) error) error {
	for first := int64(0); first < l.Stored(); {
		survivors, next, err := l.readStored(ctx, first, math.MaxInt32, stream.MaxReadBytes)
		if err != nil {
			return err
		}
		for _, s := range survivors {
			if err := visit(s); err != nil {
				return err
			}
		}
		first = next
	}
	return nil
}

// add notes a survivor of a log that is being made.
func (l *Log) add(s Survivor, id entry.ID) {
	if l.stored.IsEmpty() {
		l.ages.oldestTime = s.Entry.BrokerTime()
	} else {
		l.ages.bytesAfterOldest += int64(len(s.Entry))
	}
	l.stored.Add(uint64(s.Ordinal))
	l.lastIndexes.Add(uint64(endIndex(s.Entry) - 1))
	if n := len(l.sources); n == 0 || l.sources[n-1].GetLedger() != id.Ledger {
		l.sources = append(l.sources, &compactpb.Source{Ledger: id.Ledger, Start: s.Ordinal - id.Entry})
	}
	if s.hidden() {
		return
	}
	l.ordinals.Add(uint64(s.Ordinal))
	l.lastBatchIndex = -1
	if s.Entry.Is(entry.Batch) {
		l.lastBatchIndex = s.Entry.Messages() - 1
	}
	for i, word := range slices.Backward(s.Left) {
		if word != 0 {
			l.lastBatchIndex = 64*i + bits.Len64(word) - 1
			break
		}
	}
}
