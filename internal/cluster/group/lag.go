package group

import (
	"time"

	"geminga/internal/cluster/group/membership"
)

// None stands for an offset or a lag that there is not, or that is unknown.
const None = -1

// Hindrance is why a group does not catch up on a partition.
type Hindrance uint8

// The hindrances. A partition has the first that holds.
const (
	Unhindered Hindrance = iota
	// OutOfRange is an offset outside the log.
	OutOfRange
	// NoMembers is a lag with nobody in the group.
	NoMembers
	// Unassigned is a partition that a stable group subscribes to or lags on, and has given to nobody.
	Unassigned
	// NoCommit is a lag whose member has not committed for long.
	NoCommit
)

// Progress is a group's place in one partition. Each number may be None.
type Progress struct {
	Commit
	Start, End, Lag int64
	// Member is an index among the report's.
	Member    int
	Hindrance Hindrance
}

// Rebalancing reports whether the members have yet to settle on their partitions.
func (r *Report) Rebalancing() bool {
	return r.State != membership.StateStable && r.State != membership.StateEmpty
}

// Progress judges a partition of one of the report's topics, given its bounds.
// A commit before staleBefore is too old for a member that has messages to read.
func (r *Report) Progress(t *TopicReport, partition int32, start, end int64, staleBefore time.Time) Progress {
	p := Progress{Commit: Commit{Next: None}, Start: start, End: end, Lag: None, Member: None}
	if commit, found := t.Commits[partition]; found && commit.Next >= 0 {
		if p.Commit = commit; end != None {
			p.Lag = max(end-commit.Next, 0)
		}
	}
	if member, found := t.Assigned[partition]; found && member < len(r.Members) {
		p.Member = member
	}
	switch {
	case p.Next != None && (p.Next < start || end != None && p.Next > end):
		p.Hindrance = OutOfRange
	case len(r.Members) == 0:
		if p.Lag > 0 {
			p.Hindrance = NoMembers
		}
	case r.Rebalancing() || r.ProtocolType != membership.ConsumerProtocolType:
	case p.Member == None && (t.Subscribed || p.Lag > 0):
		p.Hindrance = Unassigned
	case p.Lag > 0 && p.Time < staleBefore.UnixMilli():
		p.Hindrance = NoCommit
	}
	return p
}
