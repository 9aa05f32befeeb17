package etcdstore

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"testing"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/server/v3/storage/datadir"
	"go.etcd.io/etcd/server/v3/storage/wal"
	"go.etcd.io/raft/v3/raftpb"
	"go.uber.org/zap"
	"google.golang.org/protobuf/proto"

	"geminga/internal/base/meta"
)

func TestSurvivorBecomesAClusterThatFormerMembersCannotDisturb(t *testing.T) {
	t.Parallel()
	nodes := newPeers(t, 3)
	a, b, c := nodes[0], nodes[1], nodes[2]
	startAll(t, nodes...)
	client := dial(t, DialOptions{URL: at(a.address(), b.address(), c.address()), Logger: a.options.Logger})
	_, err := meta.EnsureCluster(t.Context(), client)
	check(t, err)
	cache := meta.NewCache(client, "k", func(kv meta.KV) (string, error) { return string(kv.Value), nil }, a.options.Logger)
	defer cache.Close()
	wantCached := func(want string) {
		t.Helper()
		eventually(t, func() error {
			return cache.Read(func(v *meta.View[string]) error {
				record, err := v.Get("k")
				return errors.Join(err, unless(record.Value == want, "the cache has %q, want %q", record.Value, want))
			})
		})
	}
	commit(t, c, "k", "kept")
	c.stopNow()
	_, err = Recover(t.Context(), RecoverOptions{Dir: c.options.Dir})
	wantText(t, err, "is still running")
	eventually(t, func() error { return tryCommit(t, a, "k", "lost") })
	wantCached("lost")
	a.stopNow()
	b.stopNow()

	recovery, err := Recover(t.Context(), RecoverOptions{Dir: c.options.Dir})
	check(t, err)
	if !wal.Exist(datadir.ToWALDir(recovery.KeptIn)) {
		t.Errorf("the old data is not in %q", recovery.KeptIn)
	}
	startAll(t, c)
	wantMembers(t, c.Store, "c")
	wantCached("kept")

	// The two would be a quorum of the old cluster.
	results := make(chan error)
	for _, n := range []*node{a, b} {
		go func() { results <- n.tryStart(bounded(t)) }()
	}
	for range 2 {
		err := <-results
		wantErr(t, err, ErrRemoved)
		wantText(t, err, "recovered on c")
	}
	a.wipe()
	startAll(t, a)
	commit(t, a, "k", "new")
	wantCached("new")
}

func TestRecoveryKeepsWritesThatAreOnlyInTheLog(t *testing.T) {
	dir := t.TempDir()
	confirmed := killWriter(t, dir, 30)

	// A follower syncs an entry, and hears only later that it was committed.
	logDir := datadir.ToWALDir(dir)
	snapshots, err := wal.ValidSnapshotEntries(zap.NewNop(), logDir)
	check(t, err)
	log, err := wal.Open(zap.NewNop(), logDir, snapshots[len(snapshots)-1])
	check(t, err)
	_, state, entries, err := log.ReadAll()
	check(t, err)
	data, err := proto.Marshal(&pb.InternalRaftRequest{
		Header: &pb.RequestHeader{ID: 1}, Put: &pb.PutRequest{Key: []byte(DefaultPrefix + "last"), Value: []byte("kept")},
	})
	check(t, err)
	last := &raftpb.Entry{Term: state.Term, Index: new(entries[len(entries)-1].GetIndex() + 1), Data: data}
	check(t, errors.Join(log.Save(state, []*raftpb.Entry{last}), log.Close()))

	_, err = Recover(t.Context(), RecoverOptions{Dir: dir})
	check(t, err)
	_, err = Recover(t.Context(), RecoverOptions{Dir: dir})
	wantText(t, err, "recovered already")
	e := start(t, dir)
	wantValue(t, e, "last", "kept")
	if got, err := readCount(e); err != nil || got < confirmed {
		t.Errorf("read %d, %v; %d was confirmed", got, err, confirmed)
	}
}

func TestRestoredStoreServesNobodyUntilOnRestoredHasFinished(t *testing.T) {
	t.Parallel()
	source := start(t, t.TempDir())
	commit(t, source, "k", "kept")
	file := saveSnapshot(t, source.Store)
	n := newNodes(t, 1)[0]
	_, err := Recover(t.Context(), RecoverOptions{Dir: n.options.Dir, Snapshot: file})
	check(t, err)

	calls, interrupted := 0, errors.New("interrupted")
	n.options.OnRestored = func(ctx context.Context, s meta.Store) error {
		if l, err := new(dialer).connect(ctx, n.address()); err == nil {
			l.close()
			t.Error("a client got in")
		}
		_, err := s.Commit(ctx, meta.Txn{If: []meta.Cond{meta.Present("k"), meta.Absent("mended")}}.And(put("mended", "yes")))
		if calls++; calls == 1 {
			return errors.Join(err, interrupted)
		}
		return err
	}
	wantErr(t, n.tryStart(bounded(t)), interrupted)
	for range 2 {
		startAll(t, n)
		wantValue(t, n, "mended", "yes")
		n.stopNow()
	}
	if calls != 2 {
		t.Errorf("it was called %d times", calls)
	}
}

func TestRevisionsRiseAcrossRestoresOfOneSnapshot(t *testing.T) {
	dir := t.TempDir()
	e := start(t, dir)
	commit(t, e, "k", "kept")
	file := saveSnapshot(t, e.Store)
	for range 2 {
		seen, err := e.Commit(t.Context(), put("k", "lost"))
		check(t, err)
		_, err = Recover(t.Context(), RecoverOptions{Dir: dir, Snapshot: file})
		wantErr(t, err, ErrLocked)
		check(t, e.Close())
		_, err = Recover(t.Context(), RecoverOptions{Dir: dir, Snapshot: file})
		check(t, err)

		e = start(t, dir)
		wantValue(t, e, "k", "kept")
		w, err := e.Watch(bounded(t), "", seen)
		check(t, err)
		_, err = w.Next()
		wantErr(t, err, meta.ErrCompacted)
	}
	if kept, err := filepath.Glob(filepath.Join(dir, keptPrefix+"*", "member")); err != nil || len(kept) != 2 {
		t.Errorf("kept %v, %v", kept, err)
	}
}

func TestRecoveryThatWasCutShortIsFinishedByTheNextStart(t *testing.T) {
	dir := t.TempDir()
	e := start(t, dir)
	commit(t, e, "k", "kept")
	file := saveSnapshot(t, e.Store)
	commit(t, e, "k", "lost")
	check(t, errors.Join(e.Close(), os.Rename(file, filepath.Join(dir, recoveredFile))))
	wantValue(t, start(t, dir), "k", "kept")
}

func TestRecoveryFromBadInputChangesNothing(t *testing.T) {
	dir := t.TempDir()
	e := start(t, dir)
	commit(t, e, "k", "kept")
	file := saveSnapshot(t, e.Store)
	check(t, e.Close())
	whole, err := os.ReadFile(file)
	check(t, err)
	flipped := slices.Clone(whole)
	flipped[len(whole)/2] ^= 1
	for _, content := range [][]byte{nil, []byte("text"), whole[:len(whole)/2], flipped} {
		check(t, os.WriteFile(file, content, 0o600))
		_, err := Recover(t.Context(), RecoverOptions{Dir: dir, Snapshot: file})
		wantErr(t, err, ErrBadSnapshot)
	}
	wantValue(t, start(t, dir), "k", "kept")

	missing := filepath.Join(dir, "missing")
	_, err = Recover(t.Context(), RecoverOptions{Dir: missing})
	wantText(t, err, "holds no metadata")
	_, err = os.Stat(missing)
	wantErr(t, err, os.ErrNotExist)

	check(t, os.WriteFile(file, whole, 0o600))
	_, err = Recover(t.Context(), RecoverOptions{Dir: missing, Snapshot: file})
	check(t, err)
	_, err = StartEmbedded(t.Context(), EmbeddedOptions{Dir: missing, Store: Options{Prefix: "/other"}})
	wantText(t, err, "no key under /other/")
}
