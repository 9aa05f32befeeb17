package node

import (
	"net/http"

	"geminga/internal/front/agent"
	"geminga/internal/front/ops"
	"geminga/internal/front/web"
	"geminga/internal/topics/access"
	"geminga/internal/topics/schema"
)

// newWeb needs the broker and its Pulsar front, of which web clients are clients.
func (n *Node) newWeb(f *fronts, schemas *schema.Registry, guard access.Guard) *web.Server {
	s := n.opts.Settings
	server := web.NewServer(web.Options{
		Settings: s.Web, Broker: f.broker, CatchUp: f.catalog.CatchUp, Schemas: schemas, Guard: guard, Census: &f.pulsar.Limits().Census, Logger: n.log,
		Agent: agent.Options{Dial: f.pulsar.DialOwner, Version: n.opts.Version, KeepAlive: s.KeepAlive, MaxMessageSize: s.MaxMessageSize},
	})
	n.metrics.watch(func() []sample {
		return []sample{gauge("geminga_web_clients", "Open WebSockets, and REST messaging requests under way.", server.Clients())}
	})
	return server
}

func (n *Node) serveWeb(w http.ResponseWriter, r *http.Request) {
	switch f := n.serving.Load(); {
	case f != nil:
		f.web.ServeHTTP(w, r)
	case n.roles.Has(Broker):
		ops.Refuse(w, http.StatusServiceUnavailable, n.whyUnready())
	default:
		ops.Refuse(w, http.StatusNotImplemented, ops.ErrNotBroker)
	}
}
