package admin_test

import (
	"fmt"
	"net/url"
	"slices"
	"strings"
	"testing"
	"time"

	client "github.com/apache/pulsar-client-go/pulsar"

	"geminga/internal/base/bundle"
	"geminga/internal/cluster/broker"
	"geminga/internal/front/fronttest"
	"geminga/test/harness"
)

func (r *rig) ring() bundle.Ring {
	ns, err := r.a.Catalog.Namespace(r.Context(), orders.Namespace)
	r.ok(err)
	return ns.Bundles
}

func (r *rig) ordersBundle() bundle.Range { return r.ring().Find(bundle.Hash(orders)) }

// cutsOf splits a bundle, and returns the boundaries that this adds.
func (r *rig) cutsOf(bundleName, query, body string) []uint32 {
	r.Helper()
	before := r.ring().Boundaries()
	r.call(204, "PUT", r.b.WebURL+namespacePath+"/"+bundleName+"/split?"+query, body)
	return slices.DeleteFunc(slices.Clone(r.ring().Boundaries()), func(b uint32) bool { return slices.Contains(before, b) })
}

// neighbour creates another topic in the bundle of orders, and returns both hashes in order.
func (r *rig) neighbour() (local string, low, high uint32) {
	span := r.ordersBundle()
	for i := 0; local == "" || !span.Contains(bundle.Hash(topicNamed(local))); i++ {
		local = fmt.Sprint("t+", i)
	}
	r.call(204, "PUT", r.a.WebURL+ordersPath, "")
	r.call(204, "PUT", r.a.WebURL+"/admin/v2/persistent/public/default/"+url.QueryEscape(local), "")
	x, y := bundle.Hash(orders), bundle.Hash(topicNamed(local))
	return local, min(x, y), max(x, y)
}

func brokerID(n *fronttest.Node) string { return strings.TrimPrefix(n.WebURL, "http://") }

func TestSplitsCutWhereTheirAlgorithmsSay(t *testing.T) {
	r := start(t, fronttest.Options{})
	r.call(404, "PUT", r.b.WebURL+namespacePath+"/LARGEST/split", "")
	_, low, high := r.neighbour()
	equal(t, "positions", r.cutsOf(r.ordersBundle().String(), "splitAlgorithmName=specified_positions_divide&unload=true",
		fmt.Sprintf("[%d, %d]", high+1, low)), []uint32{low, high + 1})
	equal(t, "idle flow", r.cutsOf("LARGEST", "splitAlgorithmName=flow_or_qps_equally_divide", ""), []uint32{})
	equal(t, "topic count", r.cutsOf("LARGEST", "splitAlgorithmName=topic_count_equally_divide&authoritative=true", ""), []uint32{low + (high-low)/2})

	r.ok(r.admin(r.c).Namespaces().SplitNamespaceBundle("public/default", "0x00000000_0x10000000", false))
	equal(t, "halved", r.ring().Has(bundle.Range{High: 0x08000000}), true)
}

func TestHotBundleIsSplitBetweenItsBusyTopics(t *testing.T) {
	r := start(t, fronttest.Options{ReportInterval: 100 * time.Millisecond, Split: broker.SplitOptions{Limits: bundle.Limits{MessageRate: 0.001}}})
	other, low, high := r.neighbour()
	r.call(404, "PUT", r.b.WebURL+namespacePath+"/HOT/split", "")
	c := harness.NewClient(t, client.ClientOptions{URL: r.a.ServiceURL})
	var producers []client.Producer
	for _, local := range []string{orders.Local, other} {
		p, err := c.CreateProducer(client.ProducerOptions{Topic: local, DisableBatching: true})
		r.ok(err)
		producers = append(producers, p)
	}
	harness.EventuallyEvery(t, 10*time.Millisecond, func() error {
		for _, p := range producers {
			_, err := p.Send(t.Context(), &client.ProducerMessage{Payload: []byte("m")})
			r.ok(err)
		}
		// It has no cut until the traffic of both has been reported.
		if status, answer, _ := r.try("PUT", r.b.WebURL+namespacePath+"/HOT/split?splitAlgorithmName=flow_or_qps_equally_divide", ""); r.ring().Len() == 16 {
			return fmt.Errorf("no cut: %d %s", status, answer)
		}
		return nil
	})
	equal(t, "bundles", r.ring().Len(), 17)
	equal(t, "cut", r.ring().Find(high).Low, low+(high-low)/2+1)
}

func TestBadSplitsAreRefusedAndChangeNothing(t *testing.T) {
	r := start(t, fronttest.Options{Split: broker.SplitOptions{Supported: []bundle.Algorithm{bundle.RangeEquallyDivide, bundle.SpecifiedPositionsDivide}}})
	span := r.ordersBundle().String()
	positions := span + "/split?splitAlgorithmName=specified_positions_divide"
	for _, bad := range []struct {
		status     int
		path, body string
	}{
		{412, "0x00000000_0x00000005/split", ""},
		{412, "nonsense/split", ""},
		{412, span + "/split?splitAlgorithmName=unknown", ""},
		{412, span + "/split?splitAlgorithmName=topic_count_equally_divide", ""},
		{412, span + "/split", "[5]"},
		{412, positions, ""},
		{412, positions, "[4294967296]"},
		{400, positions, `["0x5"]`},
		{400, span + "/split?unload=perhaps", ""},
		{412, "0x00000000_0x00000005/unload", ""},
		{409, span + "/unload?destinationBroker=nobody", ""},
	} {
		r.call(bad.status, "PUT", r.b.WebURL+namespacePath+"/"+bad.path, bad.body)
	}
	r.call(404, "PUT", r.b.WebURL+namespacePath+"-not/"+span+"/split", "")
	equal(t, "bundles", r.ring().Len(), 16)
}

func TestHashPositionsAreThoseOfTheBundlesTopics(t *testing.T) {
	r := start(t, fronttest.Options{})
	local, _, _ := r.neighbour()
	other := topicNamed(local)
	r.call(204, "PUT", r.a.WebURL+ordersPath+"-many/partitions", "64")
	positions := func(query string) map[string]uint32 {
		return get[struct{ TopicHashPositions map[string]uint32 }](r, r.b.WebURL+namespacePath+"/"+r.ordersBundle().String()+"/topicHashPositions"+query).TopicHashPositions
	}
	equal(t, "named", positions("?topics="+url.QueryEscape(other.String())), map[string]uint32{other.String(): bundle.Hash(other)})
	partitions := positions("?topics=orders-many")
	equal(t, "all", len(positions("")), len(partitions)+2)
	for i := range 64 {
		partition := topicNamed("orders-many").Partition(i)
		_, listed := partitions[partition.String()]
		equal(t, partition.String(), listed, r.ordersBundle().Contains(bundle.Hash(partition)))
	}
	r.call(412, "GET", r.b.WebURL+namespacePath+"/0x00000000_0x00000005/topicHashPositions", "")
}

func TestBrokersAreListedWithTheBundlesThatTheyWereGiven(t *testing.T) {
	r := start(t, fronttest.Options{})
	brokers, ids := r.admin(r.c).Brokers(), []string{brokerID(r.a), brokerID(r.b), brokerID(r.c)}
	active, err := brokers.GetActiveBrokers(fronttest.Name)
	r.ok(err)
	equal(t, "active", active, ids)
	leader, err := brokers.GetLeaderBroker()
	r.ok(err)
	equal(t, "leader", slices.Contains(ids, leader.BrokerID) && leader.ServiceURL == "http://"+leader.BrokerID, true)

	r.call(204, "PUT", r.c.WebURL+namespacePath+"/"+r.ordersBundle().String()+"/unload?destinationBroker="+brokerID(r.b), "")
	owned, err := brokers.GetOwnedNamespaces(fronttest.Name, brokerID(r.b))
	r.ok(err)
	equal(t, "owned", len(owned) == 1 && owned["public/default/"+r.ordersBundle().String()].IsActive, true)
	_, location := r.call(307, "GET", r.c.WebURL+"/admin/v2/brokers/health?brokerId="+brokerID(r.b), "")
	r.call(200, "GET", location, "")

	r.b.Stop()
	active, err = brokers.GetListActiveBrokers()
	r.ok(err)
	equal(t, "active", active, []string{ids[0], ids[2]})
	r.call(404, "GET", r.c.WebURL+"/admin/v2/brokers/test/"+ids[1]+"/ownedNamespaces", "")
	r.call(404, "GET", r.c.WebURL+"/admin/v2/brokers/elsewhere", "")
	r.call(501, "GET", r.c.WebURL+"/admin/v2/brokers/configuration", "")
}

func TestReadOnlyPoliciesAreForbiddenAndTopicsGoOn(t *testing.T) {
	r := start(t, fronttest.Options{})
	r.ok(r.a.Catalog.SetReadOnly(t.Context(), true))
	const quorums = `{"bookkeeperEnsemble": 1, "bookkeeperWriteQuorum": 1, "bookkeeperAckQuorum": 1}`
	r.call(204, "PUT", r.b.WebURL+ordersPath, "")
	r.call(204, "PUT", r.a.WebURL+ordersPath+"/subscription/s", "")
	r.call(403, "PUT", r.b.WebURL+"/admin/v2/tenants/acme", "")
	r.call(403, "PUT", r.b.WebURL+namespacePath+"-new", "")
	r.call(403, "DELETE", r.b.WebURL+namespacePath, "")
	r.call(403, "POST", r.b.WebURL+namespacePath+"/persistence", quorums)
	r.call(403, "POST", r.b.WebURL+ordersPath+"/persistence", quorums)
	r.call(403, "PUT", r.b.WebURL+namespacePath+"/"+r.ordersBundle().String()+"/split", "")
	r.call(204, "DELETE", r.b.WebURL+ordersPath, "")
}
