package history

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
)

// Kind is a way to break a promise.
type Kind string

// The kinds of violation.
const (
	// Lost: a message that was confirmed, or read by anyone, did not reach a subscription.
	Lost Kind = "lost"
	// Skipped: a subscription stopped delivering a message that nobody acknowledged.
	Skipped Kind = "skipped"
	// Altered: bytes that nobody sent, or two messages under one id.
	Altered Kind = "altered"
	// Reordered: stored out of a producer's order, or delivered out of the log's.
	Reordered Kind = "reordered"
	// Duplicated: stored twice in spite of deduplication, or more often than it was sent.
	Duplicated Kind = "duplicated"
	// Unacknowledged: a confirmed acknowledgement or commit was forgotten.
	Unacknowledged Kind = "unacknowledged"
	// Vanished: something is gone that nobody deleted.
	Vanished Kind = "vanished"
	// Undeleted: something is back after a confirmed deletion.
	Undeleted Kind = "undeleted"
	// Stuck: the cluster did not come right after the faults had ended.
	Stuck Kind = "stuck"
	// Misbehaved: a node broke a rule of its own, such as by stopping for no cause.
	Misbehaved Kind = "misbehaved"
)

// Violation is the first few breaches of one kind.
type Violation struct {
	Kind     Kind
	Count    int
	Examples []string
}

const maxExamples = 5

func (v Violation) String() string {
	return fmt.Sprintf("%s (%d):\n  %s", v.Kind, v.Count, strings.Join(v.Examples, "\n  "))
}

type findings []Violation

func (f *findings) add(kind Kind, format string, args ...any) {
	i := slices.IndexFunc(*f, func(v Violation) bool { return v.Kind == kind })
	if i < 0 {
		i, *f = len(*f), append(*f, Violation{Kind: kind})
	}
	v := &(*f)[i]
	if v.Count++; len(v.Examples) < maxExamples {
		v.Examples = append(slices.Clip(v.Examples), fmt.Sprintf(format, args...))
	}
}

// Violate records a breach that the caller has found for itself.
func (h *History) Violate(kind Kind, format string, args ...any) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.found.add(kind, format, args...)
}

// Verdict is what a history shows.
type Verdict struct {
	Violations []Violation
	// Sent and Confirmed count sends. Doubled counts those stored more than once,
	// which a repeat after a lost receipt may cause unless deduplication is on.
	Sent, Confirmed, Doubled int
	Deliveries               int
	// ThroughKafka counts some of the confirmed sends, and Commits the confirmed commits of groups.
	ThroughKafka, Commits int
	// Lost counts the sends that a violation of that kind concerns.
	Lost int
}

// Outstanding counts the messages that subscriptions are owed and that their
// consumers have yet to acknowledge. A run waits for zero before Check.
func (h *History) Outstanding() (count int) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, s := range h.sends {
		for _, sub := range s.partition.subscriptions {
			sub.shortfalls(s, func(Kind, string) { count++ })
		}
	}
	return count
}

// shortfalls reports each copy of a send that the subscription has not finished with.
func (s *subscription) shortfalls(send *Send, report func(kind Kind, where string)) {
	if !s.owes(send) {
		return
	}
	if send.confirmed && len(send.ids) == 0 && s.sought == nil {
		report(Lost, "confirmed with no id")
	}
	for _, id := range send.ids {
		switch c := s.copies[id]; {
		case s.sought.mayHaveSkipped(id):
		case c == nil:
			report(Lost, "at "+id.String())
		case s.open[id] != nil || c.again:
			report(Skipped, "at "+id.String())
		}
	}
}

// Check judges the history so far, as one whose subscriptions have been drained.
func (h *History) Check() Verdict {
	h.mu.Lock()
	defer h.mu.Unlock()
	found := slices.Clone(h.found)
	v := Verdict{Sent: len(h.sends), Deliveries: h.deliveries}
	for _, s := range h.sends {
		p, lost := s.partition, false
		for _, name := range slices.Sorted(maps.Keys(p.subscriptions)) {
			p.subscriptions[name].shortfalls(s, func(kind Kind, where string) {
				lost = lost || kind == Lost
				found.add(kind, "%s: %s still owes %s, %s", p.name, name, s, where)
			})
		}
		for _, name := range slices.Sorted(maps.Keys(p.groups)) {
			if p.groups[name].lacks(s) {
				lost = true
				found.add(Lost, "%s: group %s is still owed %s, at %v %v", p.name, name, s, s.ids, s.offsets)
			}
		}
		copies := max(len(s.ids), len(s.offsets))
		if copies > s.mostCopies() {
			found.add(Duplicated, "%s: %s is stored at %v %v", p.name, s, s.ids, s.offsets)
		}
		v.Confirmed += count(s.confirmed)
		v.ThroughKafka += count(s.confirmed && s.kafka)
		v.Doubled += count(copies > 1)
		v.Lost += count(lost)
	}
	h.checkProducers(&found)
	for _, name := range slices.Sorted(maps.Keys(h.partitions)) {
		h.partitions[name].checkOffsets(&found)
		for _, g := range h.partitions[name].groups {
			v.Commits += len(slices.DeleteFunc(slices.Clone(g.commits), func(c *Commit) bool { return c.confirmed == 0 }))
		}
	}
	v.Violations = found
	return v
}

func (s *Send) mostCopies() int {
	if s.idempotent || s.partition.deduplicated && !s.kafka {
		return 1
	}
	return cmp.Or(s.transmissions, math.MaxInt)
}

func count(yes bool) int {
	if yes {
		return 1
	}
	return 0
}

// checkProducers wants the first copies of each producer's sends in their order.
// It looks only at sends that some subscription is owed, since otherwise a first
// copy may be stored and never seen.
func (h *History) checkProducers(found *findings) {
	type source struct {
		partition *partition
		producer  string
	}
	latest := map[source]*Send{}
	first := func(s *Send) ID { return slices.MinFunc(s.ids, ID.Compare) }
	for _, s := range h.sends {
		if len(s.ids) == 0 || !s.owed() {
			continue
		}
		from := source{s.partition, s.producer}
		if before := latest[from]; before != nil && first(s).Compare(first(before)) < 0 {
			found.add(Reordered, "%s: %s is stored at %s, ahead of %s at %s", s.partition.name, s, first(s), before, first(before))
		}
		latest[from] = s
	}
}

func (s *Send) owed() bool {
	for _, sub := range s.partition.subscriptions {
		if sub.owes(s) && sub.sought == nil {
			return true
		}
	}
	return false
}
