package browse

import (
	"bytes"
	"encoding/base64"
	"fmt"
	"unicode/utf8"

	"geminga/internal/base/entry"
	"geminga/internal/base/wire/kafkabatch"
	"geminga/internal/base/wire/pulsarbatch"
	pb "geminga/internal/base/wire/pulsarwire/pulsarpb"
	"geminga/internal/front/view"
	"geminga/internal/topics/payload"
	"geminga/internal/topics/schema"
	"geminga/internal/topics/schema/jsontext"
)

const (
	// maxPropertyBytes bounds those of one message, and overhead is what each property, or
	// message, is taken to cost besides its text.
	maxPropertyBytes, overhead = 64 << 10, 64
	maxProducerBytes           = 1 << 10
)

// record is a message whose key and value have yet to be decoded. A nil one is null.
type record struct {
	view.Message
	index      int
	batched    bool
	key, value []byte
	// schema is the version to decode it by, or nil.
	schema *schema.Version
	// propertyBytes is the cost of its properties.
	propertyBytes int
}

// opener takes entries apart.
type opener struct {
	// wants says whether a message is worth building, and take is given those that are.
	wants func(index int) bool
	take  func(record)
	// undo takes back all that an entry has given.
	undo func()
	// work counts bytes, once decompressed.
	work int
}

// open gives an entry that cannot be taken apart as one message.
func (o *opener) open(e entry.Entry) {
	whole := record{Message: view.Message{Protocol: "pulsar", PublishTime: e.BrokerTime()}, value: e.Body()}
	var err error
	switch o.work += len(e); {
	case e.Is(entry.Marker):
	case e.Format() == entry.Kafka:
		whole.Protocol, err = "kafka", o.openKafka(e.Kafka())
	default:
		err = o.openPulsar(e, &whole)
	}
	if err != nil {
		o.undo()
		if whole.Opaque = err.Error(); o.wants(0) {
			o.take(whole)
		}
	}
}

func (o *opener) openKafka(b kafkabatch.Batch) error {
	if b.Control() {
		return nil
	}
	return b.Records(func(k kafkabatch.Record) error {
		o.work += overhead*(1+k.Headers.Len()) + len(k.Key) + len(k.Value)
		if !o.wants(k.OffsetDelta) {
			return nil
		}
		r := record{
			Message: view.Message{Protocol: "kafka", PublishTime: max(k.Timestamp, 0), SequenceID: kafkabatch.None},
			index:   k.OffsetDelta, batched: true, key: bytes.Clone(k.Key), value: bytes.Clone(k.Value), schema: new(Latest),
		}
		if b.ProducerID() != kafkabatch.None {
			r.Producer, r.SequenceID = fmt.Sprint(b.ProducerID()), int64(b.BaseSequence())+int64(k.OffsetDelta)
		}
		for key, value := range k.Headers.All() {
			addProperty(&r, key, value)
		}
		o.take(r)
		return nil
	})
}

// openPulsar fills in whole, which stands for the entry if it fails.
func (o *opener) openPulsar(e entry.Entry, whole *record) error {
	m, packed, err := pulsarbatch.Split(e.Checked())
	if err != nil {
		return err
	}
	o.work += min(int(m.GetUncompressedSize()), pulsarbatch.MaxPayloadBytes)
	shared := record{schema: new(Latest), Message: view.Message{
		Protocol: whole.Protocol, Producer: jsontext.Clip(m.GetProducerName(), maxProducerBytes), SequenceID: int64(m.GetSequenceId()),
		PublishTime: int64(m.GetPublishTime()), DeliverAt: m.GetDeliverAtTime(),
	}}
	if version, err := schema.ParseVersion(m.GetSchemaVersion()); version == schema.Plain {
		shared.schema = nil
	} else if err == nil {
		shared.schema, shared.SchemaVersion = &version, new(int64(version))
	}
	if *whole = pulsarRecord(shared, m, m.PartitionKey != nil, packed); m.NumMessagesInBatch != nil && m.GetNumChunksFromMsg() <= 1 {
		return o.openPulsarBatch(shared, m, packed)
	}
	plain, err := pulsarbatch.Plain(m, packed)
	if err != nil {
		return err
	}
	r := pulsarRecord(shared, m, m.PartitionKey != nil, plain)
	if m.GetNumChunksFromMsg() > 1 {
		r.Opaque = fmt.Sprintf("it is chunk %d of %d", int64(m.GetChunkId())+1, m.GetNumChunksFromMsg())
	}
	if o.wants(0) {
		o.take(r)
	}
	return nil
}

func (o *opener) openPulsarBatch(shared record, m *pb.MessageMetadata, packed []byte) error {
	index := -1
	return pulsarbatch.Each(m, packed, func(single pulsarbatch.Message) {
		own := single.Metadata
		if index, o.work = index+1, o.work+overhead; own.GetCompactedOut() || !o.wants(index) {
			return
		}
		r := pulsarRecord(shared, own, own.PartitionKey != nil, single.Payload)
		if r.index, r.batched, r.SequenceID = index, true, shared.SequenceID+int64(index); own.SequenceId != nil {
			r.SequenceID = int64(own.GetSequenceId())
		}
		o.take(r)
	})
}

// pulsarMetadata is what a message has, whether alone or in a batch.
type pulsarMetadata interface {
	GetPartitionKey() string
	GetPartitionKeyB64Encoded() bool
	GetNullPartitionKey() bool
	GetNullValue() bool
	GetEventTime() uint64
	GetProperties() []*pb.KeyValue
}

func pulsarRecord(shared record, m pulsarMetadata, keyed bool, value []byte) record {
	r := shared
	if r.value = value; m.GetNullValue() {
		r.value = nil
	} else if value == nil {
		r.value = []byte{}
	}
	if r.EventTime = int64(m.GetEventTime()); keyed && !m.GetNullPartitionKey() {
		r.key = []byte(m.GetPartitionKey())
	}
	if r.key != nil && m.GetPartitionKeyB64Encoded() {
		if decoded, err := base64.StdEncoding.DecodeString(m.GetPartitionKey()); err == nil {
			r.key = decoded
		}
	}
	for _, p := range m.GetProperties() {
		addProperty(&r, p.GetKey(), p.GetValue())
	}
	return r
}

func addProperty[T string | []byte](r *record, key, value T) {
	cost := overhead + len(key) + len(value)
	if r.propertyBytes+cost > maxPropertyBytes {
		r.PropertiesOmitted++
		return
	}
	p := view.Property{Key: string(key), Value: string(value)}
	if !utf8.ValidString(p.Value) || r.Protocol == "kafka" && !payload.IsText([]byte(value)) {
		p.Value, p.Base64 = base64.StdEncoding.EncodeToString([]byte(value)), true
	}
	r.Properties, r.propertyBytes = append(r.Properties, p), r.propertyBytes+cost
}
