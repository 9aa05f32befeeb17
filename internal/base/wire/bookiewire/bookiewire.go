// Package bookiewire defines what ledger clients and bookies say to each
// other, whether by function call or over a network.
package bookiewire

import (
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"math/bits"

	"github.com/RoaringBitmap/roaring/v2/roaring64"
)

// NoEntry is the last entry of an empty ledger.
const NoEntry int64 = -1

// An answer about an entry is one of three: present, ErrAbsent, or unknown.
// Every error but ErrAbsent means unknown.
var (
	// ErrAbsent means that the bookie never acknowledged the entry, or that
	// its ledger is deleted. A bookie that may have lost it never says this.
	ErrAbsent = errors.New("no such entry")
	// ErrFenced means that the ledger is fenced or deleted, and is final.
	ErrFenced = errors.New("ledger is fenced")
	// ErrDamaged means that bytes failed their checksum or may have been lost.
	// A bookie that may have lost a ledger's fence refuses plain adds with it.
	ErrDamaged = errors.New("stored data is damaged")
	// ErrUnavailable means that the bookie is closed, failed, full or too busy.
	ErrUnavailable = errors.New("bookie unavailable")
	// ErrFull is the kind of ErrUnavailable that lasts until space is freed.
	ErrFull = fmt.Errorf("%w: its disk is full; free some space or delete data", ErrUnavailable)
)

// BookieID is a bookie's random identity. It outlives its address.
type BookieID string

// Entry is one record of a ledger. Nobody changes it, or its payload, once it
// is sealed, so every layer shares it without copying.
type Entry struct {
	Ledger int64
	ID     int64
	// LAC is the writer's last confirmed entry when it sent this one.
	LAC int64
	// Length is the total of the ledger's payloads up to and with this one.
	Length   int64
	Checksum uint32
	Payload  []byte
}

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// wordTables advance a checksum by eight bytes at once. Table i is for a byte that i more follow.
var wordTables = func() *[8]crc32.Table {
	t := &[8]crc32.Table{*castagnoli}
	for i := 1; i < len(t); i++ {
		for b, crc := range t[i-1] {
			t[i][b] = t[0][byte(crc)] ^ crc>>8
		}
	}
	return t
}()

// Seal sets the checksum.
func (e *Entry) Seal() { e.Checksum = e.sum() }

// Intact reports whether the checksum matches.
func (e *Entry) Intact() bool { return e.Checksum == e.sum() }

// sum is the CRC-32C of the four numbers, big-endian, and then the payload.
func (e *Entry) sum() uint32 {
	// By table, since crc32.Update would move the numbers to the heap.
	crc, t := ^uint32(0), wordTables
	for _, number := range [...]int64{e.Ledger, e.ID, e.LAC, e.Length} {
		w := bits.ReverseBytes64(uint64(number)) ^ uint64(crc)
		crc = t[7][byte(w)] ^ t[6][byte(w>>8)] ^ t[5][byte(w>>16)] ^ t[4][byte(w>>24)] ^
			t[3][byte(w>>32)] ^ t[2][byte(w>>40)] ^ t[1][byte(w>>48)] ^ t[0][byte(w>>56)]
	}
	return crc32.Update(^crc, castagnoli, e.Payload)
}

// Add asks a bookie to store entries of one ledger, in rising order of id.
// Adds may come in any order, and may repeat entries.
type Add struct {
	Entries []Entry
	// Recovery passes a fence, though not a deletion.
	Recovery bool
	// Reserve lets the write use disk space that is kept from message data.
	Reserve bool
}

// Urgent reports whether a ledger's recovery is waiting for the add.
func (a Add) Urgent() bool { return a.Recovery && a.Reserve }

// MaxListSpan is the most entry ids that one List may ask about.
const MaxListSpan = 1 << 20

// List asks which entries a bookie holds from First through Last.
type List struct{ Ledger, First, Last int64 }

// Holding answers a List.
type Holding struct {
	// Entries leaves out those known to be damaged. It is never nil.
	Entries *roaring64.Bitmap
	// Last is the highest entry of the whole ledger that the bookie holds, and
	// LAC the highest LAC that it knows. Either may be NoEntry.
	Last, LAC int64
	// Fenced means that the ledger is known to be fenced, or deleted.
	Fenced bool
}

// Read asks for the entries that a bookie holds from First through Last.
type Read struct {
	Ledger, First, Last int64
	// MaxBytes bounds the payloads returned. The first entry always fits.
	MaxBytes int
	// Fence fences the ledger, durably, before the read.
	Fence bool
}

// Bookie is a storage server as its clients see it.
type Bookie interface {
	// Add never blocks. It calls done exactly once, from any goroutine and
	// possibly before it returns: with nil after a sync that covers every
	// entry, or with an error, which leaves the outcome unknown. done must
	// not block.
	Add(req Add, done func(error))
	// Read returns verified entries in rising order of id, starting with First
	// and skipping those the bookie does not hold. It may stop early. If the
	// bookie does not hold First, the error says so.
	Read(ctx context.Context, req Read) ([]Entry, error)
	// List is for audits. That it leaves an entry out is no vote of "absent".
	List(ctx context.Context, req List) (Holding, error)
	// Fence durably refuses further plain adds, even to a ledger that the
	// bookie never saw, and returns the highest LAC it knows, or NoEntry.
	Fence(ctx context.Context, ledger int64) (lac int64, err error)
	// Delete durably tombstones a ledger, which fences it for ever and lets
	// the bookie free its space.
	Delete(ctx context.Context, ledger int64) error
}
