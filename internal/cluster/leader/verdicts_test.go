package leader

import (
	"testing"
	"time"

	"geminga/internal/cluster/directory"
)

func TestWhenABrokerWithoutALeaseIsDead(t *testing.T) {
	start := time.Now()
	for _, tc := range []struct {
		label    string
		answers  bool
		regained time.Time
		after    time.Duration
	}{
		{"silent", false, time.Time{}, 0},
		{"answering", true, time.Time{}, grace},
		{"silent, after the leader's own outage", false, start, grace},
	} {
		v, brokers := verdicts{}, []directory.Broker{{Address: directory.Address{Name: "a"}}}
		waited := time.Duration(0)
		for ; len(v.update(brokers, start.Add(waited))) > 0; waited += time.Second {
			if v.judge("a", tc.answers, tc.regained, start.Add(waited)) {
				break
			}
		}
		if waited != tc.after || len(v.states(brokers)) > 0 || v.reachable("a") != tc.answers {
			t.Errorf("%s: dead after %v, want %v; the planner sees %v", tc.label, waited, tc.after, v.states(brokers))
		}
		brokers[0].Incarnation = 1
		if v.update(brokers, start); len(v.states(brokers)) != 1 || !v.reachable("a") {
			t.Errorf("%s: it stays dead when it registers again", tc.label)
		}
	}
}
