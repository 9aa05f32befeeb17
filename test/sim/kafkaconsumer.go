package sim

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"geminga/internal/cluster/group"
	"geminga/test/history"
)

// kafkaConsumer is a member of a group. While faults last it commits only now and
// then, and before its heartbeat, so that it does not know if it has been replaced.
type kafkaConsumer struct {
	kafkaClient
	group          string
	modern, chatty bool
	coordinator    string // Empty if it has to ask.
	id             string
	// generation is the member epoch too. It is 0 until the member has joined.
	generation int32
	owned      map[int32]*kafkaClaim
}

// kafkaClaim is a partition that a member has been given.
type kafkaClaim struct {
	kafkaPosition
	group *history.Group
	// resumed says that the position has been taken from the committed offset.
	resumed bool
	// committed is the offset that was last confirmed, or negative if that is in doubt.
	committed int64
}

const (
	// recommitOdds lets a member commit where it stands, as automatic commits do.
	recommitOdds = 10
	// chatter is how often a chatty one repeats each commit.
	chatter = 30
)

func (o operator) newKafkaConsumer(ctx context.Context, t *topic, g groupPlan, name string) *kafkaConsumer {
	return &kafkaConsumer{kafkaClient: o.newKafkaClient(ctx, t, name), group: t.groupName(g), modern: g.modern, chatty: g.chatty, owned: map[int32]*kafkaClaim{}}
}

func (c *kafkaConsumer) step() (rest time.Duration, _ error) {
	rest = 2 * time.Second
	if c.stormy() {
		rest = upTo(c.rng, 1200*time.Millisecond)
	}
	var fetchErr error
	for _, claim := range c.claims() {
		if !claim.resumed {
			continue
		}
		records, err := c.fetch(&claim.kafkaPosition, 0)
		if fetchErr = errors.Join(fetchErr, err); len(records) > 0 && !c.stormy() {
			rest = 0
		}
		claim.group.Received(records)
	}
	return rest, errors.Join(fetchErr, c.withCoordinator(func(l *kafkaLink) error {
		if err := c.keepOffsets(l); err != nil && !isAny(err, memberErrors...) {
			return err
		}
		if c.modern {
			return c.reconcile(l)
		}
		return c.stayInGeneration(l)
	}))
}

func (c *kafkaConsumer) claims() (claims []*kafkaClaim) {
	for _, index := range slices.Sorted(maps.Keys(c.owned)) {
		claims = append(claims, c.owned[index])
	}
	return claims
}

func (c *kafkaConsumer) newClaim(index int32) *kafkaClaim {
	return &kafkaClaim{kafkaPosition: kafkaPosition{index: index, epoch: -1}, group: c.cluster.history.Group(c.partitionName(index), c.group)}
}

// assign keeps the positions of the partitions that stay.
func (c *kafkaConsumer) assign(indexes []int32) {
	maps.DeleteFunc(c.owned, func(index int32, _ *kafkaClaim) bool { return !slices.Contains(indexes, index) })
	for _, index := range indexes {
		if c.owned[index] == nil {
			c.owned[index] = c.newClaim(index)
			c.owned[index].group.Assigned(c.generation)
		}
	}
}

func (c *kafkaConsumer) withCoordinator(do func(*kafkaLink) error) error {
	if c.coordinator == "" {
		if err := c.findCoordinator(); err != nil {
			return err
		}
	}
	l, err := c.link(c.coordinator)
	if err == nil {
		err = do(l)
	}
	if err != nil && !isAny(err, memberErrors...) {
		c.coordinator = ""
		for _, claim := range c.owned {
			claim.committed = -1
		}
	}
	return err
}

func (c *kafkaConsumer) findCoordinator() error {
	l, err := c.anyBroker()
	if err != nil {
		return err
	}
	resp, err := (&kmsg.FindCoordinatorRequest{Version: 3, CoordinatorKey: c.group}).RequestWith(c.ctx, l)
	if err != nil {
		return err
	}
	if err = c.judge("FindCoordinator", resp.ErrorCode); err == nil {
		c.coordinator = kafkaAddress(resp.Host, resp.Port)
	}
	return err
}

// keepOffsets commits. Whenever the coordinator may be a new one, it first looks
// at what that has kept.
func (c *kafkaConsumer) keepOffsets(l *kafkaLink) error {
	for _, claim := range c.claims() {
		var stale error
		if !claim.resumed || claim.committed < 0 || c.stormy() && oneIn(c.rng, 4) {
			var err error
			if stale, err = c.recall(l, claim); err != nil {
				return err
			}
		}
		due := claim.offset != claim.committed && (!c.stormy() || !oneIn(c.rng, 3))
		if claim.offset < 0 || stale == nil && !due && !oneIn(c.rng, recommitOdds) {
			continue
		}
		if err := c.commit(l, claim); err != nil {
			return err
		}
		if stale != nil {
			c.cluster.history.Violate(history.Unacknowledged, "%v", stale)
		}
		for i := 0; i < chatter && c.chatty && c.stormy(); i++ {
			if err := c.commit(l, claim); err != nil {
				return err
			}
		}
	}
	return nil
}

func (c *kafkaConsumer) recall(l *kafkaLink, claim *kafkaClaim) (stale, _ error) {
	answered, doomed := claim.group.Recalling(), c.cluster.history.Doomed(c.topic.name)
	req := kmsg.OffsetFetchRequest{Version: 7, Group: c.group, RequireStable: true, Topics: []kmsg.OffsetFetchRequestTopic{{Topic: c.topic.kafkaName(), Partitions: []int32{claim.index}}}}
	resp, err := req.RequestWith(c.ctx, l)
	if err != nil {
		return nil, err
	}
	if err := c.judge("OffsetFetch", resp.ErrorCode); err != nil {
		return nil, err
	}
	answer := resp.Topics[0].Partitions[0]
	if err := c.judge("OffsetFetch", answer.ErrorCode); err != nil {
		return nil, err
	}
	if answer.Offset < 0 && (doomed || c.cluster.history.Doomed(c.topic.name)) {
		return nil, kerr.UnknownTopicOrPartition // As in Kafka, a deleted topic shows no offsets.
	}
	var metadata string
	if answer.Metadata != nil {
		metadata = *answer.Metadata
	}
	if !claim.resumed {
		claim.resumed, claim.offset, claim.epoch, claim.committed = true, max(0, answer.Offset), answer.LeaderEpoch, answer.Offset
		c.sawEpoch(claim.index, claim.epoch)
	}
	return answered(answer.Offset, metadata), nil
}

func (c *kafkaConsumer) commit(l *kafkaLink, claim *kafkaClaim) error {
	commit := claim.group.Committing(c.generation, claim.offset)
	metadata := commit.Metadata()
	if c.chatty && c.stormy() {
		metadata = fmt.Sprintf("%-*s", group.MaxMetadataBytes, metadata)
	}
	err := c.store(l, claim.kafkaPosition, metadata)
	if err == nil {
		claim.committed = claim.offset
		commit.Confirmed()
	}
	return err
}

func (c *kafkaConsumer) store(l *kafkaLink, at kafkaPosition, metadata string) error {
	req := kmsg.OffsetCommitRequest{Version: 9, Group: c.group, Generation: c.generation, MemberID: c.id, Topics: []kmsg.OffsetCommitRequestTopic{{
		Topic:      c.topic.kafkaName(),
		Partitions: []kmsg.OffsetCommitRequestTopicPartition{{Partition: at.index, Offset: at.offset, LeaderEpoch: at.epoch, Metadata: &metadata}},
	}}}
	resp, err := req.RequestWith(c.ctx, l)
	if err != nil {
		return err
	}
	return c.judge("OffsetCommit", resp.Topics[0].Partitions[0].ErrorCode, memberErrors...)
}

// memberErrors tell a member that the group has gone on without it.
var memberErrors = []error{kerr.UnknownMemberID, kerr.IllegalGeneration, kerr.RebalanceInProgress, kerr.StaleMemberEpoch, kerr.FencedMemberEpoch, kerr.MemberIDRequired}
