package bookie

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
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
		for i, e := range got {
			if i > 0 && e.ID > first {
				_, err := b.Read(t.Context(), bookiewire.Read{Ledger: ledger, First: first, Last: first})
				if err != nil {
					return fmt.Errorf("read %d:%d: %w", ledger, first, err)
				}
			}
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

// rebuild restarts the bookie after a power loss that also takes its index.
func (r *rig) rebuild() {
	r.t.Helper()
	r.crash()
	r.index = index.NewMemory()
	r.open()
}

// everyStage calls check as the bookie's entries move from memory to the logs,
// and through each kind of restart.
func (r *rig) everyStage(check func()) {
	r.t.Helper()
	for _, next := range []func(){func() {}, func() { r.crash(); r.open() }, settle, func() { r.stop(); r.open() }, r.rebuild} {
		next()
		check()
	}
}

// ids returns those from first through last that pick accepts, or all of them.
func ids(first, last int64, pick func(int64) bool) (picked []int64) {
	for id := first; id <= last; id++ {
		if pick == nil || pick(id) {
			picked = append(picked, id)
		}
	}
	return picked
}

func wantIDs(t testing.TB, got, want []int64) {
	t.Helper()
	if !slices.Equal(got, want) {
		t.Fatalf("got %v, want %v", got, want)
	}
}

// put adds entries ten at a time, each add like req.
func (r *rig) put(req bookiewire.Add, ledger int64, ids []int64) {
	r.t.Helper()
	for some := range slices.Chunk(ids, 10) {
		req.Entries = nil
		for _, id := range some {
			req.Entries = append(req.Entries, entry(ledger, id))
		}
		must(r.t, add(r.Bookie, req))
	}
}

var plain, repair = bookiewire.Add{}, bookiewire.Add{Recovery: true}

func (r *rig) listed(ledger int64) (ids []int64) {
	r.t.Helper()
	h, err := r.List(r.t.Context(), bookiewire.List{Ledger: ledger, Last: bookiewire.MaxListSpan - 1})
	must(r.t, err)
	for _, id := range h.Entries.ToArray() {
		ids = append(ids, int64(id))
	}
	return ids
}

// readIDs makes one read, and checks its bytes.
func (r *rig) readIDs(ledger, first, last int64) (ids []int64) {
	r.t.Helper()
	got, err := r.Read(r.t.Context(), bookiewire.Read{Ledger: ledger, First: first, Last: last, MaxBytes: 1 << 30})
	must(r.t, err)
	for _, e := range got {
		if e.Checksum != entry(ledger, e.ID).Checksum || !e.Intact() {
			r.t.Fatalf("entry %d:%d is wrong", ledger, e.ID)
		}
		ids = append(ids, e.ID)
	}
	return ids
}

func (r *rig) fence(ledger int64) {
	r.t.Helper()
	_, err := r.Fence(r.t.Context(), ledger)
	must(r.t, err)
}

// countReads counts, from now on, the reads of files whose paths have a part.
func (r *rig) countReads(part string) *atomic.Int64 {
	var reads atomic.Int64
	r.disk.SetFault(func(op memfs.Op, name string) error {
		if op == memfs.OpRead && strings.Contains(name, part) {
			reads.Add(1)
		}
		return nil
	})
	return &reads
}

func (r *rig) remove(path string) error {
	return errors.Join(r.disk.FS().Remove(path), r.disk.FS().SyncDir(filepath.Dir(path)))
}

// wipe durably empties directories of a stopped bookie.
func (r *rig) wipe(dirs ...string) {
	for _, dir := range dirs {
		for _, path := range r.files(dir, "") {
			must(r.t, r.remove(path))
		}
		if dir == r.opts.LedgerDirs[0] {
			r.index = index.NewMemory()
		}
	}
}

// writeFile durably writes the start of a file.
func (r *rig) writeFile(path string, data []byte) {
	f, err := r.disk.FS().Open(path, vfs.Write|vfs.Create)
	must(r.t, err)
	_, err = f.WriteAt(data, 0)
	must(r.t, errors.Join(err, f.Sync(), f.Close(), r.disk.FS().SyncDir(filepath.Dir(path))))
}

// crashAtStep cuts the power before the given disk operation from now.
func (r *rig) crashAtStep(step int) {
	var done atomic.Int64
	r.disk.SetFault(func(memfs.Op, string) error {
		if done.Add(1) == int64(step) {
			r.disk.PowerLoss(rand.New(rand.NewPCG(uint64(step), 0)))
		}
		return nil
	})
}

// refusal checks that Open fails, saying something, and changes nothing.
func (r *rig) refusal(want string) {
	r.t.Helper()
	before := len(r.files("/", ""))
	r.disk.SetFault(func(op memfs.Op, name string) error {
		if op != memfs.OpOpen && op != memfs.OpRead {
			r.t.Errorf("%s %s", op, name)
		}
		return nil
	})
	if err := r.tryOpen(); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "\n") {
		r.t.Fatalf("got %v, want %q", err, want)
	}
	if len(r.files("/", "")) != before {
		r.t.Error("a directory was made")
	}
}

// neighbour makes the directories /j9 and /l9 of another bookie, with data.
func (r *rig) neighbour(cluster string) {
	other := *r
	other.index, other.opts.ClusterID, other.opts.Cookie = index.NewMemory(), cluster, nil
	other.opts.JournalDirs, other.opts.LedgerDirs = []string{"/j9"}, []string{"/l9"}
	other.open()
	write(r.t, other.Bookie, 9, 0, 9)
	other.stop()
}
