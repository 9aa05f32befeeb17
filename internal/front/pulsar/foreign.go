package pulsar

import (
	"fmt"
	"slices"

	"geminga/internal/base/convert"
	"geminga/internal/base/entry"
	"geminga/internal/base/wire/pulsarwire"
)

// A Kafka entry waits in the outbox as it is stored. The connection's writer converts it,
// so the topic's loop does none of that, and a client that does not read stops the work.

// foreignMessage is a MESSAGE that belongs after so many of its frames' bytes and splices.
type foreignMessage struct {
	at, splices int
	header      pulsarwire.Message
	entry       entry.Entry
}

func (q *frames) addForeign(header *pulsarwire.Message, e entry.Entry) (size int) {
	m := foreignMessage{len(q.bytes), len(q.splices), *header, e}
	m.header.AckSet = slices.Clone(header.AckSet) // It is the cursor's.
	q.foreign = append(q.foreign, m)
	return len(e) + 8*len(header.AckSet)
}

// writeConverted writes in parts, since entries may grow many times over.
func (o *outbox) writeConverted(q *frames) error {
	part, size := framesPool.Get().(*frames), 0
	defer part.recycle()
	var done foreignMessage
	for _, m := range q.foreign {
		if size >= maxQueuedMessages {
			if err := o.write(part); err != nil {
				return err
			}
			part.reset()
			size = 0
		}
		part.addBetween(q, done, m)
		e, err := convert.ToPulsar(m.entry, o.conn.server.opts.MaxMessageSize)
		if err != nil { // It was checked when it came. To pass over it would lose it (P8).
			o.conn.log.Error("a Kafka entry cannot be converted, so its consumer is stuck; skip it to go on",
				"entry", entry.ID{Ledger: m.header.Ledger, Entry: m.header.Entry}.String(), "cause", err)
			return fmt.Errorf("convert a Kafka entry: %w", err)
		}
		size += part.addMessage(&m.header, e.Body())
		done = m
	}
	part.addBetween(q, done, foreignMessage{at: len(q.bytes), splices: len(q.splices)})
	return o.write(part)
}

// addBetween adds what other frames have between two of their foreign messages.
func (q *frames) addBetween(other *frames, from, to foreignMessage) {
	for _, s := range other.splices[from.splices:to.splices] {
		q.splices = append(q.splices, splice{len(q.bytes) + s.at - from.at, s.body})
	}
	q.bytes = append(q.bytes, other.bytes[from.at:to.at]...)
}
