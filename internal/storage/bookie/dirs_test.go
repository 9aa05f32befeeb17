package bookie

import "testing"

func TestWrongDirectoriesAreRefusedUntouched(t *testing.T) {
	for want, spoil := range map[string]func(*rig){
		"journal directory 1 of bookie": func(r *rig) { r.opts.JournalDirs = []string{"/empty"} },
		"/j0 has no COOKIE":             func(r *rig) { r.wipe("/j0", "/l0") },
		"mount its disk":                func(r *rig) { r.opts.JournalDirs, r.opts.Cookie = []string{"/empty"}, nil },
		"belongs to cluster":            func(r *rig) { r.opts.ClusterID, r.opts.Cookie = "other", nil },
		"original order":                func(r *rig) { r.opts.JournalDirs, r.opts.LedgerDirs = r.opts.LedgerDirs, r.opts.JournalDirs },
		"changing their number":         func(r *rig) { r.opts.LedgerDirs = []string{"/l0", "/l1"} },
		"overlaps":                      func(r *rig) { r.opts.JournalDirs = []string{"/l0/j"} },
		"has format 2":                  func(r *rig) { r.writeFile("/l0/COOKIE", []byte("geminga bookie cookie 2\n")) },
		"/j0/COOKIE is damaged":         func(r *rig) { must(r.t, r.disk.FlipBit("/j0/COOKIE", 40*8)) },
		"locked by another process": func(r *rig) {
			_, err := r.disk.FS().Lock("/l0")
			must(r.t, err)
		},
		"belongs to bookie": func(r *rig) {
			r.neighbour("test")
			r.opts.LedgerDirs = []string{"/l9"}
		},
		"use an empty directory": func(r *rig) {
			must(r.t, r.disk.FS().MkdirAll("/home"))
			r.writeFile("/home/notes", []byte("mine"))
			r.opts.JournalDirs, r.opts.LedgerDirs, r.opts.Cookie = []string{"/new"}, []string{"/home"}, nil
		},
	} {
		t.Run(want, func(t *testing.T) {
			run(t, func(t *testing.T, r *rig) {
				r.open()
				write(t, r.Bookie, 1, 0, 0)
				r.stop()
				spoil(r)
				r.refusal(want)
			})
		})
	}
}

func TestFirstStartSurvivesACrashAtEveryStep(t *testing.T) {
	for step, crashed := 1, true; crashed; step++ {
		run(t, func(t *testing.T, r *rig) {
			r.opts.LedgerDirs, r.opts.LedgerIDBound = []string{"/l0", "/l1"}, nil
			r.crashAtStep(step)
			crashed = r.tryOpen() != nil
			r.crash()
			r.disk.SetFault(nil)
			r.opts.Cookie = nil // The cluster never got its copy.
			r.open()
			write(t, r.Bookie, 1, 0, 0)
		})
	}
}
