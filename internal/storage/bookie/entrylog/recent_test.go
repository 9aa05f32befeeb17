package entrylog

import (
	"bytes"
	"errors"
	"reflect"
	"testing"

	"geminga/internal/base/vfs"
	"geminga/internal/base/wire/bookiewire"
)

// modeSpy notes how the last file was opened.
type modeSpy struct {
	vfs.FS
	last vfs.Mode
}

func (s *modeSpy) Open(name string, mode vfs.Mode) (vfs.File, error) {
	s.last = mode
	return s.FS.Open(name, mode)
}

func TestOnlyTheFirstLargeReadBypassesThePageCache(t *testing.T) {
	for name, disk := range map[string]struct {
		fs  vfs.FS
		dir string
	}{"memory": {storeOf(t, nil).fs, testDir}, "real": {vfs.OS{}, t.TempDir()}} {
		t.Run(name, func(t *testing.T) {
			must := func(err error) {
				t.Helper()
				if err != nil {
					t.Fatal(err)
				}
			}
			spy := &modeSpy{FS: disk.fs}
			store, err := Open(spy, []string{disk.dir}, testSalt)
			must(err)
			w, err := store.Create(disk.dir, testLog)
			must(err)
			entries, runs := make([]bookiewire.Entry, 16), make([]Run, 16)
			for i := range entries {
				entries[i] = bookiewire.Entry{Ledger: 1, ID: int64(i), Payload: bytes.Repeat([]byte{byte(i + 1)}, 60_001)}
				entries[i].Seal()
				runs[i], _ = w.AppendRun(entries[i : i+1])
			}
			must(errors.Join(w.Commit(), w.Close()))

			read := func(from, to, intact int, want vfs.Mode) {
				t.Helper()
				got, err := store.Read(runs[from:to])
				if !reflect.DeepEqual(got, entries[from:intact]) || errors.Is(err, bookiewire.ErrDamaged) != (intact < to) || spy.last != want {
					t.Fatalf("runs %d to %d gave %d entries and %v, in mode %d", from, to, len(got), err, spy.last)
				}
			}
			read(0, 1, 1, vfs.ReadOnly)
			read(1, 5, 5, vfs.Direct)
			read(5, 9, 9, vfs.Direct)
			read(3, 7, 7, vfs.ReadOnly)

			// A log that ends inside a block still gives up what it has.
			must(store.with(testLog, vfs.Write, func(f vfs.File, _ string) error { return f.Truncate(runs[15].Offset + 1) }))
			read(12, 16, 15, vfs.Direct)
		})
	}
}
