package meta

import (
	"errors"
	"fmt"

	"google.golang.org/protobuf/proto"
)

// recordVersion is the first byte of every value. A protobuf message follows.
const recordVersion = 1

// ErrBadRecord means that a stored value cannot be understood.
var ErrBadRecord = errors.New("unreadable metadata record")

// Encode returns the stored form of a record. Text from users belongs in a
// bytes field unless it is known to be UTF-8, since protobuf refuses the rest.
func Encode(record proto.Message) []byte {
	value, err := proto.MarshalOptions{Deterministic: true}.MarshalAppend([]byte{recordVersion}, record)
	if err != nil {
		panic(fmt.Sprintf("meta: encode %T: %v", record, err))
	}
	return value
}

// Decode fills record from a stored value.
func Decode(kv KV, record proto.Message) error {
	if len(kv.Value) == 0 {
		return fmt.Errorf("%w: %q is missing or empty", ErrBadRecord, kv.Key)
	}
	if version := kv.Value[0]; version != recordVersion {
		return fmt.Errorf("%w: %q has format version %d, and this geminga reads version %d; run a newer geminga",
			ErrBadRecord, kv.Key, version, recordVersion)
	}
	if err := proto.Unmarshal(kv.Value[1:], record); err != nil {
		return fmt.Errorf("%w: %q: %w", ErrBadRecord, kv.Key, err)
	}
	return nil
}
