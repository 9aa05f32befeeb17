package cli

import (
	"net/url"
	"strings"

	"geminga/internal/base/name"
	"geminga/internal/front/view"
)

// nameFinders list the candidates for each placeholder. They need not filter them.
var nameFinders = map[string]func(nameQuery) []string{
	"CONTEXT":      findContexts,
	"TENANT":       findTenants,
	"NAMESPACE":    findNamespaces,
	"TOPIC":        findTopics,
	"SUBSCRIPTION": findSubscriptions,
	"GROUP":        findGroups,
	"BROKER":       func(q nameQuery) []string { return findNodes(q, "brokers") },
	"BOOKIE":       func(q nameQuery) []string { return findNodes(q, "bookies") },
}

func findContexts(nameQuery) []string {
	file, _ := readContexts() // A file that cannot be read has none to offer.
	return file.names()
}

// findTenants falls back on the namespaces, since only a superuser may list tenants.
func findTenants(q nameQuery) (tenants []string) {
	if q.get(pulsarAPI+"tenants", nil, &tenants); tenants != nil {
		return tenants
	}
	for _, namespace := range findNamespaces(q) {
		tenant, _, _ := strings.Cut(namespace, "/")
		tenants = append(tenants, tenant)
	}
	return tenants
}

func findNamespaces(q nameQuery) (names []string) {
	var page view.Namespaces
	q.get("namespaces", nil, &page)
	for _, namespace := range page.Namespaces {
		names = append(names, namespace.Name)
	}
	return names
}

// findTopics writes names as the user began to: short, with a namespace, or in
// full. Until a namespace is typed, namespaces stand for their topics.
func findTopics(q nameQuery) (names []string) {
	scheme, path := "", q.typed
	if domain, rest, ok := strings.Cut(q.typed, "://"); ok {
		scheme, path = domain+"://", rest
	}
	parts := strings.SplitN(path, "/", 3)
	namespace, written := name.Default().String(), ""
	if len(parts) == 3 {
		namespace = parts[0] + "/" + parts[1]
		written = scheme + namespace + "/"
	} else {
		for _, found := range findNamespaces(q) {
			names = append(names, scheme+found+"/")
		}
		if scheme != "" || len(parts) == 2 {
			return names
		}
	}
	var page view.Topics
	q.get("topics", url.Values{"namespace": {namespace}, "search": {namespace + "/" + parts[len(parts)-1]}, "limit": {"1000"}}, &page)
	if scheme == "" {
		scheme = string(name.Persistent) + "://"
	}
	for _, topic := range page.Topics {
		if local, ok := strings.CutPrefix(topic.Name, scheme+namespace+"/"); ok {
			names = append(names, written+local)
		}
	}
	// A shell would fill in what a page of names has in common, which the rest may lack.
	if page.Next != "" {
		names = append(names, q.typed)
	}
	return names
}

func findSubscriptions(q nameQuery) (names []string) {
	if topic, ok := q.topic(); ok {
		q.get(topicPath(topic)+"/subscriptions", nil, &names)
	}
	return names
}

func findGroups(q nameQuery) (names []string) {
	namespace := name.Default()
	if flag := q.cmd.Flags().Lookup("namespace"); flag != nil && flag.Changed {
		var err error
		if namespace, err = name.ParseNamespace(flag.Value.String()); err != nil {
			return nil
		}
	}
	var page view.Groups
	q.get("groups/"+namespaceSegments(namespace), url.Values{"search": {q.typed}, "limit": {"200"}}, &page)
	for _, group := range page.Groups {
		names = append(names, group.ID)
	}
	return names
}

func findNodes(q nameQuery, route string) (names []string) {
	var nodes []struct{ Name string }
	q.get(route, nil, &nodes)
	for _, node := range nodes {
		names = append(names, node.Name)
	}
	return names
}
