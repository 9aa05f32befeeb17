package membership

import (
	"crypto/sha256"
	"fmt"
	"slices"
)

const (
	// MaxPartitions bounds what a group's members subscribe to under the consumer protocol.
	MaxPartitions = 1 << 16
	// maxMemberTopics bounds the sum of each member's topics, and so an assignor's work.
	maxMemberTopics = 1 << 20

	// These keep a member's record within MaxRecordBytes, with the lists of its partitions.
	nameOverhead  = 16
	topicOverhead = 80
)

// Subscription is the topics that a member asks for: by name, by a regular expression, or both.
type Subscription struct {
	// Names are in order, with no repeats.
	Names []string
	Regex string
}

// agrees reports whether the parts that a request left out were filled in from s.
func (s Subscription) agrees(req ConsumerRequest) bool {
	return (req.NamesSent || slices.Equal(s.Names, req.Subscription.Names)) && (req.RegexSent || s.Regex == req.Subscription.Regex)
}

func subscriptionBytes(s Subscription, topics []Topic) int {
	n := len(s.Regex)
	for _, name := range s.Names {
		n += len(name) + nameOverhead
	}
	for _, t := range topics {
		n += len(t.Name) + topicOverhead
	}
	return n
}

// view is what a subscription comes to for a role. Members that agree in both
// share one. So the first of them to hear of a new topic tells it for all, and is
// not given all its partitions only to lose them again.
type view struct {
	key  viewKey
	role string
	Subscription
	// topics are in the order of their ids.
	topics  []Topic
	members int
}

type viewKey [sha256.Size]byte

func newViewKey(role string, s Subscription) viewKey {
	return sha256.Sum256(fmt.Appendf(nil, "%q %q %q", role, s.Regex, s.Names))
}

func (v *view) bytes() int { return subscriptionBytes(v.Subscription, v.topics) }

// Resolved is a subscription, with the topics that it comes to.
type Resolved struct {
	Subscription
	Topics []Topic
}

// Bytes is about how much memory a group needs for it.
func (r Resolved) Bytes() int {
	n := subscriptionBytes(r.Subscription, r.Topics)
	for _, t := range r.Topics {
		n += int(t.Partitions) * partitionOverhead
	}
	return n
}

// Subscription returns what a member last subscribed to. It must not be changed.
func (g *Group) Subscription(memberID string) Resolved {
	if m := g.members[memberID]; m != nil && m.view != nil {
		return Resolved{m.view.Subscription, m.view.topics}
	}
	return Resolved{}
}

// findView returns the view of a subscription, or a new one that the group does not list yet. M may be nil.
func (g *Group) findView(m *member, role string, s Subscription) *view {
	if m != nil && m.view != nil && m.view.role == role && m.view.Regex == s.Regex && slices.Equal(m.view.Names, s.Names) {
		return m.view
	}
	key := newViewKey(role, s)
	if v := g.views[key]; v != nil {
		return v
	}
	return &view{key: key, role: role, Subscription: s}
}

// refreshed returns the view's topics after news of them. A topic never shrinks, so a lower count is stale.
func (v *view) refreshed(news []Topic) []Topic {
	byID := func(a, b Topic) int { return compareIDs(a.ID, b.ID) }
	topics := slices.CompactFunc(slices.SortedFunc(slices.Values(news), byID), func(a, b Topic) bool { return a.ID == b.ID })
	for i, t := range topics {
		if at, found := slices.BinarySearchFunc(v.topics, t, byID); found {
			topics[i].Partitions = max(t.Partitions, v.topics[at].Partitions)
		}
	}
	return topics
}

// subscribe reports whether anything has changed.
func (g *Group) subscribe(m *member, role string, s Subscription, news []Topic) (changed bool) {
	v := g.findView(m, role, s)
	if changed = v != m.view; changed {
		g.unsubscribe(m)
		if g.views == nil {
			g.views = map[viewKey]*view{}
		}
		if v.members++; v.members == 1 {
			g.metadataBytes += v.bytes()
		}
		m.view, g.views[v.key] = v, v
	}
	if topics := v.refreshed(news); !slices.Equal(topics, v.topics) {
		g.metadataBytes += subscriptionBytes(s, topics) - v.bytes()
		v.topics, changed = topics, true
	}
	return changed
}

func (g *Group) unsubscribe(m *member) {
	if v := m.view; v != nil {
		if v.members--; v.members == 0 {
			g.metadataBytes -= v.bytes()
			delete(g.views, v.key)
		}
	}
	m.view = nil
}

// topics returns all that the members subscribe to.
func (g *Group) topics() map[TopicID]Topic {
	all := map[TopicID]Topic{}
	for _, v := range g.views {
		mergeTopics(all, v.topics)
	}
	return all
}

func mergeTopics(all map[TopicID]Topic, topics []Topic) {
	for _, t := range topics {
		if t.Partitions >= all[t.ID].Partitions {
			all[t.ID] = t
		}
	}
}

// checkRoom refuses a heartbeat after which the group would be past a bound. M is nil for a new member.
func (g *Group) checkRoom(m *member, req ConsumerRequest) ConsumerReply {
	if m == nil && len(g.members) >= MaxMembers {
		return refusal(GroupMaxSizeReached, "a group may have %d members", MaxMembers)
	}
	next := g.findView(m, req.Role, req.Subscription)
	topics := next.refreshed(req.Topics)
	if m != nil && m.view == next && slices.Equal(topics, next.topics) {
		return ConsumerReply{}
	}
	all, size, pairs, partitions := map[TopicID]Topic{}, 0, 0, 0
	count := func(s Subscription, topics []Topic, members int) {
		mergeTopics(all, topics)
		size, pairs = size+subscriptionBytes(s, topics), pairs+members*len(topics)
	}
	others := func(v *view) int {
		if m != nil && m.view == v {
			return v.members - 1
		}
		return v.members
	}
	count(next.Subscription, topics, others(next)+1)
	for _, v := range g.views {
		if v != next && others(v) > 0 {
			count(v.Subscription, v.topics, others(v))
		}
	}
	for _, t := range all {
		partitions += int(t.Partitions)
	}
	if size > maxGroupBytes || pairs > maxMemberTopics || partitions > MaxPartitions {
		return refusal(GroupMaxSizeReached, "a group's subscriptions may come to %d partitions, %d MiB, and %d topics counted once for each member; "+
			"divide the topics among several groups", MaxPartitions, maxGroupBytes>>20, maxMemberTopics)
	}
	return ConsumerReply{}
}
