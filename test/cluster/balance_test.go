package cluster

import (
	"fmt"
	"testing"
)

const (
	// lasting is how long a load must hold for the planner to act on it.
	lasting = 5 * round
	// rest is how long it then spares a bundle that has moved.
	rest = 30 * round
)

func TestLoadSpreadsWithNoCommand(t *testing.T) {
	// A bundle of four trickles is far below the limit, and two full loads are above it.
	f := newBrokerCluster(t, shortRounds, set("loadBalancerNamespaceBundleMaxMsgRate", "50"))
	f.cluster.Add("store", "meta,bookie")
	f.addBroker()
	f.addBroker()
	f.start()
	f.awaitBrokers()

	f.run("from one hot bundle", splitHotBundle)
	f.run("to a new broker, and then stays put", joinUnderLoad)
}

func splitHotBundle(f *fixture) {
	f.createNamespace("hot", 1)
	all := f.evenFlows("hot", 8)
	f.withoutShedding(func() { all.load() })
	for _, n := range f.brokers() {
		f.awaitTopics(n.Name, "hot", 2)
	}
	all.awaitProgress()
	f.withoutShedding(all.verify)
	for _, fl := range all {
		f.admin("DELETE", fl.path()+"?force=true", "")
	}
	f.admin("DELETE", namespacePath("hot"), "")
}

func joinUnderLoad(f *fixture) {
	// A third would be 21, and a bundle has 4.
	const topics, fewest, most = 64, 16, 28
	all := f.evenFlows("default", topics).trickling()
	f.withoutShedding(func() { all.load() })
	f.awaitCalm("default", lasting)
	before := all.reloads()

	newcomer := f.addBroker()
	f.start()
	f.awaitTopics(newcomer.Name, "default", fewest)
	f.awaitCalm("default", rest+10*round)

	moved := 0
	for i, reloads := range all.reloads() {
		moves := reloads - before[i]
		if moved += moves; moves > 1 {
			f.Errorf("%s moved %d times", all[i].topic, moves)
		}
	}
	if taken := len(f.ownedBy(newcomer, all)); taken < fewest || taken > most || moved < taken || moved > topics/2 {
		f.Errorf("%d topics moved, and the newcomer has %d", moved, taken)
	}
	f.withoutShedding(all.verify)
}

// awaitTopics waits until a broker owns at least some of a namespace's topics.
func (f *fixture) awaitTopics(broker, namespace string, want int) {
	f.Helper()
	f.eventually(func() error {
		bundles, got := f.bundles(namespace), 0
		for _, b := range bundles {
			if b.Owner == broker {
				got += b.Topics
			}
		}
		if got < want {
			return fmt.Errorf("%s has %d topics among %v, want %d", broker, got, bundles, want)
		}
		return nil
	})
}
