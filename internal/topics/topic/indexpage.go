package topic

import (
	"context"
	"math"

	"geminga/internal/topics/stream"
)

const (
	// pageSegments is how many segments one page is read from, unless they yield nothing.
	pageSegments = 16
	// maxPageRead caps one read from the bookies.
	maxPageRead = 4 << 20
)

// A Page is the pieces that follow an index, and the log's bounds when they were read.
type Page struct {
	IndexBounds
	Pieces []Piece
	// Shared is set if other readers are likely to read the same entries at once.
	Shared bool
}

// A PageRead is the rest of a read that needs the bookies.
type PageRead func(context.Context) (Page, error)

// Read returns the pieces from an index on: at least one unless it is the end, and beyond
// that at most maxBytes of entries' bodies. If they are not in memory, it returns a
// function that reads them. Any goroutine may call that, while the reader is left alone.
func (r *IndexReader) Read(index int64, maxBytes int) (page Page, rest PageRead, err error) {
	var h *History
	err = r.topic.call(func() (err error) {
		page, h, err = r.begin(index, maxBytes, pageSegments)
		return err
	})
	if h == nil {
		return page, nil, err
	}
	return page, func(ctx context.Context) (Page, error) { return r.finish(ctx, h, index, maxBytes) }, nil
}

// begin runs on the loop, while the reader's owner waits.
func (r *IndexReader) begin(index int64, maxBytes, segments int) (Page, *History, error) {
	t, log := r.topic, r.topic.stream
	page := Page{IndexBounds: t.indexBounds()}
	if err := t.checkIndex(index); err != nil || index == page.End {
		return page, nil, err
	}
	if index != r.place.Index {
		r.tailing = false
		if ordinal, found := log.FindCached(index); found {
			r.place = stream.Edge{Ordinal: ordinal, Index: index}
		}
	}
	first := r.place.Ordinal
	if index != r.place.Index {
		first = log.SegmentStart(index)
	}
	if r.attached.Load() && first != r.holds {
		t.indexed.hold(first)
		t.indexed.release(r.holds)
		r.holds = first
	}
	inMemory := first >= log.First() && log.Cached(first) != nil && indexAfter(log.Cached(first)) > index
	r.tailing = index == r.place.Index && inMemory && (r.tailing || first >= t.indexHorizon())
	if !r.tailing {
		r.exact = false
		return page, t.history(log.ViewFrom(max(first, log.SegmentStart(index)), segments)), nil
	}
	page.Shared = len(t.indexed.all) > 1
	epoch := t.host.Claim.Epoch() // The whole tail is of this load.
	for ordinal := first; ordinal < log.End(); ordinal++ {
		e := log.Cached(ordinal)
		if maxBytes -= len(e.Body()); maxBytes < 0 && ordinal > first {
			break
		}
		page.Pieces = append(page.Pieces, Piece{Entry: e, End: indexAfter(e), Epoch: epoch, next: ordinal + 1})
	}
	return page, nil, nil
}

// finish starts again if the history ends before its first piece, or a read was overtaken.
func (r *IndexReader) finish(ctx context.Context, h *History, index int64, maxBytes int) (Page, error) {
	for {
		page, readErr := r.readPage(ctx, h, index, maxBytes)
		if len(page.Pieces) > 0 {
			return page, nil // Any error comes again with the next read.
		}
		before := h
		err := r.topic.call(func() (err error) {
			page, h, err = r.begin(index, maxBytes, math.MaxInt)
			return err
		})
		if h == nil || err != nil {
			return page, err
		}
		if readErr != nil && (ctx.Err() != nil || h.log == before.log && h.first == before.first) {
			return page, readErr
		}
	}
}

func (r *IndexReader) readPage(ctx context.Context, h *History, index int64, maxBytes int) (Page, error) {
	page := Page{IndexBounds: h.IndexBounds}
	if index != r.place.Index {
		ordinal, err := h.locate(ctx, index)
		if err != nil {
			return page, err
		}
		r.place = stream.Edge{Ordinal: ordinal, Index: index}
	}
	// Once it is half full, another read would cost more than it is worth.
	for at, room := (scanPlace{Edge: r.place}), maxBytes; h.reaches(at) && (len(page.Pieces) == 0 || room > maxBytes/2); {
		pieces, err := h.read(ctx, &at, min(room, maxPageRead))
		if err != nil {
			return page, err
		}
		for _, piece := range pieces {
			if piece.Entry != nil {
				room -= len(piece.Entry.Body())
			}
			if room < 0 && len(page.Pieces) > 0 {
				return page, nil
			}
			page.Pieces = append(page.Pieces, piece)
		}
	}
	return page, nil
}
