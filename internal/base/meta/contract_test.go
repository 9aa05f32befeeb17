package meta_test

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"geminga/internal/base/meta"
	"geminga/internal/base/meta/memstore"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantErr(t *testing.T, err, want error) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Fatalf("got error %v, want %v", err, want)
	}
}

func put(key, value string) meta.Op { return meta.Put(key, []byte(value)) }

func write(t *testing.T, s meta.Store, ops ...meta.Op) meta.Revision {
	t.Helper()
	revision, err := s.Commit(t.Context(), meta.Txn{Then: ops})
	check(t, err)
	return revision
}

func format(kvs []meta.KV) string {
	var words []string
	for _, kv := range kvs {
		if kv.Exists() {
			words = append(words, kv.Key+"="+string(kv.Value))
		} else {
			words = append(words, "-"+kv.Key)
		}
	}
	return strings.Join(words, " ")
}

func wantKeys(t *testing.T, s meta.Store, prefix, want string) {
	t.Helper()
	kvs, _, err := s.List(t.Context(), prefix)
	check(t, err)
	if got := format(kvs); got != want {
		t.Fatalf("under %q got %q, want %q", prefix, got, want)
	}
}

func testReadsSeeWrites(t *testing.T, s meta.Backend) {
	revision := write(t, s, put("a/2", "y"), put("a/1", "x"), put("a", ""), put("a0", "z"), put("a/\xff", "w"))
	for key, want := range map[string]meta.Revision{"a": revision, "a/1": revision, "a/": 0, "": 0} {
		if kv, err := s.Get(t.Context(), key); err != nil || kv.Revision != want || kv.Key != key {
			t.Errorf("Get(%q) = %+v, %v; want revision %d", key, kv, err, want)
		}
	}
	wantKeys(t, s, "a/", "a/1=x a/2=y a/\xff=w")
	wantKeys(t, s, "a/\xff", "a/\xff=w")
	wantKeys(t, s, "", "a= a/1=x a/2=y a/\xff=w a0=z")

	if got := write(t, s, meta.Delete("missing")); got != revision {
		t.Errorf("a write of nothing moved the revision from %d to %d", revision, got)
	}
	revision = write(t, s, meta.Delete("a/1"), meta.DeletePrefix("a/"))
	wantKeys(t, s, "", "a= a0=z")
	if got, err := s.Revision(t.Context()); err != nil || got != revision {
		t.Errorf("Revision = %d, %v; want %d", got, err, revision)
	}
}

func testFalseConditionWritesNothing(t *testing.T, s meta.Backend) {
	old := write(t, s, put("a/1", "x"), put("b/1", "x"))
	current := write(t, s, put("a/1", "y"), meta.Delete("b/1"))
	holding := []meta.Cond{meta.Unchanged("a/1", current), meta.Present("a/1"), meta.Absent("b/1"), meta.Empty("b/")}
	for _, cond := range []meta.Cond{
		meta.Unchanged("a/1", old), meta.Unchanged("b/1", old), meta.Absent("a/1"),
		meta.Present("b/1"), meta.Empty("a/"), meta.Empty("a/1"),
	} {
		txn := meta.Txn{If: holding}.And(meta.Txn{If: []meta.Cond{cond}})
		_, err := s.Commit(t.Context(), txn)
		wantErr(t, err, meta.ErrConflict)
		_, err = s.Commit(t.Context(), txn.And(meta.Txn{Then: []meta.Op{put("c", "")}}))
		wantErr(t, err, meta.ErrConflict)
	}
	wantKeys(t, s, "c", "")
	_, err := s.Commit(t.Context(), meta.Txn{If: holding, Then: []meta.Op{put("c", "1")}})
	check(t, err)
	wantKeys(t, s, "c", "c=1")
}

func testTransactionLimits(t *testing.T, s meta.Backend) {
	var largest meta.Txn
	for i := range meta.MaxTxnOps {
		key := fmt.Sprintf("%04d", i)
		largest.If = append(largest.If, meta.Absent(key))
		largest.Then = append(largest.Then, meta.Put(key, make([]byte, meta.MaxTxnBytes/meta.MaxTxnOps-16)))
	}
	for label, txn := range map[string]meta.Txn{
		"many conditions":   {If: append([]meta.Cond{meta.Absent("x")}, largest.If...)},
		"many writes":       {Then: append([]meta.Op{meta.Delete("x")}, largest.Then...)},
		"large":             {Then: []meta.Op{meta.Put("x", make([]byte, meta.MaxTxnBytes))}},
		"two puts":          {Then: []meta.Op{put("x", "1"), put("x", "2")}},
		"put and delete":    {Then: []meta.Op{meta.Delete("x"), put("x", "2")}},
		"put in a deletion": {Then: []meta.Op{put("x/1", "1"), meta.DeletePrefix("x/")}},
		"delete everything": {Then: []meta.Op{meta.DeletePrefix("")}},
	} {
		if _, err := s.Commit(t.Context(), txn); !errors.Is(err, meta.ErrInvalidTxn) {
			t.Errorf("%s: %v", label, err)
		}
	}
	wantKeys(t, s, "", "")
	_, err := s.Commit(t.Context(), largest)
	check(t, err)
}

func testEndedContextIsUnavailable(t *testing.T, s meta.Backend) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	_, err := s.Get(ctx, "a")
	wantErr(t, err, meta.ErrUnavailable)
	wantErr(t, err, context.Canceled)
}

func testCompareAndSetLosesNoIncrement(t *testing.T, s meta.Backend) {
	increment := func() error {
		kv, err := s.Get(t.Context(), "n")
		if err != nil {
			return err
		}
		_, err = s.Commit(t.Context(), meta.Txn{
			If:   []meta.Cond{meta.Unchanged("n", kv.Revision)},
			Then: []meta.Op{put("n", string(kv.Value)+"i")},
		})
		return err
	}
	var wg sync.WaitGroup
	for range 8 {
		wg.Go(func() {
			for err := increment(); err != nil; err = increment() {
				if !errors.Is(err, meta.ErrConflict) {
					t.Error(err)
					return
				}
			}
		})
	}
	wg.Wait()
	wantKeys(t, s, "n", "n=iiiiiiii")
}

func testListIsOfOneRevision(t *testing.T, s meta.Backend) {
	const keys = 30
	var wg sync.WaitGroup
	defer wg.Wait()
	for round := range 20 {
		var txn meta.Txn
		for i := range keys {
			txn.Then = append(txn.Then, put(strconv.Itoa(i), strconv.Itoa(round)))
		}
		wg.Go(func() {
			if _, err := s.Commit(t.Context(), txn); err != nil {
				t.Error(err)
			}
		})
		kvs, revision, err := s.List(t.Context(), "")
		check(t, err)
		for _, kv := range kvs {
			if len(kvs) != keys || kv.Revision != revision {
				t.Fatalf("at revision %d got %s", revision, format(kvs))
			}
		}
	}
}

// watchUntil gathers a watch's changes up to a revision that has some.
func watchUntil(t *testing.T, w meta.Watch, target meta.Revision) string {
	t.Helper()
	var changes []meta.KV
	for {
		update, err := w.Next()
		check(t, err)
		changes = append(changes, update.Changes...)
		if update.Revision >= target {
			return format(changes)
		}
	}
}

func testWatchGivesLaterChangesInOrder(t *testing.T, s meta.Backend) {
	start := write(t, s, put("a/1", "old"))
	write(t, s, put("a/2", "x"), put("b", "x"))
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	w, err := s.Watch(ctx, "a/", start)
	check(t, err)
	write(t, s, put("a/1", "new"))
	end := write(t, s, meta.DeletePrefix("a/"))
	if got, want := watchUntil(t, w, end), "a/2=x a/1=new -a/1 -a/2"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
	cancel()
	_, err = w.Next()
	wantErr(t, err, meta.ErrUnavailable)
}

func testKeysGoWithTheirLatestLease(t *testing.T, s meta.Backend) {
	ctx := t.Context()
	lease, err := s.Grant(ctx, time.Hour)
	check(t, err)
	_, err = s.CommitLeased(ctx, lease, meta.Txn{Then: []meta.Op{put("a", "1"), put("b", "1")}})
	check(t, err)
	write(t, s, put("b", "2"))
	check(t, s.Renew(ctx, lease))
	check(t, s.Revoke(ctx, lease))
	wantKeys(t, s, "", "b=2")

	check(t, s.Revoke(ctx, lease))
	wantErr(t, s.Renew(ctx, lease), meta.ErrLeaseExpired)
	_, err = s.CommitLeased(ctx, lease, meta.Txn{Then: []meta.Op{put("a", "1")}})
	wantErr(t, err, meta.ErrLeaseExpired)
}

func testLeaseRunsOut(t *testing.T, s meta.Backend) {
	lease, err := s.Grant(t.Context(), 2*time.Second)
	check(t, err)
	revision, err := s.CommitLeased(t.Context(), lease, meta.Txn{Then: []meta.Op{put("a", "1")}})
	check(t, err)
	w, err := s.Watch(t.Context(), "a", revision)
	check(t, err)
	if got := watchUntil(t, w, revision+1); got != "-a" {
		t.Errorf("got %q", got)
	}
}

func testRacingNodesAgreeOnTheClusterID(t *testing.T, s meta.Backend) {
	var ids [4]meta.ClusterID
	var errs [4]error
	var wg sync.WaitGroup
	for i := range ids {
		wg.Go(func() { ids[i], errs[i] = meta.EnsureCluster(t.Context(), s) })
	}
	wg.Wait()
	check(t, errors.Join(errs[:]...))
	for _, id := range ids {
		if id != ids[0] || id == (meta.ClusterID{}) {
			t.Fatalf("got %v", ids)
		}
	}
}

func TestClusterRecordOfANewerFormatIsRefusedAndKept(t *testing.T) {
	s := memstore.New()
	write(t, s, put("cluster", "\x02"))
	_, err := meta.EnsureCluster(t.Context(), s)
	wantErr(t, err, meta.ErrBadRecord)
	wantKeys(t, s, "", "cluster=\x02")
}
