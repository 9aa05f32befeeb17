package ops

import (
	"context"
	"net/http"
)

func (s *Server) startReplication(ctx context.Context, _ *http.Request) (any, error) {
	if s.opts.Standalone {
		return nil, fail(http.StatusConflict, "Standalone has one bookie, and so one copy; run geminga server on its directory, and add nodes")
	}
	return nil, s.opts.Repair.Replicate(ctx)
}

func (s *Server) cancelReplication(ctx context.Context, _ *http.Request) (any, error) {
	return nil, s.opts.Repair.CancelReplication(ctx)
}
