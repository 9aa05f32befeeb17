package roster_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"geminga/internal/base/meta"
	"geminga/internal/base/meta/memstore"
	"geminga/internal/base/wire/bookiewire"
	"geminga/internal/storage/roster"
)

type rig struct {
	*testing.T
	store  *memstore.Store
	roster *roster.Roster
}

func run(t *testing.T, test func(*rig)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		r := &rig{T: t, store: memstore.New()}
		r.roster = roster.Open(r.store, nil)
		t.Cleanup(r.roster.Close)
		test(r)
	})
}

func registration(name string, id bookiewire.BookieID, address string) roster.Registration {
	return roster.Registration{Name: name, ID: id, Cookie: []byte("cookie of " + id), Address: address}
}

func (r *rig) must(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

func (r *rig) fails(err, kind error, text string) {
	r.Helper()
	if !errors.Is(err, kind) || !strings.Contains(err.Error(), text) {
		r.Fatalf("got %v, want %q that mentions %q", err, kind, text)
	}
}

func (r *rig) register(reg roster.Registration) error {
	return roster.Register(r.Context(), r.store, reg)
}

// node is a running bookie.
type node struct {
	*roster.Announcer
	link *link

	mu      sync.Mutex
	figures roster.Figures
}

func (n *node) set(change func(*roster.Figures)) {
	n.mu.Lock()
	defer n.mu.Unlock()
	change(&n.figures)
}

func (n *node) read() roster.Figures {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.figures
}

// kill stops the node and leaves its lease to run out.
func (n *node) kill() {
	n.link.killed.Store(true)
	_ = n.Close(context.Background())
}

type link struct {
	*memstore.Store
	killed atomic.Bool
}

func (l *link) Revoke(ctx context.Context, lease meta.LeaseID) error {
	if l.killed.Load() {
		return meta.ErrUnavailable
	}
	return l.Store.Revoke(ctx, lease)
}

func (r *rig) announce(reg roster.Registration) (n *node, err error) {
	n = &node{link: &link{Store: r.store}, figures: roster.Figures{FreeBytes: 100 << 30, TotalBytes: 200 << 30}}
	if n.Announcer, err = roster.Announce(r.Context(), n.link, reg, n.read, nil); err == nil {
		r.Cleanup(n.kill)
	}
	return n, err
}

func (r *rig) start(reg roster.Registration) *node {
	r.Helper()
	r.must(r.register(reg))
	n, err := r.announce(reg)
	r.must(err)
	return n
}

func (r *rig) members() []roster.Member {
	r.Helper()
	synctest.Wait()
	members, err := r.roster.Members()
	r.must(err)
	return members
}

// expect takes each member as "id name standing", and then "live" if it is.
func (r *rig) expect(want ...string) {
	r.Helper()
	var got []string
	for _, m := range r.members() {
		line := fmt.Sprintf("%s %s %v", m.ID, m.Name, m.Standing)
		if m.Live {
			line += " live"
		}
		got = append(got, line)
	}
	if !slices.Equal(got, want) {
		r.Fatalf("the roster is %q, want %q", got, want)
	}
}

func (r *rig) revision() meta.Revision {
	r.Helper()
	synctest.Wait()
	revision, err := r.store.Revision(r.Context())
	r.must(err)
	return revision
}

// onNextCommit calls decide for the next commit only.
func (r *rig) onNextCommit(decide func() memstore.Fault) {
	var used atomic.Bool
	r.store.SetFault(func(c memstore.Call) memstore.Fault {
		if c.Kind != memstore.Commit || used.Swap(true) {
			return memstore.Fault{}
		}
		return decide()
	})
}
