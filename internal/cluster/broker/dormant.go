package broker

import (
	"context"
	"errors"
	"iter"
	"maps"
	"math"
	"time"

	"golang.org/x/sync/errgroup"

	"geminga/internal/base/bundle"
	"geminga/internal/base/meta"
	"geminga/internal/base/name"
	"geminga/internal/base/sleep"
	"geminga/internal/topics/catalog"
	"geminga/internal/topics/partition"
	"geminga/internal/topics/policy"
	"geminga/internal/topics/topic"
)

// A partition that is not loaded is dormant. Its owner reads its records once, and
// from then on can tell with no I/O when something falls due. It then visits the
// partition: loads it, has it do the work, and closes it unless a client has come.

const (
	// surveyPause spaces the reads of dormant partitions' records.
	surveyPause = 2 * time.Millisecond
	// maxVisits are under way at once. Each lasts at least two of visitPoll.
	maxVisits = 8
	visitPoll = 100 * time.Millisecond
	// visitPatience is how long a visit waits for anything but a compaction.
	visitPatience = time.Minute
	// maxDoublings limits the pause after visits that achieve nothing, to 256 checks.
	maxDoublings = 8
)

type partitionID struct {
	topic catalog.ID
	index int
}

func idOf(found catalog.Resolved) partitionID { return partitionID{found.Topic.ID, found.Partition} }

// dormancy is what the broker knows of a dormant partition. It ends with the
// ownership, or with any load that is not a visit. Broker.mu guards its fields.
type dormancy struct {
	epoch int32 // Zero if the bundle has no owner, and this broker leads.
	// since is when this run of the broker could first vouch that there was no client.
	since time.Time
	// unacked is from its last close, or topic.Unknown.
	unacked  int64
	outlook  *topic.Outlook // Nil until surveyed.
	setback  *setback
	lastSeen int64 // The last round that found it.
}

// setback spaces the attempts at a partition that stays due whatever is done.
type setback struct {
	under    *policy.Policies // May be nil.
	attempts int
	until    time.Time
}

// charge is a partition that this broker looks after.
type charge struct {
	catalog.Resolved
	epoch    int32
	policies *policy.Policies // Nil if only its end offset is wanted.
	// groupsAt is the lowest offset that consumer groups are thought to need.
	groupsAt int64
}

// errand is a charge that awaits its turn. It is small, as a round may have a million.
type errand struct {
	partitionID
	epoch    int32
	groupsAt int64
}

// tendDormant has a timer of its own, since one round may outlast many checks.
func (b *Broker) tendDormant() {
	ticker := time.NewTicker(b.opts.MaintenanceInterval)
	defer ticker.Stop()
	for {
		if !b.cutOff() {
			b.tendRound(b.ctx)
		}
		select {
		case <-ticker.C:
		case <-b.ctx.Done():
			return
		}
	}
}

func (b *Broker) tendRound(ctx context.Context) {
	var pending []errand
	deleting := false
	floors := b.tendHolds(ctx)
	round := b.rounds.Add(1)
	for c := range b.charges(anyPolicies) {
		c.groupsAt = floors.of(c.Resolved)
		deleting = deleting || c.policies.Inactivity.Delete
		if b.noteDormant(c, round) {
			pending = append(pending, errand{idOf(c.Resolved), c.epoch, c.groupsAt})
		}
	}
	b.forgetUnseen(round)

	var visits errgroup.Group
	visits.SetLimit(maxVisits)
	for _, e := range pending {
		c, readable := b.chargeOf(e)
		if !readable {
			continue
		}
		if err := b.tend(ctx, c, &visits); errors.Is(err, meta.ErrUnavailable) || ctx.Err() != nil {
			deleting = false
			break
		}
	}
	_ = visits.Wait() // A visit reports its own failure.
	if deleting {
		b.deleteInactive(ctx)
	}
}

// charges yields the partitions of this broker's bundles and, while it leads, of
// those with no owner, if their policies are chosen. It passes over whatever cannot be read (P4).
func (b *Broker) charges(chosen func(*policy.Policies) bool) iter.Seq[charge] {
	return func(yield func(charge) bool) {
		namespaces, _ := b.opts.Catalog.CachedNamespaces()
		leading, owners := b.candidate.Leading(), b.directory.NewFinder()
		for _, ns := range namespaces {
			topics, _ := b.opts.Catalog.CachedTopics(ns.Name)
			for _, t := range topics {
				p, err := b.sharedPolicies(t)
				if err != nil || t.NamespaceID != ns.ID || !chosen(p) {
					continue
				}
				for _, index := range t.Indexes() {
					o, owned, err := owners.Find(ns, bundle.Hash(t.Name.Partition(index)))
					ours := err == nil && (o.Broker == b.opts.Name || !owned && leading)
					if ours && !yield(charge{Resolved: catalog.Resolved{Namespace: ns, Topic: t, Partition: index}, epoch: o.Epoch, policies: p}) {
						return
					}
				}
			}
		}
	}
}

func anyPolicies(*policy.Policies) bool { return true }

// chargeOf reads an errand's topic again, and reports whether it could.
func (b *Broker) chargeOf(e errand) (charge, bool) {
	t, err := b.opts.Catalog.CachedTopic(e.topic)
	if err != nil {
		return charge{}, false
	}
	ns, nsErr := b.opts.Catalog.CachedNamespace(t.Name.Namespace)
	p, err := b.sharedPolicies(t)
	c := charge{Resolved: catalog.Resolved{Namespace: ns, Topic: t, Partition: e.index}, epoch: e.epoch, policies: p, groupsAt: e.groupsAt}
	return c, nsErr == nil && err == nil && t.NamespaceID == ns.ID
}

func (b *Broker) sharedPolicies(t catalog.Topic) (*policy.Policies, error) {
	p, err := b.cachedPolicies(t)
	return b.policySets.share(p), err
}

func (b *Broker) cachedPolicies(t catalog.Topic) (policy.Policies, error) {
	layers, err := b.opts.Catalog.CachedPolicies(t.Scope())
	p, _, holdErr := b.policiesOf(t, layers)
	if t.Name.Domain == name.NonPersistent {
		p = p.NonPersistent()
	}
	return p, errors.Join(err, holdErr)
}

// noteDormant reports whether a partition needs a survey or a visit. It needs
// neither in its first round, which is its clients' time to come back, perhaps for
// a first subscription that should find the messages still there.
func (b *Broker) noteDormant(c charge, round int64) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.slotOf(c.Resolved) != nil {
		return false
	}
	d := b.dormant[idOf(c.Resolved)]
	if d == nil || d.epoch != c.epoch {
		b.dormant[idOf(c.Resolved)] = &dormancy{epoch: c.epoch, since: time.Now(), unacked: topic.Unknown, lastSeen: round}
		return false
	}
	if d.lastSeen = round; d.setback != nil && (d.setback.under == nil || *d.setback.under != *c.policies) {
		d.setback = nil
	}
	if time.Since(d.since) < b.opts.MaintenanceInterval/2 || d.setback != nil && time.Now().Before(d.setback.until) {
		return false
	}
	return topic.Perishable(*c.policies) && (d.outlook == nil || b.due(c, *d))
}

func (b *Broker) forgetUnseen(round int64) {
	b.mu.Lock()
	defer b.mu.Unlock()
	maps.DeleteFunc(b.dormant, func(_ partitionID, d *dormancy) bool { return d.lastSeen < round })
}

// due reports whether a surveyed partition needs a visit, or else an owner.
func (b *Broker) due(c charge, d dormancy) bool {
	outlook := d.outlook.Given(c.groupsAt)
	if c.epoch == 0 { // Only an owner can count the time without clients.
		return c.policies.Inactivity.Delete || outlook.Due(*c.policies, b.wall(), math.MaxInt64)
	}
	return outlook.Due(*c.policies, b.wall(), time.Since(d.since))
}

func (b *Broker) wall() int64 { return partition.Wall(time.Now(), b.opts.ClockError) }

// dormancyOf returns a partition's dormancy under c's epoch, or nil, and a copy to read.
func (b *Broker) dormancyOf(c charge) (*dormancy, dormancy) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if d := b.dormant[idOf(c.Resolved)]; d != nil && d.epoch == c.epoch {
		return d, *d
	}
	return nil, dormancy{}
}

func (b *Broker) tend(ctx context.Context, c charge, visits *errgroup.Group) error {
	d, known := b.dormancyOf(c)
	if d == nil {
		return nil
	}
	if known.outlook == nil {
		time.Sleep(surveyPause)
		var err error
		if known, err = b.survey(ctx, c, d); err != nil {
			return err
		}
	}
	switch {
	case !b.due(c, known):
	case c.epoch == 0:
		_, err := b.ownership(ctx, c.Namespace, bundle.Hash(c.Topic.Name.Partition(c.Partition)))
		return err
	default:
		visits.Go(func() error {
			if b.visit(ctx, c, d, known) {
				b.review(ctx, c, d, *known.outlook)
			}
			return nil
		})
	}
	return nil
}

// survey reads a partition's outlook into d, and returns a copy of that.
func (b *Broker) survey(ctx context.Context, c charge, d *dormancy) (dormancy, error) {
	_, known := b.dormancyOf(c)
	records, err := partition.Peek(ctx, b.opts.Store, c.Topic.ID.String(), c.Partition)
	if err != nil {
		return dormancy{}, err
	}
	outlook, err := topic.Survey(records, known.unacked)
	if err != nil {
		b.opts.Logger.Warn("cannot apply policies to a topic that is not loaded", "topic", c.Topic.Name.Partition(c.Partition).String(), "cause", err)
		b.postpone(c, d)
		return dormancy{}, err
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	d.outlook = &outlook
	return *d, nil
}

// review follows a visit, so that one which changed nothing is not soon repeated.
func (b *Broker) review(ctx context.Context, c charge, d *dormancy, before topic.Outlook) {
	after, err := b.survey(ctx, c, d)
	switch {
	case err != nil:
	case *after.outlook == before:
		b.postpone(c, d)
	default:
		b.mu.Lock()
		defer b.mu.Unlock()
		d.setback = nil
	}
}

func (b *Broker) postpone(c charge, d *dormancy) {
	b.mu.Lock()
	defer b.mu.Unlock()
	attempts := 1
	if d.setback != nil {
		attempts = min(d.setback.attempts+1, maxDoublings)
	}
	pause := min(b.opts.MaintenanceInterval, math.MaxInt64>>maxDoublings) << attempts
	d.setback = &setback{under: c.policies, attempts: attempts, until: time.Now().Add(pause)}
}

// visit reports whether it has tried, and left the partition dormant.
func (b *Broker) visit(ctx context.Context, c charge, d *dormancy, known dormancy) bool {
	s := b.startVisit(c, d)
	if s == nil || wait(ctx, s.loaded) != nil {
		return false
	}
	if s.err != nil {
		return true
	}
	if !known.outlook.Known() || s.epoch.Load() != c.epoch {
		known.since = time.Now() // Only this load has shut the last owner out.
	}
	if !b.wanted(s) {
		s.topic.Tend(known.since)
	}
	unacked := b.awaitUpkeep(ctx, s)

	b.mu.Lock()
	leaving := s.wantedAt.IsZero()
	s.leaving, d.since, d.unacked = leaving, known.since, unacked
	b.mu.Unlock()
	if !leaving || ctx.Err() != nil { // The broker's Close has its own deadline.
		return false
	}
	b.unload(ctx, []*slot{s})
	return true
}

func (b *Broker) startVisit(c charge, d *dormancy) *slot {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.closed || b.deleting[c.Topic.ID] != nil || b.dormant[idOf(c.Resolved)] != d || b.slotOf(c.Resolved) != nil {
		return nil
	}
	d.outlook = nil
	return b.startLoad(c.Resolved)
}

func (b *Broker) wanted(s *slot) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return !s.wantedAt.IsZero()
}

// awaitUpkeep returns the oldest entry that is unacknowledged at its end. It
// waits for two quiet looks, since one piece of work starts the next a turn later.
func (b *Broker) awaitUpkeep(ctx context.Context, s *slot) (unacked int64) {
	deadline := time.Now().Add(visitPatience)
	for quiet := 0; quiet < 2 && time.Now().Before(deadline); {
		sleep.For(ctx, visitPoll)
		if ctx.Err() != nil || b.wanted(s) {
			return topic.Unknown
		}
		progress, err := s.topic.Progress()
		if err != nil {
			return topic.Unknown
		}
		if quiet, unacked = quiet+1, progress.Unacked; progress.Busy {
			quiet = 0
		}
		if progress.Compacting {
			deadline = time.Now().Add(visitPatience)
		}
	}
	return unacked
}
