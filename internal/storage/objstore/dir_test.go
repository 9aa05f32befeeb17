package objstore

import (
	"errors"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"

	"geminga/internal/base/vfs"
	"geminga/internal/base/vfs/memfs"
)

func wantNoStore(t *testing.T, s Store) {
	t.Helper()
	ctx := t.Context()
	_, statErr := s.Stat(ctx, "k")
	_, getErr := s.Get(ctx, "k", 0, ToEnd)
	_, _, listErr := s.List(ctx, "", "")
	for i, err := range []error{statErr, getErr, listErr, s.Delete(ctx, "k"), Purge(ctx, s, "k")} {
		if !errors.Is(err, ErrNoStore) || errors.Is(err, ErrNotFound) {
			t.Errorf("call %d gave %v, want ErrNoStore", i, err)
		}
	}
}

func TestAnUnmountedDirectoryIsNotEmpty(t *testing.T) {
	root := filepath.Join(t.TempDir(), "mount")
	s := prepared(t, "file://"+root, Options{})
	put(t, s, "k", []byte("x"))
	check(t, os.Rename(root, root+".away"))
	wantNoStore(t, s)
	check(t, os.Mkdir(root, 0o700))
	wantNoStore(t, s)
	wantError(t, PutBytes(t.Context(), s, "d/k", nil, PutOptions{}), ErrNoStore)
	wantError(t, s.Prepare(t.Context()), ErrNoStore)
	check(t, os.Remove(root)) // It is still empty.
	check(t, os.Rename(root+".away", root))
	wantObject(t, s, "k", []byte("x"))
}

func TestDeletionLeavesNoDirectories(t *testing.T) {
	root := t.TempDir()
	s := prepared(t, "file://"+root, Options{})
	put(t, s, "a/b/c", nil)
	check(t, s.Delete(t.Context(), "a/b/c"))
	if names, err := os.ReadDir(root); err != nil || len(names) != 1 {
		t.Errorf("the root has %v, %v; want only its mark", names, err)
	}
}

func TestAForgedUploadRemovesNothing(t *testing.T) {
	s := prepared(t, "file://"+t.TempDir(), Options{})
	put(t, s, "victim", nil)
	check(t, s.Abort(t.Context(), Upload{Key: "k", ID: "1-x/../victim"}))
	check(t, s.Abort(t.Context(), Upload{Key: "k", ID: "/../victim"}))
	wantKeys(t, s, "", "victim")
}

func TestPutsAndDeletionsSurviveAPowerLoss(t *testing.T) {
	for seed := range uint64(20) {
		disk := memfs.New()
		s := prepared(t, "file:///tier", Options{FS: disk.FS()})
		put(t, s, "a/gone", nil)
		put(t, s, "b/kept", noise(10_000))
		check(t, s.Delete(t.Context(), "a/gone"))
		err := s.Put(t.Context(), "c/torn", PutOptions{}, func(w io.Writer) error {
			_, err := w.Write(noise(dirChunk + 1))
			disk.PowerLoss(rand.New(rand.NewPCG(seed, 0)))
			return err
		})
		wantError(t, err, ErrUnavailable)

		s = opened(t, "file:///tier", Options{FS: disk.FS()})
		wantKeys(t, s, "", "b/kept")
		wantObject(t, s, "b/kept", noise(10_000))
		check(t, Purge(t.Context(), s, "c/torn"))
		wantUploads(t, s, "", 0)
	}
}

type hungFS struct {
	vfs.FS
	release chan struct{}
}

func (h hungFS) Open(name string, mode vfs.Mode) (vfs.File, error) {
	<-h.release
	return h.FS.Open(name, mode)
}

func TestAHungFileSystemEndsCalls(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		fs := hungFS{memfs.New().FS(), make(chan struct{})}
		defer close(fs.release)
		s := opened(t, "file:///tier", Options{FS: fs})
		for range maxDirCalls + 2 {
			start := time.Now()
			_, err := s.Stat(t.Context(), "k")
			if !errors.Is(err, ErrUnavailable) || time.Since(start) != DefaultPatience {
				t.Fatalf("got %v after %v", err, time.Since(start))
			}
		}
	})
}
