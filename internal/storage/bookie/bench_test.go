package bookie

import (
	"fmt"
	"path/filepath"
	"slices"
	"syscall"
	"testing"
	"time"

	"geminga/internal/base/wire/bookiewire"
)

func diskOptions(tb testing.TB) Options {
	dir := tb.TempDir()
	return Options{
		JournalDirs: []string{filepath.Join(dir, "journal")},
		LedgerDirs:  []string{filepath.Join(dir, "ledgers")},
		ClusterID:   "bench",
	}
}

func cpuTime(b *testing.B) time.Duration {
	var usage syscall.Rusage
	must(b, syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

// pump adds count entries to ledgers from 1 in turn, one to an add, in rounds of inFlight.
func pump(b *testing.B, bookie *Bookie, ledgers, count, inFlight, size int) {
	payload, round := make([]byte, size), make([]bookiewire.Entry, inFlight)
	finished := make(chan struct{}, 1)
	var left int
	done := func(err error) {
		if err != nil {
			b.Error(err)
		}
		if left--; left == 0 {
			finished <- struct{}{}
		}
	}
	for id := 0; id < count; id += inFlight {
		left = min(inFlight, count-id)
		for i := range left {
			round[i] = bookiewire.Entry{Ledger: int64(1 + (id+i)%ledgers), ID: int64((id + i) / ledgers), Payload: payload}
			round[i].Seal()
			bookie.Add(bookiewire.Add{Entries: round[i : i+1]}, done)
		}
		<-finished
	}
}

func BenchmarkAdd(b *testing.B) {
	for _, c := range []struct{ ledgers, inFlight, size int }{
		{1, 1, 128}, {1, 100, 128}, {1, 2000, 128}, {10_000, 2000, 128}, {1, 64, 128 << 10},
	} {
		b.Run(fmt.Sprintf("ledgers=%d/inFlight=%d/size=%d", c.ledgers, c.inFlight, c.size), func(b *testing.B) {
			opts, syncs := diskOptions(b), make([]time.Duration, 0, 1<<16)
			opts.OnSync = func(took time.Duration) { syncs = append(syncs, took) }
			bookie, err := Open(opts)
			must(b, err)
			b.SetBytes(int64(c.size))
			b.ReportAllocs()
			b.ResetTimer()
			cpu := cpuTime(b)
			pump(b, bookie, c.ledgers, b.N, c.inFlight, c.size)
			b.StopTimer()
			b.ReportMetric(float64(cpuTime(b)-cpu)/float64(b.N), "cpu-ns/op")
			must(b, bookie.Close())
			slices.Sort(syncs)
			b.ReportMetric(float64(syncs[len(syncs)/2].Microseconds()), "sync-p50-µs")
			b.ReportMetric(float64(syncs[len(syncs)*99/100].Microseconds()), "sync-p99-µs")
		})
	}
}

func BenchmarkCatchUp(b *testing.B) {
	const count, size = 200_000, 1 << 10
	opts := diskOptions(b)
	bookie, err := Open(opts)
	must(b, err)
	pump(b, bookie, 1, count, 2000, size)
	must(b, bookie.Close())
	bookie, err = Open(opts)
	must(b, err)
	b.SetBytes(10 * size)
	for id := int64(0); b.Loop(); {
		got, err := bookie.Read(b.Context(), bookiewire.Read{Ledger: 1, First: id, Last: id + 9, MaxBytes: 1 << 20})
		must(b, err)
		id = (id + int64(len(got))) % count
	}
	must(b, bookie.Close())
}

func BenchmarkFirstOpen(b *testing.B) {
	for b.Loop() {
		bookie, err := Open(diskOptions(b))
		must(b, err)
		must(b, bookie.Close())
	}
}
