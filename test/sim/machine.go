package sim

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"geminga/internal/app/node"
	"geminga/internal/base/vfs/memfs"
	"geminga/internal/cluster/balance"
	"geminga/internal/storage/bookie/index"
	"geminga/test/history"
)

const (
	dataDir    = "/data"
	pulsarPort = 6650
	kafkaPort  = 9092
	httpPort   = 8080
	bookiePort = 3181
	// restartDelay is how long a supervisor takes to notice an exit.
	restartDelay = 300 * time.Millisecond
	// stopTimeout is how long it lets a node take to stop.
	stopTimeout = 30 * time.Second
)

// machine runs one node, and starts it again whenever it has ended.
type machine struct {
	nodePlan
	cluster *cluster
	host    *host

	slowDisk, diskErrors hazard
	diskTrap, commitTrap trap
	objectTrap           trap
	deafUntil            atomic.Int64 // Before this time, it hears no reply from the metadata store.
	clockError           atomic.Int64
	load                 atomic.Int64 // Its share of the CPU, in percent.
	leaving              atomic.Bool  // Its bookie may be being decommissioned.

	mu      sync.Mutex
	rng     *rand.Rand
	disk    *memfs.Disk
	index   *index.Memory
	current *process // Nil between two.
	holds   int      // While above 0, none is started.
	// excuses counts the present faults that entitle the node to stop.
	excuses int
	// lostDirectory says that it has lost one since its bookie last served, and
	// unregistered that it has lost several, and so may have become a new bookie.
	lostDirectory, unregistered bool
}

// process is one run of a node.
type process struct {
	machine *machine
	sockets *endpoint
	ctx     context.Context // Ends with the process.
	kill    context.CancelFunc
	asked   context.Context // Ends when it is told to stop, too.
	ask     context.CancelFunc
	ready   atomic.Bool
	excused atomic.Bool
}

func newMachine(c *cluster, plan nodePlan, ip net.IP, rng *rand.Rand) *machine {
	m := &machine{nodePlan: plan, cluster: c, host: &host{ip: ip}, rng: rng}
	m.replaceDisk()
	return m
}

func (m *machine) address(port int) string { return fmt.Sprintf("%s:%d", m.host.ip, port) }

func (m *machine) locked(do func()) {
	m.mu.Lock()
	defer m.mu.Unlock()
	do()
}

func (m *machine) process() (p *process) {
	m.locked(func() { p = m.current })
	return p
}

func (m *machine) replaceDisk() {
	m.disk, m.index = memfs.New(), index.NewMemory()
	m.disk.SetFault(m.beforeDiskOp)
}

func (m *machine) beforeDiskOp(op memfs.Op, _ string) error {
	p := m.process()
	if p == nil {
		return nil
	}
	if op == memfs.OpSync || op == memfs.OpSyncDir {
		sleep(p.ctx, m.syncTime)
	}
	if delay := m.slowDisk.delay(); delay > 0 {
		sleep(p.ctx, delay)
	}
	p.sockets.thaw()
	if op != memfs.OpRead && op != memfs.OpOpen {
		m.diskTrap.step()
	}
	if m.diskErrors.strikes() {
		return syscall.EIO
	}
	return nil
}

// supervise keeps the node running until ctx ends, and then stops it.
func (m *machine) supervise(ctx context.Context) {
	var runs sync.WaitGroup
	defer runs.Wait()
	for {
		if p, opts := m.launch(ctx); p != nil {
			runs.Go(func() { p.run(opts) })
			<-p.ctx.Done()
		}
		if !sleep(ctx, restartDelay) {
			return
		}
	}
}

func (m *machine) launch(ctx context.Context) (*process, node.Options) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.holds > 0 {
		return nil, node.Options{}
	}
	c := m.cluster
	p := &process{machine: m, sockets: &endpoint{network: c.network, host: m.host}}
	p.ctx, p.kill = context.WithCancel(context.Background())
	p.asked, p.ask = context.WithCancel(ctx)
	p.excused.Store(m.excuses > 0)
	m.current = p
	c.network.change(func() { m.host.dark = false })

	opts := node.Options{
		Settings: c.plan.settings, Version: "simulated",
		Logger:  slog.New(nodeLog{c.log.With("node", m.name).Handler(), p}),
		OnFatal: func(err error) { go p.fail(err) },
		FS:      m.disk.FS(), OpenIndex: p.openIndex, Metadata: metaLink{p, c.store},
		Machine: node.Machine{
			Listen: p.sockets.listen, Dial: p.sockets.dialer(c.hosts(c.machines...)),
			Usage:      func() balance.Usage { return balance.Usage{CPU: float64(m.load.Load()) / 100, Cores: 4} },
			ClockError: func() time.Duration { return time.Duration(m.clockError.Load()) },
			Intercept:  c.witness.watch(p),
			OpenStore:  p.openStore,
		},
	}
	opts.Settings.BindAddress, opts.Settings.AdvertisedAddress, opts.Settings.Rack = m.host.ip.String(), m.host.ip.String(), m.rack
	if m.roles != node.AllRoles {
		opts.Cluster, opts.Settings.MetadataURL = &node.ClusterOptions{Roles: m.roles, Name: m.name}, "etcd://10.0.2.1:2379"
	}
	if m.roles.Has(node.Bookie) {
		opts.DataDir = dataDir
	}
	return p, opts
}

func (p *process) openIndex(dir string) (x index.Index, err error) {
	p.machine.locked(func() {
		if err = p.ctx.Err(); err == nil {
			x, err = p.machine.index.Open(dir)
		}
	})
	return x, err
}

// run also closes a node that was killed, and so can touch nothing, since its
// goroutines would otherwise be left.
func (p *process) run(opts node.Options) {
	n, err := node.Open(p.asked, opts)
	if err != nil {
		p.fail(err)
		return
	}
	if err := n.Start(p.asked); err != nil && p.asked.Err() == nil {
		p.fail(err)
	}
	p.ready.Store(p.asked.Err() == nil)
	p.machine.locked(func() { p.machine.lostDirectory = p.machine.lostDirectory && p.asked.Err() != nil })
	<-p.asked.Done()
	p.ready.Store(false)
	ctx, cancel := context.WithTimeout(p.ctx, stopTimeout)
	defer cancel()
	if err = errors.Join(n.Close(ctx), ctx.Err()); err != nil {
		opts.Logger.Warn("stopped with an error", "error", err)
	}
	if c := p.machine.cluster; c.ending.Load() && p.ctx.Err() == nil {
		sleep(p.ctx, dialTimeout+time.Second)
		if left := p.sockets.end(false); err != nil || left > 0 {
			c.history.Violate(history.Misbehaved, "%s stopped with %d sockets open, and the error %v", p.machine.name, left, err)
		}
	}
	p.machine.locked(func() { p.end(nil) })
}

func (p *process) fail(err error) {
	m := p.machine
	m.locked(func() {
		if p.ctx.Err() != nil {
			return
		}
		m.cluster.log.Warn("the node exits", "node", m.name, "cause", err)
		p.end(nil)
		switch {
		case m.unregistered && strings.Contains(err.Error(), "has no COOKIE file"):
			// A new bookie that loses one before it has registered looks like another node's disk.
			m.replaceDisk()
		case !p.excused.Load() && !errors.Is(err, context.Canceled):
			m.cluster.history.Violate(history.Misbehaved, "%s stopped for no fault of its disk: %v", m.name, err)
		}
	})
}

// end is called under the machine's lock. With powerLoss, the disk forgets what
// that source chooses of the writes that were not synced.
func (p *process) end(powerLoss *rand.Rand) {
	m := p.machine
	if m.current != p {
		return
	}
	m.current = nil
	p.kill()
	p.ask()
	p.sockets.end(powerLoss != nil)
	m.disk.Kill()
	_, _ = m.index.Open("") // It cannot fail, and ends the handle that the process has.
}

// crash ends the node's process, and keeps it down until restart is called.
func (m *machine) crash(powerLoss bool) (restart func()) {
	m.mu.Lock()
	defer m.mu.Unlock()
	var fate *rand.Rand
	if powerLoss {
		fate = m.rng
	}
	if m.current != nil {
		m.current.end(fate)
	}
	if powerLoss {
		m.cluster.network.change(func() { m.host.dark = true })
		if oneIn(fate, 3) {
			fate = nil // All of them.
		}
		m.disk.PowerLoss(fate)
	}
	m.holds++
	return func() { m.locked(func() { m.holds-- }) }
}

// stop is crash with time to close.
func (m *machine) stop() (restart func()) {
	m.locked(func() { m.holds++ })
	if p := m.process(); p != nil {
		p.ask()
		<-p.ctx.Done()
	}
	return func() { m.locked(func() { m.holds-- }) }
}

func (m *machine) pause() (resume func()) {
	n := m.cluster.network
	n.change(func() { m.host.pauses++ })
	return func() { n.change(func() { m.host.pauses-- }) }
}

// excuse lets the node stop by itself, in any run that has begun before end is called.
func (m *machine) excuse() (end func()) {
	m.locked(func() {
		if m.excuses++; m.current != nil {
			m.current.excused.Store(true)
		}
	})
	return func() { m.locked(func() { m.excuses-- }) }
}
