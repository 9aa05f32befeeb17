package kafka

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"geminga/internal/base/convert"
	"geminga/internal/base/wire/kafkabatch"
	"geminga/internal/storage/ledger"
	"geminga/internal/topics/access"
	"geminga/internal/topics/topic"
)

// What ListOffsets takes in the place of a time.
const (
	listLatest         = -1
	listEarliest       = -2
	listMaxTimestamp   = -3
	listEarliestLocal  = -4
	listLatestTiered   = -5
	listEarliestToTier = -6
)

// listedSince has the version that brought each of those.
var listedSince = map[int64]int16{
	listLatest: 0, listEarliest: 0, listMaxTimestamp: 7, listEarliestLocal: 8, listLatestTiered: 9, listEarliestToTier: 11,
}

// listed is an answer. Each field may be -1.
type listed struct {
	offset, timestamp int64
	epoch             int32
}

var noneListed = listed{-1, -1, -1}

// errListed ends a scan that has its answer.
var errListed = errors.New("found")

func (c *conn) listOffsets(r request, req *kmsg.ListOffsetsRequest) kmsg.Response {
	ctx, cancel := r.bounded()
	defer cancel()
	work := partitionWork{conn: c, ctx: ctx, finder: c.topicFinder(access.Lookup), code: readCode}
	resp := kmsg.NewPtrListOffsetsResponse()
	for _, asked := range req.Topics {
		t, topicErr := work.find(asked.Topic)
		answers := make([]kmsg.ListOffsetsResponseTopicPartition, len(asked.Partitions))
		for i, one := range asked.Partitions {
			answer, refused := &answers[i], topicErr
			answer.Partition, answer.Offset, answer.Timestamp, answer.LeaderEpoch = one.Partition, -1, -1, -1
			if since, known := listedSince[one.Timestamp]; refused == nil && one.Timestamp < 0 && (!known || r.version < since) {
				refused = kerr.UnsupportedVersion
			}
			work.add(t, refused, one.Partition, one.CurrentLeaderEpoch, &answer.ErrorCode, func(p ledPartition) error {
				found, err := p.list(ctx, one.Timestamp)
				if err == nil {
					answer.Offset, answer.Timestamp, answer.LeaderEpoch = found.offset, found.timestamp, found.epoch
				}
				return err
			})
		}
		resp.Topics = append(resp.Topics, kmsg.ListOffsetsResponseTopic{Topic: asked.Topic, Partitions: answers})
	}
	work.run()
	return resp
}

func (p ledPartition) list(ctx context.Context, timestamp int64) (listed, error) {
	if timestamp == listLatest {
		bounds, err := p.IndexBounds()
		return listed{bounds.End, -1, p.epoch}, err
	}
	for {
		h, err := p.History()
		if err != nil {
			return noneListed, err
		}
		var found listed
		switch timestamp {
		case listEarliest:
			return listed{h.Start, -1, h.EpochAt(h.Start)}, nil
		case listEarliestLocal, listLatestTiered, listEarliestToTier:
			found, err = listByTier(ctx, h, timestamp)
		case listMaxTimestamp:
			found, err = listByMaxTime(ctx, h)
		default:
			found, err = listByTime(ctx, h, timestamp)
		}
		if err == nil || ctx.Err() != nil || !p.Overtook(h) {
			return found, err
		}
	}
}

// listByTier finds where the bookies' messages start, or where those with an object end.
func listByTier(ctx context.Context, h *topic.History, which int64) (listed, error) {
	state := ledger.Offloaded
	if which == listEarliestLocal {
		state = ledger.Released
	}
	offset, err := h.TieredEnd(ctx, state)
	switch {
	case err != nil, which != listEarliestLocal && offset == h.Start:
		return noneListed, err
	case which == listLatestTiered:
		offset--
	}
	return listed{offset, -1, h.EpochAt(offset)}, nil
}

// listByTime starts at the first entry that was published at or after the time. Publish times
// are held close to the clock, so for a time to come it starts at the present.
func listByTime(ctx context.Context, h *topic.History, timestamp int64) (listed, error) {
	found := noneListed
	err := h.ScanTime(ctx, min(timestamp, time.Now().UnixMilli()), func(piece topic.Piece) error {
		return eachListed(h, piece, timestamp, func(record listed) error {
			found = record
			return errListed
		})
	})
	if errors.Is(err, errListed) {
		err = nil
	}
	return found, err
}

// listByMaxTime reads everything only if no record that is left has the highest publish time.
func listByMaxTime(ctx context.Context, h *topic.History) (listed, error) {
	best := noneListed
	improve := func(piece topic.Piece) error {
		return eachListed(h, piece, max(best.timestamp, 0), func(record listed) error {
			if record.timestamp > best.timestamp {
				best = record
			}
			return nil
		})
	}
	err := h.ScanTime(ctx, h.LatestTime, func(piece topic.Piece) error { return cmp.Or(improve(piece), errListed) })
	if err != nil && !errors.Is(err, errListed) {
		return best, err
	}
	if best.timestamp == h.LatestTime {
		return best, nil
	}
	best = noneListed
	err = h.Scan(ctx, h.Start, improve)
	return best, err
}

// eachListed visits the records of a piece, as Fetch would give them, that are not deleted
// and have at least a timestamp.
func eachListed(h *topic.History, piece topic.Piece, least int64, visit func(listed) error) error {
	batch, _ := convert.ToKafka(piece.Entry, piece.Epoch) // What cannot cross has no records.
	if batch.MaxTimestamp() < least {
		return nil
	}
	return batch.Records(func(r kafkabatch.Record) error {
		if offset := batch.BaseOffset() + int64(r.OffsetDelta); offset >= h.Start && r.Timestamp >= least {
			return visit(listed{offset, r.Timestamp, piece.Epoch})
		}
		return nil
	})
}
