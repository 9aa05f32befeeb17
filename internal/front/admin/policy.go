package admin

import (
	"context"
	"encoding/json"
	"net/http"

	"geminga/internal/topics/catalog"
	"geminga/internal/topics/policy"
)

// policyForm is how one policy looks in Pulsar's API. Its routes, and its place
// in a namespace's document, follow from that.
type policyForm struct {
	kind policy.Kind
	// The last segment of its path under a namespace, and under a topic. Either
	// is empty if the policy cannot be set there.
	namespacePath, topicPath string
	// member is its name in a namespace's document.
	member string
	// parse sets the policy in o, from JSON that is not null.
	parse    func(document json.RawMessage, o *policy.Overrides) error
	describe func(policy.Policies) any
}

var policyForms = []policyForm{
	{policy.Persistence, "persistence", "persistence", "persistence", parsePersistence, describePersistence},
}

// scopeFinder returns the namespace or topic that a request is about.
type scopeFinder func(*Server, context.Context, *request) (catalog.Scope, error)

func policyRoutes() (all []route) {
	for _, form := range policyForms {
		if form.namespacePath != "" {
			all = append(all, form.routes(namespacePath+"/"+form.namespacePath, (*Server).namespaceScope)...)
		}
		if form.topicPath != "" {
			all = append(all, form.routes(topicPath+"/"+form.topicPath, (*Server).topicScope)...)
		}
	}
	return all
}

func (f policyForm) routes(path string, find scopeFinder) []route {
	in := func(handle func(context.Context, *Server, *request, catalog.Scope) (any, error)) handler {
		return func(s *Server, ctx context.Context, r *request) (any, error) {
			scope, err := find(s, ctx, r)
			if err != nil {
				return nil, err
			}
			return handle(ctx, s, r, scope)
		}
	}
	return []route{{"GET", path, in(f.get)}, {"POST", path, in(f.set)}, {"DELETE", path, in(f.remove)}}
}

func (s *Server) namespaceScope(ctx context.Context, r *request) (catalog.Scope, error) {
	ns, err := s.opts.Catalog.Namespace(ctx, r.namespace)
	return ns.Scope(), err
}

func (s *Server) topicScope(ctx context.Context, r *request) (catalog.Scope, error) {
	switch global, err := r.flag("isGlobal", false); {
	case err != nil:
		return catalog.Scope{}, err
	case global:
		return catalog.Scope{}, fail(http.StatusNotImplemented, "Global topic policies are not supported, since there is one cluster; leave out isGlobal")
	}
	found, err := s.opts.Catalog.ResolveFresh(ctx, r.topic)
	if err == nil && found.Partition >= 0 {
		err = fail(http.StatusPreconditionFailed, "%s is one partition, and follows the policies of %s; name that topic", r.topic, found.Topic.Name)
	}
	return found.Topic.Scope(), err
}

func (f policyForm) get(ctx context.Context, s *Server, r *request, scope catalog.Scope) (any, error) {
	applied, err := r.flag("applied", false)
	if err != nil {
		return nil, err
	}
	layers, err := s.opts.Catalog.Policies(ctx, scope)
	if err != nil {
		return nil, err
	}
	if !applied && !f.kind.SetIn(layers.Own()) {
		return emptyBody{}, nil
	}
	return f.describe(s.opts.Broker.Policies(layers)), nil
}

func (f policyForm) set(ctx context.Context, s *Server, r *request, scope catalog.Scope) (any, error) {
	var document *json.RawMessage
	if err := r.decode(&document); err != nil {
		return nil, err
	}
	if document == nil {
		return nil, fail(http.StatusBadRequest, "The body must hold the %s policy; to remove it, use DELETE", f.kind)
	}
	value := &policy.Overrides{}
	err := f.parse(*document, value)
	if err == nil {
		r.warnings, err = policy.Check(value)
	}
	if err != nil {
		return nil, err
	}
	return nil, s.opts.Broker.SetPolicy(ctx, scope, f.kind, value)
}

func (f policyForm) remove(ctx context.Context, s *Server, _ *request, scope catalog.Scope) (any, error) {
	return nil, s.opts.Broker.SetPolicy(ctx, scope, f.kind, nil)
}

// takePolicies removes the policies from a namespace's document. It returns nil
// if that sets none.
func (r *request) takePolicies(members map[string]json.RawMessage) (set *policy.Overrides, err error) {
	for _, form := range policyForms {
		document, named := members[form.member]
		delete(members, form.member)
		if !named || string(document) == "null" {
			continue
		}
		if set == nil {
			set = &policy.Overrides{}
		}
		if err := form.parse(document, set); err != nil {
			return nil, err
		}
	}
	r.warnings, err = policy.Check(set)
	return set, err
}

// putPolicies adds the policies that a namespace sets to its document.
func putPolicies(members map[string]any, set *policy.Overrides) {
	for _, form := range policyForms {
		if form.kind.SetIn(set) {
			members[form.member] = form.describe(policy.Policies{}.With(set))
		}
	}
}
