package group

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"

	"geminga/internal/base/name"
	"geminga/internal/topics/catalog"
)

// topicsAtOnce bounds the topics whose ends a census is asking for.
const topicsAtOnce = 16

// Census describes the groups that one broker coordinates.
type Census struct {
	Groups, Members int
	// Lags has the largest first. UnknownLags counts those that it leaves out because the
	// end of a partition could not be found, so that the sum would look better than it is.
	Lags        []Lag
	UnknownLags int
}

// Lag is how far a group is behind on the partitions of a topic that it has committed on.
type Lag struct {
	Group   string
	Topic   name.Topic
	Records int64
}

// positions are the offsets of some groups on one topic.
type positions struct {
	topic   catalog.Topic
	byGroup map[string]map[int32]int64
}

// Census looks at the shards that are loaded.
func (c *Coordinator) Census(ctx context.Context) Census {
	census, topics := Census{}, map[catalog.ID]positions{}
	for _, s := range c.allShards() {
		if s.isLoaded() {
			_ = s.call(func() error { // One that has ended is another's to count.
				s.count(&census)
				s.addPositions(topics)
				return nil
			})
		}
	}
	var mu sync.Mutex
	var asking errgroup.Group
	asking.SetLimit(topicsAtOnce)
	for _, p := range topics {
		asking.Go(func() error {
			lags := p.lags(c.opts.Host.EndOffsets(ctx, p.topic, p.partitions()))
			mu.Lock()
			defer mu.Unlock()
			census.Lags, census.UnknownLags = append(census.Lags, lags...), census.UnknownLags+len(p.byGroup)-len(lags)
			return nil
		})
	}
	_ = asking.Wait() // None fails.
	slices.SortFunc(census.Lags, func(a, b Lag) int {
		return cmp.Or(cmp.Compare(b.Records, a.Records), cmp.Compare(a.Group, b.Group), cmp.Compare(a.Topic.Local, b.Topic.Local))
	})
	return census
}

func (s *shard) count(c *Census) {
	for _, g := range s.groups {
		if g.exists() {
			c.Groups, c.Members = c.Groups+1, c.Members+g.members.Summary().Members
		}
	}
}

func (s *shard) addPositions(topics map[catalog.ID]positions) {
	for id, h := range s.topics {
		t, err := s.topic(id)
		if err != nil {
			continue
		}
		if _, seen := topics[id]; !seen {
			topics[id] = positions{t, map[string]map[int32]int64{}}
		}
		for g, offsets := range h.groups {
			at := map[int32]int64{}
			for partition, o := range offsets.partitions {
				if o.Next >= 0 {
					at[partition] = o.Next
				}
			}
			if len(at) > 0 {
				topics[id].byGroup[g.id] = at
			}
		}
	}
}

func (p positions) partitions() []int32 {
	all := map[int32]int64{}
	for _, at := range p.byGroup {
		maps.Copy(all, at)
	}
	return slices.Collect(maps.Keys(all))
}

func (p positions) lags(ends map[int32]int64) (lags []Lag) {
	for id, at := range p.byGroup {
		lag, known := Lag{Group: id, Topic: p.topic.Name}, true
		for partition, next := range at {
			end, found := ends[partition]
			lag.Records, known = lag.Records+max(end-next, 0), known && found
		}
		if known {
			lags = append(lags, lag)
		}
	}
	return lags
}
