// Package bundle cuts a namespace's 32-bit hash ring into ranges, as Pulsar
// does, so that a topic falls in the same bundle here as there. It does no I/O.
//
// Invariant: every hash lies in exactly one range of a Ring.
package bundle

import (
	"errors"
	"fmt"
	"hash/crc32"
	"math"
	"slices"
	"strconv"
	"strings"

	"geminga/internal/base/name"
)

// MaxBundles bounds a ring, and with it the record that stores the ring.
const MaxBundles = 4096

// ErrInvalid means that a range or a set of boundaries is malformed.
var ErrInvalid = errors.New("invalid bundles")

// Hash places a topic on the ring. Each partition has a place of its own.
func Hash(t name.Topic) uint32 { return crc32.ChecksumIEEE([]byte(t.String())) }

// Range is a bundle's share of the ring. It excludes High, unless that is the
// top of the ring.
type Range struct {
	Low, High uint32
}

// Contains reports whether the hash falls in the range.
func (r Range) Contains(hash uint32) bool {
	return r.Low <= hash && (hash < r.High || r.High == math.MaxUint32)
}

// String returns the form "0x00000000_0x40000000".
func (r Range) String() string { return FormatBoundary(r.Low) + "_" + FormatBoundary(r.High) }

// ParseRange reverses Range.String.
func ParseRange(s string) (Range, error) {
	lowText, highText, _ := strings.Cut(s, "_")
	low, lowErr := ParseBoundary(lowText)
	high, highErr := ParseBoundary(highText)
	if lowErr != nil || highErr != nil || low >= high {
		return Range{}, fmt.Errorf("%w: %.40q is not a rising range such as 0x00000000_0x40000000", ErrInvalid, s)
	}
	return Range{Low: low, High: high}, nil
}

// FormatBoundary returns the form "0x40000000".
func FormatBoundary(b uint32) string { return fmt.Sprintf("0x%08x", b) }

// ParseBoundary reverses FormatBoundary.
func ParseBoundary(s string) (uint32, error) {
	if digits, ok := strings.CutPrefix(s, "0x"); ok && len(digits) <= 8 {
		if b, err := strconv.ParseUint(digits, 16, 32); err == nil {
			return uint32(b), nil
		}
	}
	return 0, fmt.Errorf("%w: %.40q is not a boundary such as 0x40000000", ErrInvalid, s)
}

// Ring is an immutable division of all hashes into ranges. The zero Ring has
// no ranges, and Find must not be called on it.
type Ring struct {
	boundaries []uint32 // Rising, from 0 to MaxUint32.
}

// Even returns a ring of n ranges of the same width.
func Even(n int) (Ring, error) {
	if err := checkCount(n); err != nil {
		return Ring{}, err
	}
	width := (uint64(1) << 32) / uint64(n)
	boundaries := make([]uint32, n+1)
	for i := range n {
		boundaries[i] = uint32(uint64(i) * width)
	}
	boundaries[n] = math.MaxUint32
	return Ring{boundaries}, nil
}

// FromBoundaries returns the ring that is cut at the given points, which may
// repeat and come in any order, but must include both ends.
func FromBoundaries(boundaries []uint32) (Ring, error) {
	boundaries = slices.Compact(slices.Sorted(slices.Values(boundaries)))
	if len(boundaries) < 2 || boundaries[0] != 0 || boundaries[len(boundaries)-1] != math.MaxUint32 {
		return Ring{}, fmt.Errorf("%w: the boundaries must include 0x00000000 and 0xffffffff", ErrInvalid)
	}
	if err := checkCount(len(boundaries) - 1); err != nil {
		return Ring{}, err
	}
	return Ring{boundaries}, nil
}

func checkCount(n int) error {
	if n < 1 || n > MaxBundles {
		return fmt.Errorf("%w: a namespace has from 1 to %d bundles, not %d", ErrInvalid, MaxBundles, n)
	}
	return nil
}

// Len returns the number of ranges.
func (r Ring) Len() int { return max(len(r.boundaries)-1, 0) }

// Boundaries returns the points where the ring is cut, with both ends.
func (r Ring) Boundaries() []uint32 { return slices.Clone(r.boundaries) }

// Ranges returns the ranges in order.
func (r Ring) Ranges() []Range {
	ranges := make([]Range, r.Len())
	for i := range ranges {
		ranges[i] = r.at(i)
	}
	return ranges
}

// Find returns the range that contains the hash.
func (r Ring) Find(hash uint32) Range {
	i, exact := slices.BinarySearch(r.boundaries[:r.Len()], hash)
	if !exact {
		i--
	}
	return r.at(i)
}

func (r Ring) at(i int) Range { return Range{Low: r.boundaries[i], High: r.boundaries[i+1]} }
