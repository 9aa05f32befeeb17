package cluster

import (
	"fmt"
	"net/http"
	"slices"
	"testing"
	"time"

	"geminga/test/harness"
)

func TestBrokersOutlastPauses(t *testing.T) {
	f := newBrokerCluster(t, shortRounds)
	etcd := f.cluster.Add("meta", "meta")
	f.addBookie()
	var relays []*harness.Relay
	for range 3 {
		relays = append(relays, f.addBroker().Expose("outside"))
	}
	f.start()
	f.awaitBrokers()

	f.run("of etcd", func(f *fixture) { pauseEtcd(f, etcd, relays) })
	f.run("of an owner that leads", func(f *fixture) {
		leader := f.awaitBrokers()
		f.use(f.otherThan(leader))
		f.withoutShedding(func() { pauseOwner(f, leader) })
		f.awaitBrokers()
	})
}

// P6.
func pauseEtcd(f *fixture, etcd *harness.Node, relays []*harness.Relay) {
	all := f.dealtFlows("outage", 2).trickling()
	steady, cut := all[:3], all[3:]
	outside := f.clientOf(relays[0].PulsarURL())
	for _, fl := range cut {
		fl.f = outside
	}
	f.withoutShedding(func() { all.load() })
	// On a busy machine the flows trickle unevenly, and the planner would rightly move them.
	const shedding = "/admin/v2/brokers/configuration/loadBalancerEnabled"
	f.admin("POST", shedding+"/false", "")
	defer f.admin("DELETE", shedding, "")
	f.awaitCalm("outage", lasting)
	owners, reloads, sessions := f.owners(all), all.reloads(), f.sessions(steady)
	// holdsFor never repeats a lookup, since one that fails is final for some clients.
	holdsFor := func(d time.Duration) {
		for end := time.Now().Add(d); time.Now().Before(end); all.awaitProgress() {
			for _, n := range f.brokers() {
				for i, fl := range all {
					owner := f.ownerIn(n.MustDo(f, "GET", fl.lookupPath(), ""))
					f.ok(differs(fmt.Sprint("the owner of ", fl.topic, ", says ", n.Name), owner.Name, owners[i]))
				}
			}
		}
	}

	etcd.Freeze(f)
	frozen := time.Now()
	holdsFor(lease)
	cut.allowRepeats()
	for _, relay := range relays {
		relay.Cut()
	}
	cut.awaitProgress()
	// A client that is new knows neither the topic's partitions nor its owner.
	cut[0].detach().f = f.clientOf(f.otherThan(f.ownerOf(cut[0])).PulsarURL)
	cut[:1].load()
	if status, answer := f.server.Do(f, "PUT", f.flow("refused").path(), ""); status != http.StatusServiceUnavailable {
		f.Fatalf("creating a topic gave %d %s", status, answer)
	}
	holdsFor(time.Until(frozen.Add(3 * lease)))

	// Every lease ends with the thaw, and one broker is slow to register again.
	late := f.otherThan(f.broker)
	prompt := slices.Concat(f.ownedBy(f.broker, all), f.ownedBy(f.otherThan(late), all))
	late.Freeze(f)
	etcd.Thaw(f)
	thawed := time.Now()
	f.eventually(func() error {
		infos := f.brokerInfos()
		if !slices.Contains(infos, brokerInfo{Name: late.Name, State: "down"}) || !slices.ContainsFunc(infos, func(b brokerInfo) bool { return b.Leader }) {
			return fmt.Errorf("the brokers are %+v", infos)
		}
		return nil
	})
	prompt.awaitProgress()
	late.Thaw(f)
	created := flows{f.flow("created").create(quorums{}).publish(10).detach()}
	// A new leader calls nobody dead for two lease periods.
	holdsFor(time.Until(thawed.Add(3 * lease)))
	f.awaitBrokers()
	f.ok(differs("reloads", all.reloads(), reloads))
	f.ok(differs("sessions", f.sessions(steady), sessions))
	f.withoutShedding(slices.Concat(all, created).verify)
}

// P5. The paused broker wakes with producers attached, and sends in its sockets.
func pauseOwner(f *fixture, paused *harness.Node) {
	f.createNamespace("paused", 1)
	all := f.evenFlows("paused", 3)
	empty, busy, idle := all[0], all[1], all[2]
	before, after := f.clientOf(f.server.PulsarURL), f.clientOf(f.server.PulsarURL)
	f.move(empty, paused)
	for _, fl := range all {
		fl.f = before
	}
	flows{busy}.load().allowRepeats()
	waiting := idle.publish(1).detach().subscribe()
	idle.drain(waiting)
	stale := empty.attach().producer
	f.ok(differs("the owner", f.ownerOf(empty).Name, paused.Name))

	paused.Freeze(f)
	f.eventually(func() error { return differs("the paused broker is the owner", f.ownerOf(empty) == paused, false) })
	empty.f, empty.producer, idle.f = after, nil, after
	empty.publish(5).unload()
	idle.publish(5)
	empty.producer = stale
	for range 5 {
		empty.send()
	}

	paused.Thaw(f)
	empty.publish(5)
	flows{busy}.awaitProgress()
	idle.drain(waiting)
	waiting.Close()
	all.verify()
}
