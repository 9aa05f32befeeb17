package convert

import (
	"encoding/base64"
	"encoding/binary"
	"fmt"
	"net/url"
	"unicode/utf8"

	"google.golang.org/protobuf/encoding/protowire"

	"geminga/internal/base/entry"
	"geminga/internal/base/wire/kafkabatch"
	"geminga/internal/base/wire/pulsarbatch"
	pb "geminga/internal/base/wire/pulsarwire/pulsarpb"
)

// ProducerName is the producer that Pulsar's clients see behind a Kafka record.
const ProducerName = "kafka"

// Fields of SingleMessageMetadata, which is encoded by hand since there is one for every record.
const (
	propertiesField   = 1
	keyField          = 2
	payloadSizeField  = 3
	compactedOutField = 4
	eventTimeField    = 5
	keyIsBase64Field  = 6
	orderingKeyField  = 7
	nullValueField    = 9
)

var errExpands = fmt.Errorf("%w: as Pulsar messages it has over %d bytes; send smaller batches", kafkabatch.ErrTooLarge, pulsarbatch.MaxPayloadBytes)

// ToPulsar returns a stamped entry as Pulsar's clients read it: a Pulsar entry as it is, and
// a Kafka entry as a batch. That is compressed only if it would not otherwise fit
// maxMessageSize. It may take long, so no loop calls it.
func ToPulsar(e entry.Entry, maxMessageSize int) (entry.Entry, error) {
	if e.Format() == entry.Pulsar {
		return e, nil
	}
	checked, err := asMessages(e.Kafka(), maxMessageSize, &pb.MessageMetadata{
		PublishTime: new(uint64(e.PublishTime())), SequenceId: new(uint64(e.Index())), HighestSequenceId: new(uint64(e.Index()) + uint64(e.Messages()-1)),
	})
	if err != nil {
		return nil, err
	}
	return e.WithChecked(checked), nil
}

// FitsPulsar refuses, with kafkabatch.ErrTooLarge, a checked batch that no Pulsar client could
// be sent: one that gets a larger message than maxMessageSize hangs up, or discards it. For
// all but huge batches this is one comparison.
func FitsPulsar(b kafkabatch.Batch, s kafkabatch.Summary, maxMessageSize int) error {
	// A binary key is there twice, and a header up to three times escaped and once in base64.
	const perRecord, perKeyByte, perHeaderByte = 64, 2, 8
	most := s.PlainBytes + perRecord*b.Count() + perKeyByte*s.KeyBytes + perHeaderByte*s.HeaderBytes
	if most <= min(room(b, maxMessageSize), pulsarbatch.MaxPayloadBytes) {
		return nil
	}
	checked, err := asMessages(b, maxMessageSize, &pb.MessageMetadata{PublishTime: new(uint64(0)), SequenceId: new(uint64(0))})
	if err != nil {
		return err
	}
	if size := payloadSize(checked); size > room(b, maxMessageSize) {
		return fmt.Errorf("%w: as Pulsar messages it has %d bytes, where maxMessageSize is %d; send smaller batches", kafkabatch.ErrTooLarge, size, maxMessageSize)
	}
	return nil
}

// room is what a frame has for the payload beside the longest set of acknowledgements.
func room(b kafkabatch.Batch, maxMessageSize int) int {
	return maxMessageSize - b.Span()/64*(1+binary.MaxVarintLen64)
}

func payloadSize(checked []byte) int { return len(checked) - 4 - int(binary.BigEndian.Uint32(checked)) }

func asMessages(b kafkabatch.Batch, maxMessageSize int, metadata *pb.MessageMetadata) ([]byte, error) {
	defer converting.Enter().Unlock()
	w := messageWriter{payload: make([]byte, 0, len(b)+16*min(b.Span(), len(b)))}
	if err := b.Records(w.add); err != nil {
		return nil, err
	}
	w.skipTo(b.Span())
	metadata.ProducerName, metadata.NumMessagesInBatch = new(ProducerName), new(int32(b.Span()))
	if len(w.payload) > room(b, maxMessageSize) {
		metadata.Compression = pb.CompressionType_ZSTD.Enum()
	}
	return pulsarbatch.Join(metadata, w.payload)
}

// messageWriter turns the records of one batch into the payload of a Pulsar batch.
type messageWriter struct {
	payload []byte
	next    int
	headers []header       // Scratch.
	places  map[string]int // Scratch: where each name is in headers.
}

type header struct{ name, value []byte }

// skipTo keeps the places of records that compaction has removed.
func (w *messageWriter) skipTo(index int) {
	for ; w.next < index; w.next++ {
		start := w.begin()
		w.varint(compactedOutField, 1)
		w.end(start, nil)
	}
}

func (w *messageWriter) add(r kafkabatch.Record) error {
	w.skipTo(r.OffsetDelta)
	start := w.begin()
	w.addHeaders(r.Headers)
	switch {
	case r.Key == nil:
	case utf8.Valid(r.Key):
		w.bytes(keyField, r.Key)
	default:
		w.bytes(keyField, base64.StdEncoding.AppendEncode(nil, r.Key))
		w.varint(keyIsBase64Field, 1)
		w.bytes(orderingKeyField, r.Key) // Not every client decodes the other.
	}
	if r.Timestamp > 0 {
		w.varint(eventTimeField, uint64(r.Timestamp))
	}
	if r.Value == nil {
		w.varint(nullValueField, 1)
	}
	w.end(start, r.Value)
	if w.next++; len(w.payload) > pulsarbatch.MaxPayloadBytes {
		return errExpands
	}
	return nil
}

// addHeaders makes properties, which are text and have one value for each name. If that
// loses anything, HeadersProperty has it all.
func (w *messageWriter) addHeaders(headers kafkabatch.Headers) {
	if headers.Len() == 0 {
		return
	}
	exact := true
	w.headers = w.headers[:0]
	w.places = nil
	for name, value := range headers.All() {
		if !utf8.Valid(name) || string(name) == HeadersProperty {
			exact = false
			continue
		}
		if value == nil || !utf8.Valid(value) {
			exact, value = false, base64.StdEncoding.AppendEncode(nil, value)
		}
		if i := w.place(name); i < len(w.headers) {
			exact, w.headers[i].value = false, value
		} else {
			w.headers = append(w.headers, header{name, value})
		}
	}
	for _, h := range w.headers {
		w.property(h.name, h.value)
	}
	if !exact {
		w.property([]byte(HeadersProperty), listHeaders(headers))
	}
}

// place returns where a name is among the headers so far, or where it is to go.
func (w *messageWriter) place(name []byte) int {
	const searched = 16 // The map holds the others.
	for i, h := range w.headers[:min(len(w.headers), searched)] {
		if string(h.name) == string(name) {
			return i
		}
	}
	if i, found := w.places[string(name)]; found {
		return i
	}
	if len(w.headers) >= searched {
		if w.places == nil {
			w.places = map[string]int{}
		}
		w.places[string(name)] = len(w.headers)
	}
	return len(w.headers)
}

// listHeaders writes them in order as a URL's query. A null value has no equals sign.
func listHeaders(headers kafkabatch.Headers) (list []byte) {
	for name, value := range headers.All() {
		if list = append(list, url.QueryEscape(string(name))...); value != nil {
			list = append(append(list, '='), url.QueryEscape(string(value))...)
		}
		list = append(list, '&')
	}
	return list[:len(list)-1]
}

func (w *messageWriter) property(name, value []byte) {
	const nameField, valueField = 1, 2
	w.payload = protowire.AppendTag(w.payload, propertiesField, protowire.BytesType)
	w.payload = protowire.AppendVarint(w.payload, uint64(2+protowire.SizeBytes(len(name))+protowire.SizeBytes(len(value))))
	w.bytes(nameField, name)
	w.bytes(valueField, value)
}

// begin leaves room for the size of a message's metadata.
func (w *messageWriter) begin() (start int) {
	w.payload = append(w.payload, 0, 0, 0, 0)
	return len(w.payload)
}

func (w *messageWriter) end(start int, value []byte) {
	w.varint(payloadSizeField, uint64(len(value)))
	binary.BigEndian.PutUint32(w.payload[start-4:], uint32(len(w.payload)-start))
	w.payload = append(w.payload, value...)
}

func (w *messageWriter) varint(field protowire.Number, n uint64) {
	w.payload = protowire.AppendVarint(protowire.AppendTag(w.payload, field, protowire.VarintType), n)
}

func (w *messageWriter) bytes(field protowire.Number, b []byte) {
	w.payload = protowire.AppendBytes(protowire.AppendTag(w.payload, field, protowire.BytesType), b)
}
