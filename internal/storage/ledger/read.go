package ledger

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"geminga/internal/base/wire/bookiewire"
)

// Read returns consecutive, verified entries from first: at least one, and at
// most through last and about maxBytes of payload. It stops at the last entry
// that the handle knows to be confirmed, and fails with ErrOutOfRange if first
// is beyond that. It asks the metadata store only if every copy fails. Entries
// that come from an object have only their Ledger, ID and Payload.
func (l *Ledger) Read(ctx context.Context, first, last int64, maxBytes int) ([]bookiewire.Entry, error) {
	confirmed := l.confirmed.Load()
	if first < 0 || first > min(last, confirmed) {
		return nil, fmt.Errorf("read ledger %d: %w: %d to %d were asked for, and the last confirmed is %d",
			l.id, ErrOutOfRange, first, last, confirmed)
	}
	req := bookiewire.Read{Ledger: l.id, First: first, Last: min(last, confirmed), MaxBytes: maxBytes}
	entries, err := l.readAnyCopy(ctx, req)
	if err != nil {
		return nil, fmt.Errorf("read ledger %d, entry %d: %w", l.id, first, err)
	}
	return entries, nil
}

// fillGaps completes one bookie's stripe from the others. It stops at an entry
// that it cannot get, whose error the next read will report.
func (l *Ledger) fillGaps(ctx context.Context, rec record, req bookiewire.Read, stripe []bookiewire.Entry) []bookiewire.Entry {
	found := gathered{}
	found.add(stripe)
	var entries []bookiewire.Entry
	for {
		for _, e := range found.takeRun(req.First) {
			if req.MaxBytes < len(e.Payload) && len(entries) > 0 {
				return entries
			}
			entries = append(entries, e)
			req.First++
			req.MaxBytes = max(req.MaxBytes, 0) - len(e.Payload)
		}
		if req.First > req.Last || req.MaxBytes <= 0 {
			return entries
		}
		more, err := l.readWriteSet(ctx, rec, req)
		if err != nil {
			return entries
		}
		found.add(more)
	}
}

// readAnyCopy reads from wherever a confirmed entry is.
func (l *Ledger) readAnyCopy(ctx context.Context, req bookiewire.Read) ([]bookiewire.Entry, error) {
	held := *l.record.Load()
	entries, err := l.readRecorded(ctx, held, req)
	if conclusive(ctx, held, err) {
		return entries, err
	}
	// Repair may have moved the entry, a release dropped it, or an operator given it up.
	rec, loadErr := l.client.load(ctx, l.id)
	if errors.Is(loadErr, ErrNotFound) {
		return nil, err
	} else if loadErr != nil {
		return nil, fmt.Errorf("%s; and cannot tell whether it has moved: %w", err.Error(), loadErr)
	}
	l.adopt(rec)
	if !rec.samePlaces(held, req.First) {
		if entries, err = l.readRecorded(ctx, rec, req); conclusive(ctx, rec, err) {
			return entries, err
		}
	}
	if loss := l.client.lossAt(ctx, l.id, rec, req.First); loss != nil {
		return nil, loss
	}
	return nil, err
}

// conclusive reports whether no later record could change the outcome of a read.
func conclusive(ctx context.Context, rec record, err error) bool {
	if err == nil || ctx.Err() != nil {
		return true
	}
	_, lost := errors.AsType[*LostError](err)
	return lost || rec.released() && !errors.Is(err, ErrObjectLost)
}

func (l *Ledger) readBookies(ctx context.Context, rec record, req bookiewire.Read) ([]bookiewire.Entry, error) {
	entries, err := l.readWriteSet(ctx, rec, req)
	if err != nil {
		return nil, err
	}
	if req.Last = entries[len(entries)-1].ID; req.Last-req.First >= int64(len(entries)) {
		entries = l.fillGaps(ctx, rec, req, entries)
	}
	return entries, nil
}

func (l *Ledger) readWriteSet(ctx context.Context, rec record, req bookiewire.Read) ([]bookiewire.Entry, error) {
	_, last := rec.fragmentOf(req.First)
	req.Last = min(req.Last, last)
	var shunned bookiewire.BookieID
	if id := l.shunned.Load(); id != nil {
		shunned = *id
	}
	bookies := rec.writeSet(req.First)
	l.client.rank(bookies, shunned)
	entries, from, err := l.client.readAny(ctx, bookies, req)
	if err == nil && from > 0 {
		l.shunned.Store(&bookies[0])
	}
	return entries, err
}

// rank moves the bookies that are likely to answer to the front.
func (c *Client) rank(bookies []bookiewire.BookieID, shunned bookiewire.BookieID) {
	doubt := func(id bookiewire.BookieID) Condition {
		if id == shunned {
			return max(c.bookies.Condition(id), Suspect)
		}
		return c.bookies.Condition(id)
	}
	slices.SortStableFunc(bookies, func(a, b bookiewire.BookieID) int { return cmp.Compare(doubt(a), doubt(b)) })
}

// readAny asks bookies in turn: the next when one fails, or has taken HedgeDelay.
// It returns the first good answer, and whose it was.
func (c *Client) readAny(ctx context.Context, bookies []bookiewire.BookieID, req bookiewire.Read) ([]bookiewire.Entry, int, error) {
	limited, cancel := context.WithTimeout(ctx, c.opts.BookieTimeout)
	defer cancel()
	replies := make(chan reply, len(bookies))
	call := func(i int) {
		entries, err := c.read(limited, bookies[i], req)
		replies <- reply{position: i, entries: entries, err: err}
	}
	var failed failures
	for asked, answered := 0, 0; answered < len(bookies); {
		var slow <-chan time.Time
		if asked < len(bookies) {
			if len(bookies) == 1 {
				call(asked)
			} else {
				go call(asked)
			}
			if asked++; asked < len(bookies) {
				slow = time.After(c.opts.HedgeDelay)
			}
		}
		select {
		case <-slow:
			c.hedgedReads.Add(1)
		case got := <-replies:
			if got.err == nil {
				return got.entries, got.position, nil
			}
			if ctx.Err() != nil {
				return nil, 0, ctx.Err()
			}
			answered++
			failed.add(c.bookies, bookies[got.position], got.err)
		}
	}
	return nil, 0, failed.ofRead()
}

// read returns req.First from one bookie, and as much of the rest as is sound.
func (c *Client) read(ctx context.Context, id bookiewire.BookieID, req bookiewire.Read) ([]bookiewire.Entry, error) {
	bookie, err := c.bookies.Bookie(id)
	if err != nil {
		return nil, err
	}
	return readSound(ctx, bookie, req)
}

func readSound(ctx context.Context, bookie bookiewire.Bookie, req bookiewire.Read) ([]bookiewire.Entry, error) {
	entries, err := bookie.Read(ctx, req)
	if err != nil {
		return nil, err
	}
	entries = soundPrefix(req, entries)
	if len(entries) == 0 || entries[0].ID != req.First {
		return nil, fmt.Errorf("%w: the reply holds no valid copy", bookiewire.ErrDamaged)
	}
	return entries, nil
}

func soundPrefix(req bookiewire.Read, entries []bookiewire.Entry) []bookiewire.Entry {
	previous := req.First - 1
	for i := range entries {
		e := &entries[i]
		if e.Ledger != req.Ledger || e.ID <= previous || e.ID > req.Last || !e.Intact() {
			return slices.Clip(entries[:i])
		}
		previous = e.ID
	}
	return entries
}

// gathered holds entries from several stripes until they join up.
type gathered map[int64]bookiewire.Entry

func (g gathered) add(entries []bookiewire.Entry) {
	for _, e := range entries {
		g[e.ID] = e
	}
}

// takeRun removes and returns the entries from first up to the first gap.
func (g gathered) takeRun(first int64) []bookiewire.Entry {
	var run []bookiewire.Entry
	for id := first; ; id++ {
		e, ok := g[id]
		if !ok {
			return run
		}
		delete(g, id)
		run = append(run, e)
	}
}

// failures is what several bookies said, as one error on one line.
type failures struct {
	err       error
	transient bool // Some bookie may answer better later.
}

func (f *failures) add(among Bookies, bookie bookiewire.BookieID, err error) {
	if !errors.Is(err, bookiewire.ErrAbsent) && !errors.Is(err, bookiewire.ErrDamaged) && among.Condition(bookie) != Retired {
		f.transient = true
	}
	if f.err == nil {
		f.err = fmt.Errorf("bookie %s: %w", bookie, err)
	} else {
		f.err = fmt.Errorf("%w; bookie %s: %w", f.err, bookie, err)
	}
}

// ofRead is the error for an entry that no member of its write set supplied.
func (f *failures) ofRead() error {
	if f.transient {
		return f.err
	}
	return fmt.Errorf("%w: %w", ErrDamaged, f.err)
}
