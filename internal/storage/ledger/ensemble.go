package ledger

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"geminga/internal/base/meta"
	"geminga/internal/base/sleep"
	"geminga/internal/base/wire/bookiewire"
)

// This file is how a Writer outlasts its bookies: it sends again what failed,
// and replaces those that fail, are slow, are departing or have left its groups.

// maxFragments bounds a record. A writer that reaches it keeps its ensemble.
const maxFragments = 128

func (w *Writer) tickInterval() time.Duration { return w.client.opts.SlowBookie / slowTicks }

func (w *Writer) keepTicking() {
	switch {
	case w.ticking:
	case w.timer == nil:
		w.timer = time.AfterFunc(w.tickInterval(), func() { w.loop.Post(w.tick) })
	default:
		w.timer.Reset(w.tickInterval())
	}
	w.ticking = true
}

// sparseAppends is the number of appends to a tick below which stopping the timer
// after each costs less than letting it fire.
const sparseAppends = 32

// spareTick stops the timer of a seldom used writer if its tick would find nothing
// to do. With thousands of ledgers, such ticks would be as many as the messages.
func (w *Writer) spareTick() {
	if !w.sparse || w.stopped || !w.ticking || !w.pipeline.idle() || w.incoming != nil || w.lastFailure != nil {
		return
	}
	for _, s := range w.seats {
		if s.waiting() || w.unfit(w.ledger.record.Load(), s) {
			return
		}
	}
	w.ticking = !w.timer.Stop() // If it has fired, its tick is on the way.
}

func (w *Writer) tick() {
	w.ticking = false
	if w.stopped {
		return
	}
	if w.stalled++; w.pipeline.idle() {
		w.stalled, w.lastFailure = 0, nil
	}
	if timeout := w.client.opts.WriteTimeout; time.Duration(w.stalled)*w.tickInterval() >= timeout {
		w.fail(w.ledger.record.Load().affinity.blame(fmt.Errorf("entry %d has not reached %d bookies in %v; start or add bookies: %w",
			w.pipeline.confirmed.LastEntry+1, w.pipeline.quorums.Ack, timeout,
			cmp.Or(w.lastFailure, fmt.Errorf("%w: no answer", bookiewire.ErrUnavailable)))))
		return
	}
	for _, s := range w.seats {
		if s.tick(); s.slow() {
			w.client.bookies.Suspect(s.bookie)
			w.noteMiss(s)
		}
	}
	w.review()
	for _, s := range w.seats {
		s.failure = nil
	}
	w.resend()
	if !w.pipeline.idle() || slices.ContainsFunc(w.seats, (*seat).waiting) {
		w.keepTicking()
	}
}

func (w *Writer) resend() {
	for b := range w.pipeline.pending() {
		w.sendTo(w.seats, b, b.seated.failed)
		w.sendTo(w.incoming, b, b.incoming.failed)
		b.seated.failed, b.incoming.failed = 0, 0
	}
}

// refused deals with a failed add. Those that follow within a tick start no
// further search for a replacement.
func (w *Writer) refused(b *batch, s *seat, err error) {
	if s.failure == nil {
		s.failure = err
		w.lastFailure = fmt.Errorf("bookie %s: %w", s.bookie, err)
		w.client.bookies.Suspect(s.bookie)
		w.review()
	}
	// Trying again soon would not help. A bookie in limbo never takes this
	// ledger again, though it would take the next.
	full, limbo := errors.Is(err, bookiewire.ErrFull), errors.Is(err, bookiewire.ErrDamaged)
	if w.incoming == nil && (limbo || full && w.pipeline.blocked(b)) {
		w.fail(w.ledger.record.Load().affinity.blame(fmt.Errorf("bookie %s: %w", s.bookie, err)))
	}
}

// review starts a change of ensemble, if one is called for and there are
// bookies for it.
func (w *Writer) review() {
	if w.stopped || w.incoming != nil {
		return
	}
	rec := w.ledger.record.Load()
	if len(rec.fragments) >= maxFragments {
		return
	}
	var unfit positions
	for position, s := range w.seats {
		if w.unfit(rec, s) {
			unfit.add(position)
		}
	}
	if unfit == 0 {
		return
	}
	vacancy := Vacancy{Ledger: w.ledger.id, Quorums: w.pipeline.quorums, Affinity: rec.affinity, Reserve: w.ledger.reserve}
	for _, s := range w.seats {
		vacancy.Ensemble = append(vacancy.Ensemble, s.bookie)
	}
	if ensemble, changed := w.client.replace(vacancy, unfit); changed != 0 {
		w.beginChange(fragment{first: w.pipeline.confirmed.LastEntry + 1, ensemble: ensemble}, changed)
	}
}

func (w *Writer) unfit(rec *record, s *seat) bool {
	return s.ailing() || w.client.bookies.Condition(s.bookie).Departing() || w.client.Strays(rec.affinity, s.bookie)
}

// replace returns an ensemble with new bookies at as many of some positions as
// it can, and those positions.
func (c *Client) replace(v Vacancy, unfit positions) (ensemble []bookiewire.BookieID, changed positions) {
	v.Ensemble = slices.Clone(v.Ensemble)
	for v.Position = range v.Ensemble {
		if !unfit.has(v.Position) {
			continue
		}
		// A repeated bookie's one copy would count as two.
		if id, err := c.bookies.Replace(v); err == nil && !slices.Contains(v.Ensemble, id) {
			v.Ensemble[v.Position] = id
			changed.add(v.Position)
		}
	}
	return v.Ensemble, changed
}

// beginChange sends the newcomers every entry of their fragment. Writing goes on
// while the fragment is recorded, however long the metadata store takes (P6).
func (w *Writer) beginChange(next fragment, changed positions) {
	w.pipeline.changing = changed
	w.incoming = make([]*seat, len(w.seats))
	for position, bookie := range next.ensemble {
		if changed.has(position) {
			w.incoming[position] = &seat{bookie: bookie, position: position}
		}
	}
	for b := range w.pipeline.pending() {
		w.sendTo(w.incoming, b, changed)
	}
	ctx, cancel := context.WithCancel(w.ctx)
	w.cancel = cancel
	go func() {
		defer cancel()
		err := w.recordFragment(ctx, next)
		w.loop.Post(func() { w.finishChange(next.first, err) })
	}()
}

// recordFragment runs off the loop.
func (w *Writer) recordFragment(ctx context.Context, next fragment) error {
	for {
		rec, err := w.client.update(ctx, w.ledger.id, continueWith(next), meta.Txn{})
		switch {
		case errors.Is(err, ErrNotFound):
			return fmt.Errorf("%w: it is deleted", ErrFenced)
		case err == nil && rec.state != stateOpen:
			return fmt.Errorf("%w: it is being recovered", ErrFenced)
		case err == nil:
			w.ledger.adopt(rec)
			return nil
		case !errors.Is(err, meta.ErrUnavailable):
			return err
		}
		if !sleep.For(ctx, w.tickInterval()) {
			return ctx.Err()
		}
	}
}

func (w *Writer) finishChange(first int64, err error) {
	if w.stopped || w.ctx.Err() != nil {
		return
	}
	if err != nil {
		w.fail(fmt.Errorf("change its bookies: %w", err))
		return
	}
	for position, s := range w.incoming {
		if s != nil {
			w.client.opts.Logger.Debug("replaced a ledger's bookie",
				"ledger", w.ledger.id, "fromEntry", first, "old", w.seats[position].bookie, "new", s.bookie)
			w.seats[position] = s
		}
	}
	w.incoming = nil
	w.pipeline.finishChange()
	w.client.ensembleChanges.Add(1)
	w.keepTicking()
	w.confirm()
	w.review()
}
