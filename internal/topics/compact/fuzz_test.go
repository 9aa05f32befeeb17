package compact

import (
	"bytes"
	"errors"
	"testing"

	"geminga/internal/base/entry"
	"geminga/internal/base/meta"
	"geminga/internal/base/wire/kafkabatch"
	pb "geminga/internal/base/wire/pulsarwire/pulsarpb"
	"geminga/internal/topics/compact/compactpb"
)

func sampleLog() *Log {
	log := &Log{horizon: 200}
	log.add(Survivor{Ordinal: 2, Entry: plain("a=1")}, entry.ID{Ledger: 7, Entry: 2})
	log.add(Survivor{Ordinal: 100, Entry: plain("b=1")}, entry.ID{Ledger: 9, Entry: 10})
	return log
}

// An index is refused, or else finds each of its survivors by that survivor's id.
func FuzzIndex(f *testing.F) {
	log := sampleLog()
	add := func(horizon int64) {
		encoded, err := log.encodeIndex()
		if err != nil {
			f.Fatal(err)
		}
		f.Add(encoded, horizon, log.Entries())
	}
	add(log.horizon)
	add(-1)
	log.sources[1].Ledger = 3
	add(log.horizon)
	f.Fuzz(func(t *testing.T, encoded []byte, horizon, survivors int64) {
		log, err := decodeIndex(encoded, &compactpb.Listing{Horizon: horizon, Survivors: survivors})
		if err != nil {
			if !errors.Is(err, meta.ErrBadRecord) {
				t.Fatal(err)
			}
			return
		}
		log.Last()
		ordinal := log.Next(0)
		for range min(log.Entries(), 100) {
			if found, exact := log.Find(log.ID(ordinal)); found != ordinal || !exact {
				t.Fatalf("survivor %d, below the horizon %d, is found at %d, %t", ordinal, horizon, found, exact)
			}
			ordinal = log.Next(ordinal + 1)
		}
	})
}

// A survivor is refused, or else is written as it was read, and can be sifted.
func FuzzSurvivor(f *testing.F) {
	f.Add(Survivor{Entry: plain("a=1")}.encode())
	f.Add(Survivor{Entry: records(kafkabatch.Snappy, "a=1", "b=", "a=3")}.encode())
	f.Add(Survivor{Entry: chunk("a", "u", 0, 2)}.encode())
	f.Add(Survivor{Entry: batch(pb.CompressionType_NONE, false, "a=1", "b=2", "a=3"), Left: []uint64{6}}.encode())
	f.Fuzz(func(t *testing.T, stored []byte) {
		s, err := decodeSurvivor(stored)
		if err != nil {
			if !errors.Is(err, entry.ErrUnreadable) {
				t.Fatal(err)
			}
			return
		}
		if !bytes.Equal(s.encode(), stored) {
			t.Fatalf("it comes back as %x", s.encode())
		}
		sieve := newSieve()
		sieve.recall(s)
		sieve.note(0, s.Entry)
		if _, _, err := sieve.sift(s); err != nil {
			t.Fatal(err)
		}
	})
}
