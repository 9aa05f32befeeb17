package kafka

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"geminga/internal/base/wire/kafkabatch"
	"geminga/test/harness"
)

const (
	failoverTopic = "orders"
	// failoverLease is how long a silent broker stays registered.
	failoverLease = 5 * time.Second
	failoverPoll  = 100 * time.Millisecond
)

// failoverCluster has two brokers, of which one owns everything.
type failoverCluster struct {
	etcd, owner, other *harness.Node
	load               *failoverLoad
}

func TestGroupsKeepEveryRecordThroughFailures(t *testing.T) {
	t.Parallel()
	cluster := harness.NewCluster(t, harness.Set("journalMaxSizeMB", "1"), harness.Set("loadBalancerSheddingEnabled", "false"),
		harness.Set("managedLedgerDefaultEnsembleSize", "1"), harness.Set("managedLedgerDefaultWriteQuorum", "1"), harness.Set("managedLedgerDefaultAckQuorum", "1"))
	c := &failoverCluster{etcd: cluster.Add("meta", "meta"), owner: cluster.Add("broker1", "broker"), other: cluster.Add("broker2", "broker")}
	cluster.Add("bookie", "bookie")
	cluster.Start(t)
	seeds := []string{c.owner.KafkaAddr(), c.other.KafkaAddr()}
	admin := kadm.NewClient(newFailoverClient(t, seeds))
	harness.EventuallyEvery(t, failoverPoll, func() error {
		if _, err := admin.CreateTopic(t.Context(), failoverPartitions, -1, nil, failoverTopic); !errors.Is(err, kerr.TopicAlreadyExists) {
			return err
		}
		return nil
	})
	c.load = startFailoverLoad(t, seeds, failoverTopic)

	step := func(name string, do func(*testing.T)) {
		if !t.Run(name, func(t *testing.T) {
			do(t)
			c.load.awaitProgress(t) // With no help.
			c.settle(t)
			c.load.logPauses(t)
		}) {
			t.FailNow()
		}
	}
	step("the load begins", func(*testing.T) {})
	step("the bundles move", func(*testing.T) { c.owner, c.other = c.other, c.owner })
	step("the leader and coordinator is killed", func(t *testing.T) {
		c.owner.Kill(t)
		c.owner, c.other = c.other, c.owner
	})
	step("it comes back", func(t *testing.T) { c.other.Restart(t) })
	step("etcd is frozen", c.freezeEtcd)
	c.verify(t, c.load.finish(t))
}

// gather asks for the move of each bundle that is not the owner's, and returns nil if there is none.
func (c *failoverCluster) gather(t *testing.T) (err error) {
	var bundles []struct{ Range, Owner string }
	if _, answer := c.owner.Do(t, http.MethodGet, "/admin/v2/geminga/bundles/public/default", ""); json.Unmarshal([]byte(answer), &bundles) != nil || len(bundles) == 0 {
		return errors.New(answer)
	}
	for _, b := range bundles {
		if b.Owner != c.owner.Name {
			status, answer := c.owner.Do(t, http.MethodPut, "/admin/v2/namespaces/public/default/"+b.Range+"/unload?destinationBroker="+c.owner.Name, "")
			err = fmt.Errorf("%s was with %q, and its move gave %d %s", b.Range, b.Owner, status, answer)
		}
	}
	return err
}

// settle makes the owner lead every partition and coordinate every group, with the load on it.
func (c *failoverCluster) settle(t *testing.T) {
	t.Helper()
	harness.EventuallyEvery(t, failoverPoll, func() error { return errors.Join(c.gather(t), c.namesOwner(t, c.owner)) })
	c.load.awaitProgress(t)
}

// namesOwner asks a broker, as a client that knows nothing yet.
func (c *failoverCluster) namesOwner(t *testing.T, asked *harness.Node) error {
	client := newFailoverClient(t, []string{asked.KafkaAddr()})
	defer client.Close()
	ctx, cancel := context.WithTimeout(t.Context(), harness.Patience)
	defer cancel()
	broker := client.SeedBrokers()[0]
	metadata, err := (&kmsg.MetadataRequest{Topics: []kmsg.MetadataRequestTopic{{Topic: new(failoverTopic)}}}).RequestWith(ctx, broker)
	if err != nil {
		return err
	}
	coordinators, err := (&kmsg.FindCoordinatorRequest{CoordinatorKeys: []string{c.load.groups[0].name, c.load.groups[1].name}}).RequestWith(ctx, broker)
	if err != nil {
		return err
	}
	var named []int32
	for _, p := range metadata.Topics[0].Partitions {
		named = append(named, p.Leader)
	}
	for _, coordinator := range coordinators.Coordinators {
		named = append(named, coordinator.NodeID)
	}
	for _, b := range metadata.Brokers {
		if net.JoinHostPort(b.Host, strconv.Itoa(int(b.Port))) == c.owner.KafkaAddr() && slices.Equal(named, slices.Repeat([]int32{b.NodeID}, failoverPartitions+len(c.load.groups))) {
			return nil
		}
	}
	return fmt.Errorf("%s names the leaders and coordinators %v among %+v, and %s owns everything", asked.Name, named, metadata.Brokers, c.owner.KafkaAddr())
}

// P6, for longer than the brokers' leases.
func (c *failoverCluster) freezeEtcd(t *testing.T) {
	harness.EventuallyEvery(t, failoverPoll, func() error { return c.namesOwner(t, c.other) })
	c.etcd.Freeze(t)
	heartbeats := map[string]int{}
	c.load.locked(func() {
		for _, g := range c.load.groups {
			heartbeats[g.name] = g.heartbeats
		}
	})
	time.Sleep(failoverLease + time.Second)
	c.load.await(t, func(g *failoverGroup) error {
		if g.heartbeats == heartbeats[g.name] {
			return fmt.Errorf("group %s has had no heartbeat answered", g.name)
		}
		return nil
	})
	c.load.awaitProgress(t)
	if err := errors.Join(c.namesOwner(t, c.owner), c.namesOwner(t, c.other)); err != nil {
		t.Error(err)
	}
	c.etcd.Thaw(t)
}

// verify reads the log afresh, and the offsets that the groups have left.
func (c *failoverCluster) verify(t *testing.T, ends [failoverPartitions]int64) {
	ctx, cancel := context.WithTimeout(t.Context(), harness.Patience)
	defer cancel()
	reader := newFailoverClient(t, []string{c.owner.KafkaAddr()}, kgo.ConsumeTopics(failoverTopic))
	for read := ([failoverPartitions]int64{}); read != ends; {
		fetches := reader.PollFetches(ctx)
		if err := fetches.Err(); err != nil {
			t.Fatalf("having read %v of %v: %v", read, ends, err)
		}
		for _, r := range fetches.Records() {
			if n := read[r.Partition]; r.Offset != n || string(r.Value) != strconv.FormatInt(n, 10) {
				t.Fatalf("record %d of partition %d is %q at offset %d", n, r.Partition, r.Value, r.Offset)
			}
			read[r.Partition]++
		}
	}
	for _, g := range c.load.groups {
		offsets, err := kadm.NewClient(reader).FetchOffsets(ctx, g.name)
		for partition, confirmed := range g.committed.next {
			if o, _ := offsets.Lookup(failoverTopic, int32(partition)); err != nil || o.At < confirmed || o.At > ends[partition] {
				t.Errorf("group %s is at %d in partition %d, and had committed %d: %v", g.name, o.At, partition, confirmed, err)
			}
		}
	}
}

func TestProducerStateAndOffsetsSurviveAKill(t *testing.T) {
	t.Parallel()
	const batches, batchSize = 7, 2
	server, ctx := harness.Start(t, harness.Set("journalMaxSizeMB", "1")), t.Context()
	client := newFailoverClient(t, []string{server.KafkaAddr()})
	created, err := kadm.NewClient(client).CreateTopic(ctx, 1, -1, nil, failoverTopic)
	if err != nil {
		t.Fatal(err)
	}
	id, epoch, err := client.ProducerID(ctx)
	if err != nil {
		t.Fatal(err)
	}
	// produce sends the producer's nth batch, which belongs at n times the batch size.
	produce := func(n int, want error) {
		t.Helper()
		var builder kafkabatch.Builder
		for i := range batchSize {
			builder.Add(kafkabatch.Record{OffsetDelta: i, Timestamp: 1, Value: []byte("value")})
		}
		batch := builder.Finish(kafkabatch.Header{})
		batch.SetProducer(id, epoch, int32(n*batchSize))
		var answer kmsg.ProduceResponseTopicPartition
		harness.EventuallyEvery(t, failoverPoll, func() error {
			resp, err := (&kmsg.ProduceRequest{Acks: -1, Topics: []kmsg.ProduceRequestTopic{{
				Topic: failoverTopic, TopicID: created.ID, Partitions: []kmsg.ProduceRequestTopicPartition{{Records: batch}},
			}}}).RequestWith(ctx, client.SeedBrokers()[0])
			if err != nil {
				return err
			}
			answer = resp.Topics[0].Partitions[0]
			if err := kerr.ErrorForCode(answer.ErrorCode); kerr.IsRetriable(err) {
				return err
			}
			return nil
		})
		if err := kerr.ErrorForCode(answer.ErrorCode); !errors.Is(err, want) || want == nil && answer.BaseOffset != int64(n*batchSize) {
			t.Fatalf("batch %d got offset %d and the error %v, want %v", n, answer.BaseOffset, err, want)
		}
	}
	for n := range batches {
		produce(n, nil)
	}
	var commit kadm.Offsets
	commit.Add(kadm.Offset{Topic: failoverTopic, At: 5, LeaderEpoch: -1, Metadata: "kept"})
	if err := kadm.NewClient(client).CommitAllOffsets(ctx, "billing", commit); err != nil {
		t.Fatal(err)
	}

	server.Kill(t)
	server.Restart(t)
	client = newFailoverClient(t, []string{server.KafkaAddr()})
	produce(batches+1, kerr.OutOfOrderSequenceNumber)
	for n := batches - 5; n <= batches; n++ { // The five that may have been in flight, and a new one.
		produce(n, nil)
	}
	ends, err := kadm.NewClient(client).ListEndOffsets(ctx, failoverTopic)
	if end, _ := ends.Lookup(failoverTopic, 0); err != nil || end.Offset != (batches+1)*batchSize {
		t.Errorf("the log ends at %d: %v", end.Offset, err)
	}
	offsets, err := kadm.NewClient(client).FetchOffsets(ctx, "billing")
	if o, _ := offsets.Lookup(failoverTopic, 0); err != nil || o.At != 5 || o.Metadata != "kept" {
		t.Errorf("the group's offset is %+v: %v", o, err)
	}
}
