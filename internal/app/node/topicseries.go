package node

import (
	"cmp"
	"maps"
	"slices"

	"geminga/internal/base/config"
	"geminga/internal/base/name"
	"geminga/internal/topics/topic"
)

// This file chooses which namespaces, topics and subscriptions have series.
//
// A topic's figures are in one row: its own, or else its namespace's, or else the
// one with neither label. So a sum over a name is right whatever was left out.

// breakdown is a survey of a broker's topics, divided into rows.
type breakdown struct {
	total, rest topic.Summary
	namespaces  map[name.Namespace]*namespaceRow
	topics      []*topic.Reading

	omittedNamespaces, omittedTopics, omittedSubscriptions int64
}

type namespaceRow struct {
	name.Namespace
	// rest is the part of all that is in no topic's row.
	all, rest topic.Summary
}

func (m *metrics) watchTopics(serving func() *fronts, settings config.Settings) {
	s := settings.Monitoring
	if settings.Auth.Enabled && !settings.Auth.GuardMetrics && !s.ByTopic {
		s.MaxSeries = 0 // Strangers, who may list no tenant, would otherwise find them all here.
	}
	m.topics.Store(new(func() *table {
		f := serving()
		if f == nil {
			return nil
		}
		return breakDown(s, func(take func(*topic.Reading)) { topic.ReadAll(f.broker.Loaded(), s.ByTopic, take) }).table(m.cluster)
	}))
}

func breakDown(s config.Monitoring, survey func(take func(*topic.Reading))) *breakdown {
	b := &breakdown{namespaces: map[name.Namespace]*namespaceRow{}}
	var readings []*topic.Reading
	survey(func(r *topic.Reading) {
		ns := b.namespaces[r.Name.Namespace]
		if ns == nil {
			ns = &namespaceRow{Namespace: r.Name.Namespace}
			b.namespaces[ns.Namespace] = ns
		}
		b.total.Add(&r.Summary)
		if ns.all.Add(&r.Summary); !s.ByTopic {
			ns.rest.Add(&r.Summary)
			return
		}
		kept := *r
		kept.Each = slices.Clone(r.Each)
		readings = append(readings, &kept)
	})
	b.chooseTopics(readings, s.MaxSeries-b.chooseNamespaces(s.MaxSeries))
	return b
}

// chooseNamespaces returns the series that they take.
func (b *breakdown) chooseNamespaces(room int) int {
	each := len(summaryColumns) + len(groupColumns)
	ranked := slices.SortedFunc(maps.Values(b.namespaces), func(x, y *namespaceRow) int {
		return cmp.Or(urgency(&y.all)-urgency(&x.all), x.Compare(y.Namespace))
	})
	for _, ns := range ranked[min(len(ranked), room/each):] {
		b.rest.Add(&ns.all)
		b.omittedNamespaces++
		delete(b.namespaces, ns.Namespace)
	}
	return len(b.namespaces) * each
}

// chooseTopics gives a topic its series together with all its subscriptions', or none.
func (b *breakdown) chooseTopics(readings []*topic.Reading, room int) {
	slices.SortFunc(readings, func(x, y *topic.Reading) int {
		if order := urgency(&y.Summary) - urgency(&x.Summary); order != 0 {
			return order
		}
		return x.Name.Compare(y.Name)
	})
	for _, r := range readings {
		ns, cost := b.namespaces[r.Name.Namespace], len(summaryColumns)+len(topicColumns)+len(r.Each)*len(subscriptionColumns)
		if ns != nil && cost <= room {
			b.topics, room = append(b.topics, r), room-cost
			continue
		}
		b.omittedTopics, b.omittedSubscriptions = b.omittedTopics+1, b.omittedSubscriptions+r.Subscriptions
		if ns != nil {
			ns.rest.Add(&r.Summary)
		}
	}
}

// urgency puts large backlogs first, and then what has clients. It is coarse, since
// each change in the choice of rows costs Prometheus new series.
func urgency(s *topic.Summary) (rank int) {
	for backlog := s.Backlog; backlog >= 1000; backlog /= 10 {
		rank += 2
	}
	if s.Producers+s.Consumers > 0 || s.Out.MessageRate > 0 {
		rank++
	}
	return rank
}

func (b *breakdown) table(cluster string) *table {
	t, broker := newTable(), labelSet(nil).with("cluster", cluster)
	addRow(t, brokerColumns, broker, b)
	addRow(t, summaryColumns, broker, &b.rest)
	addRow(t, groupColumns, broker, &namespaceRow{all: b.rest, rest: b.rest})
	for _, key := range slices.SortedFunc(maps.Keys(b.namespaces), name.Namespace.Compare) {
		ns, labels := b.namespaces[key], broker.with("namespace", key.String())
		addRow(t, summaryColumns, labels, &ns.rest)
		addRow(t, groupColumns, labels, ns)
	}
	for _, r := range b.topics {
		labels := broker.with("namespace", r.Name.Namespace.String()).with("topic", r.Name.String())
		addRow(t, summaryColumns, labels, &r.Summary)
		addRow(t, topicColumns, labels, r)
		for i := range r.Each {
			addRow(t, subscriptionColumns, labels.with("subscription", r.Each[i].Name), &r.Each[i])
		}
	}
	return t
}
