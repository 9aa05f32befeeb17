package ledger

import (
	"context"
	"fmt"
	"slices"
	"strings"
)

var conditionNames = []string{"healthy", "leaving", "suspect", "down", "lost", "retired"}

func unpaced(context.Context, int) error { return nil }

// repairStep plays these steps:
//
//	healthy | leaving | down | lost | retired  B,...    what the client is told of bookies
//	audit; mend; accept-loss; clear-locks
//	raise E/WQ/AQ; quorums; locks    raise the ledger; print its quorums; count the repair locks
//	forced                           whether the record says that its end was forced
//	disposable B                     what a sweep of the bookie would do
//	fragments; requests              print the record's fragments; whether an audit is asked for
func (s *script) repairStep(verb string, args []string) bool {
	id := s.ledger.ID()
	switch verb {
	case "healthy", "leaving", "down", "lost", "retired":
		for _, i := range s.indexes(args[0]) {
			s.fleet.set(bookieID(i), Condition(slices.Index(conditionNames, verb)))
		}
	case "audit":
		go func() {
			f, err := s.client.Audit(s.ctx, id)
			s.sayFinding(&f, err)
		}()
	case "mend":
		go func() { s.sayFinding(s.client.Mend(s.ctx, id, unpaced)) }()
	case "raise":
		var q Quorums
		_, err := fmt.Sscanf(args[0], "%d/%d/%d", &q.Ensemble, &q.Write, &q.Ack)
		must(s.t, err)
		go func() {
			if err := s.client.Raise(s.ctx, id, q, unpaced); err != nil {
				s.say("raise: %s", describe(err))
			} else {
				s.say("raise: done")
			}
		}()
	case "quorums":
		s.say("%v", s.record().quorums)
	case "locks":
		s.say("%d", len(s.keys(lockPrefix)))
	case "forced":
		s.say("%t", s.record().endForced)
	case "accept-loss":
		if accepted, err := s.client.AcceptLoss(s.ctx, id); err != nil {
			s.say("%s", describe(err))
		} else {
			s.say("%t", accepted)
		}
	case "clear-locks":
		must(s.t, s.client.ClearRepairLocks(s.ctx))
	case "disposable":
		i := s.indexes(args[0])[0]
		d, err := s.client.Disposable(s.ctx, bookieID(i), s.bookies[i].Ledgers())
		must(s.t, err)
		s.say("deleted %v, surplus %v", d.Deleted, d.Surplus)
	case "fragments":
		var fragments []string
		for _, f := range s.record().fragments {
			fragments = append(fragments, fmt.Sprintf("%d:%v", f.first, f.ensemble))
		}
		s.say("%s", strings.Join(fragments, " "))
	case "requests":
		s.say("%d", len(s.keys(AuditPrefix)))
	default:
		return false
	}
	return true
}

func (s *script) sayFinding(f *Finding, err error) {
	var words []string
	if f != nil && f.Owner != "" {
		for word, is := range map[string]bool{
			"sound": f.Sound(), "short": f.Short, "unsettled": f.Unsettled, "lost": f.Lost, "endless": f.Endless,
			"needs a spare": f.NeedsSpare, fmt.Sprintf("names %v", f.Departing): len(f.Departing) > 0,
		} {
			if is {
				words = append(words, word)
			}
		}
		slices.Sort(words)
	} else {
		words = append(words, describe(err))
	}
	s.say("%s", strings.Join(words, ", "))
}
