package admin

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"

	"geminga/internal/base/config"
	"geminga/internal/topics/access"
	"geminga/internal/topics/catalog"
	"geminga/internal/topics/policy"
	"geminga/internal/topics/policy/policypb"
)

var offloadKinds = []policy.Kind{policy.OffloadKind, policy.OffloadBytes, policy.OffloadSeconds, policy.OffloadLag}

func isAboutOffload(kind policy.Kind) bool { return slices.Contains(offloadKinds, kind) }

func (s *Server) setOffload(ctx context.Context, r *request, scope catalog.Scope, kind policy.Kind, value *policy.Overrides) error {
	layers, err := s.opts.Catalog.Policies(ctx, scope)
	if err != nil {
		return err
	}
	old := layers.Own().GetOffload()
	layers[len(layers)-1] = replaceOffload(layers.Own(), kind, value)
	if err := s.judgeOffload(r, layers, value.GetOffload(), old); err != nil {
		return err
	}
	return s.opts.Broker.ChangePolicies(ctx, scope, func(own *policy.Overrides) *policy.Overrides { return replaceOffload(own, kind, value) })
}

// judgeOffload refuses a store that the caller may not choose, or that cannot be used, and marks
// a superuser's choice. The layers are as they will be. given is the part of the last one that
// the request sets, if any, and old is what that replaces.
func (s *Server) judgeOffload(r *request, layers catalog.Layers, given, old *policypb.Offload) error {
	named := policy.StoreNamedBy(given)
	if strings.Contains(named.Endpoint, "@") {
		r.body = nil // The audit trail would keep the password.
		return fail(http.StatusBadRequest, "%v", named.Check())
	}
	if named != (config.OffloadStore{}) {
		caller := access.Caller{Role: r.caller.Role, Node: r.caller.Node}
		kept := old.GetBySuperuser() && policy.StoreNamedBy(old) == named
		given.BySuperuser = kept || s.opts.Guard.CheckCached(caller, access.Superuser, access.Target{}) == nil
	}
	o := s.opts.Broker.Policies(layers).Offload
	switch err := o.Obstacle(); {
	case err == nil:
	case named == config.OffloadStore{}:
		if o.HasThreshold() {
			r.warnings = append(r.warnings, "the policy is stored, but has no effect for now, since "+err.Error())
		}
	case errors.Is(err, policy.ErrForeignStore) && o.Store.Driver == "":
		// Pulsar lets a tenant's admin do this, and here it stops no offloading.
		r.warnings = append(r.warnings, "the policy is stored, but has no effect, since "+err.Error())
	case errors.Is(err, policy.ErrForeignStore):
		return fail(http.StatusForbidden, "Only a superuser may choose a store other than the one in force; leave out the driver, bucket, region, endpoint and directory")
	default:
		return fail(http.StatusPreconditionFailed, "Cannot offload there: %v", err)
	}
	return nil
}

// A namespace's thresholds and lag can be set alone or within offloadPolicies, where they
// win. As in Pulsar, the last write counts, and the route of either form shows it.

// replaceOffload is Kind.Replace, and takes a number that is set alone out of offloadPolicies.
func replaceOffload(own *policy.Overrides, kind policy.Kind, value *policy.Overrides) *policy.Overrides {
	changed := kind.Replace(own, value)
	switch within := changed.Offload; {
	case within == nil:
	case kind == policy.OffloadBytes:
		within.ThresholdBytes, within.TriggerBytes = nil, nil
	case kind == policy.OffloadSeconds:
		within.ThresholdSeconds = nil
	case kind == policy.OffloadLag:
		within.DeletionLagMs = nil
	}
	return changed
}

// withOffloadNumbers returns own with those numbers in both forms, if kind is about them.
func withOffloadNumbers(own *policy.Overrides, kind policy.Kind) *policy.Overrides {
	if !isAboutOffload(kind) || own.GetOffload() == nil {
		return own
	}
	o := proto.CloneOf(own)
	for within, alone := range map[**int64]**int64{
		&o.Offload.ThresholdBytes: &o.OffloadThresholdBytes, &o.Offload.ThresholdSeconds: &o.OffloadThresholdSeconds,
		&o.Offload.DeletionLagMs: &o.OffloadDeletionLagMs,
	} {
		if *within == nil {
			*within = *alone
		}
		*alone = *within
	}
	return o
}
