package stream

import (
	"fmt"

	"geminga/internal/base/entry"
	"geminga/internal/base/meta"
	"geminga/internal/topics/partition"
	"geminga/internal/topics/stream/streampb"
)

const (
	// MaxRestoredLedger is far above any id that is issued, and keeps a backup from using up the rest.
	MaxRestoredLedger = 1 << 52
	// maxRestoredCount keeps sums of a backup's ordinals, indexes and sizes from overflowing.
	maxRestoredCount = 1 << 62
)

// Arrival is a segment that comes from a backup. It checks the entries against the record.
type Arrival struct {
	// Named is the ledger that its ids name.
	Named int64
	Epoch int32

	extent          *streampb.Extent
	last            mark
	lastBatchSize   int
	survivors, size int64
}

// Arriving reads the record that a backup has for one of its ledgers.
func Arriving(ledgerID int64, record []byte) (*Arrival, error) {
	listings, err := decodeListings([]meta.KV{{Key: partition.Segments.Listing(ledgerID), Value: record}})
	if err != nil {
		return nil, err
	}
	l := listings[0]
	a := &Arrival{Named: l.named, Epoch: l.record.GetEpoch(), extent: l.record.GetExtent()}
	start, end := markOf(a.extent.GetStart()), markOf(a.extent.GetEnd())
	switch {
	case a.Named < 1 || a.Named > ledgerID || ledgerID > MaxRestoredLedger:
		return nil, fmt.Errorf("%w: ledger %d cannot hold the entries of ledger %d", meta.ErrBadRecord, ledgerID, a.Named)
	case !start.plausible() || !end.plausible() || end.ordinal <= start.ordinal || end.index < start.index ||
		a.extent.GetBytes() < 0 || a.extent.GetBytes() > maxRestoredCount || a.extent.GetLastBatchSize() < 0:
		return nil, fmt.Errorf("%w: ledger %d has no extent, or an impossible one", meta.ErrBadRecord, ledgerID)
	}
	return a, nil
}

func (m mark) plausible() bool {
	return min(m.ordinal, m.index) >= 0 && max(m.ordinal, m.index) <= maxRestoredCount
}

// Entries is the length of its extent. After an accepted loss its ledger may have fewer.
func (a *Arrival) Entries() int64 {
	return a.extent.GetEnd().GetOrdinal() - a.extent.GetStart().GetOrdinal()
}

// Placeholder returns the record that lists its new ledger until that is whole.
func (a *Arrival) Placeholder() []byte { return encodeRestored(a.Epoch, nil, a.Named) }

// Record returns the one that does so from then on.
func (a *Arrival) Record() []byte { return encodeRestored(a.Epoch, a.extent, a.Named) }

// Add checks the next entry that is not lost.
func (a *Arrival) Add(id int64, payload []byte) error {
	e, err := entry.Parse(payload)
	if err != nil {
		return err
	}
	// Only neighbours are compared, since a mark next to a loss is an estimate.
	ordinal := a.extent.GetStart().GetOrdinal() + id
	if e.Index() < a.last.index || e.Index() > maxRestoredCount || a.survivors > 0 && ordinal == a.last.ordinal && e.Index() != a.last.index {
		return fmt.Errorf("%w: its first message has the index %d, and the entry before ends at %d", entry.ErrUnreadable, e.Index(), a.last.index)
	}
	a.last, a.lastBatchSize = after(ordinal, e), batchSize(e)
	a.survivors, a.size = a.survivors+1, a.size+int64(len(e))
	return nil
}

// Check says whether the extent is that of the entries which were added.
func (a *Arrival) Check() error {
	end := markOf(a.extent.GetEnd())
	fits := a.last.ordinal < end.ordinal && a.last.index <= end.index
	if a.last.ordinal == end.ordinal {
		fits = a.last == end && a.lastBatchSize == int(a.extent.GetLastBatchSize())
	}
	if !fits || a.survivors == a.Entries() && a.size != a.extent.GetBytes() {
		return fmt.Errorf("%w: its entries are not those that its record describes", meta.ErrBadRecord)
	}
	return nil
}

// Arrived is the log that a restore is about to record.
type Arrived struct {
	First, End int64
	// LastLedger is the highest that any of its ids names, or has named.
	LastLedger int64
	Segments   []Segment
}

// CheckArrived says whether a load would take a log whose records are an Arrival's.
func CheckArrived(records partition.Records) (log Arrived, err error) {
	if log.First, log.Segments, err = Survey(records); err != nil {
		return log, err
	}
	o, _ := decodeOrigin(records) // Survey has read both.
	listings, _ := decodeListings(records.Under(string(partition.Segments)))
	end := o.mark
	if log.LastLedger = o.ledger; !end.plausible() || o.ledger < 0 || o.ledger > MaxRestoredLedger {
		return log, fmt.Errorf("%w: the log has an impossible origin", meta.ErrBadRecord)
	}
	for _, l := range listings {
		if l.named <= log.LastLedger || markOf(l.record.GetExtent().GetStart()) != end {
			return log, fmt.Errorf("%w: ledger %d does not start where the log before it ends", meta.ErrBadRecord, l.id)
		}
		log.LastLedger, end = l.named, markOf(l.record.GetExtent().GetEnd())
	}
	if f := o.floor; min(f.Ordinal, f.Index) < 0 || f.Ordinal > end.ordinal || f.Index > end.index {
		return log, fmt.Errorf("%w: the log's floor lies outside it", meta.ErrBadRecord)
	}
	log.End = end.ordinal
	return log, nil
}
