package membership

import (
	"cmp"
	"container/heap"
	"maps"
	"slices"
)

// maxLevellingPasses bounds the work on subscriptions that overlap in a long chain. Equal ones need one pass.
const maxLevellingPasses = 32

// pool is the topics that have the same subscribers, whose partitions are interchangeable.
type pool struct {
	topics []Topic
	shares []*share
}

// share is what one member has of a pool.
type share struct {
	member int
	// load counts the member's partitions in all pools.
	load       *int
	partitions []Partition
}

// assignUniformly leaves each member what it holds, and gives the rest to the least loaded.
// It then moves partitions for as long as one can go to a subscriber that has two fewer.
func assignUniformly(members []*member, topics map[TopicID]Topic) []partitionSet {
	pools, poolOf := poolTopics(members, topics)
	loads, held := make([]int, len(members)), map[Partition]bool{}
	for i, m := range members {
		shares := map[*pool]*share{}
		subscribed := func(p Partition) bool {
			_, found := slices.BinarySearchFunc(m.view.topics, p.Topic, func(t Topic, id TopicID) int { return compareIDs(t.ID, id) })
			return found && p.Index < topics[p.Topic].Partitions
		}
		for _, t := range m.view.topics {
			if p := poolOf[t.ID]; shares[p] == nil {
				shares[p] = &share{member: i, load: &loads[i]}
				p.shares = append(p.shares, shares[p])
			}
		}
		// A share gives from its end. In this order that takes from all topics alike.
		byIndex := slices.SortedStableFunc(slices.Values(m.assigned), func(a, b Partition) int { return cmp.Compare(a.Index, b.Index) })
		for _, p := range byIndex {
			if subscribed(p) {
				shares[poolOf[p.Topic]].add(p)
				held[p] = true
			}
		}
	}
	// Pools with little choice go first, so that the others can make up for them.
	slices.SortStableFunc(pools, func(a, b *pool) int { return cmp.Compare(len(a.shares), len(b.shares)) })
	for _, p := range pools {
		p.deal(held)
	}
	for pass, moved := 0, true; moved && pass < maxLevellingPasses; pass++ {
		moved = false
		for _, p := range pools {
			moved = p.level() || moved
		}
	}
	targets := make([]partitionSet, len(members))
	for _, p := range pools {
		for _, s := range p.shares {
			targets[s.member] = append(targets[s.member], s.partitions...)
		}
	}
	for _, target := range targets {
		slices.SortFunc(target, comparePartitions)
	}
	return targets
}

// poolTopics starts with one pool, and has each view split the pools that it covers part of.
func poolTopics(members []*member, topics map[TopicID]Topic) (pools []*pool, poolOf map[TopicID]*pool) {
	poolOf = map[TopicID]*pool{}
	seen := map[*view]bool{}
	for _, m := range members {
		if seen[m.view] {
			continue
		}
		seen[m.view] = true
		split := map[*pool]*pool{}
		for _, t := range m.view.topics {
			from := poolOf[t.ID]
			if split[from] == nil {
				split[from] = &pool{}
			}
			poolOf[t.ID] = split[from]
		}
	}
	for _, id := range slices.SortedFunc(maps.Keys(topics), compareIDs) {
		p := poolOf[id]
		if len(p.topics) == 0 {
			pools = append(pools, p)
		}
		p.topics = append(p.topics, topics[id])
	}
	return pools, poolOf
}

func (s *share) add(p Partition) {
	s.partitions = append(s.partitions, p)
	*s.load++
}

// deal gives out the partitions that nobody holds.
func (p *pool) deal(held map[Partition]bool) {
	takers := newShareHeap(slices.Clone(p.shares), lightestFirst)
	for _, t := range p.topics {
		for index := range t.Partitions {
			if partition := (Partition{t.ID, index}); !held[partition] {
				takers.shares[0].add(partition)
				heap.Fix(takers, 0)
			}
		}
	}
}

// level moves partitions from the most loaded to the least, and reports whether any moved.
// A giver never falls below the lightest, nor a taker rises above the heaviest,
// so a share's stale place in the other heap can only end the pass early.
func (p *pool) level() (moved bool) {
	takers := newShareHeap(slices.Clone(p.shares), lightestFirst)
	givers := newShareHeap(slices.DeleteFunc(slices.Clone(p.shares), func(s *share) bool { return len(s.partitions) == 0 }), heaviestFirst)
	for givers.Len() > 0 && *givers.shares[0].load-*takers.shares[0].load > 1 {
		giver := givers.shares[0]
		last := len(giver.partitions) - 1
		takers.shares[0].add(giver.partitions[last])
		giver.partitions, moved = giver.partitions[:last], true
		*giver.load--
		heap.Fix(takers, 0)
		if last == 0 {
			heap.Pop(givers)
		} else {
			heap.Fix(givers, 0)
		}
	}
	return moved
}

const (
	lightestFirst = +1
	heaviestFirst = -1
)

type shareHeap struct {
	shares []*share
	order  int
}

func newShareHeap(shares []*share, order int) *shareHeap {
	h := &shareHeap{shares, order}
	heap.Init(h)
	return h
}

func (h *shareHeap) Len() int      { return len(h.shares) }
func (h *shareHeap) Swap(i, j int) { h.shares[i], h.shares[j] = h.shares[j], h.shares[i] }
func (h *shareHeap) Push(s any)    { h.shares = append(h.shares, s.(*share)) }

func (h *shareHeap) Less(i, j int) bool {
	a, b := h.shares[i], h.shares[j]
	return cmp.Or(h.order*cmp.Compare(*a.load, *b.load), cmp.Compare(a.member, b.member)) < 0
}

func (h *shareHeap) Pop() any {
	last := h.shares[len(h.shares)-1]
	h.shares = h.shares[:len(h.shares)-1]
	return last
}
