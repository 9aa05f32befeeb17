package bookie

import (
	"archive/zip"
	"os"
	"path/filepath"
	"testing"

	"geminga/internal/base/wire/bookiewire"
)

// The archive holds the directories of a running bookie, and never changes. Its
// journal alone has the end of ledger 3, the fence of 4 and the tombstone of 5.
func TestFirstFormatStillOpens(t *testing.T) {
	image, err := zip.OpenReader("testdata/format1.zip")
	must(t, err)
	defer func() { must(t, image.Close()) }()
	for _, rebuild := range []bool{false, true} {
		dir := t.TempDir()
		must(t, os.CopyFS(dir, image))
		if rebuild {
			must(t, os.RemoveAll(filepath.Join(dir, "ledgers", indexDir)))
		}
		b, err := Open(Options{
			JournalDirs: []string{filepath.Join(dir, "journal")},
			LedgerDirs:  []string{filepath.Join(dir, "ledgers")},
			ClusterID:   "test",
		})
		must(t, err)
		must(t, readAll(t, b, 1, 0, 29))
		must(t, readAll(t, b, 3, 0, 29))
		wantErr(t, readAll(t, b, 2, 0, 0), bookiewire.ErrAbsent)
		for ledger, deleted := range map[int64]bool{1: false, 2: true, 4: false, 5: true} {
			wantErr(t, add(b, bookiewire.Add{Entries: entries(ledger, 30, 30), Recovery: deleted}), bookiewire.ErrFenced)
		}
		must(t, b.Close())
	}
}
