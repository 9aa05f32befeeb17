package kafka

import (
	"maps"
	"net"
	"slices"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kerr"
)

// sharedBatchBytes is the size from which pointing the socket at a batch is cheaper than copying it.
const sharedBatchBytes = 256

// fetchEncoder writes a FetchResponse around its batches, which kmsg would copy.
type fetchEncoder struct {
	version  int16
	flexible bool
	parts    net.Buffers
	own      []byte // What follows the parts.
	leaders  map[int32]partitionLeader
}

func (f *fetch) encode() net.Buffers {
	room, shared := 64+64*len(f.topics)+48*len(f.parts), 0
	for i := range f.parts {
		for _, batch := range f.parts[i].batches {
			if len(batch) < sharedBatchBytes {
				room += len(batch)
			} else {
				shared++
			}
		}
	}
	e := fetchEncoder{
		version: f.request.version, flexible: f.request.flexible,
		own: make([]byte, 0, room), parts: make(net.Buffers, 0, shared+min(shared, len(f.parts))+1),
	}
	e.own = kbin.AppendInt32(e.own, 0) // No throttling.
	if e.version >= 7 {
		e.own = kbin.AppendInt32(kbin.AppendInt16(e.own, 0), 0) // No error, and no session.
	}
	e.length(len(f.topics))
	parts := f.parts
	for i := range f.topics {
		t := &f.topics[i]
		switch {
		case e.version >= 13:
			e.own = kbin.AppendUuid(e.own, t.asked.TopicID)
		case e.flexible:
			e.own = kbin.AppendCompactString(e.own, t.asked.Topic)
		default:
			e.own = kbin.AppendString(e.own, t.asked.Topic)
		}
		e.length(t.count)
		for j := range t.count {
			e.partition(&parts[j], f.conn)
		}
		parts = parts[t.count:]
		e.tag(0, nil)
	}
	e.tag(0, e.endpoints())
	return append(e.parts, e.own)
}

func (e *fetchEncoder) partition(p *fetchPart, c *conn) {
	code, bounds := readCode(p.err), p.bounds
	if code == kerr.KafkaStorageError.Code && e.version < 6 {
		code = kerr.NotLeaderForPartition.Code // Older clients would not retry the other.
	}
	if code != 0 && code != kerr.OffsetOutOfRange.Code {
		bounds.Start, bounds.End = -1, -1
	}
	e.own = kbin.AppendInt16(kbin.AppendInt32(e.own, p.asked.Partition), code)
	e.own = kbin.AppendInt64(kbin.AppendInt64(e.own, bounds.End), bounds.End) // With no transactions, all is stable.
	if e.version >= 5 {
		e.own = kbin.AppendInt64(e.own, bounds.Start)
	}
	e.length(0) // None is aborted.
	if e.version >= 11 {
		e.own = kbin.AppendInt32(e.own, noLeader) // No other replica is preferred.
	}
	e.length(p.size)
	for _, batch := range p.batches {
		if len(batch) < sharedBatchBytes {
			e.own = append(e.own, batch...)
			continue
		}
		if len(e.own) > 0 {
			e.parts, e.own = append(e.parts, e.own), e.own[len(e.own):]
		}
		e.parts = append(e.parts, batch)
	}
	var current []byte
	if e.version >= 16 && (code == kerr.NotLeaderForPartition.Code || code == kerr.FencedLeaderEpoch.Code) {
		current = e.currentLeader(p, c, code == kerr.FencedLeaderEpoch.Code)
	}
	e.tag(1, current)
}

// currentLeader spares a client the request for metadata, if we know better than it does.
func (e *fetchEncoder) currentLeader(p *fetchPart, c *conn, fenced bool) []byte {
	if p.topic.found.ID == [16]byte{} {
		return nil
	}
	leader, elsewhere := c.leaderOf(p.topic.found, p.asked.Partition)
	if leader.id == noLeader || !elsewhere && !fenced || leader.epoch <= p.asked.CurrentLeaderEpoch {
		return nil
	}
	if e.leaders == nil {
		e.leaders = map[int32]partitionLeader{}
	}
	e.leaders[leader.id] = leader
	return append(kbin.AppendInt32(kbin.AppendInt32(nil, leader.id), leader.epoch), 0)
}

func (e *fetchEncoder) endpoints() []byte {
	if len(e.leaders) == 0 {
		return nil
	}
	out := kbin.AppendCompactArrayLen(nil, len(e.leaders))
	for _, id := range slices.Sorted(maps.Keys(e.leaders)) {
		out = kbin.AppendInt32(kbin.AppendCompactString(kbin.AppendInt32(out, id), e.leaders[id].host), e.leaders[id].port)
		out = append(out, 0, 0) // No rack, and no tags.
	}
	return out
}

// length opens an array, or bytes.
func (e *fetchEncoder) length(n int) {
	if e.flexible {
		e.own = kbin.AppendCompactArrayLen(e.own, n)
	} else {
		e.own = kbin.AppendArrayLen(e.own, n)
	}
}

// tag ends a structure with one tagged field or, if the value is nil, with none.
func (e *fetchEncoder) tag(number byte, value []byte) {
	switch {
	case !e.flexible:
	case value == nil:
		e.own = append(e.own, 0)
	default:
		e.own = append(kbin.AppendUvarint(append(e.own, 1, number), uint32(len(value))), value...)
	}
}
