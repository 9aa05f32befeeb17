package admin

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"slices"

	"geminga/internal/base/formats"
	"geminga/internal/topics/access"
	"geminga/internal/topics/catalog"
	"geminga/internal/topics/policy"
	"geminga/internal/topics/policy/policypb"
)

type policyBroker interface {
	Policies(layers catalog.Layers) policy.Policies
	SetPolicy(ctx context.Context, scope catalog.Scope, kind policy.Kind, value *policy.Overrides) error
	ChangePolicies(ctx context.Context, scope catalog.Scope, change func(own *policy.Overrides) *policy.Overrides) error
	ClearPolicies(ctx context.Context, scope catalog.Scope) error
	RequireFormat(ctx context.Context, f formats.Feature) error
}

// errTopicLevelOff starts with Pulsar's words.
var errTopicLevelOff = fail(http.StatusMethodNotAllowed,
	"Topic level policies is disabled, to enable the topic level policy and retry. The setting is topicLevelPoliciesEnabled.")

// holder is a place where policies are set: namespaces, or topics.
type holder struct {
	path string
	// parameters are those that find reads.
	parameters []string
	find       func(*Server, context.Context, *request) (catalog.Scope, error)
}

var (
	namespaceHolder = holder{namespacePath, nil, (*Server).namespaceScope}
	topicHolder     = holder{topicPath, []string{"isGlobal"}, (*Server).topicScope}
)

// scopeHandler is a handler that is given the namespace or topic in the path.
type scopeHandler func(*Server, context.Context, *request, catalog.Scope) (any, error)

func (h holder) on(method, subpath string, handle scopeHandler, summary string, parameters ...string) route {
	return on(method, h.path+"/"+subpath, access.TenantAdmin, func(s *Server, ctx context.Context, r *request) (any, error) {
		scope, err := h.find(s, ctx, r)
		if err != nil {
			return nil, err
		}
		result, err := handle(s, ctx, r, scope)
		return result, policyFailure(err)
	}, summary).query(slices.Concat(h.parameters, parameters)...)
}

// policyHandler is a scopeHandler that serves any policy.
type policyHandler func(*Server, context.Context, *request, catalog.Scope, policyForm) (any, error)

func (f policyForm) by(handle policyHandler) scopeHandler {
	return func(s *Server, ctx context.Context, r *request, scope catalog.Scope) (any, error) {
		return handle(s, ctx, r, scope, f)
	}
}

func policyFailure(err error) error {
	switch refusal, refused := errors.AsType[*policy.Refusal](err); {
	case !refused:
		return err
	case refusal.Partitions:
		return fail(http.StatusNotAcceptable, "%s", refusal.Reason)
	default:
		return fail(http.StatusPreconditionFailed, "%s", refusal.Reason)
	}
}

func policyRoutes() (all []route) {
	for _, d := range policy.Descriptions {
		if d.Namespace != "" && !d.OwnRoutes {
			all = append(all, policyForm{d}.routes(namespaceHolder, d.Namespace)...)
		}
		if d.Topic != "" && !d.OwnRoutes {
			all = append(all, policyForm{d}.routes(topicHolder, d.Topic)...)
		}
	}
	return slices.Concat(all, otherPolicyRoutes(), policySourceRoutes(), lackingPolicyRoutes)
}

func (f policyForm) routes(h holder, subpath string) []route {
	var parameters []string
	if f.Query {
		parameters = []string{f.Topic}
	}
	all := []route{
		h.on("GET", subpath, f.by((*Server).getPolicy), "Get "+f.About, "applied").gives(f.sample()),
		h.on("POST", subpath, f.by((*Server).setPolicy), "Set "+f.About, parameters...).takes(f.sample()),
		h.on("DELETE", subpath, f.by((*Server).removePolicy), "Stop overriding "+f.About),
	}
	if f.Put {
		all = append(all, h.on("PUT", subpath, f.by((*Server).setPolicy), "Set "+f.About).takes(f.sample()))
	}
	return all
}

func (s *Server) namespaceScope(ctx context.Context, r *request) (catalog.Scope, error) {
	ns, err := s.opts.Catalog.Namespace(ctx, r.namespace)
	if errors.Is(err, catalog.ErrTenantNotFound) {
		err = errNoTenant
	}
	return ns.Scope(), err
}

func (s *Server) topicScope(ctx context.Context, r *request) (catalog.Scope, error) {
	global, err := r.flag("isGlobal", false)
	if err != nil {
		return catalog.Scope{}, err
	}
	if r.Method != http.MethodGet && s.opts.Broker.Policies(nil).TopicLevelOff {
		return catalog.Scope{}, errTopicLevelOff
	}
	found, err := s.opts.Catalog.ResolveFresh(ctx, r.topic)
	if err == nil && found.Partition >= 0 {
		err = fail(http.StatusPreconditionFailed, "%s is one partition, and follows the policies of %s; name that topic", r.topic, found.Topic.Name)
	}
	if global {
		return found.Topic.GlobalScope(), err
	}
	return found.Topic.Scope(), err
}

// askedLayers returns what a scope sets, and the layers that count if the request
// asks what applies. As in Pulsar, those leave out a topic's other set of policies.
func (s *Server) askedLayers(ctx context.Context, r *request, scope catalog.Scope) (layers catalog.Layers, applied bool, err error) {
	if applied, err = r.flag("applied", false); err != nil {
		return nil, false, err
	}
	if layers, err = s.opts.Catalog.Policies(ctx, scope); len(layers) > 2 {
		layers = catalog.Layers{layers[0], layers.Own()}
	}
	return layers, applied, err
}

// shown returns overrides that hold the answer about a policy, if there is one.
func (s *Server) shown(kind policy.Kind, layers catalog.Layers, applied bool) *policy.Overrides {
	if !applied {
		return withOffloadNumbers(layers.Own(), kind)
	}
	if kind == policy.Replication {
		return &policy.Overrides{ReplicationClusters: &policypb.Names{Names: []string{s.opts.Cluster}}}
	}
	return kind.Applied(s.opts.Broker.Policies(nil), layers...)
}

func (s *Server) getPolicy(ctx context.Context, r *request, scope catalog.Scope, f policyForm) (any, error) {
	layers, applied, err := s.askedLayers(ctx, r, scope)
	if err != nil {
		return nil, err
	}
	ofNamespace := r.topic.Local == ""
	switch shown := s.shown(f.Kind, layers, applied || f.InForce || f.Kind == policy.Replication && ofNamespace); {
	case f.Kind.SetIn(shown):
		return f.describe(shown), nil
	case f.Unset != nil && ofNamespace:
		return f.Unset, nil
	}
	return emptyBody{}, nil
}

func (s *Server) setPolicy(ctx context.Context, r *request, scope catalog.Scope, f policyForm) (any, error) {
	value, err := f.read(r)
	if err == nil {
		err = s.checkClusterPolicy(ctx, f.Kind, value, http.StatusForbidden)
	}
	if err != nil {
		return nil, err
	}
	if isAboutOffload(f.Kind) {
		return nil, s.setOffload(ctx, r, scope, f.Kind, value)
	}
	return nil, s.opts.Broker.SetPolicy(ctx, scope, f.Kind, value)
}

// read returns overrides that have the policy as the request gives it.
func (f policyForm) read(r *request) (*policy.Overrides, error) {
	var document json.RawMessage
	err := r.decode(&document)
	if text := r.URL.Query().Get(f.Topic); f.Query && text != "" && text != "null" {
		document = json.RawMessage(text)
	}
	value := &policy.Overrides{}
	switch {
	case err != nil:
	case !isNull(document):
		err = f.parse(document, value)
	case f.Implied:
		err = f.parse(json.RawMessage("true"), value)
	case !f.NullRemoves:
		err = fail(http.StatusBadRequest, "The body must hold the %s policy; to remove it, use DELETE", f.Kind)
	}
	if err == nil {
		r.warnings, err = policy.Check(value)
	}
	return value, err
}

func (s *Server) removePolicy(ctx context.Context, _ *request, scope catalog.Scope, f policyForm) (any, error) {
	if isAboutOffload(f.Kind) {
		return nil, s.opts.Broker.ChangePolicies(ctx, scope, func(own *policy.Overrides) *policy.Overrides { return replaceOffload(own, f.Kind, nil) })
	}
	return nil, s.opts.Broker.SetPolicy(ctx, scope, f.Kind, nil)
}

// checkClusterPolicy refuses a list of clusters that would take data away from this
// one, or copy it to another. Pulsar deletes what a cluster is no longer listed for.
func (s *Server) checkClusterPolicy(ctx context.Context, kind policy.Kind, value *policy.Overrides, unknownStatus int) error {
	if kind != policy.Replication && kind != policy.AllowedClusters {
		return nil
	}
	clusters := formOf(kind).describe(value).([]string)
	switch err := s.checkClusters(ctx, clusters, unknownStatus); {
	case err != nil:
		return err
	case len(clusters) == 0:
		return fail(http.StatusPreconditionFailed, "ClusterIds should not be null or empty")
	case kind == policy.Replication && !slices.Equal(clusters, []string{s.opts.Cluster}):
		return fail(http.StatusNotImplemented, "Geo-replication is not supported by geminga; name only the cluster %q", s.opts.Cluster)
	case !slices.Contains(clusters, s.opts.Cluster):
		return fail(http.StatusBadRequest, "The allowed clusters must include %q, which holds the namespace", s.opts.Cluster)
	}
	return nil
}
