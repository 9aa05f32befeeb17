package repair

import (
	"bytes"
	"context"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"geminga/internal/base/loop"
	"geminga/internal/base/memnet"
	"geminga/internal/base/meta"
	"geminga/internal/base/meta/memstore"
	"geminga/internal/base/vfs/memfs"
	"geminga/internal/base/wire/bookiewire"
	"geminga/internal/storage/bookie"
	"geminga/internal/storage/bookie/index"
	"geminga/internal/storage/bookienet"
	"geminga/internal/storage/fleet"
	"geminga/internal/storage/ledger"
	"geminga/internal/storage/objstore"
	"geminga/internal/storage/roster"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// rig is a storage cluster of real parts, on disks, a network and a store in memory.
type rig struct {
	t       *testing.T
	ctx     context.Context
	store   *memstore.Store
	objects *objstore.Memory
	network memnet.Network
	cluster string
	opts    Options
	nodes   []*node
	// broker is a process with no bookie.
	broker  *process
	monitor *Monitor
}

// process is what every node has.
type process struct {
	roster  *roster.Roster
	fleet   *fleet.Fleet
	ledgers *ledger.Client
}

type node struct {
	name   string
	disk   *memfs.Disk
	index  *index.Memory
	bookie *bookie.Bookie
	stop   func() // Nil if it is not running.
	store  *severable
}

// severable is a store that a killed process can no longer tidy up in.
type severable struct {
	meta.Backend
	severed atomic.Bool
}

func (s *severable) Revoke(ctx context.Context, lease meta.LeaseID) error {
	if s.severed.Load() {
		return meta.ErrUnavailable
	}
	return s.Backend.Revoke(ctx, lease)
}

func inCluster(t *testing.T, bookies int, opts Options, test func(*testing.T, *rig)) {
	synctest.Test(t, func(t *testing.T) {
		r := &rig{t: t, ctx: t.Context(), store: memstore.New(), objects: objstore.NewMemory("s3://tier", 1), opts: opts}
		id, err := meta.EnsureCluster(r.ctx, r.store)
		must(t, err)
		r.cluster = id.String()
		r.broker = r.newProcess(nil)
		r.monitor = NewMonitor(r.store, r.broker.roster, r.broker.fleet, r.broker.ledgers, quorums(3, 3, 2))
		defer func() {
			for _, n := range r.nodes {
				r.kill(n)
			}
			r.broker.close()
		}()
		for range bookies {
			r.add()
		}
		test(t, r)
	})
}

func (r *rig) newProcess(local *bookie.Bookie) *process {
	p := &process{roster: roster.Open(r.store, nil)}
	opts := fleet.Options{Roster: p.roster, ClusterID: r.cluster, Dial: r.network.Dial, Seed: 1}
	if local != nil {
		opts.LocalID, opts.Local, opts.LocalFull = local.ID(), local, local.Full
	}
	p.fleet = fleet.New(opts)
	must(r.t, p.fleet.Wait(r.ctx))
	p.ledgers = ledger.NewClient(r.store, p.fleet, ledger.Options{
		Logger: r.opts.withDefaults().Logger, OpenStore: func(string) (objstore.Store, error) { return r.objects, nil },
	})
	return p
}

func (p *process) close() {
	p.ledgers.Close()
	p.fleet.Close()
	p.roster.Close()
}

func (r *rig) add() *node {
	n := &node{name: fmt.Sprint("node", len(r.nodes))}
	r.nodes = append(r.nodes, n)
	r.wipe(n)
	r.start(n)
	return n
}

func (r *rig) wipe(n *node) {
	r.kill(n)
	n.disk, n.index = memfs.New(), index.NewMemory()
}

func (r *rig) start(n *node) {
	known, _, err := roster.Lookup(r.ctx, r.store, n.name)
	must(r.t, err)
	var announcer atomic.Pointer[roster.Announcer]
	b, err := bookie.Open(bookie.Options{
		JournalDirs: []string{"/journal"}, LedgerDirs: []string{"/ledgers"}, ClusterID: r.cluster, Cookie: known.Cookie, Rejoin: true,
		FS: n.disk.FS(), OpenIndex: n.index.Open, OnChange: func() { announcer.Load().Poke() },
		LedgerIDBound:   func() (int64, error) { return ledger.IDBound(r.ctx, r.store) },
		JournalFileSize: 256 << 10, EntryLogSize: 256 << 10, ScrubInterval: time.Hour,
	})
	must(r.t, err)
	n.bookie, n.store = b, &severable{Backend: r.store}
	reg := roster.Registration{Name: n.name, ID: b.ID(), Cookie: b.Cookie(), Address: n.name + ":3181"}
	must(r.t, roster.Register(r.ctx, r.store, reg))
	server, listener := bookienet.NewServer(bookienet.ServerOptions{ClusterID: r.cluster, ID: b.ID(), Bookie: b}), r.network.Listen(reg.Address)
	go server.Serve(listener)
	a, err := roster.Announce(r.ctx, n.store, reg, func() roster.Figures {
		s := b.Stats()
		return roster.Figures{Full: s.DiskFull, FreeBytes: s.FreeBytes, TotalBytes: s.TotalBytes, LimboBelow: s.LimboBelow, Damage: s.Damage}
	}, nil)
	must(r.t, err)
	announcer.Store(a)

	p, opts := r.newProcess(b), r.opts
	opts.Store, opts.Ledgers, opts.Fleet, opts.Roster = n.store, p.ledgers, p.fleet, p.roster
	opts.Node, opts.Local, opts.ClusterID = n.name, b, r.cluster
	service := Start(opts)
	n.stop = func() {
		_ = listener.Close()
		server.Close()
		service.Close()
		p.close()
		_ = a.Close(r.ctx)
		_ = b.Close() // It can only complain about the disk.
	}
	synctest.Wait()
}

func (r *rig) kill(n *node) {
	if n.stop != nil {
		n.store.severed.Store(true)
		n.disk.PowerLoss(nil)
		n.stop()
		n.stop = nil
	}
}

func (r *rig) status() Status {
	r.t.Helper()
	s, err := r.monitor.Status(r.ctx)
	must(r.t, err)
	return s
}

// await returns how long it took for the status to pass a test.
func (r *rig) await(what string, test func(Status) bool) time.Duration {
	r.t.Helper()
	start := time.Now()
	for !test(r.status()) {
		if time.Since(start) > 5*time.Minute {
			r.t.Fatalf("gave up waiting until %s: %+v", what, r.status())
		}
		time.Sleep(250 * time.Millisecond)
	}
	return time.Since(start)
}

func (r *rig) awaitRepair() time.Duration {
	r.t.Helper()
	return r.await("all is repaired", func(s Status) bool { return s.UnderReplicatedLedgers == 0 })
}

// log is a ledger and its writer.
type log struct {
	*ledger.Ledger
	rig     *rig
	loop    loop.Loop
	writer  *ledger.Writer
	entries int64
	// last and done belong to the append under way.
	last int64
	done chan error
}

func payload(id, entry int64) []byte {
	return bytes.Repeat(fmt.Appendf(nil, "%04d:%04d ", id%10000, entry), 100)
}

func (r *rig) create(q ledger.Quorums) *log { return r.createFor("test", q) }

func (r *rig) createFor(owner string, q ledger.Quorums) *log {
	r.t.Helper()
	l, err := r.broker.ledgers.Create(r.ctx, ledger.CreateRequest{Quorums: q, Owner: owner})
	must(r.t, err)
	g := &log{Ledger: l, rig: r, done: make(chan error, 1)}
	g.loop.Post(func() { g.writer = l.Writer(r.ctx, &g.loop, g) })
	return g
}

// fill makes ledgers of 0, 10, 20… entries, and closes every other one.
func (r *rig) fill(q ledger.Quorums, n int) (logs []*log) {
	r.t.Helper()
	for i := range n {
		g := r.create(q)
		if must(r.t, g.append(10*(i/2))); i%2 == 0 {
			g.close()
		}
		logs = append(logs, g)
	}
	return logs
}

func (g *log) Failed(err error) { g.done <- err }

func (g *log) Confirmed(through int64) {
	if through == g.last {
		g.done <- nil
	}
}

func (g *log) append(n int) error {
	if n == 0 {
		return nil
	}
	var payloads [][]byte
	for i := range int64(n) {
		payloads = append(payloads, payload(g.ID(), g.entries+i))
	}
	last := g.entries + int64(n) - 1
	g.loop.Post(func() {
		g.last = last
		g.writer.Append(payloads)
	})
	err := <-g.done
	if err == nil {
		g.entries = last + 1
	}
	return err
}

// abandon stops the writer, as if its process had died.
func (g *log) abandon() ledger.End {
	end := make(chan ledger.End)
	g.loop.Post(func() { end <- g.writer.Seal() })
	return <-end
}

func (g *log) close() { must(g.rig.t, g.Close(g.rig.ctx, g.abandon())) }

func (r *rig) checkReadable(logs []*log) {
	r.t.Helper()
	for _, g := range logs {
		for next := int64(0); next < g.entries; {
			entries, err := g.Read(r.ctx, next, g.entries-1, 1<<20)
			must(r.t, err)
			for _, e := range entries {
				if e.ID != next || !bytes.Equal(e.Payload, payload(g.ID(), next)) {
					r.t.Fatalf("ledger %d: got entry %d in place of %d", g.ID(), e.ID, next)
				}
				next++
			}
		}
	}
}

// checkCopies reads each running bookie for itself.
func (r *rig) checkCopies(logs []*log, want int) {
	r.t.Helper()
	for _, g := range logs {
		for entry := range g.entries {
			copies := 0
			for _, n := range r.nodes {
				if _, err := n.bookie.Read(r.ctx, bookiewire.Read{Ledger: g.ID(), First: entry, Last: entry}); err == nil {
					copies++
				}
			}
			if copies < want {
				r.t.Fatalf("ledger %d, entry %d has %d copies, and should have %d", g.ID(), entry, copies, want)
			}
		}
	}
}

func (r *rig) held(n *node) []int64 {
	r.t.Helper()
	ids, err := n.bookie.Ledgers(r.ctx)
	must(r.t, err)
	return ids
}

// spoil flips a bit in the middle of a node's first entry log.
func (r *rig) spoil(n *node) {
	r.t.Helper()
	names, err := n.disk.FS().List("/ledgers")
	must(r.t, err)
	i := slices.IndexFunc(names, func(name string) bool { return strings.HasSuffix(name, ".log") })
	must(r.t, n.disk.FlipBit("/ledgers/"+names[i], 8*10_000))
}
