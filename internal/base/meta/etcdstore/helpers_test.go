package etcdstore

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"geminga/internal/base/meta"
	"geminga/internal/base/meta/etcdtest"
	"geminga/internal/base/sleep"
)

func wantErr(t testing.TB, err, want error) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Fatalf("got error %v, want %v", err, want)
	}
}

func unless(ok bool, format string, args ...any) error {
	if ok {
		return nil
	}
	return fmt.Errorf(format, args...)
}

// bounded turns a hang into a failure.
func bounded(t testing.TB) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	t.Cleanup(cancel)
	return ctx
}

func eventually(t *testing.T, try func() error) {
	t.Helper()
	ctx := bounded(t)
	for err := try(); err != nil; err = try() {
		if !sleep.For(ctx, 20*time.Millisecond) {
			t.Fatal(err)
		}
	}
}

func at(addresses ...string) URL { return URL{Addresses: addresses} }

func dial(t *testing.T, opts DialOptions) *Remote {
	t.Helper()
	s, err := Dial(bounded(t), opts)
	check(t, err)
	t.Cleanup(func() { check(t, s.Close()) })
	return s
}

func tryCommit(t *testing.T, s meta.Store, key, value string) error {
	_, err := s.Commit(t.Context(), put(key, value))
	return err
}

func commit(t *testing.T, s meta.Store, key, value string) {
	t.Helper()
	check(t, tryCommit(t, s, key, value))
}

func wantValue(t *testing.T, s meta.Store, key, want string) {
	t.Helper()
	if kv, err := s.Get(t.Context(), key); err != nil || string(kv.Value) != want {
		t.Fatalf("%s is %q, %v; want %q", key, kv.Value, err, want)
	}
}

func watchFromNow(t *testing.T, s *Store) meta.Watch {
	t.Helper()
	revision, err := s.Revision(t.Context())
	check(t, err)
	w, err := s.Watch(bounded(t), "", revision)
	check(t, err)
	return w
}

func awaitValue(t *testing.T, w meta.Watch, want string) {
	t.Helper()
	for {
		update, err := w.Next()
		check(t, err)
		if n := len(update.Changes); n > 0 && string(update.Changes[n-1].Value) == want {
			return
		}
	}
}

func saveSnapshot(t *testing.T, s *Store) string {
	t.Helper()
	file, err := os.Create(filepath.Join(t.TempDir(), "snapshot"))
	check(t, err)
	check(t, errors.Join(s.Snapshot(bounded(t), file), file.Close()))
	_, err = VerifySnapshot(file.Name())
	check(t, err)
	return file.Name()
}

// node is the settings of a member, and the member while it runs.
type node struct {
	*Embedded
	t       *testing.T
	options EmbeddedOptions
	failed  chan error

	mu     sync.Mutex
	logged strings.Builder
}

// newNodes returns members named a, b and so on, with no Peers or Join.
func newNodes(t *testing.T, count int) []*node {
	nodes := make([]*node, count)
	for i := range nodes {
		n := &node{t: t, failed: make(chan error, 10)}
		n.options = EmbeddedOptions{
			Dir:       filepath.Join(t.TempDir(), "meta"),
			Cluster:   &ClusterOptions{Name: string(rune('a' + i)), ClientPort: etcdtest.FreePort(t), PeerPort: etcdtest.FreePort(t)},
			Store:     Options{Timeout: time.Minute},
			Logger:    slog.New(slog.NewTextHandler(n, nil)),
			OnFailure: func(err error) { n.failed <- err },
		}
		t.Cleanup(func() {
			if n.stopNow(); t.Failed() {
				t.Logf("%s logged:\n%s", n.options.Cluster.Name, n.logText())
			}
		})
		nodes[i] = n
	}
	return nodes
}

// newPeers returns members that list each other in Peers.
func newPeers(t *testing.T, count int) []*node {
	nodes := newNodes(t, count)
	var peers []string
	for _, n := range nodes {
		peers = append(peers, n.options.Cluster.Name+"="+n.peerAddress())
	}
	for _, n := range nodes {
		n.options.Cluster.Peers = strings.Join(peers, ",")
	}
	return nodes
}

func (n *node) Write(p []byte) (int, error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.logged.Write(p)
}

func (n *node) logText() string {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.logged.String()
}

func (n *node) address() string     { return hostPort("127.0.0.1", n.options.Cluster.ClientPort) }
func (n *node) peerAddress() string { return hostPort("127.0.0.1", n.options.Cluster.PeerPort) }

func (n *node) tryStart(ctx context.Context) (err error) {
	n.Embedded, err = StartEmbedded(ctx, n.options)
	return err
}

// startUntilItLogs abandons a start that waits, and returns its error.
func (n *node) startUntilItLogs(text string, meanwhile func()) error {
	n.t.Helper()
	ctx, cancel := context.WithCancel(n.t.Context())
	defer cancel()
	result := make(chan error, 1)
	go func() { result <- n.tryStart(ctx) }()
	eventually(n.t, func() error { return unless(strings.Contains(n.logText(), text), "it has not logged %q", text) })
	meanwhile()
	cancel()
	return <-result
}

func (n *node) stopNow() {
	if n.Embedded != nil {
		check(n.t, n.Close())
	}
}

func (n *node) wipe() {
	n.stopNow()
	check(n.t, os.RemoveAll(n.options.Dir))
}

func startAll(t *testing.T, nodes ...*node) {
	t.Helper()
	ctx, errs := bounded(t), make([]error, len(nodes))
	var starting sync.WaitGroup
	for i, n := range nodes {
		starting.Go(func() { errs[i] = n.tryStart(ctx) })
	}
	starting.Wait()
	check(t, errors.Join(errs...))
}

// wantMembers compares the members' names, marked ? if down and ~ if learning.
func wantMembers(t *testing.T, s *Store, want string) (members []Member) {
	t.Helper()
	eventually(t, func() (err error) {
		members, err = s.Members(t.Context())
		var words []string
		for _, m := range members {
			words = append(words, m.Name+map[bool]string{false: "?"}[m.Reachable]+map[bool]string{true: "~"}[m.Learner])
		}
		got := strings.Join(words, " ")
		return errors.Join(err, unless(got == want, "the members are %q, want %q", got, want))
	})
	return members
}
