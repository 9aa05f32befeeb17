//go:build unix

package tier

import (
	"context"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/apache/pulsar-client-go/pulsar"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"geminga/test/harness"
)

// hang makes whoever opens a file wait until the returned function is called.
func (c cooling) hang(path string) (resume func()) {
	c.Helper()
	saved := filepath.Join(c.TempDir(), "saved")
	c.ok(os.Rename(path, saved))
	c.ok(syscall.Mkfifo(path, 0o600))
	return func() {
		pipe, err := os.OpenFile(path, os.O_RDWR, 0)
		c.ok(err)
		c.ok(os.Rename(saved, path))
		c.ok(pipe.Close())
	}
}

func TestAStoreThatHangsHoldsUpNoOtherPartitionOfAFetch(t *testing.T) {
	t.Parallel()
	store := newDirStore(t)
	c := cooling{t, harness.Start(t, store.Offload, coolingOptions)}
	c.fill("cold", 0, 5)
	c.offloadBefore("cold", c.fill("cold", 5, 10)[0])
	c.fill("hot", 0, 1)
	c.awaitMetric("geminga_offload_released_ledgers_total", 1)
	resume := c.hang(filepath.Join(store.Dir, store.keys(t)[0]))

	ctx, cancel := context.WithTimeout(t.Context(), harness.Patience)
	defer cancel()
	client, err := kgo.NewClient(kgo.SeedBrokers(c.KafkaAddr()))
	c.ok(err)
	defer client.Close()
	topics, err := kadm.NewClient(client).ListTopics(ctx, "cold", "hot")
	c.ok(err)
	req := kmsg.NewPtrFetchRequest()
	for _, name := range []string{"cold", "hot"} {
		c.MustDo(t, "GET", coldPath(name)+"/internalStats", "") // It is loaded.
		p := kmsg.NewFetchRequestTopicPartition()
		p.PartitionMaxBytes = 1 << 20
		req.Topics = append(req.Topics, kmsg.FetchRequestTopic{Topic: name, TopicID: topics[name].ID, Partitions: []kmsg.FetchRequestTopicPartition{p}})
	}
	resp, err := req.RequestWith(ctx, client.SeedBrokers()[0])
	c.ok(err)
	if cold, hot := resp.Topics[0].Partitions[0], resp.Topics[1].Partitions[0]; cold.ErrorCode != 0 || len(cold.RecordBatches) > 0 || len(hot.RecordBatches) == 0 {
		t.Errorf("the reply should not wait for the store to fail: it has the codes %d and %d, and %d and %d bytes",
			cold.ErrorCode, hot.ErrorCode, len(cold.RecordBatches), len(hot.RecordBatches))
	}
	resume()
	c.fetchWithKafka("cold", 5, 10)
}

func TestAStoreThatHangsKeepsNoProducerOrTailingReaderOut(t *testing.T) {
	t.Parallel()
	store := newDirStore(t)
	c := cooling{t, harness.Start(t, store.Offload, coolingOptions, harness.Set("brokerDeduplicationEnabled", "true"))}
	c.MustDo(t, "PUT", coldPath("log"), "")
	c.MustDo(t, "PUT", coldPath("log")+"/subscription/behind", `{"ledgerId":-1,"entryId":-1}`)
	last := c.fill("log", 0, 5)[4]
	c.MustDo(t, "POST", coldNamespace+"/backlogQuota?backlogQuotaType=message_age", `{"limitTime":100000,"limitSize":-1,"policy":"producer_exception"}`)
	c.MustDo(t, "PUT", coldPath("log")+"/offload", `{"ledgerId":9223372036854775807,"entryId":0,"partitionIndex":-1}`)
	c.awaitMetric("geminga_offload_released_ledgers_total", 1)
	c.Stop(t)
	defer c.hang(filepath.Join(store.Dir, store.keys(t)[0]))()
	c.Restart(t)

	client := c.Client(t)
	tail, err := client.CreateReader(pulsar.ReaderOptions{Topic: "log", StartMessageID: pulsar.LatestMessageID()})
	c.ok(err)
	id, err := tail.GetLastMessageID()
	if c.ok(err); id.LedgerID() != last.LedgerID() || id.EntryID() != last.EntryID() {
		t.Errorf("the last message is %v, want %v", id, last)
	}
	producer, err := client.CreateProducer(pulsar.ProducerOptions{Topic: "log"})
	c.ok(err)
	_, err = producer.Send(t.Context(), &pulsar.ProducerMessage{Payload: coldPayload(5)})
	c.ok(err)
	c.expect(tail.Next, 5, 6)
	if failed := c.Metric(t, "brk_ledgeroffloader_read_offload_error"); failed > 0 {
		t.Errorf("they waited until %v requests to the store had failed", failed)
	}
}
