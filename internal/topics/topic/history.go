package topic

import (
	"context"
	"errors"

	"geminga/internal/base/entry"
	"geminga/internal/topics/compact"
	"geminga/internal/topics/stream"
)

// Those who read by index see the survivors of compaction below the log, and then the
// log. Under Kafka's cleanup.policy=compact they see the survivors right up to the horizon.

// ErrOutOfRange means that an index lies below the start of the log, or beyond its end.
var ErrOutOfRange = errors.New("offset is out of range")

// ErrTrimming means that an index lies below the start of the log by a trim that may yet be called off.
var ErrTrimming = errors.New("the offset's segment is being trimmed; try again")

// IndexBounds are the index of the first message that may be read, and of the next to come.
type IndexBounds struct{ Start, End int64 }

// A Piece is an entry as it is read by index, or a gap that reaches the end of the log.
type Piece struct {
	// Entry is nil for a gap.
	Entry entry.Entry
	// End is the index that follows the piece.
	End int64
	// Epoch is as EpochAt has it.
	Epoch int32
	// Lost counts the entries just before it whose loss was accepted.
	Lost int64

	next int64 // No entry below this ordinal follows it.
}

func indexAfter(e entry.Entry) int64 { return e.Index() + int64(e.Messages()) }

// History is a partition as it was at one moment. Any goroutine may read it. It holds
// nothing back, so trimming or another compaction may make its reads fail.
type History struct {
	IndexBounds
	// Epoch is the partition's present one.
	Epoch int32
	// LatestTime is at least the ProducerTime of every entry.
	LatestTime int64

	view *stream.View
	log  *compact.Log
	// horizon is the first entry that is read from the view, and not from the survivors.
	horizon int64
	// first is where the stream starts, and end the ordinal at which it ends.
	first stream.Edge
	end   int64
}

// History returns all that the partition now holds.
func (t *Topic) History() (h *History, err error) {
	err = t.call(func() error {
		if t.stream.Volatile() {
			return errVolatile
		}
		h = t.history(t.stream.View())
		return nil
	})
	return h, err
}

func (t *Topic) history(view *stream.View) *History {
	firstIndex, _ := t.stream.Indexes()
	return &History{
		IndexBounds: t.indexBounds(), Epoch: t.host.Claim.Epoch(), LatestTime: t.stream.LatestTime(),
		view: view, log: t.compactor.Log(), horizon: t.indexHorizon(),
		first: stream.Edge{Ordinal: t.stream.First(), Index: firstIndex}, end: t.stream.End(),
	}
}

func (t *Topic) indexHorizon() int64 {
	if t.host.Policies.Cleanup.Compact {
		return t.compactor.Log().Horizon()
	}
	return min(t.compactor.Log().Horizon(), t.stream.First())
}

// indexBounds does not let compaction raise the start. As in Kafka, a reader whose
// place has been compacted away goes on from the next survivor, and is not reset.
func (t *Topic) indexBounds() IndexBounds {
	first, end := t.stream.Indexes()
	if t.compactor.Log().Exists() {
		first = 0
	}
	return IndexBounds{Start: min(max(first, t.stream.Floor().Index), end), End: end}
}

// IndexBounds returns the log's bounds.
func (t *Topic) IndexBounds() (bounds IndexBounds, err error) {
	err = t.call(func() error {
		bounds = t.indexBounds()
		return nil
	})
	return bounds, err
}

// EpochEnd returns an index that nobody has passed whose last message was written under an epoch.
func (t *Topic) EpochEnd(epoch int32) (end int64, err error) {
	err = t.call(func() error {
		bounds := t.indexBounds()
		if end = bounds.End; epoch < t.host.Claim.Epoch() {
			end = max(t.stream.EpochEnd(epoch), bounds.Start)
		}
		return nil
	})
	return end, err
}

// Vouch asks the metadata store whether this is still the partition's only load, and so knows its end.
func (t *Topic) Vouch(ctx context.Context) error { return t.vouchFor(ctx, nil) }

// Overtook reports whether trimming or compaction has removed some of a history since it was taken.
func (t *Topic) Overtook(h *History) (overtook bool) {
	err := t.call(func() error {
		overtook = t.compactor.Log() != h.log || t.stream.First() != h.first.Ordinal
		return nil
	})
	return overtook || err != nil
}

// Scan visits, in order, the entries that hold messages from an index on, or from Start
// if that is higher. The first may hold earlier messages too. It never visits a gap.
func (h *History) Scan(ctx context.Context, from int64, visit func(Piece) error) error {
	from = max(from, h.Start)
	ordinal, err := h.locate(ctx, from)
	if err != nil {
		return err
	}
	return h.scan(ctx, scanPlace{Edge: stream.Edge{Ordinal: ordinal, Index: from}}, visit)
}

// ScanTime is Scan from the first entry whose ProducerTime is at or after a time.
func (h *History) ScanTime(ctx context.Context, millis int64, visit func(Piece) error) error {
	ordinal, err := h.view.FindTime(ctx, millis)
	if err != nil {
		return err
	}
	at := stream.Edge{Ordinal: max(ordinal, h.view.Floor().Ordinal), Index: h.Start}
	if ordinal <= h.first.Ordinal || ordinal < h.horizon {
		index, found, err := h.log.FindIndexByTime(ctx, millis)
		switch {
		case err != nil:
			return err
		case found && (index < h.first.Index || ordinal < h.horizon):
			at = stream.Edge{Ordinal: h.view.Floor().Ordinal, Index: max(index, h.Start)}
		default:
			at.Ordinal = max(at.Ordinal, h.horizon)
		}
	}
	return h.scan(ctx, scanPlace{Edge: at}, visit)
}

func (h *History) scan(ctx context.Context, at scanPlace, visit func(Piece) error) error {
	for h.reaches(at) {
		pieces, err := h.read(ctx, &at, stream.MaxReadBytes)
		if err != nil {
			return err
		}
		for _, piece := range pieces {
			if piece.Entry == nil {
				continue
			}
			if err := visit(piece); err != nil {
				return err
			}
		}
	}
	return nil
}

// locate returns an entry below which no message has the index or a higher one.
func (h *History) locate(ctx context.Context, index int64) (int64, error) {
	if floor := h.view.Floor(); index <= floor.Index || index < h.first.Index {
		return floor.Ordinal, nil // Survivors are read by index.
	}
	return h.view.FindIndex(ctx, index)
}

// scanPlace is the next entry to read, and the lowest index that is wanted.
type scanPlace struct {
	stream.Edge
	lost int64 // Entries stepped over since the last piece.
}

// reaches reports whether there is more to read. The view may end before the log does.
func (h *History) reaches(at scanPlace) bool {
	return at.Index < h.End && (at.Ordinal < max(h.horizon, h.view.End()) || at.Ordinal >= h.end)
}

// read makes one step, with at most one read of about maxBytes. It may yield no piece.
func (h *History) read(ctx context.Context, at *scanPlace, maxBytes int) (pieces []Piece, _ error) {
	keep := func(e entry.Entry) {
		if end := indexAfter(e); end > at.Index {
			pieces, at.Index = append(pieces, Piece{Entry: e, End: end, Epoch: h.EpochAt(end - 1), Lost: at.lost, next: at.Ordinal}), end
		}
		at.lost = 0
	}
	switch {
	case at.Ordinal >= h.end:
		at.Index = h.End
		return []Piece{{End: h.End, Epoch: h.EpochAt(h.End - 1), Lost: at.lost, next: h.end}}, nil
	case at.Ordinal < h.horizon:
		survivors, lost, err := h.log.ReadIndex(ctx, at.Index, maxBytes)
		if err != nil {
			return nil, err
		}
		at.lost += lost
		for _, e := range survivors {
			if h.horizon == h.log.Horizon() || e.Index() < h.first.Index {
				keep(e)
			}
		}
		if len(pieces) == 0 {
			at.Ordinal = h.horizon
		}
	case at.Ordinal < h.view.First():
		at.Ordinal = h.view.First()
	default:
		entries, err := h.view.Read(ctx, at.Ordinal, maxBytes)
		if loss, ok := errors.AsType[*stream.LossError](err); ok {
			at.Ordinal, at.lost = loss.End, at.lost+loss.End-at.Ordinal
			return nil, nil
		} else if err != nil {
			return nil, err
		}
		for _, e := range entries {
			at.Ordinal++
			keep(e)
		}
	}
	return pieces, nil
}

// EpochAt returns the epoch of the message with an index, or a later one if that is forgotten.
// It is never above the present epoch, or clients would take their metadata for stale.
func (h *History) EpochAt(index int64) int32 {
	if epoch, known := h.view.Epoch(index); known {
		return min(epoch, h.Epoch)
	}
	return h.Epoch
}
