package admin

import (
	"context"
	"fmt"
	"maps"
	"math"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"geminga/internal/cluster/group"
	"geminga/internal/front/view"
	"geminga/internal/topics/catalog"
)

// boundsPatience is how long an answer waits for owners. The lag on those that are late is unknown.
const boundsPatience = 5 * time.Second

// reportedGroup is a group with those of its topics that the caller may see, by name.
type reportedGroup struct {
	*group.Report
	id, coordinator string
	topics          []catalog.Topic
}

// partitions returns those of a topic that concern the group, in order.
func (g reportedGroup) partitions(t catalog.Topic) (numbers []int32) {
	report := g.Topics[t.Name.Local]
	for number := range int32(max(t.Partitions, 1)) {
		_, committed := report.Commits[number]
		if _, assigned := report.Assigned[number]; committed || assigned || report.Subscribed {
			numbers = append(numbers, number)
		}
	}
	return numbers
}

// topicBounds lacks the offsets that could not be found.
type topicBounds struct {
	topic catalog.Topic
	// lowest has each partition that is wanted, with the lowest commit on it.
	lowest       map[int32]int64
	starts, ends map[int32]int64
}

// findBounds asks once for each topic, however many groups read it. Only a loaded
// partition tells its start, so load has those loaded where an offset could lie below that.
func (s *Server) findBounds(ctx context.Context, groups []reportedGroup, load bool) map[catalog.ID]*topicBounds {
	all := map[catalog.ID]*topicBounds{}
	for _, g := range groups {
		for _, t := range g.topics {
			if all[t.ID] == nil {
				all[t.ID] = &topicBounds{topic: t, lowest: map[int32]int64{}}
			}
			for _, number := range g.partitions(t) {
				lowest, seen := all[t.ID].lowest[number]
				if !seen {
					lowest = math.MaxInt64
				}
				if commit, found := g.Topics[t.Name.Local].Commits[number]; found {
					lowest = min(lowest, commit.Next)
				}
				all[t.ID].lowest[number] = lowest
			}
		}
	}
	ctx, cancel := context.WithTimeout(ctx, boundsPatience)
	defer cancel()
	var calls errgroup.Group
	calls.SetLimit(partitionsAtOnce)
	for _, b := range all {
		calls.Go(func() error {
			numbers := slices.Collect(maps.Keys(b.lowest))
			b.ends = s.opts.Broker.EndOffsets(ctx, b.topic, numbers)
			b.starts = s.opts.Broker.StartOffsets(ctx, b.topic, numbers, false)
			if load {
				lagging := slices.DeleteFunc(numbers, func(n int32) bool { return offsetIn(b.starts, n) != group.None || b.lowest[n] >= offsetIn(b.ends, n) })
				maps.Copy(b.starts, s.opts.Broker.StartOffsets(ctx, b.topic, lagging, true))
			}
			return nil
		})
	}
	_ = calls.Wait() // None fails.
	return all
}

func offsetIn(offsets map[int32]int64, partition int32) int64 {
	if offset, known := offsets[partition]; known {
		return offset
	}
	return group.None
}

// hindrances is indexed by group.Hindrance.
var hindrances = [...]view.Stuck{
	group.OutOfRange: {Reason: view.OutOfRange, Detail: "The committed offset is outside the log, so consumers go by auto.offset.reset, or fail. Reset the offset."},
	group.NoMembers:  {Reason: view.NoMembers, Detail: "Messages are waiting, and the group has no members. Start a consumer, or delete the group."},
	group.Unassigned: {Reason: view.Unassigned, Detail: "No member has been given the partition. Check what the members subscribe to, or restart one to rebalance."},
	group.NoCommit:   {Reason: view.NoCommit, Detail: "Messages are waiting, and the member has not committed for long. Check that it polls and commits."},
}

func (g reportedGroup) describe(bounds map[catalog.ID]*topicBounds, staleBefore time.Time) view.GroupDescription {
	d := view.GroupDescription{
		Group:       view.Group{ID: g.id, State: g.State, Type: g.Type, ProtocolType: g.ProtocolType, MemberCount: len(g.Members), Topics: []string{}, Stuck: []view.Stuck{}},
		Coordinator: g.coordinator, Assignor: g.Assignor, Partitions: []view.GroupPartition{},
		Members: mapSlice(g.Members, func(m group.MemberReport) view.GroupMember {
			return view.GroupMember{ID: m.ID, InstanceID: m.Instance, ClientID: m.Client, Host: m.Host}
		}),
	}
	stuck := hindrances
	for _, t := range g.topics {
		topic, b := t.Name.String(), bounds[t.ID]
		d.Topics = append(d.Topics, topic)
		for _, number := range g.partitions(t) {
			p := g.Progress(g.Topics[t.Name.Local], number, offsetIn(b.starts, number), offsetIn(b.ends, number), staleBefore)
			row := view.GroupPartition{
				Topic: topic, Partition: number, Committed: p.Next, CommitTime: p.Time, Start: p.Start, End: p.End, Lag: p.Lag,
				Stuck: stuck[p.Hindrance].Reason,
			}
			if stuck[p.Hindrance].Partitions++; p.Member != group.None {
				row.Member = d.Members[p.Member].ID
				d.Members[p.Member].Partitions++
			}
			if d.Lag += max(p.Lag, 0); p.End == group.None {
				d.LagUnknown++
			}
			d.Partitions = append(d.Partitions, row)
		}
	}
	if g.Rebalancing() {
		d.Stuck = append(d.Stuck, view.Stuck{Reason: view.Rebalancing, Detail: fmt.Sprintf(
			"The group is in the state %s. If that lasts, look for a member that keeps joining and leaving, or does not poll.", g.State)})
	}
	for _, s := range stuck[group.Unhindered+1:] {
		if s.Partitions > 0 {
			d.Stuck = append(d.Stuck, s)
		}
	}
	return d
}
