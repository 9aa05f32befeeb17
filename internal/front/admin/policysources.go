package admin

import (
	"context"
	"encoding/json"
	"maps"
	"slices"

	"google.golang.org/protobuf/proto"

	"geminga/internal/front/view"
	"geminga/internal/topics/access"
	"geminga/internal/topics/catalog"
	"geminga/internal/topics/policy"
)

// policySourceRoutes are ours. Pulsar's routes cannot say where a value comes from: some
// answer with a placeholder or with what is inherited, and none sees all layers at once.
func policySourceRoutes() []route {
	const summary = "Get every policy that applies, and where it comes from"
	namespaces, topics := namespaceHolder, topicHolder
	namespaces.path, topics.path = viewsPath+"/namespaces/{tenant}/{namespace}", topicViewPath
	return []route{
		namespaces.on("GET", "policies", (*Server).getPolicySources, summary).gives([]view.Policy{}),
		topics.on("GET", "policies", (*Server).getPolicySources, summary).gives([]view.Policy{}),
	}
}

// layerPlaces are in the order of catalog.Layers.
var layerPlaces = []string{view.FromNamespace, view.FromGlobal, view.FromTopic}

func (s *Server) getPolicySources(ctx context.Context, r *request, scope catalog.Scope) (any, error) {
	layers, err := s.opts.Catalog.Policies(ctx, scope)
	if err != nil {
		return nil, err
	}
	superuser := s.opts.Guard.CheckCached(r.who(), access.Superuser, access.Target{}) == nil
	var all []view.Policy
	for _, d := range policy.Descriptions {
		switch {
		case d.Namespace == "" && r.topic.Local == "", d.Kind == policy.BookieAffinity && !superuser:
		case d.Kind == policy.NamedDispatchRates:
			all = append(all, s.traceNamedRates(layers)...)
		default:
			all = append(all, s.tracePolicy(policyForm{d}, layers))
		}
	}
	return all, nil
}

func (f policyForm) encode(o *policy.Overrides) json.RawMessage {
	if !f.Kind.SetIn(o) {
		return nil
	}
	document, _ := json.Marshal(f.describe(o)) // It holds only texts, booleans and finite numbers.
	return document
}

// counts reports whether what a layer sets is heeded.
func (s *Server) counts(layer int) bool {
	return layer == 0 || !s.opts.Broker.Policies(nil).TopicLevelOff
}

// tracePolicy adds the layers one at a time, since one that does not set the policy may still change it.
func (s *Server) tracePolicy(f policyForm, layers catalog.Layers) view.Policy {
	layers = mapSlice(layers, func(layer *policy.Overrides) *policy.Overrides { return withOffloadNumbers(layer, f.Kind) })
	applied := func(n int) *policy.Overrides { return f.Kind.Replace(nil, s.shown(f.Kind, layers[:n], true)) }
	traced, value := view.Policy{Kind: string(f.Kind), Set: map[string]json.RawMessage{}}, applied(0)
	if f.Kind.SetIn(value) {
		traced.From = view.FromBroker
	}
	for i, layer := range layers {
		if f.Kind.SetIn(layer) {
			traced.Set[layerPlaces[i]] = f.encode(layer)
		}
		below := value
		if value = applied(i + 1); f.Kind.SetIn(layer) && s.counts(i) || !proto.Equal(value, below) {
			traced.From = layerPlaces[i]
		}
	}
	traced.Value = f.encode(value)
	if f.Kind.SetIn(layers.Own()) {
		layers[len(layers)-1] = f.Kind.Replace(layers.Own(), nil)
		traced.Inherited = f.encode(applied(len(layers)))
	}
	return traced
}

// traceNamedRates has an element for each subscription with a rate of its own.
func (s *Server) traceNamedRates(layers catalog.Layers) (all []view.Policy) {
	f, found := formOf(policy.SubscriptionDispatchRate), map[string]view.Policy{}
	for i, layer := range layers {
		for subscription, rate := range layer.GetNamedDispatchRates().GetBySubscription() {
			traced, seen := found[subscription]
			if !seen {
				traced = view.Policy{Kind: string(policy.NamedDispatchRates), Subscription: subscription, Set: map[string]json.RawMessage{}}
			}
			traced.Set[layerPlaces[i]] = f.encode(&policy.Overrides{SubscriptionDispatchRate: rate})
			if s.counts(i) {
				traced.Value, traced.From = traced.Set[layerPlaces[i]], layerPlaces[i]
			}
			found[subscription] = traced
		}
	}
	for _, subscription := range slices.Sorted(maps.Keys(found)) {
		all = append(all, found[subscription])
	}
	return all
}
