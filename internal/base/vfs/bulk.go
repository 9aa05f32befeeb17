package vfs

// BulkSize is the size of a Bulk, which is that of a huge page.
const BulkSize = 2 << 20

// Bulk is a buffer for large direct writes. Where the system allows, it is one
// huge page, which the kernel pins at once and hands the disk as one piece, not
// as hundreds. The zero value is ready, and holds no memory.
type Bulk struct {
	bytes []byte
	// mapping holds bytes, unless they are on the heap.
	mapping []byte
}

// Bytes returns BulkSize aligned bytes, which stay the same until Release.
func (b *Bulk) Bytes() []byte {
	if b.bytes == nil {
		if b.mapping, b.bytes = mapHugePage(); b.bytes == nil {
			b.bytes = AlignedBuffer(BulkSize)
		}
	}
	return b.bytes
}

// Release frees the memory. Nothing may use what Bytes returned before it.
func (b *Bulk) Release() {
	if b.mapping != nil {
		unmap(b.mapping)
	}
	*b = Bulk{}
}
