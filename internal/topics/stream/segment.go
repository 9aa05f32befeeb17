package stream

import (
	"sort"
	"time"

	"geminga/internal/base/entry"
	"geminga/internal/base/meta"
	"geminga/internal/storage/ledger"
	"geminga/internal/topics/stream/streampb"
)

// mark is a point between two entries: all that the next entry depends on.
type mark struct {
	ordinal, index           int64
	brokerTime, producerTime int64
}

// after returns the mark that follows a stamped entry with the given ordinal.
func after(ordinal int64, e entry.Entry) mark {
	return mark{ordinal + 1, e.Index() + int64(e.Messages()), e.BrokerTime(), e.ProducerTime()}
}

func (m mark) record() *streampb.Mark {
	return &streampb.Mark{Ordinal: m.ordinal, Index: m.index, BrokerTime: m.brokerTime, ProducerTime: m.producerTime}
}

func markOf(m *streampb.Mark) mark {
	return mark{m.GetOrdinal(), m.GetIndex(), m.GetBrokerTime(), m.GetProducerTime()}
}

// segment is the confirmed entries of one ledger.
type segment struct {
	ledger *ledger.Ledger
	// named is the ledger that its entries' ids name: its own, unless they came from a backup.
	named int64
	// ledgerEnd is set once it is sealed. After a loss the segment may be longer.
	ledgerEnd     ledger.End
	epoch         int32
	start, end    mark
	bytes         int64
	lastBatchSize int
	recorded      bool // Its extent is final and in the metadata store.
	continued     bool // It was recovered, and the next segment starts where it ends.
	lossLogged    bool
}

func (g *segment) entries() int64 { return g.end.ordinal - g.start.ordinal }

// extend notes that e is the segment's last entry, and has the given ordinal.
func (g *segment) extend(ordinal int64, e entry.Entry) {
	g.end, g.lastBatchSize = after(ordinal, e), batchSize(e)
}

// batchSize is 0 for an entry that is no batch.
func batchSize(e entry.Entry) int {
	if e.Is(entry.Batch) {
		return e.Messages()
	}
	return 0
}

func encodeSegment(epoch int32, extent *streampb.Extent) []byte {
	return meta.Encode(&streampb.Segment{
		Epoch: epoch, Extent: extent, Place: &streampb.Segment_Ledger{Ledger: &streampb.InLedger{}},
	})
}

func encodeRestored(epoch int32, extent *streampb.Extent, named int64) []byte {
	return meta.Encode(&streampb.Segment{
		Epoch: epoch, Extent: extent, Place: &streampb.Segment_Restored{Restored: &streampb.Restored{IdLedger: named}},
	})
}

func (g *segment) closedRecord() []byte {
	extent := &streampb.Extent{
		Start: g.start.record(), End: g.end.record(),
		Bytes: g.bytes, LastBatchSize: int32(g.lastBatchSize),
	}
	if g.named != g.ledger.ID() {
		return encodeRestored(g.epoch, extent, g.named)
	}
	return encodeSegment(g.epoch, extent)
}

// segmentOf returns the segment that holds an entry from First up to End.
func (s *Stream) segmentOf(ordinal int64) *segment {
	if last := s.segments[len(s.segments)-1]; ordinal >= last.start.ordinal {
		return last
	}
	return s.segments[sort.Search(len(s.segments), func(i int) bool { return s.segments[i].end.ordinal > ordinal })]
}

// segmentsFrom returns the segments from the one that holds an ordinal or follows it.
func (s *Stream) segmentsFrom(ordinal int64) []*segment {
	return s.segments[sort.Search(len(s.segments), func(i int) bool { return s.segments[i].end.ordinal > ordinal }):]
}

// ID returns the id of an entry from First up to End.
func (s *Stream) ID(ordinal int64) entry.ID {
	if s.Volatile() {
		return entry.ID{Ledger: s.volatile.ledger, Entry: ordinal}
	}
	return s.segmentOf(ordinal).idOf(ordinal)
}

func (g *segment) idOf(ordinal int64) entry.ID {
	return entry.ID{Ledger: g.named, Entry: ordinal - g.start.ordinal}
}

// Find returns the first entry with the id or a higher one, or End if there is
// none, and reports whether it has that very id.
func (s *Stream) Find(id entry.ID) (ordinal int64, exact bool) {
	i := sort.Search(len(s.segments), func(i int) bool { return s.segments[i].named >= id.Ledger })
	if i == len(s.segments) {
		return s.End(), false
	}
	switch g := s.segments[i]; {
	case g.named > id.Ledger || id.Entry < 0:
		return g.start.ordinal, false
	case id.Entry >= g.entries():
		return g.end.ordinal, false
	default:
		return g.start.ordinal + id.Entry, true
	}
}

// Before returns the position just before an ordinal from First through End,
// as Pulsar shows it: the id of the previous entry if that is still there, and
// otherwise entry -1 of the first ledger.
func (s *Stream) Before(ordinal int64) entry.ID {
	switch {
	case ordinal > s.First():
		return s.ID(ordinal - 1)
	case len(s.segments) > 0:
		return entry.ID{Ledger: s.segments[0].named, Entry: -1}
	default:
		return entry.Earliest
	}
}

// At returns the id of the entry at an ordinal or, if there is none there, an
// id for which Find gives the next entry that there is or will be.
func (s *Stream) At(ordinal int64) entry.ID {
	if ordinal >= s.First() && ordinal < s.End() {
		return s.ID(ordinal)
	}
	if len(s.segments) == 0 && s.End() > 0 && !s.Volatile() {
		return entry.ID{Ledger: s.lastGone + 1} // Above those of entries that compaction has kept.
	}
	id := s.Before(ordinal)
	id.Entry++
	return id
}

// Segment describes one ledger of a stream.
type Segment struct {
	// Ledger is the one that its message ids name, and Holder the one that has its
	// entries. They differ if it came from a backup.
	Ledger, Holder int64
	Entries, Bytes int64
	// LastTime is when its newest entry arrived. It is zero if there is none.
	LastTime time.Time
	// Open is set on the one being written.
	Open bool
}

// Segments describes the stream, oldest first.
func (s *Stream) Segments() []Segment {
	all := make([]Segment, len(s.segments))
	for i, g := range s.segments {
		all[i] = Segment{
			Ledger: g.named, Holder: g.ledger.ID(), Entries: g.entries(),
			Bytes: g.bytes, Open: s.head != nil && s.head.segment == g,
		}
		if g.entries() > 0 {
			all[i].LastTime = time.UnixMilli(g.end.brokerTime)
		}
	}
	return all
}

// BytesFrom estimates the size of the entries from an ordinal on, taking those
// of one segment to be equal in size.
func (s *Stream) BytesFrom(ordinal int64) (bytes int64) {
	for _, g := range s.segmentsFrom(ordinal) {
		if n := g.end.ordinal - max(ordinal, g.start.ordinal); n > 0 {
			bytes += int64(float64(g.bytes) * float64(n) / float64(g.entries()))
		}
	}
	return bytes
}
