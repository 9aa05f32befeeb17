package memfs

import (
	"bytes"
	"errors"
	"io/fs"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"syscall"
	"testing"

	"geminga/internal/base/vfs"
)

func want(t *testing.T, err, target error) {
	t.Helper()
	if !errors.Is(err, target) {
		t.Fatalf("got error %v, want %v", err, target)
	}
}

func write(t *testing.T, f vfs.File, b byte, blocks int) {
	t.Helper()
	buf := vfs.AlignedBuffer(blocks * vfs.BlockSize)
	copy(buf, bytes.Repeat([]byte{b}, len(buf)))
	_, err := f.WriteAt(buf, 0)
	want(t, err, nil)
}

// durableFile returns a disk whose file /d/f durably holds four blocks of "a".
func durableFile(t *testing.T) (*Disk, vfs.File) {
	d := New()
	want(t, d.FS().MkdirAll("/d"), nil)
	f, err := d.FS().Open("/d/f", vfs.Write|vfs.Create)
	want(t, err, nil)
	write(t, f, 'a', 4)
	want(t, errors.Join(f.Sync(), d.FS().SyncDir("/d")), nil)
	return d, f
}

// count returns how many blocks' worth of /d/f is b.
func count(t *testing.T, d *Disk, b byte) float64 {
	t.Helper()
	data, err := vfs.ReadFile(d.FS(), "/d/f")
	want(t, err, nil)
	return float64(bytes.Count(data, []byte{b})) / vfs.BlockSize
}

func TestBehavesLikeTheRealOne(t *testing.T) {
	for name, fsys := range map[string]vfs.FS{"memory": New().FS(), "os": vfs.OS{}} {
		t.Run(name, func(t *testing.T) {
			dir := filepath.Join(t.TempDir(), "a", "b")
			_, err := fsys.Lock(dir)
			want(t, err, fs.ErrNotExist)
			want(t, fsys.MkdirAll(filepath.Join(dir, "sub")), nil)
			lock, err := fsys.Lock(dir)
			want(t, err, nil)
			_, err = fsys.Lock(dir)
			want(t, err, vfs.ErrLocked)
			want(t, lock.Close(), nil)

			old, renamed := filepath.Join(dir, "old"), filepath.Join(dir, "new")
			f, err := fsys.Open(old, vfs.Write|vfs.Create|vfs.Direct)
			want(t, err, nil)
			write(t, f, 'x', 2)
			want(t, errors.Join(f.Sync(), f.Close(), fsys.Rename(old, renamed), fsys.SyncDir(dir)), nil)
			want(t, fsys.Remove(old), fs.ErrNotExist)
			data, err := vfs.ReadFile(fsys, renamed)
			want(t, err, nil)
			names, err := fsys.List(dir)
			want(t, err, nil)
			space, err := fsys.Space(dir)
			want(t, err, nil)
			if bytes.Count(data, []byte("x")) != 2*vfs.BlockSize || !slices.Equal(names, []string{"new", "sub"}) || space.Free <= 0 {
				t.Fatalf("got %d bytes, names %q and %+v", len(data), names, space)
			}
		})
	}
}

func TestPowerLossForgetsWhatAKillKeeps(t *testing.T) {
	d, f := durableFile(t)
	old := d.FS()
	write(t, f, 'b', 6)
	d.Kill()
	want(t, f.Sync(), ErrGone)
	want(t, old.Remove("/d/f"), ErrGone)
	if n := count(t, d, 'b'); n != 6 {
		t.Fatalf("a kill left %v new blocks", n)
	}
	want(t, d.FS().Rename("/d/f", "/d/g"), nil)
	d.PowerLoss(nil)
	if a, b := count(t, d, 'a'), count(t, d, 'b'); a != 4 || b != 0 {
		t.Fatalf("a power loss left %v old and %v new blocks", a, b)
	}
}

func TestRandomPowerLossTearsBlocks(t *testing.T) {
	torn := false
	for seed := range uint64(10) {
		d, f := durableFile(t)
		write(t, f, 'b', 4)
		d.PowerLoss(rand.New(rand.NewPCG(seed, 0)))
		a, b := count(t, d, 'a'), count(t, d, 'b')
		if a+b != 4 {
			t.Fatalf("seed %d: %v old and %v new blocks", seed, a, b)
		}
		torn = torn || b != float64(int(b))
	}
	if !torn {
		t.Error("no block was torn")
	}
}

func TestSyncAfterAFailedOneSavesNothing(t *testing.T) {
	d, f := durableFile(t)
	write(t, f, 'b', 4)
	d.SetFault(func(Op, string) error { return syscall.EIO })
	want(t, f.Sync(), syscall.EIO)
	d.SetFault(nil)
	want(t, f.Sync(), nil)
	before := count(t, d, 'b')
	d.PowerLoss(nil)
	if after := count(t, d, 'b'); before != 4 || after != 0 {
		t.Fatalf("%v new blocks before the power loss, %v after", before, after)
	}
}

func TestFullDiskWritesShort(t *testing.T) {
	d, f := durableFile(t)
	d.SetCapacity(5 * vfs.BlockSize)
	n, err := f.WriteAt(make([]byte, 8*vfs.BlockSize), 0)
	want(t, err, vfs.ErrNoSpace)
	if n != 5*vfs.BlockSize {
		t.Fatalf("wrote %d bytes", n)
	}
}
