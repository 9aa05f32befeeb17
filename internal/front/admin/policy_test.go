package admin_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"testing"

	"google.golang.org/protobuf/reflect/protoreflect"
	"pgregory.net/rapid"

	"geminga/internal/front/fronttest"
	"geminga/internal/topics/catalog"
	"geminga/internal/topics/policy"
)

// policyRig is one broker, with the partitioned topic orders.
type policyRig struct {
	*rig
	base, namespace, topic string // URLs.
}

func startPolicies(t *testing.T) policyRig {
	t.Parallel()
	c := fronttest.Start(t, fronttest.Options{Brokers: 1})
	base := c.Nodes[0].WebURL
	r := policyRig{&rig{T: t, Cluster: c, a: c.Nodes[0]}, base + "/admin/v2", base + namespacePath, base + ordersPath}
	_, err := r.a.Catalog.CreateTopic(t.Context(), orders, catalog.TopicSpec{Partitions: 2})
	r.ok(err)
	return r
}

func (r policyRig) setBrokerLimits(limits policy.BrokerLimits) {
	p := r.a.Broker.Policies(nil)
	p.Broker = limits
	r.a.Broker.SetDefaults(p, p.AutoCreation)
}

// shows expects JSON, in any order of members.
func (r policyRig) shows(url, want string) {
	r.Helper()
	answer, _ := r.call(200, "GET", url, "")
	if want == "" {
		equal(r, url, string(answer), "")
		return
	}
	var got, wanted any
	r.ok(json.Unmarshal(answer, &got))
	r.ok(json.Unmarshal([]byte(want), &wanted))
	equal(r, url, got, wanted)
}

func (r policyRig) refuses(status int, reason, method, url, body string) {
	r.Helper()
	if answer, _ := r.call(status, method, url, body); !strings.Contains(string(answer), reason) {
		r.Fatalf("%s %s: got %s, want %q", method, url, answer, reason)
	}
}

// stored returns every key of the catalog, with its value.
func (r policyRig) stored() string {
	kvs, _, err := r.Store.List(r.Context(), "catalog/")
	r.ok(err)
	return fmt.Sprint(kvs)
}

const someRate = `{"dispatchThrottlingRateInMsg":5,"dispatchThrottlingRateInByte":-1,"ratePeriodInSecond":2,"relativeToPublishRate":true}`

// exampleOf returns a policy as Pulsar would show it, with a value that the rig does not have.
func exampleOf(d policy.Description) string {
	field := d.Kind.Field()
	key := string(d.Kind)
	if field.Message() != nil && field.Message().Name() != "Names" {
		key = string(field.Message().Name())
	}
	if example, special := map[string]string{
		"Persistence":                `{"bookkeeperEnsemble":3,"bookkeeperWriteQuorum":3,"bookkeeperAckQuorum":2,"managedLedgerMaxMarkDeleteRate":1.5}`,
		"Retention":                  `{"retentionTimeInMinutes":-1,"retentionSizeInMB":9007199254}`,
		"Inactivity":                 `{"deleteWhileInactive":true,"maxInactiveDurationSeconds":9000,"inactiveTopicDeleteMode":"delete_when_subscriptions_caught_up"}`,
		"PublishRate":                `{"publishThrottlingRateInMsg":-1,"publishThrottlingRateInByte":7}`,
		"DispatchRate":               someRate,
		"DispatchRates":              someRate,
		"SubscribeRate":              `{"subscribeThrottlingRatePerConsumer":3,"ratePeriodInSecond":60}`,
		"BacklogQuota":               `{"limitSize":1024,"limitTime":60,"policy":"producer_exception"}`,
		"DelayedDelivery":            `{"active":true,"tickTime":1000,"maxDeliveryDelayInMillis":60000}`,
		"AutoTopicCreation":          `{"allowAutoTopicCreation":true,"topicType":"partitioned","defaultNumPartitions":3}`,
		"AutoSubscriptionCreation":   `{"allowAutoSubscriptionCreation":false}`,
		"Offload":                    `{"managedLedgerOffloadDriver":"aws-s3","s3ManagedLedgerOffloadBucket":"cold","managedLedgerOffloadThresholdInBytes":0}`,
		"KafkaConfigs":               `{"kafkaDefaults":true,"retention.ms":-1,"cleanup.policy":"compact"}`,
		"Properties":                 `{"owner":""}`,
		"subscription_types":         `["Key_Shared","Failover"]`,
		"replication_clusters":       `["test"]`,
		"allowed_clusters":           `["test"]`,
		"subscription_auth_mode":     `"Prefix"`,
		"anti_affinity_group":        `"apart"`,
		"schema_compatibility":       `"FORWARD"`,
		"older_schema_compatibility": `"Backward"`,
		"schema_auto_update":         "false",
	}[key]; special {
		return example
	}
	if field.Kind() == protoreflect.BoolKind {
		return "true"
	}
	return "17"
}

// policyURLs returns where a policy is set with POST, and its JSON is the body.
func (r policyRig) policyURLs(d policy.Description) (all []string) {
	query := "?"
	switch d.Kind {
	case policy.BookieAffinity, policy.AntiAffinity, policy.Properties:
		return nil
	case policy.BacklogSize, policy.BacklogAge:
		query += "backlogQuotaType=" + d.Key
	}
	if d.Namespace != "" {
		all = append(all, r.namespace+"/"+d.Namespace+query)
	}
	if path := r.topic + "/" + strings.ReplaceAll(d.Topic, "{subName}", "s"); d.Topic != "" {
		all = append(all, path+query, path+query+"&isGlobal=true")
	}
	return all
}

func TestEveryPolicyIsSetShownAndRemoved(t *testing.T) {
	r := startPolicies(t)
	for _, d := range policy.Descriptions {
		for _, at := range r.policyURLs(d) {
			from, want := at, exampleOf(d)
			if strings.Contains(at, "backlogQuota?") {
				from, want = strings.Replace(at, "?", "Map?", 1), fmt.Sprintf(`{%q:%s}`, d.Key, want)
			}
			before, _ := r.call(200, "GET", from, "")
			r.call(204, "POST", at, exampleOf(d))
			r.shows(from, want)
			r.call(204, "DELETE", at, "")
			r.shows(from, string(before))
		}
	}
}

func TestANamespacesDocumentCreatesItsLike(t *testing.T) {
	r := startPolicies(t)
	want := get[map[string]any](r.rig, r.namespace)
	for _, d := range policy.Descriptions {
		var value any
		r.ok(json.Unmarshal([]byte(exampleOf(d)), &value))
		switch key := strings.ReplaceAll(d.Key, policy.ByCluster, fronttest.Name); {
		case d.Member == "":
		case key == "":
			want[d.Member] = value
		case want[d.Member] == nil:
			want[d.Member] = map[string]any{key: value}
		default:
			want[d.Member].(map[string]any)[key] = value
		}
	}
	document, err := json.Marshal(want)
	r.ok(err)
	r.call(204, "PUT", r.namespace+"2", string(document))
	r.shows(r.namespace+"2", string(document))
	r.shows(r.namespace+"2/dispatchRate", someRate)

	r.refuses(501, "topicDispatchRate", "PUT", r.namespace+"3", `{"topicDispatchRate":{"other":`+someRate+`}}`)
	r.refuses(412, "do not exist", "PUT", r.namespace+"3", `{"replication_clusters":["other"]}`)
	r.refuses(412, "uota", "PUT", r.namespace+"3", `{"retention_policies":{"retentionTimeInMinutes":1,"retentionSizeInMB":1},
		"backlog_quota_map":{"message_age":{"limitTime":60,"policy":"producer_exception"}}}`)
	r.call(404, "GET", r.namespace+"3", "")
}

// Earlier versions take this request too, and cannot read a record that names clusters.
func TestANamespaceCreatedForThisClusterSetsNoPolicy(t *testing.T) {
	r := startPolicies(t)
	r.call(204, "PUT", r.namespace+"2", `{"replication_clusters":["test"]}`)
	r.shows(r.namespace+"2/replication", `["test"]`)
	kvs, _, err := r.Store.List(t.Context(), "catalog/policies/")
	r.ok(err)
	equal(t, "records of policies", len(kvs), 0)
}

func TestATenantOfOtherClustersGetsNoNamespace(t *testing.T) {
	r := startPolicies(t)
	r.call(204, "PUT", r.base+"/clusters/other", `{"serviceUrl":"http://127.0.0.1:1"}`)
	r.call(204, "PUT", r.base+"/tenants/acme", `{"allowedClusters":["other"]}`)
	r.refuses(403, "allowed clusters", "PUT", r.base+"/namespaces/acme/n", "")
	r.call(204, "POST", r.base+"/tenants/acme", `{"allowedClusters":["other","test"]}`)
	r.call(204, "PUT", r.base+"/namespaces/acme/n", "")

	r.ok(r.a.Catalog.UpdateTenant(t.Context(), "acme", catalog.TenantSpec{AllowedClusters: []string{"a-former-name"}}))
	r.call(204, "PUT", r.base+"/namespaces/acme/m", "")
}

func TestTheNearestPolicyApplies(t *testing.T) {
	r := startPolicies(t)
	const global = "?isGlobal=true"
	inForce := func(want int) {
		t.Helper()
		found, err := r.a.Catalog.Resolve(t.Context(), orders.Partition(1))
		r.ok(err)
		layers, err := r.a.Catalog.CachedPolicies(found.Topic.Scope())
		r.ok(err)
		equal(t, "in force", r.a.Broker.Policies(layers).Limits.Producers, want)
	}
	r.a.Broker.SetDefaults(policy.Policies{Limits: policy.Limits{Producers: 1}}, policy.AutoCreation{})
	r.shows(r.topic+"/maxProducers?applied=true", "1")
	r.call(204, "POST", r.namespace+"/maxProducersPerTopic", `"2"`)
	r.call(204, "POST", r.topic+"/maxProducers"+global, "3.0")
	inForce(3)
	r.shows(r.topic+"/maxProducers", "")
	r.shows(r.topic+"/maxProducers?applied=true", "2")
	r.call(204, "POST", r.topic+"/maxProducers", "0")
	inForce(0)
	r.shows(r.topic+"/maxProducers"+global+"&applied=true", "3")
	r.call(204, "DELETE", r.topic+"/policies", "")
	inForce(2)

	r.call(204, "POST", r.namespace+"/subscriptionDispatchRate", someRate)
	r.call(204, "POST", r.topic+"/a%2Bb+c%2F/dispatchRate", `{"dispatchThrottlingRateInMsg":9}`)
	r.shows(r.topic+"/other/dispatchRate?applied=true", someRate)
	found, err := r.a.Catalog.Resolve(t.Context(), orders)
	r.ok(err)
	layers, err := r.a.Catalog.CachedPolicies(found.Topic.Scope())
	r.ok(err)
	equal(t, "its own rate", r.a.Broker.Policies(layers).Rates.OfSubscription("a+b c/").Messages, 9)
}

func TestPoliciesMustFitEachOtherAndTheBroker(t *testing.T) {
	r := startPolicies(t)
	r.setBrokerLimits(policy.BrokerLimits{MessageSize: 2000, PartitionsPerTopic: 4})
	quota := func(bytes int) string {
		return fmt.Sprintf(`{"limit":"%d","policy":"consumer_backlog_eviction"}`, bytes)
	}
	r.call(204, "POST", r.namespace+"/retention", `{"retentionTimeInMinutes":1,"retentionSizeInMB":2}`)
	r.call(204, "POST", r.topic+"/backlogQuota", quota(1<<20))
	r.call(204, "POST", r.topic+"/maxMessageSize", "2000")
	r.call(204, "PUT", r.base+"/clusters/other", `{"serviceUrl":"http://127.0.0.1:1"}`)
	r.call(204, "POST", r.base+"/tenants/public", `{"adminRoles":["ops"],"allowedClusters":["test","other"]}`)
	before := r.stored()
	r.refuses(412, "Backlog Quota exceeds", "POST", r.topic+"/backlogQuota", quota(2<<20))
	r.refuses(412, "Retention Quota must exceed", "POST", r.topic+"/retention", `{"retentionTimeInMinutes":1,"retentionSizeInMB":1}`)
	r.refuses(400, "every message", "POST", r.topic+"/backlogQuota", `{"limitTime":5,"policy":"consumer_backlog_eviction"}`)
	r.refuses(400, "message_age", "POST", r.topic+"/backlogQuota?backlogQuotaType=age", quota(1))
	r.refuses(412, "2000", "POST", r.topic+"/maxMessageSize", "2001")
	r.refuses(406, "equal to 4", "POST", r.namespace+"/autoTopicCreation", `{"allowAutoTopicCreation":true,"topicType":"partitioned","defaultNumPartitions":5}`)
	r.refuses(406, "equal to 4", "POST", r.topic+"/partitions", "5")
	for _, at := range []string{r.namespace, r.topic} {
		r.refuses(412, "empty", "POST", at+"/replication", "[]")
		r.refuses(403, "nowhere", "POST", at+"/replication", `["nowhere"]`)
		r.refuses(501, "Geo-replication", "POST", at+"/replication", `["other"]`)
	}
	r.refuses(400, "must include", "POST", r.namespace+"/allowedClusters", `["other"]`)
	r.refuses(400, "adminRoles", "POST", r.base+"/tenants/public", "")
	r.refuses(404, "Tenant does not exist", "POST", r.base+"/namespaces/nobody/default/messageTTL", "1")
	r.refuses(400, "AWS chain", "POST", r.topic+"/offloadPolicies", `{"s3ManagedLedgerOffloadCredentialSecret":"x"}`)
	equal(t, "the catalog", r.stored(), before)
	r.shows(r.base+"/tenants/public", `{"adminRoles":["ops"],"allowedClusters":["test","other"]}`)

	// What no longer fits does not stand in the way of other changes.
	r.setBrokerLimits(policy.BrokerLimits{MessageSize: 1500})
	r.call(204, "POST", r.topic+"/maxConsumers", "1")
}

// spoil returns a body that is not a good value of the policy.
func spoil(t *rapid.T, d policy.Description) string {
	good := exampleOf(d)
	wrong := func(good any) *rapid.Generator[string] {
		values := []string{`[[1]]`, `{"a":[1]}`}
		switch good.(type) {
		case float64:
			values = append(values, "true", `"many"`, `""`, `"NaN"`, "1e999")
		case bool:
			values = append(values, "1", `"yes"`, "[]")
		default:
			values = append(values, "1", "true")
		}
		return rapid.SampledFrom(values)
	}
	var value any
	_ = json.Unmarshal([]byte(good), &value)
	members, isObject := value.(map[string]any)
	field := d.Kind.Field()
	switch way := rapid.SampledFrom([]string{"cut", "extended", "oversized", "nested", "type", "range"}).Draw(t, "way"); {
	case way == "cut" && strings.ContainsAny(good, `{["`):
		return good[:rapid.IntRange(1, len(good)-1).Draw(t, "length")]
	case way == "cut" || way == "extended":
		return good + rapid.SampledFrom([]string{"}", ",", " 1", "\x00", "\xff"}).Draw(t, "tail")
	case way == "oversized":
		return good + strings.Repeat(" ", 129<<10)
	case way == "nested":
		return strings.Repeat("[", 10_001) + strings.Repeat("]", 10_001)
	case isObject:
		key := rapid.SampledFrom(slices.Sorted(maps.Keys(members))).Draw(t, "member")
		spoilt := wrong(members[key])
		if _, isNumber := members[key].(float64); way == "range" && isNumber && key != "managedLedgerMaxMarkDeleteRate" {
			spoilt = rapid.SampledFrom([]string{"-2", "0.5", "9223372036854775808"})
		}
		members[key] = json.RawMessage(spoilt.Draw(t, "value"))
		body, _ := json.Marshal(members)
		return string(body)
	case way == "type":
		return wrong(value).Draw(t, "value")
	case field.Message() != nil:
		return fmt.Sprintf("[%q]", "x"+rapid.StringMatching(`\w{0,9}`).Draw(t, "name"))
	case field.Kind() == protoreflect.Int32Kind:
		return fmt.Sprint(rapid.OneOf(rapid.Int64Max(-1), rapid.Int64Min(1<<31)).Draw(t, "number"))
	default:
		return rapid.SampledFrom([]string{"-2", "0.5", "9223372036854775808", `"x"`}).Draw(t, "value")
	}
}

func TestABadPolicyIsRefusedAndChangesNothing(t *testing.T) {
	r := startPolicies(t)
	before := r.stored()
	// On a connection that is not kept, the refusal of a large body may come as a reset.
	transport := &http.Transport{}
	defer transport.CloseIdleConnections()
	refused := func(method, at, body string) {
		request, err := http.NewRequestWithContext(t.Context(), method, at, strings.NewReader(body))
		r.ok(err)
		response, err := transport.RoundTrip(request)
		r.ok(err)
		answer, err := io.ReadAll(response.Body)
		r.ok(errors.Join(err, response.Body.Close()))
		status := response.StatusCode
		var refusal struct{ Reason string }
		if json.Unmarshal(answer, &refusal) != nil || status/100 != 4 || refusal.Reason == "" || len(answer) > 1000 || r.stored() != before {
			t.Fatalf("%s with %.200q: %d %.300s", at, body, status, answer)
		}
	}
	for seed := range 6 { // Each visits every route.
		for i, d := range policy.Descriptions {
			bodies := rapid.Custom(func(t *rapid.T) string { return spoil(t, d) })
			for j, at := range r.policyURLs(d) {
				refused("POST", at, bodies.Example(seed<<16|i<<2|j))
			}
			// In a document, an empty value leaves the policy unset.
			if body := bodies.Example(seed<<16 | i<<2 | 3); d.Member != "" && d.Kind != policy.AntiAffinity && body != `""` && body != "[]" {
				if d.Key != "" {
					body = fmt.Sprintf("{%q:%s}", strings.ReplaceAll(d.Key, policy.ByCluster, fronttest.Name), body)
				}
				refused("PUT", r.namespace+"2", fmt.Sprintf("{%q:%s}", d.Member, body))
			}
		}
	}
}

func TestNamespacePropertiesChangeOneByOne(t *testing.T) {
	r := startPolicies(t)
	r.shows(r.namespace+"/properties", "{}")
	r.call(204, "PUT", r.namespace+"/properties", `{"a":"1","b":"2"}`)
	r.call(204, "PUT", r.namespace+"/properties", `{"b":"3"}`)
	r.call(204, "PUT", r.namespace+"/property/c%2F+d/%D1%8F%25", "")
	old, _ := r.call(200, "DELETE", r.namespace+"/property/a", "")
	value, _ := r.call(200, "GET", r.namespace+"/property/c%2F+d", "")
	equal(t, "values", []string{string(old), string(value)}, []string{"1", "я%"})
	r.call(204, "GET", r.namespace+"/property/a", "")
	r.refuses(412, "UTF-8", "PUT", r.namespace+"/property/k/%FF", "")
	r.refuses(412, "32 KiB", "PUT", r.namespace+"/properties", fmt.Sprintf(`{"k":%q}`, strings.Repeat("v", 33<<10)))
	r.refuses(400, "number", "PUT", r.namespace+"/properties", `{"k":1}`)
	r.shows(r.namespace+"/properties", `{"b":"3","c/ d":"я%"}`)
	r.call(204, "DELETE", r.namespace+"/properties", "")
	r.shows(r.namespace+"/properties", "{}")
}

func TestAnOddNameReachesNoOtherTenant(t *testing.T) {
	r := startPolicies(t)
	r.call(204, "PUT", r.base+"/tenants/acme", "")
	r.call(204, "PUT", r.base+"/namespaces/acme/n", "")
	for _, odd := range []string{"a b", "a+b", "100%", "%2F", "a.b", "...", "заказы", ".", "..", "a/b", "../../public/default/orders", "../public", "public/default"} {
		segment := strings.ReplaceAll(url.QueryEscape(odd), ".", "%2E")
		word := odd == "a.b" || odd == "..."
		for at, allowed := range map[string]bool{
			"/tenants/" + segment: word, "/namespaces/acme/" + segment: word,
			"/persistent/acme/n/" + segment: !strings.Contains(odd, "/"),
		} {
			if !allowed {
				r.call(412, "PUT", r.base+at, "")
				r.call(412, "DELETE", r.base+at, "")
				continue
			}
			r.call(204, "PUT", r.base+at, "")
			if !strings.HasPrefix(at, "/tenants") {
				r.shows(r.base+at+"/messageTTL", "")
				r.call(204, "POST", r.base+at+"/messageTTL", "5")
				r.shows(r.base+at+"/messageTTL", "5")
			}
		}
	}
	r.shows(r.topic+"/messageTTL?applied=true", "0")
	r.shows(r.base+"/namespaces/public", `["public/default"]`)
	equal(t, "acme's topics", len(get[[]string](r.rig, r.base+"/namespaces/acme/n/topics")), 9)
}

func TestForcedDeletionTakesTheSettings(t *testing.T) {
	r := startPolicies(t)
	tenant := r.base + "/tenants/public"
	r.refuses(405, "of namespaces", "DELETE", r.namespace+"?force=true", "")
	r.setBrokerLimits(policy.BrokerLimits{ForceDeleteTenants: true})
	r.refuses(405, "of namespaces", "DELETE", tenant+"?force=true", "")
	r.setBrokerLimits(policy.BrokerLimits{ForceDeleteNamespaces: true})
	r.refuses(405, "of tenants", "DELETE", tenant+"?force=true", "")
	r.call(http.StatusConflict, "DELETE", r.namespace, "")

	r.setBrokerLimits(policy.BrokerLimits{ForceDeleteNamespaces: true, ForceDeleteTenants: true})
	r.ok(r.a.Catalog.SetReadOnly(t.Context(), true))
	r.call(403, "DELETE", tenant+"?force=true", "")
	r.ok(r.a.Catalog.SetReadOnly(t.Context(), false))
	loaded, err := r.a.Broker.Topic(t.Context(), orders.Partition(0), false)
	r.ok(err)
	r.call(204, "PUT", r.namespace+"2", "")
	r.call(204, "DELETE", tenant+"?force=true", "")
	<-loaded.Closing()
	r.shows(r.base+"/tenants", "[]")
	r.call(404, "DELETE", tenant+"?force=true", "")
}
