package admin

import (
	"context"
	"errors"
	"net/http"

	"geminga/internal/topics/access"
	"geminga/internal/topics/catalog"
)

// authorize judges a request before anything is looked up for it.
func (s *Server) authorize(ctx context.Context, r *request, need access.Need) error {
	guard := s.opts.Guard
	if guard.Enforced && r.Method != http.MethodGet {
		s.opts.Catalog.CatchUp(ctx) // While etcd answers, no change rests on a right that is gone.
	}
	target := access.Target{Tenant: r.tenant, Namespace: r.namespace.Name, Topic: r.topic, Subscription: r.subscription}
	err := guard.Check(ctx, r.who(), need, target)
	if !errors.Is(err, access.ErrDenied) {
		return err
	}
	onTopic := r.topic.Local != ""
	// Pulsar's tools expect to be told of a mistyped tenant. Nothing within one is shown.
	if need == access.TenantAdmin && !onTopic && r.caller.Role != "" {
		if _, missing := s.opts.Catalog.Tenant(ctx, r.tenant); errors.Is(missing, catalog.ErrTenantNotFound) {
			return errNoTenant
		}
	}
	// Pulsar uses both statuses for a refusal, and scripts compare them.
	if onTopic || r.namespace.Name == "" || need == access.Superuser {
		return fail(http.StatusUnauthorized, "%v", err)
	}
	return err
}
