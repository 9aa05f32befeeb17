package admin

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"math"
	"net/http"
	"strconv"
	"strings"
	"time"
	"unicode/utf16"

	"google.golang.org/protobuf/proto"

	"geminga/internal/base/convert"
	"geminga/internal/base/entry"
	"geminga/internal/base/wire/pulsarbatch"
	pb "geminga/internal/base/wire/pulsarwire/pulsarpb"
	"geminga/internal/topics/topic"
)

// An entry goes out as its payload, with its metadata in headers. All of that came
// from a producer, so every header is printable ASCII, and no browser shows the body.

// sendTimeout is how long a client that does not read may keep a message in memory.
const sendTimeout = 10 * time.Second

// opaqueHeader is ours. It says why the body is as it was stored.
const opaqueHeader = "Geminga-Opaque"

type response struct {
	header http.Header
	body   []byte
}

func (a response) send(w http.ResponseWriter) {
	for key, values := range a.header {
		w.Header()[key] = values
	}
	w.Header().Set("Content-Length", strconv.Itoa(len(a.body)))
	w.Header().Set("Cache-Control", "no-store")
	_ = http.NewResponseController(w).SetWriteDeadline(time.Now().Add(sendTimeout)) // Every real connection has one.
	_, _ = w.Write(a.body)                                                          // Only the client could be told.
}

// thenRelease returns a handler's result. It calls release once that has been sent, or now if there is an error.
func (a response) thenRelease(release func(), err error) (any, error) {
	if err != nil {
		release()
		return nil, err
	}
	return http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		defer release()
		a.send(w)
	}), nil
}

// relayedMessage leaves the entry packed, for the broker that was asked to open.
func relayedMessage(stored topic.Stored) (response, error) {
	if base64.StdEncoding.EncodedLen(len(stored.Entry)) > maxRelayedBytes-1<<10 {
		return response{}, fail(http.StatusPreconditionFailed, "%s is too large to be relayed; ask the topic's owner, which a lookup names", stored.ID)
	}
	return jsonResponse(stored)
}

func jsonResponse(value any) (response, error) {
	body, err := json.Marshal(value)
	return response{http.Header{"Content-Type": {"application/json"}}, body}, err
}

func describeMessage(stored topic.Stored) (response, error) {
	e, err := entry.Parse(stored.Entry) // It may have come from another broker.
	if err != nil {
		return response{}, err
	}
	if e, err = convert.ToPulsar(e, math.MaxInt); err != nil {
		return response{}, fmt.Errorf("convert the Kafka records of %s: %w", stored.ID, err)
	}
	m, payload, err := pulsarbatch.Split(e.Checked())
	if err != nil {
		return response{}, fmt.Errorf("read the metadata of %s: %w", stored.ID, err)
	}
	h := pulsarHeader{"Content-Type": {"application/octet-stream"}, "Content-Disposition": {"attachment"}}
	h.add("Message-ID", stored.ID.String())
	h.add("Broker-Entry-METADATA-timestamp", isoTime(e.BrokerTime()))
	h.add("Broker-Entry-METADATA-index", fmt.Sprint(e.Index()+int64(e.Messages())-1))
	h.add("Is-Encrypted", strconv.FormatBool(len(m.GetEncryptionKeys()) > 0))
	plain, err := pulsarbatch.Plain(m, payload)
	switch {
	case err != nil: // It is not called a batch, or clients would try to cut it up.
		plain, h[opaqueHeader] = payload, []string{percentEscaped(err.Error())}
	case m.NumMessagesInBatch != nil:
		h.add("num-batch-message", fmt.Sprint(m.GetNumMessagesInBatch()))
		h.add("batch-size", strconv.Itoa(len(payload)))
	}
	h.addScalars(m)
	if err := h.addUserData(m); err != nil {
		return response{}, err
	}
	return response{http.Header(h), plain}, nil
}

// pulsarHeader keeps the case of its names, on which Java's client depends.
type pulsarHeader map[string][]string

func (h pulsarHeader) add(key, value string) {
	h["X-Pulsar-"+key] = append(h["X-Pulsar-"+key], value)
}

func addIfSet[T any](h pulsarHeader, key string, value *T, format func(T) string) {
	if value != nil {
		h.add(key, format(*value))
	}
}

// Java's client takes every number for a signed one.
func decimal[T int32 | uint32 | uint64](n T) string { return strconv.FormatInt(int64(n), 10) }

func (h pulsarHeader) addScalars(m *pb.MessageMetadata) {
	addIfSet(h, "publish-time", m.PublishTime, isoTime)
	addIfSet(h, "event-time", m.EventTime, isoTime)
	addIfSet(h, "deliver-at-time", m.DeliverAtTime, isoTime)
	addIfSet(h, "sequence-id", m.SequenceId, decimal)
	addIfSet(h, "highest-sequence-id", m.HighestSequenceId, decimal)
	addIfSet(h, "null-value", m.NullValue, strconv.FormatBool)
	addIfSet(h, "null-partition-key", m.NullPartitionKey, strconv.FormatBool)
	addIfSet(h, "marker-type", m.MarkerType, decimal)
	addIfSet(h, "txnid-least-bits", m.TxnidLeastBits, decimal)
	addIfSet(h, "txnid-most-bits", m.TxnidMostBits, decimal)
	addIfSet(h, "num-chunks-from-msg", m.NumChunksFromMsg, decimal)
	addIfSet(h, "total-chunk-msg-size", m.TotalChunkMsgSize, decimal)
	addIfSet(h, "uncompressed-size", m.UncompressedSize, decimal)
	addIfSet(h, "chunk-id", m.ChunkId, decimal)
	if m.NumChunksFromMsg != nil {
		h.add("PROPERTY-TOTAL-CHUNKS", decimal(m.GetNumChunksFromMsg()))
		h.add("PROPERTY-CHUNK-ID", decimal(m.GetChunkId()))
	}
	if codec, known := pb.CompressionType_name[int32(m.GetCompression())]; known && m.Compression != nil {
		h.add("compression", codec)
	}
}

func (h pulsarHeader) addUserData(m *pb.MessageMetadata) error {
	addIfSet(h, "producer-name", m.ProducerName, percentEscaped)
	addIfSet(h, "uuid", m.Uuid, percentEscaped)
	addIfSet(h, "encryption-algo", m.EncryptionAlgo, percentEscaped)
	addIfSet(h, "replicated-from", m.ReplicatedFrom, percentEscaped)
	for _, cluster := range m.GetReplicateTo() {
		h.add("replicated-to", percentEscaped(cluster))
	}
	if key, encoded := m.GetPartitionKey(), m.GetPartitionKeyB64Encoded(); m.PartitionKey != nil {
		if percentEscaped(key) != key { // Clients can undo this one.
			key, encoded = base64.StdEncoding.EncodeToString([]byte(key)), true
		}
		h.add("partition-key", key)
		h.add("partition-key-b64-encoded", strconv.FormatBool(encoded))
	}
	h.addBytes("ordering-key", m.GetOrderingKey())
	h.addBytes("schema-version", m.GetSchemaVersion())
	h.addBytes("encryption-param", m.GetEncryptionParam())
	for _, key := range m.GetEncryptionKeys() {
		encoded, err := proto.Marshal(key)
		if err != nil {
			return err
		}
		h.addBytes("encryption-keys", encoded)
	}
	properties := map[string]string{}
	for _, pair := range m.GetProperties() {
		properties[pair.GetKey()] = pair.GetValue()
	}
	document, err := json.Marshal(properties)
	h.add("PROPERTY", asciiJSON(string(document)))
	return err
}

func (h pulsarHeader) addBytes(key string, value []byte) {
	if value != nil {
		h.add("Base64-"+key, base64.StdEncoding.EncodeToString(value))
	}
}

// percentEscaped escapes the bytes that a header would lose, or clients read in different ways.
func percentEscaped(text string) string {
	var out strings.Builder
	for i, c := range []byte(text) {
		if c < ' ' || c > '~' || c == ' ' && (i == 0 || i == len(text)-1) {
			fmt.Fprintf(&out, "%%%02X", c)
		} else {
			out.WriteByte(c)
		}
	}
	return out.String()
}

// asciiJSON rewrites a document so that it means the same in any character set.
func asciiJSON(document string) string {
	var out strings.Builder
	for _, r := range document {
		if r <= '~' {
			out.WriteRune(r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			fmt.Fprintf(&out, `\u%04x`, unit)
		}
	}
	return out.String()
}

// isoTime gives a long year the sign that Java wants. Producers do send microseconds by mistake.
func isoTime[T int64 | uint64](millis T) string {
	t := time.UnixMilli(int64(millis)).UTC()
	if t.Year() > 9999 {
		return "+" + t.Format(timeLayout)
	}
	return t.Format(timeLayout)
}
