package placement

import (
	"math"
	"math/rand/v2"
	"slices"
)

const (
	// maxWeight caps a bookie's weight, as a multiple of the median. Without it a
	// new, empty bookie would be in every ensemble, and take all the writes.
	maxWeight = 2
	// lightLoad, in bytes a second, is too little to tell bookies apart by.
	lightLoad = 4 << 20
)

// pool is a set of equally healthy bookies to draw from.
type pool []candidate

type candidate struct {
	*Bookie
	weight float64
}

// newPool weighs bookies by their free space. One with the mean load of a busy
// cluster counts for half as much as an idle one.
func newPool(bookies []*Bookie) pool {
	if len(bookies) == 0 {
		return nil
	}
	load := func(b *Bookie) float64 { return float64(max(b.WriteBytesPerSecond, 0)) }
	usualLoad := float64(lightLoad)
	for _, b := range bookies {
		usualLoad += load(b) / float64(len(bookies))
	}
	weights := make([]float64, len(bookies))
	for i, b := range bookies {
		weights[i] = float64(max(b.FreeBytes, 1)) / (1 + load(b)/usualLoad)
	}
	limit := maxWeight * slices.Sorted(slices.Values(weights))[(len(weights)-1)/2]
	p := make(pool, len(bookies))
	for i, b := range bookies {
		p[i] = candidate{b, min(weights[i], limit)}
	}
	return p
}

// draw removes one of the bookies with the least crowding, at random by weight.
func (p *pool) draw(rng *rand.Rand, crowding func(*Bookie) int) *Bookie {
	pick, least, total := 0, math.MaxInt, 0.0
	for i, c := range *p {
		switch n := crowding(c.Bookie); {
		case n < least:
			pick, least, total = i, n, c.weight
		case n == least:
			if total += c.weight; rng.Float64()*total < c.weight {
				pick = i
			}
		}
	}
	b := (*p)[pick].Bookie
	*p = slices.Delete(*p, pick, pick+1)
	return b
}
