package admin

import (
	"context"
	"net/http"

	"geminga/internal/base/name"
	"geminga/internal/topics/access"
	"geminga/internal/topics/topic"
)

var truncationRoutes = []route{
	on("DELETE", topicPath+"/truncate", access.TenantAdmin, (*Server).truncateTopic, "Remove all of a topic's messages"),
	on("POST", topicPath+"/trim", access.TenantAdmin, (*Server).trimTopic, "Apply retention now"),
}

func (s *Server) truncateTopic(ctx context.Context, r *request) (any, error) {
	if r.topic.Domain == name.NonPersistent {
		return nil, fail(http.StatusPreconditionFailed, "A non-persistent topic stores nothing to truncate")
	}
	return s.changeStored(ctx, r, change(http.MethodDelete, "/truncate", nil, func(ctx context.Context, t *topic.Topic) error { return t.Truncate(ctx) }))
}

func (s *Server) trimTopic(ctx context.Context, r *request) (any, error) {
	return s.changeStored(ctx, r, change(http.MethodPost, "/trim", nil, func(ctx context.Context, t *topic.Topic) error { return t.Trim(ctx) }))
}
