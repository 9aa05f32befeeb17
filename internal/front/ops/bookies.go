package ops

import (
	"cmp"
	"context"
	"net/http"
	"slices"

	"geminga/internal/base/formats"
	"geminga/internal/storage/roster"
)

// Roster is what the routes need of a roster.Roster.
type Roster interface {
	Barrier(ctx context.Context) error
	Members() ([]roster.Member, error)
}

// Bookie is one bookie of the past or the present. Sizes are 0 unless it is live.
type Bookie struct {
	Name    string `json:"name"`
	ID      string `json:"id"`
	Address string `json:"address"`
	Rack    string `json:"rack"`
	Group   string `json:"group,omitempty"`
	// State is writable, full, down, draining, decommissioned or superseded. In a Status it may be silent.
	State       string `json:"state"`
	Live        bool   `json:"live"`
	FreeBytes   int64  `json:"freeBytes"`
	TotalBytes  int64  `json:"totalBytes"`
	StoredBytes int64  `json:"storedBytes"`
	formats.Build
}

// Decommission says how far the decommissioning of a bookie has come.
type Decommission struct {
	Started bool `json:"started"`
	// Done means that the bookie may be stopped.
	Done bool `json:"done"`
	// RemainingLedgers still named the bookie when the auditor last looked.
	RemainingLedgers int64 `json:"remainingLedgers"`
	// WaitingForBookies and LostLedgers count the cluster's ledgers that repair
	// cannot finish by itself.
	WaitingForBookies int64 `json:"waitingForBookies"`
	LostLedgers       int64 `json:"lostLedgers"`
	// WaitingForGroups names the groups of bookies that some of those are kept to.
	WaitingForGroups []string `json:"waitingForGroups,omitempty"`
}

func (s *Server) currentMembers(ctx context.Context) ([]roster.Member, error) {
	if err := s.opts.Roster.Barrier(ctx); err != nil {
		return nil, err
	}
	return s.opts.Roster.Members()
}

func (s *Server) listBookies(ctx context.Context, _ *http.Request) (any, error) {
	members, err := s.currentMembers(ctx)
	if err != nil {
		return nil, err
	}
	return describeBookies(members), nil
}

func describeBookies(members []roster.Member) []Bookie {
	members = slices.Clone(members)
	slices.SortStableFunc(members, func(a, b roster.Member) int {
		return cmp.Or(cmp.Compare(a.Name, b.Name), cmp.Compare(a.Standing, b.Standing))
	})
	bookies := make([]Bookie, len(members))
	for i, m := range members {
		bookies[i] = Bookie{
			Name: m.Name, ID: string(m.ID), Address: m.Address, Rack: m.Rack, Group: m.Group, State: stateOf(m), Live: m.Live,
			FreeBytes: m.FreeBytes, TotalBytes: m.TotalBytes, StoredBytes: m.StoredBytes, Build: m.Build,
		}
	}
	return bookies
}

func (b Bookie) retired() bool {
	return b.State == roster.Decommissioned.String() || b.State == roster.Superseded.String()
}

func stateOf(m roster.Member) string {
	switch {
	case m.Standing != roster.Active:
		return m.Standing.String()
	case !m.Live:
		return "down"
	case m.Full:
		return "full"
	}
	return "writable"
}

func (s *Server) startDecommission(ctx context.Context, r *http.Request) (any, error) {
	if s.opts.Standalone {
		return nil, fail(http.StatusConflict, "Standalone has one bookie, and cannot do without it")
	}
	return nil, roster.Drain(ctx, s.opts.Store, r.PathValue("name"))
}

func (s *Server) cancelDecommission(ctx context.Context, r *http.Request) (any, error) {
	return nil, roster.Undrain(ctx, s.opts.Store, r.PathValue("name"))
}

// decommissionStatus reads the standing before the report, so that a current
// report is one that was made under that standing.
func (s *Server) decommissionStatus(ctx context.Context, r *http.Request) (any, error) {
	known, _, err := roster.Lookup(ctx, s.opts.Store, r.PathValue("name"))
	if err != nil {
		return nil, err
	}
	members, err := s.currentMembers(ctx)
	if err != nil {
		return nil, err
	}
	i := slices.IndexFunc(members, func(m roster.Member) bool { return m.ID == known.ID })
	if i < 0 {
		return nil, fail(http.StatusNotFound, "No bookie is named %q", r.PathValue("name"))
	}
	status, err := s.opts.Repair.Status(ctx)
	if err != nil {
		return nil, err
	}
	standing, remaining := members[i].Standing, status.Remaining[known.ID]
	return Decommission{
		Started:          standing == roster.Draining || standing == roster.Decommissioned,
		Done:             standing == roster.Decommissioned && status.Current && remaining == 0,
		RemainingLedgers: remaining, WaitingForBookies: status.WaitingForBookies, LostLedgers: status.LostLedgerCount,
		WaitingForGroups: status.WaitingForGroups,
	}, nil
}
