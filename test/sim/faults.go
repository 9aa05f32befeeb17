package sim

import (
	"fmt"
	"math/rand/v2"
	"path"
	"slices"
	"strings"
	"time"

	"geminga/internal/app/node"
	"geminga/internal/storage/bookie/index"
)

// eventKind is a kind of fault or operation.
type eventKind struct {
	name string
	// needs, if set, says whether the kind makes sense in a plan.
	needs func(dice) bool
	plan  func(dice) action
}

// dice chooses the particulars of an event.
type dice struct {
	*rand.Rand
	plan    *Plan
	victims []int
	label   string // Unique in the plan.
}

func clustered(d dice) bool { return len(d.plan.nodes) > 1 }
func hasVictim(d dice) bool { return len(d.victims) > 0 }

// on makes an action of something that befalls one of some nodes.
func (d dice) on(nodes []int, detail string, begin func(operator, *machine) (end func())) action {
	i := pick(d.Rand, nodes...)
	return action{d.plan.nodes[i].name + " " + detail, func(o operator) func() { return begin(o, o.machines[i]) }}
}

func (d dice) anyNode() []int { return d.plan.having(node.Broker | node.Bookie) }
func (d dice) brokers() []int { return d.plan.having(node.Broker) }
func (d dice) bookies() []int { return d.plan.having(node.Bookie) }

func all(ends ...func()) func() {
	return func() {
		for _, end := range ends {
			end()
		}
	}
}

func crashAll(powerLoss bool) func(dice) action {
	return func(dice) action {
		return action{"", func(o operator) func() {
			var restarts []func()
			for _, m := range o.machines {
				restarts = append(restarts, m.crash(powerLoss))
			}
			return all(restarts...)
		}}
	}
}

// crashAt ends a node at the moment that a trap of its springs.
func crashAt(nodes func(dice) []int, which func(*machine) *trap, most int) func(dice) action {
	return func(d dice) action {
		steps, powerLoss := 1+d.IntN(most), oneIn(d.Rand, 2)
		return d.on(nodes(d), fmt.Sprintf("number %d, power loss %t", steps, powerLoss), func(o operator, m *machine) func() {
			which(m).set(steps, func() {
				o.log.Info("a trap springs", "node", m.name)
				m.crash(powerLoss)()
			})
			return func() { which(m).set(0, nil) }
		})
	}
}

func loseMetadataReplies(d dice) action {
	r := risk{odds: pick(d.Rand, 2, 3, 10)}
	return action{r.String(), func(o operator) func() { return o.lostReplies.arm(r.from(o)) }}
}

func cut(a, b []*host, port int) []*rule {
	return []*rule{{from: a, to: b, port: port, cut: true}, {from: b, to: a, port: port, cut: true}}
}

// split returns two random sets of the nodes, the metadata store and the clients.
func (d dice) split() (detail string, sides func(*cluster) (a, b []*host)) {
	names := []string{"metadata", "clients"}
	for _, n := range d.plan.nodes {
		names = append(names, n.name)
	}
	order := d.Perm(len(names))
	left := 1 + d.IntN(len(names)/2)
	right := left + 1 + d.IntN(len(names)-left)
	var a, b []string
	for place, i := range order[:right] {
		if place < left {
			a = append(a, names[i])
		} else {
			b = append(b, names[i])
		}
	}
	return strings.Join(a, ",") + " | " + strings.Join(b, ","), func(c *cluster) (a, b []*host) {
		var hosts []*host
		for _, i := range order[:right] {
			hosts = append(hosts, c.allHosts()[i])
		}
		return hosts[:left], hosts[left:]
	}
}

var faults = []eventKind{
	{"kill", nil, func(d dice) action {
		return d.on(d.anyNode(), "", func(_ operator, m *machine) func() { return m.crash(false) })
	}},
	{"power loss", nil, func(d dice) action {
		return d.on(d.anyNode(), "", func(_ operator, m *machine) func() { return m.crash(true) })
	}},
	{"kill all", nil, crashAll(false)},
	{"power loss on all", nil, crashAll(true)},
	{"crash at a disk write", nil, crashAt(dice.bookies, func(m *machine) *trap { return &m.diskTrap }, 40)},
	{"crash at a metadata write", nil, crashAt(dice.brokers, func(m *machine) *trap { return &m.commitTrap }, 6)},
	{"pause", nil, func(d dice) action {
		return d.on(d.anyNode(), "", func(_ operator, m *machine) func() { return m.pause() })
	}},
	{"clock jump", nil, func(d dice) action {
		by := pick(d.Rand, time.Second, time.Hour, 400*24*time.Hour) * pick[time.Duration](d.Rand, 1, -1)
		d.plan.leaps = d.plan.leaps || by.Abs() > time.Hour
		return d.on(d.brokers(), by.String(), func(_ operator, m *machine) func() {
			m.clockError.Add(int64(by))
			return func() { m.clockError.Add(-int64(by)) }
		})
	}},

	{"partition", nil, func(d dice) action {
		detail, sides := d.split()
		return action{detail, func(o operator) func() {
			a, b := sides(o.cluster)
			return o.network.impose(cut(a, b, 0)...)
		}}
	}},
	{"one-way partition", nil, func(d dice) action {
		detail, sides := d.split()
		way := d.IntN(2)
		return action{fmt.Sprint(detail, []string{", rightwards", ", leftwards"}[way]), func(o operator) func() {
			a, b := sides(o.cluster)
			return o.network.impose(cut(a, b, 0)[way])
		}}
	}},
	{"isolate", clustered, func(d dice) action {
		return d.on(d.anyNode(), "", func(o operator, m *machine) func() { return o.network.impose(cut(o.hosts(m), o.allHosts(), 0)...) })
	}},
	// It keeps its clients and its bookies, and so writes on while another takes over.
	{"depose", clustered, func(d dice) action {
		late := risk{odds: pick(d.Rand, 2, 3, 1000), longest: pick(d.Rand, 400*time.Millisecond, 1500*time.Millisecond)}
		return d.on(d.brokers(), "", func(o operator, m *machine) func() {
			late.rng = fork(o.rng)
			end := o.network.impose(append(cut(o.hosts(m), []*host{o.metaHost}, 0), cut(o.hosts(m), o.hosts(o.brokers...), httpPort)...)...)
			sleep(o.ctx, 4*time.Second) // Its lease is about to end.
			end = all(end, o.witness.lateness.arm(late))
			sleep(o.ctx, 4*time.Second)
			return end
		})
	}},
	{"stalled packets", nil, func(d dice) action {
		r := rule{stall: pick(d.Rand, 50*time.Millisecond, time.Second, 4*time.Second), stallOdds: pick(d.Rand, 2, 10, 50)}
		return action{fmt.Sprintf("1 in %d, up to %s", r.stallOdds, r.stall), func(o operator) func() {
			r.from, r.to = o.allHosts(), o.allHosts()
			return o.network.impose(&r)
		}}
	}},
	{"reset connections", nil, func(d dice) action {
		return d.on(d.anyNode(), "", func(_ operator, m *machine) func() {
			if p := m.process(); p != nil {
				p.sockets.resetAll()
			}
			return nil
		})
	}},
	{"late bookie requests", nil, func(d dice) action {
		r := risk{odds: pick(d.Rand, 2, 3, 10), longest: pick(d.Rand, 30*time.Millisecond, time.Second, 4*time.Second, 4*time.Second)}
		return action{r.String(), func(o operator) func() { return o.witness.lateness.arm(r.from(o)) }}
	}},

	{"metadata outage", nil, func(dice) action {
		return action{"", func(o operator) func() { return o.network.impose(cut([]*host{o.metaHost}, o.allHosts(), 0)...) }}
	}},
	{"slow metadata", nil, func(d dice) action {
		stall, odds := pick(d.Rand, 300*time.Millisecond, 2*time.Second, 9*time.Second), pick(d.Rand, 1, 4)
		return action{risk{odds: odds, longest: stall}.String(), func(o operator) func() {
			store := []*host{o.metaHost}
			return o.network.impose(&rule{from: o.allHosts(), to: store, stall: stall, stallOdds: odds}, &rule{from: store, to: o.allHosts(), stall: stall, stallOdds: odds})
		}}
	}},
	{"lost metadata replies", nil, loseMetadataReplies},
	{"expire leases", nil, func(dice) action {
		return action{"", func(o operator) func() { o.store.ExpireLeases(); return nil }}
	}},
	{"compact watches", nil, func(dice) action {
		return action{"", func(o operator) func() {
			o.store.HoldWatches(true)
			return func() { o.store.Compact(); o.store.HoldWatches(false) }
		}}
	}},

	{"slow disk", nil, func(d dice) action {
		r := risk{odds: pick(d.Rand, 1, 5), longest: pick(d.Rand, 100*time.Millisecond, 5*time.Second)}
		return d.on(d.bookies(), r.String(), func(o operator, m *machine) func() { return m.slowDisk.arm(r.from(o)) })
	}},
	{"disk errors", nil, func(d dice) action {
		r := risk{odds: pick(d.Rand, 3, 30)}
		return d.on(d.bookies(), r.String(), func(o operator, m *machine) func() { return all(m.excuse(), m.diskErrors.arm(r.from(o))) })
	}},
	{"full disk", nil, func(d dice) action {
		free := pick[int64](d.Rand, 0, 20<<10, 200<<10)
		return d.on(d.bookies(), fmt.Sprintf("with %d bytes free", free), func(_ operator, m *machine) func() {
			end := m.excuse()
			m.locked(func() {
				space, _ := m.disk.FS().Space(dataDir) // Nothing is used of a disk that has no directory.
				m.disk.SetCapacity(space.Used + free)
			})
			return func() { m.locked(func() { m.disk.SetCapacity(1 << 40) }); end() }
		})
	}},
	{"lose the index", nil, func(d dice) action {
		return d.on(d.bookies(), "", whileDown(func(_ operator, m *machine) { m.index = index.NewMemory() }))
	}},
	{"wipe", hasVictim, func(d dice) action {
		return d.on(d.victims, "", whileDown(func(_ operator, m *machine) { m.replaceDisk() }))
	}},
	{"lose a directory", hasVictim, func(d dice) action {
		dir := pick(d.Rand, slices.Concat(d.plan.settings.JournalDirs, d.plan.settings.LedgerDirs)...)
		return d.on(d.victims, dir, whileDown(func(_ operator, m *machine) {
			m.lostDirectory, m.unregistered = true, m.lostDirectory
			fs := m.disk.FS()
			for _, file := range files(fs, dir) {
				_ = fs.Remove(file) // With no process, nothing is made to fail.
			}
			_ = fs.SyncDir(path.Join(dataDir, dir))
			if dir == "ledgers" {
				m.index = index.NewMemory()
			}
		}))
	}},
	{"flip bits", hasVictim, func(d dice) action {
		count := pick(d.Rand, 1, 1, 8)
		return d.on(d.victims, fmt.Sprint(count), func(o operator, m *machine) func() {
			m.tamper(func() { flipBits(o, m, count) })
			return nil
		})
	}},
}

func (r risk) from(o operator) risk {
	r.rng = fork(o.rng)
	return r
}

func (r risk) String() string {
	if r.longest == 0 {
		return fmt.Sprintf("1 in %d", r.odds)
	}
	return fmt.Sprintf("1 in %d, up to %s", r.odds, r.longest)
}
