package partition

import (
	"geminga/internal/storage/ledger"
	"geminga/internal/topics/policy"
)

// Layout is how a ledger is spread over bookies, and over which. A partition moves
// on to new ledgers when its policies ask for another.
type Layout struct {
	Quorums  ledger.Quorums
	Affinity ledger.Affinity
}

// LayoutOf returns the layout that some policies ask for.
func LayoutOf(p *policy.Policies) Layout {
	return Layout{p.Quorums, ledger.Affinity{Primary: p.Placement.PrimaryBookies, Secondary: p.Placement.SecondaryBookies}}
}

// Layout returns that of the present policies. It is called on the loop.
func (h *Host) Layout() Layout { return LayoutOf(h.Policies) }
