package cluster

import (
	"slices"
	"testing"

	"geminga/test/harness"
)

func TestStandaloneGrowsIntoAClusterThatOutlivesItsFirstNode(t *testing.T) {
	const everyRole = "meta,bookie,broker"
	f := newStandalone(t, keepAll, small, rollover(20))
	standalone := f.server
	// Nobody loads the forgotten topic after the crash, so its ledger stays open.
	forgotten, busy := f.flow("forgotten").publish(5), f.flow("busy").publish(50)
	all := flows{f.flow("closed").publish(50).unload(), forgotten.detach(), busy.detach()}
	f.flow("single").create(quorums{1, 1, 1}).publish(5).unload()
	bookie := f.bookie("standalone").ID
	f.command("bookies", "replicate").Fails("Standalone has one bookie")
	f.client.Close()
	standalone.Kill(f)

	f.cluster = harness.NewCluster(t, slices.Concat(keepAll, small, rollover(20), shortGrace))
	first := f.cluster.Add("first", everyRole)
	first.DataDir = standalone.DataDir
	f.start()
	f.ok(differs("the bookie's id", f.bookie("first").ID, bookie))
	busy.publish(30)
	f.ok(lacks(f.command("bookies", "list").Succeeds(), "until more bookies join"))
	replicate := f.command("bookies", "replicate")
	replicate.AwaitOutput("waiting for more bookies")
	replicate.Interrupt()
	replicate.Fails("the cluster carries on")

	second := f.cluster.Add("second", everyRole)
	f.start()
	busy.publish(30)
	f.cluster.Add("third", everyRole)
	f.start()
	f.awaitMembers("first", "second", "third")
	f.ok(lacks(f.command("bookies", "replicate").Succeeds(), "3/3/2"))
	busy.publish(30).detach()

	f.client.Close()
	first.Stop(f)
	harness.Run(t, "standalone", "--data-dir", first.DataDir, "--pulsar-port", "0", "--http-port", "0").Fails("node first of a cluster")
	first.Wipe(f)
	f.broker, f.server = second, &second.Server
	f.connect()
	all.verify()

	// Its return shows that the topic which asked for one copy was left with one.
	first.Restart(f)
	f.eventually(func() error {
		return lacks(f.repair().text, `"lostLedgerCount":1,`, `"topic":"persistent://public/default/single"`)
	})
}
