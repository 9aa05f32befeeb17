package agent

import (
	"errors"
	"reflect"
	"testing"
	"testing/synctest"
	"time"

	"geminga/internal/base/entry"
	"geminga/internal/base/wire/pulsarwire"
	"geminga/internal/front/admission"
)

func TestOnlyAClientThatHoardsMemoryIsEvicted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const size = 1 << 20
		pool, evicted := admission.NewCredit(size), make(chan error, 1)
		take := func(s *Share, n int64) Hold {
			held, err := s.Take(t.Context(), n)
			if err != nil {
				t.Error(err)
			}
			return held
		}
		unharmed := func(err error) { t.Errorf("the wrong client was evicted: %v", err) }
		hoarder, light, heavy := newShare(pool, size, func(err error) { evicted <- err }), newShare(pool, size, unharmed), newShare(pool, size, unharmed)
		hoard := take(hoarder, 2*size)
		time.Sleep(10 * admission.Grace)
		if len(evicted) > 0 {
			t.Fatal("a client was evicted while nobody wanted its memory")
		}

		start := time.Now()
		small := take(light, lightBytes)
		go small.Release()
		if take(light, 1); time.Since(start) > 0 {
			t.Error("small messages waited for another client")
		}
		go func() {
			if err := <-evicted; !errors.Is(err, admission.ErrUnresponsive) {
				t.Errorf("evicted with %v", err)
			}
			hoarder.Close()
			hoard.Release()
		}()
		if take(heavy, size/2); time.Since(start) > admission.Grace {
			t.Errorf("a large message waited for %s", time.Since(start))
		}
		light.Close()
		if heavy.Close(); pool.Taken() != 0 {
			t.Errorf("%d bytes are left taken", pool.Taken())
		}
	})
}

func TestLargeAcknowledgementsDoNotPileUpForASlowOwner(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := &conn{ctx: t.Context(), out: make(chan *frame, maxQueuedFrames)}
		go func() {
			for range 3 {
				n.send(t.Context(), ackCommand(1, ID{BatchSize: pulsarwire.MaxBatchMessages}.acks()))
			}
		}()
		if synctest.Wait(); len(n.out) != 1 {
			t.Errorf("%d are queued", len(n.out))
		}
	})
}

func TestIDsAreWrittenAsPulsarWritesThem(t *testing.T) {
	if got := (ID{ID: entry.ID{Ledger: 3, Entry: 1}, Partition: -1, BatchIndex: -1}).Base64(); got != "CAMQATAA" {
		t.Errorf("got %s", got)
	}
}

func FuzzParseID(f *testing.F) {
	for _, id := range []ID{
		{ID: entry.ID{Ledger: -1, Entry: -1}, Partition: -1, BatchIndex: -1},
		{ID: entry.ID{Ledger: 1 << 40, Entry: 7}, Partition: 2, BatchIndex: 64, BatchSize: 65},
		{ID: entry.ID{Ledger: 9, Entry: 0}, Partition: 0, BatchIndex: -1, EarlierChunks: []entry.ID{{Ledger: 8, Entry: 300}, {Ledger: 8, Entry: 302}}},
	} {
		if got, err := ParseID(id.Base64()); err != nil || !reflect.DeepEqual(got, id) {
			f.Errorf("%+v came back as %+v, %v", id, got, err)
		}
		f.Add(id.Base64())
	}
	f.Fuzz(func(t *testing.T, text string) {
		id, err := ParseID(text)
		if err != nil {
			return
		}
		if again, err := ParseID(id.Base64()); err != nil || !reflect.DeepEqual(again, id) {
			t.Errorf("%+v came back as %+v, %v", id, again, err)
		}
		if ref, err := (&Consumer{inlets: []*inlet{{partition: id.Partition}}}).RefOf(id); err == nil && len(ref.ID.acks()) != 1+len(id.EarlierChunks) {
			t.Errorf("%+v is acknowledged by %v", id, ref.ID.acks())
		}
	})
}
