package bookie

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"geminga/internal/base/vfs"
	"geminga/internal/base/vfs/memfs"
	"geminga/internal/base/wire/bookiewire"
	"geminga/internal/storage/bookie/index"
)

// newLedger is the first ledger id that a rig has not handed out.
const newLedger = 1000

// rig is a bookie with small files on a disk in memory.
type rig struct {
	*Bookie
	t     *testing.T
	disk  *memfs.Disk
	index *index.Memory
	opts  Options
}

func newRig(t *testing.T) *rig {
	return &rig{t: t, disk: memfs.New(), index: index.NewMemory(), opts: Options{
		JournalDirs: []string{"/j0"}, LedgerDirs: []string{"/l0"}, ClusterID: "test",
		LedgerIDBound:   func() (int64, error) { return newLedger, nil },
		JournalFileSize: 64 << 10, EntryLogSize: 64 << 10, WriteCacheSize: 64 << 10, ReadCacheSize: 1 << 20,
		ReserveBytes: 1 << 20,
	}}
}

// run gives a test a rig, not yet opened, on a fake clock.
func run(t *testing.T, test func(*testing.T, *rig)) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t)
		defer r.crash()
		test(t, r)
	})
}

func (r *rig) tryOpen() (err error) {
	r.opts.FS, r.opts.OpenIndex = r.disk.FS(), r.index.Open
	if r.Bookie, err = Open(r.opts); err == nil {
		r.opts.Cookie = r.Cookie()
	}
	return err
}

func (r *rig) open() {
	r.t.Helper()
	must(r.t, r.tryOpen())
}

func (r *rig) stop() {
	r.t.Helper()
	must(r.t, r.Close())
}

func (r *rig) crash() {
	r.disk.PowerLoss(nil)
	r.reap()
}

// reap ends the goroutines of a bookie whose disk is gone.
func (r *rig) reap() {
	if r.Bookie != nil {
		_ = r.Close() // It can only complain about the disk.
	}
}

// settle lets the bookie finish all that it would do unprompted.
func settle() {
	time.Sleep(time.Minute)
	synctest.Wait()
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantErr(t testing.TB, err, want error) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Fatalf("got error %v, want %v", err, want)
	}
}

// entry returns the one entry that tests ever store under an id.
func entry(ledger, id int64) bookiewire.Entry {
	rng := rand.New(rand.NewPCG(uint64(ledger), uint64(id)))
	size := rng.IntN(300)
	if rng.IntN(20) == 0 {
		size = rng.IntN(12 << 10)
	}
	payload := append(label(ledger, id), bytes.Repeat([]byte{byte(id)}, size)...)
	e := bookiewire.Entry{Ledger: ledger, ID: id, LAC: id - 1, Length: id * 7, Payload: payload}
	e.Seal()
	return e
}

func label(ledger, id int64) []byte { return fmt.Appendf(nil, "<entry %d:%d>", ledger, id) }

func entries(ledger, first, last int64) (es []bookiewire.Entry) {
	for id := first; id <= last; id++ {
		es = append(es, entry(ledger, id))
	}
	return es
}

func add(b *Bookie, req bookiewire.Add) error {
	done := make(chan error, 1)
	b.Add(req, func(err error) { done <- err })
	return <-done
}

// write adds entries ten at a time.
func write(t testing.TB, b *Bookie, ledger, first, last int64) {
	t.Helper()
	for id := first; id <= last; id += 10 {
		must(t, add(b, bookiewire.Add{Entries: entries(ledger, id, min(id+9, last))}))
	}
}

// readAll checks that a range is there, with the right bytes.
func readAll(t testing.TB, b *Bookie, ledger, first, last int64) error {
	for first <= last {
		got, err := b.Read(t.Context(), bookiewire.Read{Ledger: ledger, First: first, Last: last, MaxBytes: 4 << 10})
		if err != nil {
			return fmt.Errorf("read %d:%d: %w", ledger, first, err)
		}
		if len(got) == 0 || got[len(got)-1].ID > last {
			t.Fatalf("read %d:%d-%d gave %d entries", ledger, first, last, len(got))
		}
		for _, e := range got {
			if want := entry(ledger, first); e.ID != first || e.Checksum != want.Checksum || !e.Intact() {
				t.Fatalf("read %d:%d gave a wrong entry, %d:%d", ledger, first, e.Ledger, e.ID)
			}
			first++
		}
	}
	return nil
}

func (r *rig) files(dir, suffix string) (paths []string) {
	names, err := r.disk.FS().List(dir)
	must(r.t, err)
	for _, name := range names {
		if strings.HasSuffix(name, suffix) {
			paths = append(paths, filepath.Join(dir, name))
		}
	}
	return paths
}

func (r *rig) contents(path string) []byte {
	data, err := vfs.ReadFile(r.disk.FS(), path)
	must(r.t, err)
	return data
}

// find returns where an entry's payload lies in a directory's files.
func (r *rig) find(dir string, ledger, id int64) (path string, offset int64) {
	r.t.Helper()
	for _, path := range r.files(dir, "") {
		if i := bytes.Index(r.contents(path), label(ledger, id)); i >= 0 {
			return path, int64(i)
		}
	}
	r.t.Fatalf("entry %d:%d is not in %s", ledger, id, dir)
	return "", 0
}

func (r *rig) rot(dir string, ledger, id int64) {
	r.t.Helper()
	path, offset := r.find(dir, ledger, id)
	must(r.t, r.disk.FlipBit(path, offset*8))
}
