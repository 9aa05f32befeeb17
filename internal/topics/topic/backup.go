package topic

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/emptypb"

	"geminga/internal/base/meta"
	"geminga/internal/topics/partition"
	"geminga/internal/topics/statelog"
	"geminga/internal/topics/stream"
	"geminga/internal/topics/topic/topicpb"
)

// A backup reads a partition's records first. A loaded partition then adds what a
// recovery would find beyond them. Nothing in the records can lie past that later end.

// frontierPatience is how long a frontier waits for acknowledgements that asked for no receipt.
const frontierPatience = time.Second

// FrontierQuery describes records that have been read.
type FrontierQuery struct {
	// Claim is the token in them, and From the end of the segments that have an extent.
	Claim uint64 `json:"claim"`
	From  int64  `json:"from"`
}

// Frontier is how far a partition is durable at one moment. Its size depends neither on
// the log's nor on the state's.
type Frontier struct {
	// Outdated says that the records are too old to go with it, and that it has nothing else.
	Outdated bool           `json:"outdated,omitempty"`
	Pieces   []stream.Piece `json:"pieces,omitempty"`
	State    statelog.Form  `json:"state"`
	// Cursors are the ids of the subscriptions whose cursors are saved, sorted.
	Cursors []uint64 `json:"cursors,omitempty"`
}

// Frontier pauses nobody, and closes no ledger.
func (t *Topic) Frontier(ctx context.Context, q FrontierQuery) (f Frontier, err error) {
	if q.Claim != t.host.Claim.Token() {
		return Frontier{Outdated: true}, nil
	}
	ctx, cancel := context.WithTimeout(ctx, frontierPatience)
	defer cancel()
	_ = t.await(ctx, t.state.Sync) // What was confirmed is durable whatever comes of this.
	err = t.call(func() error {
		pieces, ok := t.stream.PiecesFrom(q.From)
		if !ok {
			f.Outdated = true
			return nil
		}
		f = Frontier{Pieces: pieces, State: t.state.Durable()}
		for sub := range t.cursors {
			if sub.Durable {
				f.Cursors = append(f.Cursors, sub.id)
			}
		}
		return nil
	})
	slices.Sort(f.Cursors)
	return f, err
}

// Portable returns the records that a backup keeps, other than those of ledgers and of
// state, with their names for keys. Of the subscriptions it keeps the chosen, and
// returns their ids.
func Portable(records partition.Records, chosen func(id uint64) bool) (kept []meta.KV, subscriptions []uint64, _ error) {
	folded := statelog.Folded(records).Key
	for _, kv := range records.Others() {
		name := records.Name(kv)
		if kv.Key == folded || name == emptiedKey || strings.HasPrefix(name, trashedDir) {
			continue // The last two belong to the trash.
		}
		record, err := decodePortable(name, kv)
		if err != nil {
			return nil, nil, err
		}
		if sub, ok := record.(*topicpb.Subscription); ok {
			if !chosen(sub.GetId()) {
				continue
			}
			subscriptions = append(subscriptions, sub.GetId())
		}
		kept = append(kept, meta.KV{Key: name, Value: kv.Value})
	}
	return kept, subscriptions, nil
}

// decodePortable has the kinds of record that a backup keeps and a restore takes.
func decodePortable(name string, kv meta.KV) (record proto.Message, _ error) {
	switch {
	case name == stream.Origin(partition.Records{}).Key, name == inheritedKey:
		record = &emptypb.Empty{}
	case name == terminationKey:
		record = &topicpb.Termination{}
	case name == epochKey:
		record = &topicpb.Epoch{}
	case strings.HasPrefix(name, subscriptionsDir):
		record = &topicpb.Subscription{}
	default:
		return nil, fmt.Errorf("%w: %.200q is of an unknown kind; run a newer geminga", meta.ErrBadRecord, kv.Key)
	}
	return record, meta.Decode(kv, record)
}
