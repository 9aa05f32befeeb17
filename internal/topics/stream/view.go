package stream

import (
	"context"
	"errors"
	"slices"
	"sort"

	"geminga/internal/base/entry"
	"geminga/internal/storage/ledger"
)

// View is the log as it was at one moment, for long reads off the loop. It holds
// back no trimming, which makes its reads fail.
type View struct {
	memory     *Memory
	first, end int64
	floor      Edge
	segments   []segment
}

// View returns the confirmed entries.
func (s *Stream) View() *View { return s.viewOf(s.segments) }

// ViewFrom returns only so many segments, from the one that holds an ordinal or follows it.
func (s *Stream) ViewFrom(ordinal int64, segments int) *View {
	rest := s.segmentsFrom(ordinal)
	return s.viewOf(rest[:min(len(rest), segments)])
}

func (s *Stream) viewOf(segments []*segment) *View {
	v := &View{memory: s.memory, first: s.End(), end: s.End(), floor: s.Floor()}
	if len(segments) > 0 {
		v.first, v.end = segments[0].start.ordinal, segments[len(segments)-1].end.ordinal
	}
	for _, g := range segments {
		if g.entries() > 0 {
			v.segments = append(v.segments, *g)
		}
	}
	return v
}

// Aged returns the view without the segments that have an entry from after a time, in
// Unix milliseconds, and those that follow. It keeps all below an ordinal.
func (v *View) Aged(wall, keep int64) *View {
	aged := *v
	if i := slices.IndexFunc(v.segments, func(g segment) bool { return g.end.brokerTime > wall }); i >= 0 {
		aged.end = min(max(v.segments[i].start.ordinal, keep), v.end)
	}
	return &aged
}

// Floor is the stream's.
func (v *View) Floor() Edge { return v.floor }

// First is the view's oldest entry.
func (v *View) First() int64 { return v.first }

// End is one past its newest.
func (v *View) End() int64 { return v.end }

func (v *View) segmentOf(ordinal int64) *segment {
	return &v.segments[sort.Search(len(v.segments), func(i int) bool { return v.segments[i].end.ordinal > ordinal })]
}

// ID returns the id of an entry from First up to End.
func (v *View) ID(ordinal int64) entry.ID { return v.segmentOf(ordinal).idOf(ordinal) }

// read returns at least one entry from first, and none from end on.
func (v *View) read(ctx context.Context, first, end int64, maxBytes int) ([]entry.Entry, error) {
	cost := min(int64(max(maxBytes, MaxReadBytes)), v.memory.readLimit)
	ctx, release, err := v.memory.reserve(ctx, cost)
	if err != nil {
		return nil, err
	}
	defer release()
	g := v.segmentOf(first)
	return readLedger(ctx, g.ledger, first-g.start.ordinal, min(end, g.end.ordinal)-g.start.ordinal-1, maxBytes)
}

// Read returns consecutive entries from an ordinal: at least one, and about maxBytes at
// most. If the first is among entries whose loss was accepted, the error is a *LossError.
func (v *View) Read(ctx context.Context, first int64, maxBytes int) ([]entry.Entry, error) {
	entries, err := v.read(ctx, first, v.end, maxBytes)
	if lost, ok := errors.AsType[*ledger.LostError](err); ok {
		return nil, v.segmentOf(first).loss(lost)
	}
	return entries, err
}

// Scan visits the entries from first up to end, save those whose loss was accepted.
func (v *View) Scan(ctx context.Context, first, end int64, visit func(ordinal int64, e entry.Entry) error) error {
	for next := first; next < end; {
		entries, err := v.read(ctx, next, end, MaxReadBytes)
		if lost, ok := errors.AsType[*ledger.LostError](err); ok {
			next = v.segmentOf(next).loss(lost).End
		} else if err != nil {
			return err
		}
		for _, e := range entries {
			if err := visit(next, e); err != nil {
				return err
			}
			next++
		}
	}
	return nil
}

// Entry returns one entry from First up to End, or nil if its loss was accepted.
func (v *View) Entry(ctx context.Context, ordinal int64) (found entry.Entry, _ error) {
	err := v.Scan(ctx, ordinal, ordinal+1, func(_ int64, e entry.Entry) error {
		found = e
		return nil
	})
	return found, err
}

// Unbatched reports whether every entry from an ordinal on holds one message.
func (s *Stream) Unbatched(from int64) bool {
	return !slices.ContainsFunc(s.segmentsFrom(from), func(g *segment) bool { return !g.unbatched() })
}

func (g *segment) unbatched() bool { return g.end.index-g.start.index == g.entries() }

// Edge is a point between two entries, with the number of messages before it.
type Edge struct{ Ordinal, Index int64 }

// edgeReadAhead is how far apart two edges may be, and be found by one read.
const edgeReadAhead = 64

// Locate fills in the Index of edges that rise from First through End. It reads only
// for those inside a segment with batches that an earlier answer, known, lacks. It
// returns how many it has done.
func (v *View) Locate(ctx context.Context, edges, known []Edge) (done int, err error) {
	var window []entry.Entry
	var windowFirst int64
	for i := range edges {
		at := edges[i].Ordinal
		for len(known) > 0 && known[0].Ordinal < at {
			known = known[1:]
		}
		switch g := v.segmentOf(min(at, v.end-1)); {
		case at == g.end.ordinal:
			edges[i].Index = g.end.index
		case at == g.start.ordinal || g.unbatched():
			edges[i].Index = g.start.index + at - g.start.ordinal
		case len(known) > 0 && known[0].Ordinal == at:
			edges[i] = known[0]
		default:
			if at >= windowFirst+int64(len(window)) {
				last := i
				for last+1 < len(edges) && last < i+MaxReadBytes/entry.HeaderSize && edges[last+1].Ordinal-edges[last].Ordinal <= edgeReadAhead {
					last++
				}
				if window, err = v.read(ctx, at, edges[last].Ordinal+1, MaxReadBytes); err != nil {
					return i, err
				}
				windowFirst = at
			}
			edges[i].Index = window[at-windowFirst].Index()
		}
	}
	return len(edges), nil
}
