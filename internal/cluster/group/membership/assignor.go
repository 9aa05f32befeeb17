package membership

import (
	"cmp"
	"slices"
	"strings"
)

const (
	uniformAssignor = "uniform"
	rangeAssignor   = "range"
)

// An assignor returns a target for each member, which gives every partition of the
// topics to one of its subscribers. Members that hold their targets get the same again.
type assignor func(members []*member, topics map[TopicID]Topic) []partitionSet

var assignors = map[string]assignor{uniformAssignor: assignUniformly, rangeAssignor: assignRanges}

// electAssignor returns the one that most members ask for.
func (g *Group) electAssignor() string {
	votes := map[string]int{}
	for _, m := range g.members {
		votes[m.assignor]++
	}
	if votes[rangeAssignor] > votes[uniformAssignor] {
		return rangeAssignor
	}
	return uniformAssignor
}

// assignRanges cuts each topic into one run for each subscriber, so that topics with the
// same subscribers and count are cut alike. A static member's place outlasts its member id.
func assignRanges(members []*member, topics map[TopicID]Topic) []partitionSet {
	order := make([]int, len(members))
	subscribers := map[TopicID]int32{}
	for i, m := range members {
		order[i] = i
		for _, t := range m.view.topics {
			subscribers[t.ID]++
		}
	}
	slices.SortFunc(order, func(a, b int) int {
		return cmp.Or(strings.Compare(members[a].instance, members[b].instance), strings.Compare(members[a].id, members[b].id))
	})
	targets, given := make([]partitionSet, len(members)), map[TopicID]int32{}
	for _, i := range order {
		for _, t := range members[i].view.topics {
			first, takers := given[t.ID], subscribers[t.ID]
			share := (topics[t.ID].Partitions - first + takers - 1) / takers
			for index := range share {
				targets[i] = append(targets[i], Partition{t.ID, first + index})
			}
			given[t.ID], subscribers[t.ID] = first+share, takers-1
		}
	}
	return targets
}
