package upgrade

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/apache/pulsar-client-go/pulsar"

	"geminga/test/harness"
)

// content is one kind of thing that fixtures hold. Its check must not depend on today's date.
type content struct {
	name string
	// since is the first fixture that has it.
	since int
	// journalOnly has it written after the last flush, just before the server is killed.
	journalOnly  bool
	write, check func(server)
}

const (
	firstSchema  = `{"type":"record","name":"Order","fields":[{"name":"id","type":"int"}]}`
	secondSchema = `{"type":"record","name":"Order","fields":[{"name":"id","type":"int"},{"name":"note","type":"string","default":""}]}`
	persistence  = `{"bookkeeperEnsemble":1,"bookkeeperWriteQuorum":1,"bookkeeperAckQuorum":1,"managedLedgerMaxMarkDeleteRate":%d}`
	settingsPath = "/admin/v2/brokers/configuration/"
)

var (
	plain     pulsar.ConsumerOptions
	shared    = pulsar.ConsumerOptions{Type: pulsar.Shared}
	farFuture = time.Date(2200, 1, 1, 0, 0, 0, 0, time.UTC)
)

func (s server) schemaPath() string {
	return strings.Replace(s.path, "persistent", "schemas", 1) + "/schema"
}

func (s server) sendTyped(definition string, id int) {
	p := s.producer(pulsar.ProducerOptions{Schema: pulsar.NewJSONSchema(definition, nil)})
	defer p.Close()
	s.sendMessage(p, pulsar.ProducerMessage{Value: map[string]int{"id": id}})
}

func (s server) sendNumbered(letters string) {
	p := s.producer(pulsar.ProducerOptions{Name: "numbered"})
	defer p.Close()
	for _, letter := range letters {
		s.sendMessage(p, pulsar.ProducerMessage{Payload: []byte{byte(letter)}, SequenceID: new(int64(letter))})
	}
}

func writeGaps(s server) { s.keep("abcdefgh"); s.take(plain, 8, "abdg") }
func checkGaps(s server) { s.holds(plain, "cefh") }

var contents = []content{{
	name: "catalog", since: 1,
	write: func(s server) {
		s.do(http.MethodPut, "/admin/v2/tenants/acme", `{"adminRoles":["boss"],"allowedClusters":["standalone"]}`)
		s.do(http.MethodPut, namespacePath, `{"bundles":{"numBundles":2}}`)
		s.do(http.MethodPost, namespacePath+"/persistence", fmt.Sprintf(persistence, 5))
		s.keep("a")
		s.do(http.MethodPost, s.path+"/persistence", fmt.Sprintf(persistence, 7))
		span := s.do(http.MethodGet, strings.Replace(s.path, "/admin/v2", "/lookup/v2/topic", 1)+"/bundle", "")
		s.do(http.MethodPut, namespacePath+"/"+span+"/split", "")
	},
	check: func(s server) {
		tenant, err := s.Admin(s.t).Tenants().Get("acme")
		s.ok(err)
		s.equal(tenant.AdminRoles, []string{"boss"})
		s.shows(namespacePath+"/bundles", `"numBundles":3`)
		s.shows(namespacePath+"/persistence", `Rate":5`)
		s.shows(s.path+"/persistence", `Rate":7`)
	},
}, {
	name: "partitions", since: 1,
	write: func(s server) { s.do(http.MethodPut, s.path+"/partitions", "3"); s.keep("abcdefghi") },
	check: func(s server) {
		s.shows(s.path+"/partitions", `"partitions":3`)
		s.equal(string(slices.Sorted(slices.Values([]byte(s.take(plain, 9, ""))))), "abcdefghi")
	},
}, {
	name: "gaps", since: 1, write: writeGaps, check: checkGaps,
}, {
	name: "journal", since: 1, journalOnly: true, write: writeGaps, check: checkGaps,
}, {
	name: "batch", since: 1,
	write: func(s server) {
		s.subscribe(plain).Close()
		p := s.producer(pulsar.ProducerOptions{BatchingMaxMessages: 100, BatchingMaxPublishDelay: time.Hour, CompressionType: pulsar.ZSTD})
		defer p.Close()
		for _, letter := range "abcde" {
			p.SendAsync(s.t.Context(), &pulsar.ProducerMessage{Payload: []byte{byte(letter)}}, func(pulsar.MessageID, *pulsar.ProducerMessage, error) {})
		}
		s.ok(p.FlushWithCtx(s.t.Context()))
		s.take(plain, 5, "bd")
	},
	check: func(s server) { s.holds(plain, "ace") },
}, {
	name: "delays", since: 1,
	write: func(s server) {
		c := s.subscribe(shared)
		defer c.Close()
		p := s.producer(pulsar.ProducerOptions{})
		defer p.Close()
		s.sendMessage(p, pulsar.ProducerMessage{Payload: []byte("z"), DeliverAt: farFuture})
		s.sendMessage(p, pulsar.ProducerMessage{Payload: []byte("a"), DeliverAt: time.Unix(1, 0)})
	},
	check: func(s server) {
		s.holds(shared, "a")
		s.equal(s.take(pulsar.ConsumerOptions{SubscriptionName: "undelayed"}, 2, ""), "za")
	},
}, {
	name: "schema", since: 1,
	write: func(s server) { s.subscribe(plain).Close(); s.sendTyped(firstSchema, 1) },
	check: func(s server) {
		s.shows(s.schemaPath(), `"version":0`, "Order")
		s.equal(s.take(pulsar.ConsumerOptions{Schema: pulsar.NewJSONSchema(firstSchema, nil)}, 1, ""), `{"id":1}`)
	},
}, {
	name: "settings", since: 2,
	write: func(s server) { s.do(http.MethodPost, settingsPath+"maxProducersPerTopic/77", "") },
	check: func(s server) { s.shows(settingsPath+"runtime", `"maxProducersPerTopic":"77"`) },
}, {
	name: "evolution", since: 2,
	write: func(s server) { s.subscribe(plain).Close(); s.sendTyped(firstSchema, 1); s.sendTyped(secondSchema, 2) },
	check: func(s server) {
		s.shows(s.schemaPath(), `"version":1`, "note")
		s.shows(s.schemaPath()+"/0", `"version":0`)
		s.equal(s.take(plain, 2, ""), `{"id":1}{"id":2}`)
	},
}, {
	name: "deduplication", since: 2,
	write: func(s server) {
		s.subscribe(plain).Close()
		s.do(http.MethodPost, s.path+"/deduplicationEnabled", "true")
		s.sendNumbered("abc")
	},
	check: func(s server) { s.sendNumbered("bcd"); s.holds(plain, "abcd") },
}, {
	name: "compaction", since: 2,
	write: func(s server) {
		s.keep("abcAC")
		s.do(http.MethodPut, s.path+"/compaction", "")
		harness.Eventually(s.t, func() error {
			if status := s.do(http.MethodGet, s.path+"/compaction", ""); !strings.Contains(status, "SUCCESS") {
				return fmt.Errorf("compaction is at %s", status)
			}
			return nil
		})
	},
	check: func(s server) {
		s.holds(pulsar.ConsumerOptions{SubscriptionName: "latest", ReadCompacted: true}, "bAC")
	},
}, {
	name: "policies", since: 2,
	write: func(s server) {
		s.keep("a")
		s.do(http.MethodPost, namespacePath+"/retention", `{"retentionTimeInMinutes":-1,"retentionSizeInMB":9}`)
		s.do(http.MethodPost, s.path+"/maxConsumers?isGlobal=true", "11")
		s.do(http.MethodPost, s.path+"/maxProducers", "12")
		s.do(http.MethodPost, namespacePath+"/permissions/clerk", `["consume"]`)
		s.do(http.MethodPost, s.path+"/permissions/writer", `["produce"]`)
		s.do(http.MethodPost, domainPath, `{"brokers":["elsewhere:8080"]}`)
		s.do(http.MethodPost, isolationPath, isolationPolicy)
	},
	check: func(s server) {
		retention, err := s.Admin(s.t).Namespaces().GetRetention(namespace)
		s.ok(err)
		s.equal(retention.RetentionSizeInMB, int64(9))
		s.shows(s.path+"/maxConsumers?isGlobal=true", "11")
		s.shows(s.path+"/maxProducers", "12")
		s.shows(s.path+"/permissions", `"clerk":["consume"]`, `"writer":["produce"]`)
		s.shows(domainPath, "elsewhere:8080")
		s.shows(isolationPath, "nobody/.*")
	},
}, {
	name: "growth", since: 2,
	write: func(s server) {
		s.do(http.MethodPut, s.path+"/partitions", "1")
		s.keep("a")
		s.do(http.MethodPost, s.path+"/partitions", "2")
	},
	check: func(s server) {
		s.shows(s.path+"-partition-1/subscriptions", subscription)
		s.equal(s.take(plain, 1, ""), "a")
	},
}, {
	name: "terminated", since: 2,
	write: func(s server) { s.keep("ab"); s.do(http.MethodPost, s.path+"/terminate", "") },
	check: func(s server) {
		_, err := s.client.CreateProducer(pulsar.ProducerOptions{Topic: s.topic})
		s.has(fmt.Sprint(err), "Terminated")
		s.equal(s.take(plain, 2, ""), "ab")
	},
}, {
	name: "volatile", since: 2,
	write: func(s server) { s.do(http.MethodPut, nonPersistentPath, "2") },
	check: func(s server) { s.shows(nonPersistentPath, `"partitions":2`) },
}, {
	name: "trashed", since: 2,
	write: func(s server) { writeGaps(s); s.do(http.MethodDelete, s.path+"?force=true", "") },
	check: func(s server) {
		s.has(s.Run(s.t, "audit", "--limit", "0").Succeeds(), s.topic)
		s.Run(s.t, "trash", "restore", s.topic).Succeeds()
		checkGaps(s)
	},
}, {
	name: "unsubscribed", since: 2,
	write: func(s server) { writeGaps(s); s.do(http.MethodDelete, s.path+"/subscription/"+subscription, "") },
	check: func(s server) {
		s.Run(s.t, "trash", "restore", s.topic, "--subscription", subscription).Succeeds()
		checkGaps(s)
	},
}, {
	name: "emptied", since: 2,
	write: func(s server) {
		s.do(http.MethodPut, s.path+"/partitions", "1")
		s.keep("ab")
		s.do(http.MethodDelete, s.path+"-partition-0?force=true", "")
	},
	check: func(s server) {
		s.Run(s.t, "trash", "restore", s.topic+"-partition-0").Succeeds()
		s.holds(plain, "ab")
	},
}, {
	name: "kafka", since: 3, write: writeKafka, check: checkKafka,
}, {
	name: "kafka-journal", since: 3, journalOnly: true, write: writeKafka, check: checkKafka,
}, {
	// This also keeps the trash from expiring, however old the fixture is.
	name: "frozen", since: 2, journalOnly: true,
	write: func(s server) { s.do(http.MethodPost, settingsPath+"automaticDeletionFrozen/true", "") },
	check: func(s server) { s.shows(settingsPath+"runtime", `"automaticDeletionFrozen":"true"`) },
}}

const (
	nonPersistentPath = "/admin/v2/non-persistent/" + namespace + "/volatile/partitions"
	domainPath        = "/admin/v2/clusters/standalone/failureDomains/east"
	isolationPath     = "/admin/v2/clusters/standalone/namespaceIsolationPolicies/apart"
	isolationPolicy   = `{"namespaces":["nobody/.*"],"primary":["elsewhere.*"],"secondary":[],` +
		`"auto_failover_policy":{"policy_type":"min_available","parameters":{"min_limit":"1","usage_threshold":"80"}}}`
)
