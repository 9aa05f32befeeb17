package placement_test

import (
	"errors"
	"fmt"
	"math/bits"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"geminga/internal/base/wire/bookiewire"
	"geminga/internal/storage/ledger"
	"geminga/internal/storage/placement"
)

var standard = ledger.Quorums{Ensemble: 3, Write: 3, Ack: 2}

func seeded(seed uint64) *rand.Rand { return rand.New(rand.NewPCG(seed, 0)) }

// cluster has one healthy bookie for each letter, which is its rack.
func cluster(racks string) []placement.Bookie {
	var bookies []placement.Bookie
	for i, rack := range racks {
		bookies = append(bookies, placement.Bookie{ID: bookiewire.BookieID(fmt.Sprint(i)), Rack: string(rack), FreeBytes: 100 << 30})
	}
	return bookies
}

func find(bookies []placement.Bookie, ids ...bookiewire.BookieID) (found []placement.Bookie) {
	for _, id := range ids {
		found = append(found, bookies[slices.IndexFunc(bookies, func(b placement.Bookie) bool { return b.ID == id })])
	}
	return found
}

func drawCluster(t *rapid.T) []placement.Bookie {
	bookies := cluster(rapid.StringMatching("[a-d]{0,12}").Draw(t, "racks"))
	rarely := rapid.SampledFrom([]bool{false, false, false, true})
	for i := range bookies {
		b := &bookies[i]
		b.Presence = placement.Presence(max(rapid.IntRange(-8, int(placement.Retired)).Draw(t, "presence"), 0))
		b.Suspect, b.Draining, b.Full = rarely.Draw(t, "suspect"), rarely.Draw(t, "draining"), rarely.Draw(t, "full")
		b.FreeBytes, b.WriteBytesPerSecond = rapid.Int64().Draw(t, "free"), rapid.Int64().Draw(t, "load")
		b.LimboBelow = rapid.Int64Range(0, 3).Draw(t, "limbo")
	}
	return bookies
}

func drawQuorums(t *rapid.T) (q ledger.Quorums) {
	q.Ensemble = rapid.IntRange(1, 8).Draw(t, "ensemble")
	q.Write = rapid.IntRange(1, q.Ensemble).Draw(t, "write")
	q.Ack = rapid.IntRange((q.Write+1)/2, q.Write).Draw(t, "ack")
	return q
}

func takesWrites(b placement.Bookie, reserve bool) bool {
	return b.Presence <= placement.Lapsed && (reserve || !b.Full)
}

func writeSets[T any](ensemble []T, q ledger.Quorums) (sets [][]T) {
	twice := slices.Concat(ensemble, ensemble)
	for first := range ensemble {
		sets = append(sets, twice[first:first+q.Write])
	}
	return sets
}

func count(bookies []placement.Bookie, match func(placement.Bookie) bool) (n int) {
	for _, b := range bookies {
		if match(b) {
			n++
		}
	}
	return n
}

// possible tries every way to seat the bookies that take writes.
func possible(bookies []placement.Bookie, q ledger.Quorums, reserve bool) bool {
	if count(bookies, func(b placement.Bookie) bool { return b.Presence != placement.Retired }) < q.Ensemble {
		return false
	}
	writable := count(bookies, func(b placement.Bookie) bool { return takesWrites(b, reserve) })
	for seats := range uint(1) << q.Ensemble {
		ok := bits.OnesCount(seats) <= writable
		for first := range q.Ensemble {
			ok = ok && bits.OnesCount((seats|seats<<q.Ensemble)>>first&(1<<q.Write-1)) >= q.Ack
		}
		if ok {
			return true
		}
	}
	return false
}

// fitness is higher for a bookie that should be named sooner.
func fitness(b placement.Bookie, reserve bool) int {
	return slices.Index([]bool{
		!takesWrites(b, reserve), b.Presence == placement.Lapsed, b.Draining, b.Suspect, b.Full, true,
	}, true)
}

func TestPlaceKeepsItsInvariants(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		bookies, q := drawCluster(t), drawQuorums(t)
		reserve, seed := rapid.Bool().Draw(t, "reserve"), rapid.Uint64().Draw(t, "seed")
		given := slices.Clone(bookies)
		ids, err := placement.Place(seeded(seed), bookies, q, reserve)
		if again, _ := placement.Place(seeded(seed), bookies, q, reserve); !slices.Equal(ids, again) || !slices.Equal(bookies, given) {
			t.Fatalf("one seed gave %v and %v, or the input changed", ids, again)
		}
		if !possible(bookies, q, reserve) {
			if !errors.Is(err, bookiewire.ErrUnavailable) || errors.Is(err, bookiewire.ErrFull) != possible(bookies, q, true) {
				t.Fatalf("got %v, %v", ids, err)
			}
			return
		}
		if err != nil || len(slices.Compact(slices.Sorted(slices.Values(ids)))) != q.Ensemble || len(ids) != q.Ensemble {
			t.Fatalf("got %v, %v", ids, err)
		}
		ensemble := find(bookies, ids...)
		for _, set := range writeSets(ensemble, q) {
			if count(set, func(b placement.Bookie) bool { return takesWrites(b, reserve) }) < q.Ack {
				t.Fatalf("the write set %+v has no ack quorum", set)
			}
		}
		for _, member := range ensemble {
			if member.Presence == placement.Retired {
				t.Fatalf("named %+v", member)
			}
			for _, other := range bookies {
				if !slices.Contains(ids, other.ID) && other.Presence != placement.Retired && fitness(other, reserve) > fitness(member, reserve) {
					t.Fatalf("named %+v rather than %+v", member, other)
				}
			}
		}
	})
}

// spread returns the racks in the narrowest write set, and in all together.
func spread(racks []string, q ledger.Quorums) []int {
	least, total := q.Write, 0
	for _, set := range writeSets(racks, q) {
		n := len(slices.Compact(slices.Sorted(slices.Values(set))))
		least, total = min(least, n), total+n
	}
	return []int{least, total}
}

func racksOf(bookies []placement.Bookie) (racks []string) {
	for _, b := range bookies {
		racks = append(racks, b.Rack)
	}
	return racks
}

func bestSpread(seated []string, free map[string]int, q ledger.Quorums) (best []int) {
	if len(seated) == q.Ensemble {
		return spread(seated, q)
	}
	for _, rack := range []string{"a", "b", "c", "d"} {
		if free[rack]--; free[rack] >= 0 {
			if s := bestSpread(append(seated, rack), free, q); slices.Compare(s, best) > 0 {
				best = s
			}
		}
		free[rack]++
	}
	return best
}

func TestNoEnsembleSpreadsItsWriteSetsOverMoreRacks(t *testing.T) {
	for _, racks := range []string{"aaaaaaa", "aaaaaab", "aaaaabb", "aaaabbbb", "aaaaabc", "aaabbbccc", "aaaabbccd", "aabbccdd"} {
		bookies := cluster(racks)
		free := map[string]int{}
		for _, b := range bookies {
			free[b.Rack]++
		}
		for size := 1; size <= 7; size++ {
			for write := 1; write <= size; write++ {
				q := ledger.Quorums{Ensemble: size, Write: write, Ack: write}
				best := bestSpread(nil, free, q)
				for seed := range uint64(10) {
					ids, err := placement.Place(seeded(seed), bookies, q, false)
					if err != nil {
						t.Fatal(err)
					}
					if got := racksOf(find(bookies, ids...)); !slices.Equal(spread(got, q), best) {
						t.Errorf("%v on %s, seed %d: %v has the spread %v, and the best is %v", q, racks, seed, got, spread(got, q), best)
					}
				}
			}
		}
	}
}

func TestLargestEnsembleKeepsAckQuorumsAndRacksApart(t *testing.T) {
	bookies := cluster(strings.Repeat("abcd", 16))
	for i := range 8 {
		bookies[i].Presence = placement.Down
	}
	q := ledger.Quorums{Ensemble: ledger.MaxEnsemble, Write: 3, Ack: 2}
	ids, err := placement.Place(seeded(1), bookies, q, false)
	if err != nil {
		t.Fatal(err)
	}
	for _, set := range writeSets(find(bookies, ids...), q) {
		racks := slices.Compact(slices.Sorted(slices.Values(racksOf(set))))
		if count(set, func(b placement.Bookie) bool { return takesWrites(b, false) }) < q.Ack || len(racks) < 2 {
			t.Errorf("the write set %+v", set)
		}
	}
}

func TestShortageIsExplained(t *testing.T) {
	full, down := cluster("aaa"), cluster("aaa")
	full[0].Full, full[1].Full = true, true
	down[0].Presence, down[1].Presence, down[2].Full = placement.Down, placement.Lost, true
	for want, bookies := range map[string][]placement.Bookie{
		"2 live (0 of them full) and 0 down; add bookies, or lower the ensemble size": cluster("aa"),
		"3 live (2 of them full) and 0 down; add bookies":                             full,
		"1 live (1 of them full) and 2 down; start the bookies that are down":         down,
	} {
		_, err := placement.Place(seeded(1), bookies, standard, false)
		want = "quorums 3/3/2 need an ensemble of 3 with 2 taking writes, and the cluster has " + want
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestMalformedRequestsAreRefused(t *testing.T) {
	bookies, ids := cluster("abcd"), []bookiewire.BookieID{"0", "1", "2"}
	if _, err := placement.Place(seeded(1), bookies, ledger.Quorums{}, false); err == nil {
		t.Error("placed a ledger with no quorums")
	}
	for _, v := range []ledger.Vacancy{
		{Ensemble: ids}, {Quorums: standard, Ensemble: ids[:2]},
		{Quorums: standard, Ensemble: ids, Position: 3}, {Quorums: standard, Ensemble: ids, Position: -1},
	} {
		if id, err := placement.Replace(seeded(1), bookies, v); err == nil {
			t.Errorf("filled %+v with %s", v, id)
		}
	}
}

func TestReplaceKeepsItsInvariants(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		v := ledger.Vacancy{
			Ledger: 2, Quorums: drawQuorums(t), Reserve: rapid.Bool().Draw(t, "reserve"), Recovery: rapid.Bool().Draw(t, "recovery"),
		}
		v.Position = rapid.IntRange(0, v.Quorums.Ensemble-1).Draw(t, "position")
		members, spares := cluster(rapid.StringMatching("[a-d]{8}").Draw(t, "members"))[:v.Quorums.Ensemble], drawCluster(t)
		for i := range members {
			members[i].ID += " in the ensemble"
			v.Ensemble = append(v.Ensemble, members[i].ID)
		}
		id, err := placement.Replace(seeded(rapid.Uint64().Draw(t, "seed")), slices.Concat(members, spares), v)

		fit := slices.DeleteFunc(slices.Clone(spares), func(b placement.Bookie) bool {
			return b.Presence != placement.Live || b.Suspect || b.Draining || v.Ledger < b.LimboBelow && !v.Recovery
		})
		anyButForRoom := len(fit) > 0
		if roomy := slices.DeleteFunc(slices.Clone(fit), func(b placement.Bookie) bool { return b.Full }); len(roomy) > 0 || !v.Reserve {
			fit = roomy
		}
		if len(fit) == 0 {
			if !errors.Is(err, bookiewire.ErrUnavailable) || errors.Is(err, bookiewire.ErrFull) != anyButForRoom {
				t.Fatalf("got %q, %v", id, err)
			}
			return
		}
		if err != nil || count(fit, func(b placement.Bookie) bool { return b.ID == id }) == 0 {
			t.Fatalf("got %q, %v; want one of %+v", id, err, fit)
		}
		spreadWith := func(b placement.Bookie) int {
			members[v.Position] = b
			return spread(racksOf(members), v.Quorums)[1]
		}
		for _, other := range fit {
			if spreadWith(other) > spreadWith(find(fit, id)[0]) {
				t.Fatalf("%+v spreads the write sets better than %s", other, id)
			}
		}
	})
}
