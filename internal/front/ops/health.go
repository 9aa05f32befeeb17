package ops

import (
	"fmt"
	"slices"

	"geminga/internal/cluster/repair"
	"geminga/internal/storage/ledger"
	"geminga/internal/storage/placement"
	"geminga/internal/storage/roster"
)

// judge lists the problems, the worst first. unread say what could not be read.
func (s *Status) judge(r *repair.Status, bookies []roster.Member, quorums ledger.Quorums, unread ...error) {
	s.Problems, s.Health = []Problem{}, Healthy
	s.judgeMetadata()
	s.judgeBrokers()
	s.judgeBookies(r, bookies, quorums)
	if r != nil {
		s.judgeRepair(*r)
	}
	for _, err := range unread {
		if err != nil {
			s.note(Degraded, "unreadable_record", "This status is incomplete: %v. Run geminga doctor.", err)
		}
	}
	rank := map[string]int{Failing: 0, Degraded: 1}
	slices.SortStableFunc(s.Problems, func(a, b Problem) int { return rank[a.Severity] - rank[b.Severity] })
	if len(s.Problems) > 0 {
		s.Health = s.Problems[0].Severity
	}
}

func (s *Status) note(severity, code, format string, args ...any) {
	s.Problems = append(s.Problems, Problem{severity, code, fmt.Sprintf(format, args...)})
}

func (s *Status) judgeMetadata() {
	if !s.Metadata.Reachable {
		s.note(Failing, "metadata_unreachable",
			"etcd does not answer this broker. Attached clients go on, but nothing can be created or moved, and nodes are shown as they last were.")
		return
	}
	for _, m := range s.Metadata.Members {
		if !m.Reachable {
			s.note(Degraded, "metadata_member_down", "The etcd member %q does not answer.", m.Name)
		}
	}
}

func (s *Status) judgeBrokers() {
	if s.Leader == "" && s.Metadata.Reachable {
		s.note(Degraded, "no_leader", "The brokers have no leader yet, so no bundle gets a new owner.")
	}
	for _, b := range s.Brokers {
		// One that is down and owns nothing has been scaled away, or has been replaced already.
		if b.State == "silent" || b.State == "down" && b.Bundles > 0 {
			s.note(Degraded, "broker_"+b.State, "The broker %q is %s. Bundles that it owns: %d.", b.Name, b.State, b.Bundles)
		}
	}
}

// judgeBookies counts as placement does, for which a draining bookie still takes writes.
func (s *Status) judgeBookies(r *repair.Status, bookies []roster.Member, q ledger.Quorums) {
	known, writable := 0, 0
	for _, b := range bookies {
		if b.Standing.Retired() {
			continue
		}
		switch known++; {
		case !b.Live:
			s.note(Degraded, "bookie_down", "The bookie %q is down. Start it, or decommission it.", b.Name)
		case r != nil && slices.Contains(r.UnreachableBookies, b.Name):
			s.note(Degraded, "bookie_silent", "The bookie %q is registered, and does not answer.", b.Name)
		case b.Full:
			s.note(Degraded, "bookie_full", "The bookie %q is full. Add space, or let consumers catch up.", b.Name)
		default:
			writable++
		}
	}
	if r != nil && r.Growing { // Until it has grown, it writes with the bookies that it has.
		q = q.Within(1)
	}
	if needed := placement.Writers(q); known < q.Ensemble || writable < needed {
		s.note(Failing, "too_few_bookies", "Bookies: %d, of which %d can be written to. A new ledger with the default quorums, %v, needs %d and %d.",
			known, writable, q, q.Ensemble, needed)
	}
}

func (s *Status) judgeRepair(r repair.Status) {
	if r.LostLedgerCount > 0 {
		s.note(Failing, "ledgers_lost", "Ledgers with entries that no bookie within reach holds: %d. Run geminga doctor.", r.LostLedgerCount)
	}
	// A report that is not current counts at least one, whether or not there is any.
	switch {
	case r.WaitingForBookies > 0:
		s.note(Degraded, "repair_waiting", "Ledgers that cannot be repaired until a bookie is added: %d.", r.WaitingForBookies)
	case r.UnderReplicatedLedgers > 1 || r.UnderReplicatedLedgers == 1 && r.Current:
		s.note(Degraded, "under_replicated", "Ledgers that may have too few copies: %d.", r.UnderReplicatedLedgers)
	}
}
