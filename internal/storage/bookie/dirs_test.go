package bookie

import (
	"strings"
	"testing"

	"geminga/internal/base/vfs"
	"geminga/internal/base/vfs/memfs"
)

func TestWrongDirectoriesAreRefusedUntouched(t *testing.T) {
	overwrite := func(r *rig, path, text string) {
		f, err := r.disk.FS().Open(path, vfs.Write|vfs.Create)
		must(r.t, err)
		_, err = f.WriteAt([]byte(text), 0)
		must(r.t, err)
	}
	for want, spoil := range map[string]func(*rig){
		"journal directory 1 of bookie": func(r *rig) { r.opts.JournalDirs = []string{"/empty"} },
		"mount its disk":                func(r *rig) { r.opts.JournalDirs, r.opts.Cookie = []string{"/empty"}, nil },
		"belongs to cluster":            func(r *rig) { r.opts.ClusterID, r.opts.Cookie = "other", nil },
		"original order":                func(r *rig) { r.opts.JournalDirs, r.opts.LedgerDirs = r.opts.LedgerDirs, r.opts.JournalDirs },
		"changing their number":         func(r *rig) { r.opts.LedgerDirs = []string{"/l0", "/l1"} },
		"overlaps":                      func(r *rig) { r.opts.JournalDirs = []string{"/l0/j"} },
		"has format 2":                  func(r *rig) { overwrite(r, "/l0/COOKIE", "geminga bookie cookie 2\n") },
		"/j0/COOKIE is damaged":         func(r *rig) { must(r.t, r.disk.FlipBit("/j0/COOKIE", 40*8)) },
		"locked by another process": func(r *rig) {
			_, err := r.disk.FS().Lock("/l0")
			must(r.t, err)
		},
		"belongs to bookie": func(r *rig) {
			other := *r
			other.opts.JournalDirs, other.opts.LedgerDirs, other.opts.Cookie = []string{"/j9"}, []string{"/l9"}, nil
			other.open()
			other.stop()
			r.opts.LedgerDirs = other.opts.LedgerDirs
		},
		"use an empty directory": func(r *rig) {
			must(r.t, r.disk.FS().MkdirAll("/home"))
			overwrite(r, "/home/notes", "mine")
			r.opts.JournalDirs, r.opts.LedgerDirs, r.opts.Cookie = []string{"/new"}, []string{"/home"}, nil
		},
	} {
		t.Run(want, func(t *testing.T) {
			run(t, func(t *testing.T, r *rig) {
				r.open()
				write(t, r.Bookie, 1, 0, 0)
				r.stop()
				spoil(r)
				before := len(r.files("/", ""))
				r.disk.SetFault(func(op memfs.Op, name string) error {
					if op != memfs.OpOpen && op != memfs.OpRead {
						t.Errorf("%s %s", op, name)
					}
					return nil
				})
				if err := r.tryOpen(); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "\n") {
					t.Fatalf("got %v", err)
				}
				if len(r.files("/", "")) != before {
					t.Error("a directory was made")
				}
			})
		})
	}
}

func TestFirstStartSurvivesACrashAtEveryStep(t *testing.T) {
	for step, crashed := 1, true; crashed; step++ {
		run(t, func(t *testing.T, r *rig) {
			r.opts.LedgerDirs, r.opts.LedgerIDBound = []string{"/l0", "/l1"}, nil
			left := step
			r.disk.SetFault(func(memfs.Op, string) error {
				if left--; left == 0 {
					r.disk.PowerLoss(nil)
				}
				return nil
			})
			crashed = r.tryOpen() != nil
			r.crash()
			r.disk.SetFault(nil)
			r.opts.Cookie = nil // The cluster never got its copy.
			r.open()
			write(t, r.Bookie, 1, 0, 0)
		})
	}
}
