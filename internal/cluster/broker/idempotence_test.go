package broker_test

import (
	"errors"
	"fmt"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"geminga/internal/base/entry/entrytest"
	"geminga/internal/base/wire/bookiewire"
	"geminga/internal/base/wire/kafkabatch"
	"geminga/internal/cluster/doctor"
	"geminga/internal/storage/ledger/ledgertest"
	"geminga/internal/topics/partition"
	"geminga/internal/topics/policy"
	"geminga/internal/topics/sequence"
	"geminga/internal/topics/topic"
)

// batchProducer is a Kafka producer whose batches have two records each.
type batchProducer struct {
	client
	*topic.Producer
	offsets []int64
	errs    []error
}

func (r *rig) batchProducer(idempotent bool) *batchProducer {
	r.t.Helper()
	p := &batchProducer{}
	var err error
	p.Producer, err = r.topic().AddProducer(r.t.Context(), topic.ProducerSpec{
		ClientInfo: topic.ClientInfo{Name: fmt.Sprintf("%p", p)}, Client: &p.client, Kafka: true, Idempotent: idempotent,
	})
	r.must(err)
	return p
}

func (p *batchProducer) Stored(offset, _ int64, err error) {
	p.locked(func() {
		if err != nil {
			p.errs = append(p.errs, err)
		} else {
			p.offsets = append(p.offsets, offset)
		}
	})
}

// send publishes the batches from first up to end, under a producer id that may be None.
func (p *batchProducer) send(id int64, first, end int) {
	var batches []*topic.Batch
	for n := first; n < end; n++ {
		e := entrytest.Kafka(kafkabatch.Uncompressed, kafkabatch.Record{}, kafkabatch.Record{})
		e.Kafka().SetProducer(id, 0, int32(2*n))
		batches = append(batches, &topic.Batch{Entry: e, Sender: p})
	}
	p.PublishBatches(batches)
}

// expectBatches takes the receipts, which must be for the batches at those places in the log.
func (r *rig) expectBatches(p *batchProducer, first, end int, errs ...error) {
	r.t.Helper()
	synctest.Wait()
	var want []int64
	for n := first; n < end; n++ {
		want = append(want, int64(2*n))
	}
	p.locked(func() {
		if !slices.Equal(p.offsets, want) || !slices.EqualFunc(p.errs, errs, errors.Is) {
			r.t.Fatalf("got %v and %v, want %v and %v", p.offsets, p.errs, want, errs)
		}
		p.offsets, p.errs = nil, nil
	})
}

func TestRepeatedBatchesKeepTheirOffsetsWhateverBefallsThePartition(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		r.startDeduplicating()
		r.resume("pulsar", -1) // Its marks must leave the batches alone, in a replay too.
		end := 0
		for _, befall := range []func(){
			r.restart,
			func() { r.must(r.Unload(t.Context(), r.name)) },
			func() { r.stop(); r.start() },
			func() { r.must(r.topic().Truncate(t.Context())); r.restart() },
			func() { _, err := r.topic().DeleteBelow(t.Context(), int64(2*end)); r.must(err); r.restart() },
			func() { time.Sleep(time.Hour); r.topic().Reclaim(); synctest.Wait(); r.restart() },
			func() {},
		} {
			p, from := r.batchProducer(true), max(0, end-5)
			p.send(1, from, end+7)
			r.expectBatches(p, from, end+7)
			end += 7
			p.send(1, end+1, end+2)
			r.expectBatches(p, 0, 0, sequence.ErrOutOfOrder)
			p.Detach()
			befall()
		}
	})
}

func TestSequencesGoToTheTrashWithTheirPartitionAndComeBack(t *testing.T) {
	runUndo(t, func(t *testing.T, r *undoRig) {
		r.start()
		r.createPartitioned(2, "s")
		expectKnown := func(want int) {
			t.Helper()
			known, err := r.topic().IdempotentProducers()
			report, checkErr := r.Doctor().Check(t.Context(), doctor.Options{})
			if err := errors.Join(err, checkErr); err != nil || len(known) != want || want > 0 && report.Damage > 0 {
				t.Fatalf("%d producers are known, want %d; doctor found %+v: %v", len(known), want, report.Findings, err)
			}
		}
		const producers = 300 // Too many to fold.
		p := r.batchProducer(true)
		for id := range int64(producers) {
			p.send(id, 0, 1)
		}
		r.expectBatches(p, 0, producers)
		expectKnown(producers)
		r.must(r.DeleteTopic(t.Context(), r.name, true))
		expectKnown(0)
		r.must(r.RestorePartition(t.Context(), r.onlyPart(), false))
		expectKnown(producers)
		r.expectEachLedgerListedOnce()
	})
}

func TestABatchWhoseWriteFailedIsStoredWhenItComesAgain(t *testing.T) {
	run(t, func(_ *testing.T, r *rig) {
		b := r.bookies.add(1)[0]
		r.start()
		p := r.batchProducer(true)
		p.send(1, 0, 3)
		r.expectBatches(p, 0, 3)

		b.failAdds(bookiewire.ErrUnavailable)
		p.send(1, 3, 5)
		p.send(1, 4, 5) // A repeat waits for its original, and fails with it.
		time.Sleep(time.Minute)
		r.expectBatches(p, 0, 0, topic.ErrInDoubt, topic.ErrInDoubt, topic.ErrInDoubt)
		b.failAdds(nil)
		time.Sleep(time.Minute)
		p = r.batchProducer(true)
		p.send(1, 2, 6)
		r.expectBatches(p, 2, 6)
		if bounds, err := r.topic().IndexBounds(); err != nil || bounds.End != 12 {
			r.t.Fatal(bounds, err)
		}
	})
}

func TestTheLogIsKeptUntilSequencesAreSaved(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		b := r.bookies.add(1)[0]
		r.start()
		p := r.batchProducer(true)
		time.Sleep(3 * time.Minute)
		state := r.listed(partition.StateLedgers)[0]
		b.Hold(ledgertest.Add)
		for n := range 25 {
			p.send(1, n, n+1)
			synctest.Wait()
			for _, call := range b.Held(ledgertest.Add) {
				if call.Ledger != state {
					call.Release()
				}
			}
			r.expectBatches(p, n, n+1)
		}
		kept := len(r.stats().Segments)
		if b.Release(ledgertest.Add); kept != 3 || len(r.stats().Segments) != 1 {
			t.Fatalf("%d segments are left before the save, and %d after", kept, len(r.stats().Segments))
		}
	})
}

func TestSequencesCostALoadLittleAndOnlyWhileThereAreAny(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		b := r.bookies.add(1)[0]
		r.policies.Rollover.MaxEntries, r.policies.Retention = 1<<30, policy.Retention{Age: -1, Bytes: -1}
		r.start()
		p := r.batchProducer(false)
		p.send(kafkabatch.None, 0, 1)
		if r.expectBatches(p, 0, 1); len(r.listed(partition.StateLedgers)) > 0 {
			t.Fatal("a producer with no id has opened a state ledger")
		}
		// A load that read an entry which is damaged here would fail.
		damageAllBut := func(last int) {
			r.restart()
			for _, id := range r.listed(partition.Segments) {
				for e := range len(b.Entries(id)) - last {
					b.Corrupt(id, int64(e))
				}
			}
		}
		const round, rounds = 999, 10
		p = r.batchProducer(true)
		for n := 1; n < round*rounds; n += round {
			p.send(1, n, n+round)
			r.expectBatches(p, n, n+round)
		}
		damageAllBut(4096)
		p = r.batchProducer(true)
		end := round*rounds + 1
		p.send(1, end-1, end)
		r.expectBatches(p, end-1, end)

		p.Detach()
		time.Sleep(sequence.Expiry + time.Hour)
		p = r.batchProducer(false)
		p.send(kafkabatch.None, 0, 5000)
		r.expectBatches(p, end, end+5000)
		if known, err := r.topic().IdempotentProducers(); err != nil || len(known)+len(r.listed(partition.StateLedgers)) > 0 {
			t.Fatalf("it still follows %v: %v", known, err)
		}
	})
}

func TestIdempotentProducersNeedNoMetadata(t *testing.T) {
	run(t, func(_ *testing.T, r *rig) {
		r.start()
		p := r.batchProducer(true)
		r.store.SetDown(true)
		for n := range 10 {
			p.send(1, max(0, n-1), n+1)
			r.expectBatches(p, max(0, n-1), n+1)
			time.Sleep(3 * time.Minute)
		}
	})
}
