package broker_test

import (
	"testing"
	"time"

	"geminga/internal/base/entry/entrytest"
	"geminga/internal/base/wire/pulsarwire/pulsarpb"
	"geminga/internal/topics/policy"
	"geminga/internal/topics/policy/policypb"
	"geminga/internal/topics/topic"
)

func (r *rig) setCleanupPolicy(configs *policypb.KafkaConfigs) {
	r.topic()
	_, scope := r.scopes()
	r.must(r.SetPolicy(r.t.Context(), scope, policy.KafkaConfigs, &policy.Overrides{KafkaConfigs: configs}))
}

func (r *rig) expectIndexesAfter(wait time.Duration, want int) {
	r.t.Helper()
	time.Sleep(wait)
	history, err := r.topic().History()
	r.must(err)
	var indexes []int64
	r.must(history.Scan(r.t.Context(), 0, func(p topic.Piece) error {
		indexes = append(indexes, p.Entry.Index())
		return nil
	}))
	if len(indexes) != want {
		r.t.Fatalf("the log has %v, want %d entries", indexes, want)
	}
}

func TestCleanupPolicyCompactsClosedSegmentsAndThenDropsTombstones(t *testing.T) {
	run(t, func(_ *testing.T, r *rig) {
		r.start()
		r.setCleanupPolicy(&policypb.KafkaConfigs{CleanupPolicy: new(policy.CleanupCompact), DeleteRetentionMs: new(2 * time.Hour.Milliseconds())})
		p := r.producer()
		kept := p.put("aabb")[1:2]
		p.send(entrytest.New("", &pulsarpb.MessageMetadata{PartitionKey: new("b"), NullValue: new(true)}))
		p.take()
		p.Detach()
		r.expectIndexesAfter(time.Hour, 2)
		r.expectSurvivors(kept)
		r.expectIndexesAfter(2*time.Hour, 1)
		r.expectSurvivors(kept)
	})
}

func TestCompactAndDeleteExpiresSurvivorsOfAnUnloadedPartition(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		r.start()
		r.setCleanupPolicy(&policypb.KafkaConfigs{CleanupPolicy: new(policy.CleanupBoth), RetentionMs: new(2 * time.Hour.Milliseconds())})
		p := r.producer()
		p.put("aabb")
		p.Detach()
		r.topic().Close(t.Context())
		r.expectIndexesAfter(time.Hour, 2)
		r.topic().Close(t.Context())
		r.expectIndexesAfter(2*time.Hour, 0)
	})
}

func TestRetentionTakesOverWhenATopicIsNoLongerCompacted(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		r.start()
		r.setCleanupPolicy(&policypb.KafkaConfigs{CleanupPolicy: new(policy.CleanupCompact)})
		r.putAndUnload("aabb")
		r.expectIndexesAfter(time.Hour, 2)
		r.setCleanupPolicy(&policypb.KafkaConfigs{CleanupPolicy: new(policy.CleanupDelete), RetentionMs: new(3 * time.Hour.Milliseconds())})
		r.putAndUnload("cc")
		r.expectIndexesAfter(time.Hour, 4)
		r.topic().Close(t.Context())
		r.expectIndexesAfter(3*time.Hour, 0)
	})
}

func (r *rig) putAndUnload(keys string) {
	p := r.producer()
	p.put(keys)
	p.Detach()
	r.topic().Close(r.t.Context())
}

func TestCompactionSparesWhatIsWithinTheLag(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		r.start()
		r.setCleanupPolicy(&policypb.KafkaConfigs{CleanupPolicy: new(policy.CleanupCompact), MinCompactionLagMs: new(3 * time.Hour.Milliseconds())})
		r.putAndUnload("aaa")
		r.expectIndexesAfter(2*time.Hour, 3)
		r.putAndUnload("aaa")
		r.expectIndexesAfter(2*time.Hour, 4)
		r.must(r.topic().Compact())
		r.expectIndexesAfter(time.Minute, 4)
		r.topic().Close(t.Context())
		r.expectIndexesAfter(2*time.Hour, 1)
	})
}

func TestCompactionWaitsForTheDirtyRatio(t *testing.T) {
	run(t, func(_ *testing.T, r *rig) {
		r.start()
		r.setCleanupPolicy(&policypb.KafkaConfigs{CleanupPolicy: new(policy.CleanupCompact), MinCleanableDirtyRatio: new(0.5)})
		r.putAndUnload("aabcd")
		r.expectIndexesAfter(time.Hour, 4)
		r.putAndUnload("aa")
		r.expectIndexesAfter(time.Hour, 6)
		r.expectIndexesAfter(time.Hour, 6)
		r.putAndUnload("aa")
		r.expectIndexesAfter(time.Hour, 4)
	})
}
