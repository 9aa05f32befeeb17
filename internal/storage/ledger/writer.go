package ledger

import (
	"fmt"

	"geminga/internal/base/loop"
	"geminga/internal/base/wire/bookiewire"
)

// Listener hears what becomes of appended entries. It is called in events of
// the writer's loop, never from inside Append, and may call the writer.
type Listener interface {
	// Confirmed says that every entry up to and with through is durable.
	Confirmed(through int64)
	// Failed is final. Unconfirmed entries may be stored or not; Close or
	// Recover settles which.
	Failed(err error)
}

// Writer appends to a ledger. It belongs to a loop, and is called only from
// that loop's events.
type Writer struct {
	ledger   *Ledger
	loop     *loop.Loop
	listener Listener
	ensemble []bookiewire.BookieID

	appended End
	pipeline pipeline
	// stopped is set by failure or by Seal, and freezes the pipeline.
	stopped, sealed bool
}

// Writer returns the ledger's writer. It panics unless the handle came from
// Create, and has had neither a writer nor a call of Close.
func (l *Ledger) Writer(on *loop.Loop, listener Listener) *Writer {
	if !l.creator || !l.tenure.CompareAndSwap(nil, &tenure{}) {
		panic(fmt.Sprintf("ledger %d: only its creator may write, and only once", l.id))
	}
	rec := l.record.Load()
	return &Writer{
		ledger:   l,
		loop:     on,
		listener: listener,
		ensemble: rec.lastFragment().ensemble,
		appended: emptyEnd(),
		pipeline: pipeline{quorums: rec.quorums, confirmed: emptyEnd()},
	}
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
	entries := w.number(payloads)
	b := w.pipeline.push(entries)
	for position, bookie := range w.ensemble {
		share := w.pipeline.quorums.share(entries, position)
		if len(share) == 0 {
			continue
		}
		w.ledger.client.add(bookie, bookiewire.Add{Entries: share, Reserve: w.ledger.reserve}, func(err error) {
			w.loop.Post(func() { w.answered(b, position, err) })
		})
	}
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

func (w *Writer) answered(b *batch, position int, answer error) {
	if w.stopped {
		return
	}
	before := w.pipeline.confirmed.LastEntry
	if err := w.pipeline.answer(b, position, answer); err != nil {
		w.stop()
		w.listener.Failed(fmt.Errorf("write ledger %d to bookie %s: %w", w.ledger.id, w.ensemble[position], err))
		return
	}
	if through := w.pipeline.confirmed.LastEntry; through > before {
		w.ledger.confirmed.Store(through) // First, so that the listener can read it.
		w.listener.Confirmed(through)
	}
}

// Seal ends appends and calls of the listener, and returns what was confirmed.
// It can follow a failure, and can be repeated.
func (w *Writer) Seal() End {
	w.sealed = true
	w.stop()
	return w.pipeline.confirmed
}

func (w *Writer) stop() {
	w.stopped = true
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
