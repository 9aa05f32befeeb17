package kafkabatch

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"sync"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/snappy"
	"github.com/klauspost/compress/zstd"
	"github.com/pierrec/lz4/v4"

	"geminga/internal/base/lanes"
)

// Codec is a way to compress a batch's records.
type Codec uint8

// The codecs, by Kafka's numbers.
const (
	Uncompressed Codec = iota
	Gzip
	Snappy
	LZ4
	Zstd
)

const (
	// scratchBytes holds the batches of clients with default settings. A larger buffer is not kept.
	scratchBytes = 2 << 20
	// maxZstdWindow is what the highest level declares. No memory is spent on it.
	maxZstdWindow = 128 << 20
	maxZstdBlock  = 128 << 10
)

var (
	decoding lanes.Lanes
	decoders = sync.Pool{New: func() any { return &decoder{scratch: make([]byte, 0, scratchBytes)} }}

	// zstdDecoder is made at once, since it has a channel, which must belong to no bubble of
	// synctest. It has a state for each lane, so nobody waits for it. Its options are valid.
	zstdDecoder, _ = zstd.NewReader(nil, zstd.WithDecoderConcurrency(lanes.Count()),
		zstd.WithDecoderMaxMemory(maxZstdWindow), zstd.WithDecodeAllCapLimit(true))

	errTrailing = errors.New("bytes follow the end of the stream")
)

// decoder decompresses one batch at a time, into memory of its own.
type decoder struct {
	lane    *sync.Mutex
	scratch []byte
	source  bytes.Reader
	gzip    gzip.Reader
	lz4     *lz4.Reader
}

func openDecoder() *decoder {
	lane := decoding.Enter()
	d := decoders.Get().(*decoder)
	d.lane = lane
	return d
}

func (d *decoder) close() {
	lane := d.lane
	d.source.Reset(nil)
	decoders.Put(d)
	lane.Unlock()
}

// decompress returns bytes that last until the next call. With an error, their
// length says how far it came.
func (d *decoder) decompress(codec Codec, packed []byte) (plain []byte, err error) {
	d.source.Reset(packed)
	switch codec {
	case Gzip:
		plain, err = d.gunzip()
	case Snappy:
		plain, err = unsnappy(d.scratch, packed)
	case LZ4:
		plain, err = d.unLZ4(packed)
	case Zstd:
		plain, err = d.unzstd(packed)
	default:
		return nil, fmt.Errorf("%w: the codec %d is unknown", ErrCodec, codec)
	}
	if err != nil && !errors.Is(err, ErrTooLarge) {
		err = fmt.Errorf("%w: it cannot be decompressed: %w", ErrInvalid, err)
	}
	return plain, err
}

// enlarged returns a copy with four times the room, up to just over the limit.
func enlarged(plain []byte, atLeast int) []byte {
	room := max(4*cap(plain), atLeast)
	if room >= MaxPlainBytes {
		room = MaxPlainBytes + 1
	}
	return append(make([]byte, 0, room), plain...)
}

func readBounded(plain []byte, from io.Reader) ([]byte, error) {
	for {
		if len(plain) == cap(plain) {
			plain = enlarged(plain, 0)
		}
		n, err := from.Read(plain[len(plain):cap(plain)])
		switch plain = plain[:len(plain)+n]; {
		case len(plain) > MaxPlainBytes:
			return plain, errOverLimit
		case errors.Is(err, io.EOF):
			return plain, nil
		case err != nil:
			return plain, err
		}
	}
}

// gunzip takes one member, since not every client reads a second.
func (d *decoder) gunzip() ([]byte, error) {
	if err := d.gzip.Reset(&d.source); err != nil {
		return nil, err
	}
	d.gzip.Multistream(false)
	plain, err := readBounded(d.scratch, &d.gzip)
	if err == nil && d.source.Len() > 0 {
		err = errTrailing
	}
	return plain, err
}

// Java's client frames its blocks: this mark, two version numbers, and a size before each.
const (
	xerialMark       = "\x82SNAPPY\x00"
	xerialHeaderSize = len(xerialMark) + 8
)

func unsnappy(plain, packed []byte) (_ []byte, err error) {
	if len(packed) < xerialHeaderSize || !bytes.HasPrefix(packed, []byte(xerialMark)) {
		return appendSnappyBlock(plain, packed)
	}
	for rest := packed[xerialHeaderSize:]; len(rest) > 0 && err == nil; {
		if len(rest) < 4 || int64(binary.BigEndian.Uint32(rest)) > int64(len(rest)-4) {
			return plain, io.ErrUnexpectedEOF
		}
		end := 4 + int(binary.BigEndian.Uint32(rest))
		plain, err = appendSnappyBlock(plain, rest[4:end])
		rest = rest[end:]
	}
	return plain, err
}

func appendSnappyBlock(plain, block []byte) ([]byte, error) {
	const bestRatio = 22 // Three bytes copy at most 64.
	size, err := snappy.DecodedLen(block)
	switch {
	case err != nil:
		return plain, err
	case size > MaxPlainBytes-len(plain):
		return plain, errOverLimit
	case size > bestRatio*len(block):
		return plain, snappy.ErrCorrupt
	case size > cap(plain)-len(plain):
		plain = enlarged(plain, len(plain)+size)
	}
	// The other decoder accepts extensions that clients do not.
	_, err = snappy.DecodeStrict(plain[len(plain):len(plain)+size], block)
	return plain[:len(plain)+size], err
}

func (d *decoder) unLZ4(packed []byte) ([]byte, error) {
	if err := checkLZ4Frame(packed); err != nil {
		return nil, err
	}
	if d.lz4 == nil {
		d.lz4 = lz4.NewReader(nil)
	}
	d.lz4.Reset(&d.source)
	return readBounded(d.scratch, d.lz4)
}

// The parts of an LZ4 frame.
const (
	lz4Mark          = "\x04\x22\x4d\x18"
	lz4AtFlags       = len(lz4Mark)
	lz4Independent   = 1 << 5
	lz4BlockChecksum = 1 << 4
	lz4ContentSize   = 1 << 3
	lz4Checksum      = 1 << 2
	lz4Stored        = 1 << 31
)

// lz4HeaderSize counts the header's checksum, which is its last byte. It is 0 if there is no header.
func lz4HeaderSize(frame []byte) int {
	size := lz4AtFlags + 3
	if len(frame) >= size && frame[lz4AtFlags]&lz4ContentSize != 0 {
		size += 8
	}
	if len(frame) < size || !bytes.HasPrefix(frame, []byte(lz4Mark)) {
		return 0
	}
	return size
}

// checkLZ4Frame demands what Java's client does: one whole frame of independent blocks.
func checkLZ4Frame(frame []byte) error {
	at := int64(lz4HeaderSize(frame))
	if at == 0 || frame[lz4AtFlags]&lz4Independent == 0 {
		return errors.New("it is no LZ4 frame of independent blocks")
	}
	checksumSize := func(flag byte) int64 { return 4 * int64(min(frame[lz4AtFlags]&flag, 1)) }
	for at+4 <= int64(len(frame)) {
		size := int64(binary.LittleEndian.Uint32(frame[at:]) &^ lz4Stored)
		if at += 4; size > 0 {
			at += size + checksumSize(lz4BlockChecksum)
		} else if at+checksumSize(lz4Checksum) == int64(len(frame)) {
			return nil
		} else {
			return errTrailing
		}
	}
	return io.ErrUnexpectedEOF
}

func (d *decoder) unzstd(packed []byte) ([]byte, error) {
	for room := d.scratch; ; room = enlarged(room, 0) {
		plain, err := zstdDecoder.DecodeAll(packed, room)
		// A block that meets the end of the room fails as if it were damaged.
		full := errors.Is(err, zstd.ErrDecoderSizeExceeded) || err != nil && cap(room)-len(plain) < 2*maxZstdBlock
		switch {
		case len(plain) > MaxPlainBytes, full && cap(room) > MaxPlainBytes:
			return room[:cap(room)], errOverLimit
		case !full:
			return plain, err
		}
	}
}

var (
	gzipWriters = sync.Pool{New: func() any { return gzip.NewWriter(nil) }}
	lz4Writers  = sync.Pool{New: func() any {
		w := lz4.NewWriter(nil)
		_ = w.Apply(lz4.BlockSizeOption(lz4.Block64Kb), lz4.ChecksumOption(false)) // Valid options, on a new writer.
		return w
	}}
	zstdWriters = sync.Pool{New: func() any {
		w, _ := zstd.NewWriter(nil, zstd.WithEncoderConcurrency(1), zstd.WithWindowSize(1<<20)) // Valid options.
		return w
	}}
)

func appendCompressed(dst []byte, codec Codec, plain []byte) []byte {
	switch codec {
	case Gzip:
		return appendStream(dst, &gzipWriters, plain)
	case Snappy:
		return append(dst, snappy.Encode(nil, plain)...)
	case LZ4:
		return appendStream(dst, &lz4Writers, plain)
	case Zstd:
		return appendStream(dst, &zstdWriters, plain)
	}
	panic(fmt.Sprintf("kafkabatch: the codec %d is unknown", codec))
}

func appendStream(dst []byte, writers *sync.Pool, plain []byte) []byte {
	w := writers.Get().(interface {
		io.WriteCloser
		Reset(io.Writer)
	})
	packed := bytes.NewBuffer(dst)
	w.Reset(packed)
	_, _ = w.Write(plain) // A buffer takes everything.
	_ = w.Close()
	w.Reset(nil)
	writers.Put(w)
	return packed.Bytes()
}
