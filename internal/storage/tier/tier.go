// Package tier is the format of an object that holds a run of one ledger's entries.
// It writes and decodes one as a stream, and reads one from a store by ranges.
//
// Invariants:
//   - No entry is returned before its block's checksum has been checked (P8).
//   - A block's checksum covers the header and the block's place. The object's covers
//     the header and every block's. So misplaced, swapped and missing bytes are found.
//   - An id is missing only where the writer said so, and every reader is told.
//   - The same header, entries and gaps give the same bytes.
//   - Memory holds a block at a time and an index, which is 1/32,768 of the object.
package tier

import (
	"errors"
	"fmt"

	"geminga/internal/base/meta"
)

var (
	// ErrDamaged means that bytes are not a whole object, or not the one expected.
	ErrDamaged = errors.New("damaged object")
	// ErrVersion means that an object is in a format of a later release.
	ErrVersion = errors.New("unknown object format")
	// ErrOutOfRange means that a read started outside an object's entries.
	ErrOutOfRange = errors.New("entry is not in the object")
)

// Header says what an object holds.
type Header struct {
	Cluster meta.ClusterID
	Ledger  int64
	// First is the id of the first entry, or gap.
	First int64
}

func (h Header) String() string {
	return fmt.Sprintf("ledger %d of cluster %s from entry %d", h.Ledger, h.Cluster, h.First)
}

// Summary describes a whole object. Two of the same object are equal.
type Summary struct {
	Header
	// Last is the id of the last entry, or gap. It is First-1 if there is neither.
	Last int64
	// Entries and Bytes count the entries and their payloads, without gaps.
	Entries, Bytes int64
	// Size is the object's length.
	Size     int64
	Checksum uint64
}

// Entry is one record of a ledger.
type Entry struct {
	ID      int64
	Payload []byte
}

// GapError says that entries are not in an object because their loss was accepted.
// A reader goes on after Through.
type GapError struct{ First, Through int64 }

func (e *GapError) Error() string {
	return fmt.Sprintf("entries %d to %d are lost, and their loss was accepted", e.First, e.Through)
}

// Object is what is recorded of a stored object: enough to find it and to know it again.
type Object struct {
	Key string
	Header
	Size     int64
	Checksum uint64
}

// At returns the record of the object, stored under a key.
func (s Summary) At(key string) Object {
	return Object{Key: key, Header: s.Header, Size: s.Size, Checksum: s.Checksum}
}

// matches fails unless a summary is that of the recorded object.
func (o Object) matches(s Summary) error {
	if s.Header != o.Header {
		return damagedf("it holds %v, not %v", s.Header, o.Header)
	}
	if s.Size != o.Size || s.Checksum != o.Checksum {
		return damagedf("it has %d bytes and checksum %016x, not the recorded %d and %016x", s.Size, s.Checksum, o.Size, o.Checksum)
	}
	return nil
}

func damagedf(format string, args ...any) error {
	return fmt.Errorf("%w: %s", ErrDamaged, fmt.Sprintf(format, args...))
}
