package admin

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"geminga/internal/base/meta"
	"geminga/internal/base/name"
	"geminga/internal/cluster/group"
	"geminga/internal/front/view"
	"geminga/internal/topics/access"
	"geminga/internal/topics/catalog"
)

type groupBroker interface {
	GroupIDs(ctx context.Context, ns catalog.Namespace, on *catalog.ID) ([]string, error)
	GroupReport(ctx context.Context, ns catalog.Namespace, id string) (_ *group.Report, coordinator string, _ error)
	EndOffsets(ctx context.Context, t catalog.Topic, partitions []int32) map[int32]int64
	StartOffsets(ctx context.Context, t catalog.Topic, partitions []int32, load bool) map[int32]int64
}

// As in Kafka's requests, a group's id is a subscription's name, which a role may use if it
// may consume under that name from some topic of the namespace. No need says that, so the
// handlers judge it. An id goes in the query, since a browser would drop one like ".." from a path.
var groupRoutes = []route{
	on("GET", viewsPath+"/groups/{tenant}/{namespace}", access.Anyone, (*Server).listGroups, "List the Kafka groups that the caller may use, with their lag").
		query("search", "topic", "after", "limit", "stuckAfter").gives(view.Groups{}),
	on("GET", viewsPath+"/group/{tenant}/{namespace}", access.Anyone, (*Server).describeGroup, "Get a Kafka group that the caller may use, and why it is stuck").
		query("id", "stuckAfter").gives(view.GroupDescription{}),
}

const maxGroupsPage = 200

// groupTarget returns the target to judge the caller's groups on: the namespace, or a topic that it may consume from.
func (s *Server) groupTarget(ctx context.Context, r *request) (access.Target, error) {
	target := access.OnNamespace(r.namespace)
	index, err := s.currentIndex(ctx)
	if err != nil {
		return target, err
	}
	i := slices.IndexFunc(index.Namespaces, func(ns catalog.IndexedNamespace) bool { return ns.Name == r.namespace })
	if i < 0 {
		return target, nil
	}
	topics, whole, err := s.topicsMeeting(r, access.Consume, index, index.Namespaces[i])
	if i := slices.IndexFunc(topics, func(t catalog.IndexedTopic) bool { return t.Name.Domain == name.Persistent }); !whole && i >= 0 {
		target = access.OnTopic(topics[i].Name, "")
	}
	return target, err
}

func (r *request) staleBefore() (time.Time, error) {
	text := cmp.Or(r.URL.Query().Get("stuckAfter"), "5m")
	age, err := time.ParseDuration(text)
	if err != nil || age < 0 {
		return time.Time{}, fail(http.StatusBadRequest, "stuckAfter must be a duration such as 5m, not %.40q", text)
	}
	return time.Now().Add(-age), nil
}

func (s *Server) listGroups(ctx context.Context, r *request) (any, error) {
	limit, limitErr := r.count("limit", "50", 1, maxGroupsPage)
	staleBefore, err := r.staleBefore()
	if err := cmp.Or(limitErr, err); err != nil {
		return nil, err
	}
	ns, ids, err := s.visibleGroups(ctx, r)
	if err != nil {
		return nil, err
	}
	page := view.Groups{Total: len(ids)}
	first, isAfter := slices.BinarySearch(ids, r.URL.Query().Get("after"))
	if isAfter {
		first++
	}
	if ids = ids[first:]; len(ids) > limit {
		ids, page.Next = ids[:limit], ids[limit-1]
	}
	groups, err := s.reportGroups(ctx, r, ns, ids)
	if err != nil {
		return nil, err
	}
	bounds := s.findBounds(ctx, groups, false)
	page.Groups = mapSlice(groups, func(g reportedGroup) view.Group { return g.describe(bounds, staleBefore).Group })
	return page, nil
}

// visibleGroups returns the sorted ids of those that match the request, and that the caller may use.
func (s *Server) visibleGroups(ctx context.Context, r *request) (ns catalog.Namespace, visible []string, _ error) {
	target, err := s.groupTarget(ctx, r)
	if err != nil {
		return ns, nil, err
	}
	if may, err := s.meets(r, access.Consume, target); !may {
		return ns, nil, err
	}
	if ns, err = s.opts.Catalog.ResolveNamespace(ctx, r.namespace); err != nil {
		return ns, nil, err
	}
	var on *catalog.ID
	if text := r.URL.Query().Get("topic"); text != "" {
		t, err := name.ParseTopic(text)
		if err != nil {
			return ns, nil, err
		}
		if may, err := s.meets(r, access.Consume, access.OnTopic(t, "")); !may || t.Namespace != r.namespace || t.Domain != name.Persistent {
			return ns, nil, err
		}
		found, err := s.opts.Catalog.Resolve(ctx, t)
		if err != nil {
			return ns, nil, err
		}
		on = &found.Topic.ID
	}
	ids, err := whileMoving(ctx, func() ([]string, error) { return s.opts.Broker.GroupIDs(ctx, ns, on) })
	search := strings.ToLower(r.URL.Query().Get("search"))
	return ns, slices.DeleteFunc(ids, func(id string) bool {
		target.Subscription = id
		return !strings.Contains(strings.ToLower(id), search) || s.opts.Guard.CheckCached(r.who(), access.Consume, target) != nil
	}), err
}

func (s *Server) describeGroup(ctx context.Context, r *request) (any, error) {
	id := r.URL.Query().Get("id")
	if id == "" {
		return nil, fail(http.StatusBadRequest, "Name the group, as in ?id=billing")
	}
	staleBefore, err := r.staleBefore()
	if err != nil {
		return nil, err
	}
	target, err := s.groupTarget(ctx, r)
	if err != nil {
		return nil, err
	}
	target.Subscription = id
	if err := s.opts.Guard.Check(ctx, r.who(), access.Consume, target); err != nil {
		return nil, err
	}
	ns, err := s.opts.Catalog.ResolveNamespace(ctx, r.namespace)
	if err != nil {
		return nil, err
	}
	groups, err := s.reportGroups(ctx, r, ns, []string{id})
	if err != nil {
		return nil, err
	}
	if len(groups) == 0 {
		return nil, fail(http.StatusNotFound, "The namespace %s has no Kafka group %.200q", r.namespace, id)
	}
	return groups[0].describe(s.findBounds(ctx, groups, true), staleBefore), nil
}

// reportGroups leaves out groups that do not exist, and topics that the caller may not consume from.
func (s *Server) reportGroups(ctx context.Context, r *request, ns catalog.Namespace, ids []string) ([]reportedGroup, error) {
	groups := make([]reportedGroup, len(ids))
	calls, ctx := errgroup.WithContext(ctx)
	calls.SetLimit(partitionsAtOnce)
	for i, id := range ids {
		calls.Go(func() (err error) {
			groups[i], err = whileMoving(ctx, func() (g reportedGroup, err error) {
				g.id = id
				g.Report, g.coordinator, err = s.opts.Broker.GroupReport(ctx, ns, id)
				return g, err
			})
			if err == nil && groups[i].Report != nil {
				groups[i].topics, err = s.consumable(r, groups[i].Report)
			}
			return err
		})
	}
	err := calls.Wait()
	return slices.DeleteFunc(groups, func(g reportedGroup) bool { return g.Report == nil }), err
}

func (s *Server) consumable(r *request, report *group.Report) (topics []catalog.Topic, _ error) {
	for local := range report.Topics {
		t := name.Topic{Domain: name.Persistent, Namespace: r.namespace, Local: local}
		found, err := s.opts.Catalog.ResolveCached(t)
		if err == nil {
			err = s.opts.Guard.CheckCached(r.who(), access.Consume, access.OnTopic(t, ""))
		}
		if errors.Is(err, meta.ErrUnavailable) {
			return nil, err
		} else if err == nil {
			topics = append(topics, found.Topic)
		}
	}
	slices.SortFunc(topics, func(a, b catalog.Topic) int { return a.Name.Compare(b.Name) })
	return topics, nil
}
