package web

import (
	"maps"
	"slices"
	"time"

	pb "geminga/internal/base/wire/pulsarwire/pulsarpb"
	"geminga/internal/front/agent"
)

// delivery is a message as a consumer or reader gets it.
type delivery struct {
	MessageID         string             `json:"messageId"`
	Payload           []byte             `json:"payload"`
	Properties        map[string]string  `json:"properties"`
	PublishTime       string             `json:"publishTime"`
	RedeliveryCount   uint32             `json:"redeliveryCount"`
	EventTime         string             `json:"eventTime,omitempty"`
	Key               *string            `json:"key,omitempty"`
	EncryptionContext *encryptionContext `json:"encryptionContext,omitempty"`
	// Topic is ours, for a consumer of several.
	Topic string `json:"topic,omitempty"`
}

type encryptionContext struct {
	Keys             map[string]encryptionKey `json:"keys"`
	Param            []byte                   `json:"param"`
	Algorithm        *string                  `json:"algorithm"`
	CompressionType  string                   `json:"compressionType"`
	UncompressedSize uint32                   `json:"uncompressedMessageSize"`
	BatchSize        *int32                   `json:"batchSize"`
}

type encryptionKey struct {
	KeyValue []byte            `json:"keyValue"`
	Metadata map[string]string `json:"metadata"`
}

func deliveryOf(m *agent.Received) delivery {
	d := delivery{
		MessageID: m.ID.Base64(), Payload: m.Payload, Properties: mapOf(m.Properties), Key: m.Key,
		PublishTime: formatTime(m.PublishTime), RedeliveryCount: m.Redeliveries,
	}
	if m.Null {
		d.Payload = nil
	} else if d.Payload == nil {
		d.Payload = []byte{}
	}
	if m.EventTime != 0 {
		d.EventTime = formatTime(m.EventTime)
	}
	if e := m.Encrypted; e != nil {
		d.EncryptionContext = &encryptionContext{
			Keys: map[string]encryptionKey{}, Param: e.GetEncryptionParam(), Algorithm: e.EncryptionAlgo,
			CompressionType: e.GetCompression().String(), UncompressedSize: e.GetUncompressedSize(), BatchSize: e.NumMessagesInBatch,
		}
		for _, key := range e.GetEncryptionKeys() {
			d.EncryptionContext.Keys[key.GetKey()] = encryptionKey{key.GetValue(), mapOf(key.GetMetadata())}
		}
	}
	return d
}

func formatTime(millis int64) string { return time.UnixMilli(millis).UTC().Format(time.RFC3339Nano) }

func mapOf(pairs []*pb.KeyValue) map[string]string {
	m := make(map[string]string, len(pairs))
	for _, pair := range pairs {
		m[pair.GetKey()] = pair.GetValue()
	}
	return m
}

func pairsOf[Text ~string](m map[string]Text) (pairs []*pb.KeyValue) {
	for _, key := range slices.Sorted(maps.Keys(m)) {
		pairs = append(pairs, &pb.KeyValue{Key: &key, Value: new(string(m[key]))})
	}
	return pairs
}
