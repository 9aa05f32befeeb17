// Package pulsarbatch opens the payload of a Pulsar entry, which publishing and
// dispatch never do, and packs it again.
package pulsarbatch

import (
	"encoding/binary"
	"errors"
	"fmt"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	pb "geminga/internal/base/wire/pulsarwire/pulsarpb"
)

// MaxPayloadBytes limits a batch once it is decompressed.
const MaxPayloadBytes = 64 << 20

// maxFields limits the metadata of a message in a batch. Decoded, a property takes many times its bytes.
const maxFields = 1 << 17

// ErrOpaque means that a batch is encrypted, malformed or over the limit.
var ErrOpaque = errors.New("the batch cannot be opened")

// Message is one message of a batch.
type Message struct {
	Metadata *pb.SingleMessageMetadata
	Payload  []byte
}

// Split cuts what a frame's checksum covers into its metadata and its payload.
func Split(checked []byte) (*pb.MessageMetadata, []byte, error) {
	metadata := &pb.MessageMetadata{}
	payload, err := cutSized(checked, metadata)
	return metadata, payload, err
}

// Unpack returns the messages in the payload of a batch.
func Unpack(metadata *pb.MessageMetadata, payload []byte) (messages []Message, err error) {
	if err := Each(metadata, payload, func(m Message) { messages = append(messages, m) }); err != nil {
		return nil, err
	}
	return messages, nil
}

// Each visits the messages in the payload of a batch, up to the first that is malformed.
func Each(metadata *pb.MessageMetadata, payload []byte, visit func(Message)) (err error) {
	if len(metadata.GetEncryptionKeys()) > 0 {
		return fmt.Errorf("%w: it is encrypted", ErrOpaque)
	}
	if payload, err = decompress(metadata.GetCompression(), payload, int64(metadata.GetUncompressedSize())); err != nil {
		return fmt.Errorf("%w: %w", ErrOpaque, err)
	}
	for range metadata.GetNumMessagesInBatch() {
		if overcrowded(payload) {
			return fmt.Errorf("%w: a message has over %d properties", ErrOpaque, maxFields)
		}
		single := &pb.SingleMessageMetadata{}
		if payload, err = cutSized(payload, single); err != nil {
			return err
		}
		size := int(single.GetPayloadSize())
		if size < 0 || size > len(payload) {
			return fmt.Errorf("%w: a message runs past its end", ErrOpaque)
		}
		visit(Message{single, payload[:size]})
		payload = payload[size:]
	}
	return nil
}

// overcrowded reports whether the sized metadata that opens b has too many fields.
func overcrowded(b []byte) bool {
	if len(b) < 4 || binary.BigEndian.Uint32(b) <= 2*maxFields {
		return false
	}
	b = b[4:min(4+int64(binary.BigEndian.Uint32(b)), int64(len(b)))]
	for range maxFields {
		_, _, size := protowire.ConsumeField(b)
		if size < 0 {
			return false
		}
		b = b[size:]
	}
	return len(b) > 0
}

// Pack returns what the checksum covers of a batch with these messages, compressed
// as its metadata says. It sets the sizes in that.
func Pack(metadata *pb.MessageMetadata, messages []Message) (checked []byte, err error) {
	var payload []byte
	for _, m := range messages {
		if payload, err = Append(payload, m); err != nil {
			return nil, err
		}
	}
	metadata.NumMessagesInBatch = new(int32(len(messages)))
	return Join(metadata, payload)
}

// Append adds a message to the payload of a batch. It sets the size in the message's metadata.
func Append(payload []byte, m Message) ([]byte, error) {
	m.Metadata.PayloadSize = new(int32(len(m.Payload)))
	payload, err := appendSized(payload, m.Metadata)
	return append(payload, m.Payload...), err
}

// Join undoes Split and Plain. It sets the payload's size in the metadata.
func Join(metadata *pb.MessageMetadata, plain []byte) (checked []byte, err error) {
	metadata.UncompressedSize = new(uint32(len(plain)))
	if checked, err = appendSized(nil, metadata); err != nil {
		return nil, err
	}
	payload, err := compress(metadata.GetCompression(), plain)
	return append(checked, payload...), err
}

func appendSized(dst []byte, m proto.Message) ([]byte, error) {
	return proto.MarshalOptions{}.MarshalAppend(binary.BigEndian.AppendUint32(dst, uint32(proto.Size(m))), m)
}

func cutSized(b []byte, m proto.Message) (rest []byte, _ error) {
	if len(b) < 4 || int64(binary.BigEndian.Uint32(b)) > int64(len(b)-4) {
		return nil, fmt.Errorf("%w: its metadata runs past its end", ErrOpaque)
	}
	end := 4 + int(binary.BigEndian.Uint32(b))
	if err := proto.Unmarshal(b[4:end], m); err != nil {
		return nil, fmt.Errorf("%w: %w", ErrOpaque, err)
	}
	return b[end:], nil
}
