package admin

import (
	"context"
	"net/http"
	"slices"
	"strings"

	"geminga/internal/topics/access"
)

// handler returns what to send: nil for no content, emptyBody, plainText, an
// http.Handler that writes the whole response, or a value for JSON.
type handler func(*Server, context.Context, *request) (any, error)

// route is all that is known of one method and path. Who may call it, and its
// part of the OpenAPI document, follow from that.
type route struct {
	// A segment of the path in braces is a parameter. {domain} matches only a topic's
	// domain, and {rest...} whatever is left, if no other route does.
	method, path string
	// need is judged on the tenant, namespace, topic and subscription in the path.
	need    access.Need
	handle  handler
	summary string

	parameters []string
	// body and result are values of the types that are sent and answered as JSON.
	body, result any
	// lacking marks a route that answers 501, for which summary is the reason.
	lacking bool
}

func on(method, path string, need access.Need, handle handler, summary string) route {
	return route{method: method, path: path, need: need, handle: handle, summary: summary}
}

// lacking returns routes of Pulsar's that geminga has no feature for. The
// methods are separated by spaces, and the reason is a sentence.
func lacking(methods, path, reason string) (all []route) {
	refuse := func(*Server, context.Context, *request) (any, error) {
		return nil, fail(http.StatusNotImplemented, "This is not supported by geminga. %s", reason)
	}
	for method := range strings.FieldsSeq(methods) {
		all = append(all, route{method: method, path: path, need: access.Anyone, handle: refuse, summary: reason, lacking: true})
	}
	return all
}

// query names the query parameters that the route acts on.
func (r route) query(names ...string) route { r.parameters = names; return r }

func (r route) takes(body any) route   { r.body = body; return r }
func (r route) gives(result any) route { r.result = result; return r }

const (
	namespacePath = "/admin/v2/namespaces/{tenant}/{namespace}"
	topicsPath    = "/admin/v2/{domain}/{tenant}/{namespace}"
	topicPath     = topicsPath + "/{topic}"
)

func allRoutes() []route {
	return slices.Concat(
		lookupRoutes, clusterRoutes, brokerRoutes, brokerStatsRoutes, resourceQuotaRoutes, isolationRoutes, bookieRoutes,
		tenantRoutes, namespaceRoutes, bundleRoutes, policyRoutes(), grantRoutes,
		topicRoutes, statsRoutes, compactionRoutes, offloadRoutes, terminationRoutes, subscriptionRoutes, messageRoutes, schemaRoutes,
		viewRoutes, lackingRoutes,
	)
}

// maxSegments is more than any route has. It bounds the work of splitting.
const maxSegments = 16

const rest = "{rest...}"

// routeTree finds routes by the segments of a path.
type routeTree struct {
	// next is keyed by a fixed segment, by "{domain}" or "{rest...}", or by "{}" for any other parameter.
	next     map[string]*routeTree
	byMethod map[string]route
}

func newRouteTree(routes []route) *routeTree {
	newNode := func() *routeTree { return &routeTree{map[string]*routeTree{}, map[string]route{}} }
	root := newNode()
	for _, r := range routes {
		node := root
		for segment := range strings.SplitSeq(r.path, "/") {
			if strings.HasPrefix(segment, "{") && segment != "{domain}" && segment != rest {
				segment = "{}"
			}
			if node.next[segment] == nil {
				node.next[segment] = newNode()
			}
			node = node.next[segment]
		}
		if _, taken := node.byMethod[r.method]; taken {
			panic("admin: two routes for " + r.method + " " + r.path)
		}
		node.byMethod[r.method] = r
	}
	return root
}

// find matches a path that is still escaped, since a name may hold %2F and each
// kind of name has an escaping of its own. So do the parameters.
func (t *routeTree) find(method, rawPath string) (_ route, params map[string]string, found bool) {
	segments := strings.SplitN(strings.TrimSuffix(rawPath, "/"), "/", maxSegments)
	r, found := t.descend(method, segments)
	params = map[string]string{}
	for i, segment := range strings.Split(r.path, "/") {
		if key, isParam := strings.CutPrefix(segment, "{"); isParam && segment != rest {
			params[strings.TrimSuffix(key, "}")] = segments[i]
		}
	}
	return r, params, found
}

// descend prefers a fixed segment to a parameter.
func (t *routeTree) descend(method string, segments []string) (route, bool) {
	if t == nil {
		return route{}, false
	}
	if len(segments) == 0 {
		if r, found := t.byMethod[method]; found {
			return r, true
		}
		return t.next[rest].descend(method, nil)
	}
	var keys []string
	segment := segments[0]
	if !strings.HasPrefix(segment, "{") {
		keys = append(keys, segment)
	}
	if segment == "persistent" || segment == "non-persistent" {
		keys = append(keys, "{domain}")
	}
	if segment != "" {
		keys = append(keys, "{}")
	}
	for _, key := range keys {
		if r, found := t.next[key].descend(method, segments[1:]); found {
			return r, true
		}
	}
	return t.next[rest].descend(method, nil)
}
