package group

import (
	"testing"
	"time"

	"geminga/internal/cluster/group/membership"
)

func TestAPartitionHasTheFirstHindranceThatHolds(t *testing.T) {
	const stable, consumer = membership.StateStable, membership.ConsumerProtocolType
	for what, c := range map[string]struct {
		state, protocol      string
		assigned, subscribed bool
		next, start, end     int64
		want                 Hindrance
		lag                  int64
	}{
		"an old commit at the end":          {stable, consumer, true, true, 9, 0, 9, Unhindered, 0},
		"an old commit before it":           {stable, consumer, true, true, 5, 0, 9, NoCommit, 4},
		"an unknown end":                    {stable, consumer, true, true, 5, None, None, Unhindered, None},
		"no commit yet":                     {stable, consumer, true, true, None, 3, 9, Unhindered, None},
		"a new partition":                   {stable, consumer, false, true, None, 0, 0, Unassigned, None},
		"a former topic that was read":      {stable, consumer, false, false, 9, 0, 9, Unhindered, 0},
		"a rebalance":                       {membership.StatePreparing, consumer, false, true, 5, 0, 9, Unhindered, 4},
		"a rebalance below the start":       {membership.StateReconciling, consumer, false, true, 2, 3, 9, OutOfRange, 7},
		"assignments that cannot be opened": {stable, "connect", false, false, 5, 0, 9, Unhindered, 4},
	} {
		r := Report{State: c.state, ProtocolType: c.protocol, Members: make([]MemberReport, 1)}
		topic := &TopicReport{Subscribed: c.subscribed, Commits: map[int32]Commit{0: {Next: c.next, Time: 1}}, Assigned: map[int32]int{}}
		if c.assigned {
			topic.Assigned[0] = 0
		}
		if p := r.Progress(topic, 0, c.start, c.end, time.UnixMilli(2)); p.Hindrance != c.want || p.Lag != c.lag || r.Rebalancing() != (c.state != stable) {
			t.Errorf("%s: got %+v, want the hindrance %d and a lag of %d", what, p, c.want, c.lag)
		}
	}
}
