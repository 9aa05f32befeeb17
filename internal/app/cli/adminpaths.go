package cli

import (
	"net/url"
	"strings"

	"geminga/internal/base/name"
)

// Each kind of name has an escaping of its own in Pulsar's paths; docs/admin-api.md lists them.

const pulsarAPI = "/admin/v2/"

// undotted keeps a proxy from taking a name for a step to another path.
func undotted(segment string) string {
	if strings.Trim(segment, ".") == "" {
		return strings.ReplaceAll(segment, ".", "%2E")
	}
	return segment
}

func plainSegment(text string) string { return undotted(url.PathEscape(text)) }
func formSegment(text string) string  { return undotted(url.QueryEscape(text)) }

func tenantPath(tenant string) string { return pulsarAPI + "tenants/" + plainSegment(tenant) }

func namespaceSegments(ns name.Namespace) string {
	return plainSegment(ns.Tenant) + "/" + plainSegment(ns.Name)
}

func namespacePath(ns name.Namespace) string {
	return pulsarAPI + "namespaces/" + namespaceSegments(ns)
}

func topicSegments(t name.Topic) string {
	return namespaceSegments(t.Namespace) + "/" + formSegment(t.Local)
}

func topicPath(t name.Topic) string { return pulsarAPI + string(t.Domain) + "/" + topicSegments(t) }

// topicViewPath is that of our own routes for a topic.
func topicViewPath(t name.Topic) string { return "topics/" + string(t.Domain) + "/" + topicSegments(t) }

// subscriptionName names a subscription of a topic, or of one partition.
type subscriptionName struct {
	topic name.Topic
	name  string
}

func (s subscriptionName) String() string { return s.name + " of " + s.topic.String() }

func (s subscriptionName) path() string {
	return topicPath(s.topic) + "/subscription/" + plainSegment(url.QueryEscape(s.name))
}

func (s subscriptionName) fields() fields {
	return fields{"topic": s.topic.String(), "subscription": s.name}
}

// partitionCount is 0 for a plain topic and for one partition.
func (a *action) partitionCount(t name.Topic) (int, error) {
	var layout struct{ Partitions int }
	err := a.get(topicPath(t)+"/partitions", &layout)
	return layout.Partitions, err
}

// wholeOf returns the topic that t is known to be a partition of, or else t.
func (a *action) wholeOf(t name.Topic) name.Topic {
	if whole, index := t.SplitPartition(); index >= 0 {
		if n, err := a.partitionCount(whole); err == nil && index < n {
			return whole
		}
	}
	return t
}

// logsOf expands a partitioned topic's name, for the routes that need one log.
func (a *action) logsOf(t name.Topic) ([]name.Topic, error) {
	n, err := a.partitionCount(t)
	logs := []name.Topic{t}
	for i := range n {
		logs = append(logs[:i], t.Partition(i))
	}
	return logs, err
}

// choosePath returns the route for a plain topic or that for a partitioned one.
func (a *action) choosePath(t name.Topic, plain, partitioned string) (string, error) {
	n, err := a.partitionCount(t)
	if n > 0 {
		return topicPath(t) + partitioned, err
	}
	return topicPath(t) + plain, err
}
