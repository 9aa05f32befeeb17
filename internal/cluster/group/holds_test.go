package group

import (
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"

	"geminga/internal/topics/catalog"
)

// Whatever the order of commits, renewals, deletions and loads, no group is ever below a
// promise that was asked for since the hold was last written.
func TestNoOffsetFallsBelowAPromiseThatStands(t *testing.T) {
	topic := catalog.Topic{ID: catalog.NewID()}
	ids, partitions := rapid.SampledFrom([]string{"a", "b"}), rapid.Int32Range(0, 1)
	type waiting struct {
		id      string
		commits []*TopicCommit
		written bool
	}
	rapid.Check(t, func(t *rapid.T) {
		s, standing := newShard(nil, catalog.Namespace{}, 0), map[int32]int64{}
		var pending []*waiting
		var log []record
		flush := func() { log, s.gathering.records = append(log, s.gathering.records...), nil }
		apply := func(id string, commits []*TopicCommit) {
			if err := s.commit(time.Now(), s.group(id), commits); err != nil {
				t.Fatal(err)
			}
			flush()
		}
		t.Repeat(map[string]func(*rapid.T){
			"commit": func(t *rapid.T) {
				id, o := ids.Draw(t, "group"), Offset{Next: rapid.Int64Range(-1, 5).Draw(t, "offset")}
				commits := []*TopicCommit{{Topic: topic, Offsets: map[int32]Offset{partitions.Draw(t, "partition"): o}}}
				if !s.exposes(commits[0], held) {
					apply(id, commits)
					return
				}
				s.suspendPromises(commits)
				pending = append(pending, &waiting{id: id, commits: commits})
			},
			"go on with a renewal": func(t *rapid.T) {
				if len(pending) == 0 {
					t.Skip()
				}
				i := rapid.IntRange(0, len(pending)-1).Draw(t, "which")
				w := pending[i]
				if !w.written {
					if w.written = true; rapid.Bool().Draw(t, "fails") {
						w.commits[0].Err = ErrUnheld
					} else {
						clear(standing)
					}
					return
				}
				s.voidPromises(w.commits)
				apply(w.id, w.commits)
				s.resumePromises(w.commits)
				pending = slices.Delete(pending, i, i+1)
			},
			"ask": func(t *rapid.T) {
				partition := partitions.Draw(t, "partition")
				floor, _ := s.promise(topic.ID, partition)
				standing[partition] = max(standing[partition], floor)
			},
			"delete": func(t *rapid.T) {
				id, partition := ids.Draw(t, "group"), partitions.Draw(t, "partition")
				s.dropOffset(s.group(id), topic.ID, partition)
				s.put(s.group(id), offsetKey(id, topic.ID, partition), nil)
				flush()
			},
			"load": func(t *rapid.T) {
				bytes := s.bytes
				s, pending = newShard(nil, catalog.Namespace{}, 0), nil
				entries, err := packRecords(log, time.Now())
				for _, e := range entries {
					if err == nil {
						err = s.replay(e)
					}
				}
				if s.assumePromises(); err != nil || s.bytes != bytes {
					t.Fatalf("loaded %d bytes of %d: %v", s.bytes, bytes, err)
				}
			},
			"": func(t *rapid.T) {
				for partition, floor := range standing {
					for _, g := range s.groups {
						if o, found := g.offset(topic.ID, partition); found && o.Next >= 0 && o.Next < floor {
							t.Fatalf("group %s is at %d on partition %d, below a promise of %d", g.id, o.Next, partition, floor)
						}
					}
				}
			},
		})
	})
}
