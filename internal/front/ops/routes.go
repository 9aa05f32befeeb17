package ops

import (
	"context"
	"errors"
	"net/http"
	"slices"

	"geminga/internal/base/auth"
	"geminga/internal/base/meta/etcdstore"
	"geminga/internal/cluster/balance"
	"geminga/internal/cluster/directory"
	"geminga/internal/cluster/repair"
	"geminga/internal/front/admin"
	"geminga/internal/front/openapi"
	"geminga/internal/front/web"
	"geminga/internal/topics/access"
)

type route struct {
	openapi.Operation
	serve http.HandlerFunc
	// unaudited marks a step of something whose start and end are in the trail.
	unaudited bool
}

// on returns a route for superusers.
func on(method, path string, serve http.HandlerFunc, summary string, result any) route {
	return route{Operation: openapi.Operation{Method: method, Path: Prefix + path, Need: access.Superuser, Summary: summary, Result: result}, serve: serve}
}

func (s *Server) routes() []route {
	acceptLoss := on("POST", "repair/accept-loss", s.answer(s.acceptLoss), "Give up entries that have no copy left", Accepted{})
	acceptLoss.Body = AcceptLoss{}
	document := on("GET", "openapi.json", s.answer(s.document), "Get this document", nil)
	document.Need = access.Anyone
	return slices.Concat(s.statusRoutes(), s.doctorRoutes(), s.trashRoutes(), s.auditRoutes(), s.upgradeRoutes(), s.metadataRoutes(), s.backupRoutes(), s.restoreRoutes(), []route{
		on("GET", "repair", s.answer(s.repairStatus), "Get the state of repair", repair.Status{}),
		acceptLoss,
		on("PUT", "repair/replicate", s.answer(s.startReplication), "Raise stored ledgers to the default quorums", nil),
		on("DELETE", "repair/replicate", s.answer(s.cancelReplication), "Stop raising stored ledgers", nil),
		on("GET", "bookies", s.answer(s.listBookies), "List the bookies", []Bookie{}),
		on("GET", "bookies/{name}/decommission", s.answer(s.decommissionStatus), "Get a decommission's progress", Decommission{}),
		on("PUT", "bookies/{name}/decommission", s.answer(s.startDecommission), "Move a bookie's data away", nil),
		on("DELETE", "bookies/{name}/decommission", s.answer(s.cancelDecommission), "Cancel a decommission", nil),
		on("GET", "meta/members", s.answer(s.listMembers), "List etcd's members", []etcdstore.Member{}),
		on("DELETE", "meta/members/{name}", s.answer(s.removeMember), "Remove one of etcd's members", nil),
		on("GET", "meta/snapshot", s.streamSnapshot, "Download a snapshot of etcd", nil),

		on("GET", "brokers", s.asBroker(listBrokers), "List the brokers and their load", []Broker{}),
		on("PUT", "brokers/{name}/cordon", s.asBroker(s.setStanding(directory.Cordoned)), "Give a broker no more bundles", nil),
		on("DELETE", "brokers/{name}/cordon", s.asBroker(s.setStanding(directory.InService)), "Put a broker back in service", nil),
		on("PUT", "brokers/{name}/drain", s.asBroker(s.setStanding(directory.Draining)), "Move a broker's bundles away", nil),
		on("GET", "brokers/{name}/drain", s.asBroker(drainStatus), "Get a drain's progress", Drain{}),
		on("GET", "bundles/{tenant}/{namespace}", s.asBroker(listBundles), "List a namespace's bundles and their load", []Bundle{}),
		on("GET", "balance/plan", s.asBroker(plan), "Get the balancer's next steps", balance.Plan{}),
		on("GET", "capacity", s.asBroker(s.capacity), "Get advice on the number of brokers and bookies", Capacity{}),
		on("GET", "policies/lock", s.asBroker(policyLock), "Get whether policies are read-only", PolicyLock{}),
		on("PUT", "policies/lock", s.asBroker(lockPolicies(true)), "Make policies read-only", nil),
		on("DELETE", "policies/lock", s.asBroker(lockPolicies(false)), "Let policies change again", nil),
		document,
	})
}

// guarded refuses a caller who does not meet the route's need.
func (s *Server) guarded(r route) http.HandlerFunc {
	return func(w http.ResponseWriter, request *http.Request) {
		caller, _ := auth.IdentityFrom(request.Context())
		if err := s.opts.Access.Judge(access.Caller{Role: caller.Role, Node: caller.Node}, r.Need, access.Target{}, access.Rights{}); err != nil {
			Refuse(w, http.StatusUnauthorized, err)
			return
		}
		s.audited(r, w, request)
	}
}

func (s *Server) document(context.Context, *http.Request) (any, error) {
	operations := append(admin.Operations(), web.Operations()...)
	for _, r := range s.routes() {
		operations = append(operations, r.Operation)
	}
	return openapi.Document(s.opts.Version, operations), nil
}

// answer sends a handler's result as JSON, or if it is nil, not at all.
func (s *Server) answer(handle func(context.Context, *http.Request) (any, error)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		ctx, cancel := context.WithTimeout(r.Context(), requestTimeout)
		defer cancel()
		result, err := handle(ctx, r)
		if err != nil {
			s.refuse(w, r, err)
			return
		}
		if r.Method != http.MethodGet && r.Method != http.MethodHead {
			caller, _ := auth.IdentityFrom(ctx)
			s.opts.Logger.Info("admin request done", "method", r.Method, "path", r.URL.Path, "client", r.RemoteAddr, "role", caller.Role)
		}
		if result == nil {
			w.WriteHeader(http.StatusNoContent)
			return
		}
		respond(w, http.StatusOK, result)
	}
}

type brokerHandler func(context.Context, Local, *http.Request) (any, error)

// asBroker is answer for a route that only a broker serves.
func (s *Server) asBroker(handle brokerHandler) http.HandlerFunc {
	return s.answer(func(ctx context.Context, r *http.Request) (any, error) {
		switch local, err := s.opts.Local(); {
		case errors.Is(err, ErrNotBroker):
			return nil, fail(http.StatusNotImplemented, "%v", err)
		case err != nil:
			return nil, fail(http.StatusServiceUnavailable, "%v", err)
		default:
			return handle(ctx, local, r)
		}
	})
}
