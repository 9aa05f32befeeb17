package doctor

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"geminga/internal/base/audit"
	"geminga/internal/base/name"
	"geminga/internal/base/removal"
)

// Fate is what became of something that has vanished.
type Fate string

// The fates.
const (
	Unexplained Fate = "unexplained"
	// Unknown is for what may have vanished or not.
	Unknown  Fate = "unknown"
	Trashed  Fate = "trashed"
	Recorded Fate = "recorded"
)

var fates = []Fate{Unexplained, Unknown, Trashed, Recorded}

// Loss is something that one inventory has and a later one lacks.
type Loss struct {
	Fate         Fate   `json:"fate"`
	Kind         Kind   `json:"kind"`
	Name         string `json:"name"`
	Subscription string `json:"subscription,omitempty"`
	Problem      string `json:"problem"`
	Explanation  string `json:"explanation,omitempty"`
}

// comparison is two inventories, with the later one indexed.
type comparison struct {
	before, after *Snapshot
	names         map[[3]string]bool       // By kind, name and subscription.
	trash         map[[3]string]*Item      // By kind, what it came from, and subscription.
	events        map[string][]audit.Event // By name, newest first.
	// doubtful has the ids that the keys of unreadable records mention.
	doubtful map[string]string
}

// Compare returns what has vanished, the unexplained first. It does not list the parts of
// something that is gone whole. after must have the trash and the trail since before.
func Compare(before, after *Snapshot) ([]Loss, error) {
	if before.Cluster != after.Cluster {
		return nil, fmt.Errorf("the snapshot is of cluster %.40q, and this is %q; check --admin-url, and that the cluster started on its own metadata",
			before.Cluster, after.Cluster)
	}
	c := newComparison(before, after)
	losses := []Loss{}
	for key, old := range before.items {
		if loss, lost := c.judge(old, after.items[key]); lost {
			loss.Name, loss.Subscription = old.Name, old.Subscription
			losses = append(losses, loss)
		}
	}
	slices.SortFunc(losses, func(a, b Loss) int {
		return cmp.Or(cmp.Compare(slices.Index(fates, a.Fate), slices.Index(fates, b.Fate)), cmp.Compare(a.Name, b.Name),
			cmp.Compare(a.Kind, b.Kind), cmp.Compare(a.Subscription, b.Subscription), cmp.Compare(a.Problem, b.Problem))
	})
	return losses, nil
}

func newComparison(before, after *Snapshot) comparison {
	c := comparison{before, after, map[[3]string]bool{}, map[[3]string]*Item{}, map[string][]audit.Event{}, map[string]string{}}
	for _, item := range after.items {
		switch {
		case item.Kind == trash:
			c.trash[[3]string{item.What, item.Parent, item.Subscription}] = item
		case item.Event != nil:
			subject := item.Event.Name
			if item.Event.Kind == "cluster" {
				subject = ""
			}
			c.events[subject] = append(c.events[subject], *item.Event)
		case item.Kind == Unreadable:
			for part := range strings.SplitSeq(item.ID, "/") {
				c.doubtful[part] = item.Unknown
			}
		case item.Kind == Tenant || item.Kind == Namespace || item.Kind == Topic || item.Kind == Subscription:
			c.names[[3]string{string(item.Kind), item.Name, item.Subscription}] = true
		}
	}
	for _, events := range c.events {
		slices.SortFunc(events, func(a, b audit.Event) int { return cmp.Compare(b.ID, a.ID) })
	}
	return c
}

// judge takes a nil now for an item that the later inventory lacks.
func (c comparison) judge(old, now *Item) (_ Loss, lost bool) {
	switch {
	case c.parentGone(old):
		return Loss{}, false
	case old.Unknown != "" && (now != nil || old.Kind == Unreadable):
		return Loss{Fate: Unknown, Kind: old.Kind, Problem: "It could not be read for the snapshot", Explanation: old.Unknown}, true
	case now != nil && now.Unknown != "":
		return Loss{Fate: Unknown, Kind: old.Kind, Problem: "It cannot be read now", Explanation: now.Unknown}, true
	case old.Kind == Partition:
		return c.judgePartition(old, cmp.Or(now, &Item{}))
	case now == nil:
		return c.gone(old), true
	case old.Kind == Subscription:
		return c.judgeBacklog(old, now)
	case now.Partitions < old.Partitions:
		return Loss{Fate: Unexplained, Kind: Partition, Problem: fmt.Sprintf("It had %d partitions, and has %d", old.Partitions, now.Partitions)}, true
	case now.Value != old.Value:
		return c.explain(old, old.Kind, fmt.Sprintf("%s was %s, and is %s", old.What, old.Value, now.Value)), true
	}
	return Loss{}, false
}

// parentGone reports whether an item is accounted for by what is said of its parent.
func (c comparison) parentGone(item *Item) bool {
	if item.Kind == Subscription {
		p, now := c.before.items[itemKey{Partition, item.Parent}], c.after.items[itemKey{Partition, item.Parent}]
		return p != nil && c.parentGone(p) || now != nil && now.Unknown != ""
	}
	return item.Parent != "" && !slices.ContainsFunc([]Kind{Tenant, Namespace, Topic}, func(kind Kind) bool {
		now := c.after.items[itemKey{kind, item.Parent}]
		return now != nil && now.Unknown == ""
	})
}

func (c comparison) gone(old *Item) Loss {
	problem := cmp.Or(old.What, "It") + " is gone"
	if c.names[[3]string{string(old.Kind), old.Name, old.Subscription}] {
		problem += ", and another has been made under its name"
	}
	if old.Backlog > 0 {
		problem += "; its backlog was " + entries(old.Backlog)
	}
	if why, doubtful := c.doubtful[cmp.Or(old.Parent, "isolation")]; doubtful && old.What != "" {
		return Loss{Fate: Unknown, Kind: old.Kind, Problem: old.What + " cannot be read now", Explanation: why}
	}
	return c.explain(old, old.Kind, problem)
}

func (c comparison) judgePartition(old, now *Item) (_ Loss, lost bool) {
	// A log that has begun again may have passed its old end, but only in new ledgers.
	begunAgain := old.LastLedger > 0 && now.FirstLedger > old.LastLedger && now.First < old.End
	switch {
	case c.trash[[3]string{string(Partition), old.ID}] != nil:
		return c.explain(old, Partition, "It was deleted; it had "+entries(old.End-old.First)), true
	case now.Reach < old.End || begunAgain:
		return c.explain(old, Partition, fmt.Sprintf("Its log had entries up to %d, and has lost its end", old.End)), true
	case now.Lost > old.Lost:
		return Loss{Fate: Unexplained, Kind: Messages, Problem: "Its log has no copy of " + entries(now.Lost-old.Lost)}, true
	case now.First > old.First:
		// A partition that is deleted keeps its place, so its log only looks trimmed.
		loss := c.explain(old, Partition, "It was deleted; it had "+entries(old.End-old.First))
		if loss.Fate == Unexplained && old.ForEver && old.End > old.First {
			return c.explain(now, Messages, "Trimming took "+entries(min(now.First, old.End)-old.First)+", which retention was to keep for ever"), true
		}
		return loss, loss.Fate != Unexplained
	}
	return Loss{}, false
}

// judgeBacklog takes a cursor that has advanced for consumption, unless the trail has another cause.
func (c comparison) judgeBacklog(old, now *Item) (_ Loss, lost bool) {
	if now.Lost > old.Lost {
		return Loss{Fate: Unexplained, Kind: Messages, Problem: "Trimming took " + entries(now.Lost-old.Lost) + " that it had not acknowledged"}, true
	}
	if old.Backlog == 0 || now.First <= old.First {
		return Loss{}, false
	}
	loss := c.explain(old, Messages, "Its cursor was moved past a backlog of up to "+entries(min(old.Backlog, now.First-old.First)))
	return loss, loss.Fate != Unexplained
}

func (c comparison) explain(old *Item, kind Kind, problem string) Loss {
	loss := Loss{Fate: Unexplained, Kind: kind, Problem: problem}
	source := old.ID
	if kind == Subscription {
		source = old.Parent
	}
	if e, ok := c.eventFor(old, kind); ok {
		loss.Fate = Recorded
		loss.Explanation = fmt.Sprintf("%s at %s, by %s: %s", e.Cause, e.Time.Format(time.RFC3339), cmp.Or(e.Policy, e.Role, e.Address, "a node"), e.Why)
	}
	if item := c.trash[[3]string{string(kind), source, old.Subscription}]; item != nil {
		loss.Fate, loss.Explanation = Trashed, cmp.Or(loss.Explanation, "deleted at "+item.Time.Format(time.RFC3339))
	}
	return loss
}

func (c comparison) eventFor(old *Item, kind Kind) (audit.Event, bool) {
	explains := func(e audit.Event) bool {
		route, isRequest := e.Details["route"]
		switch {
		case kind == Policy || kind == Grant:
			return strings.Contains(route, old.Route) || kind == Policy && strings.HasSuffix(route, "/policies")
		case isRequest: // A removal has a record of its own.
			return false
		case kind == Messages && old.Kind == Partition: // Retention explains nothing while it has no limit.
			return e.Kind == string(removal.Messages) && (e.Cause == string(removal.Request) || !old.ForEver)
		case kind == Messages:
			return e.Kind == string(removal.Backlog) && cmp.Or(e.Subscription, old.Subscription) == old.Subscription ||
				e.Kind == string(removal.Messages) && e.Cause == string(removal.Request)
		}
		return e.Kind == string(kind) && e.Subscription == old.Subscription
	}
	names := []string{old.Name}
	if t, err := name.ParseStoredTopic(old.Name); err == nil && strings.Contains(old.Name, "://") {
		whole, _ := t.SplitPartition()
		names = append(names, whole.String())
	}
	for _, n := range names {
		if i := slices.IndexFunc(c.events[n], explains); i >= 0 {
			return c.events[n][i], true
		}
	}
	return audit.Event{}, false
}
