package ledger

import (
	"context"
	"errors"
	"fmt"
	"time"

	"geminga/internal/base/loop"
	"geminga/internal/base/wire/bookiewire"
)

// Listener hears what becomes of appended entries. It is called in events of
// the writer's loop, never from inside Append, and may call the writer.
type Listener interface {
	// Confirmed says that every entry up to and with through is durable.
	Confirmed(through int64)
	// Failed is final. It follows a fence, a refusal that will last, or
	// WriteTimeout with no progress. Unconfirmed entries may be stored or not;
	// Close or Recover settles which.
	Failed(err error)
}

// Writer appends to a ledger. It belongs to a loop, and is called only from
// that loop's events.
type Writer struct {
	ledger   *Ledger
	client   *Client
	loop     *loop.Loop
	listener Listener
	ctx      context.Context
	disarm   func() bool        // Stops watching ctx. It is nil if that cannot end.
	cancel   context.CancelFunc // Ends the recording of a change, if there has been one.

	appended End
	pipeline pipeline
	// seats is the recorded ensemble. During a change, incoming has the
	// newcomers, and nil at the other positions.
	seats, incoming []*seat

	// The timer runs only while adds are outstanding.
	timer   *time.Timer
	ticking bool
	// woken is when an append last found the pipeline idle, and sparse means that
	// the time before that was long ago.
	woken  time.Time
	sparse bool
	// stalled counts ticks since entries began to wait, or one was confirmed.
	stalled     int
	lastFailure error
	// timed is the entry whose wait is being measured, unless timedSince is zero.
	timed      int64
	timedSince time.Time

	// stopped freezes the pipeline.
	stopped, sealed bool
}

// Writer returns the ledger's writer, which stops in silence when ctx ends. It
// is called on the loop. It panics unless the handle came from Create, and has
// had neither a writer nor a call of Close.
func (l *Ledger) Writer(ctx context.Context, on *loop.Loop, listener Listener) *Writer {
	if !l.creator || !l.tenure.CompareAndSwap(nil, &tenure{}) {
		panic(fmt.Sprintf("ledger %d: only its creator may write, and only once", l.id))
	}
	rec := l.record.Load()
	w := &Writer{
		ledger: l, client: l.client, loop: on, listener: listener, ctx: ctx,
		appended: emptyEnd(),
		pipeline: pipeline{quorums: rec.quorums, confirmed: emptyEnd()},
	}
	for position, bookie := range rec.lastFragment().ensemble {
		w.seats = append(w.seats, &seat{bookie: bookie, position: position})
	}
	if ctx.Done() != nil {
		w.disarm = context.AfterFunc(ctx, func() { on.Post(w.Stop) })
	}
	w.client.steward.follow(w)
	w.review()
	return w
}

// Append sends one entry for each payload; ids are consecutive from 0. It never
// blocks, so the caller bounds what is unconfirmed. It keeps the payloads, but
// not the slice that lists them. It does nothing after a failure, and panics
// after Seal.
func (w *Writer) Append(payloads [][]byte) {
	if w.sealed {
		panic(fmt.Sprintf("ledger %d: append after seal", w.ledger.id))
	}
	if w.stopped || len(payloads) == 0 {
		return
	}
	if w.pipeline.idle() {
		now := time.Now()
		w.woken, w.sparse = now, now.Sub(w.woken) >= w.tickInterval()/sparseAppends
	}
	b := w.pipeline.push(w.number(payloads))
	if w.client.opts.OnConfirm != nil && w.timedSince.IsZero() {
		w.timed, w.timedSince = w.appended.LastEntry, time.Now()
	}
	w.sendTo(w.seats, b, w.pipeline.quorums.everyone())
	w.sendTo(w.incoming, b, w.pipeline.changing)
	w.keepTicking()
}

func (w *Writer) number(payloads [][]byte) []bookiewire.Entry {
	entries := make([]bookiewire.Entry, len(payloads))
	for i, payload := range payloads {
		w.appended.LastEntry++
		w.appended.Length += int64(len(payload))
		entries[i] = bookiewire.Entry{
			Ledger:  w.ledger.id,
			ID:      w.appended.LastEntry,
			LAC:     w.pipeline.confirmed.LastEntry,
			Length:  w.appended.Length,
			Payload: payload,
		}
		entries[i].Seal()
	}
	return entries
}

// sendTo gives some of an ensemble their shares of what a batch has unconfirmed.
func (w *Writer) sendTo(seats []*seat, b *batch, whom positions) {
	for position, s := range seats {
		if !whom.has(position) {
			continue
		}
		share := w.pipeline.quorums.share(b.unconfirmed, position)
		if len(share) == 0 {
			continue
		}
		s.sent++
		w.client.add(s.bookie, bookiewire.Add{Entries: share, Reserve: w.ledger.reserve}, func(err error) {
			w.loop.Post(func() { w.answered(b, s, err) })
		})
	}
}

func (w *Writer) answered(b *batch, s *seat, err error) {
	s.answered++
	if err != nil && !errors.Is(err, ErrFenced) {
		w.noteMiss(s)
	}
	switch {
	case w.stopped:
		return
	case errors.Is(err, ErrFenced):
		// One fence proves that a recoverer is at work, even if a quorum remains.
		w.fail(fmt.Errorf("bookie %s: %w", s.bookie, err))
		return
	case w.seats[s.position] == s:
		b.seated.note(s.position, err)
	case w.incoming != nil && w.incoming[s.position] == s:
		b.incoming.note(s.position, err)
	default:
		return // It has been replaced.
	}
	if err != nil {
		w.refused(b, s, err)
	} else {
		w.confirm()
		w.spareTick()
	}
}

// noteMiss has the auditor look for entries that were confirmed without a bookie.
func (w *Writer) noteMiss(s *seat) {
	if q := w.pipeline.quorums; q.Write > q.Ack {
		w.client.steward.noteMiss(w.ledger.id, s.bookie)
	}
}

func (w *Writer) confirm() {
	before := w.pipeline.confirmed.LastEntry
	w.pipeline.advance()
	through := w.pipeline.confirmed.LastEntry
	if through == before {
		return
	}
	w.stalled = 0
	if !w.timedSince.IsZero() && through >= w.timed {
		w.client.opts.OnConfirm(time.Since(w.timedSince))
		w.timedSince = time.Time{}
	}
	w.ledger.confirmed.Store(through) // First, so that the listener can read it.
	w.listener.Confirmed(through)
}

func (w *Writer) fail(cause error) {
	w.Stop()
	w.listener.Failed(fmt.Errorf("write ledger %d: %w", w.ledger.id, cause))
}

// Seal ends appends and calls of the listener, and returns what was confirmed.
// It can follow a failure, and can be repeated.
func (w *Writer) Seal() End {
	w.sealed = true
	w.Stop()
	return w.pipeline.confirmed
}

// Stopped reports whether the writer has failed, or was sealed or stopped.
func (w *Writer) Stopped() bool { return w.stopped }

// Stop ends the writer in silence, as the end of its context would. Later appends do nothing.
func (w *Writer) Stop() {
	if w.stopped {
		return
	}
	w.stopped = true
	if w.disarm != nil {
		w.disarm()
	}
	if w.cancel != nil {
		w.cancel()
	}
	if w.timer != nil {
		w.timer.Stop()
	}
	w.client.steward.forget(w)
	w.pipeline.oldest, w.pipeline.newest = nil, nil
	w.ledger.tenure.Store(&tenure{over: true, end: w.pipeline.confirmed})
}

// add has the contract of bookiewire.Bookie's Add.
func (c *Client) add(id bookiewire.BookieID, req bookiewire.Add, done func(error)) {
	bookie, err := c.bookies.Bookie(id)
	if err != nil {
		done(err)
		return
	}
	bookie.Add(req, done)
}
