package stream

import (
	"context"

	"geminga/internal/base/meta"
	"geminga/internal/base/removal"
	"geminga/internal/topics/partition"
	"geminga/internal/topics/stream/streampb"
)

const originKey = "origin"

// origin is the record of where the log starts.
type origin struct {
	mark   mark  // After the segments that were trimmed.
	ledger int64 // The last of those, as ids name it.
	floor  Edge
}

func decodeOrigin(records partition.Records) (origin, error) {
	var record streampb.Origin
	if kv := records.Get(originKey); kv.Exists() {
		if err := meta.Decode(kv, &record); err != nil {
			return origin{}, err
		}
	}
	return origin{markOf(record.GetMark()), record.GetLedger(), Edge{record.GetFloorOrdinal(), record.GetFloorIndex()}}, nil
}

func (o origin) encode() []byte {
	return meta.Encode(&streampb.Origin{Mark: o.mark.record(), Ledger: o.ledger, FloorOrdinal: o.floor.Ordinal, FloorIndex: o.floor.Index})
}

// Floor is the first message that may be read, whatever is still stored below it, and
// the entry that holds it. It is zero until it is raised, and never falls.
func (s *Stream) Floor() Edge { return s.origin.floor }

type floorRaise struct {
	to    Edge
	order *removal.Order
	done  func()
}

// RaiseFloor records a higher floor, no higher than End, and calls done as the host's Do
// does. The order is nil if nothing lies below it. It must not be called while Raising.
func (s *Stream) RaiseFloor(to Edge, order *removal.Order, done func()) {
	s.raise = &floorRaise{to, order, done}
}

// Raising reports whether a floor is waiting to be recorded.
func (s *Stream) Raising() bool { return s.raise != nil }

func (s *Stream) recordFloor() {
	raise, next := s.raise, s.origin
	next.floor = raise.to
	key, record := s.host.Claim.Key(originKey), next.encode()
	s.chore(func(ctx context.Context) error {
		if raise.order == nil {
			return s.host.Claim.Commit(ctx, meta.Txn{Then: []meta.Op{meta.Put(key, record)}})
		}
		return s.host.Claim.Remove(ctx, *raise.order, removal.Put(key, record))
	}, func() {
		s.origin, s.raise = next, nil
		raise.done()
	})
}
