package group

import (
	"context"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"geminga/internal/base/name"
	"geminga/internal/cluster/group/membership"
	"geminga/internal/topics/catalog"
)

// Report is a group as an operator is shown it. Brokers send it to one another.
type Report struct {
	State        string         `json:"state"`
	Type         string         `json:"type"`
	ProtocolType string         `json:"protocolType"`
	Assignor     string         `json:"assignor"`
	Members      []MemberReport `json:"members"`
	// Topics is by local name, and has those that exist.
	Topics map[string]*TopicReport `json:"topics"`
}

// MemberReport is part of a Report.
type MemberReport struct {
	ID       string `json:"id"`
	Instance string `json:"instance"`
	Client   string `json:"client"`
	Host     string `json:"host"`
}

// TopicReport is what a group has to do with one topic.
type TopicReport struct {
	Subscribed bool             `json:"subscribed"`
	Commits    map[int32]Commit `json:"commits"`
	// Assigned has an index among the members for each partition that has one.
	Assigned map[int32]int `json:"assigned"`
}

// Commit is an offset, and when it was committed in Unix milliseconds.
type Commit struct {
	Next int64 `json:"next"`
	Time int64 `json:"time"`
}

// IDs returns the groups of one shard, in no stated order. If a topic is given, they
// are those that have an offset on it or may be reading it.
func (c *Coordinator) IDs(ctx context.Context, ns catalog.Namespace, index int, on *catalog.Topic) (ids []string, _ error) {
	s, err := c.loaded(ctx, ns, index)
	if err != nil {
		return nil, err
	}
	err = s.await(ctx, func(done func()) error {
		for _, g := range s.groups {
			if g.exists() && (on == nil || g.offsets[on.ID] != nil || g.consumes(on.Name.Local)) {
				ids = append(ids, g.id)
			}
		}
		s.after(&s.written, done)
		return nil
	})
	return ids, err
}

func (g *group) consumes(topic string) bool {
	return g.members.Summary().ProtocolType == membership.ConsumerProtocolType && g.members.Subscribes(topic)
}

// Report returns nil if there is no such group.
func (c *Coordinator) Report(ctx context.Context, ns catalog.Namespace, id string) (*Report, error) {
	s, err := c.loaded(ctx, ns, ShardOf(id))
	if err != nil {
		return nil, err
	}
	var d membership.Description
	var commits map[catalog.ID]map[int32]Commit
	err = s.on(ctx, id, func(_ time.Time, g *group) error {
		if g.exists() {
			d, commits = g.members.Describe(), g.commits()
		}
		return nil
	})
	if err != nil || commits == nil {
		return nil, err
	}
	r := reporter{catalog: c.opts.Catalog, namespace: ns.Name, Report: Report{
		State: d.State, Type: d.Type, ProtocolType: d.ProtocolType, Assignor: d.Protocol, Topics: map[string]*TopicReport{},
	}}
	for topic, own := range commits {
		if t, err := s.topic(topic); err == nil {
			r.on(t.Name.Local, func(report *TopicReport, _ int32) { report.Commits = own })
		}
	}
	r.addMembers(d)
	return &r.Report, nil
}

func (g *group) commits() map[catalog.ID]map[int32]Commit {
	all := map[catalog.ID]map[int32]Commit{}
	for topic, offsets := range g.offsets {
		all[topic] = make(map[int32]Commit, len(offsets.partitions))
		for partition, o := range offsets.partitions {
			all[topic][partition] = Commit{o.Next, o.committed}
		}
	}
	return all
}

// reporter keeps out the topics and partitions that members have only made up.
type reporter struct {
	Report
	catalog   *catalog.Catalog
	namespace name.Namespace
}

func (r *reporter) on(topic string, change func(_ *TopicReport, partitions int32)) {
	found, err := r.catalog.ResolveCached(name.Topic{Domain: name.Persistent, Namespace: r.namespace, Local: topic})
	if err != nil || found.Partition >= 0 {
		return
	}
	if r.Topics[topic] == nil {
		r.Topics[topic] = &TopicReport{Assigned: map[int32]int{}}
	}
	change(r.Topics[topic], int32(max(found.Topic.Partitions, 1)))
}

func (r *reporter) subscribe(topic string) {
	if known := r.Topics[topic]; known == nil || !known.Subscribed {
		r.on(topic, func(t *TopicReport, _ int32) { t.Subscribed = true })
	}
}

func (r *reporter) assign(member int, topic string, partitions []int32) {
	r.on(topic, func(t *TopicReport, count int32) {
		for _, partition := range partitions {
			if partition >= 0 && partition < count {
				t.Assigned[partition] = member
			}
		}
	})
}

func (r *reporter) addMembers(d membership.Description) {
	for _, t := range d.Topics {
		r.subscribe(t.Name)
	}
	for i, m := range d.Roll {
		r.Members = append(r.Members, MemberReport{m.Member, m.Instance, m.Client.ID, m.Client.Host})
		for id, partitions := range membership.ByTopic(m.Assigned) {
			r.assign(i, d.Topics[id].Name, partitions)
		}
		if d.Type == membership.TypeClassic && d.ProtocolType == membership.ConsumerProtocolType {
			r.addClassic(i, m)
		}
	}
}

// addClassic reads what the clients wrote for one another. What it cannot read assigns nothing.
func (r *reporter) addClassic(member int, m membership.MemberDescription) {
	for _, topic := range m.ClassicTopics() {
		r.subscribe(topic)
	}
	var assignment kmsg.ConsumerMemberAssignment
	if len(m.Assignment) <= maxAssignmentBytes && assignment.ReadFrom(m.Assignment) == nil {
		for _, t := range assignment.Topics {
			r.assign(member, t.Topic, t.Partitions)
		}
	}
}

// maxAssignmentBytes bounds one that is decoded, since a count in it can claim 50 times its bytes in memory.
const maxAssignmentBytes = 1 << 20
