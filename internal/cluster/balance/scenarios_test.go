package balance

import (
	"fmt"
	"slices"
	"testing"

	"geminga/internal/base/bundle"
)

func eachSeed(t *testing.T, seeds uint64, test func(t *testing.T, seed uint64)) {
	for seed := range seeds {
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) { test(t, seed) })
	}
}

// wantSteady checks evenness, and that nothing moves or splits once rests end.
func (s *sim) wantSteady(tolerance float64, except ...string) {
	s.t.Helper()
	if d := s.deviation(except...); d > tolerance {
		s.t.Errorf("a broker is %s from its share: %v", percent(d), s.weights())
	}
	splits := s.splits
	if moves := s.run(40); moves > 0 || s.splits > splits {
		s.t.Errorf("a steady cluster had %d moves and %d splits", moves, s.splits-splits)
	}
}

func TestAThirdBrokerGetsItsShareAndNoTopicMovesTwice(t *testing.T) {
	for name, rate := range map[string]float64{"idle": 0, "light": 5, "busy": 1000} {
		t.Run(name, func(t *testing.T) {
			eachSeed(t, 10, func(t *testing.T, seed uint64) {
				s := newSim(t, seed, 2, Config{})
				s.untold = seed%2 == 1
				s.namespace(16, 64, constant(rate))
				s.run(3 + 4*int(seed))
				s.join(4)
				s.run(10)
				s.wantSteady(0.12)
				if s.mostMovesOfOne() > 1 || s.moves > 9 {
					t.Errorf("%d moves, and %d of one bundle", s.moves, s.mostMovesOfOne())
				}
			})
		})
	}
}

func TestSkewedLoadIsEvenedWithFewMoves(t *testing.T) {
	eachSeed(t, 5, func(t *testing.T, seed uint64) {
		s := newSim(t, seed, 10, Config{})
		s.namespace(200, 1000, s.skewed)
		if moves := s.run(20); moves > 20 {
			t.Errorf("%d moves", moves)
		}
		s.wantSteady(0.11)
	})
}

func TestAShortBurstMovesAndSplitsNothing(t *testing.T) {
	eachSeed(t, 5, func(t *testing.T, seed uint64) {
		s := newSim(t, seed, 3, Config{})
		for range 30 {
			s.namespace(1, 4, constant(2000))
		}
		s.run(60)
		for _, b := range s.bundles[:8] {
			b.burstUntil = s.now.Add(3 * s.cfg.Interval)
			if moves := s.run(10); moves > 0 || s.splits > 0 {
				t.Fatalf("%d moves and %d splits", moves, s.splits)
			}
		}
	})
}

func TestConstantBurstsCauseFewMoves(t *testing.T) {
	moves := 0
	for seed := range uint64(10) {
		s := newSim(t, seed, 5, Config{})
		s.bursts = 0.02
		s.namespace(128, 500, s.skewed)
		s.run(60)
		moves += s.run(100)
		if d := s.deviation(); d > 0.15 {
			t.Errorf("seed %d: a broker is %s from its share", seed, percent(d))
		}
	}
	// There were some 2,500 bursts.
	if moves > 25 {
		t.Errorf("%d moves in 1,000 rounds", moves)
	}
}

func TestALastingChangeIsFollowedWithinPatience(t *testing.T) {
	eachSeed(t, 5, func(t *testing.T, seed uint64) {
		s := newSim(t, seed, 3, Config{})
		s.namespace(64, 256, constant(100))
		s.run(100)
		for _, b := range s.bundles {
			if b.owner == s.brokers[0].Name {
				for i := range b.topics {
					b.topics[i].MessageRate *= 4
				}
			}
		}
		s.run(15)
		s.wantSteady(0.12)
	})
}

func TestOneHugeTopicStaysPutAndTheOthersAreEvened(t *testing.T) {
	eachSeed(t, 5, func(t *testing.T, seed uint64) {
		s := newSim(t, seed, 4, Config{})
		s.namespace(64, 256, constant(50))
		s.namespace(1, 1, constant(50_000))
		huge := s.bundles[len(s.bundles)-1]
		s.run(20)
		s.join(4)
		s.run(40)
		s.wantSteady(0.12, huge.owner)
		if huge.moves > 0 || s.splits > 0 {
			t.Errorf("it moved %d times, with %d splits", huge.moves, s.splits)
		}
	})
}

func TestAHotBundleSplitsAndItsPiecesSpread(t *testing.T) {
	eachSeed(t, 5, func(t *testing.T, seed uint64) {
		s := newSim(t, seed, 3, Config{})
		s.untold = seed%2 == 1
		s.namespace(1, 200, constant(1600))
		s.run(70)
		for _, b := range s.bundles {
			if rate := b.load().MessageRate; rate > 1.15*30_000 {
				t.Errorf("%v still has %.0f messages a second", b.id, rate)
			}
		}
		if d := s.deviation(); d > 0.12 || len(s.bundles) > 24 || s.mostMovesOfOne() > 2 {
			t.Errorf("%s from even, with %d bundles and %d moves of one", percent(d), len(s.bundles), s.mostMovesOfOne())
		}
	})
}

func TestBrokersGetSharesByTheirCores(t *testing.T) {
	eachSeed(t, 5, func(t *testing.T, seed uint64) {
		s := newSim(t, seed, 0, Config{})
		for _, cores := range []float64{1.5, 4, 16} {
			s.join(cores)
		}
		s.namespace(128, 1000, constant(100))
		s.run(10)
		s.wantSteady(0.11)
	})
}

func TestARollingRestartEndsEven(t *testing.T) {
	eachSeed(t, 5, func(t *testing.T, seed uint64) {
		s := newSim(t, seed, 3, Config{})
		s.namespace(64, 256, constant(100))
		s.run(10)
		for _, b := range s.brokers {
			b.State = Leaving
			s.run(1)
			if left := s.weights()[b.Name]; left > 0 {
				t.Fatalf("%s kept a weight of %v", b.Name, left)
			}
			b.State, b.silent = Absent, true
			s.run(4)
			b.State, b.silent = Open, false
			s.run(1)
		}
		s.run(10)
		s.wantSteady(0.11)
	})
}

func TestWhenTheLeaderDiesItsBundlesSpreadAndLittleElseMoves(t *testing.T) {
	eachSeed(t, 5, func(t *testing.T, seed uint64) {
		s := newSim(t, seed, 4, Config{})
		s.namespace(128, 1000, constant(100))
		s.run(10)
		s.brokers, s.planner = s.brokers[1:], New(s.cfg)
		if moves := s.run(15); moves > 4 {
			t.Errorf("%d moves after the evacuation", moves)
		}
		s.wantSteady(0.11)
	})
}

func TestANewLeaderLeavesAnEvenClusterAlone(t *testing.T) {
	eachSeed(t, 5, func(t *testing.T, seed uint64) {
		s := newSim(t, seed, 4, Config{})
		s.namespace(128, 500, s.skewed)
		s.run(60)
		s.planner = New(s.cfg)
		s.wantSteady(0.11)
	})
}

func TestNoisyCPUMovesNothing(t *testing.T) {
	eachSeed(t, 5, func(t *testing.T, seed uint64) {
		s := newSim(t, seed, 3, Config{})
		s.namespace(64, 256, constant(100))
		s.run(20)
		s.brokers[0].cpu = func(float64) float64 { return 0.4 + 0.6*s.rand.Float64() }
		s.brokers[1].cpu = func(float64) float64 { return 0.8 }
		s.wantSteady(0.11)
	})
}

func TestAnOverloadedBrokerShedsAndIsNotFilledAgain(t *testing.T) {
	eachSeed(t, 5, func(t *testing.T, seed uint64) {
		s := newSim(t, seed, 3, Config{})
		s.namespace(128, 600, constant(100))
		s.run(20)
		slow := s.brokers[0]
		perMessage := 0.85 / s.rate(slow.Name)
		slow.cpu = func(rate float64) float64 { return 0.12 + rate*perMessage + 0.03*s.rand.NormFloat64() }
		s.run(40)
		if cpu := 0.12 + s.rate(slow.Name)*perMessage; cpu > 0.85 || cpu < 0.6 {
			t.Errorf("it uses %s of its CPU", percent(cpu))
		}
		if moves := s.run(100); moves > 0 {
			t.Errorf("%d more moves", moves)
		}

		slow.cpu = func(rate float64) float64 { return rate * perMessage / 3 }
		s.run(40)
		s.wantSteady(0.12)
	})
}

func TestWhenAllAreOverloadedNothingMoves(t *testing.T) {
	eachSeed(t, 5, func(t *testing.T, seed uint64) {
		s := newSim(t, seed, 3, Config{})
		s.namespace(128, 600, constant(100))
		s.run(20)
		for _, b := range s.brokers {
			b.cpu = func(rate float64) float64 { return 0.93 * rate / 20_000 }
		}
		s.wantSteady(0.11)
	})
}

func (s *sim) rate(broker string) (rate float64) {
	for _, b := range s.bundles {
		if b.owner == broker {
			rate += b.load().MessageRate
		}
	}
	return rate
}

// BenchmarkPlanner starts from bundles placed blind, lets the planner settle,
// and then disturbs the cluster. It reports the slowest round of Evacuate and
// Plan, the worst broker's true distance from its share at the end, the moves
// that it took, and the moves of the 20 rounds after that.
func BenchmarkPlanner(b *testing.B) {
	scenarios := []struct {
		name    string
		disturb func(s *sim)
	}{
		{"skewed", func(*sim) {}},
		{"bursty", func(s *sim) { s.bursts = 0.02 }},
		{"huge", func(s *sim) { s.namespace(1, 1, constant(5*s.rate(s.brokers[0].Name))) }},
		{"join", func(s *sim) {
			for range len(s.brokers) / 10 {
				s.join(4)
			}
		}},
		{"leave", func(s *sim) { s.brokers = s.brokers[len(s.brokers)/10:] }},
	}
	for _, brokers := range []int{10, 100, 1000} {
		for _, scenario := range scenarios {
			b.Run(fmt.Sprintf("brokers=%d/bundles=%d/%s", brokers, 100*brokers, scenario.name), func(b *testing.B) {
				for b.Loop() {
					s := benchmarkSim(b, brokers)
					if scenario.name != "skewed" {
						s.run(10)
						s.resetMoves()
					}
					scenario.disturb(s)
					s.run(15)
					moves, late := s.moves, s.run(20)
					var except []string
					if scenario.name == "huge" {
						except = append(except, s.bundles[len(s.bundles)-1].owner)
					}
					b.ReportMetric(0, "ns/op")
					b.ReportMetric(s.planTime.Seconds()*1000, "ms/round")
					b.ReportMetric(100*s.deviation(except...), "%off")
					b.ReportMetric(float64(moves), "moves")
					b.ReportMetric(float64(late), "late-moves")
				}
			})
		}
	}
}

func benchmarkSim(b *testing.B, brokers int) *sim {
	s := newSim(b, 1, brokers, Config{})
	ring, _ := bundle.Even(100)
	for n := range brokers {
		for _, r := range ring.Ranges() {
			topics := slices.Repeat([]bundle.Weight{{Hash: r.Low, MessageRate: s.skewed()}}, 2)
			s.bundles = append(s.bundles, &simBundle{id: BundleID{fmt.Sprint("tenant/ns", n), r}, topics: topics})
		}
	}
	return s
}

func BenchmarkPlaceOne(b *testing.B) {
	for _, brokers := range []int{10, 100, 1000} {
		b.Run(fmt.Sprintf("brokers=%d/bundles=%d", brokers, 100*brokers), func(b *testing.B) {
			s := benchmarkSim(b, brokers)
			s.run(3)
			c := s.cluster()
			for b.Loop() {
				s.planner.Place(s.now, c, []BundleID{{Namespace: "tenant/new"}}, "")
			}
		})
	}
}
