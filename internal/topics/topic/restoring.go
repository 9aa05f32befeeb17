package topic

import (
	"errors"
	"fmt"
	"time"

	"geminga/internal/base/meta"
	"geminga/internal/topics/compact"
	"geminga/internal/topics/dedup"
	"geminga/internal/topics/delay"
	"geminga/internal/topics/partition"
	"geminga/internal/topics/sequence"
	"geminga/internal/topics/statelog"
	"geminga/internal/topics/stream"
	"geminga/internal/topics/topic/topicpb"
)

// CheckArrivingRecord says whether a backup may bring a partition a record that names no ledger.
func CheckArrivingRecord(record string, value []byte) error {
	into, err := decodePortable(record, meta.KV{Key: record, Value: value})
	if err != nil {
		return err
	}
	if sub, ok := into.(*topicpb.Subscription); ok && (record != fmt.Sprintf("%s%016x", subscriptionsDir, sub.GetId()) || sub.GetName() == "" || sub.GetStart() < 0) {
		return fmt.Errorf("%w: %.100q is not the subscription that its key names", meta.ErrBadRecord, record)
	}
	return nil
}

// Arrived is the partition that a restore is about to record.
type Arrived struct {
	stream.Arrived
	// Unacknowledged is the first entry that any subscription needs, or End.
	Unacknowledged int64
	Compacted      compact.Extent
}

// CheckArrived says whether a load would take a partition with these records, whose
// state ledger has these entries.
func CheckArrived(records partition.Records, state [][]byte) (a Arrived, err error) {
	if a.Arrived, err = stream.CheckArrived(records); err != nil {
		return a, err
	}
	outline, outlineErr := Inspect(records)
	saved, err := statelog.Replay(state)
	if err = errors.Join(outlineErr, err); err != nil {
		return a, err
	}
	cursors, cursorsErr := outline.Cursors(saved)
	_, marksErr := dedup.Load(saved.Of(marksKey).Chunks, time.Now())
	_, sequencesErr := sequence.Load(saved.Of(sequencesKey).Chunks)
	delays, err := delay.Load(delay.Standard(), saved.Of(statelog.DelaysKey()).Chunks)
	if err = errors.Join(cursorsErr, marksErr, sequencesErr, err); err != nil {
		return a, err
	}
	a.Unacknowledged, a.Compacted = a.End, outline.Compacted
	reach, names := max(a.Compacted.Horizon, delays.End()), map[string]bool{}
	for i, acks := range cursors {
		subscription := outline.Subscriptions[i].GetName()
		if names[subscription] {
			return a, fmt.Errorf("%w: two subscriptions are named %.100q", meta.ErrBadRecord, subscription)
		}
		names[subscription], reach, a.Unacknowledged = true, max(reach, acks.End()), min(a.Unacknowledged, acks.First())
	}
	if reach > a.End {
		return a, fmt.Errorf("%w: its state reaches entry %d, but its log ends at %d", meta.ErrBadRecord, reach, a.End)
	}
	return a, nil
}
