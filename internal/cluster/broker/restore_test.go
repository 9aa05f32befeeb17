package broker_test

import (
	"testing"
	"testing/synctest"

	"geminga/internal/base/entry"
	"geminga/internal/base/meta"
	"geminga/internal/base/wire/bookiewire"
	"geminga/internal/storage/ledger"
	"geminga/internal/topics/partition"
	"geminga/internal/topics/policy"
	"geminga/internal/topics/topic"
)

// snapshot returns a way to crash, and to start on the partitions' and ledgers'
// records as they are now.
func (r *rig) snapshot() (restore func()) {
	synctest.Wait()
	var wipe, refill meta.Txn
	for _, prefix := range []string{"partitions/", "ledger"} {
		kvs, _, err := r.store.List(r.t.Context(), prefix)
		r.must(err)
		wipe.Then = append(wipe.Then, meta.DeletePrefix(prefix))
		for _, kv := range kvs {
			refill.Then = append(refill.Then, meta.Put(kv.Key, kv.Value))
		}
	}
	return func() {
		r.crash(nil)
		for _, txn := range []meta.Txn{wipe, refill} {
			_, err := r.store.Commit(r.t.Context(), txn)
			r.must(err)
		}
		r.start()
	}
}

func TestAcksBeyondTheLogStopTheLoadUnlessTheMetadataWasRestored(t *testing.T) {
	for what, prepare := range map[string]func(*rig){
		"no ledger":      func(*rig) {},
		"an open ledger": func(r *rig) { r.producer().publish(3) },
		"a closed ledger": func(r *rig) {
			r.producer().publish(3)
			r.stop()
			r.start()
		},
	} {
		t.Run(what, func(t *testing.T) {
			run(t, func(t *testing.T, r *rig) {
				r.policies.Retention = policy.Retention{Age: -1, Bytes: -1}
				r.bookies.add(1)
				r.start()
				prepare(r)
				c := r.subscribe("s")
				restore := r.snapshot()
				r.producer().publish(30)
				r.must(<-c.ack(true, c.take()...))
				restore()

				if _, err := r.Topic(t.Context(), topicName, false); err == nil || !hasAll(err.Error(), topicName.String(), "geminga meta restored") {
					t.Fatalf("the load gave %v", err)
				}
				r.must(ledger.AfterRestore(t.Context(), r.store))
				more := r.producer().publish(5)
				for range 2 {
					r.expect(r.subscribe("s"), more)
					r.restart()
				}
			})
		})
	}
}

func TestAcksDoNotSlideOntoTheLedgerAfterOneThatARestoreBroughtBackEmpty(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		fake := r.bookies.add(1)[0]
		r.start()
		c, p := r.subscribe("s"), r.producer()
		sent := p.publish(7) // The spare is listed by now.
		restore := r.snapshot()
		sent = append(sent, p.publish(12)...)
		r.must(<-c.ack(true, sent[:11]...))
		r.topic().Maintain()
		if synctest.Wait(); len(fake.Entries(sent[0].id.Ledger)) > 0 {
			t.Fatal("the first ledger was not trimmed")
		}
		restore()
		r.must(ledger.AfterRestore(t.Context(), r.store))
		r.expect(r.subscribe("s"), sent[10:])
	})
}

func TestAcksAreNotTrustedWhenTheEndOfTheirLedgerIsLost(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		r.policies.Retention = policy.Retention{Age: -1, Bytes: -1}
		fake := r.bookies.add(1)[0]
		r.start()
		c := r.subscribe("s")
		sent := r.producer().publish(5)
		r.must(<-c.ack(true, sent...))
		state := r.listed(partition.StateLedgers)[0]
		beforeSeek := fake.Entries(state)
		r.must(c.Seek(t.Context(), topic.Ack{ID: entry.Earliest}))
		r.restart()
		// The bookie knows that it has lost something, and not what.
		fake.Limbo(state)
		fake.Add(bookiewire.Add{Entries: beforeSeek, Recovery: true}, r.must)
		r.expectNoLoad(state)
		r.acceptLoss(state)
		r.expect(r.subscribe("s"), sent)
	})
}

func TestTopicsFollowAChangeOfTheDefaultQuorums(t *testing.T) {
	run(t, func(_ *testing.T, r *rig) {
		r.bookies.add(3)
		r.start()
		p := r.producer()
		r.expectCopies(p, 1)
		r.SetDefaultQuorums(ledger.Quorums{Ensemble: 3, Write: 3, Ack: 2})
		synctest.Wait()
		r.expectCopies(p, 3)
	})
}
