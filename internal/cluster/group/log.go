package group

import (
	"fmt"
	"hash/crc32"
	"strconv"
	"strings"
	"time"

	"geminga/internal/base/entry"
	"geminga/internal/base/meta"
	"geminga/internal/base/name"
	"geminga/internal/base/wire/pulsarbatch"
	"geminga/internal/base/wire/pulsarwire"
	pb "geminga/internal/base/wire/pulsarwire/pulsarpb"
	"geminga/internal/cluster/group/grouppb"
	"geminga/internal/cluster/group/membership"
	"geminga/internal/topics/catalog"
	"geminga/internal/topics/policy"
)

const (
	producerName        = "coordinator"
	compactionThreshold = 1 << 20
	// An entry ends once it has reached either. Compaction keeps a place in it for
	// each record, for as long as any of them survives.
	entryRecords, entryBytes = 64, 512 << 10
)

// LogPolicies returns those of a group log, given its namespace's. They remove only what
// compaction has replaced, and refuse nothing.
func LogPolicies(namespace policy.Policies) policy.Policies {
	return policy.Policies{
		Quorums: namespace.Quorums, Placement: namespace.Placement, CompactionThreshold: compactionThreshold,
		Rollover: policy.Rollover{MaxEntries: 50_000, MaxBytes: 4 * compactionThreshold, MaxAge: 4 * time.Hour},
	}
}

// record is a keyed message of the log. One with no value deletes its key.
type record struct {
	key   string
	value []byte
}

// The kinds of key. The group's id comes last, so it may hold anything.
const (
	offsetKind = "o" // o/TOPIC ID/PARTITION/GROUP
	memberKind = "m" // m/ESCAPED KEY OF THE MEMBERSHIP'S RECORD/GROUP
)

func offsetKey(id string, topic catalog.ID, partition int32) string {
	return offsetKind + "/" + topic.String() + "/" + strconv.Itoa(int(partition)) + "/" + id
}

func memberKey(id, key string) string { return memberKind + "/" + name.Escape(key) + "/" + id }

func (o Offset) encode() []byte {
	return meta.Encode(&grouppb.Offset{Offset: o.Next, LeaderEpoch: o.LeaderEpoch, Metadata: []byte(o.Metadata), CommittedUnixMs: o.committed})
}

// packRecords returns at least one entry. Compaction drops the message with no key
// that stands for no records.
func packRecords(records []record, now time.Time) (entries []entry.Entry, _ error) {
	if len(records) == 0 {
		e, err := packBatch([]pulsarbatch.Message{{Metadata: &pb.SingleMessageMetadata{}}}, now)
		return []entry.Entry{e}, err
	}
	var batch []pulsarbatch.Message
	bytes := 0
	for i, r := range records {
		batch = append(batch, pulsarbatch.Message{Metadata: &pb.SingleMessageMetadata{PartitionKey: new(r.key)}, Payload: r.value})
		if bytes += len(r.key) + len(r.value); bytes < entryBytes && len(batch) < entryRecords && i < len(records)-1 {
			continue
		}
		e, err := packBatch(batch, now)
		if err != nil {
			return nil, err
		}
		entries, batch, bytes = append(entries, e), batch[:0], 0
	}
	return entries, nil
}

func packBatch(batch []pulsarbatch.Message, now time.Time) (entry.Entry, error) {
	metadata := &pb.MessageMetadata{ProducerName: new(producerName), SequenceId: new(uint64(0)), PublishTime: new(uint64(now.UnixMilli()))}
	checked, err := pulsarbatch.Pack(metadata, batch)
	var scanned pulsarwire.Metadata
	if err == nil {
		err = scanned.Scan(checked)
	}
	if err != nil {
		return nil, err
	}
	return entry.FromPulsar(make([]byte, entry.PulsarSize(checked)), checked, crc32.Checksum(checked, crc32.MakeTable(crc32.Castagnoli)), &scanned), nil
}

// replay applies an entry of the log. What it cannot read fails the load, since a
// missing offset would let data go (P4).
func (s *shard) replay(e entry.Entry) error {
	metadata, payload, err := pulsarbatch.Split(e.Checked())
	if err != nil {
		return err
	}
	batch, err := pulsarbatch.Unpack(metadata, payload)
	for _, m := range batch {
		if err == nil && m.Metadata.PartitionKey != nil && !m.Metadata.GetCompactedOut() {
			err = s.restore(record{m.Metadata.GetPartitionKey(), m.Payload})
		}
	}
	return err
}

func (s *shard) restore(r record) error {
	if len(r.value) == 0 {
		r.value = nil
	}
	kind, rest, _ := strings.Cut(r.key, "/")
	first, rest, whole := strings.Cut(rest, "/")
	switch {
	case kind == memberKind && whole:
		if key, err := name.Unescape(first); err == nil {
			return s.group(rest).members.Restore(membership.Record{Key: key, Value: r.value})
		}
	case kind == offsetKind:
		number, id, whole := strings.Cut(rest, "/")
		topic, topicErr := catalog.ParseID(first)
		if partition, err := strconv.ParseInt(number, 10, 32); whole && err == nil && topicErr == nil {
			return s.restoreOffset(s.group(id), topic, int32(partition), r)
		}
	}
	return fmt.Errorf("%w: the key %.100q is of no known kind; run a newer geminga", meta.ErrBadRecord, r.key)
}

func (s *shard) restoreOffset(g *group, topic catalog.ID, partition int32, r record) error {
	if r.value == nil {
		s.dropOffset(g, topic, partition)
		return nil
	}
	var stored grouppb.Offset
	if err := meta.Decode(meta.KV{Key: r.key, Value: r.value}, &stored); err != nil {
		return err
	}
	s.setOffset(g, topic, partition, Offset{
		Next: stored.GetOffset(), LeaderEpoch: stored.GetLeaderEpoch(), Metadata: string(stored.GetMetadata()), committed: stored.GetCommittedUnixMs(),
	})
	return nil
}
