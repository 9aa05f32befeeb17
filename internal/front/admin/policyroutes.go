package admin

import (
	"context"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"geminga/internal/base/name"
	"geminga/internal/topics/catalog"
	"geminga/internal/topics/policy"
	"geminga/internal/topics/policy/policypb"
)

// otherPolicyRoutes are those that do not get, set or remove one whole policy.
func otherPolicyRoutes() []route {
	named, rate, properties := formOf(policy.NamedDispatchRates), formOf(policy.SubscriptionDispatchRate).sample(), map[string]string{}
	offload := formOf(policy.OffloadKind)
	return slices.Concat(backlogQuotaRoutes(namespaceHolder), backlogQuotaRoutes(topicHolder), []route{
		topicHolder.on("DELETE", "policies", (*Server).clearPolicies, "Remove all of a topic's policies, global and local").query(),

		namespaceHolder.on("DELETE", "removeOffloadPolicies", offload.by((*Server).removePolicy), "Stop overriding "+offload.About),

		topicHolder.on("GET", named.Topic, (*Server).getNamedRate, "Get "+named.About, "applied").gives(rate),
		topicHolder.on("POST", named.Topic, (*Server).changeNamedRate, "Set "+named.About).takes(rate),
		topicHolder.on("DELETE", named.Topic, (*Server).changeNamedRate, "Stop overriding "+named.About),

		namespaceHolder.on("GET", "properties", (*Server).getNamespaceProperties, "Get a namespace's properties").gives(properties),
		namespaceHolder.on("PUT", "properties", (*Server).setNamespaceProperties, "Add to a namespace's properties").takes(properties),
		namespaceHolder.on("DELETE", "properties", formOf(policy.Properties).by((*Server).removePolicy), "Remove all of a namespace's properties"),
		namespaceHolder.on("GET", "property/{key}", (*Server).getNamespaceProperty, "Get one property of a namespace").gives(plainText("")),
		namespaceHolder.on("PUT", "property/{key}/{value}", (*Server).setNamespaceProperty, "Set one property of a namespace"),
		namespaceHolder.on("DELETE", "property/{key}", (*Server).removeNamespaceProperty, "Remove one property of a namespace").gives(plainText("")),
	})
}

const (
	noEntryFilters   = "Entry filters are Java plug-ins."
	noResourceGroups = "It has no resource groups."
)

var lackingPolicyRoutes = slices.Concat(
	lacking("GET POST DELETE", namespacePath+"/entryFilters", noEntryFilters),
	lacking("GET POST DELETE", topicPath+"/entryFilters", noEntryFilters),
	lacking("GET DELETE", namespacePath+"/resourcegroup", noResourceGroups),
	lacking("POST", namespacePath+"/resourcegroup/{resourcegroup}", noResourceGroups),
	lacking("GET PUT DELETE", topicPath+"/shadowTopics", "It has no shadow topics."),
	lacking("GET POST DELETE", namespacePath+"/scalableTopicAutoScalePolicy", "It has no scalable topics."),
	lacking("GET POST DELETE", namespacePath+"/allowedTopicPropertyKeysForMetrics", "Its metrics take no labels from topics' properties."),
	lacking("POST", namespacePath+"/migration", "Moving to another cluster takes geo-replication."),
)

func (s *Server) clearPolicies(ctx context.Context, _ *request, scope catalog.Scope) (any, error) {
	return nil, s.opts.Broker.ClearPolicies(ctx, scope)
}

// backlogQuotaRoutes serve two policies, which the query tells apart.
func backlogQuotaRoutes(h holder) []route {
	const parameter = "backlogQuotaType"
	size, age := formOf(policy.BacklogSize), formOf(policy.BacklogAge)
	either := func(handle policyHandler) scopeHandler {
		return func(s *Server, ctx context.Context, r *request, scope catalog.Scope) (any, error) {
			switch quotaType := r.URL.Query().Get(parameter); quotaType {
			case size.Key, "":
				return handle(s, ctx, r, scope, size)
			case age.Key:
				return handle(s, ctx, r, scope, age)
			default:
				return nil, fail(http.StatusBadRequest, "%s must be %s or %s, not %.40q", parameter, size.Key, age.Key, quotaType)
			}
		}
	}
	getBoth := func(s *Server, ctx context.Context, r *request, scope catalog.Scope) (any, error) {
		layers, applied, err := s.askedLayers(ctx, r, scope)
		if err != nil {
			return nil, err
		}
		quotas := map[string]any{}
		for _, f := range []policyForm{size, age} {
			if shown := s.shown(f.Kind, layers, applied); f.Kind.SetIn(shown) {
				quotas[f.Key] = f.describe(shown)
			}
		}
		return quotas, nil
	}
	return []route{
		h.on("GET", size.Topic+"Map", getBoth, "Get the backlog quotas, by their types", "applied").gives(size.keyedSample()),
		h.on("POST", size.Topic, either((*Server).setPolicy), "Set "+size.About+", or its greatest age", parameter).takes(size.sample()),
		h.on("DELETE", size.Topic, either((*Server).removePolicy), "Stop overriding "+size.About+", or its greatest age", parameter),
	}
}

// ratedSubscription returns the name before /dispatchRate, which Pulsar's clients
// form-encode once, unlike a subscription's name elsewhere.
func (r *request) ratedSubscription() (string, error) {
	segments := strings.Split(strings.TrimSuffix(r.rawPath(), "/"), "/")
	subscription, err := url.QueryUnescape(segments[len(segments)-2])
	if err != nil {
		return "", fail(http.StatusBadRequest, "The subscription in the path is badly escaped: %v", err)
	}
	return subscription, name.ValidateSubscription(subscription)
}

func (s *Server) getNamedRate(ctx context.Context, r *request, scope catalog.Scope) (any, error) {
	subscription, err := r.ratedSubscription()
	if err != nil {
		return nil, err
	}
	layers, applied, err := s.askedLayers(ctx, r, scope)
	if err != nil {
		return nil, err
	}
	f := formOf(policy.SubscriptionDispatchRate)
	if own := layers.Own().GetNamedDispatchRates().GetBySubscription()[subscription]; own != nil {
		return f.describe(&policy.Overrides{SubscriptionDispatchRate: own}), nil
	}
	if applied {
		return f.describe(s.shown(f.Kind, layers, applied)), nil
	}
	return emptyBody{}, nil
}

func (s *Server) changeNamedRate(ctx context.Context, r *request, scope catalog.Scope) (any, error) {
	var given *policy.Overrides
	subscription, err := r.ratedSubscription()
	if err == nil && r.Method != http.MethodDelete {
		given, err = formOf(policy.SubscriptionDispatchRate).read(r)
	}
	if err != nil {
		return nil, err
	}
	return nil, s.opts.Broker.ChangePolicies(ctx, scope, func(own *policy.Overrides) *policy.Overrides {
		rates := map[string]*policypb.DispatchRate{}
		maps.Copy(rates, own.GetNamedDispatchRates().GetBySubscription())
		if rates[subscription] = given.GetSubscriptionDispatchRate(); given == nil {
			delete(rates, subscription)
		}
		return policy.NamedDispatchRates.Replace(own, &policy.Overrides{NamedDispatchRates: &policypb.DispatchRates{BySubscription: rates}})
	})
}

func (s *Server) namespaceProperties(ctx context.Context, scope catalog.Scope) (map[string]string, error) {
	layers, err := s.opts.Catalog.Policies(ctx, scope)
	if err != nil {
		return nil, err
	}
	return orEmpty(layers.Own().GetProperties().GetValues()), nil
}

func (s *Server) changeNamespaceProperties(ctx context.Context, scope catalog.Scope, change func(map[string]string)) error {
	return s.opts.Broker.ChangePolicies(ctx, scope, func(own *policy.Overrides) *policy.Overrides {
		values := maps.Clone(orEmpty(own.GetProperties().GetValues()))
		change(values)
		return policy.Properties.Replace(own, &policy.Overrides{Properties: &policypb.Properties{Values: values}})
	})
}

func (s *Server) getNamespaceProperties(ctx context.Context, _ *request, scope catalog.Scope) (any, error) {
	return s.namespaceProperties(ctx, scope)
}

func (s *Server) setNamespaceProperties(ctx context.Context, r *request, scope catalog.Scope) (any, error) {
	given, err := formOf(policy.Properties).read(r)
	if err != nil {
		return nil, err
	}
	return nil, s.changeNamespaceProperties(ctx, scope, func(values map[string]string) { maps.Copy(values, given.GetProperties().GetValues()) })
}

// property returns the key and value in the path, which Pulsar's clients form-encode.
func (r *request) property() (key, value string, err error) {
	segments := strings.Split(strings.TrimSuffix(r.rawPath(), "/"), "/")[strings.Count(namespacePath, "/")+2:]
	key, err = url.QueryUnescape(segments[0])
	if err == nil && len(segments) > 1 {
		value, err = url.QueryUnescape(segments[1])
	}
	if err != nil {
		return "", "", fail(http.StatusBadRequest, "The property in the path is badly escaped: %v", err)
	}
	return key, value, nil
}

func (s *Server) getNamespaceProperty(ctx context.Context, r *request, scope catalog.Scope) (any, error) {
	key, _, err := r.property()
	if err != nil {
		return nil, err
	}
	values, err := s.namespaceProperties(ctx, scope)
	if value, found := values[key]; found {
		return plainText(value), nil
	}
	return nil, err
}

func (s *Server) setNamespaceProperty(ctx context.Context, r *request, scope catalog.Scope) (any, error) {
	key, value, err := r.property()
	if err != nil {
		return nil, err
	}
	return nil, s.changeNamespaceProperties(ctx, scope, func(values map[string]string) { values[key] = value })
}

// removeNamespaceProperty answers with the value that it had.
func (s *Server) removeNamespaceProperty(ctx context.Context, r *request, scope catalog.Scope) (old any, err error) {
	key, _, err := r.property()
	if err != nil {
		return nil, err
	}
	err = s.changeNamespaceProperties(ctx, scope, func(values map[string]string) {
		if value, found := values[key]; found {
			old = plainText(value)
		}
		delete(values, key)
	})
	return old, err
}
