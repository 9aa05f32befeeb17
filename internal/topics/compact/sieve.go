package compact

import (
	"encoding/base64"
	"hash/maphash"
	"math"
	"time"

	"geminga/internal/base/entry"
	"geminga/internal/base/wire/kafkabatch"
	"geminga/internal/base/wire/pulsarbatch"
	pb "geminga/internal/base/wire/pulsarwire/pulsarpb"
)

// abandonAfter is how long a chunked message may wait for its next chunk, by the
// times at which entries arrived.
const abandonAfter = 24 * time.Hour

// sieve decides what survives. It recalls the old survivors, notes the new
// entries, and then sifts both, in order. It has no I/O.
//
// A message with no key does not survive, and nor does a tombstone, which has no
// payload, or as a Kafka record a null one. A batch that cannot be opened survives whole,
// for ever, and so the tombstones behind it must too. A chunked message counts once it is whole.
type sieve struct {
	seeds  [2]maphash.Seed
	latest map[digest]place
	// unfinished are the chunked messages that lack a chunk.
	unfinished map[uint64]assembly
	now        int64 // When the last entry noted arrived.
	// tombstonesFrom is the entry from which tombstones stay for Kafka's consumers, hidden from others.
	tombstonesFrom int64

	// What has survived so far:
	keptOpaque, keptUnfinished bool
	firstTombstone             *int64 // Of those that are hidden.
}

// assembly follows the chunks of one message, as a consumer would.
type assembly struct {
	first   int64 // The ordinal at which it begins.
	next    int32 // The chunk that it needs.
	arrived int64 // When its last chunk did.
	broken  bool  // It has missed one.
}

// digest stands for a key, so that a long one costs no more. Its 128 bits are
// seeded at random, so that nobody can make two collide.
type digest [2]uint64

// place is where a key's latest message lies.
type place struct {
	ordinal    int64 // Of its first chunk, if it has several.
	batchIndex int
	chunks     uint64 // Names it, if it is chunked.
}

func newSieve() *sieve {
	return &sieve{seeds: [2]maphash.Seed{maphash.MakeSeed(), maphash.MakeSeed()}, latest: map[digest]place{}, unfinished: map[uint64]assembly{}, tombstonesFrom: math.MaxInt64}
}

// part is a message as the sieve sees it.
type part struct {
	key         digest
	keyed, live bool
}

func (s *sieve) part(key *string, isBase64, live bool) part {
	if key == nil {
		return part{}
	}
	text := *key
	if isBase64 {
		if decoded, err := base64.StdEncoding.DecodeString(text); err == nil {
			text = string(decoded)
		}
	}
	return part{digest{maphash.String(s.seeds[0], text), maphash.String(s.seeds[1], text)}, true, live}
}

// opened is an entry taken apart. It has no parts if it is opaque.
type opened struct {
	metadata *pb.MessageMetadata
	messages []pulsarbatch.Message // If it is a batch.
	parts    []part
	chunks   uint64
}

// openKafka has a part for each offset, like a Pulsar batch with its empty places.
func (s *sieve) openKafka(b kafkabatch.Batch) opened {
	parts := make([]part, b.Span())
	err := b.Records(func(r kafkabatch.Record) error {
		if r.Key != nil {
			parts[r.OffsetDelta] = part{digest{maphash.Bytes(s.seeds[0], r.Key), maphash.Bytes(s.seeds[1], r.Key)}, true, r.Value != nil}
		}
		return nil
	})
	if err != nil {
		return opened{}
	}
	return opened{parts: parts}
}

func (s *sieve) open(e entry.Entry) (o opened) {
	if e.Format() == entry.Kafka {
		return s.openKafka(e.Kafka())
	}
	metadata, payload, err := pulsarbatch.Split(e.Checked())
	// The outer key of an encrypted batch is that of its first message.
	alone := !e.Is(entry.Batch) || e.Is(entry.Encrypted) && e.Messages() == 1 && metadata.PartitionKey != nil
	if err == nil && !alone {
		o.messages, err = pulsarbatch.Unpack(metadata, payload)
	}
	if err != nil {
		return opened{}
	}
	o.metadata = metadata
	for _, m := range o.messages {
		single := m.Metadata
		if single.GetCompactedOut() {
			single = &pb.SingleMessageMetadata{}
		}
		o.parts = append(o.parts, s.part(single.PartitionKey, single.GetPartitionKeyB64Encoded(), len(m.Payload) > 0))
	}
	if alone {
		// Compression and encryption make something of nothing.
		disguised := metadata.GetCompression() != pb.CompressionType_NONE || e.Is(entry.Encrypted)
		empty := len(payload) == 0 || metadata.GetNullValue() || disguised && metadata.UncompressedSize != nil && metadata.GetUncompressedSize() == 0
		o.parts = []part{s.part(metadata.PartitionKey, metadata.GetPartitionKeyB64Encoded(), !empty)}
		if e.Is(entry.Chunk) {
			o.chunks = maphash.String(s.seeds[0], metadata.GetUuid()) | 1
		}
	}
	return o
}

// size is how much the sieve remembers.
func (s *sieve) size() int { return len(s.latest) + len(s.unfinished) }

func (s *sieve) note(ordinal int64, e entry.Entry) {
	o := s.open(e)
	if s.now = e.BrokerTime(); o.chunks != 0 {
		var whole bool
		if ordinal, whole = s.assemble(ordinal, o); !whole {
			return
		}
	}
	for i, p := range o.parts {
		if p.keyed {
			s.latest[p.key] = place{ordinal, i, o.chunks}
		}
	}
}

// recall notes an old survivor. Those are the latest of their keys already, so only
// a chunk matters.
func (s *sieve) recall(old Survivor) {
	if !old.Entry.Is(entry.Chunk) {
		return
	}
	if o := s.open(old.Entry); o.chunks != 0 {
		s.now = old.Entry.BrokerTime()
		s.assemble(old.Ordinal, o)
	}
}

// assemble notes a chunk, and returns where its message begins if that is now whole.
// A producer that reconnects may repeat chunks, or begin again.
func (s *sieve) assemble(ordinal int64, o opened) (first int64, whole bool) {
	id := o.metadata.GetChunkId()
	a, begun := s.unfinished[o.chunks]
	if !begun || id == 0 {
		a = assembly{first: ordinal}
	}
	a.broken, a.next, a.arrived = a.broken || id > a.next, max(a.next, id+1), s.now
	if whole = !a.broken && a.next == o.metadata.GetNumChunksFromMsg(); whole {
		delete(s.unfinished, o.chunks)
	} else {
		s.unfinished[o.chunks] = a
	}
	return a.first, whole
}

func (s *sieve) keeps(p part, at place) bool {
	if !p.keyed || !p.live && !s.keptOpaque && at.ordinal < s.tombstonesFrom {
		return false
	}
	if a, open := s.unfinished[at.chunks]; open && at.ordinal >= a.first {
		waiting := !a.broken && s.now-a.arrived < abandonAfter.Milliseconds()
		s.keptUnfinished = s.keptUnfinished || waiting
		return waiting
	}
	latest, seen := s.latest[p.key]
	return !seen || latest == at || at.chunks != 0 && latest.chunks == at.chunks && at.ordinal >= latest.ordinal
}

// sift returns what is left of an entry, if anything is.
func (s *sieve) sift(in Survivor) (out Survivor, survives bool, err error) {
	o := s.open(in.Entry)
	if len(o.parts) == 0 {
		s.keptOpaque = true
		return in, true, nil
	}
	out = Survivor{in.Ordinal, in.Entry, make([]uint64, (len(o.parts)+63)/64)}
	stays, kept, shown := make([]bool, len(o.parts)), 0, 0
	for i, p := range o.parts {
		if stays[i] = s.keeps(p, place{in.Ordinal, i, o.chunks}); !stays[i] {
			continue
		}
		if kept++; p.live || s.keptOpaque {
			out.Left[i/64] |= 1 << (i % 64)
			shown++
		} else if s.firstTombstone == nil {
			s.firstTombstone = new(in.Ordinal)
		}
	}
	if shown == len(o.parts) {
		out.Left = nil
	}
	if kept > 0 && kept < len(o.parts) {
		out.Entry, err = o.reduce(in.Entry, stays, kept)
	}
	return out, kept > 0, err
}

// reduce returns a batch with only the messages that stay. They keep their
// indexes, which are part of their ids and offsets.
func (o opened) reduce(e entry.Entry, stays []bool, kept int) (entry.Entry, error) {
	if e.Format() == entry.Kafka {
		if kept == e.Kafka().Count() {
			return e, nil
		}
		left, err := e.Kafka().Filter(func(r kafkabatch.Record) bool { return stays[r.OffsetDelta] })
		return e.WithKafka(left), err
	}
	for i := range o.messages {
		if !stays[i] {
			o.messages[i] = pulsarbatch.Message{Metadata: &pb.SingleMessageMetadata{CompactedOut: new(true)}}
		}
	}
	checked, err := pulsarbatch.Pack(o.metadata, o.messages)
	return e.WithChecked(checked), err
}
