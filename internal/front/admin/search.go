package admin

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"strings"

	"geminga/internal/base/name"
	"geminga/internal/front/view"
	"geminga/internal/topics/access"
	"geminga/internal/topics/catalog"
)

// These answer from the catalog's cache. They leave out what the caller may not see, so
// a namespace that it has no grant in looks like one that does not exist.
var searchRoutes = []route{
	on("GET", viewsPath+"/namespaces", access.Anyone, (*Server).listVisibleNamespaces, "List the namespaces that the caller has any right in").gives(view.Namespaces{}),
	on("GET", viewsPath+"/topics", access.Anyone, (*Server).searchTopics, "Search the topics that the caller may produce to or consume from").
		query("namespace", "search", "after", "limit").gives(view.Topics{}),
}

const maxTopicsPage = 1000

func (s *Server) currentIndex(ctx context.Context) (*catalog.Index, error) {
	s.opts.Catalog.CatchUp(ctx)
	return s.opts.Catalog.Index()
}

// meets reports whether the caller meets a need, by the cache as it is.
func (s *Server) meets(r *request, need access.Need, target access.Target) (bool, error) {
	err := s.opts.Guard.CheckCached(r.who(), need, target)
	if errors.Is(err, access.ErrDenied) {
		return false, nil
	}
	return err == nil, err
}

// topicsMeeting returns the topics on which the caller meets a need, and whether it does on the whole namespace.
func (s *Server) topicsMeeting(r *request, need access.Need, index *catalog.Index, ns catalog.IndexedNamespace) (topics []catalog.IndexedTopic, whole bool, err error) {
	if whole, err = s.meets(r, need, access.OnNamespace(ns.Name)); whole || err != nil {
		return ns.Topics, whole, err
	}
	for i := range ns.Topics {
		if grants := index.Grants[ns.Topics[i].ID]; grants != nil && s.opts.Guard.Judge(r.who(), need, access.Target{}, access.Rights{Topic: grants}) == nil {
			topics = append(topics, ns.Topics[i])
		}
	}
	return topics, false, nil
}

func (s *Server) listVisibleNamespaces(ctx context.Context, r *request) (any, error) {
	index, err := s.currentIndex(ctx)
	if err != nil {
		return nil, err
	}
	visible := []view.Namespace{}
	for _, ns := range index.Namespaces {
		topics, whole, err := s.topicsMeeting(r, access.Lookup, index, ns)
		if err != nil {
			return nil, err
		}
		if !whole && len(topics) == 0 {
			continue
		}
		admin, err := s.meets(r, access.TenantAdmin, access.OnNamespace(ns.Name))
		if err != nil {
			return nil, err
		}
		visible = append(visible, view.Namespace{Name: ns.Name.String(), Topics: len(topics), Bundles: ns.Bundles.Len(), Admin: admin})
	}
	return view.Namespaces{Namespaces: visible}, nil
}

// topicSearch is a request for a page of topics, and what it has found.
type topicSearch struct {
	// within and after are zero if they were not given.
	within name.Namespace
	after  name.Topic
	// text is in lower case.
	text  string
	limit int
	page  view.Topics
}

func (r *request) topicSearch() (search topicSearch, err error) {
	query := r.URL.Query()
	search.text, search.page.Topics = strings.ToLower(strings.TrimSpace(query.Get("search"))), []view.Topic{}
	if _, rest, hasDomain := strings.Cut(search.text, "://"); hasDomain {
		search.text = rest
	}
	if text := query.Get("namespace"); text != "" {
		if search.within, err = name.ParseNamespace(text); err != nil {
			return search, err
		}
	}
	if text := query.Get("after"); text != "" {
		if search.after, err = name.ParseTopic(text); err != nil {
			return search, fail(http.StatusBadRequest, "after must be the next of an earlier page: %v", err)
		}
	}
	search.limit, err = r.count("limit", "100", 1, maxTopicsPage)
	return search, err
}

func (s *Server) searchTopics(ctx context.Context, r *request) (any, error) {
	search, err := r.topicSearch()
	if err != nil {
		return nil, err
	}
	index, err := s.currentIndex(ctx)
	if err != nil {
		return nil, err
	}
	for _, ns := range index.Namespaces {
		if search.within.Name != "" && ns.Name != search.within {
			continue
		}
		topics, _, err := s.topicsMeeting(r, access.Lookup, index, ns)
		if err != nil {
			return nil, err
		}
		search.scan(ns.Name, topics)
	}
	return search.page, nil
}

// scan takes namespaces in the order of the index.
func (s *topicSearch) scan(ns name.Namespace, topics []catalog.IndexedTopic) {
	first, isAfter := slices.BinarySearchFunc(topics, s.after, func(t catalog.IndexedTopic, after name.Topic) int {
		return t.Name.Compare(after)
	})
	if isAfter {
		first++
	}
	matches := s.matcher(strings.ToLower(ns.String()) + "/")
	for i := range topics {
		t, page := &topics[i], &s.page
		if !matches(t.Folded) {
			continue
		}
		switch page.Total++; {
		case i < first:
		case len(page.Topics) < s.limit:
			page.Topics = append(page.Topics, view.Topic{Name: t.Name.String(), Partitions: t.Partitions, Created: t.Created})
		default:
			page.Next = page.Topics[s.limit-1].Name
		}
	}
}

// matcher looks for the text in a prefix and a local name, without joining them. A local name has no slash.
func (s *topicSearch) matcher(prefix string) func(local string) bool {
	cut := strings.LastIndexByte(s.text, '/') + 1
	switch {
	case strings.Contains(prefix, s.text):
		return func(string) bool { return true }
	case cut == 0:
		return func(local string) bool { return strings.Contains(local, s.text) }
	}
	spans := strings.HasSuffix(prefix, s.text[:cut])
	return func(local string) bool { return spans && strings.HasPrefix(local, s.text[cut:]) }
}
