package tier

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/apache/pulsar-client-go/pulsar"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"geminga/internal/storage/objstore"
	"geminga/test/harness"
)

const coldNamespace = "/admin/v2/namespaces/public/default"

// cooling is a server that keeps everything, and has no deletion lag.
type cooling struct {
	*testing.T
	*harness.Server
}

var coolingOptions = slices.Concat(
	harness.Set("defaultRetentionTimeInMinutes", "-1"), harness.Set("defaultRetentionSizeInMB", "-1"),
	harness.Set("retentionCheckIntervalInSeconds", "1"), harness.Set("managedLedgerOffloadDeletionLagMs", "0"))

func (c cooling) ok(err error) {
	c.Helper()
	if err != nil {
		c.Fatal(err)
	}
}

func coldPath(topic string) string { return "/admin/v2/persistent/public/default/" + topic }

func coldPayload(n int) []byte { return fmt.Appendf(nil, "%04d%s", n, bytes.Repeat([]byte{'x'}, 1020)) }

// fill writes the messages from first up to end, under four keys, and closes their ledger.
func (c cooling) fill(topic string, first, end int) (ids []pulsar.MessageID) {
	c.Helper()
	producer, err := c.Client(c).CreateProducer(pulsar.ProducerOptions{Topic: topic, DisableBatching: true})
	c.ok(err)
	for n := first; n < end; n++ {
		id, err := producer.Send(c.Context(), &pulsar.ProducerMessage{Key: fmt.Sprint(n % 4), Payload: coldPayload(n)})
		c.ok(err)
		ids = append(ids, id)
	}
	producer.Close()
	c.MustDo(c, "PUT", coldPath(topic)+"/unload", "")
	return ids
}

func (c cooling) reader(topic string, compacted bool) pulsar.Reader {
	c.Helper()
	r, err := c.Client(c).CreateReader(pulsar.ReaderOptions{Topic: topic, StartMessageID: pulsar.EarliestMessageID(), ReadCompacted: compacted})
	c.ok(err)
	return r
}

func (c cooling) expect(next func(context.Context) (pulsar.Message, error), first, end int) (last pulsar.Message) {
	c.Helper()
	ctx, cancel := context.WithTimeout(c.Context(), harness.Patience)
	defer cancel()
	for n := first; n < end; n++ {
		m, err := next(ctx)
		if c.ok(err); !bytes.Equal(m.Payload(), coldPayload(n)) {
			c.Fatalf("got message %.4s, want %d", m.Payload(), n)
		}
		last = m
	}
	return last
}

func (c cooling) awaitMetric(name string, want float64) {
	c.Helper()
	harness.EventuallyEvery(c, 100*time.Millisecond, func() error {
		if got := c.Metric(c, name); got != want {
			return fmt.Errorf("%s is %v, want %v", name, got, want)
		}
		return nil
	})
}

func (c cooling) awaitBookieBytes(least, most float64) {
	c.Helper()
	harness.EventuallyEvery(c, 100*time.Millisecond, func() error {
		if got := c.Metric(c, "geminga_bookie_live_bytes"); got < least || got > most {
			return fmt.Errorf("the bookie holds %v bytes, want %v to %v", got, least, most)
		}
		return nil
	})
}

func (c cooling) awaitAnswer(path, want string) (answer string) {
	c.Helper()
	harness.Eventually(c, func() error {
		if answer = c.MustDo(c, "GET", path, ""); !strings.Contains(answer, want) {
			return fmt.Errorf("%s lacks %s", answer, want)
		}
		return nil
	})
	return answer
}

func (c cooling) offloadBefore(topic string, id pulsar.MessageID) {
	c.MustDo(c, "PUT", coldPath(topic)+"/offload", fmt.Sprintf(`{"ledgerId":%d,"entryId":0,"partitionIndex":-1}`, id.LedgerID()))
}

func (c cooling) awaitObjects(store testStore, want int) {
	c.Helper()
	harness.EventuallyEvery(c, 100*time.Millisecond, func() error {
		if keys := store.keys(c.T); len(keys) != want {
			return fmt.Errorf("the store has %q, want %d objects", keys, want)
		}
		return nil
	})
}

func TestReadersCrossFromTheTierToBookies(t *testing.T) {
	t.Parallel()
	eachStore(t, func(t *testing.T, store testStore) {
		c := cooling{t, harness.Start(t, store.Offload, coolingOptions, harness.Set("trashGracePeriodSeconds", "0"), harness.Set("flushInterval", "100"))}
		ids := slices.Concat(c.fill("log", 0, 20), c.fill("log", 20, 40), c.fill("log", 40, 60))
		c.awaitBookieBytes(60<<10, 90<<10)
		c.MustDo(t, "PUT", coldNamespace+"/offloadThreshold", "30000") // The newest ledger alone is within it.
		c.awaitMetric("geminga_offload_released_ledgers_total", 2)
		c.awaitBookieBytes(20<<10, 30<<10)
		var stats struct{ Ledgers []struct{ Offloaded bool } }
		c.ok(json.Unmarshal([]byte(c.MustDo(t, "GET", coldPath("log")+"/internalStats", "")), &stats))
		if got := fmt.Sprint(stats.Ledgers); got != "[{true} {true} {false}]" {
			t.Fatalf("offloaded: %s", got)
		}
		c.awaitAnswer(coldNamespace+"/scanOffloadedLedgers", `"total":2,"errors":0,"unknown":0`)

		c.Restart(t)
		consumer, err := c.Client(t).Subscribe(pulsar.ConsumerOptions{Topic: "log", SubscriptionName: "s", SubscriptionInitialPosition: pulsar.SubscriptionPositionEarliest})
		c.ok(err)
		c.expect(consumer.Receive, 0, 20)
		opening := c.expect(consumer.Receive, 20, 21)
		c.expect(consumer.Receive, 21, 60)
		if c.ok(consumer.Unsubscribe()); c.Metric(t, "brk_ledgeroffloader_read_bytes") < 40<<10 {
			t.Error("the messages did not come from the store")
		}
		consumer.Close()
		r := c.reader("log", false)
		c.ok(r.SeekByTime(opening.PublishTime()))
		c.expect(r.Next, 20, 60)
		r.Close()
		r, err = c.Client(t).CreateReader(pulsar.ReaderOptions{Topic: "log", StartMessageID: ids[9]})
		c.ok(err)
		c.expect(r.Next, 10, 60)
		r.Close()
		c.fetchWithKafka("log", 40, 60)

		c.MustDo(t, "PUT", coldPath("log")+"/compaction", "")
		c.awaitAnswer(coldPath("log")+"/compaction", "SUCCESS")
		r = c.reader("log", true)
		c.expect(r.Next, 56, 60)
		r.Close()
		c.MustDo(t, "POST", coldNamespace+"/retention", `{"retentionTimeInMinutes":0,"retentionSizeInMB":0}`)
		c.awaitObjects(store, 0)
	})
}

func (c cooling) fetchWithKafka(topic string, firstLocal, end int) {
	c.Helper()
	ctx, cancel := context.WithTimeout(c.Context(), harness.Patience)
	defer cancel()
	client, err := kgo.NewClient(kgo.SeedBrokers(c.KafkaAddr()), kgo.ConsumeTopics(topic))
	c.ok(err)
	defer client.Close()
	for n := 0; n < end; {
		fetches := client.PollFetches(ctx)
		c.ok(fetches.Err())
		for _, record := range fetches.Records() {
			if record.Offset != int64(n) || !bytes.Equal(record.Value, coldPayload(n)) {
				c.Fatalf("offset %d has %.4s, want message %d", record.Offset, record.Value, n)
			}
			n++
		}
	}
	const earliestLocal, latestTiered = -4, -5
	for which, want := range map[int64]int{earliestLocal: firstLocal, latestTiered: firstLocal - 1} {
		offsets, err := kadm.NewClient(client).ListOffsetsAfterMilli(ctx, which, topic)
		if c.ok(err); offsets[topic][0].Offset != int64(want) {
			c.Errorf("ListOffsets(%d) gave %+v, want %d", which, offsets[topic][0], want)
		}
	}
}

func TestARequestedOffloadOutlastsARestartAndTheTrash(t *testing.T) {
	t.Parallel()
	store := newDirStore(t)
	c := cooling{t, harness.Start(t, store.Offload, coolingOptions)}
	c.MustDo(t, "PUT", coldNamespace+"/offloadDeletionLagMs", "3600000")
	c.fill("log", 0, 5)
	kept := c.fill("log", 5, 10)[0]
	c.awaitAnswer(coldPath("log")+"/offload", "NOT_RUN")
	c.offloadBefore("log", kept)
	c.awaitAnswer(coldPath("log")+"/offload", fmt.Sprintf(`"SUCCESS","lastError":"","firstUnoffloadedMessage":{"ledgerId":%d,`, kept.LedgerID()))
	if answer := c.MustDo(t, "GET", coldPath("log")+"/stats", ""); strings.Contains(answer, `"offloadedStorageSize":0`) {
		t.Errorf("the statistics show no offload: %s", answer)
	}
	c.MustDo(t, "DELETE", coldPath("log")+"?force=true", "")
	c.awaitMetric("geminga_offload_lagging_ledgers", 1)
	c.MustDo(t, "PUT", coldNamespace+"/offloadDeletionLagMs", "1")

	c.Restart(t)
	c.awaitMetric("geminga_offload_released_ledgers_total", 1)
	c.awaitObjects(store, 1)
	c.MustDo(t, "POST", "/admin/v2/brokers/configuration/trashGracePeriodSeconds/0", "")
	c.awaitObjects(store, 0)
}

func TestAStoreThatFailsCostsOnlyOffloadAndColdReads(t *testing.T) {
	t.Parallel()
	store := newDirStore(t)
	c := cooling{t, harness.Start(t, store.Offload, coolingOptions)}
	old := c.fill("log", 0, 5)[0]
	c.offloadBefore("log", c.fill("log", 5, 10)[0])
	c.awaitMetric("geminga_offload_released_ledgers_total", 1)
	key := store.keys(t)[0]

	c.ok(os.Rename(store.Dir, store.Dir+".away"))
	c.MustDo(t, "PUT", coldNamespace+"/offloadThresholdInSeconds", "0")
	c.awaitMetric("geminga_offload_failing", 1)
	tail, err := c.Client(t).CreateReader(pulsar.ReaderOptions{Topic: "log", StartMessageID: pulsar.LatestMessageID()})
	c.ok(err)
	producer, err := c.Client(t).CreateProducer(pulsar.ProducerOptions{Topic: "log"})
	c.ok(err)
	newest, err := producer.Send(t.Context(), &pulsar.ProducerMessage{Payload: coldPayload(10)})
	c.ok(err)
	c.expect(tail.Next, 10, 11)
	c.offloadBefore("log", newest)
	c.awaitAnswer(coldPath("log")+"/offload", `"ERROR"`)
	c.ok(os.Rename(store.Dir+".away", store.Dir))
	c.offloadBefore("log", newest)
	c.awaitMetric("geminga_offload_released_ledgers_total", 2)

	wantError := func() {
		t.Helper()
		status, answer := c.Do(t, "GET", fmt.Sprintf("%s/ledger/%d/entry/0", coldPath("log"), old.LedgerID()), "")
		if status < http.StatusInternalServerError || !strings.Contains(answer, key) {
			t.Errorf("got %d %s, want an error that names %s", status, answer, key)
		}
	}
	object, err := objstore.GetBytes(t.Context(), store.Objects, key, 1<<20)
	c.ok(err)
	object[len(object)/2] ^= 1
	c.ok(objstore.PutBytes(t.Context(), store.Objects, key, object, objstore.PutOptions{}))
	wantError()
	c.ok(store.Objects.Delete(t.Context(), key))
	wantError()
}
