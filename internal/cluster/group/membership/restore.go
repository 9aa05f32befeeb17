package membership

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"geminga/internal/cluster/group/membership/membershippb"
)

// ErrBadRecord means that a stored record cannot be understood.
var ErrBadRecord = errors.New("unreadable record of group membership")

// replayed holds the latest records until Resume.
type replayed struct {
	header  *membershippb.Header
	members map[string]replayedMember
	count   int
}

type replayedMember struct {
	*membershippb.Member
	id    string
	order int
}

// Restore takes the next record of a new group's log.
func (g *Group) Restore(r Record) error {
	switch {
	case r.Key == "" && r.Value == nil:
		g.replayed.header, g.stored = nil, false
	case r.Key == "":
		header := &membershippb.Header{}
		if err := proto.Unmarshal(r.Value, header); err != nil {
			return fmt.Errorf("%w: the header: %w", ErrBadRecord, err)
		}
		g.replayed.header, g.stored = header, true
	case r.Value == nil:
		delete(g.replayed.members, r.Key)
	default:
		m := &membershippb.Member{}
		if err := proto.Unmarshal(r.Value, m); err != nil {
			return fmt.Errorf("%w: member %q: %w", ErrBadRecord, r.Key, err)
		}
		if !wellFormed(m) {
			return fmt.Errorf("%w: member %q is of an unknown kind, or incomplete", ErrBadRecord, r.Key)
		}
		if g.replayed.members == nil {
			g.replayed.members = map[string]replayedMember{}
		}
		g.replayed.count++
		g.replayed.members[r.Key] = replayedMember{m, r.Key, g.replayed.count}
	}
	return nil
}

func wellFormed(m *membershippb.Member) bool {
	c := m.GetConsumer()
	if c == nil {
		return len(m.GetClassic().GetProtocols()) > 0
	}
	return !slices.ContainsFunc(c.Topics, func(t *membershippb.Topic) bool {
		return len(t.Id) != len(TopicID{}) || t.Partitions < 0 || t.Partitions > MaxPartitions
	}) && !slices.ContainsFunc(slices.Concat(c.Assigned, c.Revoking), func(p *membershippb.Partitions) bool {
		return len(p.Topic) != len(TopicID{})
	})
}

// Resume ends the replay. Every member gets a whole session in which to find its new coordinator.
func (g *Group) Resume(now time.Time) {
	h := g.replayed.header
	// In the log's order, the latest news of a shared view comes last.
	records := slices.SortedFunc(maps.Values(g.replayed.members), func(a, b replayedMember) int { return cmp.Compare(a.order, b.order) })
	g.replayed = replayed{}
	g.consumer, g.epoch, g.protocolType = h.GetConsumer(), h.GetEpoch(), string(h.GetProtocolType())
	for _, r := range records {
		g.resumeMember(now, r)
	}
	switch {
	case len(g.members) > 0 && g.consumer:
		g.resumeConsumers(now)
	case len(g.members) > 0:
		g.resumeClassic(now, h)
	case h.GetEmptySince() != 0:
		g.emptySince = time.UnixMilli(h.GetEmptySince())
	case h != nil:
		g.emptySince = now
		g.storeHeader()
	}
}

func (g *Group) resumeMember(now time.Time, r replayedMember) {
	m := &member{
		id: r.id, instance: string(r.Instance), client: Client{ID: string(r.ClientId), Host: string(r.ClientHost)},
		rebalanceTimeout: time.Duration(r.RebalanceTimeoutMs) * time.Millisecond, epoch: r.Epoch, stored: true,
	}
	switch c := r.GetConsumer(); {
	case g.consumer != (c != nil):
		// The protocol changed only after all members of the other had gone.
		g.records = append(g.records, Record{Key: m.id})
		return
	case g.consumer:
		g.resumeConsumer(now, m, c)
	default:
		var protocols []Protocol
		for _, p := range r.GetClassic().Protocols {
			protocols = append(protocols, Protocol{Name: string(p.Name), Metadata: p.Metadata})
		}
		g.setProtocols(m, protocols)
		g.setAssignment(m, r.GetClassic().Assignment)
		m.sessionTimeout = time.Duration(r.GetClassic().SessionTimeoutMs) * time.Millisecond
	}
	g.enrol(m)
	g.renew(now, m)
}

// resumeClassic goes on in the stored generation if the log has exactly its members.
func (g *Group) resumeClassic(now time.Time, h *membershippb.Header) {
	g.protocol, g.leader = string(h.GetProtocol()), string(h.GetLeader())
	whole := int(h.GetStableMembers()) == len(g.members) && g.members[g.leader] != nil
	for _, m := range g.members {
		whole = whole && m.epoch == g.epoch
	}
	if whole {
		return
	}
	// Records of two generations may have no protocol in common. Each member of the
	// later one offers that one's, so those who do not could never join again.
	if !slices.Contains(slices.Collect(maps.Values(g.offers)), len(g.members)) {
		for _, m := range g.roll() {
			if m.offered(g.protocol) < 0 {
				g.dropClassic(now, m, UnknownMemberID)
			}
		}
	}
	g.rebalance(now)
}

func (g *Group) resumeConsumer(now time.Time, m *member, r *membershippb.Consumer) {
	m.consumerMember = consumerMember{
		rack: string(r.Rack), assignor: string(r.Assignor), previousEpoch: r.PreviousEpoch, keptSince: r.KeptSince, away: r.Away,
		assigned: restorePartitions(r.Assigned), revoking: restorePartitions(r.Revoking),
	}
	subscription, topics := Subscription{Regex: string(r.Regex)}, make([]Topic, len(r.Topics))
	for _, name := range r.Names {
		subscription.Names = append(subscription.Names, string(name))
	}
	for i, t := range r.Topics {
		topics[i] = Topic{ID: TopicID(t.Id), Name: string(t.Name), Partitions: t.Partitions}
	}
	g.subscribe(m, string(r.Role), subscription, topics)
	g.own(m, m.assigned)
	g.own(m, m.revoking)
	if len(m.revoking) > 0 {
		g.awaitRevocation(now, m)
	}
}

// resumeConsumers starts an epoch unless all members have their targets, which may differ from those before.
func (g *Group) resumeConsumers(now time.Time) {
	g.retarget()
	for _, m := range g.members {
		if len(m.revoking) > 0 || !slices.Equal(m.assigned, m.target) {
			g.nextEpoch(now)
			return
		}
	}
}

func restorePartitions(records []*membershippb.Partitions) partitionSet {
	var all []Partition
	for _, r := range records {
		for _, index := range r.Indexes {
			all = append(all, Partition{TopicID(r.Topic), index})
		}
	}
	return newPartitionSet(all)
}
