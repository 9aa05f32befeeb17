package broker

import (
	"context"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"geminga/internal/base/bundle"
	"geminga/internal/base/name"
	"geminga/internal/cluster/balance"
	"geminga/internal/cluster/directory"
	"geminga/internal/cluster/leader"
	"geminga/internal/cluster/peer"
	"geminga/internal/cluster/setup"
	"geminga/internal/storage/ledger"
	"geminga/internal/topics/topic"
)

const loadsTimeout = 2 * time.Second

// Status describes one of the cluster's brokers.
type Status struct {
	directory.Broker
	Leader bool
	// Bundles are those that it owns.
	Bundles []directory.Ownership
	// Report is its latest, or nil if it did not answer.
	Report *peer.LoadReport
}

// Brokers describes every broker on record, sorted by name. While the store is
// away, that is as they last were.
func (b *Broker) Brokers(ctx context.Context) ([]Status, error) {
	if !b.cutOff() {
		if err := b.directory.Barrier(ctx); err != nil {
			return nil, err
		}
	}
	return b.brokersAsWatched(ctx)
}

func (b *Broker) brokersAsWatched(ctx context.Context) ([]Status, error) {
	brokers, err := b.directory.Brokers()
	if err != nil {
		return nil, err
	}
	ownerships, err := b.directory.Ownerships()
	if err != nil {
		return nil, err
	}
	owned := map[string][]directory.Ownership{}
	for _, o := range ownerships {
		owned[o.Broker] = append(owned[o.Broker], o)
	}
	elected, _ := b.directory.Leader()
	statuses := make([]Status, len(brokers))
	var calls errgroup.Group
	calls.SetLimit(maxConcurrentLoads)
	for i, other := range brokers {
		statuses[i] = Status{Broker: other, Leader: other.Name == elected.Name, Bundles: owned[other.Name]}
		if !other.Present() {
			continue
		}
		calls.Go(func() error {
			ctx, cancel := context.WithTimeout(ctx, loadsTimeout)
			defer cancel()
			if report, err := peer.Loads.Call(ctx, b.peers, other.Address, peer.None{}); err == nil {
				statuses[i].Report = &report
			}
			return nil
		})
	}
	_ = calls.Wait() // None fails.
	slices.SortFunc(statuses, func(x, y Status) int { return strings.Compare(x.Name, y.Name) })
	return statuses, nil
}

// BundleStatus describes a bundle.
type BundleStatus struct {
	Range bundle.Range
	// Owner is empty if the bundle has not been used.
	Owner string
	// Topics counts its plain topics and partitions, loaded or not.
	Topics int
	// Load is from its owner's latest report.
	Load balance.Load
}

// Bundles describes a namespace's bundles, in the order of its ring.
func (b *Broker) Bundles(ctx context.Context, n name.Namespace) ([]BundleStatus, error) {
	ns, err := b.opts.Catalog.Namespace(ctx, n)
	if err != nil {
		return nil, err
	}
	topics, err := b.opts.Catalog.Topics(ctx, n)
	if err != nil {
		return nil, err
	}
	brokers, err := b.Brokers(ctx)
	if err != nil {
		return nil, err
	}
	statuses, byRange := make([]BundleStatus, ns.Bundles.Len()), map[bundle.Range]*BundleStatus{}
	for i, r := range ns.Bundles.Ranges() {
		o, _, _ := b.directory.Find(ns, r.Low) // Brokers has just read the same records.
		statuses[i], byRange[r] = BundleStatus{Range: r, Owner: o.Broker}, &statuses[i]
	}
	for _, t := range topics {
		for _, index := range t.Indexes() {
			byRange[ns.Bundles.Find(bundle.Hash(t.Name.Partition(index)))].Topics++
		}
	}
	for _, other := range brokers {
		if other.Report == nil {
			continue
		}
		for _, load := range other.Report.Bundles {
			if s := byRange[load.ID.Range]; s != nil && load.ID.Namespace == n.String() && s.Owner == other.Name {
				s.Load = load.Load
			}
		}
	}
	return statuses, nil
}

// SetStanding cordons or drains a broker, or puts it back in service. The leader
// does the rest.
func (b *Broker) SetStanding(ctx context.Context, broker string, standing directory.Standing) error {
	return b.directory.SetStanding(ctx, broker, standing)
}

// Plan returns what the leader would move and split now, and why.
func (b *Broker) Plan(ctx context.Context) (balance.Plan, error) {
	if b.cutOff() {
		return balance.Plan{}, errCutOff
	}
	return leader.Call(ctx, b.candidate, peer.Plan, peer.None{})
}

// LastPlan returns the plan of the latest round, if this broker is the leader.
func (b *Broker) LastPlan() (balance.Plan, bool) { return b.candidate.LastPlan() }

// Records returns the way to the cluster's list of clusters, and its resource quotas.
func (b *Broker) Records() setup.Records {
	return setup.Records{Store: b.opts.Store, Catalog: b.opts.Catalog}
}

// Probe writes an entry to the bookies and reads it back, as a topic with no
// policies of its own would.
func (b *Broker) Probe(ctx context.Context) error {
	return b.opts.Ledgers.Probe(ctx, b.defaults().Quorums)
}

// OpenLedger returns a read-only handle on a ledger.
func (b *Broker) OpenLedger(ctx context.Context, id int64) (*ledger.Ledger, error) {
	return b.opts.Ledgers.Open(ctx, id)
}

// Workload is what one broker serves.
type Workload struct {
	// Usage is that of its latest report.
	Usage   balance.Usage
	Bundles []directory.Ownership
	Topics  []LoadedTopic
}

// LoadedTopic is a plain topic or a partition that is in memory.
type LoadedTopic struct {
	*topic.Topic
	Bundle  bundle.Range
	Created time.Time
}

// Workload describes this broker, and asks neither the store nor another broker.
func (b *Broker) Workload() (Workload, error) {
	ownerships, err := b.directory.Ownerships()
	w := Workload{Bundles: slices.DeleteFunc(ownerships, func(o directory.Ownership) bool { return o.Broker != b.opts.Name })}
	if report := b.report.Load(); report != nil {
		w.Usage = report.Usage
	}
	owners := b.directory.NewFinder()
	for _, s := range b.slots((*slot).listed) {
		if o, _, _ := owners.Find(s.Namespace, s.hash); o.Broker == b.opts.Name {
			w.Topics = append(w.Topics, LoadedTopic{s.topic, o.Range, s.Topic.Created})
		}
	}
	return w, err
}

// CheckBacklogs starts a check of every loaded topic's backlog quotas, unless it
// reports that such checks are off.
func (b *Broker) CheckBacklogs() (on bool) {
	for _, t := range b.Loaded() {
		t.CheckBacklog()
	}
	return b.defaults().Backlog.CheckInterval > 0
}
