package ledger

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"

	"geminga/internal/base/loop"
	"geminga/internal/base/meta"
)

const (
	// An add of an import ends at importBytes or importEntries, and at most
	// importAhead adds are unconfirmed.
	importBytes, importEntries, importAhead = 512 << 10, 4096, 16
	// These bound an import's gaps: their number must fit a record, and audits go through their entries.
	maxImportGaps, maxImportLoss = 50_000, 1 << 28
)

// Importer fills a new ledger with the entries of another, which keep their ids. One
// goroutine uses it. After an error the ledger is of no use, and is to be deleted.
type Importer struct {
	ledger *Ledger
	// ctx ends with the writer's failure.
	ctx  context.Context
	fail context.CancelCauseFunc

	loop     loop.Loop
	writer   *Writer // It belongs to the loop.
	progress importProgress

	next    int64 // The id that is due.
	pending [][]byte
	bytes   int     // Of pending.
	sent    []int64 // The last entry of each add that may be unconfirmed.
	gaps    []run
	lost    int64
}

// importProgress is an Importer's Listener.
type importProgress struct {
	confirmed atomic.Int64 // How many ids are.
	moved     chan struct{}
	fail      context.CancelCauseFunc
}

func (p *importProgress) Confirmed(through int64) {
	p.confirmed.Store(through + 1)
	select {
	case p.moved <- struct{}{}:
	default:
	}
}

func (p *importProgress) Failed(err error) { p.fail(err) }

// Import takes the place of Writer, for a handle that came from Create. The
// import ends with Finish, an error, or ctx.
func (l *Ledger) Import(ctx context.Context) *Importer {
	im := &Importer{ledger: l}
	im.ctx, im.fail = context.WithCancelCause(ctx)
	im.progress.moved, im.progress.fail = make(chan struct{}, 1), im.fail
	im.loop.Post(func() { im.writer = l.Writer(im.ctx, &im.loop, &im.progress) })
	return im
}

// Add appends the next entry, and keeps its payload.
func (im *Importer) Add(payload []byte) error {
	im.pending, im.bytes, im.next = append(im.pending, payload), im.bytes+len(payload), im.next+1
	if im.bytes < importBytes && len(im.pending) < importEntries {
		return nil
	}
	return im.send()
}

// Skip records that the entries from the next through an id are lost, and their loss accepted.
func (im *Importer) Skip(through int64) error {
	gap := span{im.next, through}
	if len(im.gaps) == maxImportGaps || gap.last-gap.first >= maxImportLoss-im.lost {
		return fmt.Errorf("%w: it has over %d gaps, or over %d lost entries", ErrOutOfRange, maxImportGaps, maxImportLoss)
	}
	err := im.send()
	im.gaps, im.lost, im.next = append(im.gaps, run{gap, 1}), im.lost+gap.last-gap.first+1, gap.last+1
	return err
}

// send hands the pending entries to the writer, and waits while too many are unconfirmed.
func (im *Importer) send() error {
	payloads := im.pending
	if len(payloads) == 0 {
		return nil
	}
	before := im.next - int64(len(payloads)) - 1
	im.loop.Post(func() {
		im.writer.appended.LastEntry = before // This steps over a gap.
		im.writer.Append(payloads)
	})
	// An add of one large entry counts as many.
	for range min(max(im.bytes/importBytes, 1), importAhead) {
		im.sent = append(im.sent, im.next-1)
	}
	im.pending, im.bytes = nil, 0
	return im.await(importAhead - 1)
}

// await returns once no more than some adds are unconfirmed.
func (im *Importer) await(unconfirmed int) error {
	for len(im.sent) > unconfirmed && im.ctx.Err() == nil {
		if im.sent[0] < im.progress.confirmed.Load() {
			im.sent = im.sent[1:]
			continue
		}
		select {
		case <-im.progress.moved:
		case <-im.ctx.Done():
		}
	}
	return context.Cause(im.ctx)
}

// Finish waits until all is confirmed, and closes the ledger with its gaps as accepted
// losses. endForced is for a copy of a ledger that may have had more entries.
func (im *Importer) Finish(endForced bool) (End, error) {
	end, err := im.finish(endForced)
	if im.fail(errors.New("the import is over")); err != nil {
		return End{}, fmt.Errorf("import into ledger %d: %w", im.ledger.id, err)
	}
	return end, nil
}

func (im *Importer) finish(endForced bool) (End, error) {
	if err := im.send(); err != nil {
		return End{}, err
	}
	if err := im.await(0); err != nil {
		return End{}, err
	}
	sealed := make(chan End, 1)
	im.loop.Post(func() { sealed <- im.writer.Seal() })
	l, end := im.ledger, End{LastEntry: im.next - 1, Length: (<-sealed).Length}
	closing := closeAt(end, nil)
	if endForced {
		closing = closeByForce(end)
	}
	rec, err := l.client.update(im.ctx, l.id, both(closing, giveUp(im.gaps)), meta.Txn{})
	if err != nil {
		return End{}, err
	}
	if rec.end != end {
		return End{}, fmt.Errorf("%w: recovery closed it at %+v, and its import ends at %+v", ErrFenced, rec.end, end)
	}
	l.adopt(rec)
	l.confirmed.Store(end.LastEntry)
	return end, nil
}
