package backup

import (
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"time"

	"geminga/internal/base/config"
	"geminga/internal/base/formats"
	"geminga/internal/base/name"
	"geminga/internal/topics/catalog"
	"geminga/internal/topics/partition"
	"geminga/internal/topics/policy"
	"geminga/internal/topics/policy/policypb"
	"geminga/internal/topics/stream"
	"geminga/internal/topics/topic"
)

const (
	// restoreEpochGap is more epochs than the source can have given out since the backup.
	// Kafka's clients ignore a leader whose epoch is lower than one that they have seen.
	restoreEpochGap = 1 << 20
	// maxRestoredEpoch leaves room for the epochs of bundles, which are added to it.
	maxRestoredEpoch = math.MaxInt32 / 3 * 2
	// restoreIDGap is more ledgers than the source can have made since the backup. Its
	// clients have seen their ids, and would take a new message with one for a repeat.
	restoreIDGap = 1 << 32
)

// ledgerFloorAfter is rounded, so that the ledgers of a backup share one leap of the counter.
func ledgerFloorAfter(id int64) int64 { return (id/restoreIDGap + 2) * restoreIDGap }

// parsePlan checks a backup's catalog, and gives each topic the bases of its new epochs
// and ledger ids. It also returns the tenants that have no namespace.
func parsePlan(plan Plan) ([]catalog.ImportedNamespace, []catalog.Tenant, error) {
	if plan.From.Version != Version || plan.From.FormatLevel > int(formats.Newest) {
		return nil, nil, fmt.Errorf("%w: the backup is of version %d and format level %d, and this geminga reads version %d up to level %d; run a newer one",
			ErrUnreadable, plan.From.Version, plan.From.FormatLevel, Version, formats.Newest)
	}
	p := planParser{ledgerBound: plan.From.LedgerBound, seen: map[string]bool{}, tenants: map[string]catalog.Tenant{}, places: map[name.Namespace]int{}}
	for _, item := range plan.Items {
		if !slices.Contains([]Kind{KindTenant, KindNamespace, KindTopic, KindGroupLog}, item.Kind) {
			return nil, nil, restoreFlaw(fmt.Sprintf("%.200q", item.Name), fmt.Errorf("it is of the unknown kind %.40q; run a newer geminga", item.Kind))
		}
	}
	for _, kind := range []Kind{KindTenant, KindNamespace, KindTopic, KindGroupLog} {
		for _, item := range plan.Items {
			if item.Kind != kind {
				continue
			}
			if err := p.add(item); err != nil {
				return nil, nil, restoreFlaw(fmt.Sprintf("%s %.200q", kind, item.Name), err)
			}
		}
	}
	for _, ns := range p.namespaces {
		delete(p.tenants, ns.Tenant.Name)
	}
	return p.namespaces, slices.Collect(maps.Values(p.tenants)), nil
}

type planParser struct {
	ledgerBound int64
	seen        map[string]bool // Ids and names.
	tenants     map[string]catalog.Tenant
	namespaces  []catalog.ImportedNamespace
	places      map[name.Namespace]int
}

var errNoParent = errors.New("what it belongs to is not in the backup")

func (p *planParser) add(item Item) error {
	switch item.Kind {
	case KindTenant:
		t, err := catalog.ParseTenant(item.Record)
		if err != nil {
			return err
		}
		p.tenants[t.Name] = t
		return p.identify(item, t.ID, t.Name)
	case KindNamespace:
		ns, err := catalog.ParseNamespace(item.Record, item.Policies, item.Grants)
		if err != nil {
			return err
		}
		var found bool
		if ns.Tenant, found = p.tenants[ns.Name.Tenant]; !found {
			return errNoParent
		}
		p.places[ns.Name], p.namespaces = len(p.namespaces), append(p.namespaces, ns)
		return p.identify(item, ns.ID, ns.Name.String())
	}
	t, err := catalog.ParseTopic(item.Record, item.Policies, item.GlobalPolicies, item.Grants)
	place, found := p.places[t.Name.Namespace]
	epoch, lastLedger := max(item.Epoch, t.EpochBase), max(p.ledgerBound, t.LedgerFloor, 0)
	switch {
	case err != nil:
		return err
	case !found:
		return errNoParent
	case t.Partitions != item.Partitions || (t.Name.Domain == name.Internal) != (item.Kind == KindGroupLog) || epoch > maxRestoredEpoch:
		return errors.New("its record and its description disagree, or its epoch is impossible")
	case lastLedger > stream.MaxRestoredLedger:
		return fmt.Errorf("no cluster has issued ledger %d", lastLedger)
	}
	t.LedgerFloor = ledgerFloorAfter(lastLedger)
	t.Held, t.EpochBase = item.GroupHold, min(epoch+restoreEpochGap, maxRestoredEpoch)
	p.namespaces[place].Topics = append(p.namespaces[place].Topics, t)
	return p.identify(item, t.ID, t.Name.String())
}

func (p *planParser) identify(item Item, id catalog.ID, fullName string) error {
	if item.ID != id.String() || item.Name != fullName {
		return fmt.Errorf("its record is that of %q, with the id %s", fullName, id)
	}
	for _, key := range []string{"id " + item.ID, "name " + item.Name} {
		if p.seen[key] {
			return fmt.Errorf("another item has the same %s", key)
		}
		p.seen[key] = true
	}
	return nil
}

// adapter changes what would leave a topic unusable in this cluster, and says so.
type adapter struct {
	*Restorer
	from     string
	warnings []string
	placed   map[partition.Layout]error
}

func (a *adapter) warn(format string, args ...any) {
	a.warnings = append(a.warnings, fmt.Sprintf(format, args...))
}

func (a *adapter) place(layout partition.Layout) error {
	err, known := a.placed[layout]
	if !known {
		err = a.opts.Ledgers.CanPlace(layout.Quorums, layout.Affinity)
		a.placed[layout] = err
	}
	return err
}

func (r *Restorer) adapt(from string, namespaces []catalog.ImportedNamespace, bare []catalog.Tenant) (warnings []string, _ error) {
	a := &adapter{Restorer: r, from: from, placed: map[partition.Layout]error{}}
	for i, t := range bare {
		bare[i].AllowedClusters = a.clusters("tenant "+t.Name, t.AllowedClusters)
	}
	for i := range namespaces {
		ns := &namespaces[i]
		ns.Tenant.AllowedClusters = a.clusters("tenant "+ns.Tenant.Name, ns.Tenant.AllowedClusters)
		if err := a.policies("namespace "+ns.Name.String(), ns.Policies); err != nil {
			return nil, err
		}
		for _, t := range ns.Topics {
			holder := "topic " + t.Name.String()
			if err := errors.Join(a.policies(holder, ns.Policies, t.GlobalPolicies), a.policies(holder, ns.Policies, t.GlobalPolicies, t.Policies)); err != nil {
				return nil, err
			}
		}
	}
	return a.warnings, nil
}

// clusters puts this cluster in the place of the backup's, in a list that has any.
func (a *adapter) clusters(holder string, names []string) []string {
	if len(names) == 0 || slices.Contains(names, a.opts.Cluster) {
		return names
	}
	a.warn("%s now names this cluster, %q, in place of %.100q", holder, a.opts.Cluster, a.from)
	return append(slices.DeleteFunc(slices.Clone(names), func(n string) bool { return n == a.from }), a.opts.Cluster)
}

// policies adapts the last of some layers, in place.
func (a *adapter) policies(holder string, layers ...*policy.Overrides) error {
	own := layers[len(layers)-1]
	if own == nil && len(layers) > 1 {
		return nil
	}
	for _, list := range []*policypb.Names{own.GetReplicationClusters(), own.GetAllowedClusters()} {
		if list != nil {
			list.Names = a.clusters(holder, list.GetNames())
		}
	}
	// A backup must not make brokers write, or send their credentials, where it says.
	if o := own.GetOffload(); o != nil {
		if o.BySuperuser = false; policy.StoreNamedBy(o) != (config.OffloadStore{}) && a.opts.Policies(layers).Offload.Foreign {
			o.Driver, o.S3Bucket, o.S3Region, o.S3Endpoint, o.Directory = nil, nil, nil, nil, nil
			a.warn("%s no longer names its own store for offloading, which is not this cluster's; set its offload policy again if it is to use that", holder)
		}
	}
	if o := a.opts.Policies(layers).Offload; o.HasThreshold() && o.Obstacle() != nil && slices.ContainsFunc(offloadKinds, func(k policy.Kind) bool { return own != nil && k.SetIn(own) }) {
		a.warn("%s has an offload threshold, but its data stays on bookies: %v", holder, o.Obstacle())
	}

	layout := func() partition.Layout { return partition.LayoutOf(new(a.opts.Policies(layers))) }
	wanted := layout()
	if a.place(wanted) == nil {
		return nil
	}
	if own.GetPersistence() != nil && (len(layers) > 1 || a.place(partition.Layout{Quorums: wanted.Quorums}) != nil) {
		own.Persistence = nil
		a.warn("%s asks for quorums of %v, which the bookies here cannot give, so it now has %v; set its persistence again once they can", holder, wanted.Quorums, layout().Quorums)
	}
	if own.GetBookieAffinity() != nil && a.place(layout()) != nil {
		own.BookieAffinity = nil
		a.warn("%s is no longer kept to %v, which has too few bookies here", holder, wanted.Affinity)
	}
	if err := a.place(layout()); err != nil {
		return fmt.Errorf("no bookies can take the ledgers of %s: %w", holder, err)
	}
	return nil
}

var offloadKinds = []policy.Kind{policy.OffloadKind, policy.OffloadBytes, policy.OffloadSeconds}

// expiryWarnings names the policies that remove some of a partition as soon as it is served.
func expiryWarnings(t name.Topic, p policy.Policies, a topic.Arrived, now time.Time) (warnings []string) {
	var total int64
	for _, g := range a.Segments {
		total += g.Bytes
	}
	found := map[string]bool{}
	note := func(applies bool, what string) {
		if applies && !found[what] {
			found[what] = true
			warnings = append(warnings, fmt.Sprintf("%s of %s will remove restored messages at once; to keep them, set automaticDeletionFrozen before the restore finishes", what, t))
		}
	}
	// Where groups are is not known here, so what they hold counts as kept.
	held, end := p.GroupHold != 0, a.First
	for _, g := range a.Segments {
		age := max(0, now.Sub(g.LastTime))
		end += g.Entries
		if needed := held || end > a.Unacknowledged; needed {
			note(p.Expiry.Messages > 0 && age > p.Expiry.Messages, "the message TTL")
			note(p.Backlog.OnAge == policy.EvictBacklog && p.Backlog.Age > 0 && age > p.Backlog.Age ||
				p.Backlog.OnBytes == policy.EvictBacklog && p.Backlog.Bytes > 0 && total > p.Backlog.Bytes, "the backlog quota")
		} else if p.CompactionThreshold == 0 && !a.Compacted.Exists || p.Cleanup.Expire {
			note(!p.Retention.Keeps(age, total-g.Bytes), "the retention")
		}
		total -= g.Bytes
	}
	return warnings
}
