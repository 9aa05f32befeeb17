package placement_test

import (
	"slices"
	"testing"

	"geminga/internal/storage/ledger"
	"geminga/internal/storage/placement"
)

// scenarios have bounds on the busiest and idlest bookie's share of 10,000 ledgers.
var scenarios = []struct {
	name            string
	racks           string
	quorums         ledger.Quorums
	change          func(last *placement.Bookie)
	idlest, busiest [2]float64
}{
	{"6 in one rack", "aaaaaa", standard, nil, [2]float64{0.95, 1}, [2]float64{1, 1.05}},
	{"9 in 3 racks", "aaabbbccc", standard, nil, [2]float64{0.95, 1}, [2]float64{1, 1.05}},
	// Each rack takes one copy, so those in the larger rack take fewer each.
	{"10 in 3 racks", "aaaabbbccc", standard, nil, [2]float64{0.78, 0.84}, [2]float64{1.11, 1.17}},
	{"6 and an empty one", "aaaaaaa", standard,
		func(b *placement.Bookie) { b.FreeBytes *= 100 }, [2]float64{0.85, 1}, [2]float64{1.3, 1.7}},
	{"9 and an empty one in 3 racks", "aaabbbccca", standard,
		func(b *placement.Bookie) { b.FreeBytes *= 100 }, [2]float64{0.6, 0.7}, [2]float64{1.25, 1.4}},
	{"6 and a nearly full one", "aaaaaaa", standard,
		func(b *placement.Bookie) { b.FreeBytes /= 10 }, [2]float64{0.05, 0.2}, [2]float64{1.1, 1.2}},
	{"6 and a busy one", "aaaaaaa", standard,
		func(b *placement.Bookie) { b.WriteBytesPerSecond = 100 << 20 }, [2]float64{0.1, 0.3}, [2]float64{1.1, 1.2}},
	// Racks a and b can fill every write set, so c need not be in every ledger.
	{"stripes spare a small rack", "aaaaabbbbbc", ledger.Quorums{Ensemble: 4, Write: 2, Ack: 2}, nil,
		[2]float64{0.9, 1}, [2]float64{1, 1.5}},
}

// shares places 10,000 ledgers, and returns each bookie's count against the mean.
func shares(tb testing.TB, racks string, q ledger.Quorums, change func(*placement.Bookie)) []float64 {
	const ledgers = 10_000
	bookies, rng := cluster(racks), seeded(1)
	if change != nil {
		change(&bookies[len(bookies)-1])
	}
	share := make([]float64, len(bookies))
	for range ledgers {
		ids, err := placement.Place(rng, bookies, q, false)
		if err != nil {
			tb.Fatal(err)
		}
		for i, b := range bookies {
			if slices.Contains(ids, b.ID) {
				share[i] += float64(len(bookies)) / float64(ledgers*q.Ensemble)
			}
		}
	}
	return share
}

func TestLedgersAreSharedByRackSpaceAndLoad(t *testing.T) {
	for _, s := range scenarios {
		share := shares(t, s.racks, s.quorums, s.change)
		idlest, busiest := slices.Min(share), slices.Max(share)
		if idlest < s.idlest[0] || idlest > s.idlest[1] || busiest < s.busiest[0] || busiest > s.busiest[1] {
			t.Errorf("%s: shares %.2f; want the idlest within %v and the busiest within %v", s.name, share, s.idlest, s.busiest)
		}
	}
}

func BenchmarkEvenness(b *testing.B) {
	for _, s := range scenarios {
		b.Run(s.name, func(b *testing.B) {
			var share []float64
			for b.Loop() {
				share = shares(b, s.racks, s.quorums, s.change)
			}
			b.ReportMetric(slices.Max(share), "busiest/mean")
			b.ReportMetric(slices.Min(share), "idlest/mean")
		})
	}
}
