package kafka

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"geminga/test/harness"
)

const (
	failoverPartitions = 3
	failoverPace       = 20 * time.Millisecond
)

// failoverLoad is a stock idempotent producer, and a group of each protocol. The nth
// record of a partition says n, so each is stored once and in order if, and only
// if, each says its offset.
type failoverLoad struct {
	t        *testing.T
	topic    string
	producer *kgo.Client
	groups   []*failoverGroup

	stopProducing, stopConsuming context.CancelFunc
	producing, consuming         sync.WaitGroup

	mu           sync.Mutex
	sent         [failoverPartitions]int64
	acknowledged failoverProgress
}

// failoverProgress is how far something has come in each partition.
type failoverProgress struct {
	next [failoverPartitions]int64
	at   [failoverPartitions]time.Time
	// pause is the longest that a partition has stood still.
	pause time.Duration
}

func (p *failoverProgress) reach(partition int32, next int64) {
	if next <= p.next[partition] {
		return
	}
	if last := p.at[partition]; !last.IsZero() {
		p.pause = max(p.pause, time.Since(last))
	}
	p.next[partition], p.at[partition] = next, time.Now()
}

// failoverGroup has one member. The load's mutex guards its counts.
type failoverGroup struct {
	load            *failoverLoad
	name            string
	client          *kgo.Client
	read, committed failoverProgress
	// heartbeats counts answers, and losses the times that it has had to give partitions up.
	heartbeats, losses int
}

func newFailoverClient(t *testing.T, seeds []string, options ...kgo.Opt) *kgo.Client {
	t.Helper()
	client, err := kgo.NewClient(append(options, kgo.SeedBrokers(seeds...))...)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(client.Close)
	return client
}

func startFailoverLoad(t *testing.T, seeds []string, topic string) *failoverLoad {
	// By default the client asks for a new leader only every 5 s.
	prompt := kgo.MetadataMinAge(100 * time.Millisecond)
	l := &failoverLoad{t: t, topic: topic}
	l.producer = newFailoverClient(t, seeds, prompt, kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.ProducerLinger(0), kgo.StopProducerOnDataLossDetected())
	var producing, consuming context.Context
	producing, l.stopProducing = context.WithCancel(t.Context())
	consuming, l.stopConsuming = context.WithCancel(t.Context())
	for _, name := range []string{"classic", "consumer"} {
		g := &failoverGroup{load: l, name: name}
		lose := func(_ context.Context, _ *kgo.Client, gone map[string][]int32) {
			l.locked(func() { g.losses += len(gone) })
		}
		options := []kgo.Opt{
			prompt, kgo.ConsumerGroup(name), kgo.ConsumeTopics(topic), kgo.DisableAutoCommit(), kgo.WithHooks(g),
			kgo.HeartbeatInterval(time.Second), kgo.OnPartitionsLost(lose), kgo.OnPartitionsRevoked(lose),
		}
		if name == "consumer" {
			options = append(options, kgo.ServerSideBalancer())
		}
		g.client, l.groups = newFailoverClient(t, seeds, options...), append(l.groups, g)
		l.consuming.Go(func() { g.consume(consuming) })
	}
	l.producing.Go(func() { l.produce(producing) })
	t.Cleanup(func() {
		l.producing.Wait()
		l.consuming.Wait()
	})
	return l
}

func (l *failoverLoad) locked(do func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	do()
}

func (l *failoverLoad) produce(ctx context.Context) {
	tick := time.NewTicker(failoverPace)
	defer tick.Stop()
	for partition := int32(0); ctx.Err() == nil; partition = (partition + 1) % failoverPartitions {
		var n int64
		l.locked(func() { n = l.sent[partition]; l.sent[partition]++ })
		l.producer.Produce(l.t.Context(), &kgo.Record{Topic: l.topic, Partition: partition, Value: strconv.AppendInt(nil, n, 10)}, func(r *kgo.Record, err error) {
			switch {
			case l.t.Context().Err() != nil:
			case err != nil || r.Offset != n:
				l.t.Errorf("record %d of partition %d got offset %d: %v", n, r.Partition, r.Offset, err)
			default:
				l.locked(func() { l.acknowledged.reach(r.Partition, n+1) })
			}
		})
		<-tick.C
	}
}

// OnBrokerE2E is a hook of the client.
func (g *failoverGroup) OnBrokerE2E(_ kgo.BrokerMetadata, key int16, e2e kgo.BrokerE2E) {
	heartbeat := map[string]kmsg.Key{"classic": kmsg.Heartbeat, "consumer": kmsg.ConsumerGroupHeartbeat}[g.name]
	if key == heartbeat.Int16() && e2e.Err() == nil {
		g.load.locked(func() { g.heartbeats++ })
	}
}

func (g *failoverGroup) consume(ctx context.Context) {
	l := g.load
	for ctx.Err() == nil {
		fetches := g.client.PollFetches(ctx)
		fetches.EachError(func(_ string, partition int32, err error) {
			// A member that has lost its session joins again.
			if _, rejoins := errors.AsType[*kgo.ErrGroupSession](err); !rejoins && ctx.Err() == nil {
				l.t.Errorf("group %s, partition %d: %v", g.name, partition, err)
			}
		})
		records := fetches.Records()
		l.locked(func() {
			for _, r := range records {
				if string(r.Value) != strconv.FormatInt(r.Offset, 10) || r.Offset > g.read.next[r.Partition] || r.Offset < g.committed.next[r.Partition] {
					l.t.Errorf("group %s got %q at offset %d of partition %d, having read to %v and committed %v", g.name, r.Value, r.Offset, r.Partition, g.read.next, g.committed.next)
				}
				g.read.reach(r.Partition, r.Offset+1)
			}
		})
		if err := g.client.CommitRecords(ctx, records...); err != nil {
			continue // A later commit covers these.
		}
		l.locked(func() {
			for _, r := range records {
				g.committed.reach(r.Partition, r.Offset+1)
			}
		})
	}
}

// await polls a check under the mutex.
func (l *failoverLoad) await(t *testing.T, check func(*failoverGroup) error) {
	t.Helper()
	for _, g := range l.groups {
		harness.Eventually(t, func() (err error) {
			l.locked(func() { err = check(g) })
			return err
		})
	}
}

// awaitProgress waits until records that are sent from now on, to each partition,
// have been acknowledged, and read and committed by each group.
func (l *failoverLoad) awaitProgress(t *testing.T) {
	t.Helper()
	var mark [failoverPartitions]int64
	l.locked(func() { mark = l.sent })
	l.await(t, func(g *failoverGroup) error {
		for partition, n := range mark {
			if min(l.acknowledged.next[partition], g.committed.next[partition]) <= n {
				return fmt.Errorf("waiting to pass %v: acknowledged %v; group %s has read %v and committed %v", mark, l.acknowledged.next, g.name, g.read.next, g.committed.next)
			}
		}
		return nil
	})
}

// logPauses gives the longest pauses since its last call.
func (l *failoverLoad) logPauses(t *testing.T) {
	t.Helper()
	take := func(p *failoverProgress) (pause time.Duration) {
		pause, p.pause = p.pause, 0
		return pause.Round(time.Millisecond)
	}
	var text string
	l.locked(func() {
		text = fmt.Sprint("longest pauses: acknowledgements ", take(&l.acknowledged))
		for _, g := range l.groups {
			text += fmt.Sprintf("; group %s: reads %s, commits %s, %d losses so far", g.name, take(&g.read), take(&g.committed), g.losses)
		}
	})
	t.Log(text)
}

// finish stops the load once the groups have had everything, and returns where the partitions end.
func (l *failoverLoad) finish(t *testing.T) (ends [failoverPartitions]int64) {
	t.Helper()
	l.stopProducing()
	l.producing.Wait()
	l.await(t, func(g *failoverGroup) error {
		if ends = l.sent; l.acknowledged.next != ends || g.read.next != ends {
			return fmt.Errorf("sent %v, acknowledged %v, and group %s has read %v", ends, l.acknowledged.next, g.name, g.read.next)
		}
		return nil
	})
	l.stopConsuming()
	l.consuming.Wait()
	return ends
}
