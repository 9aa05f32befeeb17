// Package fleet is the cluster's bookies as one process sees and reaches them.
// It implements ledger.Bookies.
//
// Invariants:
//   - Only Sync, Wait and Close wait for the store or the network. While the
//     store is away, the fleet works from the roster as it last was (P6).
//   - A bookie without a lease is still tried. Only its standing rules it out.
//   - An id that the roster does not show is Down, never Lost or Retired, since
//     the roster may lag (P4).
//   - A remote bookie has at most one client, which all ledgers share.
package fleet

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"geminga/internal/base/wire/bookiewire"
	"geminga/internal/storage/bookienet"
	"geminga/internal/storage/ledger"
	"geminga/internal/storage/placement"
	"geminga/internal/storage/roster"
)

// DefaultLostAfter gives a bookie time to restart before its copies are made anew.
const DefaultLostAfter = 15 * time.Second

const (
	// suspicion lasts until a dead bookie's lease has run out.
	suspicion = roster.LeaseTTL
	// lapseGrace is how long a bookie has to replace a lease that it has lost.
	lapseGrace = 2 * roster.LeaseTTL
)

var (
	errClosed    = fmt.Errorf("%w: this node is stopping", bookiewire.ErrUnavailable)
	errNotLoaded = fmt.Errorf("%w: the list of bookies has not yet come from the metadata store", bookiewire.ErrUnavailable)
)

// Options configures a Fleet. Roster and ClusterID are required.
type Options struct {
	// Roster stays the caller's, to close after the fleet.
	Roster    *roster.Roster
	ClusterID string
	// Local is this process's bookie, if it has one, and LocalID its id.
	LocalID bookiewire.BookieID
	Local   bookiewire.Bookie
	// LocalFull says whether Local is full, sooner than its report can.
	LocalFull func() bool
	// LostAfter is how long a bookie is Down before it is Lost. It defaults to
	// DefaultLostAfter.
	LostAfter time.Duration
	// Dial and MaxQueuedBytes are those of each bookie's client.
	Dial           bookienet.DialFunc
	MaxQueuedBytes int64
	// Affinity is that of ledgers which have none. If it is zero too, StrictAffinity
	// keeps them off the bookies that are in a group.
	Affinity       ledger.Affinity
	StrictAffinity bool
	// Seed, if not 0, makes placement repeatable.
	Seed   uint64
	Logger *slog.Logger
}

// Fleet is safe for concurrent use.
type Fleet struct {
	opts  Options
	epoch time.Time // Suspicion is timed from here, on the monotonic clock.
	view  atomic.Pointer[view]

	ctx   context.Context // Ends with Close.
	stop  context.CancelFunc
	tasks sync.WaitGroup
	// doubt asks for a check that the roster is up to date.
	doubt chan struct{}

	// mu orders changes of view with the making and closing of clients.
	mu sync.Mutex

	rngMu sync.Mutex
	rng   *rand.Rand
}

var (
	_ ledger.Bookies = (*Fleet)(nil)
	_ ledger.Groups  = (*Fleet)(nil)
)

// New returns a fleet that knows only the local bookie until the roster loads.
func New(opts Options) *Fleet {
	opts.LostAfter = cmp.Or(max(opts.LostAfter, 0), DefaultLostAfter)
	opts.Logger = cmp.Or(opts.Logger, slog.New(slog.DiscardHandler))
	f := &Fleet{
		opts:  opts,
		epoch: time.Now(),
		doubt: make(chan struct{}, 1),
		rng:   rand.New(rand.NewPCG(cmp.Or(opts.Seed, rand.Uint64()), 0)),
	}
	f.ctx, f.stop = context.WithCancel(context.Background())
	f.view.Store(&view{changed: make(chan struct{})})
	f.tasks.Go(f.follow)
	f.tasks.Go(f.catchUp)
	return f
}

// Close closes every client, which fails the requests under way.
func (f *Fleet) Close() {
	f.stop()
	f.tasks.Wait()
	var clients []*bookienet.Client
	f.mu.Lock()
	for _, m := range f.view.Load().members {
		if client := m.peer.client.Swap(nil); client != nil {
			clients = append(clients, client)
		}
	}
	f.mu.Unlock()
	for _, client := range clients {
		client.Close()
	}
}

// Place implements ledger.Bookies.
func (f *Fleet) Place(q ledger.Quorums, reserve bool) ([]bookiewire.BookieID, error) {
	return f.PlaceIn(ledger.Affinity{}, q, reserve)
}

// PlaceIn implements ledger.Groups.
func (f *Fleet) PlaceIn(a ledger.Affinity, q ledger.Quorums, reserve bool) ([]bookiewire.BookieID, error) {
	return choose(f, f.scope(a), func(bookies []placement.Bookie) ([]bookiewire.BookieID, error) {
		return placement.Place(f.rng, bookies, q, reserve)
	})
}

// Replace implements ledger.Bookies.
func (f *Fleet) Replace(v ledger.Vacancy) (bookiewire.BookieID, error) {
	return choose(f, f.scope(v.Affinity), func(bookies []placement.Bookie) (bookiewire.BookieID, error) {
		return placement.Replace(f.rng, bookies, v)
	})
}

// Outside implements ledger.Groups.
func (f *Fleet) Outside(a ledger.Affinity, id bookiewire.BookieID) bool {
	m := f.view.Load().byID[id]
	if m == nil || m.Group == roster.UnknownGroup {
		return false
	}
	admitted, _ := f.scope(a).Admits(m.Group)
	return !admitted
}

func (f *Fleet) scope(a ledger.Affinity) placement.Scope {
	return placement.Scope{Affinity: cmp.Or(a, f.opts.Affinity), Strict: f.opts.StrictAffinity}
}

func choose[T any](f *Fleet, scope placement.Scope, from func([]placement.Bookie) (T, error)) (choice T, err error) {
	v := f.view.Load()
	if !v.loaded() {
		return choice, errNotLoaded
	}
	bookies := make([]placement.Bookie, len(v.members))
	for i, m := range v.members {
		bookies[i] = f.describe(m)
	}
	bookies = scope.Narrow(bookies)
	for i := range bookies {
		if bookies[i].Group == roster.UnknownGroup {
			bookies[i].Secondary = true // It may share a rack with any other.
		}
	}
	f.rngMu.Lock()
	defer f.rngMu.Unlock()
	if choice, err = from(bookies); errors.Is(err, bookiewire.ErrUnavailable) {
		f.doubtRoster()
	}
	return choice, scope.Explain(err)
}

func (f *Fleet) describe(m *member) placement.Bookie {
	b := placement.Bookie{
		ID: m.ID, Rack: strings.Trim(m.Rack, "/"), Group: m.Group,
		Suspect: f.suspected(m.peer), Draining: m.Standing == roster.Draining, Full: m.Full,
		FreeBytes: m.FreeBytes, WriteBytesPerSecond: m.WriteBytesPerSecond, LimboBelow: m.LimboBelow,
	}
	if f.isLocal(m.ID) && f.opts.LocalFull != nil {
		b.Full = f.opts.LocalFull()
	}
	switch {
	case m.condition == ledger.Retired:
		b.Presence = placement.Retired
	case m.Live:
		b.Presence = placement.Live
	// When the store returns from an outage, every lease may expire at once. A
	// bookie that is merely without one must not stop new ledgers.
	case !b.Suspect && m.seemsUp():
		b.Presence = placement.Lapsed
	case m.condition == ledger.Lost:
		b.Presence = placement.Lost
	default:
		b.Presence = placement.Down
	}
	return b
}

// Bookie implements ledger.Bookies. Ask again for each request, since the client
// of a retired bookie is closed.
func (f *Fleet) Bookie(id bookiewire.BookieID) (bookiewire.Bookie, error) {
	m := f.view.Load().byID[id]
	switch {
	case m != nil && m.unreachable != nil:
		return nil, m.unreachable
	case f.isLocal(id):
		return f.opts.Local, nil
	case m == nil:
		f.doubtRoster()
		return nil, unknownBookie(id)
	}
	if client := m.peer.client.Load(); client != nil {
		return client, nil
	}
	return f.connect(id)
}

func unknownBookie(id bookiewire.BookieID) error {
	return fmt.Errorf("%w: this node knows of no bookie %q, which may have just registered; try again", bookiewire.ErrUnavailable, id)
}

// Condition implements ledger.Bookies. A draining bookie stays Leaving while it
// is suspected, so that suspicion never changes what Departing says.
func (f *Fleet) Condition(id bookiewire.BookieID) ledger.Condition {
	switch m := f.view.Load().byID[id]; {
	case m == nil && f.isLocal(id):
		return ledger.Healthy
	case m == nil:
		return ledger.Down
	case m.condition == ledger.Healthy && f.suspected(m.peer):
		return ledger.Suspect
	default:
		return m.condition
	}
}

// Suspect implements ledger.Bookies. Suspicion ends after 5 s, or when the
// bookie restarts.
func (f *Fleet) Suspect(id bookiewire.BookieID) {
	if m := f.view.Load().byID[id]; m != nil {
		m.peer.suspectUntil.Store(int64(time.Since(f.epoch) + suspicion))
	}
}

// suspected reads the clock only while there is a suspicion to time.
func (f *Fleet) suspected(p *peer) bool {
	until := p.suspectUntil.Load()
	if until == 0 {
		return false
	}
	return int64(time.Since(f.epoch)) < until || !p.suspectUntil.CompareAndSwap(until, 0)
}

// Changed implements ledger.Bookies. It also tells of a change of standing,
// group, incarnation, fullness, limbo or damage, but not of space or load.
func (f *Fleet) Changed() <-chan struct{} { return f.view.Load().changed }

// IDFloor implements ledger.Bookies.
func (f *Fleet) IDFloor() int64 { return f.view.Load().idFloor }

func (f *Fleet) isLocal(id bookiewire.BookieID) bool {
	return f.opts.Local != nil && id == f.opts.LocalID
}
