package membership

import (
	"fmt"
	"slices"
	"testing"

	"pgregory.net/rapid"
)

func viewOf(partitions ...int) *view {
	v := &view{}
	for i, n := range partitions {
		if n > 0 {
			v.topics = append(v.topics, Topic{ID: TopicID{byte(i >> 8), byte(i)}, Partitions: int32(n)})
		}
	}
	return v
}

// assignAll gives each member its target, and returns how many partitions have left a member.
func assignAll(assign assignor, members []*member) (moved int) {
	topics := map[TopicID]Topic{}
	for _, m := range members {
		mergeTopics(topics, m.view.topics)
	}
	for i, target := range assign(members, topics) {
		moved += len(members[i].assigned.minus(target))
		members[i].assigned = target
	}
	return moved
}

func (m *member) wants(p Partition) bool {
	return slices.ContainsFunc(m.view.topics, func(t Topic) bool { return t.ID == p.Topic && p.Index < t.Partitions })
}

func TestAssignorsAreCompleteBalancedAndSteady(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		name := rapid.SampledFrom([]string{uniformAssignor, rangeAssignor}).Draw(t, "assignor")
		counts := rapid.SliceOfN(rapid.IntRange(1, 20), 1, 6).Draw(t, "partitions")
		var members []*member
		for id := range rapid.IntRange(1, 10).Draw(t, "members") {
			wanted := slices.Clone(counts)
			for i := range wanted {
				wanted[i] *= rapid.IntRange(0, 1).Draw(t, "subscribes")
			}
			members = append(members, &member{id: fmt.Sprint(id), consumerMember: consumerMember{view: viewOf(wanted...)}})
			assignAll(assignors[name], members)

			owners := map[Partition]int{}
			for _, m := range members {
				for _, p := range m.assigned {
					if owners[p]++; !m.wants(p) {
						t.Fatalf("member %s has %v", m.id, p)
					}
					for _, other := range members {
						if name == uniformAssignor && other.wants(p) && len(other.assigned)+1 < len(m.assigned) {
							t.Fatalf("member %s has %d, and could give one to %s, who has %d", m.id, len(m.assigned), other.id, len(other.assigned))
						}
					}
				}
			}
			for _, topic := range members[id].view.topics {
				for index := range topic.Partitions {
					if n := owners[Partition{topic.ID, index}]; n != 1 {
						t.Fatalf("partition %d of %v has %d owners", index, topic.ID, n)
					}
				}
			}
			if moved := assignAll(assignors[name], members); moved > 0 {
				t.Fatalf("%d partitions moved with no change", moved)
			}
		}
	})
}

func TestUniformMovesTheLeastAndSpreadsEachTopic(t *testing.T) {
	v := viewOf(60, 60)
	var members []*member
	for n := 1; n <= 6; n++ {
		members = append(members, &member{consumerMember: consumerMember{view: v}})
		if moved := assignAll(assignUniformly, members); n > 1 && moved != 120/n {
			t.Errorf("member %d took %d partitions", n, moved)
		}
		for _, indexes := range ByTopic(members[n-1].assigned) {
			if len(indexes) > 60/n+n/2 {
				t.Errorf("member %d has %d partitions of one topic", n, len(indexes))
			}
		}
	}
	if moved := assignAll(assignUniformly, members[1:]); moved > 0 {
		t.Errorf("%d partitions moved between the members that stayed", moved)
	}
}

func BenchmarkUniformJoin(b *testing.B) {
	v := viewOf(slices.Repeat([]int{100}, 100)...)
	var members []*member
	for range 1000 {
		members = append(members, &member{consumerMember: consumerMember{view: v}})
	}
	assignAll(assignUniformly, members[1:])
	topics := map[TopicID]Topic{}
	mergeTopics(topics, v.topics)
	for b.Loop() {
		assignUniformly(members, topics)
	}
}
