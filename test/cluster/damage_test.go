package cluster

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/apache/pulsar-client-go/pulsar"

	"geminga/test/harness"
)

const acceptLoss = "geminga bookies accept-loss"

var scrubOften = set("localScrubInterval", "1")

// flipByte damages a message in a bookie's entry logs. The bookie is stopped
// meanwhile, so that it has no good copy in its journal or its memory.
func (f *fixture) flipByte(n *harness.Node, payload []byte) {
	f.Helper()
	n.Stop(f)
	logs, err := filepath.Glob(filepath.Join(n.DataDir, "ledgers", "*.log"))
	f.ok(err)
	var flipped bool
	for _, path := range logs {
		content, err := os.ReadFile(path)
		f.ok(err)
		if at := bytes.Index(content, payload); at >= 0 {
			content[at+len(payload)/2] ^= 1
			f.ok(os.WriteFile(path, content, 0o600))
			flipped = true
		}
	}
	f.ok(differs("the message is in an entry log", flipped, true))
	n.Restart(f)
}

// expectStall listens for a message that must not come. A slow machine can make
// it miss a bug, but cannot make it fail.
func (fl *flow) expectStall(next func(context.Context) (pulsar.Message, error)) {
	fl.f.Helper()
	ctx, cancel := context.WithTimeout(fl.f.Context(), 500*time.Millisecond)
	defer cancel()
	if m, err := next(ctx); err == nil {
		fl.f.Fatalf("%s: got %+v", fl.topic, fl.deliveryOf(m))
	}
}

// receipts returns the deliveries that some confirmed messages should make.
func (fl *flow) receipts(first, end int) (want []delivery) {
	for number := first; number < end; number++ {
		want = append(want, delivery{number, fl.sent[number].receipt})
	}
	return want
}

func TestBookieThatLostItsJournalRejoinsInLimbo(t *testing.T) {
	f, bookies := newStorageCluster(t, 3, shortGrace, set("flushInterval", "3600000"))
	victim, id := bookies[0], f.bookie(bookies[0].Name).ID
	flushed := f.flow("flushed").publish(50)
	victim.Restart(f) // A clean stop empties the journal into the entry logs.
	all := flows{flushed.publish(50), f.flow("closed").publish(50).unload()}
	loaded := flows{f.flow("loaded")}.load()
	loaded.allowRepeats() // A bookie in limbo makes its writers start new ledgers.
	f.awaitWrites(victim)

	victim.Kill(f)
	f.ok(os.RemoveAll(filepath.Join(victim.DataDir, "journal")))
	victim.Restart(f)
	f.ok(differs("its id", f.bookie(victim.Name).ID, id))
	f.ok(differs("in limbo", victim.Metric(f, "geminga_bookie_data_lost"), 1))
	f.awaitRepair()
	loaded.awaitProgress()
	f.verifyFromOnly(victim, append(all, loaded...))
}

func TestScrubberFindsRotAndAReplicaMendsIt(t *testing.T) {
	f, bookies := newStorageCluster(t, 3, scrubOften)
	victim, others := bookies[0], bookies[1:]
	unread, read := f.flow("unread").publish(100).unload(), f.flow("read").publish(100).unload()
	f.awaitRepair()

	f.flipByte(victim, unread.payload(70))
	f.awaitMetric(victim, damageFound, 0)
	f.awaitRepair()

	for _, n := range others {
		n.Kill(f)
	}
	f.flipByte(victim, read.payload(30))
	unread.verify()

	// With no replica in reach, a reader stops at the damage.
	r := read.reader()
	before, _ := read.take(r.Next, read.sent[29].receipt)
	read.expectStall(r.Next)
	f.cluster.Start(f, others...)
	after, _ := read.take(r.Next, read.lastReceipt())
	f.ok(read.check(slices.Concat(before, after)))
	r.Close()
	f.verifyFromOnly(victim, flows{unread, read})
}

func (f *fixture) awaitLost(ledger int64) {
	f.Helper()
	f.eventually(func() error {
		if status := f.repair(); len(status.Lost) != 1 || status.Lost[0].ID != ledger {
			return fmt.Errorf("want ledger %d lost, and repair says %s", ledger, status.text)
		}
		return nil
	})
}

func TestDamageWithNoOtherCopyStopsItsTopicUntilAccepted(t *testing.T) {
	f := newCluster(t, quorums{1, 1, 1}.byDefault(), scrubOften)
	f.cluster.Add("meta", "meta")
	f.cluster.Add("broker", "broker")
	lasting := f.addBookie()
	f.start()
	bystander := f.flow("bystander").publish(10)

	f.run("an entry", func(f *fixture) {
		fl := f.flow("rotten").publish(20).unload()
		ledger := fl.lastReceipt().ledger
		f.flipByte(lasting, fl.payload(7))
		f.awaitLost(ledger)
		c := fl.subscribe()
		got, _ := fl.take(c.Receive, fl.sent[6].receipt)
		f.ok(differs("before the damage", got, fl.receipts(0, 7)))
		f.eventually(func() error { return lacks(f.broker.Logs(), fl.topic, acceptLoss) })
		f.command("bookies", "accept-loss").Fails("--yes")
		fl.expectStall(c.Receive)

		f.ok(lacks(f.command("bookies", "accept-loss", "--yes").Succeeds(), fmt.Sprint(ledger)))
		f.ok(differs("after the damage", fl.publish(5).drain(c), fl.receipts(8, 25)))
		f.awaitRepair()
	})

	f.run("an acknowledged tail", func(f *fixture) {
		fl := f.flow("cut").publish(10).unload()
		c := fl.subscribe()
		fl.drain(c)
		// The next messages go to one bookie, and their acks to the other.
		doomed := f.addBookie()
		f.start()
		lasting.Stop(f)
		f.awaitState(lasting.Name, "down")
		fl.publish(10)
		lasting.Restart(f)
		f.awaitBookies()
		fl.drain(c)
		c.Close()
		ledger := fl.detach().lastReceipt().ledger

		f.broker.Kill(f)
		doomed.Wipe(f)
		f.cluster.Start(f, f.broker, doomed)
		f.awaitLost(ledger)
		f.eventually(func() error {
			_, answer := f.server.Do(f, "GET", fl.path()+"/stats", "")
			return lacks(answer, fl.topic, fmt.Sprint("ledger ", ledger), acceptLoss)
		})
		bystander.publish(10).verify()

		f.command("bookies", "accept-loss", "--yes").Succeeds()
		fl.publish(15)
		f.ok(differs("the subscription", fl.drain(fl.subscribe()), fl.receipts(20, 35)))
		f.ok(differs("the topic", fl.readAll(), slices.Concat(fl.receipts(0, 10), fl.receipts(20, 35))))
		f.awaitRepair()
	})
}
