package sim

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"geminga/internal/app/node"
	"geminga/internal/base/config"
	pb "geminga/internal/base/wire/pulsarwire/pulsarpb"
	"geminga/internal/storage/ledger"
)

// Plan is all that a seed decides before its run.
type Plan struct {
	seed     uint64
	nodes    []nodePlan
	settings config.Settings
	// quorums are those in use. The first is the default.
	quorums []ledger.Quorums
	latency time.Duration
	bundles int
	topics  []topicPlan
	// A producer sends up to burst entries, and then waits for up to pace.
	burst  int
	pace   time.Duration
	storms []storm
	// coldEnd cuts the power of all nodes before the late subscriptions read.
	coldEnd bool
	// leaps says that a clock jumps by more than the time for which an idempotent producer is remembered.
	leaps bool
}

type nodePlan struct {
	name     string
	roles    node.Roles // All of them for standalone.
	rack     string
	syncTime time.Duration
}

type topicPlan struct {
	name                            string
	partitions                      int
	policy                          ledger.Quorums // Zero for none.
	producersEach                   int
	deduplicated, compacted, delays bool
	subscriptions                   []subscriptionPlan
	kafka                           kafkaPlan
}

type subscriptionPlan struct {
	name      string
	kind      pb.CommandSubscribe_SubType
	consumers int
	queueSize int
	// receiptOdds is how few acknowledgements ask for a receipt: one in so many.
	receiptOdds                          int
	cumulative, reader, compacted, seeks bool
	// late is consumed only at the end, so it finds what was lost after the others had read it.
	late bool
}

// storm is a stretch of faults, after which the cluster must come right.
type storm struct {
	length time.Duration
	events []event // In order of time.
}

// event is a fault or an operation.
type event struct {
	at, lasts time.Duration
	kind      string
	action
}

// action begins something, and may return what ends it.
type action struct {
	detail string
	begin  func(operator) (end func())
}

func (e event) String() string { return strings.TrimSpace(e.kind + " " + e.detail) }

// NewPlan is a pure function of the seed.
func NewPlan(seed uint64) *Plan {
	rng := rand.New(rand.NewPCG(seed, 0x67656d696e6761))
	p := &Plan{
		seed: seed, latency: pick(rng, 50*time.Microsecond, 500*time.Microsecond, 5*time.Millisecond), bundles: 1 + rng.IntN(3),
		burst: pick(rng, 1, 3, 8), pace: pick(rng, 300*time.Millisecond, 600*time.Millisecond, 1200*time.Millisecond),
	}
	p.pace *= time.Duration(1 + p.burst/4)
	p.chooseNodes(rng)
	p.chooseSettings(rng)
	for i := range 1 + rng.IntN(2) {
		p.topics = append(p.topics, p.newTopic(rng, fmt.Sprint("t", i)))
	}
	var victims []int
	for range pick(rng, 1, 1, 2) {
		if p.Events()["flip bits"] == 0 { // Rot may lie unseen long after its storm.
			victims = p.victims(rng)
		}
		p.storms = append(p.storms, p.newStorm(rng, victims))
	}
	p.addTier()
	p.coldEnd = oneIn(rng, 2)
	p.settings.Trash.Grace = pick(rng, 0, 5*time.Second, 24*time.Hour)
	if p.undoes() {
		p.settings.Trash.Grace, p.settings.Trash.PurgeWhenFull = 24*time.Hour, false
	}
	return p
}

func (p *Plan) chooseNodes(rng *rand.Rand) {
	type shape struct{ both, brokers, bookies int }
	s := pick(rng, shape{}, shape{3, 0, 0}, shape{3, 0, 0}, shape{2, 0, 2}, shape{1, 1, 3}, shape{0, 2, 3}, shape{0, 2, 4}, shape{0, 3, 4}, shape{0, 2, 5}, shape{0, 2, 2})
	racks := rng.IntN(3)
	add := func(prefix string, count int, roles node.Roles) {
		for i := range count {
			n := nodePlan{name: fmt.Sprint(prefix, i), roles: roles, syncTime: pick(rng, 200*time.Microsecond, 2*time.Millisecond, 20*time.Millisecond)}
			if racks > 0 {
				n.rack = fmt.Sprint("/rack", len(p.nodes)%(racks+1))
			}
			p.nodes = append(p.nodes, n)
		}
	}
	add("node", s.both, node.Broker|node.Bookie)
	add("broker", s.brokers, node.Broker)
	add("bookie", s.bookies, node.Bookie)
	if len(p.nodes) == 0 {
		add("standalone", 1, node.AllRoles)
	}
	var possible []ledger.Quorums
	for _, q := range [][3]int{{2, 2, 1}, {2, 2, 2}, {3, 2, 2}, {3, 3, 2}, {3, 3, 2}, {3, 3, 2}, {3, 3, 2}, {3, 3, 3}, {4, 3, 2}, {5, 3, 2}, {5, 5, 3}, {1, 1, 1}} {
		if q[0] <= len(p.having(node.Bookie)) {
			possible = append(possible, ledger.Quorums{Ensemble: q[0], Write: q[1], Ack: q[2]})
		}
	}
	p.quorums = []ledger.Quorums{pick(rng, possible...), pick(rng, possible...)}
}

// having returns the indexes of the nodes with a role.
func (p *Plan) having(role node.Roles) (indexes []int) {
	for i, n := range p.nodes {
		if n.roles.Has(role) {
			indexes = append(indexes, i)
		}
	}
	return indexes
}

// chooseSettings makes files, ledgers, caches and intervals small, so that a
// short run meets their ends.
func (p *Plan) chooseSettings(rng *rand.Rand) {
	s := config.Default(config.Server)
	s.AutoCreateTopics, s.AutoCreateSubscriptions = false, false // Nothing that vanishes is made again.
	s.EnsembleSize, s.WriteQuorum, s.AckQuorum = p.quorums[0].Ensemble, p.quorums[0].Write, p.quorums[0].Ack
	s.Kafka.Namespace = namespace
	s.KeepAlive = 10 * time.Second
	s.LedgerMaxEntries, s.LedgerMinAge = pick(rng, 6, 25, 25, 100, 50_000), 0
	s.RetentionCheckInterval = 5 * time.Second
	if s.RetentionMinutes = pick(rng, 0, 0, 0, 0, 0, 0, 0, 1, config.Unlimited, config.Unlimited); s.RetentionMinutes != 0 {
		s.RetentionMB = config.Unlimited
	}
	s.CacheSize, s.PublishBufferSize = pick[int64](rng, 1, 8<<10, 1<<20), pick[int64](rng, 64<<10, 8<<20)
	s.MaxMessageSize = 32 << 10 // The buffer has to hold two, or no dynamic setting can change.
	s.MaxUnackedPerConsumer, s.MaxUnackedPerSubscription = pick(rng, 4, 50_000), pick(rng, 10, 200_000)
	s.ConsistentHashing = oneIn(rng, 2)
	s.BalanceInterval, s.BundleMaxSessions = pick(rng, 2*time.Second, 10*time.Second), pick(rng, 3, 1000)
	s.JournalFileSize, s.EntryLogSize = pick[int64](rng, 64<<10, 256<<10), 64<<10
	s.WriteCacheSize, s.ReadCacheSize = pick[int64](rng, 32<<10, 1<<20), pick[int64](rng, 64<<10, 1<<20)
	s.FlushInterval, s.CompactionThreshold = pick(rng, time.Second, 10*time.Second), pick(rng, 0.3, 0.8)
	if oneIn(rng, 4) {
		s.JournalDirs, s.LedgerDirs = []string{"journal", "journal2"}, []string{"ledgers", "ledgers2"}
	}
	s.LostBookieDelay, s.OpenLedgerGrace = pick(rng, time.Second, 15*time.Second), pick(rng, time.Second, 10*time.Second)
	s.AuditInterval, s.SweepInterval, s.ScrubInterval = 40*time.Second, pick(rng, 4*time.Second, 15*time.Second), 25*time.Second
	p.settings = s
}

func (p *Plan) retainsAll() bool { return p.settings.RetentionMinutes == config.Unlimited }

// trimsAll reports whether consumed ledgers go within a run. A clock that jumps
// ahead leaves stamps from which retention counts.
func (p *Plan) trimsAll() bool {
	return p.settings.RetentionMinutes == 0 || !p.retainsAll() && p.Events()["clock jump"] == 0
}

func (p *Plan) newTopic(rng *rand.Rand, name string) topicPlan {
	t := topicPlan{name: "persistent://" + namespace + "/" + name, partitions: pick(rng, 0, 0, 2), producersEach: pick(rng, 1, 1, 2)}
	if oneIn(rng, 2) {
		t.policy = p.quorums[1]
	}
	t.deduplicated, t.compacted, t.delays = oneIn(rng, 2), oneIn(rng, 4), oneIn(rng, 3)
	t.subscriptions = []subscriptionPlan{newSubscription(rng, "s0")}
	if oneIn(rng, 2) { // The first never seeks, and so is owed everything.
		t.subscriptions = append(t.subscriptions, newSubscription(rng, "s1"))
		t.subscriptions[1].seeks = oneIn(rng, 2)
	}
	if p.retainsAll() || oneIn(rng, 2) {
		t.subscriptions = append(t.subscriptions, subscriptionPlan{
			name: "late", late: true, reader: p.retainsAll(), consumers: 1, queueSize: 1000, receiptOdds: 1, cumulative: true,
		})
	}
	p.shareWithKafka(&t)
	return t
}

func newSubscription(rng *rand.Rand, name string) subscriptionPlan {
	s := subscriptionPlan{name: name, kind: pb.CommandSubscribe_SubType(rng.IntN(4)), consumers: 1, queueSize: pick(rng, 1, 10, 100), receiptOdds: pick(rng, 1, 2, 10)}
	if s.kind != pb.CommandSubscribe_Exclusive {
		s.consumers += rng.IntN(2)
	}
	s.cumulative = (s.kind == pb.CommandSubscribe_Exclusive || s.kind == pb.CommandSubscribe_Failover) && oneIn(rng, 2)
	return s
}

// themes are kinds of event that work on one mechanism, and would seldom meet by chance.
var themes = [][]string{
	{"depose", "late bookie requests"},
	{"depose", "pause", "expire leases", "move", "slow metadata"},
	{"late bookie requests", "slow disk", "decommission"},
	{"late bookie requests", "kill", "metadata outage", "lost metadata replies"},
	{"lose a directory", "flip bits", "power loss on all", "kill"},
	{"crash at a disk write", "disk errors", "full disk", "power loss on all"},
	{"crash at a metadata write", "compact", "unload", "kill"},
	{"crash at a metadata write", "lost metadata replies", "add a subscription", "use and delete a topic", "split"},
	{"delete and restore a topic", "delete and restore a subscription", "crash at a metadata write", "lost metadata replies", "depose", "freeze"},
}

// newStorm uses only a few kinds of event, since in a mix of all, some faults
// would always hide what others bring out.
func (p *Plan) newStorm(rng *rand.Rand, victims []int) storm {
	s := storm{length: 12*time.Second + upTo(rng, 18*time.Second)}
	d := dice{Rand: rng, plan: p, victims: victims}
	possible := slices.DeleteFunc(slices.Concat(faults, operations, undoings), func(kind eventKind) bool { return kind.needs != nil && !kind.needs(d) })
	var chosen []eventKind
	for range 2 + rng.IntN(6) {
		chosen = append(chosen, pick(rng, possible...))
	}
	if theme := pick(rng, themes...); oneIn(rng, 2) {
		chosen = append(chosen[:1], slices.DeleteFunc(possible, func(kind eventKind) bool { return !slices.Contains(theme, kind.name) })...)
	}
	for i := range 4 + rng.IntN(14) {
		kind := pick(rng, chosen...)
		d.label = fmt.Sprintf("%d-%d", len(p.storms), i)
		e := event{at: upTo(rng, s.length), lasts: upTo(rng, pick(rng, 500*time.Millisecond, 4*time.Second, 16*time.Second, 16*time.Second)), kind: kind.name, action: kind.plan(d)}
		if i > 0 && oneIn(rng, 3) { // Many bugs need one event hard on another's heels.
			before := s.events[i-1]
			e.at = before.at + pick(rng, 0, before.lasts) + upTo(rng, pick(rng, 10*time.Millisecond, time.Second))
		}
		s.events = append(s.events, e)
	}
	slices.SortStableFunc(s.events, func(a, b event) int { return cmp.Compare(a.at, b.at) })
	return s
}

// victims returns the bookies that may lose what they have synced during one
// storm: one fewer than the smallest ack quorum.
func (p *Plan) victims(rng *rand.Rand) []int {
	bookies := p.having(node.Bookie)
	rng.Shuffle(len(bookies), func(i, j int) { bookies[i], bookies[j] = bookies[j], bookies[i] })
	return bookies[:min(p.quorums[0].Ack, p.quorums[1].Ack)-1]
}

// Events counts the plan's events by kind.
func (p *Plan) Events() map[string]int {
	counts := map[string]int{}
	for _, s := range p.storms {
		for _, e := range s.events {
			counts[e.kind]++
		}
	}
	return counts
}

// String gives the topology, the workload and the schedule.
func (p *Plan) String() string {
	var b strings.Builder
	fmt.Fprintf(&b, "nodes:")
	for _, n := range p.nodes {
		fmt.Fprintf(&b, " %s", n.name)
	}
	fmt.Fprintf(&b, "\ndefault quorums %v; ledgers of %d entries; retention of %d minutes; trash for %s; cold end: %t\n",
		p.quorums[0], p.settings.LedgerMaxEntries, p.settings.RetentionMinutes, p.settings.Trash.Grace, p.coldEnd)
	if o := p.settings.Offload; usesTier(p.seed) {
		fmt.Fprintf(&b, "offload after %d bytes or %d s, with a lag of %d ms\n", o.ThresholdBytes, o.ThresholdSeconds, o.DeletionLagMs)
	}
	for _, t := range p.topics {
		fmt.Fprintf(&b, "%s: %d partitions, quorums %v, dedup %t, compacted %t, delays %t;",
			t.name, t.partitions, cmp.Or(t.policy, p.quorums[0]), t.deduplicated, t.compacted, t.delays)
		for _, s := range t.subscriptions {
			fmt.Fprintf(&b, " %s (%d %s, seeks %t)", s.name, s.consumers, s.kind, s.seeks)
		}
		fmt.Fprintln(&b, t.kafka)
	}
	for i, s := range p.storms {
		fmt.Fprintf(&b, "storm %d:\n", i)
		for _, e := range s.events {
			fmt.Fprintf(&b, "  at %6.3f s for %6.3f s: %s\n", e.at.Seconds(), e.lasts.Seconds(), e)
		}
	}
	return b.String()
}
