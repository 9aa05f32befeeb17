package upgrade

import (
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/apache/pulsar-client-go/pulsar"

	"geminga/test/harness"
)

// finishUpgrade expects a server of the first level to refuse what the second adds, until it is told.
func finishUpgrade(s server) {
	s.keep("a")
	typed, grown := s.at(s.t, "schema"), s.at(s.t, "partitions")
	requests := [][3]string{
		{http.MethodPost, namespacePath + "/messageTTL", "2000000000"}, // It must spare the fixture's old messages.
		{http.MethodPut, "/admin/v2/namespaces/acme/documented", `{"message_ttl_in_seconds":60}`},
		{http.MethodPost, s.path + "/persistence?isGlobal=true", fmt.Sprintf(persistence, 1)},
		{http.MethodPost, namespacePath + "/persistence/bookieAffinity", `{"bookkeeperAffinityGroupPrimary":"default"}`},
		{http.MethodPost, "/admin/v2/bookies/racks-info/standalone?group=default", `{"rack":"r"}`},
		{http.MethodPost, s.path + "/permissions/clerk", `["consume"]`},
		{http.MethodPost, isolationPath, isolationPolicy},
		{http.MethodPost, domainPath, `{"brokers":[]}`},
		{http.MethodPost, settingsPath + "logLevel/info", ""},
		{http.MethodPost, "/admin/v2/resource-quotas", `{"msgRateIn":1,"msgRateOut":1,"bandwidthIn":1,"bandwidthOut":1,"memory":1}`},
		{http.MethodPut, nonPersistentPath, "2"},
		{http.MethodPost, grown.path + "/partitions", "4"},
		{http.MethodPost, typed.schemaPath(), fmt.Sprintf(`{"type":"JSON","schema":%q}`, secondSchema)},
		{http.MethodDelete, typed.schemaPath(), ""},
		{http.MethodPut, s.path + "/compaction", ""},
		{http.MethodPost, s.path + "/terminate", ""},
	}
	for _, r := range requests {
		status, answer := s.Do(s.t, r[0], r[1], r[2])
		s.has(fmt.Sprint(r, " ", status, answer), " 412", "needs format level 2", "geminga upgrade finish")
	}
	_, err := s.client.CreateProducer(pulsar.ProducerOptions{Topic: "non-persistent://" + namespace + "/created"})
	s.has(fmt.Sprint(err), "needs format level 2")
	s.has(s.Logs(), "the upgrade can be undone")

	// What the first level could do still works.
	first := s.at(s.t, "first")
	first.sendTyped(firstSchema, 1)
	s.do(http.MethodPost, first.path+"/persistence", fmt.Sprintf(persistence, 1))
	s.do(http.MethodDelete, first.path+"?force=true", "")
	s.equal(savedKinds(s), "KIND_CURSOR")
	s.has(s.Run(s.t, "upgrade", "status").Succeeds(), "format level is 1 of 3")
	s.has(s.Run(s.t, "doctor").Succeeds(), "WARNING [upgrade]", "deletions are final")

	s.has(s.Run(s.t, "upgrade", "finish").Succeeds(), "format level is 3, the newest")
	for _, r := range requests {
		s.do(r[0], r[1], r[2])
	}
	s.equal(savedKinds(s), "KIND_CURSOR KIND_DEDUP KIND_DELAYS")
}

// savedKinds uses and unloads the topic of delayed messages, and lists the kinds of state that etcd then has.
func savedKinds(s server) string {
	s = s.at(s.t, "delays")
	s.send("b")
	s.take(shared, 1, "")
	s.do(http.MethodPut, s.path+"/unload", "")
	kinds := regexp.MustCompile(`KIND_\w+`).FindAllString(s.Run(s.t, "metadata", "ls", "partitions/", "--json").Succeeds(), -1)
	slices.Sort(kinds)
	return strings.Join(slices.Compact(kinds), " ")
}

func TestTopicPoliciesComeBackAfterTheyWereOff(t *testing.T) {
	t.Parallel()
	// The first level ignored this setting, so files from then may have it.
	s := open(t, 1, harness.Set("topicLevelPoliciesEnabled", "false")).at(t, "catalog")
	s.shows(s.path+"/persistence?applied=true", `Rate":7`)
	s.Run(t, "upgrade", "finish").Succeeds()
	s.do(http.MethodPost, settingsPath+"topicLevelPoliciesEnabled/true", "")
	s.do(http.MethodPost, s.path+"/retention", `{"retentionTimeInMinutes":-1,"retentionSizeInMB":9}`)
	s.do(http.MethodPost, s.path+"/maxProducers", "1")
	s.producer(pulsar.ProducerOptions{})

	s.do(http.MethodDelete, settingsPath+"topicLevelPoliciesEnabled", "")
	for _, method := range []string{http.MethodPost, http.MethodDelete} {
		status, answer := s.Do(t, method, s.path+"/maxProducers", "2")
		s.has(fmt.Sprint(status, answer), "405", "Topic level policies is disabled")
	}
	s.shows(s.path+"/retention?applied=true", `"retentionSizeInMB":9`)
	harness.Eventually(t, func() error {
		_, err := s.client.CreateProducer(pulsar.ProducerOptions{Topic: s.topic})
		return err
	})

	s.do(http.MethodPost, settingsPath+"topicLevelPoliciesEnabled/true", "")
	s.shows(s.path+"/maxProducers?applied=true", "1")
}
