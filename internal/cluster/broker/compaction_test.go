package broker_test

import (
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"geminga/internal/base/entry"
	"geminga/internal/base/entry/entrytest"
	"geminga/internal/base/meta/memstore"
	"geminga/internal/base/wire/pulsarwire/pulsarpb"
	"geminga/internal/storage/ledger"
	"geminga/internal/topics/compact"
	"geminga/internal/topics/partition"
	"geminga/internal/topics/policy"
	"geminga/internal/topics/topic"
)

// put publishes one message for each letter, which is its key.
func (p *producer) put(keys string) (receipts []message) {
	for _, key := range keys {
		p.sent++
		p.send(entrytest.New(fmt.Sprint(p.sent), &pulsarpb.MessageMetadata{PartitionKey: new(string(key)), PublishTime: new(uint64(time.Now().UnixMilli()))}))
		receipts = append(receipts, p.take()...)
	}
	return receipts
}

func (r *rig) compactionStatus() compact.Status {
	r.t.Helper()
	synctest.Wait()
	status, err := r.topic().CompactionStatus()
	r.must(err)
	return status
}

func (r *rig) compactNow() {
	r.t.Helper()
	r.must(r.topic().Compact())
	if status := r.compactionStatus(); status != (compact.Status{Ran: true}) {
		r.t.Fatalf("the compaction gave %+v", status)
	}
}

func (r *rig) readCompacted(subscription string, durable bool) *consumer {
	r.t.Helper()
	c, err := r.subscribeWith(topic.ConsumerSpec{
		Subscription: topic.SubscriptionSpec{Name: subscription, Durable: durable, Start: entry.Earliest, Compacted: true},
	})
	r.must(err)
	return c
}

func (r *rig) expectSurvivors(want []message) {
	r.t.Helper()
	c := r.readCompacted("check", false)
	defer c.Detach()
	r.expect(c, want)
}

// trimWholeLog waits until a producer's ledger has been closed, and all are gone.
func (r *rig) trimWholeLog(p *producer) {
	r.t.Helper()
	p.Detach()
	time.Sleep(15 * time.Minute)
	if segments := r.stats().Segments; len(segments) > 0 {
		r.t.Fatalf("the log still has %v", segments)
	}
}

// compactedAndTrimmed leaves nothing but the survivors, which it returns.
func (r *rig) compactedAndTrimmed() (survivors []message) {
	r.t.Helper()
	p := r.producer()
	for _, key := range "abc" {
		survivors = append(survivors, p.put(string([]rune{key, key, key, key, key, key}))[5])
		time.Sleep(time.Second)
	}
	r.compactNow()
	r.trimWholeLog(p)
	return survivors
}

func (r *rig) expectNoLeak(fake *fakeBookie, compacted int) {
	r.t.Helper()
	time.Sleep(5 * time.Minute)
	listed := slices.Concat(r.listed(partition.Segments), r.listed(partition.StateLedgers), r.listed(partition.Compacted))
	leaked := slices.DeleteFunc(fake.Ledgers(), func(id int64) bool { return slices.Contains(listed, id) })
	if records := r.keys("ledgers/"); len(leaked) > 0 || len(records) != len(listed) || len(r.listed(partition.Compacted)) != compacted {
		r.t.Fatalf("the bookie has %v, and the store %v; listed are %v, and as compacted %v", leaked, records, listed, r.listed(partition.Compacted))
	}
}

func TestCompactionIsSafeToInterruptAtEveryWrite(t *testing.T) {
	held := memstore.Fault{Delay: time.Second}
	for _, way := range []struct {
		name      string
		fault     memstore.Fault
		interrupt func(*rig)
	}{
		{"crash before", memstore.Fault{Drop: true}, (*rig).restart},
		{"crash after", memstore.Fault{LoseReply: true}, (*rig).restart},
		{"crash during", held, (*rig).restart},
		{"unload", held, func(r *rig) { r.topic().Close(r.t.Context()) }},
		{"lost reply", memstore.Fault{LoseReply: true}, func(*rig) {}},
		{"delete", held, func(r *rig) { r.must(r.DeleteTopic(r.t.Context(), r.name, true)) }},
	} {
		t.Run(way.name, func(t *testing.T) {
			nth := int32(1)
			for reached := true; reached; nth++ {
				run(t, func(t *testing.T, r *rig) {
					fake := r.bookies.add(1)[0]
					r.start()
					p := r.producer()
					old := p.put("aaaaaaaaaaab")[10:]
					r.compactNow()
					r.trimWholeLog(p)
					recent := r.producer().put("bcbcbcbcbcbc")

					var writes atomic.Int32
					r.store.SetFault(func(call memstore.Call) memstore.Fault {
						if call.Kind == memstore.Commit && writes.Add(1) == nth {
							return way.fault
						}
						return memstore.Fault{}
					})
					r.must(r.topic().Compact())
					synctest.Wait()
					reached = writes.Load() >= nth
					r.store.SetFault(nil)
					way.interrupt(r)
					if way.name == "delete" {
						r.expectNoLeak(fake, 0)
						return
					}
					reader := r.readCompacted("reader", false)
					want := slices.Concat(old[:1], recent[10:])
					if got := reader.take(); !slices.Equal(got, want) && !slices.Equal(got, slices.Concat(old, recent)) {
						t.Fatalf("after write %d, a reader got %v", nth, got)
					}
					reader.Detach()
					r.expectNoLeak(fake, 1)
					r.compactNow()
					r.expectSurvivors(want)
					r.expectNoLeak(fake, 1)
				})
			}
			if nth < 5 {
				t.Fatalf("a compaction made only %d writes", nth-2)
			}
		})
	}
}

func TestFailedCompactionChangesNothing(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		fake := r.bookies.add(1)[0]
		r.start()
		r.must(r.topic().CreateSubscription(t.Context(), "s", entry.Earliest, nil))
		sent := r.producer().put("abab")
		fake.failAdds(ledger.ErrFenced)
		r.must(r.topic().Compact())
		if status := r.compactionStatus(); status.Running || status.Err == nil {
			t.Fatalf("the compaction gave %+v", status)
		}
		fake.failAdds(nil)
		r.expectSurvivors(sent)
		r.expectNoLeak(fake, 0)

		fake.lag.Store(int64(time.Second))
		r.must(r.topic().Compact())
		if err := r.topic().Compact(); !errors.Is(err, compact.ErrRunning) {
			t.Fatalf("a second compaction gave %v", err)
		}
		time.Sleep(time.Minute)
		r.expectSurvivors(sent[2:])
	})
}

func TestDurableConsumerReadsSurvivorsOfTrimmedSegments(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		r.start()
		survivors := r.compactedAndTrimmed()
		c := r.readCompacted("s", true)
		r.expect(c, survivors)
		r.must(<-c.ack(true, survivors[1]))
		r.restart()
		later := r.producer().put("a")
		c = r.readCompacted("s", true)
		r.expect(c, []message{survivors[0], survivors[2], later[0]})
		r.must(<-c.ack(true, survivors[0], survivors[2], later[0]))
		if backlog := r.stats().Subscriptions[0].Backlog; backlog != 0 {
			t.Fatalf("the backlog is %d", backlog)
		}
		r.expect(r.subscribe("plain"), later)
	})
}

func TestSurvivorThatIsReplacedWhileAConsumerHasItLeavesTheBacklog(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		r.start()
		r.compactedAndTrimmed()
		c := r.readCompacted("s", true)
		r.producer().put("b")
		got := c.take()
		r.compactNow()
		r.must(<-c.ack(true, got...))
		if backlog := r.stats().Subscriptions[0].Backlog; len(got) != 4 || backlog != 0 {
			t.Fatalf("after %d messages the backlog is %d", len(got), backlog)
		}
	})
}

func TestCompactedReaderHoldsNoLogBelowTheHorizon(t *testing.T) {
	run(t, func(_ *testing.T, r *rig) {
		r.start()
		reader, p := r.readCompacted("reader", false), r.producer()
		sent := p.put("abababababab")
		r.expect(reader, sent)
		r.compactNow()
		r.trimWholeLog(p)
		reader.Redeliver(nil, topic.NoEpoch, func() {})
		r.expect(reader, sent[10:])
	})
}

func TestSeekingAmongSurvivors(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		r.start()
		began := time.Now()
		survivors := r.compactedAndTrimmed()
		byTime := func(after time.Duration) entry.ID {
			id, err := r.topic().FindTime(t.Context(), began.Add(after), true)
			r.must(err)
			return id
		}
		for range 2 {
			removed := entry.ID{Ledger: survivors[0].id.Ledger, Entry: survivors[0].id.Entry + 1}
			for _, seek := range []struct {
				to   entry.ID
				skip int
			}{
				{entry.Earliest, 0}, {survivors[2].id, 2}, {removed, 1}, {entry.Latest, 3},
				{byTime(-time.Hour), 0}, {byTime(time.Second), 1}, {byTime(time.Hour), 3},
			} {
				r.must(r.readCompacted("reader", false).Seek(t.Context(), topic.Ack{ID: seek.to}))
				c := r.readCompacted("reader", false)
				r.expect(c, survivors[seek.skip:])
				// Clients compare these two, to tell whether there is more to read.
				last, acked, err := c.Position(t.Context())
				more := acked.Ledger < last.ID.Ledger || acked.Ledger == last.ID.Ledger && acked.Entry < last.ID.Entry
				if err != nil || last.ID != survivors[2].id || more != (seek.skip < 3) {
					t.Fatalf("after a seek to %v, the last is %v and the cursor at %v: %v", seek.to, last.ID, acked, err)
				}
				c.Detach()
			}
			r.restart()
		}
	})
}

func TestThresholdStartsCompactionAndHoldsTheLogUntilThen(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		r.start()
		_, scope := r.scopes()
		r.must(r.SetPolicy(t.Context(), scope, policy.CompactionThreshold, &policy.Overrides{CompactionThresholdBytes: new(int64(2000))}))
		p := r.producer()
		first := p.put("abbbbbbbbbbbbbb")
		time.Sleep(time.Hour)
		r.expectSurvivors(first)
		var last []message
		for range 6 {
			last = p.put("bbbbb")[4:]
		}
		time.Sleep(3 * time.Minute)
		r.trimWholeLog(p)
		r.expectSurvivors(slices.Concat(first[:1], last))
	})
}

func TestStaleThresholdStartsNoCompaction(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		r.start()
		r.producer().put("aa")
		stale := r.policies
		stale.CompactionThreshold = 1
		r.topic().SetPolicies(new(stale))
		time.Sleep(10 * time.Minute)
		if status := r.compactionStatus(); status.Ran {
			t.Fatalf("the compaction gave %+v", status)
		}
	})
}

func TestDeletingTheCompactionSubscriptionDiscardsSurvivorsAndTheHold(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		fake := r.bookies.add(1)[0]
		r.start()
		survivors := r.compactedAndTrimmed()
		c, p := r.readCompacted("s", true), r.producer()
		later := p.put("d")
		r.expect(c, slices.Concat(survivors, later))
		r.must(r.topic().DeleteSubscription(t.Context(), "__compaction", false))
		c.Redeliver(nil, topic.NoEpoch, func() {})
		r.expect(c, later)
		r.restart()
		c = r.readCompacted("s", true)
		r.expect(c, later)
		r.must(<-c.ack(true, later...))
		r.trimWholeLog(p)
		r.expectNoLeak(fake, 0)
		if err := r.topic().DeleteSubscription(t.Context(), "__compaction", false); !errors.Is(err, topic.ErrSubscriptionNotFound) {
			t.Fatalf("deleting it again gave %v", err)
		}
	})
}
