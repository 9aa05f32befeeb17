package bookie

import (
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"geminga/internal/base/vfs"
	"geminga/internal/base/vfs/memfs"
	"geminga/internal/base/wire/bookiewire"
)

const day = 24 * time.Hour

// stored leaves a restarted bookie, with entries of ledger 1 in its logs alone.
func (r *rig) stored(ids []int64) {
	r.open()
	r.put(plain, 1, ids)
	r.stop()
	r.open()
}

func without(all, some []int64) []int64 {
	return slices.DeleteFunc(slices.Clone(all), func(id int64) bool { return slices.Contains(some, id) })
}

func TestDamageIsFoundRememberedAndMended(t *testing.T) {
	harms := map[string]func(r *rig, path string, offset int64) error{
		"bit":     func(r *rig, path string, offset int64) error { return r.disk.FlipBit(path, offset*8) },
		"length":  func(r *rig, path string, offset int64) error { return r.disk.FlipBit(path, (offset-2)*8) },
		"cut":     func(r *rig, path string, offset int64) error { return r.disk.Truncate(path, offset) },
		"missing": func(r *rig, path string, _ int64) error { return r.remove(path) },
	}
	finders := map[string]func(*rig){
		"scrubber": func(*rig) { time.Sleep(7*day + time.Hour) },
		"read":     func(r *rig) { wantErr(r.t, readAll(r.t, r.Bookie, 1, 200, 200), bookiewire.ErrDamaged) },
	}
	for harmName, harm := range harms {
		for finderName, find := range finders {
			t.Run(harmName+" by "+finderName, func(t *testing.T) {
				run(t, func(t *testing.T, r *rig) {
					var changes atomic.Int64
					r.opts.OnChange, r.opts.LedgerIDBound = func() { changes.Add(1) }, nil
					all := ids(0, 999, striped)
					r.stored(all)
					path, offset := r.find("/l0", 1, 200)
					must(t, harm(r, path, offset))
					find(r)
					synctest.Wait()
					lost := without(all, r.listed(1))
					if s := r.Stats(); s.Damage == 0 || changes.Load() == 0 || !slices.Contains(lost, 200) || harmName == "bit" && len(lost) > 1 {
						t.Fatalf("%d changes, %v lost, and %+v", changes.Load(), lost, s)
					}
					r.wantLost(all, lost)
					r.crash()
					r.open()
					r.wantLost(all, lost)

					r.put(repair, 1, lost)
					r.wantLost(all, nil)
					if settle(); slices.Contains(r.files("/l0", ".log"), path) {
						t.Fatal("the damaged log is still there")
					}
					r.everyStage(func() { r.wantLost(all, nil) })
				})
			})
		}
	}
}

// wantLost checks each entry of ledger 1.
func (r *rig) wantLost(all, lost []int64) {
	r.t.Helper()
	wantIDs(r.t, r.listed(1), without(all, lost))
	for id := range all[len(all)-1] + 1 {
		switch err := readAll(r.t, r.Bookie, 1, id, id); {
		case slices.Contains(lost, id):
			wantErr(r.t, err, bookiewire.ErrDamaged)
		case slices.Contains(all, id):
			must(r.t, err)
		default:
			wantErr(r.t, err, bookiewire.ErrAbsent)
		}
	}
}

func TestReadStopsBeforeADamagedEntry(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		r.stored([]int64{0, 2, 4, 6})
		r.rot("/l0", 1, 4)
		for range 2 { // Before the index knows, and after.
			wantIDs(t, r.readIDs(1, 0, 9), []int64{0, 2})
			synctest.Wait()
		}
	})
}

func TestLostLogIsNoticedAtStartAndMayBeRestored(t *testing.T) {
	for _, keep := range []int64{-1, vfs.BlockSize} {
		run(t, func(t *testing.T, r *rig) {
			all := ids(0, 499, nil)
			r.stored(all)
			r.stop()
			path, _ := r.find("/l0", 1, 200)
			backup := r.contents(path)
			if keep < 0 {
				must(t, r.disk.FS().Remove(path))
			} else {
				must(t, r.disk.Truncate(path, keep))
			}
			r.open()
			if settle(); r.Stats().Damage == 0 || slices.Contains(r.listed(1), 200) {
				t.Fatalf("%+v", r.Stats())
			}
			r.stop()
			r.writeFile(path, backup)
			r.open()
			settle()
			r.wantLost(all, nil)
		})
	}
}

func TestRebuiltIndexLearnsOfDamageAgain(t *testing.T) {
	run(t, func(_ *testing.T, r *rig) {
		all := ids(0, 99, nil)
		r.stored(all)
		r.rot("/l0", 1, 50)
		r.rebuild()
		settle()
		r.wantLost(all, []int64{50})
	})
}

func TestRepeatReplacesACopyThatRottedUnnoticed(t *testing.T) {
	run(t, func(_ *testing.T, r *rig) {
		all := ids(0, 99, nil)
		r.stored(all)
		r.rot("/l0", 1, 50)
		r.put(repair, 1, ids(45, 55, nil))
		settle()
		r.everyStage(func() { r.wantLost(all, nil) })
	})
}

func TestDamageIsListedWhileMemoryStillHasTheEntry(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		r.opts.ScrubInterval = time.Hour
		r.open()
		write(t, r.Bookie, 1, 0, 2)
		settle()
		r.rot("/l0", 1, 1)
		time.Sleep(time.Hour)
		wantIDs(t, r.listed(1), []int64{0, 2})
	})
}

func TestScrubberRewritesALogWithADamagedHeader(t *testing.T) {
	for _, offset := range []int64{5, vfs.BlockSize + 9} {
		run(t, func(t *testing.T, r *rig) {
			r.opts.ScrubInterval, r.opts.LedgerIDBound = time.Hour, nil
			all := ids(0, 49, nil)
			r.stored(all)
			path, _ := r.find("/l0", 1, 0)
			must(t, r.disk.FlipBit(path, offset*8))
			time.Sleep(2 * time.Hour)
			r.rebuild()
			r.wantLost(all, nil)
		})
	}
}

func TestScrubberKeepsItsPaceAndItsPlace(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		const rate = 2
		r.opts.ScrubBytesPerSecond = rate
		r.stored(ids(0, 999, nil))
		r.rot("/l0", 1, 999)
		size := r.Stats().EntryLogBytes
		var days, scrubbed int64
		for found := false; !found; days++ {
			time.Sleep(day)
			s := r.Stats()
			if days < 6 && s.ScrubbedBytes > 0 || s.ScrubbedBytes > rate*int64(day.Seconds())+64<<10 || s.ReadCacheBytes > 0 || days > 14 {
				t.Fatalf("day %d: %+v", days, s)
			}
			found, scrubbed = s.Damage > 0, scrubbed+s.ScrubbedBytes
			r.crash()
			r.open()
		}
		if days < 9 || scrubbed > size*5/4 {
			t.Fatalf("it read %d bytes of %d by day %d", scrubbed, size, days)
		}
	})
}

func TestRunningOutOfFilesIsNotDamage(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		r.opts.ScrubInterval = time.Hour
		all := ids(0, 49, nil)
		r.stored(all)
		r.disk.SetFault(func(op memfs.Op, name string) error {
			if op == memfs.OpOpen && strings.HasSuffix(name, ".log") {
				return syscall.EMFILE
			}
			return nil
		})
		wantErr(t, readAll(t, r.Bookie, 1, 0, 0), bookiewire.ErrDamaged)
		time.Sleep(2 * time.Hour)
		r.disk.SetFault(nil)
		if settle(); r.Stats().Damage > 0 || r.Stats().ScrubbedBytes == 0 {
			t.Fatalf("%+v", r.Stats())
		}
		r.wantLost(all, nil)
	})
}
