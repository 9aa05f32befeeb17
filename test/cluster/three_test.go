package cluster

import (
	"fmt"
	"slices"
	"testing"

	"github.com/apache/pulsar-client-go/pulsar"

	"geminga/test/harness"
)

func TestThreeNodesWithEveryRole(t *testing.T) {
	// Only the steps move bundles.
	f := newCluster(t, set("loadBalancerSheddingEnabled", "false"))
	outside := map[*harness.Node]*harness.Relay{}
	for i := range 3 {
		n := f.cluster.Add(fmt.Sprint("node", i+1), "meta,bookie,broker")
		outside[n] = n.Expose("outside")
	}
	f.serviceURL = serviceURLOf(f.brokers())
	f.start()
	f.awaitBrokers()

	f.run("admin calls work through any broker", adminThroughAnyBroker)
	f.run("clients stay on their network", func(f *fixture) { stayOutside(f, outside) })
	f.run("bundles split under load", splitUnderLoad)
	f.run("a broker is cordoned and drained", cordonAndDrain)
	f.run("each is restarted in turn", rollingRestart)
	f.run("one is killed", killOneOfThree)
}

func stayOutside(f *fixture, relays map[*harness.Node]*harness.Relay) {
	const messages = 4
	first := f.brokers()[0]
	named := *f
	named.client = harness.NewClient(f, pulsar.ClientOptions{URL: first.PulsarURL, ListenerName: "outside"})
	f.createNamespace("networks", 1)
	for how, test := range map[string]struct {
		*fixture
		relayed bool
	}{"by-name": {&named, true}, "by-port": {f.clientOf(relays[first].PulsarURL()), true}, "inside": {f, false}} {
		fl := test.flow("networks/" + how)
		fl.size = 32 << 10
		f.move(fl, first)
		consumer := fl.attach().subscribe()
		for _, owner := range f.brokers() {
			if owner != first {
				f.move(fl, owner)
			}
			before := relays[owner].Forwarded()
			fl.publish(messages).drain(consumer)
			// Each message passes once on its way in, and once on its way out.
			passes := int(relays[owner].Forwarded()-before) / fl.size
			if test.relayed && passes < 2*messages || !test.relayed && passes > 0 {
				f.Fatalf("%s: %d messages made %d passes through the relay of %s", how, messages, passes, owner.Name)
			}
			url := decode[lookup](f, f.admin("GET", fl.lookupPath()+"?listenerName=outside", "")).BrokerURL
			f.ok(differs("the outside address", url, relays[owner].PulsarURL()))
		}
		consumer.Close()
		flows{fl}.verify()
	}
}

func splitUnderLoad(f *fixture) {
	f.createNamespace("split", 1)
	all := f.evenFlows("split", 4).load()
	owners, sessions := f.owners(all), f.sessions(all)
	other := f.via(f.otherThan(f.ownerOf(all[0])))
	expectRanges := func(want ...string) {
		f.Helper()
		for _, n := range f.brokers() {
			var got []string
			for _, b := range f.via(n).bundles("split") {
				got = append(got, b.Range)
			}
			f.ok(differs("the bundles, says "+n.Name, got, want))
		}
	}

	other.admin("PUT", namespacePath("split")+"/0x00000000_0xffffffff/split", "")
	expectRanges("0x00000000_0x7fffffff", "0x7fffffff_0xffffffff")
	all.awaitProgress()
	f.ok(differs("owners", f.owners(all), owners))
	f.ok(differs("sessions", f.sessions(all), sessions))
	f.ok(differs("reloads", all.reloads(), []int{0, 0, 0, 0}))

	other.admin("PUT", namespacePath("split")+"/0x00000000_0x7fffffff/split?unload=true", "")
	expectRanges("0x00000000_0x3fffffff", "0x3fffffff_0x7fffffff", "0x7fffffff_0xffffffff")
	all.awaitProgress()
	f.ok(differs("reloads", all.reloads(), []int{1, 1, 0, 0}))
	f.ok(differs("sessions of the other half", f.sessions(all[2:]), sessions[4:]))
	all.verify()
}

func cordonAndDrain(f *fixture) {
	target := f.brokers()[1]
	all := f.dealtFlows("drained", 1).load()

	f.command("brokers", "cordon", target.Name).Succeeds()
	f.createNamespace("cordoned", 8)
	if got := f.owners(f.evenFlows("cordoned", 8)); slices.Contains(got, target.Name) {
		f.Fatalf("with %s cordoned, new bundles went to %v", target.Name, got)
	}
	all.awaitProgress()
	f.ok(differs("reloads", all.reloads(), []int{0, 0, 0}))

	f.command("brokers", "drain", target.Name).Succeeds()
	f.ok(differs("its flows", len(f.ownedBy(target, all)), 0))
	f.ok(differs("its bundles", target.Metric(f, "geminga_broker_bundles"), 0))
	all.awaitProgress()
	f.ok(differs("reloads", all.reloads(), []int{0, 1, 0}))

	f.command("brokers", "uncordon", target.Name).Succeeds()
	f.createNamespace("uncordoned", 1)
	f.ok(differs("the owner of a new bundle", f.ownerOf(f.flow("uncordoned/topic")).Name, target.Name))
	all.verify()
}

func rollingRestart(f *fixture) {
	all := f.dealtFlows("rolling", 2).load()
	for _, n := range f.brokers() {
		f.use(f.otherThan(n))
		n.Stop(f)
		all.awaitProgress()
		n.Restart(f)
	}
	f.awaitBrokers()
	f.awaitBookies()
	all.awaitProgress()
	all.verify()
	f.awaitRepair()
}

func killOneOfThree(f *fixture) {
	victim := f.awaitBrokers()
	f.use(f.otherThan(victim))
	all := f.dealtFlows("killed", 1).load()
	f.ownedBy(victim, all).allowRepeats()

	victim.Kill(f)
	f.createNamespace("with-two", 1)
	all = append(all, flows{f.flow("with-two/topic").create(quorums{})}.load()...)
	all.awaitProgress()
	all.verify()
	f.expectRepairDue("with a node down")

	victim.Restart(f)
	f.awaitBookies()
	f.awaitRepair()
	// The others come back for etcd's sake, without their bookies.
	for _, n := range f.brokers() {
		if n != victim {
			n.Restart(f, harness.Args("--roles", "meta,broker"))
		}
	}
	all.verify()
}
