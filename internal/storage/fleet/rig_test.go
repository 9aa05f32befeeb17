package fleet_test

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"geminga/internal/base/meta/memstore"
	"geminga/internal/base/wire/bookiewire"
	"geminga/internal/storage/bookienet"
	"geminga/internal/storage/fleet"
	"geminga/internal/storage/ledger"
	"geminga/internal/storage/ledger/ledgertest"
	"geminga/internal/storage/roster"
)

var standard = ledger.Quorums{Ensemble: 3, Write: 3, Ack: 2}

// rig is a cluster on a network in memory, and one process's fleet.
type rig struct {
	*testing.T
	*fleet.Fleet
	store     *memstore.Store
	listeners sync.Map // Of *listener, by address.
}

func run(t *testing.T, test func(*rig)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		r := &rig{T: t, store: memstore.New()}
		r.open(fleet.Options{})
		r.must(r.Wait(t.Context()))
		test(r)
	})
}

// open gives the rig a new fleet.
func (r *rig) open(opts fleet.Options) {
	opts.Roster, opts.ClusterID, opts.Dial, opts.Seed = roster.Open(r.store, nil), "cluster", r.dial, 1
	r.Fleet = fleet.New(opts)
	r.Cleanup(opts.Roster.Close)
	r.Cleanup(r.Close)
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

type listener struct {
	conns  chan net.Conn
	closed chan struct{}
}

func (l *listener) Accept() (net.Conn, error) {
	select {
	case conn := <-l.conns:
		return conn, nil
	case <-l.closed:
		return nil, net.ErrClosed
	}
}

func (l *listener) Close() error   { close(l.closed); return nil }
func (l *listener) Addr() net.Addr { return &net.TCPAddr{} }

func (r *rig) dial(_ context.Context, address string) (net.Conn, error) {
	if l, ok := r.listeners.Load(address); ok {
		near, far := net.Pipe()
		select {
		case l.(*listener).conns <- far:
			return near, nil
		case <-l.(*listener).closed:
		}
	}
	return nil, fmt.Errorf("nothing listens at %s", address)
}

// node is a running bookie.
type node struct {
	bookie    *ledgertest.Bookie
	server    *bookienet.Server
	announcer *roster.Announcer
	figures   atomic.Pointer[roster.Figures]
}

// start runs a bookie whose name, id and address are all the same.
func (r *rig) start(id bookiewire.BookieID) *node { return r.startAs(string(id), id, string(id)) }

func (r *rig) startAs(name string, id bookiewire.BookieID, address string) *node {
	r.Helper()
	n := &node{bookie: ledgertest.NewBookie()}
	n.figures.Store(&roster.Figures{FreeBytes: 1 << 30})
	n.server = bookienet.NewServer(bookienet.ServerOptions{ClusterID: "cluster", ID: id, Bookie: n.bookie})
	l := &listener{conns: make(chan net.Conn), closed: make(chan struct{})}
	r.listeners.Store(address, l)
	go n.server.Serve(l)

	reg := roster.Registration{Name: name, ID: id, Address: address}
	r.must(roster.Register(r.Context(), r.store, reg))
	var err error
	n.announcer, err = roster.Announce(r.Context(), r.store, reg, func() roster.Figures { return *n.figures.Load() }, nil)
	r.must(err)
	r.Cleanup(n.stop)
	synctest.Wait()
	return n
}

func (n *node) report(figures roster.Figures) {
	n.figures.Store(&figures)
	n.announcer.Poke()
	synctest.Wait()
}

// dropLease leaves the bookie serving.
func (n *node) dropLease() {
	_ = n.announcer.Close(context.Background())
	synctest.Wait()
}

func (n *node) stop() {
	n.server.Close()
	n.dropLease()
}

// call makes a request of a bookie.
func (r *rig) call(id bookiewire.BookieID) error {
	b, err := r.Bookie(id)
	if err == nil {
		_, err = b.Fence(r.Context(), 1)
	}
	return err
}

func (r *rig) expect(id bookiewire.BookieID, want ledger.Condition) {
	r.Helper()
	synctest.Wait()
	if got := r.Condition(id); got != want {
		r.Fatalf("bookie %s has the condition %v, want %v", id, got, want)
	}
}

// places checks that new ledgers get these bookies, and no others.
func (r *rig) places(q ledger.Quorums, want ...bookiewire.BookieID) {
	r.Helper()
	synctest.Wait()
	for range 20 {
		got, err := r.Place(q, false)
		if slices.Sort(got); err != nil || !slices.Equal(got, want) {
			r.Fatalf("placed on %v, %v; want %v", got, err, want)
		}
	}
}

// fires reports whether Changed tells of what happens during an action.
func (r *rig) fires(action func()) bool {
	synctest.Wait()
	changed := r.Changed()
	action()
	synctest.Wait()
	select {
	case <-changed:
		return true
	default:
		return false
	}
}
