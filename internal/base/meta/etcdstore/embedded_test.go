package etcdstore

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/server/v3/storage/datadir"
	"go.etcd.io/etcd/server/v3/storage/wal"
	"go.uber.org/zap"

	"geminga/internal/base/meta"
)

// writerDirEnv turns the test binary into a process that writes until killed.
const writerDirEnv = "ETCDSTORE_TEST_WRITER_DIR"

func TestMain(m *testing.M) {
	if dir := os.Getenv(writerDirEnv); dir != "" {
		fmt.Fprintln(os.Stderr, countUp(dir))
		os.Exit(1)
	}
	os.Exit(m.Run())
}

// countUp continues a stored count, and prints each number once it is confirmed.
func countUp(dir string) error {
	ctx := context.Background()
	e, err := StartEmbedded(ctx, EmbeddedOptions{Dir: dir})
	if err != nil {
		return err
	}
	start, err := readCount(e)
	for n := start + 1; err == nil && n < start+100_000; n++ {
		if _, err = e.Commit(ctx, put("count", strconv.Itoa(n))); err == nil {
			fmt.Println(n)
		}
	}
	return err
}

func readCount(s meta.Store) (int, error) {
	kv, err := s.Get(context.Background(), "count")
	if err != nil || !kv.Exists() {
		return 0, err
	}
	return strconv.Atoi(string(kv.Value))
}

// killWriter kills a writer after some writes, and returns the last confirmed.
func killWriter(t testing.TB, dir string, writes int) (confirmed int) {
	cmd := exec.CommandContext(t.Context(), os.Args[0])
	cmd.Env, cmd.Stderr = append(os.Environ(), writerDirEnv+"="+dir), os.Stderr
	out, err := cmd.StdoutPipe()
	check(t, err)
	check(t, cmd.Start())
	for lines := bufio.NewScanner(out); lines.Scan(); {
		confirmed, err = strconv.Atoi(lines.Text())
		check(t, err)
		if writes--; writes == 0 {
			check(t, cmd.Process.Kill())
		}
	}
	if err := cmd.Wait(); writes > 0 {
		t.Fatalf("the writer ended early: %v", err)
	}
	return confirmed
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func put(key, value string) meta.Txn { return meta.Txn{Then: []meta.Op{meta.Put(key, []byte(value))}} }

func start(t testing.TB, dir string) *Embedded {
	t.Helper()
	e, err := StartEmbedded(t.Context(), EmbeddedOptions{Dir: dir})
	check(t, err)
	t.Cleanup(func() { check(t, e.Close()) })
	return e
}

func TestKillLosesNoConfirmedWrite(t *testing.T) {
	dir := t.TempDir()
	for _, writes := range []int{1, 20, 50} {
		confirmed := killWriter(t, dir, writes)
		e := start(t, dir)
		if got, err := readCount(e); err != nil || got < confirmed {
			t.Fatalf("read %d, %v; %d was confirmed", got, err, confirmed)
		}
		check(t, e.Close())
	}
}

func TestNoRestartReplaysFromTheFirstEntry(t *testing.T) {
	dir := t.TempDir()
	check(t, start(t, dir).Close())
	snapshots, err := wal.ValidSnapshotEntries(zap.NewNop(), datadir.ToWALDir(dir))
	check(t, err)
	if last := snapshots[len(snapshots)-1]; last.GetIndex() == 0 {
		t.Error("a new member has no snapshot")
	}
}

func TestStartAndStopAreQuietAndOpenNoPort(t *testing.T) {
	var log bytes.Buffer
	opts := EmbeddedOptions{Dir: t.TempDir(), Logger: slog.New(slog.NewTextHandler(&log, nil))}
	for range 2 {
		e, err := StartEmbedded(t.Context(), opts)
		check(t, err)
		if n := len(e.etcd.Clients) + len(e.etcd.Peers); n > 0 {
			t.Errorf("%d listeners", n)
		}
		session := meta.NewSession(e, meta.SessionOptions{})
		check(t, session.Register(t.Context(), "a", nil))
		check(t, session.Close(t.Context()))
		_, err = e.Watch(t.Context(), "a", 1)
		check(t, err)
		check(t, e.Close())
		if _, err := e.Get(t.Context(), "a"); !errors.Is(err, meta.ErrUnavailable) {
			t.Errorf("a read after Close: %v", err)
		}
	}
	if log.Len() > 0 {
		t.Errorf("logged:\n%s", &log)
	}
}

func TestDirectoryInUseIsRefused(t *testing.T) {
	dir := t.TempDir()
	first := start(t, dir)
	if _, err := StartEmbedded(t.Context(), EmbeddedOptions{Dir: dir}); !errors.Is(err, ErrLocked) {
		t.Fatalf("got %v", err)
	}
	_, err := first.Commit(t.Context(), put("a", ""))
	check(t, err)
}

func TestUnusableDirectoryIsAnErrorThatNamesIt(t *testing.T) {
	replaceWithFile := func(path string) error { return errors.Join(os.RemoveAll(path), os.WriteFile(path, nil, 0o600)) }
	garble := func(path string) error { return os.WriteFile(path, bytes.Repeat([]byte("garbage!"), 4096), 0o600) }
	for _, tc := range []struct {
		label, path string
		damage      func(string) error
	}{
		{"not a directory", ".", replaceWithFile},
		{"no snapshot directory", "member/snap", replaceWithFile},
		{"garbled database", "member/snap/db", garble},
		{"garbled log", "member/wal/0000000000000000-0000000000000000.wal", garble},
		{"missing log", "member/wal", os.RemoveAll},
	} {
		t.Run(tc.label, func(t *testing.T) {
			dir := filepath.Join(t.TempDir(), "meta")
			check(t, start(t, dir).Close())
			check(t, tc.damage(filepath.Join(dir, tc.path)))
			_, err := StartEmbedded(t.Context(), EmbeddedOptions{Dir: dir})
			if err == nil || !strings.Contains(err.Error(), dir) || strings.Contains(err.Error(), "\n") {
				t.Fatalf("got %v", err)
			}
			t.Log(err)
		})
	}
}

func TestInterruptedFirstStartBeginsAgain(t *testing.T) {
	dir := t.TempDir()
	d, err := openDataDir(dir)
	check(t, err)
	check(t, os.MkdirAll(filepath.Join(dir, "member/snap"), 0o700))
	check(t, os.WriteFile(filepath.Join(dir, "member/snap/db"), []byte("half written"), 0o600))
	check(t, d.close())

	e := start(t, dir)
	_, err = e.Commit(t.Context(), put("count", "7"))
	check(t, errors.Join(err, e.Close()))
	if got, err := readCount(start(t, dir)); err != nil || got != 7 {
		t.Errorf("the second start has %d, %v", got, err)
	}
}

func TestFatalErrorIsReportedAndDoesNotEndTheProcess(t *testing.T) {
	failed := make(chan error, 1)
	e, err := StartEmbedded(t.Context(), EmbeddedOptions{Dir: t.TempDir(), OnFailure: func(err error) { failed <- err }})
	check(t, err)
	defer e.etcd.Close()
	go e.etcd.GetLogger().Fatal("disk on fire")
	for _, err := range []error{<-failed, e.Close()} {
		if err == nil || !strings.Contains(err.Error(), "disk on fire") {
			t.Errorf("got %v", err)
		}
	}
}

func TestPrefixesKeepClustersApart(t *testing.T) {
	e := start(t, t.TempDir())
	short, long := New(e.client, Options{Prefix: "/a"}), New(e.client, Options{Prefix: "/ab"})
	_, err := long.Commit(t.Context(), put("k", ""))
	check(t, err)
	if kvs, _, err := short.List(t.Context(), ""); err != nil || len(kvs) > 0 {
		t.Errorf("got %v, %v", kvs, err)
	}
}

// leaveFreeSpace writes 8 MiB and compacts it away.
func leaveFreeSpace(t *testing.T, e *Embedded) {
	for range 8 {
		commit(t, e, "count", strings.Repeat("0", 1<<20))
	}
	revision, err := e.Commit(t.Context(), put("count", "7"))
	check(t, err)
	_, err = e.client.Compact(t.Context(), int64(revision), clientv3.WithCompactPhysical())
	check(t, err)
	// Freed pages count as free only after a later commit with no reader behind it.
	eventually(t, func() error {
		commit(t, e, "other", "")
		db := e.etcd.Server.Backend()
		db.ForceCommit()
		return unless(db.SizeInUse() < 1<<20, "%d bytes are in use", db.SizeInUse())
	})
}

func TestCompactionBreaksOldWatchesAndDefragmentationFreesTheSpace(t *testing.T) {
	ctx := t.Context()
	e := start(t, t.TempDir())
	leaveFreeSpace(t, e)
	w, err := e.Watch(ctx, "", 1)
	check(t, err)
	if _, err := w.Next(); !errors.Is(err, meta.ErrCompacted) {
		t.Errorf("the watch gave %v", err)
	}

	check(t, e.defragment(ctx, 1<<20))
	if size := e.etcd.Server.Backend().Size(); size > 1<<20 {
		t.Errorf("the database still has %d bytes", size)
	}
	if got, err := readCount(e); err != nil || got != 7 {
		t.Errorf("read %d, %v", got, err)
	}
}

func BenchmarkStart(b *testing.B) {
	for label, writes := range map[string]int{"empty": 0, "killed": 100, "killed late": 3900} {
		b.Run(label, func(b *testing.B) {
			for range b.N {
				b.StopTimer()
				dir := b.TempDir()
				if writes > 0 {
					killWriter(b, dir, writes)
				}
				b.StartTimer()
				e := start(b, dir)
				b.StopTimer()
				check(b, e.Close())
			}
		})
	}
}
