package ops

import (
	"context"
	"fmt"
	"net/http"

	"geminga/internal/cluster/repair"
)

// Repair is what the routes need of a repair.Monitor.
type Repair interface {
	Status(ctx context.Context) (repair.Status, error)
	AcceptLoss(ctx context.Context, ids []int64) ([]repair.LostLedger, error)
	Replicate(ctx context.Context) error
	CancelReplication(ctx context.Context) error
}

// AcceptLoss is the body of a request to give up what ledgers have lost.
type AcceptLoss struct {
	Ledgers []int64 `json:"ledgers"`
}

// Accepted lists those of the ledgers that had lost something.
type Accepted struct {
	Accepted []repair.LostLedger `json:"accepted"`
}

func (s *Server) repairStatus(ctx context.Context, _ *http.Request) (any, error) {
	return s.opts.Repair.Status(ctx)
}

func (s *Server) acceptLoss(ctx context.Context, r *http.Request) (any, error) {
	var request AcceptLoss
	if err := decode(r, &request); err != nil {
		return nil, err
	}
	// A misspelt field must not come to mean every ledger.
	if len(request.Ledgers) == 0 {
		return nil, fail(http.StatusBadRequest, `Name the ledgers whose loss is accepted, as in {"ledgers": [42]}`)
	}
	accepted, err := s.opts.Repair.AcceptLoss(ctx, request.Ledgers)
	for _, lost := range accepted {
		s.opts.Logger.Warn("the loss of entries was accepted", "ledger", lost.ID, "topic", lost.Topic, "owner", lost.Owner, "client", r.RemoteAddr)
	}
	if err != nil && len(accepted) > 0 {
		err = fmt.Errorf("accepted the loss in %d of the ledgers, and then: %w", len(accepted), err)
	}
	return Accepted{accepted}, err
}
