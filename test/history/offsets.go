package history

import (
	"maps"
	"slices"
)

// offsetLog is a partition as Kafka's clients have been shown it.
type offsetLog struct {
	records map[int64]*Send
	// end follows every offset that is known to have been given out.
	end int64
	// epochs has the leader epoch of each record that was fetched with one.
	epochs    map[int64]int32
	leaders   map[int32]int32 // By leader epoch.
	groups    map[string]*Group
	compacted bool
}

func newOffsetLog() offsetLog {
	return offsetLog{records: map[int64]*Send{}, epochs: map[int64]int32{}, leaders: map[int32]int32{}, groups: map[string]*Group{}}
}

// Compact says that survivors of compaction may stand in for what is trimmed from the partition.
func (h *History) Compact(partition string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.partition(partition).compacted = true
}

// ThroughKafka says that only its producer's idempotence, and no policy, keeps the
// message from being stored twice.
func (s *Send) ThroughKafka(idempotent bool) {
	s.history.mu.Lock()
	defer s.history.mu.Unlock()
	s.kafka, s.idempotent = true, idempotent
}

// ConfirmedAt records the offset with which a Produce was answered.
func (s *Send) ConfirmedAt(offset int64) {
	s.history.mu.Lock()
	defer s.history.mu.Unlock()
	s.confirmed = true
	s.history.storedAt(s, offset)
}

func (h *History) storedAt(s *Send, offset int64) {
	p := s.partition
	switch other := p.records[offset]; {
	case other == s:
	case other != nil:
		h.found.add(Altered, "%s: offset %d is both %s and %s", p.name, offset, other, s)
	case offset < s.floor:
		h.found.add(Altered, "%s: %s has offset %d, though all below %d were taken before it was sent", p.name, s, offset, s.floor)
	default:
		p.records[offset], s.offsets, p.end = s, append(s.offsets, offset), max(p.end, offset+1)
	}
}

// Record is one that a Fetch returned. Epoch is negative if it had none.
type Record struct {
	Offset     int64
	Epoch      int32
	Key, Value []byte
}

// Fetch is a successful answer for one partition, without the records before From.
type Fetch struct {
	From, LogStart, HighWatermark int64
	Records                       []Record
}

// Fetched records an answer. Only compaction may leave a gap in its offsets, so the
// partition may have no markers or chunks.
func (h *History) Fetched(partition string, f Fetch) {
	h.mu.Lock()
	defer h.mu.Unlock()
	p, next := h.partition(partition), f.From
	h.checkLogStart(p, f.LogStart)
	for _, r := range f.Records {
		h.deliveries++
		switch {
		case r.Offset > next && p.compacted:
			h.checkLogStart(p, r.Offset)
		case r.Offset > next:
			h.found.add(Lost, "%s: a fetch went from offset %d to %d", p.name, next, r.Offset)
		case r.Offset < next:
			h.found.add(Reordered, "%s: a fetch gave offset %d after %d", p.name, r.Offset, next-1)
		}
		next = r.Offset + 1
		send := h.recognise(p, r.Value)
		if send == nil || send.key != string(r.Key) {
			h.found.add(Altered, "%s: offset %d has %d bytes under the key %q, which nobody sent there", p.name, r.Offset, len(r.Value), r.Key)
			continue
		}
		h.storedAt(send, r.Offset)
		if before, seen := p.epochs[r.Offset]; seen && before != r.Epoch {
			h.found.add(Altered, "%s: the leader epoch of offset %d was %d, and is %d", p.name, r.Offset, before, r.Epoch)
		} else if r.Epoch >= 0 {
			p.epochs[r.Offset] = r.Epoch
		}
	}
	if next > f.HighWatermark {
		h.found.add(Misbehaved, "%s: a fetch reached offset %d under a high watermark of %d", p.name, next, f.HighWatermark)
	}
	p.end = max(p.end, f.HighWatermark)
}

// OutOfRange records the refusal of an offset that the partition had reached, so
// that the log must start past it.
func (h *History) OutOfRange(partition string, offset int64) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.checkLogStart(h.partition(partition), offset+1)
}

func (h *History) checkLogStart(p *partition, start int64) {
	for _, g := range p.groups {
		if g.holds() && start > g.furthest {
			h.found.add(Lost, "%s: the log starts at %d or later, and group %s has committed %d at most", p.name, start, g.name, g.furthest)
		}
	}
}

// Led records that some broker has named a partition's leader.
func (h *History) Led(partition string, epoch, leader int32) {
	h.mu.Lock()
	defer h.mu.Unlock()
	p := h.partition(partition)
	if other, seen := p.leaders[epoch]; seen && other != leader {
		h.found.add(Misbehaved, "%s: leader epoch %d belongs to brokers %d and %d", p.name, epoch, other, leader)
	}
	p.leaders[epoch] = leader
}

// checkOffsets wants the order of offsets to be that of leader epochs, of message
// ids, and of each idempotent producer's sends.
func (p *partition) checkOffsets(found *findings) {
	var epoch int32
	var named *Send // The last whose id is beyond doubt.
	latest := map[string]*Send{}
	for _, offset := range slices.Sorted(maps.Keys(p.records)) {
		if e, seen := p.epochs[offset]; seen {
			if e < epoch {
				found.add(Reordered, "%s: the leader epoch falls from %d to %d at offset %d", p.name, epoch, e, offset)
			}
			epoch = e
		}
		s := p.records[offset]
		if s.idempotent {
			if before := latest[s.producer]; before != nil && before.number > s.number {
				found.add(Reordered, "%s: %s is at offset %d, behind %s", p.name, s, offset, before)
			}
			latest[s.producer] = s
		}
		if len(s.ids) == 1 && s.mostCopies() == 1 {
			if named != nil && named.ids[0].Compare(s.ids[0]) > 0 {
				found.add(Reordered, "%s: offset %d is at %s, and the earlier %s at %s", p.name, offset, s.ids[0], named, named.ids[0])
			}
			named = s
		}
	}
}
