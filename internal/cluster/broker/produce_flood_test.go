package broker_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"geminga/internal/base/meta/memstore"
	"geminga/internal/front/admission"
)

// largeFrameRecords make a request too large for a connection's buffer.
const largeFrameRecords = 10_000

func TestALargeProduceOutlastsASlowAttachInAFlood(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		r.bookies.add(1)
		r.start()
		w, done := r.produceWire(0)
		defer done()
		r.topic()
		began := time.Now()
		r.store.SetFault(func(c memstore.Call) (fault memstore.Fault) {
			if c.Writes("") {
				fault.Delay = admission.Grace + time.Second - time.Since(began)
			}
			return fault
		})
		defer time.Sleep(2 * admission.Grace) // A call that is held must end inside the bubble.
		w.send(w.request(time.Minute, 1, largeFrameRecords))
		if synctest.Wait(); w.limits.BufferedBytes() == 0 {
			t.Error("the frame is not counted")
		}

		// The flood takes all the credit that it can, and wants more.
		arriving := w.limits.Arriving
		flooded := arriving.TryTake(arriving.Size())
		if !flooded {
			t.Error("the wait for a ledger holds up other large frames")
		}
		flood, stop := context.WithCancel(t.Context())
		defer stop()
		go func() { _ = arriving.Take(flood, arriving.Size()) }()
		if w.expect(0, nil); time.Since(began) <= admission.Grace {
			t.Fatalf("the attach took only %s", time.Since(began))
		}
		stop()
		if synctest.Wait(); flooded {
			arriving.Release(arriving.Size())
		}
		if left := w.limits.BufferedBytes(); left != 0 {
			t.Errorf("%d bytes of credit are lost", left)
		}
	})
}

func TestAKafkaProducerThatReadsNoRepliesHoldsNoCredit(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		r.bookies.add(1)
		r.start()
		w, done := r.produceWire(0)
		defer done()
		const mayBeOwed = 1024
		for range mayBeOwed {
			w.send(w.request(time.Minute, 1, 1))
		}
		large, written := w.request(time.Minute, 1, largeFrameRecords), make(chan error, 1)
		go func() {
			_, err := w.Write(large)
			written <- err
		}()
		time.Sleep(admission.Grace)
		if synctest.Wait(); w.limits.BufferedBytes() != 0 {
			t.Errorf("it holds %d bytes", w.limits.BufferedBytes())
		}
		for offset := range int64(mayBeOwed + 1) {
			w.expect(offset, nil)
		}
		r.must(<-written)
	})
}

func TestALargeProduceBehindUnreadRepliesGivesWayToOthers(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		r.bookies.add(1)
		r.start()
		const partitions, mayBeUnanswered = 16, 1 << 14
		w, done := r.produceWire(partitions)
		defer done()
		for range mayBeUnanswered / (1 + partitions) {
			w.send(w.request(time.Minute, partitions, 1))
		}
		w.send(w.request(time.Minute, partitions, largeFrameRecords/10))
		time.Sleep(time.Minute)
		outsized := w.limits.Outsized
		if synctest.Wait(); outsized.Taken() == 0 {
			t.Fatal("it is not waiting, though nobody wants its memory")
		}
		ctx, cancel := context.WithTimeout(t.Context(), 2*admission.Grace)
		defer cancel()
		if outsized.Take(ctx, outsized.Size()) != nil {
			t.Fatal("a client that reads no replies holds up the frames of others")
		}
	})
}

func TestASmallProducePassesAFullPublishBuffer(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		r.bookies.add(1)
		r.start()
		w, done := r.produceWire(0)
		defer done()
		storing := w.limits.Storing
		r.must(storing.Take(t.Context(), storing.Size()))
		w.send(w.request(time.Second, 1, 1))
		w.expect(0, nil)
		if synctest.Wait(); w.limits.BufferedBytes() != storing.Size() || storing.Taken() != storing.Size() {
			t.Errorf("%d bytes are taken, %d of them outside the reserve; want %d", w.limits.BufferedBytes(), storing.Taken(), storing.Size())
		}
	})
}
