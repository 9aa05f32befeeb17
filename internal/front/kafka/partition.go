package kafka

import (
	"context"
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kerr"

	"geminga/internal/base/bundle"
	"geminga/internal/cluster/broker"
	"geminga/internal/topics/catalog"
	"geminga/internal/topics/topic"
)

// noLeader is what Kafka has for a broker's id, and for an epoch, where there is none.
const noLeader = -1

// ledPartition is a partition that this broker leads, and has loaded.
type ledPartition struct {
	*topic.Topic
	epoch int32
}

// partitionLeader is where a client reaches a partition. Its id and epoch may be noLeader.
type partitionLeader struct {
	id, epoch int32
	host      string
	port      int32
}

// partition returns a partition, and waits for its load if need be. An error has Kafka's
// code. With NOT_LEADER_OR_FOLLOWER, leaderOf may know where to go.
func (c *conn) partition(ctx context.Context, t kafkaTopic, index int32) (ledPartition, error) {
	found, err := t.resolved(index)
	if err != nil {
		return ledPartition{}, err
	}
	served, err := c.server.opts.Broker.Serve(ctx, found)
	return ledPartition{served.Topic, served.Epoch}, notServed(err)
}

// warm is partition, but never waits: if that would, it starts the load and returns
// neither a partition nor an error. So the loads of one request can run together.
func (c *conn) warm(t kafkaTopic, index int32) (_ ledPartition, loaded bool, _ error) {
	found, err := t.resolved(index)
	if err != nil {
		return ledPartition{}, false, err
	}
	served, loaded, err := c.server.opts.Broker.Serving(found)
	return ledPartition{served.Topic, served.Epoch}, loaded, notServed(err)
}

// notServed has one code for every cause, since clients of all versions retry that one.
func notServed(err error) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, broker.ErrNotOwner):
		return refusal{kerr.NotLeaderForPartition, "another broker leads the partition; ask for metadata again"}
	}
	return refusal{kerr.NotLeaderForPartition, "the partition cannot be served yet: " + err.Error()}
}

// leaderOf returns a partition's leader as the watched records have it. It reports false
// unless that is another broker, which the client can reach. It never waits.
func (c *conn) leaderOf(t kafkaTopic, index int32) (_ partitionLeader, elsewhere bool) {
	if _, err := t.resolved(index); err != nil {
		return partitionLeader{id: noLeader, epoch: noLeader}, false
	}
	placed := c.server.opts.Broker.PlacementOf(t.namespace, t.hash(index))
	leader := c.leaderAt(&placed)
	if leader.id == noLeader {
		return leader, false
	}
	leader.epoch = t.Epoch(leader.epoch)
	return leader, placed.Name != c.server.opts.Name
}

// leaderAt returns a bundle's owner, with the bundle's epoch.
func (c *conn) leaderAt(placed *broker.Placement) partitionLeader {
	host, port, reachable := c.addressOf(placed.Address)
	if !placed.Live || !reachable || placed.KafkaID == 0 {
		return partitionLeader{id: noLeader, epoch: noLeader}
	}
	return partitionLeader{id: placed.KafkaID, epoch: placed.Epoch, host: host, port: port}
}

// count returns the topic's partitions. A plain topic looks like one.
func (t kafkaTopic) count() int32 { return int32(max(t.Partitions, 1)) }

// resolved returns a partition as the catalog has it.
func (t kafkaTopic) resolved(index int32) (catalog.Resolved, error) {
	if index < 0 || index >= t.count() {
		return catalog.Resolved{}, refusal{kerr.UnknownTopicOrPartition, fmt.Sprintf("topic %q has no partition %d", t.Name.Local, index)}
	}
	return catalog.Resolved{Namespace: t.namespace, Topic: t.Topic, Partition: t.ownIndex(index)}, nil
}

func (t kafkaTopic) ownIndex(index int32) int {
	if !t.Partitioned() {
		return -1
	}
	return int(index)
}

func (t kafkaTopic) hash(index int32) uint32 { return bundle.Hash(t.Name.Partition(t.ownIndex(index))) }
