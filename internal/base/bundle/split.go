package bundle

import (
	"cmp"
	"fmt"
	"math"
	"slices"
)

// Algorithm chooses where to cut a bundle. The names are Pulsar's.
type Algorithm string

// The four algorithms.
const (
	// RangeEquallyDivide cuts in the middle of the range.
	RangeEquallyDivide Algorithm = "range_equally_divide"
	// TopicCountEquallyDivide leaves half of the topics on each side.
	TopicCountEquallyDivide Algorithm = "topic_count_equally_divide"
	// SpecifiedPositionsDivide cuts where the caller says.
	SpecifiedPositionsDivide Algorithm = "specified_positions_divide"
	// FlowOrQPSEquallyDivide cuts as often as it takes to keep each piece
	// within Limits.
	FlowOrQPSEquallyDivide Algorithm = "flow_or_qps_equally_divide"
)

// Algorithms returns all the algorithms, the default first.
func Algorithms() []Algorithm {
	return []Algorithm{RangeEquallyDivide, TopicCountEquallyDivide, SpecifiedPositionsDivide, FlowOrQPSEquallyDivide}
}

// ParseAlgorithm returns the algorithm of that name.
func ParseAlgorithm(s string) (Algorithm, error) {
	if !slices.Contains(Algorithms(), Algorithm(s)) {
		return "", unknownAlgorithm(Algorithm(s))
	}
	return Algorithm(s), nil
}

func unknownAlgorithm(a Algorithm) error {
	return fmt.Errorf("%w: %.60q is not a split algorithm; use one of %v", ErrInvalid, a, Algorithms())
}

// Weight is a topic's place on the ring and its traffic a second, in plus out.
type Weight struct {
	Hash                  uint32
	MessageRate, ByteRate float64
}

// Limits is the traffic that FlowOrQPSEquallyDivide allows in one piece. A rate
// of zero is no limit.
type Limits struct {
	MessageRate, ByteRate float64
	// TolerancePercent is how far a bundle must exceed a limit to be cut at all.
	TolerancePercent int
}

// Cuts returns where the algorithm cuts the range: rising, distinct and
// strictly inside it. There may be no cut, which is not an error. Topics
// outside the range are ignored.
func Cuts(a Algorithm, r Range, topics []Weight, positions []uint32, limits Limits) ([]uint32, error) {
	if !r.Divisible() {
		return nil, fmt.Errorf("%w: %v is too narrow to split", ErrInvalid, r)
	}
	topics = slices.DeleteFunc(slices.Clone(topics), func(t Weight) bool { return !r.Contains(t.Hash) })
	slices.SortStableFunc(topics, func(a, b Weight) int { return cmp.Compare(a.Hash, b.Hash) })

	var cuts []uint32
	switch n := len(topics); a {
	case RangeEquallyDivide:
		cuts = []uint32{midpoint(r.Low, r.High)}
	case TopicCountEquallyDivide:
		if n > 1 {
			cuts = []uint32{midpoint(topics[n/2-1].Hash, topics[n/2].Hash)}
		}
	case SpecifiedPositionsDivide:
		if len(positions) == 0 {
			return nil, fmt.Errorf("%w: %s needs at least one position to cut at", ErrInvalid, a)
		}
		if n > 1 {
			cuts = slices.Sorted(slices.Values(positions))
		}
	case FlowOrQPSEquallyDivide:
		cuts = flowCuts(topics, limits)
	default:
		return nil, unknownAlgorithm(a)
	}
	return slices.DeleteFunc(slices.Compact(cuts), func(cut uint32) bool { return !r.surrounds(cut) }), nil
}

func midpoint(low, high uint32) uint32 { return low + (high-low)/2 }

// flowCuts takes topics in the order of their hashes.
func flowCuts(topics []Weight, limits Limits) []uint32 {
	var busy []Weight
	var total Weight
	for _, t := range topics {
		if t.MessageRate <= 0 && t.ByteRate <= 0 {
			continue
		}
		total.add(t)
		if last := len(busy) - 1; last >= 0 && busy[last].Hash == t.Hash {
			busy[last].add(t) // No cut can part them.
		} else {
			busy = append(busy, t)
		}
	}
	maxMessages, maxBytes := cmp.Or(limits.MessageRate, math.Inf(1)), cmp.Or(limits.ByteRate, math.Inf(1))
	slack := 1 + float64(limits.TolerancePercent)/100
	if len(busy) < 2 || (total.MessageRate < maxMessages*slack && total.ByteRate < maxBytes*slack) {
		return nil
	}

	var cuts []uint32
	piece := busy[0]
	for i := 1; i < len(busy); i++ {
		piece.add(busy[i])
		if piece.MessageRate > maxMessages || piece.ByteRate > maxBytes {
			cuts = append(cuts, midpoint(busy[i-1].Hash, busy[i].Hash)+1)
			piece = busy[i]
		}
	}
	return cuts
}

func (w *Weight) add(other Weight) {
	w.MessageRate += other.MessageRate
	w.ByteRate += other.ByteRate
}

// Covers reports whether every hash of the other range lies in this one.
func (r Range) Covers(other Range) bool { return r.Low <= other.Low && other.High <= r.High }

// Divisible reports whether the range is wide enough to be cut.
func (r Range) Divisible() bool { return r.Low < r.High && r.High-r.Low > 1 }

func (r Range) surrounds(cut uint32) bool { return r.Low < cut && cut < r.High }

// Has reports whether the range is exactly one of the ring's.
func (r Ring) Has(b Range) bool { return r.Len() > 0 && r.Find(b.Low) == b }

// Split returns the ring with one of its ranges cut, and the pieces in order.
// The cuts may repeat and come in any order. With none, the ring is the same
// and the one piece is the range.
func (r Ring) Split(b Range, cuts []uint32) (Ring, []Range, error) {
	if !r.Has(b) {
		return Ring{}, nil, fmt.Errorf("%w: %v is not a current bundle; list the namespace's bundles again", ErrInvalid, b)
	}
	for _, cut := range cuts {
		if !b.surrounds(cut) {
			return Ring{}, nil, fmt.Errorf("%w: %s is not strictly inside %v", ErrInvalid, FormatBoundary(cut), b)
		}
	}
	next, err := FromBoundaries(slices.Concat(r.boundaries, cuts))
	if err != nil {
		return Ring{}, nil, err
	}
	return next, slices.DeleteFunc(next.Ranges(), func(piece Range) bool { return !b.Covers(piece) }), nil
}
