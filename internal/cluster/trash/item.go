package trash

import (
	"cmp"
	"math"
	"slices"
	"strings"
	"time"

	"geminga/internal/base/name"
	"geminga/internal/topics/trashed"
)

// Item is one deletion, as an operator thinks of it.
type Item struct {
	ID   string       `json:"id"`
	Kind trashed.Kind `json:"kind"`
	// Name is the topic's for a subscription.
	Name         string    `json:"name"`
	Subscription string    `json:"subscription,omitempty"`
	Deleted      time.Time `json:"deleted"`
	Cause        string    `json:"cause"`
	Who          string    `json:"who,omitempty"`
	// Bytes is the size of one copy of its messages.
	Bytes int64 `json:"bytes"`
	// Namespaces and Topics went with it. Partitions counts those that a subscription
	// can be restored on.
	Namespaces int `json:"namespaces,omitempty"`
	Topics     int `json:"topics,omitempty"`
	Partitions int `json:"partitions,omitempty"`
	// Within is the id of the item that it went with.
	Within           string        `json:"within,omitempty"`
	State            trashed.State `json:"state,omitempty"`
	ExpiresInSeconds int64         `json:"expiresInSeconds"`

	// entries has one for each partition of what is Inside, and otherwise just one.
	entries []trashed.Entry
	members []Item
	// weight is what it is taken to cost the metadata store.
	weight int64
	// seen is the latest of its entries', or unseen.
	seen time.Duration
}

const (
	unseen = time.Duration(math.MaxInt64)
	// entryWeight stands for an entry, and for what etcd and the leader spend on it.
	entryWeight = 2 << 10
	// sameActWindow is the longest pause between two partitions of one deletion.
	sameActWindow = time.Minute
)

// assemble makes items of the whole index, oldest first. topicName names a topic that
// lives. What a trashed topic keeps inside is no item, since it goes or returns with that.
func assemble(entries []trashed.Entry, topicName func(id string) string) []Item {
	entries = slices.Clone(entries)
	slices.SortFunc(entries, func(a, b trashed.Entry) int {
		return cmp.Or(a.Deleted.Compare(b.Deleted), cmp.Compare(a.Ticket, b.Ticket))
	})
	kinds := map[string]trashed.Kind{}
	for _, e := range entries {
		kinds[e.ID] = e.Kind
	}
	var roots, inside []trashed.Entry
	children, hidden := map[string][]trashed.Entry{}, map[string]int64{}
	for _, e := range entries {
		switch parent := kinds[e.Parent]; {
		case e.Kind.Inside() && kinds[e.Topic] != "":
			hidden[e.Topic] += entryWeight
		case e.Kind.Inside():
			inside = append(inside, e)
		case e.Kind == trashed.Topic && parent == trashed.Namespace, e.Kind == trashed.Namespace && parent == trashed.Tenant:
			children[e.Parent] = append(children[e.Parent], e)
		default:
			roots = append(roots, e)
		}
	}
	var build func(trashed.Entry) Item
	build = func(e trashed.Entry) Item {
		item := newItem(e, e.Name)
		item.weight += hidden[e.ID]
		for _, child := range children[e.ID] {
			item.adopt(build(child))
		}
		return item
	}
	items := joinPartitions(inside, topicName)
	for _, e := range roots {
		items = append(items, build(e))
	}
	slices.SortStableFunc(items, func(a, b Item) int { return cmp.Or(cmp.Compare(a.seen, b.seen), a.Deleted.Compare(b.Deleted)) })
	return items
}

func newItem(e trashed.Entry, name string) Item {
	item := Item{ID: e.Ticket, Kind: e.Kind, Name: name, Subscription: e.Subscription, Deleted: e.Deleted.UTC(), Cause: e.Cause, Who: e.Who, State: e.State}
	item.add(e)
	return item
}

func (i *Item) add(e trashed.Entry) {
	i.entries = append(i.entries, e)
	i.Bytes += e.Bytes
	i.weight += entryWeight + e.MetadataBytes
	i.seen = max(i.seen, cmp.Or(e.Seen, unseen))
	if e.Kind.Inside() && e.Partition >= 0 {
		i.Partitions++
	}
}

func (i *Item) adopt(member Item) {
	member.Within = i.ID
	i.members = append(i.members, member)
	i.Bytes += member.Bytes
	i.weight += member.weight
	i.Topics += member.Topics
	if member.Kind != trashed.Topic {
		i.Namespaces++
	} else if !strings.HasPrefix(member.Name, string(name.Internal)+"://") {
		i.Topics++
	}
}

// joinPartitions makes one item of what one act did to several partitions. Clients and
// policies act on each by itself, so only the times can tell. The entries are in their order.
func joinPartitions(entries []trashed.Entry, topicName func(string) string) (items []Item) {
	type subject struct {
		topic, subscription string
	}
	type act struct {
		item       int
		last       time.Time
		partitions map[int]bool
	}
	latest := map[subject]*act{}
	for _, e := range entries {
		s := subject{e.Topic, e.Subscription}
		a := latest[s]
		if a == nil || a.partitions[e.Partition] || e.Deleted.Sub(a.last) > sameActWindow {
			a = &act{item: len(items), partitions: map[int]bool{}}
			latest[s], items = a, append(items, newItem(e, cmp.Or(topicName(e.Topic), e.Topic)))
		} else {
			items[a.item].add(e)
		}
		a.last, a.partitions[e.Partition] = e.Deleted, true
	}
	return items
}

// age is by the trash's clock.
func (i Item) age(now time.Duration) time.Duration { return max(now-i.seen, 0) }

func (i *Item) setExpiry(seconds int64) {
	i.ExpiresInSeconds = seconds
	for n := range i.members {
		i.members[n].setExpiry(seconds)
	}
}

// walk visits the items and all that went with them.
func walk(items []Item, visit func(Item)) {
	for _, item := range items {
		visit(item)
		walk(item.members, visit)
	}
}

func (i Item) tenant() string {
	_, path, found := strings.Cut(i.Name, "://")
	if !found {
		path = i.Name
	}
	tenant, _, _ := strings.Cut(path, "/")
	return tenant
}

// deletion names the act that an item comes from. What a forced deletion takes lies
// loose in the trash until its namespace or tenant follows.
func (i Item) deletion() string {
	if len(i.entries) > 0 && i.entries[0].Parent != "" {
		return i.tenant() + "/"
	}
	return i.ID
}

// measured reports whether Bytes and weight are known.
func (i Item) measured() bool {
	return !slices.ContainsFunc(i.entries, func(e trashed.Entry) bool { return !e.Settled }) &&
		!slices.ContainsFunc(i.members, func(member Item) bool { return !member.measured() })
}

// excess returns what must go for the items to fit in a limit. The largest deletion does
// not count, so that one huge accident can be undone; etcd held it before. Whoever takes
// most pays, so that one tenant cannot flush another's items; and pays with those that
// hold no messages first, and otherwise with the oldest. An item counts only once it is
// measured, since it seems empty before (P4).
func excess(items []Item, limit int64) (victims []Item) {
	if limit <= 0 || len(items) == 0 {
		return nil
	}
	var total int64
	for _, item := range items {
		total += item.weight
	}
	if total <= limit {
		return nil
	}
	weights := map[string]int64{}
	for _, item := range items {
		weights[item.deletion()] += item.weight
	}
	largest := slices.MaxFunc(items, func(a, b Item) int { return cmp.Compare(weights[a.deletion()], weights[b.deletion()]) }).deletion()
	type share struct {
		weight int64
		items  []Item
	}
	var shares []*share
	byTenant := map[string]*share{}
	for _, empty := range []bool{true, false} {
		for _, item := range items {
			if item.deletion() == largest || item.State != trashed.Held || !item.measured() || (item.Bytes == 0) != empty {
				continue
			}
			s := byTenant[item.tenant()]
			if s == nil {
				s = &share{}
				byTenant[item.tenant()], shares = s, append(shares, s)
			}
			s.weight, s.items = s.weight+item.weight, append(s.items, item)
		}
	}
	total = 0 // What is on its way out already needs no victim.
	for _, s := range shares {
		total += s.weight
	}
	for total > limit {
		s := slices.MaxFunc(shares, func(a, b *share) int { return cmp.Compare(a.weight, b.weight) })
		victim := s.items[0]
		s.weight, s.items, total = s.weight-victim.weight, s.items[1:], total-victim.weight
		victims = append(victims, victim)
	}
	return victims
}
