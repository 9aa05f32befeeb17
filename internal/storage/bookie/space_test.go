package bookie

import (
	"errors"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"geminga/internal/base/vfs"
	"geminga/internal/base/vfs/memfs"
	"geminga/internal/base/wire/bookiewire"
)

// fillUp writes to ledgers 1 and 2 in turn until the disk is full, and returns
// the last entry that both have.
func (r *rig) fillUp() (last int64) {
	r.t.Helper()
	for last = -1; ; last += 50 {
		for ledger := int64(1); ledger <= 2; ledger++ {
			if err := add(r.Bookie, bookiewire.Add{Entries: entries(ledger, last+1, last+50)}); err != nil {
				wantErr(r.t, err, bookiewire.ErrFull)
				return last
			}
			synctest.Wait()
		}
	}
}

func (r *rig) usage() int64 {
	bytes, err := r.disk.FS().Usage("/")
	must(r.t, err)
	return bytes
}

func TestSmallVolumeFillsAndRecoversWithDefaultSizes(t *testing.T) {
	const size = 16 << 20
	for name, limit := range map[string]func(*rig){
		"volume": func(r *rig) { r.disk.SetCapacity(size) },
		"cap":    func(r *rig) { r.opts.MaxDiskBytes = size },
	} {
		t.Run(name, func(t *testing.T) {
			run(t, func(t *testing.T, r *rig) {
				var changes atomic.Int64
				r.opts = Options{JournalDirs: r.opts.JournalDirs, LedgerDirs: r.opts.LedgerDirs, ClusterID: "test", OnChange: func() { changes.Add(1) }}
				limit(r)
				r.open()
				last := r.fillUp()
				if s := r.Stats(); !s.DiskFull || changes.Load() != 1 || s.TotalBytes != size || s.FreeBytes != size-r.usage() || s.LiveBytes < size*2/3 {
					t.Fatalf("after %d changes: %+v", changes.Load(), s)
				}
				r.stop()
				r.open()
				wantErr(t, add(r.Bookie, bookiewire.Add{Entries: entries(3, 0, 9), Recovery: true}), bookiewire.ErrFull)
				must(t, add(r.Bookie, bookiewire.Add{Entries: entries(3, 0, 9), Reserve: true}))
				must(t, readAll(t, r.Bookie, 1, 0, last))
				r.fence(1)
				must(t, r.Delete(t.Context(), 1))
				time.Sleep(2 * fullDiskPoll)
				if s := r.Stats(); s.DiskFull || changes.Load() != 2 {
					t.Fatalf("after %d changes: %+v", changes.Load(), s)
				}
				for id := int64(0); id < last*3/4; id += 50 {
					must(t, add(r.Bookie, bookiewire.Add{Entries: entries(4, id, id+49)}))
					synctest.Wait()
				}
				must(t, readAll(t, r.Bookie, 2, 0, last))
			})
		})
	}
}

func TestBurstIsKeptWithinTheDisk(t *testing.T) {
	for _, reserve := range []bool{false, true} {
		run(t, func(t *testing.T, r *rig) {
			r.opts.MaxDiskBytes, r.opts.ReserveBytes = 4<<20, 0
			r.open()
			var next int64
			for range 20 {
				resume := r.stall(".journal")
				var refused atomic.Bool
				for ; !refused.Load(); next += 10 {
					r.Add(bookiewire.Add{Entries: entries(1, next, next+9), Reserve: reserve}, func(err error) { refused.Store(err != nil) })
				}
				next -= 10
				resume()
				settle()
			}
			if s := r.Stats(); r.usage() > 4<<20 || !s.DiskFull || s.Failed {
				t.Fatalf("with %d bytes on disk: %+v", r.usage(), s)
			}
			must(t, readAll(t, r.Bookie, 1, 0, next-1))
		})
	}
}

func TestDiskFilledByOthersMakesTheBookieReadOnly(t *testing.T) {
	for spare := int64(0); spare <= 160<<10; spare += 10 << 10 {
		run(t, func(t *testing.T, r *rig) {
			r.opts.WriteCacheSize, r.opts.JournalFileSize, r.opts.LedgerIDBound = 1<<20, 1<<20, nil
			r.open()
			write(t, r.Bookie, 1, 0, 399)
			synctest.Wait()
			r.disk.SetCapacity(r.usage() + spare)
			settle()
			for range 2 {
				if s := r.Stats(); !s.DiskFull || s.Failed {
					t.Fatalf("with %d bytes to spare: %+v", spare, s)
				}
				wantErr(t, add(r.Bookie, bookiewire.Add{Entries: entries(1, 400, 400), Reserve: true}), bookiewire.ErrFull)
				must(t, readAll(t, r.Bookie, 1, 0, 399))
				r.fence(2)
				r.crash()
				r.open()
			}
			r.disk.SetCapacity(1 << 30)
			time.Sleep(2 * fullDiskPoll)
			write(t, r.Bookie, 1, 400, 409)
			r.everyStage(func() {
				must(t, readAll(t, r.Bookie, 1, 0, 409))
				wantErr(t, add(r.Bookie, bookiewire.Add{Entries: entries(2, 0, 0)}), bookiewire.ErrFenced)
			})
		})
	}
}

func TestDeleteMakesRoomForAFlushThatFoundNone(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		r.opts.WriteCacheSize, r.opts.JournalFileSize = 1<<20, 1<<20
		r.open()
		write(t, r.Bookie, 1, 0, 3999)
		settle()
		write(t, r.Bookie, 2, 0, 399)
		synctest.Wait()
		r.disk.SetCapacity(r.usage() + 60<<10)
		settle()
		wantErr(t, add(r.Bookie, bookiewire.Add{Entries: entries(2, 400, 400)}), bookiewire.ErrFull)
		must(t, r.Delete(t.Context(), 1))
		settle()
		write(t, r.Bookie, 2, 400, 409)
		r.everyStage(func() { must(t, readAll(t, r.Bookie, 2, 0, 409)) })
	})
}

func TestJournalWithNoRoomRefusesAndGoesOn(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		r.opts.LedgerIDBound = nil
		r.open()
		synctest.Wait()
		r.disk.SetCapacity(r.usage())
		big := bookiewire.Entry{Ledger: 2, Payload: make([]byte, 100<<10)}
		big.Seal()
		write(t, r.Bookie, 1, 0, 0)
		wantErr(t, add(r.Bookie, bookiewire.Add{Entries: []bookiewire.Entry{big}}), bookiewire.ErrFull)
		var fences int64
		for err := error(nil); !errors.Is(err, bookiewire.ErrFull); fences++ {
			must(t, err)
			_, err = r.Fence(t.Context(), 10+fences)
			synctest.Wait()
		}
		if s := r.Stats(); fences < 10 || !s.DiskFull || s.Failed || len(r.files("/j0", ".journal")) != 1 {
			t.Fatalf("after %d fences: %+v", fences, s)
		}
		r.disk.SetCapacity(1 << 30)
		time.Sleep(2 * fullDiskPoll)
		write(t, r.Bookie, 1, 1, 499)
		r.everyStage(func() { must(t, readAll(t, r.Bookie, 1, 0, 499)) })
	})
}

func TestLogThatFoundNoRoomIsNeverWrittenAgain(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		r.open()
		write(t, r.Bookie, 1, 0, 9)
		var struck atomic.Bool
		r.disk.SetFault(func(op memfs.Op, name string) error {
			if !strings.HasSuffix(name, "01.log") || op != memfs.OpWrite && op != memfs.OpSync {
				return nil
			}
			if struck.Load() {
				t.Errorf("%s after a failed sync", op)
			}
			if struck.Store(op == memfs.OpSync); struck.Load() {
				return vfs.ErrNoSpace
			}
			return nil
		})
		settle()
		r.disk.SetFault(nil)
		r.pushOutOfJournal()
		r.everyStage(func() { must(t, readAll(t, r.Bookie, 1, 0, 9)) })
	})
}

// twoDisks has /l1 on a disk of its own.
type twoDisks struct {
	vfs.FS
	second *atomic.Int64
}

func (d twoDisks) Space(dir string) (vfs.Space, error) {
	if free := d.second.Load(); dir == "/l1" {
		return vfs.Space{Used: 1<<30 - free, Free: free, Device: 1}, nil
	}
	return d.FS.Space(dir)
}

func TestEachLedgerDiskCountsOnceAndAFullOneIsPassedOver(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		var free atomic.Int64
		free.Store(1 << 30)
		r.disk.SetCapacity(2 << 30)
		r.opts.LedgerDirs, r.opts.FS, r.opts.OpenIndex = []string{"/l0", "/l1", "/l2"}, twoDisks{r.disk.FS(), &free}, r.index.Open
		var err error
		r.Bookie, err = Open(r.opts)
		must(t, err)
		free.Store(100)
		time.Sleep(2 * idlePoll)
		if s := r.Stats(); s.TotalBytes != 3<<30 || s.FreeBytes != 2<<30-r.usage()+100 || s.DiskFull {
			t.Fatalf("%+v", s)
		}
		before := len(r.files("/l1", ".log"))
		if write(t, r.Bookie, 1, 0, 999); len(r.files("/l1", ".log")) > before {
			t.Fatal("a log went to the full disk")
		}
	})
}

func TestCapCountsRealFiles(t *testing.T) {
	dir := t.TempDir()
	opts := Options{JournalDirs: []string{filepath.Join(dir, "j")}, LedgerDirs: []string{filepath.Join(dir, "l")}, ClusterID: "test"}
	opts.MaxDiskBytes = 1000
	if _, err := Open(opts); err == nil {
		t.Fatal("a useless cap was accepted")
	}
	opts.MaxDiskBytes = 2 << 20
	b, err := Open(opts)
	must(t, err)
	for id := int64(0); !b.Full() && id < 1<<16; id += 50 {
		if err := add(b, bookiewire.Add{Entries: entries(1, id, id+49)}); err != nil {
			wantErr(t, err, bookiewire.ErrUnavailable)
		}
	}
	must(t, b.Close())
	used, err := vfs.OS{}.Usage(dir)
	if s := b.Stats(); err != nil || used > 2<<20 || used < 1<<20 || s.TotalBytes != 2<<20 {
		t.Fatalf("%d bytes, %v, and %+v", used, err, s)
	}
}
