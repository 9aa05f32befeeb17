package statelog

import (
	"bytes"
	"errors"
	"reflect"
	"testing"

	"geminga/internal/base/meta"
	"geminga/internal/topics/statelog/statepb"
)

func replayed(t *testing.T, batches [][]byte) Saved {
	t.Helper()
	r := replay{saved: map[Key]Saved{}}
	for _, batch := range batches {
		if err := r.batch(meta.KV{Value: batch}); err != nil {
			t.Fatal(err)
		}
	}
	return r.saved[CursorKey(1)]
}

func TestASnapshotCountsOnlyWhenWhole(t *testing.T) {
	write := func(whole bool, chunks ...[]byte) [][]byte {
		return encodeBatches(appendSections(nil, CursorKey(1), chunks, whole), 0)
	}
	delta, large := []byte("delta"), bytes.Repeat([]byte("x"), batchBytes)
	snapshot := write(true, large, large)
	if len(snapshot) != 2 {
		t.Fatalf("two large chunks took %d entries", len(snapshot))
	}

	cutShort := append(write(false, delta), snapshot[0])
	if got, want := replayed(t, cutShort), (Saved{Chunks: [][]byte{delta}}); !reflect.DeepEqual(got, want) {
		t.Errorf("half a snapshot left %d chunks, whole %v", len(got.Chunks), got.Whole)
	}
	repeated := append(append(cutShort, snapshot...), write(false, delta)...)
	if got, want := replayed(t, repeated), (Saved{Chunks: [][]byte{large, large, delta}, Whole: true}); !reflect.DeepEqual(got, want) {
		t.Errorf("a whole snapshot and a delta left %d chunks, whole %v", len(got.Chunks), got.Whole)
	}
}

func TestStateOfAnUnknownKindIsRefused(t *testing.T) {
	r := replay{saved: map[Key]Saved{}}
	if err := r.batch(meta.KV{Value: encodeBatches([]*statepb.Section{{Kind: 99}}, 0)[0]}); !errors.Is(err, meta.ErrBadRecord) {
		t.Fatalf("got %v", err)
	}
}
