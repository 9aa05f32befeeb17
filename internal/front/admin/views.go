package admin

import (
	"cmp"
	"slices"
	"strings"

	"geminga/internal/topics/access"
)

// Our own routes for topics, messages and groups are served here and not by package ops,
// since they go by the same grants and names as Pulsar's. None of them redirects.

const (
	viewsPath     = "/admin/v2/geminga"
	topicViewPath = viewsPath + "/topics/{domain}/{tenant}/{namespace}/{topic}"
)

var viewRoutes = slices.Concat(searchRoutes, describeRoutes, browseRoutes, groupRoutes)

// ServesView reports whether a path among geminga's own routes is one of this package's.
func ServesView(path string) bool {
	family, _, _ := strings.Cut(strings.TrimPrefix(path, viewsPath+"/"), "/")
	return family == "namespaces" || family == "topics" || family == "groups" || family == "group"
}

func (r *request) who() access.Caller { return access.Caller{Role: r.caller.Role, Node: r.caller.Node} }

// count reads a number from the query.
func (r *request) count(key, fallback string, least, most int64) (int, error) {
	n, err := wholeNumber(key, cmp.Or(r.URL.Query().Get(key), fallback), least, most)
	return int(n), err
}
