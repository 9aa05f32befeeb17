package bookie

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"geminga/internal/base/vfs"
	"geminga/internal/base/vfs/memfs"
	"geminga/internal/base/wire/bookiewire"
	"geminga/internal/storage/bookie/index"
)

// veteran leaves a stopped bookie of a cluster, with entries of ledger 1 in all
// its directories.
func (r *rig) veteran() bookiewire.BookieID {
	r.opts.Rejoin = true
	r.open()
	write(r.t, r.Bookie, 1, 0, 399)
	r.fence(999)
	r.crash()
	return r.ID()
}

func (r *rig) wantNoneAbsent() {
	r.t.Helper()
	for id := range int64(400) {
		if err := readAll(r.t, r.Bookie, 1, id, id); err != nil {
			wantErr(r.t, err, bookiewire.ErrDamaged)
		}
	}
	if err := add(r.Bookie, bookiewire.Add{Entries: entries(999, 0, 0)}); !errors.Is(err, bookiewire.ErrFenced) {
		wantErr(r.t, err, bookiewire.ErrDamaged)
	}
}

func TestEmptyDisksRejoinAsANewBookie(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		old, registered := r.veteran(), r.opts.Cookie
		r.wipe("/j0", "/l0")
		r.opts.LedgerDirs, r.opts.LedgerIDBound = []string{"/l0", "/l1"}, nil
		r.open()
		fresh := r.ID()

		r.crash()
		r.opts.Cookie = registered // The caller never got to register it.
		r.open()
		if fresh == old || r.ID() != fresh || r.Stats().LimboBelow != 0 {
			t.Fatalf("from %s to %s to %s, with %+v", old, fresh, r.ID(), r.Stats())
		}
		write(t, r.Bookie, 1, 400, 409)
	})
}

func TestRejoiningSurvivesACrashAtEveryStep(t *testing.T) {
	for step, crashed := 1, true; crashed; step++ {
		run(t, func(t *testing.T, r *rig) {
			old, registered := r.veteran(), r.opts.Cookie
			r.wipe("/j0", "/l0")
			r.crashAtStep(step)
			crashed = r.tryOpen() != nil
			r.crash()
			r.disk.SetFault(nil)
			r.opts.Cookie = registered
			if r.open(); r.ID() == old {
				t.Fatalf("step %d: empty disks pose as the old bookie", step)
			}
			write(t, r.Bookie, newLedger, 0, 0)
		})
	}
}

func TestOldDisksOpenAsTheirOwnBookie(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		old, before, oldIndex := r.veteran(), r.opts, r.index
		r.opts.JournalDirs, r.opts.LedgerDirs, r.index = []string{"/j1"}, []string{"/l1"}, index.NewMemory()
		r.open()
		r.stop()
		r.opts.JournalDirs, r.opts.LedgerDirs, r.index = before.JournalDirs, before.LedgerDirs, oldIndex
		if r.open(); r.ID() != old || r.Stats().LimboBelow != 0 {
			t.Fatalf("%s opened as %s, with %+v", old, r.ID(), r.Stats())
		}
		must(t, readAll(t, r.Bookie, 1, 0, 399))
	})
}

func TestPartialLossMeansLimboWhereverThePowerFails(t *testing.T) {
	for name, lose := range map[string]func(*rig){
		"journal":                 func(r *rig) { r.wipe("/j0") },
		"journal's mount point":   func(r *rig) { r.opts.JournalDirs = []string{"/elsewhere"} },
		"first ledger directory":  func(r *rig) { r.wipe("/l0") },
		"second ledger directory": func(r *rig) { r.wipe("/l1") },
		"all but the journal":     func(r *rig) { r.wipe("/l0", "/l1") },
		"damaged cookie":          func(r *rig) { must(r.t, r.disk.FlipBit("/l1/COOKIE", 40*8)) },
		"cookie alone":            func(r *rig) { must(r.t, r.remove("/j0/COOKIE")) },
	} {
		t.Run(name, func(t *testing.T) {
			for step, crashed := 1, true; crashed; step += 1 + step/30 {
				run(t, func(t *testing.T, r *rig) {
					r.opts.LedgerDirs = []string{"/l0", "/l1"}
					old := r.veteran()
					lose(r)
					r.crashAtStep(step)
					crashed = r.tryOpen() != nil
					r.reap()
					r.disk.SetFault(nil)
					r.disk.Kill()
					if r.open(); r.ID() != old || r.Stats().LimboBelow != newLedger {
						t.Fatalf("step %d: %s opened as %s, with %+v", step, old, r.ID(), r.Stats())
					}
					if r.wantNoneAbsent(); crashed {
						return
					}
					r.put(repair, 1, ids(0, 399, nil))
					write(t, r.Bookie, newLedger, 0, 9)
					r.stop()
					r.opts.LedgerIDBound = nil // Limbo does not spread.
					r.open()
					must(t, readAll(t, r.Bookie, 1, 0, 399))
					wantErr(t, readAll(t, r.Bookie, newLedger, 10, 10), bookiewire.ErrAbsent)
				})
			}
		})
	}
}

func TestReplacedDirectoryThatComesBackMeansLimboAgain(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		r.opts.LedgerDirs = []string{"/l0", "/l1"}
		r.veteran()
		r.opts.LedgerDirs = []string{"/l0", "/spare"}
		r.open()
		write(t, r.Bookie, newLedger, 0, 399)
		r.stop()
		r.opts.LedgerDirs = []string{"/l0", "/l1"}
		r.opts.LedgerIDBound = func() (int64, error) { return newLedger + 1, nil }
		r.open()
		wantErr(t, readAll(t, r.Bookie, newLedger, 400, 400), bookiewire.ErrDamaged)
	})
}

func TestRejoinRefusesWhatIsNotItsOwn(t *testing.T) {
	use := func(r *rig, cluster, journal, ledgers string) {
		r.neighbour(cluster)
		r.opts.JournalDirs, r.opts.LedgerDirs = []string{journal}, []string{ledgers}
	}
	for want, spoil := range map[string]func(*rig){
		`/j9 belongs to cluster "other"`: func(r *rig) { use(r, "other", "/j9", "/l9") },
		`/l9 belongs to cluster "other"`: func(r *rig) { use(r, "other", "/empty", "/l9") },
		`of cluster "other", but this`:   func(r *rig) { use(r, "other", "/j0", "/l9") },
		"/l9 belongs to bookie":          func(r *rig) { use(r, "test", "/j0", "/l9") },
		"/empty has no COOKIE":           func(r *rig) { use(r, "test", "/j9", "/empty") },
		`.log", which does not belong`: func(r *rig) {
			use(r, "other", "/j0", "/l9")
			must(r.t, r.disk.FlipBit("/l9/COOKIE", 40*8))
		},
		`.journal", which does not belong`: func(r *rig) {
			use(r, "test", "/j9", "/l0")
			must(r.t, r.disk.FS().Remove("/j9/COOKIE"))
		},
		`holds "notes"`: func(r *rig) {
			r.wipe("/j0")
			r.writeFile("/j0/notes", []byte("mine"))
		},
		"has format 2": func(r *rig) { r.writeFile("/l0/COOKIE", []byte("geminga bookie cookie 2\n")) },
		"when the metadata store answers": func(r *rig) {
			r.wipe("/j0")
			r.opts.LedgerIDBound = func() (int64, error) { return 0, errors.New("no answer") }
		},
	} {
		t.Run(want, func(t *testing.T) {
			run(t, func(_ *testing.T, r *rig) {
				r.veteran()
				spoil(r)
				r.refusal(want)
			})
		})
	}
}

func TestDamagedPebbleIsRebuiltOnlyWithRejoin(t *testing.T) {
	for _, pattern := range []string{"*.sst", "MANIFEST-*"} {
		t.Run(pattern, func(t *testing.T) {
			dir := t.TempDir()
			opts := Options{JournalDirs: []string{filepath.Join(dir, "journal")}, LedgerDirs: []string{filepath.Join(dir, "ledgers")}, ClusterID: "test"}
			for round := range int64(2) { // The second start makes a table.
				b, err := Open(opts)
				must(t, err)
				write(t, b, round, 0, 49)
				must(t, b.Close())
			}
			paths, err := filepath.Glob(filepath.Join(dir, "ledgers", indexDir, pattern))
			must(t, err)
			for _, path := range paths {
				data, err := os.ReadFile(path)
				must(t, err)
				data[10] ^= 1
				must(t, os.WriteFile(path, data, 0o600))
			}
			_, err = Open(opts)
			wantErr(t, err, index.ErrDamaged)

			opts.Rejoin = true
			b, err := Open(opts)
			must(t, err)
			must(t, errors.Join(readAll(t, b, 0, 0, 49), readAll(t, b, 1, 0, 49)))
			wantErr(t, readAll(t, b, 1, 50, 50), bookiewire.ErrAbsent)
			must(t, b.Close())
		})
	}
}

func TestAnImageFromBeforeTheLastStartMeansLimbo(t *testing.T) {
	for _, restored := range [][]string{{"/j0", "/l0"}, {"/j0"}, {"/l0"}} {
		run(t, func(t *testing.T, r *rig) {
			r.opts.Rejoin = true
			r.open()
			write(t, r.Bookie, 1, 0, 9)
			r.stop()
			image := map[string][]byte{}
			for _, dir := range restored {
				for _, path := range r.files(dir, "") {
					data, err := vfs.ReadFile(r.disk.FS(), path)
					must(t, err)
					image[path] = data
				}
			}
			r.open()
			write(t, r.Bookie, 1, 10, 399)
			r.fence(999)
			r.stop()

			r.wipe(restored...)
			for path, data := range image {
				r.writeFile(path, data)
			}
			for range 2 {
				r.open()
				must(t, readAll(t, r.Bookie, 1, 0, 9))
				r.wantNoneAbsent()
				r.crash()
				r.opts.LedgerIDBound = nil // Limbo does not spread.
			}
		})
	}
}

func TestAStartThatCannotBeCountedDoesNotPassForAnOldImage(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		r.veteran()
		r.disk.SetFault(func(op memfs.Op, name string) error {
			if op == memfs.OpOpen && strings.HasPrefix(name, "/l0/"+startsPrefix) {
				return vfs.ErrNoSpace
			}
			return nil
		})
		r.open()
		r.stop()
		r.disk.SetFault(nil)
		if r.open(); r.Stats().LimboBelow != 0 {
			t.Errorf("got %+v", r.Stats())
		}
	})
}
