package tier

import (
	"bytes"
	"fmt"
	"io"
	"sort"

	"geminga/internal/storage/objstore"
)

// index is an object's footer, and where its blocks are.
type index struct {
	summary Summary
	heads   []head
	// offsets has one more than heads: the end of the last block.
	offsets []int64
}

func (x *index) blockSize(n int) int64 { return x.offsets[n+1] - x.offsets[n] }

// find returns the last block that starts at or before an id, or -1.
func (x *index) find(id int64) int {
	return sort.Search(len(x.heads), func(i int) bool { return x.heads[i].first > id }) - 1
}

// through returns the last id before the block after n.
func (x *index) through(n int) int64 {
	if n+1 < len(x.heads) {
		return x.heads[n+1].first - 1
	}
	return x.summary.Last
}

// tailSize is enough for the index and footer of an object whose blocks are full.
func tailSize(size int64) int64 {
	return min(size, footerSize+headSize*min(size/blockTarget+1, maxBlocks))
}

// parseIndex checks the last bytes of an object, which hold its index, against its record.
func parseIndex(tail []byte, object Object) (*index, error) {
	footer := tail[len(tail)-footerSize:]
	s, blocks, err := parseFooter(footer)
	if err != nil {
		return nil, err
	}
	start := len(tail) - footerSize - blocks*headSize
	if start < 0 || footerSum(sum64(0, tail[start:len(tail)-footerSize]), footer) != s.Checksum {
		return nil, damagedf("its index or footer fails its checksum")
	}
	x := &index{heads: make([]head, blocks), offsets: make([]int64, blocks+1)}
	x.offsets[0] = headerSize
	next := s.First
	for i := range x.heads {
		h := parseHead(tail[start+i*headSize:])
		if !h.plausible(next) || h.first > s.Last {
			return nil, damagedf("its index is malformed")
		}
		x.heads[i], x.offsets[i+1], next = h, x.offsets[i]+headSize+int64(h.length), h.first+1
	}
	s.Size = x.offsets[blocks] + int64(blocks+1)*headSize + footerSize
	x.summary = s
	return x, object.matches(s)
}

func (r *Reader) fetchIndex(items []*item) error {
	if r.object.Size < headerSize+headSize+footerSize {
		return damagedf("no object has the recorded size of %d bytes", r.object.Size)
	}
	tail, err := r.fetchTail()
	if err != nil {
		return err
	}
	return parseOrRefetch(tail, r.fetchTail, func(tail []byte) (err error) {
		items[0].index, err = parseIndex(tail, r.object)
		return err
	})
}

// fetchTail returns the end of the object, with all of its index.
func (r *Reader) fetchTail() ([]byte, error) {
	size := r.object.Size
	tail, err := r.fetchRange(size-tailSize(size), size)
	if err != nil {
		return nil, err
	}
	_, blocks, err := parseFooter(tail[len(tail)-footerSize:])
	if need := int64(blocks)*headSize + footerSize; err == nil && need > int64(len(tail)) && need <= size {
		return r.fetchRange(size-need, size)
	}
	return tail, nil
}

func (r *Reader) fetchRange(from, to int64) ([]byte, error) {
	body, err := r.store.Get(r.cache.ctx, r.object.Key, from, to-from)
	if err != nil {
		return nil, err
	}
	defer func() { _ = body.Close() }()
	data := make([]byte, to-from)
	_, err = io.ReadFull(body, data)
	return data, err
}

// refetches is how often bad bytes must come again before the object is blamed.
const refetches = 2

var errUnsteady = fmt.Errorf("%w: it gives other bytes each time, so they are spoiled on their way", objstore.ErrUnavailable)

// parseOrRefetch tells a damaged object from bytes that were spoiled on their way. Damage
// fails a backup for good, and is what an operator gives entries up for.
func parseOrRefetch(data []byte, fetch func() ([]byte, error), parse func([]byte) error) error {
	verdict := parse(data)
	for i := 0; verdict != nil && i < refetches; i++ {
		again, err := fetch()
		if err != nil {
			return err
		}
		if bytes.Equal(again, data) {
			continue
		}
		if verdict = parse(again); verdict != nil {
			verdict = errUnsteady
		}
	}
	return verdict
}

// markEvery is how many entries a read may have to pass to find its first.
const markEvery = 128

// block is a verified block, with a cursor before every markEvery-th entry.
type block struct{ marks []cursor }

// seek returns a place at or before an id, which is not before the block.
func (b *block) seek(id int64) cursor {
	return b.marks[sort.Search(len(b.marks), func(i int) bool { return b.marks[i].next > id })-1]
}

func (x *index) parseBlock(n int, data []byte) (*block, error) {
	if parseHead(data) != x.heads[n] {
		return nil, damagedf("the block at byte %d is not the one in its index", x.offsets[n])
	}
	b, count := &block{}, 0
	next, err := checkBlock(x.heads[n], x.summary.seed(), x.offsets[n], data[headSize:], func(before cursor, _ Entry) {
		if count%markEvery == 0 {
			b.marks = append(b.marks, before)
		}
		count++
	})
	if err == nil && next-1 > x.through(n) {
		err = damagedf("the block at byte %d runs into the next", x.offsets[n])
	}
	return b, err
}

// blockFetcher fetches consecutive blocks. Each is of use as soon as it arrives,
// and a damaged one fails no other.
func (r *Reader) blockFetcher(x *index) func([]*item) error {
	return func(items []*item) error {
		first := items[0].key.number
		body, err := r.store.Get(r.cache.ctx, r.object.Key, x.offsets[first], x.offsets[first+len(items)]-x.offsets[first])
		if err != nil {
			return err
		}
		defer func() { _ = body.Close() }()
		for _, it := range items {
			n := it.key.number
			data := make([]byte, x.blockSize(n))
			if _, err := io.ReadFull(body, data); err != nil {
				return err
			}
			refetch := func() ([]byte, error) { return r.fetchRange(x.offsets[n], x.offsets[n+1]) }
			r.cache.settle(it, parseOrRefetch(data, refetch, func(data []byte) (err error) {
				it.block, err = x.parseBlock(n, data)
				return err
			}))
		}
		return nil
	}
}
