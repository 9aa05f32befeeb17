package kafka_test

import (
	"encoding/base64"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/golang-jwt/jwt/v5"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"geminga/internal/base/auth"
	"geminga/internal/base/config"
	"geminga/internal/base/meta/memstore"
	"geminga/internal/base/name"
	"geminga/internal/front/fronttest"
	"geminga/internal/topics/access"
	"geminga/internal/topics/catalog"
	"geminga/internal/topics/policy"
	"geminga/internal/topics/policy/policypb"
)

// catalogRig is a cluster, and a socket to its first broker.
type catalogRig struct {
	*testing.T
	*fronttest.Cluster
	first  *fronttest.Node
	socket socket
}

func startCatalogRig(t *testing.T, opts fronttest.Options) catalogRig {
	c := fronttest.Start(t, opts)
	return catalogRig{t, c, c.Nodes[0], openSocket(t, c.Nodes[0])}
}

func (r catalogRig) must(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

func (r catalogRig) is(got, want error) {
	r.Helper()
	if !errors.Is(got, want) {
		r.Errorf("got %v, want %v", got, want)
	}
}

func (r catalogRig) await(what string, holds func() bool) {
	r.Helper()
	for deadline := time.Now().Add(time.Minute); !holds(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			r.Fatalf("waited in vain for %s", what)
		}
	}
}

func (catalogRig) named(local string) name.Topic {
	return name.Topic{Domain: name.Persistent, Namespace: name.Default(), Local: local}
}

// pulsarTopic makes a topic as Pulsar's tools would.
func (r catalogRig) pulsarTopic(local string, partitions int) catalog.Topic {
	r.Helper()
	made, err := r.first.Catalog.CreateTopic(r.Context(), r.named(local), catalog.TopicSpec{Partitions: partitions})
	r.must(err)
	return made
}

func (r catalogRig) client(opts ...kgo.Opt) (*kgo.Client, *kadm.Client) {
	cl, err := kgo.NewClient(append(opts, kgo.SeedBrokers(r.first.KafkaAddr), kgo.MetadataMinAge(10*time.Millisecond))...)
	r.must(err)
	r.Cleanup(cl.Close)
	return cl, kadm.NewClient(cl)
}

// ask sends a request at some version, with no client in between.
func (r catalogRig) ask(req kmsg.Request, version int16) kmsg.Response {
	r.Helper()
	_, err := r.socket.Write(frameOf(req, version))
	r.must(err)
	resp, body := req.ResponseKind(), r.socket.readFrame()[4:]
	if req.IsFlexible() {
		body = body[1:]
	}
	r.must(resp.ReadFrom(body))
	return resp
}

func (catalogRig) about(names ...string) *kmsg.MetadataRequest {
	req := kmsg.NewPtrMetadataRequest()
	for _, topic := range names {
		req.Topics = append(req.Topics, kmsg.MetadataRequestTopic{Topic: &topic})
	}
	return req
}

// settled asks until nothing in the answer is a "try again", as clients do.
func (r catalogRig) settled(req *kmsg.MetadataRequest, version int16) (resp *kmsg.MetadataResponse) {
	r.Helper()
	r.await("leaders", func() bool {
		resp = r.ask(req, version).(*kmsg.MetadataResponse)
		return !slices.ContainsFunc(resp.Topics, func(t kmsg.MetadataResponseTopic) bool {
			return t.ErrorCode == kerr.LeaderNotAvailable.Code ||
				slices.ContainsFunc(t.Partitions, func(p kmsg.MetadataResponseTopicPartition) bool { return p.ErrorCode != 0 })
		})
	})
	return resp
}

func (r catalogRig) expectListed(resp *kmsg.MetadataResponse, want ...string) {
	r.Helper()
	var got []string
	for _, t := range resp.Topics {
		label := "by id"
		if t.Topic != nil {
			label = *t.Topic
		}
		if err := kerr.TypedErrorForCode(t.ErrorCode); err != nil {
			got = append(got, label+" "+err.Message)
		} else {
			got = append(got, fmt.Sprint(label, " ", len(t.Partitions)))
		}
	}
	if !slices.Equal(got, want) {
		r.Errorf("version %d: got %q, want %q", resp.Version, got, want)
	}
}

func TestMetadataFollowsTheCatalogAndTheOwners(t *testing.T) {
	r := startCatalogRig(t, fronttest.Options{Brokers: 2})
	orders := r.pulsarTopic("orders", 8)
	r.pulsarTopic("plain", 0)
	hidden := r.pulsarTopic("not:kafka", 0)
	_, err := r.first.Catalog.CreateTopic(t.Context(), name.Topic{Domain: name.NonPersistent, Namespace: name.Default(), Local: "live"}, catalog.TopicSpec{})
	r.must(err)
	r.await("both brokers", func() bool { return len(r.settled(r.about(), 1).Brokers) == 2 })
	for version := range int16(14) {
		r.expectListed(r.settled(r.about(), version), "orders 8", "plain 1")
	}
	r.expectListed(r.settled(&kmsg.MetadataRequest{Topics: []kmsg.MetadataRequestTopic{}}, 1))

	req := r.about("orders", "orders", "missing", "missing", "not:kafka", "orders-partition-0", "")
	req.Topics = append(req.Topics, kmsg.MetadataRequestTopic{TopicID: orders.ID}, kmsg.MetadataRequestTopic{TopicID: hidden.ID})
	resp := r.settled(req, 13)
	r.expectListed(resp, "orders 8", "missing UNKNOWN_TOPIC_OR_PARTITION", "not:kafka INVALID_TOPIC_EXCEPTION",
		"orders-partition-0 INVALID_TOPIC_EXCEPTION", " INVALID_TOPIC_EXCEPTION", "by id UNKNOWN_TOPIC_ID")
	if resp.Topics[0].TopicID != orders.ID || resp.ControllerID < 1 {
		t.Errorf("got %+v", resp)
	}

	for _, to := range []*fronttest.Node{r.Nodes[1], r.Nodes[0], r.Nodes[1]} {
		before, id := r.settled(r.about("orders"), 12).Topics[0].Partitions[3], to.Broker.Self().KafkaID
		if before.Leader == id {
			continue
		}
		r.Move(r.named("orders").Partition(3), to)
		r.await("the new leader", func() bool {
			p := r.settled(r.about("orders"), 12).Topics[0].Partitions[3]
			return p.Leader == id && p.LeaderEpoch > before.LeaderEpoch && slices.Equal(p.Replicas, []int32{id}) && slices.Equal(p.ISR, p.Replicas)
		})
	}

	cluster := r.ask(kmsg.NewPtrDescribeClusterRequest(), 2).(*kmsg.DescribeClusterResponse)
	for _, n := range r.Nodes {
		if !slices.ContainsFunc(cluster.Brokers, func(b kmsg.DescribeClusterResponseBroker) bool {
			return b.NodeID == n.Broker.Self().KafkaID && fmt.Sprint(b.Host, ":", b.Port) == n.KafkaAddr
		}) {
			t.Errorf("%s is not in %+v", n.Name, cluster)
		}
	}

	r.Store.SetDown(true)
	defer r.Store.SetDown(false)
	req = r.about("orders", "missing")
	req.AllowAutoTopicCreation = true
	r.expectListed(r.ask(req, 12).(*kmsg.MetadataResponse), "orders 8", "missing LEADER_NOT_AVAILABLE")
	if all := r.settled(r.about(), 12); len(all.Brokers) != 2 || len(all.Topics) != 2 {
		t.Errorf("without the store: %+v", all)
	}
}

func TestMetadataCostsTheStoreNothingOnAHitAndOneReadForAllMisses(t *testing.T) {
	r := startCatalogRig(t, fronttest.Options{Brokers: 1})
	r.pulsarTopic("orders", 8)
	r.settled(r.about(), 12)
	var reads atomic.Int32
	r.Store.SetFault(func(c memstore.Call) memstore.Fault {
		if c.Kind == memstore.Revision || c.Kind == memstore.Get || c.Kind == memstore.List {
			reads.Add(1)
		}
		return memstore.Fault{}
	})
	const rounds = 500 // Far more than the broker's own chores read meanwhile.
	var missing []string
	for i := range rounds {
		r.ask(r.about("orders"), 12)
		missing = append(missing, fmt.Sprint("missing", i))
	}
	r.ask(r.about(missing...), 12)
	if n := reads.Load(); n > rounds/2 {
		t.Errorf("%d reads", n)
	}
}

func TestAutoCreationFollowsTheFlagAndThePolicy(t *testing.T) {
	r := startCatalogRig(t, fronttest.Options{Brokers: 1})
	ns, err := r.first.Catalog.Namespace(t.Context(), name.Default())
	r.must(err)
	creating := func(names ...string) *kmsg.MetadataResponse {
		req := r.about(names...)
		req.AllowAutoTopicCreation = true
		return r.settled(req, 12)
	}
	set := func(o *policy.Overrides) {
		r.must(r.first.Broker.ChangePolicies(t.Context(), ns.Scope(), func(*policy.Overrides) *policy.Overrides { return o }))
	}
	r.expectListed(r.settled(r.about("a"), 4), "a UNKNOWN_TOPIC_OR_PARTITION")
	r.expectListed(r.settled(r.about("a"), 3), "a 1")
	r.expectListed(creating("__consumer_offsets"), "__consumer_offsets UNKNOWN_TOPIC_OR_PARTITION")
	set(&policy.Overrides{AutoTopicCreation: &policypb.AutoTopicCreation{}})
	r.expectListed(creating("b"), "b UNKNOWN_TOPIC_OR_PARTITION")
	set(&policy.Overrides{
		AutoTopicCreation: &policypb.AutoTopicCreation{Allowed: true, Type: new("partitioned"), Partitions: new(int32(3))}, MaxTopics: new(int32(5)),
		Retention: &policypb.Retention{}, Inactivity: &policypb.Inactivity{Delete: true, AfterSeconds: 60},
	})
	r.expectListed(creating("b", "c"), "b 3", "c POLICY_VIOLATION")

	found, err := r.first.Catalog.Resolve(t.Context(), r.named("b"))
	r.must(err)
	layers, err := r.first.Catalog.Policies(t.Context(), found.Topic.Scope())
	if p := r.first.Broker.Policies(layers); err != nil || p.Retention != (policy.Retention{Age: 7 * 24 * time.Hour, Bytes: -1}) || p.Inactivity.Delete {
		t.Errorf("got %+v, %v", p, err)
	}
}

func TestPagesOfPartitionsCoverEachOnce(t *testing.T) {
	r := startCatalogRig(t, fronttest.Options{Brokers: 1})
	r.pulsarTopic("b", 5)
	r.pulsarTopic("a", 3)
	r.pulsarTopic("d", 0)
	for _, names := range [][]string{nil, {"d", "c", "b", "a", "b"}} {
		for limit := range int32(11) {
			req := &kmsg.DescribeTopicPartitionsRequest{ResponsePartitionLimit: limit}
			for _, topic := range names {
				req.Topics = append(req.Topics, kmsg.DescribeTopicPartitionsRequestTopic{Topic: topic})
			}
			got, want := "", "a0 a1 a2 b0 b1 b2 b3 b4 c? d0 "
			for range 20 {
				resp, count := r.ask(req, 0).(*kmsg.DescribeTopicPartitionsResponse), 0
				for _, topic := range resp.Topics {
					if count += len(topic.Partitions); topic.ErrorCode != 0 {
						got += *topic.Topic + "? "
					}
					for _, p := range topic.Partitions {
						got += fmt.Sprint(*topic.Topic, p.Partition, " ")
					}
				}
				if count > int(max(limit, 1)) {
					t.Errorf("%d partitions for a limit of %d", count, limit)
				}
				if resp.NextCursor == nil {
					break
				}
				req.Cursor = &kmsg.DescribeTopicPartitionsRequestCursor{Topic: resp.NextCursor.Topic, Partition: resp.NextCursor.Partition}
			}
			if names == nil {
				want = "a0 a1 a2 b0 b1 b2 b3 b4 d0 "
			}
			if got != want {
				t.Errorf("%q by %d: got %s", names, limit, got)
			}
		}
	}
}

func TestALargeListingGivesItsCreditBack(t *testing.T) {
	r := startCatalogRig(t, fronttest.Options{Brokers: 1})
	r.pulsarTopic("wide", catalog.MaxPartitions)
	for range 30 { // Together they are over the budget.
		_, err := r.socket.Write(frameOf(r.about(), 1))
		r.must(err)
		r.socket.readFrame()
	}
	r.expectListed(r.settled(r.about(), 12), "wide 10000")
}

func TestRightsAreJudgedBeforeExistence(t *testing.T) {
	key := []byte("a key that is long enough for HS256")
	s, _, err := config.Load(config.Standalone, config.Sources{Sets: []string{
		"authenticationEnabled=true", "authenticationProviders=token", "tokenSecretKey=data:;base64," + base64.StdEncoding.EncodeToString(key),
	}})
	judge, judgeErr := auth.New(s.Auth, slog.New(slog.DiscardHandler))
	r := startCatalogRig(t, fronttest.Options{Brokers: 1, Auth: judge, Access: access.Rules{Enforced: true}})
	token, signErr := jwt.NewWithClaims(jwt.SigningMethodHS256, jwt.MapClaims{"sub": "ann"}).SignedString(key)
	r.must(errors.Join(err, judgeErr, signErr))
	r.ask(&kmsg.SASLHandshakeRequest{Mechanism: "PLAIN"}, 1)
	r.ask(&kmsg.SASLAuthenticateRequest{SASLAuthBytes: []byte("\x00token\x00" + token)}, 1)

	hers, secret := r.pulsarTopic("hers", 2), r.pulsarTopic("secret", 1)
	r.must(r.first.Catalog.ChangeGrants(t.Context(), hers.Scope(), func(g *access.Grants) *access.Grants {
		return access.WithActions(g, "ann", []string{"consume"})
	}))
	r.expectListed(r.settled(r.about(), 12), "hers 2")
	req := r.about("hers", "secret", "missing")
	req.Topics = append(req.Topics, kmsg.MetadataRequestTopic{TopicID: secret.ID})
	req.AllowAutoTopicCreation, req.IncludeTopicAuthorizedOperations = true, true
	resp := r.settled(req, 12)
	r.expectListed(resp, "hers 2", "secret TOPIC_AUTHORIZATION_FAILED", "missing TOPIC_AUTHORIZATION_FAILED", "by id TOPIC_AUTHORIZATION_FAILED")
	if got := resp.Topics[0].AuthorizedOperations; got != 1<<kmsg.ACLOperationRead|1<<kmsg.ACLOperationDescribe || resp.Topics[1].TopicID != [16]byte{} {
		t.Errorf("got %+v", resp.Topics)
	}

	attempt := func(topic string) (codes []int16) {
		return []int16{
			r.ask(&kmsg.CreateTopicsRequest{Topics: []kmsg.CreateTopicsRequestTopic{{Topic: topic, NumPartitions: 1, ReplicationFactor: 1}}}, 7).(*kmsg.CreateTopicsResponse).Topics[0].ErrorCode,
			r.ask(&kmsg.CreatePartitionsRequest{Topics: []kmsg.CreatePartitionsRequestTopic{{Topic: topic, Count: 3}}}, 3).(*kmsg.CreatePartitionsResponse).Topics[0].ErrorCode,
			r.ask(&kmsg.AlterConfigsRequest{Resources: []kmsg.AlterConfigsRequestResource{{ResourceType: 2, ResourceName: topic}}}, 2).(*kmsg.AlterConfigsResponse).Resources[0].ErrorCode,
			r.ask(&kmsg.DescribeConfigsRequest{Resources: []kmsg.DescribeConfigsRequestResource{{ResourceType: 2, ResourceName: topic}}}, 4).(*kmsg.DescribeConfigsResponse).Resources[0].ErrorCode,
			r.ask(&kmsg.DeleteTopicsRequest{TopicNames: []string{topic}}, 5).(*kmsg.DeleteTopicsResponse).Topics[0].ErrorCode,
		}
	}
	for _, topic := range []string{"hers", "missing"} {
		r.await("refusals", func() bool {
			return slices.Equal(slices.Compact(attempt(topic)), []int16{kerr.TopicAuthorizationFailed.Code})
		})
	}
	r.must(r.first.Catalog.UpdateTenant(t.Context(), name.Default().Tenant, catalog.TenantSpec{AdminRoles: []string{"ann"}, AllowedClusters: []string{fronttest.Name}}))
	if codes := attempt("missing"); slices.Max(codes) != 0 || slices.Min(codes) != 0 {
		t.Errorf("a tenant's admin got %v", codes)
	}
	ofBroker := &kmsg.DescribeConfigsRequest{Resources: []kmsg.DescribeConfigsRequestResource{{ResourceType: 4, ResourceName: "1"}}}
	r.is(kerr.ErrorForCode(r.ask(ofBroker, 4).(*kmsg.DescribeConfigsResponse).Resources[0].ErrorCode), kerr.ClusterAuthorizationFailed)
}

func BenchmarkListingOf100000Partitions(b *testing.B) {
	for _, partitions := range []int{10_000, 10} {
		b.Run(fmt.Sprint("in topics of ", partitions), func(b *testing.B) {
			n := fronttest.Start(b, fronttest.Options{Brokers: 1}).Nodes[0]
			for i := range 100_000 / partitions {
				if _, err := n.Catalog.CreateTopic(b.Context(), catalogRig{}.named(fmt.Sprint("t", i)), catalog.TopicSpec{Partitions: partitions}); err != nil {
					b.Fatal(err)
				}
			}
			conn, err := net.Dial("tcp", n.KafkaAddr)
			if err != nil {
				b.Fatal(err)
			}
			defer func() { _ = conn.Close() }()
			frame := frameOf(kmsg.NewPtrMetadataRequest(), 12)
			for b.Loop() {
				var size uint32
				_, sendErr := conn.Write(frame)
				sizeErr := binary.Read(conn, binary.BigEndian, &size)
				if _, err := io.CopyN(io.Discard, conn, int64(size)); errors.Join(sendErr, sizeErr, err) != nil {
					b.Fatal(sendErr, sizeErr, err)
				}
				b.SetBytes(int64(size))
			}
		})
	}
}
