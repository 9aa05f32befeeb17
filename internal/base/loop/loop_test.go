package loop

import (
	"slices"
	"sync"
	"testing"
	"testing/synctest"
)

func TestEventsRunAloneAndInEachPostersOrder(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const posters, each = 8, 2000
		var l Loop
		var next [posters]int // Unguarded: the race detector checks exclusion.
		total := 0
		var wg sync.WaitGroup
		for p := range posters {
			var caller Caller
			post := []func(func()){l.Post, l.Run, func(event func()) { l.Gather(&caller, event) }}[p%3]
			wg.Go(func() {
				for i := range each {
					post(func() {
						if next[p] != i {
							t.Errorf("poster %d: event %d ran in place of %d", p, i, next[p])
						}
						next[p]++
						total++
					})
				}
			})
		}
		wg.Wait()
		synctest.Wait()
		if total != posters*each {
			t.Fatalf("%d of %d events ran", total, posters*each)
		}
	})
}

func TestEventsPostedDuringATurnShareTheNext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var log []string
		l := Loop{EndOfTurn: func() { log = append(log, "end") }}
		l.Run(func() {
			l.Run(func() { log = append(log, "b") })
			l.Post(func() { log = append(log, "c") })
			log = append(log, "a")
		})
		synctest.Wait()
		if want := []string{"a", "end", "b", "c", "end"}; !slices.Equal(log, want) {
			t.Fatalf("got %v, want %v", log, want)
		}
	})
}

func TestGatherYieldsLessWhileItFindsNobody(t *testing.T) {
	turns := 0
	l := Loop{EndOfTurn: func() { turns++ }}
	var callers [2]Caller
	const calls = 1000
	for range calls {
		l.Gather(&callers[0], func() {})
	}
	if l.pause != 0 {
		t.Fatal("a caller that had the loop to itself yielded")
	}
	for i := range calls {
		l.Gather(&callers[i%2], func() {})
	}
	if l.pause != maxGatherPause || turns != 2*calls {
		t.Fatalf("the pause is %d after %d turns, want %d after %d", l.pause, turns, maxGatherPause, 2*calls)
	}
}
