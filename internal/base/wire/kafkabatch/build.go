package kafkabatch

import (
	"encoding/binary"
	"slices"
)

// Builder makes one batch. Its zero value is ready for use.
type Builder struct {
	batch                       Batch
	count, span                 int
	baseTimestamp, maxTimestamp int64
}

// Grow makes room for that many more bytes of records.
func (w *Builder) Grow(size int) {
	if w.batch == nil {
		w.batch = make(Batch, HeaderSize, HeaderSize+size)
		w.baseTimestamp, w.maxTimestamp = None, None
	}
	w.batch = slices.Grow(w.batch, size)
}

// Add copies a record, whose offset delta must be above those before it.
func (w *Builder) Add(r Record) {
	if w.Grow(0); w.count == 0 {
		w.baseTimestamp = r.Timestamp
	}
	w.batch = r.append(w.batch, w.baseTimestamp)
	w.count, w.span, w.maxTimestamp = w.count+1, r.OffsetDelta+1, max(w.maxTimestamp, r.Timestamp)
}

// Count is the number of records so far.
func (w *Builder) Count() int { return w.count }

// Size is the size of the batch so far, uncompressed.
func (w *Builder) Size() int { return max(len(w.batch), HeaderSize) }

// Header is what a batch says besides its records.
type Header struct {
	BaseOffset int64
	// Span may be 0 for a batch that ends with its last record.
	Span        int
	LeaderEpoch int32
	Codec       Codec
}

// Finish returns the batch, which names no producer. The builder is then spent.
func (w *Builder) Finish(h Header) Batch {
	w.Grow(0)
	b := w.batch
	if w.count == 0 {
		h.Codec = Uncompressed
	}
	if h.Codec != Uncompressed {
		b = appendCompressed(make([]byte, HeaderSize), h.Codec, b[HeaderSize:])
	}
	b.SetBaseOffset(h.BaseOffset)
	b.SetLeaderEpoch(h.LeaderEpoch)
	b[atMagic] = magic
	binary.BigEndian.PutUint16(b[atAttributes:], uint16(h.Codec))
	b.putInt32(atLastOffsetDelta, int32(max(h.Span, w.span)-1))
	b.putInt64(atBaseTimestamp, w.baseTimestamp)
	b.putInt64(atMaxTimestamp, w.maxTimestamp)
	for at := atProducerID; at < atCount; at++ {
		b[at] = 0xff // None, in each of the three fields.
	}
	b.putInt32(atCount, int32(w.count))
	b.seal()
	return b
}

// SetProducer names an idempotent producer, in a batch that is not yet shared.
func (b Batch) SetProducer(id int64, epoch int16, baseSequence int32) {
	b.putInt64(atProducerID, id)
	binary.BigEndian.PutUint16(b[atProducerEpoch:], uint16(epoch))
	b.putInt32(atBaseSequence, baseSequence)
	b.seal()
}

// Empty returns a batch with no record, which takes a consumer past span offsets:
// from 1 to math.MaxInt32.
func Empty(baseOffset int64, span int, leaderEpoch int32) Batch {
	return new(Builder).Finish(Header{BaseOffset: baseOffset, Span: span, LeaderEpoch: leaderEpoch})
}

// AsControl returns a copy that is marked as a control batch.
func (b Batch) AsControl() Batch {
	b = slices.Clone(b)
	binary.BigEndian.PutUint16(b[atAttributes:], b.attributes()|controlBit)
	b.seal()
	return b
}

// Filter returns a batch that spans the same offsets, and has only the records that
// keep accepts. As for Records, keep must not wait.
func (b Batch) Filter(keep func(Record) bool) (Batch, error) {
	var w Builder
	err := b.Records(func(r Record) error {
		if keep(r) {
			w.Add(r)
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	left := w.Finish(Header{BaseOffset: b.BaseOffset(), Span: b.Span(), LeaderEpoch: b.LeaderEpoch(), Codec: b.Codec()})
	left.SetProducer(b.ProducerID(), b.ProducerEpoch(), b.BaseSequence())
	return left, nil
}
