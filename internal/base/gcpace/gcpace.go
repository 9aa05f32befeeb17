// Package gcpace sets the pace of the process's garbage collector. Go's own rule
// lets a heap double, which has a busy server with little live data collect many
// times a second, and leaves an idle one with much data at twice its size.
//
// Invariants:
//   - The runtime's memory limit is left alone, and overrides any pace.
//   - A process that stays at rest is made to collect at most twice.
package gcpace

import (
	"context"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"time"
)

// Run paces the collector until ctx ends. A process needs at most one.
func Run(ctx context.Context) {
	percent := usualPercent
	defer debug.SetGCPercent(debug.SetGCPercent(percent))
	ticker := time.NewTicker(tickInterval)
	defer ticker.Stop()
	// A heap can outgrow its percentage within a tick, so each cycle is followed too.
	collected := make(chan struct{}, 1)
	notifyOfCycle(collected)
	var p pacer
	for {
		select {
		case <-ctx.Done():
			return
		case <-collected:
			notifyOfCycle(collected)
		case <-ticker.C:
			if p.tick(readHeap()) {
				debug.FreeOSMemory()
			}
		}
		// A change stops the world, so a small one is not worth making.
		if want := p.percent(readHeap()); 5*want < 4*percent || 4*want > 5*percent {
			percent = want
			debug.SetGCPercent(percent)
		}
	}
}

// notifyOfCycle sends once, after the next collection.
func notifyOfCycle(collected chan<- struct{}) {
	// An object with a pointer shares its block with no other, which might live on.
	runtime.AddCleanup(new(*byte), func(c chan<- struct{}) { c <- struct{}{} }, collected)
}

func readHeap() heap {
	samples := []metrics.Sample{{Name: "/gc/heap/allocs:bytes"}, {Name: "/gc/heap/live:bytes"}, {Name: "/gc/scan/stack:bytes"}}
	metrics.Read(samples)
	return heap{allocated: samples[0].Value.Uint64(), live: samples[1].Value.Uint64() + samples[2].Value.Uint64()}
}
