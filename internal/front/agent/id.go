package agent

import (
	"encoding/base64"
	"errors"
	"fmt"
	"strings"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"geminga/internal/base/entry"
	"geminga/internal/base/wire/pulsarwire"
	pb "geminga/internal/base/wire/pulsarwire/pulsarpb"
	"geminga/internal/front/pulsar"
)

// chunksField is our addition to MessageIdData, which Pulsar's clients skip. It lists
// the earlier chunks, so that an id alone is enough to acknowledge a whole message.
const chunksField = 1000

// ErrBadID means that a text is not the id of a message that a client could have had.
var ErrBadID = errors.New("not a message id; pass the messageId of a message as it came")

// ID names a message within its topic.
type ID struct {
	entry.ID
	Partition int32 // -1 if the topic has none.
	// BatchIndex is -1, and BatchSize 0, for a message that has an entry to itself.
	BatchIndex, BatchSize int32
	// EarlierChunks are the other entries of a chunked message.
	EarlierChunks []entry.ID
}

func entryID(id *pb.MessageIdData) entry.ID {
	return entry.ID{Ledger: int64(id.GetLedgerId()), Entry: int64(id.GetEntryId())}
}

// Base64 returns the id as Pulsar's WebSocket API has it.
func (id ID) Base64() string {
	data := pulsar.WireID(id.ID)
	if data.BatchSize = &id.BatchSize; id.Partition >= 0 {
		data.Partition = &id.Partition
	}
	if id.BatchIndex >= 0 {
		data.BatchIndex = &id.BatchIndex
	}
	var chunks []byte
	for i, chunk := range id.EarlierChunks {
		if i == 0 {
			data.FirstChunkMessageId = pulsar.WireID(chunk)
		}
		chunks = protowire.AppendVarint(protowire.AppendVarint(chunks, uint64(chunk.Ledger)), uint64(chunk.Entry))
	}
	encoded, _ := proto.Marshal(data) // Its required fields are set.
	if chunks != nil {
		encoded = protowire.AppendBytes(protowire.AppendTag(encoded, chunksField, protowire.BytesType), chunks)
	}
	return base64.StdEncoding.EncodeToString(encoded)
}

// Plain returns LEDGER:ENTRY:PARTITION.
func (id ID) Plain() string { return fmt.Sprintf("%d:%d:%d", id.Ledger, id.Entry, id.Partition) }

// ParseID reverses Base64. A space stands for a plus that was not escaped in a URL.
func ParseID(text string) (ID, error) {
	bad := fmt.Errorf("%.60q is %w", text, ErrBadID)
	if len(text) > 32*maxChunks {
		return ID{}, bad
	}
	var data pb.MessageIdData
	encoded, err := base64.StdEncoding.DecodeString(strings.ReplaceAll(text, " ", "+"))
	if err != nil || (proto.UnmarshalOptions{RecursionLimit: 4}).Unmarshal(encoded, &data) != nil {
		return ID{}, bad
	}
	id := ID{ID: entryID(&data), Partition: max(data.GetPartition(), -1), BatchIndex: max(data.GetBatchIndex(), -1), BatchSize: data.GetBatchSize()}
	if id.BatchSize < 0 || max(id.BatchSize, id.BatchIndex) > pulsarwire.MaxBatchMessages {
		return ID{}, bad
	}
	unknown := data.ProtoReflect().GetUnknown()
	if field, _, n := protowire.ConsumeTag(unknown); n > 0 && field == chunksField {
		for list, _ := protowire.ConsumeBytes(unknown[n:]); len(list) > 0; {
			ledger, n := protowire.ConsumeVarint(list)
			number, m := protowire.ConsumeVarint(list[max(n, 0):])
			if n < 0 || m < 0 || len(id.EarlierChunks) == maxChunks {
				return ID{}, bad
			}
			id.EarlierChunks, list = append(id.EarlierChunks, entry.ID{Ledger: int64(ledger), Entry: int64(number)}), list[n+m:]
		}
	}
	return id, nil
}

// entries returns the entries that hold the message.
func (id ID) entries() []*pb.MessageIdData {
	all := []*pb.MessageIdData{pulsar.WireID(id.ID)}
	for _, chunk := range id.EarlierChunks {
		all = append(all, pulsar.WireID(chunk))
	}
	return all
}

// acks returns what acknowledges this message, and no other of its batch.
func (id ID) acks() []*pb.MessageIdData {
	all := id.entries()
	if id.BatchIndex >= 0 && id.BatchSize > 1 {
		left := make([]int64, (id.BatchSize+63)/64)
		for i := range left {
			left[i] = int64(^uint64(0) >> max(0, 64*(i+1)-int(id.BatchSize)))
		}
		left[id.BatchIndex/64] &^= 1 << (id.BatchIndex % 64)
		all[0].AckSet = left
	}
	return all
}
