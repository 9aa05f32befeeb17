// Package browse turns a log's entries into a page of single messages. It does no I/O.
//
// Invariants:
//   - A page covers the log between two points with no gap, so following its tokens
//     shows each message once.
//   - Its size, and the work for it, are bounded whatever producers have sent.
package browse

import (
	"fmt"
	"slices"

	"geminga/internal/base/entry"
	"geminga/internal/front/view"
	"geminga/internal/topics/payload"
	"geminga/internal/topics/schema"
)

const (
	// MaxText is the most that Options.MaxBytes may be.
	MaxText = 1 << 20
	// A page ends early once it has made this much text, kept or not. With its last message,
	// and with JSON's escapes, it still fits in what a broker relays.
	maxPageBytes = 2 << 20
	// It also ends once it has opened this much, which may all have been markers.
	maxWork, maxEntries = 64 << 20, 10_000
)

// Latest stands for the topic's newest schema, if it has any. A message that names no version
// is read by it: a Kafka record cannot name one, and the Go client names none unless it batches.
const Latest schema.Version = -1

// Options says which page is wanted.
type Options struct {
	From Place
	// Limit counts messages, and MaxBytes bounds the text of each key and value.
	Limit, MaxBytes int
	// Decoder returns that of a schema. If it is nil, keys and values are given in Base64.
	Decoder func(schema.Version) *payload.Decoder

	// The log has entries from Oldest up to Next, and messages from the index Start.
	Oldest, Next entry.ID
	Start        int64
}

// Page gathers messages.
type Page struct {
	opts Options
	// reached is the end of the page that moves.
	reached  Point
	messages []view.Message
	// stopped says that the page has refused an entry, or a part of one.
	stopped              bool
	bytes, work, entries int
}

// NewPage returns an empty page.
func NewPage(opts Options) *Page {
	if next := (Point{ID: opts.Next}); opts.From.compare(next) > 0 {
		opts.From.Point = next
	}
	return &Page{opts: opts, reached: opts.From.Point, messages: []view.Message{}}
}

func (p *Page) full() bool { return len(p.messages) == p.opts.Limit || p.bytes >= maxPageBytes }

// Add takes the entries from the page's place on, in its direction, and reports whether it wants more.
func (p *Page) Add(id entry.ID, e entry.Entry) (more bool) {
	backward := p.opts.From.Backward
	if backward && e.Index()+int64(e.Messages()) <= p.opts.Start {
		return false // All before it is deleted too.
	}
	if p.stopped = p.full() || p.work >= maxWork || p.entries == maxEntries; p.stopped {
		return false
	}
	p.entries++
	for _, r := range p.candidates(id, e) {
		if p.stopped = p.full(); p.stopped {
			return false
		}
		p.show(id, e, r)
		if p.reached = (Point{id, r.index}); !backward {
			p.reached.Index++
		}
	}
	if p.reached = after(id); backward {
		p.reached = Point{ID: id}
	}
	return true
}

// candidates returns an entry's messages in the page's direction: as many as it has room for, and one to show that there are more.
func (p *Page) candidates(id entry.ID, e entry.Entry) (records []record) {
	from, most := p.opts.From, p.opts.Limit-len(p.messages)+1
	o := opener{
		wants: func(index int) bool {
			if e.Index()+int64(index) < p.opts.Start {
				return false
			}
			before := Point{id, index}.compare(from.Point) < 0
			return before == from.Backward && (from.Backward || len(records) < most)
		},
		take: func(r record) {
			if records = append(records, r); len(records) > most {
				records[0], records = record{}, records[1:]
			}
		},
		undo: func() { records = nil },
	}
	o.open(e)
	if p.work += o.work; from.Backward {
		slices.Reverse(records)
	}
	return records
}

func (p *Page) show(id entry.ID, e entry.Entry, r record) {
	m := r.Message
	if m.ID, m.Offset = id.String(), e.Index()+int64(r.index); r.batched {
		m.ID = fmt.Sprint(m.ID, ":", r.index)
	}
	if m.Properties == nil {
		m.Properties = []view.Property{}
	}
	showKey, showValue := payload.Plain, payload.Plain
	switch {
	case p.opts.Decoder == nil:
		showKey, showValue = payload.Exact, payload.Exact
	case r.schema != nil && m.Opaque == "":
		d := p.opts.Decoder(*r.schema)
		showKey, showValue = d.Key, d.Value
	}
	m.Key, m.Value = p.showPayload(r.key, showKey), p.showPayload(r.value, showValue)
	p.messages, p.bytes = append(p.messages, m), p.bytes+overhead+r.propertyBytes+len(m.Producer)
}

func (p *Page) showPayload(data []byte, show func([]byte, int) payload.Shown) *view.Payload {
	if data == nil {
		return nil
	}
	s := show(data, p.opts.MaxBytes)
	p.bytes += len(s.Text) + len(s.Problem) + s.Discarded
	return &view.Payload{Encoding: s.Encoding, Text: s.Text, Size: s.Size, Truncated: s.Truncated, Schema: s.Schema, Problem: s.Problem}
}

// Finish returns the page, once Add wants no more or the log has no more.
func (p *Page) Finish() view.Messages {
	low, high, backward := p.opts.From.Point, p.reached, p.opts.From.Backward
	if backward {
		low, high = high, low
		slices.Reverse(p.messages)
	}
	page := view.Messages{Messages: p.messages, Newer: Place{Point: high}.String()}
	page.AtEnd = !backward && !p.stopped || high.compare(Point{ID: p.opts.Next}) >= 0
	atStart := backward && !p.stopped || low.compare(Point{ID: p.opts.Oldest}) <= 0 || len(p.messages) > 0 && p.messages[0].Offset <= p.opts.Start
	if !atStart {
		page.Older = Place{low, true}.String()
	}
	return page
}

// FirstSince returns the point before an entry's first message that was published at or after a time.
func FirstSince(id entry.ID, e entry.Entry, millis int64) Point {
	point, found := Point{ID: id}, false
	o := opener{
		wants: func(int) bool { return !found },
		take: func(r record) {
			if found = r.PublishTime >= millis; found {
				point.Index = r.index
			}
		},
		undo: func() { point.Index = 0 },
	}
	o.open(e)
	return point
}
