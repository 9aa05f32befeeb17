package cluster

import (
	"fmt"
	"hash/crc32"
	"slices"
	"strings"
	"testing"
	"time"

	"geminga/test/harness"
)

// This file is what an operator can see of the brokers, and ask of them.

const (
	// lease is how long a silent broker stays registered.
	lease = 5 * time.Second
	// round is the planner's, under shortRounds.
	round = 300 * time.Millisecond
)

var shortRounds = set("loadBalancerIntervalMillis", fmt.Sprint(round.Milliseconds()))

// newBrokerCluster has no nodes yet. One bookie will do for it.
func newBrokerCluster(t *testing.T, options ...harness.Option) *fixture {
	return newCluster(t, append(options, quorums{1, 1, 1}.byDefault())...)
}

func (f *fixture) addBroker() *harness.Node {
	return f.cluster.Add(fmt.Sprint("broker", len(f.brokers())+1), "broker")
}

func (f *fixture) brokers() []*harness.Node { return f.cluster.Nodes("broker") }

// otherThan returns the broker after n.
func (f *fixture) otherThan(n *harness.Node) *harness.Node {
	brokers := f.brokers()
	return brokers[(slices.Index(brokers, n)+1)%len(brokers)]
}

// use sends admin calls to a broker from now on.
func (f *fixture) use(n *harness.Node) { f.broker, f.server = n, &n.Server }

// via returns a fixture whose admin calls go to a broker.
func (f *fixture) via(n *harness.Node) *fixture {
	own := *f
	own.use(n)
	return &own
}

// clientOf returns a fixture with a client of its own, which starts at a URL.
func (f *fixture) clientOf(serviceURL string) *fixture {
	own := *f
	own.serviceURL = serviceURL
	own.connect()
	return &own
}

func serviceURLOf(brokers []*harness.Node) string {
	var addresses []string
	for _, n := range brokers {
		addresses = append(addresses, n.PulsarAddr())
	}
	return "pulsar://" + strings.Join(addresses, ",")
}

type brokerInfo struct {
	Name   string `json:"name"`
	State  string `json:"state"`
	Leader bool   `json:"leader"`
}

func (f *fixture) brokerInfos() []brokerInfo {
	f.Helper()
	return decode[[]brokerInfo](f, f.admin("GET", "/admin/v2/geminga/brokers", ""))
}

// awaitBrokers waits until every broker is active and one leads, and returns that one.
func (f *fixture) awaitBrokers() (leader *harness.Node) {
	f.Helper()
	f.eventually(func() error {
		infos, active := f.brokerInfos(), 0
		leader = nil
		for _, info := range infos {
			if info.State == "active" {
				active++
			}
			if info.Leader {
				leader = f.brokerWhere(func(n *harness.Node) bool { return n.Name == info.Name }, info.Name)
			}
		}
		if leader == nil || active != len(f.brokers()) {
			return fmt.Errorf("the brokers are %+v", infos)
		}
		return nil
	})
	return leader
}

func (f *fixture) brokerWhere(test func(*harness.Node) bool, what string) *harness.Node {
	f.Helper()
	brokers := f.brokers()
	i := slices.IndexFunc(brokers, test)
	if i < 0 {
		f.Fatalf("no broker is %q", what)
	}
	return brokers[i]
}

func (fl *flow) lookupPath() string {
	return "/lookup/v2/topic/" + strings.Replace(fl.topic, "://", "/", 1)
}

type lookup struct {
	BrokerURL string `json:"brokerUrl"`
}

func (f *fixture) ownerOf(fl *flow) *harness.Node {
	f.Helper()
	return f.ownerIn(f.admin("GET", fl.lookupPath(), ""))
}

func (f *fixture) ownerIn(answer string) *harness.Node {
	f.Helper()
	url := decode[lookup](f, answer).BrokerURL
	return f.brokerWhere(func(n *harness.Node) bool { return n.PulsarURL == url }, url)
}

// owners returns the name of each flow's owner.
func (f *fixture) owners(all flows) (names []string) {
	f.Helper()
	for _, fl := range all {
		names = append(names, f.ownerOf(fl).Name)
	}
	return names
}

func (f *fixture) ownedBy(n *harness.Node, all flows) flows {
	f.Helper()
	return slices.DeleteFunc(slices.Clone(all), func(fl *flow) bool { return f.ownerOf(fl) != n })
}

type bundleInfo struct {
	Range  string `json:"range"`
	Owner  string `json:"owner"`
	Topics int    `json:"topics"`
}

func (f *fixture) bundles(namespace string) []bundleInfo {
	f.Helper()
	return decode[[]bundleInfo](f, f.admin("GET", "/admin/v2/geminga/bundles/public/"+namespace, ""))
}

func namespacePath(namespace string) string { return "/admin/v2/namespaces/public/" + namespace }

func (f *fixture) createNamespace(namespace string, bundles int) {
	f.Helper()
	f.admin("PUT", namespacePath(namespace), fmt.Sprintf(`{"bundles":{"numBundles":%d}}`, bundles))
}

// evenFlows returns one flow in each nth of a namespace's ring.
func (f *fixture) evenFlows(namespace string, n int) flows {
	all := make(flows, n)
	for i := 0; slices.Contains(all, nil); i++ {
		fl := f.flow(fmt.Sprint(namespace, "/topic-", i))
		if part := uint64(crc32.ChecksumIEEE([]byte(fl.topic))) * uint64(n) >> 32; all[part] == nil {
			all[part] = fl
		}
	}
	return all
}

// trickling makes a load so thin that the planner weighs it mostly by its topics
// and clients. That is steady even when a busy machine holds up the messages.
func (all flows) trickling() flows {
	for _, fl := range all {
		fl.trickle = 750 * time.Millisecond
	}
	return all
}

// move gives a flow's bundle to a broker.
func (f *fixture) move(fl *flow, to *harness.Node) {
	f.Helper()
	namespace := strings.Split(fl.topic, "/")[3]
	bundle := strings.Trim(f.admin("GET", fl.lookupPath()+"/bundle", ""), "\"\n")
	f.admin("PUT", fmt.Sprintf("%s/%s/unload?destinationBroker=%s", namespacePath(namespace), bundle, to.Name), "")
}

// dealtFlows makes a namespace with one flow in each bundle, and gives the bundles
// to the brokers in turn.
func (f *fixture) dealtFlows(namespace string, each int) flows {
	f.Helper()
	brokers := f.brokers()
	f.createNamespace(namespace, each*len(brokers))
	all := f.evenFlows(namespace, each*len(brokers))
	for i, fl := range all {
		f.move(fl, brokers[i%len(brokers)])
	}
	return all
}

// withoutShedding cordons every broker for a while. Flows start and end so, since
// the client has a data race if a topic moves just as a producer first attaches.
func (f *fixture) withoutShedding(do func()) {
	f.Helper()
	ask := func(method string) {
		for _, n := range f.brokers() {
			f.admin(method, "/admin/v2/geminga/brokers/"+n.Name+"/cordon", "")
		}
	}
	ask("PUT")
	do()
	ask("DELETE")
}

// awaitCalm waits until no bundle of a namespace has moved or split for a time, in
// which the planner was free to.
func (f *fixture) awaitCalm(namespace string, span time.Duration) {
	f.Helper()
	var last []bundleInfo
	var since time.Time
	f.eventually(func() error {
		plan := decode[struct{ Waiting string }](f, f.admin("GET", "/admin/v2/geminga/balance/plan", ""))
		if now := f.bundles(namespace); plan.Waiting != "" || !slices.Equal(now, last) {
			last, since = now, time.Now()
		}
		if calm := time.Since(since); calm < span {
			return fmt.Errorf("the bundles have been %v for only %v. %s", last, calm, plan.Waiting)
		}
		return nil
	})
}

// reloads counts the changes of ledger among each flow's receipts. With no rollover,
// that is how often its topic has moved or been unloaded, however briefly.
func (all flows) reloads() (counts []int) {
	for _, fl := range all {
		ledgers := map[int64]bool{}
		fl.locked(func() {
			for _, o := range fl.sent {
				if o.receipt != (position{}) {
					ledgers[o.receipt.ledger] = true
				}
			}
		})
		counts = append(counts, len(ledgers)-1)
	}
	return counts
}

// session is a producer or consumer, and changes whenever that attaches anew.
type session struct{ Address, ConnectedSince string }

type topicStats struct {
	MsgInCounter  int
	Publishers    []session
	Subscriptions map[string]struct {
		MsgBacklog int
		Consumers  []session
	}
}

// sessions returns the producer and the consumer of each flow under load.
func (f *fixture) sessions(all flows) (found []session) {
	f.Helper()
	for _, fl := range all {
		stats := decode[topicStats](f, f.admin("GET", fl.path()+"/stats", ""))
		both := append(stats.Publishers, stats.Subscriptions[subscription].Consumers...)
		if len(both) != 2 || both[0].ConnectedSince == "" || both[1].ConnectedSince == "" {
			f.Fatalf("%s has the sessions %v", fl.topic, both)
		}
		found = append(found, both...)
	}
	return found
}
