package kafka

import (
	"encoding/json"
	"fmt"
	"net/http"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/apache/pulsar-client-go/pulsar"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl/plain"

	"geminga/internal/front/ops"
	"geminga/internal/front/view"
	"geminga/test/harness"
)

const (
	shop       = "persistent://acme/shop/"
	shopTopics = "topics/persistent/acme/shop/"
)

// viewed is a guarded cluster with two brokers. The role reader may consume from acme/shop/open,
// writer may produce to it, and boss is the tenant's admin.
type viewed struct {
	*testing.T
	etcd    *harness.Node
	brokers []*harness.Node
	pulsar  pulsar.Client
	kafka   *kgo.Client
}

func TestTheRoutesForOperatorsAnswerFromAnyBroker(t *testing.T) {
	t.Parallel()
	cluster := harness.NewCluster(t, harness.NodeSecret(t), harness.Set("journalMaxSizeMB", "1"), harness.Set("loadBalancerSheddingEnabled", "false"),
		harness.Set("managedLedgerDefaultEnsembleSize", "2"), harness.Set("managedLedgerDefaultWriteQuorum", "2"), harness.Set("managedLedgerDefaultAckQuorum", "2"),
		harness.Set("defaultRetentionTimeInMinutes", "-1"), harness.Set("defaultRetentionSizeInMB", "-1"), harness.Set("clusterName", "east"),
		harness.Set("authenticationEnabled", "true"), harness.Set("authenticationProviders", "token"),
		harness.Set("authorizationEnabled", "true"), harness.Set("superUserRoles", "admin"), harness.Set("tokenSecretKey", "data:,"+loginKey))
	v := viewed{T: t, etcd: cluster.Add("meta", "meta"), brokers: []*harness.Node{cluster.Add("one", "bookie,broker"), cluster.Add("two", "bookie,broker")}}
	cluster.Start(t)
	v.pulsar = harness.NewClient(t, pulsar.ClientOptions{URL: v.brokers[0].PulsarURL, Authentication: pulsar.NewAuthenticationToken(loginToken(t, "admin", loginKey))})
	v.kafka = v.kafkaClient(kgo.RecordPartitioner(kgo.ManualPartitioner()))
	v.change("PUT", "tenants/acme", `{"adminRoles": ["boss"], "allowedClusters": ["east"]}`)
	v.change("PUT", "namespaces/acme/shop", "")
	v.change("PUT", "persistent/acme/shop/open/partitions", "3")
	v.change("PUT", "persistent/acme/shop/Secret", "")
	v.change("PUT", "persistent/public/default/opening", "")
	v.change("POST", "persistent/acme/shop/open/permissions/reader", `["consume"]`)
	v.change("POST", "persistent/acme/shop/open/permissions/writer", `["produce"]`)

	for _, step := range []struct {
		name string
		run  func(viewed)
	}{
		{"whoami", viewed.whoami}, {"search", viewed.search}, {"describe", viewed.describe},
		{"browse", viewed.browse}, {"decode", viewed.decode}, {"compacted", viewed.browseCompacted}, {"cut", viewed.browseCut},
		{"groups", viewed.groups}, {"status", viewed.status},
	} {
		t.Run(step.name, func(t *testing.T) {
			v := v
			v.T = t
			step.run(v)
		})
	}
}

func (v viewed) kafkaClient(options ...kgo.Opt) *kgo.Client {
	login := plain.Auth{User: "acme/shop", Pass: "token:" + loginToken(v.T, "admin", loginKey)}
	return loginClient(v.T, v.brokers[0].KafkaAddr(), append(options, kgo.SASL(login.AsMechanism()))...)
}

func (v viewed) ok(err error) {
	v.Helper()
	if err != nil {
		v.Fatal(err)
	}
}

func (v viewed) equal(what string, got, want any) {
	v.Helper()
	if !reflect.DeepEqual(got, want) {
		v.Fatalf("%s: got %+v, want %+v", what, got, want)
	}
}

func (v viewed) change(method, path, body string) {
	v.Helper()
	v.brokers[0].Token = loginToken(v.T, "admin", loginKey)
	v.brokers[0].MustDo(v.T, method, "/admin/v2/"+path+"?authoritative=true", body)
}

// ask follows no redirect. It fills answer, if that is not nil and the status is 200.
func (v viewed) ask(n *harness.Node, role, path string, answer any) (status int) {
	v.Helper()
	request, err := http.NewRequestWithContext(v.Context(), http.MethodGet, n.HTTPURL+ops.Prefix+path, nil)
	v.ok(err)
	request.Header.Set("Authorization", "Bearer "+loginToken(v.T, role, loginKey))
	response, err := (&http.Transport{DisableKeepAlives: true}).RoundTrip(request)
	v.ok(err)
	defer func() { v.ok(response.Body.Close()) }()
	if answer != nil && response.StatusCode == http.StatusOK {
		v.ok(json.NewDecoder(response.Body).Decode(answer))
	}
	return response.StatusCode
}

func askOne[T any](v viewed, n *harness.Node, role, path string) (answer T) {
	v.Helper()
	v.equal(path+" from "+n.Name, v.ask(n, role, path, &answer), http.StatusOK)
	return answer
}

// askAll expects the same answer from the owner and from the broker that relays.
func askAll[T any](v viewed, role, path string) T {
	v.Helper()
	answer := askOne[T](v, v.brokers[0], role, path)
	v.equal(path+" from the other broker", askOne[T](v, v.brokers[1], role, path), answer)
	return answer
}

func (v viewed) refused(role, path string, want int) {
	v.Helper()
	for _, n := range v.brokers {
		v.equal(role+" asking for "+path, v.ask(n, role, path, nil), want)
	}
}

func each[T any](all []T, text func(T) string) string {
	texts := make([]string, len(all))
	for i, one := range all {
		texts[i] = text(one)
	}
	return strings.Join(texts, " ")
}

func (v viewed) whoami() {
	for role, superuser := range map[string]bool{"admin": true, "boss": false} {
		got := askOne[ops.Caller](v, v.etcd, role, "whoami")
		v.equal("the caller", got, ops.Caller{Role: role, Superuser: superuser, Authentication: true, Authorization: true, Cluster: "east", Version: got.Version})
	}
}

func (v viewed) search() {
	names := func(page view.Topics) string {
		return each(page.Topics, func(t view.Topic) string { return strings.TrimPrefix(t.Name, "persistent://") })
	}
	for role, want := range map[string][2]string{
		"admin":    {"{acme/shop 2 true} {public/default 1 true}", "acme/shop/Secret acme/shop/open public/default/opening"},
		"boss":     {"{acme/shop 2 true}", "acme/shop/Secret acme/shop/open"},
		"writer":   {"{acme/shop 1 false}", "acme/shop/open"},
		"stranger": {},
	} {
		namespaces := each(askAll[view.Namespaces](v, role, "namespaces").Namespaces, func(n view.Namespace) string {
			return fmt.Sprintf("{%s %d %t}", n.Name, n.Topics, n.Admin)
		})
		v.equal("what "+role+" sees", [2]string{namespaces, names(askAll[view.Topics](v, role, "topics"))}, want)
	}
	for query, want := range map[string]string{
		"search=OPEN":                       "acme/shop/open public/default/opening",
		"search=persistent://acme/shop/sec": "acme/shop/Secret",
		"search=shop/pen":                   "",
		"search=open&namespace=acme/shop":   "acme/shop/open",
		"namespace=acme/void":               "",
	} {
		v.equal(query, names(askAll[view.Topics](v, "admin", "topics?"+query)), want)
	}
	first := askAll[view.Topics](v, "admin", "topics?limit=2")
	second := askAll[view.Topics](v, "admin", "topics?limit=2&after="+first.Next)
	v.equal("two pages", fmt.Sprint(names(first), first.Total, first.Topics[1].Partitions, names(second), second.Total, second.Next),
		fmt.Sprint("acme/shop/Secret acme/shop/open", 3, 3, "public/default/opening", 3, ""))
	v.refused("admin", "topics?limit=1001", http.StatusPreconditionFailed)
	v.refused("reader", "topics?after=a/b", http.StatusBadRequest)
	v.equal("loaded topics", askOne[ops.Status](v, v.brokers[0], "admin", "status").Traffic.Loaded, 0)
}

// sendRecords returns once all are stored, in one batch or more.
func (v viewed) sendRecords(topic string, partition int32, count int) {
	records := make([]*kgo.Record, count)
	for i := range records {
		records[i] = &kgo.Record{Topic: topic, Partition: partition, Value: fmt.Append(nil, "k", i)}
	}
	v.ok(v.kafka.ProduceSync(v.Context(), records...).FirstErr())
}

func (v viewed) describe() {
	v.sendRecords("open", 1, 10)
	for _, n := range v.brokers {
		d := askOne[view.TopicDescription](v, n, "reader", shopTopics+"open?limit=2")
		v.equal("the topic", fmt.Sprint(d.Name, d.Partitions, d.MayProduce, d.MayConsume, len(d.Page), d.Next), fmt.Sprint(shop+"open", 3, false, true, 2, 2))
		p := d.Page[1]
		if p.Error != "" || p.Index != 1 || p.Owner != "one" && p.Owner != "two" || !strings.HasPrefix(p.Bundle, "0x") || p.Entries == 0 || len(p.Ledgers) == 0 {
			v.Fatalf("the second partition is %+v", p)
		}
		l := p.Ledgers[0]
		bookies := l.Ensembles[0].Bookies
		slices.SortFunc(bookies, func(a, b view.Bookie) int { return strings.Compare(a.Name, b.Name) })
		v.equal("its ledger", fmt.Sprint(l.State, l.Entries, l.EnsembleSize, l.WriteQuorum, l.AckQuorum, l.Offloaded, bookies),
			fmt.Sprint("open", p.Entries, 2, 2, 2, false, []view.Bookie{{Name: "one", Live: true}, {Name: "two", Live: true}}))
		last := askOne[view.TopicDescription](v, n, "writer", shopTopics+"open?from=2&ledgers=0")
		v.equal("the last page", fmt.Sprint(len(last.Page), last.Page[0].Name, last.Next), fmt.Sprint(1, shop+"open-partition-2", 0))
	}
	document := string(askOne[json.RawMessage](v, v.etcd, "stranger", "openapi.json"))
	v.equal("whether OpenAPI has an offset as a string", strings.Contains(document, `"committed":{"type":"string"}`), true)
	v.refused("reader", shopTopics+"Secret", http.StatusUnauthorized)
	v.refused("boss", shopTopics+"absent", http.StatusNotFound)
}

func (v viewed) groups() {
	admin := kadm.NewClient(v.kafka)
	commit := func(group, topic string, partition int32, at int64) {
		var offsets kadm.Offsets
		offsets.AddOffset(topic, partition, at, -1)
		v.ok(admin.CommitAllOffsets(v.Context(), group, offsets))
	}
	v.equal("groups before there are any", askAll[view.Groups](v, "admin", "groups/acme/shop").Total, 0)
	v.sendRecords("Secret", 0, 5)
	commit("idle", "open", 1, 4)
	commit("idle", "Secret", 0, 0)
	commit("../ahead", "open", 1, 99)
	commit("private", "Secret", 0, 5)
	commit("slow", "open", 1, 7)
	commit("slow", "Secret", 0, 1)
	v.change("POST", "namespaces/acme/shop/permissions/subscription/private", `["boss"]`)
	member := v.kafkaClient(kgo.ConsumerGroup("slow"), kgo.ConsumeTopics("open"), kgo.DisableAutoCommit(), kgo.ClientID("sloth"))
	v.ok(member.PollFetches(v.Context()).Err())
	v.change("PUT", "non-persistent/acme/shop/open/partitions", "1")
	v.equal("groups on a namesake that Kafka cannot read", askAll[view.Groups](v, "boss", "groups/acme/shop?topic=non-"+shop+"open").Total, 0)

	sum := func(g view.Group) string {
		return fmt.Sprintf("%s:%s:%d[%s]", g.ID, g.State, g.Lag, each(g.Stuck, func(s view.Stuck) string { return s.Reason }))
	}
	for query, want := range map[[2]string]string{
		{"boss", ""}:                                  "../ahead:Empty:0[offset_out_of_range] idle:Empty:11[no_members] private:Empty:0[] slow:Stable:7[unassigned_partitions]",
		{"boss", "limit=1&after=idle"}:                "private:Empty:0[]",
		{"boss", "search=L&topic=" + shop + "Secret"}: "idle:Empty:11[no_members] slow:Stable:7[unassigned_partitions]",
		{"reader", "stuckAfter=0s"}:                   "../ahead:Empty:0[offset_out_of_range] idle:Empty:6[no_members] slow:Stable:3[no_recent_commit]",
		{"reader", "topic=" + shop + "Secret"}:        "",
		{"writer", ""}:                                "",
	} {
		v.equal(fmt.Sprint(query), each(askAll[view.Groups](v, query[0], "groups/acme/shop?"+query[1]).Groups, sum), want)
	}
	slow := askAll[view.GroupDescription](v, "reader", "group/acme/shop?id=slow")
	id := slow.Members[0].ID
	v.equal("the member", slow.Members, []view.GroupMember{{ID: id, ClientID: "sloth", Host: slow.Members[0].Host, Partitions: 3}})
	v.equal("its place", slow.Partitions[1], view.GroupPartition{
		Topic: shop + "open", Partition: 1, Committed: 7, CommitTime: max(slow.Partitions[1].CommitTime, 1), Start: 0, End: 10, Lag: 3, Member: id,
	})

	modern := v.kafkaClient(kgo.ConsumerGroup("modern"), kgo.ConsumeTopics("open"), kgo.DisableAutoCommit(), kgo.ServerSideBalancer())
	v.ok(modern.PollFetches(v.Context()).Err())
	harness.EventuallyEvery(v.T, failoverPoll, func() error {
		if g := askOne[view.GroupDescription](v, v.brokers[1], "reader", "group/acme/shop?id=modern"); g.Type != "consumer" || sum(g.Group) != "modern:Stable:0[]" || g.Members[0].Partitions != 3 {
			return fmt.Errorf("a group of the consumer protocol is %+v", g)
		}
		return nil
	})

	var cut kadm.Offsets
	cut.AddOffset("open", 1, 6, -1)
	_, err := admin.DeleteRecords(v.Context(), cut)
	v.ok(err)
	v.equal("a group below the start", sum(askAll[view.GroupDescription](v, "reader", "group/acme/shop?id=idle").Group), "idle:Empty:6[offset_out_of_range]")
	for _, from := range []string{"earliest", "latest"} {
		page := askAll[view.Messages](v, "reader", shopTopics+"open-partition-1/messages?from="+from)
		v.equal("what is left", values(page)+page.Older, "k6 k7 k8 k9")
	}
	v.refused("reader", "group/acme/shop?id=private", http.StatusForbidden)
	v.refused("writer", "group/acme/shop?id=idle", http.StatusForbidden)
	v.refused("stranger", "group/acme/void?id=idle", http.StatusForbidden)
	v.refused("reader", "group/acme/shop?id=absent", http.StatusNotFound)
}

// status comes last, since it takes the cluster apart.
func (v viewed) status() {
	v.refused("boss", "status", http.StatusUnauthorized)
	await := func(before func(), wanted func(ops.Status) bool) (s ops.Status) {
		harness.EventuallyEvery(v.T, failoverPoll, func() error {
			before()
			if s = askOne[ops.Status](v, v.brokers[0], "admin", "status"); !wanted(s) {
				return fmt.Errorf("the status is %+v", s)
			}
			return nil
		})
		return s
	}
	has := func(s ops.Status, code string) bool {
		return slices.ContainsFunc(s.Problems, func(p ops.Problem) bool { return p.Code == code })
	}
	v.change("PUT", "persistent/acme/shop/Secret/subscription/later", "")
	s := await(func() { v.sendRecords("Secret", 0, 1) }, func(s ops.Status) bool {
		t := s.Traffic
		return s.Health == ops.Healthy && t.RateIn > 0 && t.BytesRateIn > t.RateIn && t.Backlog > 0 && t.PublishLatency != nil && t.PublishLatency.P99 >= t.PublishLatency.P50
	})
	if s.Leader == "" || len(s.Brokers) != 2 || len(s.Bookies) != 2 || len(s.Metadata.Members) != 1 || s.Disk.FreeBytes == 0 || s.Repair == nil {
		v.Fatalf("the status is %+v", s)
	}
	await(func() {}, func(s ops.Status) bool {
		return s.Counts == ops.Counts{Tenants: 2, Namespaces: 2, Topics: 9, Partitions: 11}
	})

	v.brokers[1].Kill(v.T)
	s = await(func() {}, func(s ops.Status) bool { return has(s, "too_few_bookies") })
	v.equal("the health with one bookie", s.Health, ops.Failing)

	v.etcd.Freeze(v.T)
	defer v.etcd.Thaw(v.T)
	s = await(func() {}, func(s ops.Status) bool { return has(s, "metadata_unreachable") })
	if s.Metadata.Reachable || s.Counts.Topics != 9 || s.Brokers[0].Traffic == nil || len(s.Bookies) != 2 {
		v.Fatalf("without etcd the status is %+v", s)
	}
	v.equal("topics without etcd", askOne[view.Topics](v, v.brokers[0], "reader", "topics").Total, 1)
}
