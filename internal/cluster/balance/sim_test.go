package balance

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"geminga/internal/base/bundle"
)

// sim is a cluster that obeys a planner, in rounds of one second. Reports are
// noisy and come twice a round, and a bundle is quiet just after it has moved.
type sim struct {
	t       testing.TB
	rand    *rand.Rand
	cfg     Config
	planner *Planner
	now     time.Time
	brokers []*simBroker
	bundles []*simBundle

	noise  float64 // The standard deviation of a rate, as a share of it.
	bursts float64 // The chance in a round that a bundle starts a short burst.
	untold bool    // The planner is not told of moves and splits.

	moves, splits int
	planTime      time.Duration // Of the slowest round.
}

type simBroker struct {
	Broker
	cores  float64
	cpu    func(rate float64) float64
	silent bool
}

type simBundle struct {
	id         BundleID
	owner      string
	topics     []bundle.Weight
	moves      int
	quietUntil time.Time
	burstUntil time.Time
}

func (b *simBundle) load() Load {
	l := Load{Topics: len(b.topics)}
	for _, t := range b.topics {
		l.MessageRate += t.MessageRate
		if t.MessageRate > 0 {
			l.Sessions += 2
		}
	}
	l.ByteRate = 1000 * l.MessageRate
	return l
}

func newSim(t testing.TB, seed uint64, brokers int, cfg Config) *sim {
	cfg.Interval = time.Second
	s := &sim{t: t, rand: rand.New(rand.NewPCG(seed, 0)), cfg: cfg, planner: New(cfg), now: start, noise: 0.2}
	for range brokers {
		s.join(4)
	}
	return s
}

func (s *sim) join(cores float64) *simBroker {
	b := &simBroker{Broker: Broker{Name: fmt.Sprintf("b%d-%04d", len(s.brokers), s.rand.IntN(10000)), State: Open}, cores: cores}
	s.brokers = append(s.brokers, b)
	return b
}

// namespace adds topics at random places. The next round places their bundles.
func (s *sim) namespace(bundles, topics int, rate func() float64) {
	ring, err := bundle.Even(bundles)
	if err != nil {
		s.t.Fatal(err)
	}
	byRange := make(map[bundle.Range][]bundle.Weight)
	for range topics {
		hash := s.rand.Uint32()
		byRange[ring.Find(hash)] = append(byRange[ring.Find(hash)], bundle.Weight{Hash: hash, MessageRate: rate()})
	}
	name := fmt.Sprintf("tenant/ns%d", len(s.bundles))
	for _, r := range ring.Ranges() {
		if byRange[r] != nil {
			s.bundles = append(s.bundles, &simBundle{id: BundleID{name, r}, topics: byRange[r]})
		}
	}
}

func (s *sim) cluster() Cluster {
	var c Cluster
	for _, b := range s.brokers {
		c.Brokers = append(c.Brokers, b.Broker)
	}
	siblings := make(map[string]int)
	for _, b := range s.bundles {
		siblings[b.id.Namespace]++
	}
	for _, b := range s.bundles {
		if b.owner != "" {
			c.Bundles = append(c.Bundles, Bundle{b.id, b.owner, siblings[b.id.Namespace]})
		}
	}
	return c
}

func (s *sim) report() {
	s.now = s.now.Add(500 * time.Millisecond)
	loads, rates := make(map[string]map[BundleID]Load), make(map[string]float64)
	for _, b := range s.bundles {
		if s.rand.Float64() < s.bursts/2 {
			b.burstUntil = s.now.Add(2 * time.Second)
		}
		factor := max(1+s.noise*s.rand.NormFloat64(), 0)
		if s.now.Before(b.burstUntil) {
			factor *= 5
		}
		if s.now.Before(b.quietUntil) || len(b.topics) == 0 {
			continue
		}
		l := b.load()
		l.MessageRate *= factor
		l.ByteRate *= factor
		if loads[b.owner] == nil {
			loads[b.owner] = make(map[BundleID]Load)
		}
		loads[b.owner][b.id] = l
		rates[b.owner] += l.MessageRate
	}
	for _, b := range s.brokers {
		u := Usage{Cores: b.cores, CPU: 0.3}
		if b.cpu != nil {
			u.CPU = min(b.cpu(rates[b.Name]), 1)
		}
		if !b.silent {
			s.planner.Observe(s.now, b.Name, Report{u, loads[b.Name]})
		}
	}
}

// run plays some rounds, and returns how many moves shedding made.
func (s *sim) run(rounds int) (shed int) {
	for range rounds {
		var fresh []BundleID
		for _, b := range s.bundles {
			if b.owner == "" {
				fresh = append(fresh, b.id)
			}
		}
		if len(fresh) > 0 {
			s.apply(s.planner.Place(s.now, s.cluster(), fresh, ""))
		}
		s.report()
		s.report()

		c := s.cluster()
		began := time.Now()
		evacuation, plan := s.planner.Evacuate(s.now, c), s.planner.Plan(s.now, c)
		s.planTime = max(s.planTime, time.Since(began))
		s.apply(slices.Concat(evacuation, plan.Moves))
		for _, split := range plan.Splits {
			s.split(split.Bundle)
		}
		shed += len(plan.Moves)
	}
	return shed
}

func (s *sim) apply(moves []Move) {
	if len(moves) == 0 {
		return
	}
	byID := make(map[BundleID]*simBundle)
	for _, b := range s.bundles {
		byID[b.id] = b
	}
	for _, m := range moves {
		b := byID[m.Bundle]
		if b == nil || b.owner != m.From || m.To == m.From || m.Reason == "" {
			s.t.Fatalf("bad move %+v", m)
		}
		if b.owner != "" {
			b.moves++
			s.moves++
			b.quietUntil = s.now.Add(700 * time.Millisecond)
		}
		b.owner = m.To
	}
	if !s.untold {
		s.planner.Moved(s.now, moves)
	}
}

func (s *sim) split(id BundleID) {
	i := slices.IndexFunc(s.bundles, func(b *simBundle) bool { return b.id == id })
	if i < 0 {
		s.t.Fatalf("there is no %v to split", id)
	}
	cuts, err := bundle.Cuts(bundle.RangeEquallyDivide, id.Range, nil, nil, bundle.Limits{})
	if err != nil {
		s.t.Fatal(err)
	}
	low, high := *s.bundles[i], *s.bundles[i]
	low.id.Range.High, high.id.Range.Low = cuts[0], cuts[0]
	for _, piece := range []*simBundle{&low, &high} {
		piece.topics = slices.DeleteFunc(slices.Clone(piece.topics), func(t bundle.Weight) bool { return !piece.id.Range.Contains(t.Hash) })
	}
	s.bundles = slices.Replace(s.bundles, i, i+1, &low, &high)
	s.splits++
	if !s.untold {
		s.planner.Divided(s.now, id, []BundleID{low.id, high.id})
	}
}

// weights returns the true weight of each broker, free of noise.
func (s *sim) weights() map[string]float64 {
	weights := make(map[string]float64)
	for _, b := range s.bundles {
		weights[b.owner] += bundleWeight + b.load().weight()
	}
	return weights
}

// deviation is how far the worst of the Open brokers is from its share by cores.
func (s *sim) deviation(except ...string) float64 {
	weights := s.weights()
	brokers := slices.DeleteFunc(slices.Clone(s.brokers), func(b *simBroker) bool {
		return b.State != Open || slices.Contains(except, b.Name)
	})
	var total, cores, worst float64
	for _, b := range brokers {
		total += weights[b.Name]
		cores += b.cores
	}
	for _, b := range brokers {
		worst = max(worst, math.Abs(weights[b.Name]/(total*b.cores/cores)-1))
	}
	return worst
}

func (s *sim) resetMoves() {
	s.moves = 0
	for _, b := range s.bundles {
		b.moves = 0
	}
}

func (s *sim) mostMovesOfOne() int {
	return slices.MaxFunc(s.bundles, func(a, b *simBundle) int { return a.moves - b.moves }).moves
}

func constant(rate float64) func() float64 { return func() float64 { return rate } }

// skewed rates have a heavy tail: the busiest topics carry 100 times the least.
func (s *sim) skewed() float64 { return min(50/math.Pow(1-s.rand.Float64(), 1/1.2), 5000) }

var start = time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)
