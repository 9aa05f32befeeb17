package e2e

import (
	"slices"
	"testing"

	"github.com/apache/pulsar-client-go/pulsar"

	"geminga/test/harness"
)

func withRollover(t *testing.T, limit harness.Option) *fixture {
	return onOwnServer(t, limit,
		harness.Set("managedLedgerMinLedgerRolloverTimeMinutes", "0"), harness.Set("retentionCheckIntervalInSeconds", "1"))
}

// fillLedgers publishes numbered messages one at a time, each with padding
// bytes of properties, until the last one has begun the nth ledger. Limits are
// not exact: a partition stays on its ledger until the next one is ready.
func (f *fixture) fillLedgers(n, padding int) (ledgers [][]pulsar.MessageID) {
	f.Helper()
	p := f.producer(pulsar.ProducerOptions{})
	defer p.Close()
	for number := 0; len(ledgers) < n; number++ {
		if number > 100*n {
			f.Fatalf("%d messages made only %d ledgers", number, len(ledgers))
		}
		m := numbered(number)
		m.Properties = map[string]string{"padding": string(make([]byte, padding))}
		id := f.send(p, m)[0]
		if last := len(ledgers) - 1; last >= 0 && ledgers[last][0].LedgerID() == id.LedgerID() {
			ledgers[last] = append(ledgers[last], id)
		} else {
			ledgers = append(ledgers, []pulsar.MessageID{id})
		}
	}
	return ledgers
}

// awaitOldestLedger waits until trimming has reached the ledger of id.
func (f *fixture) awaitOldestLedger(id pulsar.MessageID) {
	f.Helper()
	harness.Eventually(f, func() error { return differs("oldest ledger", f.internalStats().Ledgers[0].LedgerID, id.LedgerID()) })
}

func TestLedgersRollOver(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		limit            harness.Option
		padding, entries int
	}{
		"by entries": {harness.Set("managedLedgerMaxEntriesPerLedger", "10"), 0, 10},
		"by size":    {harness.Set("managedLedgerMaxSizePerLedgerMbytes", "1"), 128 << 10, 7},
	} {
		t.Run(name, func(t *testing.T) {
			f := withRollover(t, test.limit)
			f.createSubscription(subscription)
			ledgers := f.fillLedgers(4, test.padding)
			listed := f.internalStats().Ledgers
			if len(listed) < len(ledgers) {
				t.Fatalf("the ledgers are %+v", listed)
			}
			for i, ids := range ledgers[:3] {
				if len(ids) < test.entries {
					t.Errorf("ledger %d ended after %d entries", i, len(ids))
				}
				equal(t, "ledger and entries", []int64{listed[i].LedgerID, listed[i].Entries}, []int64{ids[0].LedgerID(), int64(len(ids))})
			}
			total := len(slices.Concat(ledgers...))
			f.restart()
			f.awaitBacklog(int64(total))
			f.expect(f.subscribe(pulsar.ConsumerOptions{}), span(0, total)...)
		})
	}
}

func TestYoungLedgerDoesNotRollOver(t *testing.T) {
	f := onOwnServer(t, harness.Set("managedLedgerMaxEntriesPerLedger", "2"))
	p := f.producer(pulsar.ProducerOptions{})
	first := f.sendNumbers(p, 0)[0]
	for n := range 20 {
		equal(t, "ledger", f.sendNumbers(p, n)[0].LedgerID(), first.LedgerID())
	}
}

func TestTrimmingFollowsTheSlowestSubscription(t *testing.T) {
	f := withRollover(t, harness.Set("managedLedgerMaxEntriesPerLedger", "10"))
	fast, slow := f.subscribe(pulsar.ConsumerOptions{SubscriptionName: "fast"}), f.subscribe(pulsar.ConsumerOptions{})
	ledgers := f.fillLedgers(4, 0)
	total := len(slices.Concat(ledgers...))
	f.ack(fast, f.expect(fast, span(0, total)...)...)

	// One unacknowledged message keeps the second ledger and all after it.
	got, second := f.expect(slow, span(0, total)...), len(ledgers[0])
	f.ack(slow, slices.Concat(got[:second+5], got[second+6:])...)
	f.awaitOldestLedger(ledgers[1][0])
	f.read(f.reader(pulsar.EarliestMessageID(), false), span(second, total)...)

	f.restart()
	f.awaitOldestLedger(ledgers[1][0])
	slow = f.subscribe(pulsar.ConsumerOptions{})
	f.ack(slow, f.expectOnly(slow, second+5)...)
	harness.Eventually(t, func() error { return differs("more than one entry", f.internalStats().NumberOfEntries > 1, false) })

	if next := positionOf(f.publish(total)[0]); !positionOf(ledgers[3][0]).before(next) {
		t.Fatalf("id %v follows %v", next, ledgers[3][0])
	}
	f.expect(slow, total)
}

func TestRetentionKeepsAcknowledgedLedgers(t *testing.T) {
	f := withRollover(t, slices.Concat(harness.Set("managedLedgerMaxEntriesPerLedger", "10"),
		harness.Set("defaultRetentionTimeInMinutes", "-1"), harness.Set("defaultRetentionSizeInMB", "-1")))
	c := f.subscribe(pulsar.ConsumerOptions{})
	all := span(0, len(slices.Concat(f.fillLedgers(3, 0)...)))
	f.ack(c, f.expect(c, all...)...)
	f.restart()
	f.expectNothing(f.subscribe(pulsar.ConsumerOptions{}))
	f.read(f.reader(pulsar.EarliestMessageID(), false), all...)
}
