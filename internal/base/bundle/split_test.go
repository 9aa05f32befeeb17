package bundle

import (
	"errors"
	"math"
	"slices"
	"testing"

	"pgregory.net/rapid"
)

func at(hashes ...uint32) (topics []Weight) {
	for _, hash := range hashes {
		topics = append(topics, Weight{Hash: hash})
	}
	return topics
}

func TestCutsMatchPulsar(t *testing.T) {
	whole, part := Range{0, math.MaxUint32}, Range{100, 200}
	for name, c := range map[string]struct {
		algorithm       Algorithm
		r               Range
		topics          []Weight
		positions, want []uint32
	}{
		"half the ring":    {RangeEquallyDivide, whole, nil, nil, []uint32{0x7fffffff}},
		"half a sixteenth": {RangeEquallyDivide, Range{0, 0x10000000}, nil, nil, []uint32{0x08000000}},
		"half the top":     {RangeEquallyDivide, Range{0xf0000000, math.MaxUint32}, nil, nil, []uint32{0xf7ffffff}},

		"even count":       {TopicCountEquallyDivide, part, at(190, 110, 131, 120), nil, []uint32{125}},
		"odd count":        {TopicCountEquallyDivide, part, at(110, 120, 190), nil, []uint32{115}},
		"one topic inside": {TopicCountEquallyDivide, part, at(110, 200, 300), nil, nil},
		"on the boundary":  {TopicCountEquallyDivide, part, at(100, 101), nil, nil},

		"positions":             {SpecifiedPositionsDivide, part, at(110, 120), []uint32{150, 100, 101, 200, 150, 7}, []uint32{101, 150}},
		"positions outside":     {SpecifiedPositionsDivide, part, at(110, 120), []uint32{100, 200}, nil},
		"positions for a topic": {SpecifiedPositionsDivide, part, at(110), []uint32{150}, nil},

		"messages": {
			FlowOrQPSEquallyDivide, part,
			[]Weight{{110, 60, 0}, {120, 40, 0}, {125, 0, 0}, {140, 1, 0}, {151, 100, 0}},
			nil,
			[]uint32{131, 146},
		},
		"bytes":            {FlowOrQPSEquallyDivide, part, []Weight{{110, 1, 600}, {111, 1, 600}}, nil, []uint32{111}},
		"within tolerance": {FlowOrQPSEquallyDivide, part, []Weight{{110, 60, 600}, {120, 49, 490}}, nil, nil},
		"one busy topic":   {FlowOrQPSEquallyDivide, part, []Weight{{110, 500, 0}, {120, 0, 0}}, nil, nil},
		"one hash":         {FlowOrQPSEquallyDivide, part, []Weight{{110, 500, 0}, {110, 500, 0}}, nil, nil},
	} {
		got, err := Cuts(c.algorithm, c.r, c.topics, c.positions, Limits{100, 1000, 10})
		if err != nil || !slices.Equal(got, c.want) {
			t.Errorf("%s: got %v, %v", name, got, err)
		}
	}
}

func TestBadSplitsAreRefused(t *testing.T) {
	errs := make(map[string]error)
	_, errs["unknown name"] = ParseAlgorithm("halve")
	_, errs["unknown algorithm"] = Cuts("halve", Range{0, 10}, nil, nil, Limits{})
	_, errs["narrow"] = Cuts(RangeEquallyDivide, Range{4, 5}, nil, nil, Limits{})
	_, errs["falling"] = Cuts(RangeEquallyDivide, Range{9, 5}, nil, nil, Limits{})
	_, errs["no positions"] = Cuts(SpecifiedPositionsDivide, Range{0, 10}, nil, nil, Limits{})
	two, _ := Even(2)
	_, _, errs["stale"] = two.Split(Range{0, math.MaxUint32}, []uint32{1})
	_, _, errs["on the boundary"] = two.Split(two.Find(0), []uint32{0x80000000})
	_, _, errs["no ring"] = Ring{}.Split(Range{0, 10}, []uint32{1})
	full, _ := Even(MaxBundles)
	_, _, errs["too many"] = full.Split(full.Find(0), []uint32{1})
	for name, err := range errs {
		if !errors.Is(err, ErrInvalid) {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func TestAfterAnySplitsEveryHashLiesInExactlyOneRange(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		ring, _ := Even(rapid.IntRange(1, 16).Draw(t, "bundles"))
		for range rapid.IntRange(1, 20).Draw(t, "splits") {
			parent := rapid.SampledFrom(ring.Ranges()).Draw(t, "parent")
			hashes := rapid.SliceOfN(rapid.OneOf(rapid.Uint32Range(parent.Low, parent.High), rapid.Uint32()), 1, 8)
			topics := at(hashes.Draw(t, "topics")...)
			for i := range topics {
				topics[i].MessageRate = float64(rapid.IntRange(0, 150).Draw(t, "rate"))
			}
			algorithm, err := ParseAlgorithm(string(rapid.SampledFrom(Algorithms()).Draw(t, "algorithm")))
			if err != nil {
				t.Fatal(err)
			}
			cuts, err := Cuts(algorithm, parent, topics, hashes.Draw(t, "positions"), Limits{MessageRate: 100})
			if (err == nil) != parent.Divisible() || !slices.IsSorted(cuts) {
				t.Fatalf("%v: %v, %v", parent, cuts, err)
			}
			next, pieces, err := ring.Split(parent, cuts)
			if err != nil || len(pieces) != len(cuts)+1 || next.Len() != ring.Len()+len(cuts) {
				t.Fatalf("%v at %v: %v, %v", parent, cuts, pieces, err)
			}
			if !ring.Has(parent) || next.Has(parent) != (len(cuts) == 0) {
				t.Fatalf("%v at %v: the wrong ring has it", parent, cuts)
			}
			ring = next

			for _, boundary := range ring.Boundaries() {
				for _, hash := range []uint32{boundary - 1, boundary, boundary + 1} {
					holders := slices.DeleteFunc(ring.Ranges(), func(r Range) bool { return !r.Contains(hash) })
					if len(holders) != 1 || slices.Contains(pieces, holders[0]) != parent.Contains(hash) {
						t.Fatalf("%#x is in %v after %v became %v", hash, holders, parent, pieces)
					}
				}
			}
		}
	})
}
