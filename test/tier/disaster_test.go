package tier

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/apache/pulsar-client-go/pulsar"
	"github.com/twmb/franz-go/pkg/kgo"

	"geminga/test/harness"
)

const disasterTopics = "/admin/v2/persistent/public/default/"

// TestConsumersGoOnAfterEveryDiskIsLost backs a cluster up under load, destroys it
// and its tier, and restores it into a standalone server.
func TestConsumersGoOnAfterEveryDiskIsLost(t *testing.T) {
	eachStore(t, func(t *testing.T, store testStore) {
		set, backups := harness.Set, store.another(t)
		cluster := harness.NewCluster(t, store.Offload, set("journalMaxSizeMB", "1"), set("loadBalancerSheddingEnabled", "false"),
			set("managedLedgerDefaultEnsembleSize", "2"), set("managedLedgerDefaultWriteQuorum", "2"), set("managedLedgerDefaultAckQuorum", "2"),
			set("managedLedgerMaxEntriesPerLedger", "16"), set("managedLedgerMinLedgerRolloverTimeMinutes", "0"),
			set("managedLedgerOffloadAutoTriggerSizeThresholdBytes", "0"), set("managedLedgerOffloadDeletionLagMs", "0"), set("retentionCheckIntervalInSeconds", "1"))
		front, back := cluster.Add("front", "meta,broker,bookie"), cluster.Add("back", "bookie")
		cluster.Start(t)
		front.MustDo(t, http.MethodPost, "/admin/v2/namespaces/public/default/retention", `{"retentionTimeInMinutes":-1,"retentionSizeInMB":-1}`)
		for _, topic := range []string{disasterOrders, disasterTable, disasterEvents} {
			front.MustDo(t, http.MethodPut, disasterTopics+topic, "")
		}
		front.MustDo(t, http.MethodPost, disasterTopics+disasterOrders+"/deduplicationEnabled", "true")

		load := startDisasterLoad(t, front.Client(t), front.KafkaAddr())
		load.advance(24)
		front.MustDo(t, http.MethodPut, disasterTopics+disasterTable+"/compaction", "")
		front.Run(t, "backup", "create", backups.URL).Succeeds()
		harness.EventuallyEvery(t, 100*time.Millisecond, func() error {
			if status := front.MustDo(t, http.MethodGet, disasterTopics+disasterTable+"/compaction", ""); !strings.Contains(status, "SUCCESS") {
				return errors.New("compaction: " + status)
			}
			return checkOnlyInTier(t, &front.Server, load.facts().ids[disasterOrders][0].LedgerID())
		})
		load.advance(12)
		before := load.facts()
		front.Run(t, "backup", "create", backups.URL).Succeeds()
		load.advance(1)
		d := disaster{T: t, before: before, after: load.stop()}

		front.Wipe(t)
		back.Wipe(t)
		for _, key := range store.keys(t) {
			d.ok(store.Objects.Delete(t.Context(), key))
		}
		harness.Run(t, "backup", "verify", backups.URL).Succeeds()
		d.server = harness.Start(t, set("journalMaxSizeMB", "1"))
		d.server.Run(t, "backup", "restore", backups.URL).Succeeds()
		d.client = d.server.Client(t)

		d.checkSchema()
		d.checkCompacted()
		d.checkSubscriptions(d.checkOrders())
		d.checkKafka()
		if report := d.server.Run(t, "doctor").Succeeds(); strings.Contains(report, "WARNING") {
			t.Errorf("doctor says:\n%s", report)
		}
	})
}

// checkOnlyInTier wants a ledger's record to name an object, and no bookies.
func checkOnlyInTier(t *testing.T, s *harness.Server, ledger int64) error {
	t.Helper()
	key := fmt.Sprintf("ledgers/%016x", ledger)
	var page struct {
		Records []struct {
			Key   string
			Value struct{ Object, Fragments any }
		}
	}
	if err := json.Unmarshal([]byte(s.MustDo(t, http.MethodGet, "/admin/v2/geminga/metadata/records?prefix="+key, "")), &page); err != nil {
		return err
	}
	if len(page.Records) != 1 || page.Records[0].Value.Object == nil || page.Records[0].Value.Fragments != nil {
		return fmt.Errorf("%s is not released: %+v", key, page)
	}
	return nil
}

// disaster is a restored server. It must have all that clients were told before the
// last backup began, and may have what they were told after.
type disaster struct {
	*testing.T
	server        *harness.Server
	client        pulsar.Client
	before, after disasterFacts
}

func (d disaster) ok(err error) {
	d.Helper()
	if err != nil {
		d.Fatal(err)
	}
}

func (d disaster) patience() context.Context {
	ctx, cancel := context.WithTimeout(d.Context(), harness.Patience)
	d.Cleanup(cancel)
	return ctx
}

func (d disaster) number(payload []byte) int {
	d.Helper()
	n, err := strconv.Atoi(string(payload))
	d.ok(err)
	return n
}

func (d disaster) checkSchema() {
	if schema := d.server.MustDo(d, http.MethodGet, "/admin/v2/schemas/public/default/"+disasterOrders+"/schema", ""); !strings.Contains(schema, `"STRING"`) {
		d.Errorf("the schema is %s", schema)
	}
}

// read returns the numbers of a topic's messages, each of which must have its old id.
func (d disaster) read(topic string, compacted bool) (numbers []int) {
	reader, err := d.client.CreateReader(pulsar.ReaderOptions{Topic: topic, StartMessageID: pulsar.EarliestMessageID(), ReadCompacted: compacted})
	d.ok(err)
	defer reader.Close()
	for reader.HasNext() {
		m, err := reader.Next(d.patience())
		d.ok(err)
		n := d.number(m.Payload())
		if id := d.after.ids[topic][n]; m.ID().LedgerID() != id.LedgerID() || m.ID().EntryID() != id.EntryID() {
			d.Fatalf("%s has message %d at %v, and its receipt said %v", topic, n, m.ID(), id)
		}
		numbers = append(numbers, n)
	}
	return numbers
}

// readWhole returns how many messages a topic has, with none missing between them.
func (d disaster) readWhole(topic string) int {
	numbers := d.read(topic, false)
	for i, n := range numbers {
		if n != i {
			d.Fatalf("%s has the messages %v", topic, numbers)
		}
	}
	if confirmed := len(d.before.ids[topic]); len(numbers) < confirmed {
		d.Fatalf("%s has %d messages, and %d were confirmed before the backup", topic, len(numbers), confirmed)
	}
	return len(numbers)
}

// checkCompacted wants a message of each key from before the horizon, and then all the rest.
func (d disaster) checkCompacted() {
	count, numbers := d.readWhole(disasterTable), d.read(disasterTable, true)
	if len(numbers) < disasterKeys || len(numbers) == count || numbers[0] != count-len(numbers) || !slices.IsSorted(numbers) {
		d.Errorf("of %d messages, a compacted reader gets %v", count, numbers)
	}
}

// checkOrders goes on sending, and returns the number of the new message.
func (d disaster) checkOrders() int {
	count := d.readWhole(disasterOrders)
	producer := disasterProducer(d.T, d.client, disasterOrders)
	defer producer.Close()
	_, err := producer.Send(d.patience(), disasterMessage(count-1)) // Without deduplication, subscriptions would get it again.
	d.ok(err)
	id, err := producer.Send(d.patience(), disasterMessage(count))
	d.ok(err)
	if last := d.after.ids[disasterOrders][count-1]; id.LedgerID() <= last.LedgerID() {
		d.Errorf("a new message is at %v, and an old one at %v", id, last)
	}
	return count
}

func (d disaster) checkSubscriptions(last int) {
	for name := range disasterSubscriptions {
		consumer := disasterConsumer(d.T, d.client, name)
		var got []int
		for !slices.Contains(got, last) {
			m, err := consumer.Receive(d.patience())
			if err != nil {
				d.Fatalf("%s has had %v: %v", name, got, err)
			}
			n := d.number(m.Payload())
			if slices.Contains(got, n) || slices.Contains(d.before.acked[name], n) {
				d.Errorf("%s gets message %d again", name, n)
			}
			got = append(got, n)
		}
		consumer.Close()
		for n := range last {
			if !slices.Contains(got, n) && !slices.Contains(d.after.acked[name], n) {
				d.Errorf("%s skips message %d, which it never acknowledged", name, n)
			}
		}
	}
}

func (d disaster) checkKafka() {
	address := d.server.KafkaAddr()
	added, err := disasterKafka(d.T, address).ProduceSync(d.patience(), kgo.StringRecord("new")).First()
	d.ok(err)
	if added.Offset < d.before.produced || added.Offset > d.after.produced {
		d.Errorf("a new record has offset %d, want %d to %d", added.Offset, d.before.produced, d.after.produced)
	}
	if from := d.fetchThrough(disasterKafka(d.T, address, kgo.ConsumeTopics(disasterEvents)), added); from != 0 {
		d.Errorf("the log starts at offset %d", from)
	}
	if from := d.fetchThrough(disasterMember(d.T, address), added); from < d.before.committed || from > d.after.committed {
		d.Errorf("the group goes on from offset %d, want %d to %d", from, d.before.committed, d.after.committed)
	}
}

// fetchThrough wants each record at its old offset, up to a new one. It returns the first offset.
func (d disaster) fetchThrough(client *kgo.Client, last *kgo.Record) int64 {
	var records []*kgo.Record
	for len(records) == 0 || records[len(records)-1].Offset < last.Offset {
		fetches := client.PollFetches(d.patience())
		d.ok(fetches.Err())
		records = append(records, fetches.Records()...)
	}
	for i, r := range records {
		want := strconv.FormatInt(r.Offset, 10)
		if r.Offset == last.Offset {
			want = string(last.Value)
		}
		if r.Offset != records[0].Offset+int64(i) || string(r.Value) != want {
			d.Fatalf("record %d of a fetch from %d is %q at offset %d", i, records[0].Offset, r.Value, r.Offset)
		}
	}
	return records[0].Offset
}
