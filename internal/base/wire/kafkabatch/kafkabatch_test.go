package kafkabatch

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"slices"
	"testing"
	"testing/synctest"

	"github.com/klauspost/compress/s2"
	"github.com/klauspost/compress/snappy"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"pgregory.net/rapid"

	"geminga/internal/base/fuzztest"
)

var codecs = []Codec{Uncompressed, Gzip, Snappy, LZ4, Zstd}

func build(codec Codec, records ...Record) Batch {
	var w Builder
	for i, r := range records {
		r.OffsetDelta = i
		w.Add(r)
	}
	return w.Finish(Header{Codec: codec})
}

func sample(codec Codec) Batch {
	var headers Headers
	headers.Add("h", []byte("v"))
	return build(codec, Record{Timestamp: 20, Key: []byte("k"), Value: []byte("value"), Headers: headers}, Record{Timestamp: 10})
}

// withRecords returns a sealed batch with the header of another.
func withRecords(b Batch, codec Codec, records []byte) Batch {
	b = slices.Concat(b[:HeaderSize], records)
	b[atAttributes+1] = byte(codec)
	b.seal()
	return b
}

func show(delta int, timestamp int64, key, value []byte) string {
	return fmt.Sprintf("%d@%d %#v=%#v", delta, timestamp, key, value)
}

func listed(t interface{ Fatal(...any) }, b Batch) (list []string) {
	err := b.Records(func(r Record) error {
		list = append(list, show(r.OffsetDelta, r.Timestamp, r.Key, r.Value))
		for name, value := range r.Headers.All() {
			list = append(list, fmt.Sprintf("%s:%#v", name, value))
		}
		return nil
	})
	if err != nil {
		t.Fatal(err)
	}
	return list
}

var decompressor = kgo.DefaultDecompressor()

// listedByClient reads a batch as franz-go does.
func listedByClient(t interface{ Fatal(...any) }, b Batch) (list []string, next int64) {
	part, next := kgo.ProcessFetchPartition(kgo.ProcessFetchPartitionOpts{}, &kmsg.FetchResponseTopicPartition{RecordBatches: b}, decompressor, nil)
	if part.Err != nil {
		t.Fatal(part.Err)
	}
	for _, r := range part.Records {
		list = append(list, show(int(r.Offset-b.BaseOffset()), r.Timestamp.UnixMilli(), r.Key, r.Value))
		for _, h := range r.Headers {
			list = append(list, fmt.Sprintf("%s:%#v", h.Key, h.Value))
		}
	}
	return list, next
}

func TestBuiltAndFilteredBatchesReadTheSameInAClient(t *testing.T) {
	nullable := rapid.OneOf(rapid.Just[[]byte](nil), rapid.SliceOfN(rapid.Byte(), 0, 200))
	rapid.Check(t, func(t *rapid.T) {
		var records []Record
		var kept []string
		for i := range rapid.IntRange(1, 5).Draw(t, "records") {
			r := Record{Timestamp: rapid.Int64Range(0, 1<<42).Draw(t, "time"), Key: nullable.Draw(t, "key"), Value: nullable.Draw(t, "value")}
			list := []string{show(i, r.Timestamp, r.Key, r.Value)}
			for range rapid.IntRange(0, 2).Draw(t, "headers") {
				name, value := rapid.StringMatching(`[ab]?`).Draw(t, "name"), nullable.Draw(t, "header")
				r.Headers.Add(name, value)
				list = append(list, fmt.Sprintf("%s:%#v", name, value))
			}
			if records = append(records, r); r.Key != nil {
				kept = append(kept, list...)
			}
		}
		b, summary, err := Check(build(rapid.SampledFrom(codecs).Draw(t, "codec"), records...))
		if err != nil || summary.Keyless != slices.ContainsFunc(records, func(r Record) bool { return r.Key == nil }) {
			t.Fatal(summary, err)
		}
		if b, err = b.Filter(func(r Record) bool { return r.Key != nil }); err != nil {
			t.Fatal(err)
		}
		b.SetBaseOffset(100)
		theirs, next := listedByClient(t, b)
		if ours := listed(t, b); !slices.Equal(ours, kept) || !slices.Equal(theirs, kept) || next != int64(100+len(records)) {
			t.Fatalf("we read %v, and a client %v up to %d; want %v", ours, theirs, next, kept)
		}
	})
}

func TestEmptyBatchTakesAClientPastItsOffsets(t *testing.T) {
	if list, next := listedByClient(t, Empty(7, 1000, 3)); len(list) > 0 || next != 1007 {
		t.Fatalf("got %v, up to %d", list, next)
	}
}

func xerial(plain []byte) []byte {
	framed := []byte(xerialMark + "\x00\x00\x00\x01\x00\x00\x00\x01")
	for piece := range slices.Chunk(plain, 32<<10) {
		block := snappy.Encode(nil, piece)
		framed = append(binary.BigEndian.AppendUint32(framed, uint32(len(block))), block...)
	}
	return framed
}

func TestClientsCompressionIsRead(t *testing.T) {
	b := build(Uncompressed, Record{Value: bytes.Repeat([]byte("past the scratch buffer "), scratchBytes/20)})
	forms := []Batch{withRecords(b, Snappy, xerial(b[HeaderSize:]))}
	for _, codec := range []kgo.CompressionCodec{kgo.GzipCompression(), kgo.SnappyCompression(), kgo.Lz4Compression(), kgo.ZstdCompression()} {
		compressor, err := kgo.DefaultCompressor(codec)
		if err != nil {
			t.Fatal(err)
		}
		packed, used := compressor.Compress(new(bytes.Buffer), b[HeaderSize:])
		forms = append(forms, withRecords(b, Codec(used), packed))
	}
	for _, form := range forms {
		left, err := form.Filter(func(Record) bool { return true })
		if err != nil {
			t.Fatal(form.Codec(), err)
		}
		if _, s, err := Check(left); err != nil || s.PlainBytes != len(b)-HeaderSize {
			t.Errorf("codec %d gives %+v, %v", form.Codec(), s, err)
		}
	}
}

func TestStreamsOfUnknownSizeOutgrowTheirRoom(t *testing.T) {
	for _, size := range []int{scratchBytes - 20, scratchBytes - 10, scratchBytes + 200<<10, 5 * scratchBytes, MaxPlainBytes - 100} {
		if _, _, err := Check(build(Zstd, Record{Value: make([]byte, size)})); err != nil {
			t.Errorf("%d bytes: %v", size, err)
		}
	}
}

func TestCodecsServeOneBubbleAfterAnother(t *testing.T) {
	for range 2 {
		synctest.Test(t, func(t *testing.T) {
			for _, codec := range codecs {
				if _, _, err := Check(build(codec, Record{Value: make([]byte, 300<<10)})); err != nil {
					t.Fatal(err)
				}
			}
		})
	}
}

func TestBadBatchesAreRefusedByKind(t *testing.T) {
	good := sample(Uncompressed)
	plain := []byte(good[HeaderSize:])
	changed := func(change func(b Batch)) Batch {
		b := slices.Clone(good)
		change(b)
		b.seal()
		return b
	}
	claiming := func(count int32) Batch {
		return changed(func(b Batch) { b.putInt32(atCount, count); b.putInt32(atLastOffsetDelta, count-1) })
	}
	twice := func(codec Codec) Batch {
		return withRecords(good, codec, appendCompressed(appendCompressed(nil, codec, plain[:5]), codec, plain[5:]))
	}
	var repeated Builder
	repeated.Add(Record{OffsetDelta: 1})
	repeated.Add(Record{OffsetDelta: 1})
	long := build(Uncompressed, Record{Value: bytes.Repeat([]byte("abcdefgh"), 1000)})
	for what, c := range map[string]struct {
		data []byte
		want error
	}{
		"nothing":                {nil, ErrCorrupt},
		"cut short":              {good[:len(good)-1], ErrCorrupt},
		"a flipped bit":          {append(slices.Clone(good[:len(good)-1]), good[len(good)-1]^1), ErrCorrupt},
		"two batches":            {slices.Concat(good, good), ErrInvalid},
		"an old magic":           {legacy(1, Uncompressed, nil, nil), ErrMagic},
		"no record":              {Empty(0, 1, 0), ErrInvalid},
		"more than it claims":    {claiming(1), ErrInvalid},
		"fewer than it claims":   {claiming(3), ErrInvalid},
		"too many":               {claiming(MaxRecords + 1), ErrTooLarge},
		"a span beyond its end":  {changed(func(b Batch) { b.putInt32(atLastOffsetDelta, 5) }), ErrInvalid},
		"a repeated offset":      {repeated.Finish(Header{}), ErrInvalid},
		"a null header name":     {build(Uncompressed, Record{Headers: Headers{1, []byte{1, 1}}}), ErrInvalid},
		"too many headers":       {build(Uncompressed, Record{Headers: Headers{MaxHeaders + 1, make([]byte, 2*MaxHeaders+2)}}), ErrInvalid},
		"log append time":        {changed(func(b Batch) { b[atAttributes+1] |= logAppendTimeBit }), ErrTimestamp},
		"a delete horizon":       {changed(func(b Batch) { b[atAttributes+1] |= 1 << 6 }), ErrInvalid},
		"an unknown codec":       {withRecords(good, 5, plain), ErrCodec},
		"no compression at all":  {withRecords(good, Zstd, plain), ErrInvalid},
		"a second gzip member":   {twice(Gzip), ErrInvalid},
		"a second LZ4 frame":     {twice(LZ4), ErrInvalid},
		"an extension of snappy": {withRecords(long, Snappy, s2.Encode(nil, long[HeaderSize:])), ErrInvalid},
	} {
		if _, _, err := Check(c.data); !errors.Is(err, c.want) {
			t.Errorf("%s: got %v, want %v", what, err, c.want)
		}
	}
}

func TestFlagsAreReportedAndTheLatestTimestampIsCorrected(t *testing.T) {
	b := sample(LZ4)
	b.putInt64(atMaxTimestamp, None)
	b[atAttributes+1] |= controlBit | transactionalBit
	b.SetProducer(1<<40, 2, 3)
	b, _, err := Check(b)
	if err != nil || b.MaxTimestamp() != 20 || b.Checksum() != b.computeChecksum() || !b.Control() || !b.Transactional() ||
		b.ProducerID() != 1<<40 || b.ProducerEpoch() != 2 || b.BaseSequence() != 3 {
		t.Fatalf("got %x, %v", b, err)
	}
}

func TestBombsAreRefusedInBoundedMemory(t *testing.T) {
	zeros := make([]byte, MaxPlainBytes+1<<20)
	bombs := []Batch{withRecords(sample(Snappy), Snappy, xerial(zeros))}
	for _, codec := range codecs[1:] {
		bombs = append(bombs, withRecords(sample(codec), codec, appendCompressed(nil, codec, zeros)))
	}
	for _, bomb := range bombs {
		fuzztest.AllocatesAtMost(t, 3*MaxPlainBytes, func() {
			if _, _, err := Check(bomb); !errors.Is(err, ErrTooLarge) {
				t.Errorf("codec %d: %v", bomb.Codec(), err)
			}
		})
	}
}

func TestCheckingAnUncompressedBatchAllocatesNothing(t *testing.T) {
	b := sample(Uncompressed)
	if n := testing.AllocsPerRun(100, func() { _, _, _ = Check(b) }); n > 0 {
		t.Fatalf("%v allocations", n)
	}
}

func legacy(magic int8, codec Codec, key, value []byte) []byte {
	var m []byte
	if magic == 0 {
		m = (&kmsg.MessageV0{Attributes: int8(codec), Key: key, Value: value}).AppendTo(nil)
	} else {
		m = (&kmsg.MessageV1{Magic: 1, Attributes: int8(codec), Timestamp: 77, Key: key, Value: value}).AppendTo(nil)
	}
	binary.BigEndian.PutUint32(m[8:], uint32(len(m)-12))
	binary.BigEndian.PutUint32(m[12:], crc32.ChecksumIEEE(m[atMagic:]))
	return m
}

func TestMessageSetsBecomeBatches(t *testing.T) {
	for magic, timestamp := range []int64{None, 77} {
		magic := int8(magic)
		plain := slices.Concat(legacy(magic, Uncompressed, []byte("k"), nil), legacy(magic, Uncompressed, nil, []byte{}))
		want := []string{show(0, timestamp, []byte("k"), nil), show(1, timestamp, nil, []byte{})}
		for _, codec := range codecs[:Zstd] {
			set := plain
			if codec != Uncompressed {
				packed := appendCompressed(nil, codec, plain)
				if codec == LZ4 && magic == 0 {
					packed[lz4HeaderSize(packed)-1]++
				}
				set = legacy(magic, codec, nil, packed)
			}
			b, err := FromLegacy(set)
			if err == nil {
				_, _, err = Check(b)
			}
			if err != nil || !IsLegacy(set) || b.Codec() != codec || !slices.Equal(listed(t, b), want) {
				t.Fatalf("magic %d with codec %d gives %x, %v", magic, codec, b, err)
			}
		}
	}
	one := legacy(1, Uncompressed, nil, []byte("v"))
	wrap := func(set []byte) []byte { return legacy(1, Gzip, nil, appendCompressed(nil, Gzip, set)) }
	for want, set := range map[error][]byte{
		ErrCorrupt: append(slices.Clone(one[:len(one)-1]), 'w'),
		ErrInvalid: wrap(wrap(one)),
		ErrMagic:   slices.Concat(one, sample(Uncompressed)),
		ErrCodec:   legacy(1, Zstd, nil, one),
	} {
		if _, err := FromLegacy(set); !errors.Is(err, want) {
			t.Errorf("got %v, want %v", err, want)
		}
	}
}

func expectKnown(t *testing.T, err error) {
	if !slices.ContainsFunc([]error{ErrCorrupt, ErrInvalid, ErrMagic, ErrCodec, ErrTooLarge, ErrTimestamp}, func(known error) bool { return errors.Is(err, known) }) {
		t.Fatal(err)
	}
}

// A batch is refused for a known reason, or else a client reads all its records.
func FuzzCheck(f *testing.F) {
	for _, codec := range codecs {
		f.Add([]byte(sample(codec)))
	}
	f.Add([]byte(withRecords(sample(Snappy), Snappy, xerial(sample(Uncompressed)[HeaderSize:]))))
	f.Fuzz(func(t *testing.T, data []byte) {
		b := Batch(slices.Clone(data))
		if len(b) >= HeaderSize {
			b.SetBaseOffset(0)
			b.seal() // Or next to nothing would get past the checksum.
		}
		var err error
		fuzztest.AllocatesAtMost(t, 3*MaxPlainBytes, func() { b, _, err = Check(b) })
		if err != nil {
			expectKnown(t, err)
		} else if theirs, next := listedByClient(t, b); !b.Control() && (len(theirs) != len(listed(t, b)) || next != int64(b.Count())) {
			t.Fatalf("a client reads %v up to %d, and we %v", theirs, next, listed(t, b))
		}
	})
}

// A message set is refused for a known reason, or else makes a sound batch.
func FuzzFromLegacy(f *testing.F) {
	for magic := range int8(2) {
		one := legacy(magic, Uncompressed, []byte("k"), []byte("v"))
		f.Add(one)
		for _, codec := range codecs[1:Zstd] {
			f.Add(legacy(magic, codec, nil, appendCompressed(nil, codec, one)))
		}
	}
	f.Fuzz(func(t *testing.T, set []byte) {
		if set = slices.Clone(set); len(set) > atMagic {
			binary.BigEndian.PutUint32(set[12:], crc32.ChecksumIEEE(set[atMagic:]))
		}
		if b, err := FromLegacy(set); err != nil {
			expectKnown(t, err)
		} else if _, _, err := Check(b); err != nil && !errors.Is(err, ErrTooLarge) {
			t.Fatal(err)
		}
	})
}

func BenchmarkCheck(b *testing.B) {
	var records []Record
	for i := range 1000 {
		records = append(records, Record{Timestamp: int64(i), Value: fmt.Appendf(nil, "%0100x", i*i*2654435761)})
	}
	for _, codec := range codecs {
		b.Run(fmt.Sprint("codec", codec), func(b *testing.B) {
			batch := build(codec, records...)
			b.SetBytes(int64(100 * len(records)))
			b.ReportAllocs()
			for b.Loop() {
				if _, _, err := Check(batch); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}
