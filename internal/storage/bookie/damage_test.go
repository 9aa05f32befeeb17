package bookie

import (
	"errors"
	"math/rand/v2"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"geminga/internal/base/vfs"
	"geminga/internal/base/vfs/memfs"
	"geminga/internal/base/wire/bookiewire"
	"geminga/internal/storage/bookie/index"
)

// journalOnly leaves ledger 1 with entries 0 to 2, one to a batch, and no checkpoint.
func (r *rig) journalOnly() {
	r.open()
	for id := range int64(3) {
		write(r.t, r.Bookie, 1, id, id)
	}
}

// wantLimbo checks that old ledgers take no plain add and are never absent, and new ones work.
func (r *rig) wantLimbo() {
	r.t.Helper()
	wantErr(r.t, readAll(r.t, r.Bookie, 999, 0, 0), bookiewire.ErrDamaged)
	wantErr(r.t, add(r.Bookie, bookiewire.Add{Entries: entries(999, 0, 0)}), bookiewire.ErrDamaged)
	write(r.t, r.Bookie, newLedger, 0, 5)
	must(r.t, readAll(r.t, r.Bookie, newLedger, 0, 5))
	wantErr(r.t, readAll(r.t, r.Bookie, newLedger, 6, 6), bookiewire.ErrAbsent)
}

func TestTornTailIsCut(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		r.journalOnly()
		r.crash()
		r.rot("/j0", 1, 2)
		r.open()
		must(t, readAll(t, r.Bookie, 1, 0, 1))
		wantErr(t, readAll(t, r.Bookie, 1, 2, 2), bookiewire.ErrAbsent)
		write(t, r.Bookie, 1, 2, 3)
		r.crash()
		r.open()
		must(t, readAll(t, r.Bookie, 1, 0, 3))
	})
}

func TestJournalDamageMeansLimbo(t *testing.T) {
	for name, damage := range map[string]func(*rig){
		"batch before others": func(r *rig) {
			r.crash()
			r.rot("/j0", 1, 1)
		},
		"last batch once idle": func(r *rig) {
			time.Sleep(time.Second)
			r.crash()
			r.rot("/j0", 1, 2)
		},
		"truncated at a batch": func(r *rig) {
			r.crash()
			path, offset := r.find("/j0", 1, 1)
			must(r.t, r.disk.Truncate(path, offset&^(vfs.BlockSize-1)))
		},
		"file missing": func(r *rig) {
			r.crash()
			path, _ := r.find("/j0", 1, 0)
			must(r.t, r.disk.FS().Remove(path))
		},
		"files and index missing": func(r *rig) {
			r.crash()
			for _, path := range r.files("/j0", ".journal") {
				must(r.t, r.disk.FS().Remove(path))
			}
			r.index = index.NewMemory()
		},
	} {
		t.Run(name, func(t *testing.T) {
			run(t, func(t *testing.T, r *rig) {
				r.journalOnly()
				damage(r)
				bound := r.opts.LedgerIDBound
				r.opts.LedgerIDBound = nil
				if err := r.tryOpen(); err == nil || !strings.Contains(err.Error(), "/j0") {
					t.Fatalf("without a bound on ledger ids, Open gave %v", err)
				}
				r.opts.LedgerIDBound = bound
				r.open()
				r.wantLimbo()

				// Limbo outlives a crash and the index, and does not spread.
				r.crash()
				r.index, r.opts.LedgerIDBound = index.NewMemory(), nil
				r.open()
				r.wantLimbo()
			})
		})
	}
}

func TestLimboServesWhatIsLeftAndTakesRepairs(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		r.journalOnly()
		r.crash()
		r.rot("/j0", 1, 1)
		r.open()
		must(t, readAll(t, r.Bookie, 1, 0, 0))
		wantErr(t, readAll(t, r.Bookie, 1, 1, 1), bookiewire.ErrDamaged)
		must(t, readAll(t, r.Bookie, 1, 2, 2))
		must(t, add(r.Bookie, bookiewire.Add{Entries: entries(1, 1, 1), Recovery: true}))
		must(t, readAll(t, r.Bookie, 1, 0, 2))
		must(t, r.Delete(t.Context(), 1))
		wantErr(t, readAll(t, r.Bookie, 1, 3, 3), bookiewire.ErrAbsent)
	})
}

func TestDamagedEntryFailsAloneAndSurvivesCompaction(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		r.open()
		write(t, r.Bookie, 1, 0, 9)
		write(t, r.Bookie, 2, 0, 99)
		r.stop()
		r.rot("/l0", 1, 5)
		r.open()
		must(t, r.Delete(t.Context(), 2))
		settle()
		must(t, readAll(t, r.Bookie, 1, 0, 4))
		wantErr(t, readAll(t, r.Bookie, 1, 5, 5), bookiewire.ErrDamaged)
		must(t, readAll(t, r.Bookie, 1, 6, 9))
		wantErr(t, readAll(t, r.Bookie, 1, 10, 10), bookiewire.ErrAbsent)

		must(t, add(r.Bookie, bookiewire.Add{Entries: entries(1, 5, 5), Recovery: true}))
		r.stop()
		r.open()
		must(t, readAll(t, r.Bookie, 1, 0, 9))
	})
}

// Whatever a bit, a cut or a lost file does, with or without the index, no entry
// is called absent, no wrong byte is served and no fence is lost.
func TestRotIsNeverTakenForAbsence(t *testing.T) {
	var noticed int
	for seed := range uint64(5 * *seeds) {
		run(t, func(t *testing.T, r *rig) {
			r.opts.JournalFileSize, r.opts.EntryLogSize = 16<<10, 16<<10
			r.open()
			write(t, r.Bookie, 1, 0, 59)
			_, err := r.Fence(t.Context(), 1)
			must(t, err)
			write(t, r.Bookie, 2, 0, 149)
			settle()
			write(t, r.Bookie, 3, 0, 19)
			time.Sleep(time.Second)
			r.crash()

			r.rotAtRandom(rand.New(rand.NewPCG(seed, 1)))
			r.open()
			for ledger, count := range []int64{1: 60, 2: 150, 3: 20} {
				for id := range count {
					if err := readAll(t, r.Bookie, int64(ledger), id, id); errors.Is(err, bookiewire.ErrDamaged) {
						noticed++
					} else if err != nil {
						t.Fatalf("seed %d: %v", seed, err)
					}
				}
			}
			err = add(r.Bookie, bookiewire.Add{Entries: entries(1, 60, 60)})
			if r.Stats().LimboBelow == 0 || !errors.Is(err, bookiewire.ErrDamaged) {
				wantErr(t, err, bookiewire.ErrFenced)
			}
		})
	}
	if noticed == 0 {
		t.Error("no fault touched an entry")
	}
}

func (r *rig) rotAtRandom(rng *rand.Rand) {
	files := append(r.files("/j0", ".journal"), r.files("/l0", ".log")...)
	path := files[rng.IntN(len(files))]
	size := int64(len(r.contents(path)))
	switch rng.IntN(6) {
	case 0:
		must(r.t, r.disk.Truncate(path, rng.Int64N(size)))
	case 1:
		must(r.t, r.disk.FS().Remove(path))
	case 2, 3: // Headers start blocks.
		must(r.t, r.disk.FlipBit(path, rng.Int64N(size/vfs.BlockSize)*vfs.BlockSize*8+rng.Int64N(64*8)))
	default:
		must(r.t, r.disk.FlipBit(path, rng.Int64N(size*8)))
	}
	if rng.IntN(2) == 0 {
		r.index = index.NewMemory()
	}
}

func TestAnyFileLostWithTheIndexIsNoticed(t *testing.T) {
	for victim, more := 0, true; more; victim++ {
		run(t, func(t *testing.T, r *rig) {
			r.opts.JournalFileSize, r.opts.EntryLogSize = 16<<10, 16<<10
			r.open()
			write(t, r.Bookie, 1, 0, 199)
			settle()
			write(t, r.Bookie, 1, 200, 239)
			r.crash()
			files := append(r.files("/j0", ".journal"), r.files("/l0", ".log")...)
			lost := files // At last, all of them.
			if more = victim < len(files); more {
				lost = files[victim : victim+1]
			}
			for _, path := range lost {
				must(t, r.disk.FS().Remove(path))
			}
			r.index = index.NewMemory()
			r.open()
			if err := readAll(t, r.Bookie, 1, 0, 239); err != nil && !errors.Is(err, bookiewire.ErrDamaged) {
				t.Fatalf("without %s: %v", lost, err)
			}
		})
	}
}

func TestLostIndexIsRebuilt(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		r.opts.LedgerIDBound = nil
		r.open()
		write(t, r.Bookie, 1, 0, 99)
		_, err := r.Fence(t.Context(), 1)
		must(t, err)
		write(t, r.Bookie, 2, 0, 999)
		must(t, r.Delete(t.Context(), 2))
		// This pushes the fence and the tombstone out of the journal.
		write(t, r.Bookie, 3, 0, 2999)
		settle()
		r.stop()

		r.index = index.NewMemory()
		r.open()
		must(t, readAll(t, r.Bookie, 1, 0, 99))
		must(t, readAll(t, r.Bookie, 3, 0, 2999))
		wantErr(t, readAll(t, r.Bookie, 2, 0, 0), bookiewire.ErrAbsent)
		wantErr(t, add(r.Bookie, bookiewire.Add{Entries: entries(1, 100, 100)}), bookiewire.ErrFenced)
		wantErr(t, add(r.Bookie, bookiewire.Add{Entries: entries(2, 0, 0), Recovery: true}), bookiewire.ErrFenced)
		write(t, r.Bookie, 3, 3000, 3000)
	})
}

func TestOneFailedWriteOrSyncStopsTheBookie(t *testing.T) {
	for _, c := range []struct {
		op     memfs.Op
		suffix string
		err    error
	}{
		{memfs.OpSync, "01.journal", syscall.EIO},
		{memfs.OpWrite, "01.journal", vfs.ErrNoSpace},
		{memfs.OpSync, ".log", syscall.EIO},
		{memfs.OpWrite, ".log", syscall.EIO},
	} {
		t.Run(string(c.op)+c.suffix, func(t *testing.T) {
			run(t, func(t *testing.T, r *rig) {
				failures := make(chan error, 2)
				r.opts.OnFailure = func(err error) { failures <- err }
				r.opts.LedgerIDBound = nil
				r.open()
				write(t, r.Bookie, 1, 0, 9)
				var struck atomic.Bool
				r.disk.SetFault(func(op memfs.Op, name string) error {
					if op == c.op && strings.HasSuffix(name, c.suffix) && !struck.Swap(true) {
						return c.err
					}
					return nil
				})
				if err := add(r.Bookie, bookiewire.Add{Entries: entries(1, 10, 10)}); c.suffix != ".log" {
					wantErr(t, err, c.err)
				}
				settle()
				wantErr(t, <-failures, c.err)
				wantErr(t, add(r.Bookie, bookiewire.Add{Entries: entries(1, 11, 11)}), bookiewire.ErrUnavailable)
				wantErr(t, readAll(t, r.Bookie, 1, 11, 11), bookiewire.ErrUnavailable)
				wantErr(t, r.Close(), c.err)
				if len(failures) > 0 {
					t.Error("the failure was reported twice")
				}

				// A restart sees the page cache, which the power loss then takes.
				r.open()
				write(t, r.Bookie, 1, 10, 19)
				r.crash()
				r.open()
				must(t, readAll(t, r.Bookie, 1, 0, 19))
			})
		})
	}
}
