package ops

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"

	"geminga/internal/cluster/repair"
	"geminga/internal/storage/ledger"
	"geminga/internal/storage/roster"
)

// bookiesIn has a bookie for each word, named by its place.
func bookiesIn(states string) (all []roster.Member) {
	standings := map[string]roster.Standing{"draining": roster.Draining, "gone": roster.Decommissioned}
	for i, state := range strings.Fields(states) {
		var m roster.Member
		m.Name, m.Live, m.Full = fmt.Sprint(i), state != "down" && state != "gone", state == "full"
		m.Standing = roster.Active
		if standing, found := standings[state]; found {
			m.Standing = standing
		}
		all = append(all, m)
	}
	return all
}

func TestHealthAgreesWithWhatCanBeWritten(t *testing.T) {
	usual, striped := ledger.Quorums{Ensemble: 3, Write: 3, Ack: 2}, ledger.Quorums{Ensemble: 5, Write: 3, Ack: 2}
	for _, c := range []struct {
		bookies string
		quorums ledger.Quorums
		repair  repair.Status
		unread  error
		want    string
	}{
		{"up up up", usual, repair.Status{UnderReplicatedLedgers: 1}, nil, "ok"}, // The auditor has yet to report.
		{"up up up gone", usual, repair.Status{}, nil, "ok"},
		{"up draining draining", usual, repair.Status{}, nil, "ok"},
		{"up", usual, repair.Status{Growing: true}, nil, "ok"},
		{"up up down", usual, repair.Status{}, nil, "degraded bookie_down"},
		{"up up up", usual, repair.Status{}, errors.New("it is damaged"), "degraded unreadable_record"},
		{"", usual, repair.Status{}, nil, "failing too_few_bookies"},
		{"up up", usual, repair.Status{}, nil, "failing too_few_bookies"},
		{"up up gone", usual, repair.Status{}, nil, "failing too_few_bookies"},
		{"up up full", usual, repair.Status{UnreachableBookies: []string{"0"}}, nil, "failing too_few_bookies bookie_silent bookie_full"},
		{"up up up down down", striped, repair.Status{}, nil, "failing too_few_bookies bookie_down bookie_down"},
	} {
		s := Status{Leader: "a", Metadata: MetadataStatus{Reachable: true}}
		s.judge(&c.repair, bookiesIn(c.bookies), c.quorums, c.unread)
		got := s.Health
		for _, p := range s.Problems {
			got += " " + p.Code
		}
		if got != c.want {
			t.Errorf("%q with %v: got %q, want %q", c.bookies, c.quorums, got, c.want)
		}
	}
}

// unreadRepair stands for a report that is damaged, or that etcd is slow to give.
type unreadRepair struct{ Repair }

func (unreadRepair) Status(context.Context) (repair.Status, error) {
	return repair.Status{}, errors.New("it is damaged")
}

func TestASurveySaysWhatItLacks(t *testing.T) {
	s := New(Options{Members: members{}, Repair: unreadRepair{}})
	if taken := s.takeSurvey(t.Context()); taken.repair != nil || taken.err == nil {
		t.Errorf("got %+v", taken)
	}
}

func TestASilentBookieIsNotShownAsWritable(t *testing.T) {
	var s Status
	s.addBookies(describeBookies(bookiesIn("up up down")), &repair.Status{UnreachableBookies: []string{"1", "2"}})
	if got := fmt.Sprintln(s.Bookies[0].State, s.Bookies[1].State, s.Bookies[2].State); got != "writable silent down\n" {
		t.Errorf("got %q", got)
	}
}
