package gcpace

import (
	"context"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"slices"
	"testing"
	"time"
)

// releases lets a number of ticks pass, in each of which so much is allocated, and returns those that gave memory back.
func releases(p *pacer, h *heap, ticks int, allocated uint64) (at []int) {
	for tick := 1; tick <= ticks; tick++ {
		if h.allocated += allocated; p.tick(*h) {
			at = append(at, tick)
		}
	}
	return at
}

func TestPaceFollowsLoadAndSize(t *testing.T) {
	for _, c := range []struct {
		liveMiB    uint64
		busy, rest int
		releases   []int
	}{
		{0, 1600, 100, []int{restTicks, settledTicks}},
		{16, 400, 50, []int{restTicks, settledTicks}},
		{64, 100, 25, []int{restTicks, settledTicks}},
		{600, 50, 25, []int{restTicks, lateTicks}},
	} {
		p, h := new(pacer), &heap{live: c.liveMiB << 20}
		if at := releases(p, h, 100, 10<<20); at != nil || p.percent(*h) != c.busy {
			t.Errorf("%d MiB under load: %d%%, and released at %v", c.liveMiB, p.percent(*h), at)
		}
		if at := releases(p, h, 10_000, 20<<10); !slices.Equal(at, c.releases) || p.percent(*h) != c.rest {
			t.Errorf("%d MiB at rest: %d%%, and released at %v", c.liveMiB, p.percent(*h), at)
		}
	}
}

func TestABurstIsPacedBeforeItsFirstTick(t *testing.T) {
	if got := new(pacer).percent(heap{allocated: 8 << 20, live: 16 << 20}); got != 400 {
		t.Errorf("got %d%%", got)
	}
}

func TestAChoreDoesNotForceACollection(t *testing.T) {
	p, h := new(pacer), &heap{live: 600 << 20}
	if at := append(releases(p, h, 1, 20<<20), releases(p, h, 120, 0)...); at != nil {
		t.Errorf("released at %v", at)
	}
}

func TestRunFollowsEachCycleAndRestoresThePace(t *testing.T) {
	percent := func() uint64 {
		sample := []metrics.Sample{{Name: "/gc/gogc:percent"}}
		metrics.Read(sample)
		return sample[0].Value.Uint64()
	}
	defer debug.SetGCPercent(debug.SetGCPercent(123))
	ctx, cancel := context.WithCancel(t.Context())
	done := make(chan struct{})
	go func() {
		defer close(done)
		Run(ctx)
	}()
	await := func(what string, reached func(uint64) bool) {
		for deadline := time.Now().Add(time.Minute); !reached(percent()); time.Sleep(10 * time.Millisecond) {
			if runtime.GC(); time.Now().After(deadline) {
				t.Fatalf("%s: the pace stays at %d%%", what, percent())
			}
		}
	}
	await("at the start", func(p uint64) bool { return p != 123 })
	held := make([]byte, 300<<20) // Never touched, so it takes no real memory.
	await("with a large heap", func(p uint64) bool { return p <= leastBusyPercent })
	runtime.KeepAlive(held)
	cancel()
	if <-done; percent() != 123 {
		t.Errorf("the pace was left at %d%%", percent())
	}
}
