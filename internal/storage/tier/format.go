package tier

import (
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"hash/crc64"
	"math"
)

// An object, with big-endian numbers:
//
//	header  "GMGO", version u32, cluster [16], ledger i64, first i64, CRC-32C u32
//	blocks  each a head and a body
//	          head  body length u32, first id i64, CRC-32C u32
//	          body  entries: ids skipped uvarint, length uvarint, payload
//	end     a head of zeros
//	index   the head of each block again
//	footer  the header again, last i64, entries i64, bytes i64, blocks u32, CRC-64 u64
//
// A block's CRC covers the header's fields, its own offset, its head and its body.
// The footer's covers the index and the footer, and is the object's checksum.
const (
	magic      = "GMGO"
	version    = 1
	headerSize = 44
	headSize   = 16
	footerSize = headerSize + 36

	// blockTarget is the length of body at which a block ends.
	blockTarget = 512 << 10
	// MaxPayload is the largest entry, as it is for a bookie.
	MaxPayload = 256 << 20
	maxBody    = blockTarget + 2*binary.MaxVarintLen64 + MaxPayload
	// maxBlocks bounds an index at 32 MiB, which is enough for 1 TiB.
	maxBlocks = 2 << 20
	// maxID leaves room to count past any entry.
	maxID = math.MaxInt64 - 1
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

func sum64(sum uint64, b []byte) uint64 { return crc64.Update(sum, crc64.MakeTable(crc64.ECMA), b) }

func (h Header) valid() bool { return h.Ledger >= 0 && h.First >= 0 && h.First <= maxID }

func (h Header) appendFields(b []byte) []byte {
	b = binary.BigEndian.AppendUint32(append(b, magic...), version)
	b = binary.BigEndian.AppendUint64(append(b, h.Cluster[:]...), uint64(h.Ledger))
	return binary.BigEndian.AppendUint64(b, uint64(h.First))
}

// seed is the header's CRC, from which each block's goes on.
func (h Header) seed() uint32 { return crc32.Checksum(h.appendFields(nil), castagnoli) }

func (h Header) append(b []byte) []byte {
	return binary.BigEndian.AppendUint32(h.appendFields(b), h.seed())
}

// parseHeader checks the CRC first, so that a spoiled version is not taken for a
// later one. Every version must therefore keep it in this place.
func parseHeader(b []byte) (Header, error) {
	if string(b[:4]) != magic || binary.BigEndian.Uint32(b[40:]) != crc32.Checksum(b[:40], castagnoli) {
		return Header{}, damagedf("its header or footer is spoiled, or it is no object of geminga's")
	}
	if v := binary.BigEndian.Uint32(b[4:]); v != version {
		return Header{}, fmt.Errorf("%w: it has version %d, and this release reads %d; use a later release", ErrVersion, v, version)
	}
	h := Header{Cluster: [16]byte(b[8:24]), Ledger: int64At(b, 24), First: int64At(b, 32)}
	if !h.valid() {
		return Header{}, damagedf("its header names %v", h)
	}
	return h, nil
}

func int64At(b []byte, offset int) int64 { return int64(binary.BigEndian.Uint64(b[offset:])) }

// head describes a block.
type head struct {
	length uint32
	first  int64
	sum    uint32
}

func (h head) append(b []byte) []byte {
	b = binary.BigEndian.AppendUint32(b, h.length)
	b = binary.BigEndian.AppendUint64(b, uint64(h.first))
	return binary.BigEndian.AppendUint32(b, h.sum)
}

func parseHead(b []byte) head {
	return head{length: binary.BigEndian.Uint32(b), first: int64At(b, 4), sum: binary.BigEndian.Uint32(b[12:])}
}

// plausible reports whether a block could come where ids have reached next.
func (h head) plausible(next int64) bool {
	return h.length > 0 && h.length <= maxBody && h.first >= next && h.first <= maxID
}

func (h head) checksum(seed uint32, offset int64, body []byte) uint32 {
	h.sum = 0
	place := h.append(binary.BigEndian.AppendUint64(make([]byte, 0, 8+headSize), uint64(offset)))
	return crc32.Update(crc32.Update(seed, castagnoli, place), castagnoli, body)
}

// cursor is a place between the entries of a block.
type cursor struct {
	rest []byte
	next int64
}

// take returns the next entry. It reports false, and stays, at the end and at bad bytes.
func (c *cursor) take() (Entry, bool) {
	skipped, n := binary.Uvarint(c.rest)
	if n <= 0 || c.next > maxID || skipped > uint64(maxID-c.next) {
		return Entry{}, false
	}
	length, m := binary.Uvarint(c.rest[n:])
	if m <= 0 || length > MaxPayload || length > uint64(len(c.rest)-n-m) {
		return Entry{}, false
	}
	end := n + m + int(length)
	e := Entry{ID: c.next + int64(skipped), Payload: c.rest[n+m : end : end]}
	c.rest, c.next = c.rest[end:], e.ID+1
	return e, true
}

// checkBlock verifies a block, and shows visit the place before each entry.
// It returns the id after the last.
func checkBlock(h head, seed uint32, offset int64, body []byte, visit func(before cursor, e Entry)) (next int64, _ error) {
	if h.sum != h.checksum(seed, offset, body) {
		return 0, damagedf("the block at byte %d fails its checksum", offset)
	}
	c := cursor{rest: body, next: h.first}
	for len(c.rest) > 0 {
		before := c
		e, ok := c.take()
		if !ok || len(before.rest) == len(body) && e.ID != h.first {
			return 0, damagedf("the block at byte %d is malformed", offset)
		}
		visit(before, e)
	}
	return c.next, nil
}

// appendFooter completes a summary's checksum from that of the index.
func appendFooter(b []byte, s *Summary, blocks int, indexSum uint64) []byte {
	start := len(b)
	b = s.append(b)
	for _, n := range []int64{s.Last, s.Entries, s.Bytes} {
		b = binary.BigEndian.AppendUint64(b, uint64(n))
	}
	b = binary.BigEndian.AppendUint32(b, uint32(blocks))
	s.Checksum = sum64(indexSum, b[start:])
	return binary.BigEndian.AppendUint64(b, s.Checksum)
}

// parseFooter leaves the checksum to be compared, and the size unset.
func parseFooter(b []byte) (s Summary, blocks int, err error) {
	if s.Header, err = parseHeader(b); err != nil {
		return Summary{}, 0, err
	}
	b = b[headerSize:]
	s.Last, s.Entries, s.Bytes, s.Checksum = int64At(b, 0), int64At(b, 8), int64At(b, 16), binary.BigEndian.Uint64(b[28:])
	count := binary.BigEndian.Uint32(b[24:])
	if count > maxBlocks || s.Last < s.First-1 || s.Last > maxID {
		return Summary{}, 0, damagedf("its footer is spoiled")
	}
	return s, int(count), nil
}

func footerSum(indexSum uint64, footer []byte) uint64 { return sum64(indexSum, footer[:footerSize-8]) }
