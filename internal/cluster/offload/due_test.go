package offload

import (
	"slices"
	"testing"
	"time"

	"geminga/internal/topics/policy"
	"geminga/internal/topics/stream"
	"geminga/internal/topics/topic"
)

func TestWhatIsDue(t *testing.T) {
	now := time.Now()
	segments := []stream.Segment{
		{Ledger: 1, Holder: 11, Entries: 5, Bytes: 100, LastTime: now.Add(-3 * time.Hour)},
		{Ledger: 2, Holder: 12},
		{Ledger: 3, Holder: 13, Entries: 5, Bytes: 100, LastTime: now.Add(-time.Hour)},
		{Ledger: 4, Holder: 14, Entries: 5, Bytes: 100, LastTime: now, Open: true},
	}
	for _, test := range []struct {
		bytes    int64
		age      time.Duration
		replayed int64
		want     []int64
	}{
		{-1, -1, 0, nil}, {0, -1, 0, []int64{11, 13}}, {199, -1, 0, []int64{11, 13}}, {200, -1, 0, []int64{11}}, {300, -1, 0, nil},
		{-1, 0, 0, []int64{11, 13}}, {300, 2 * time.Hour, 0, []int64{11}}, {0, 0, 5, []int64{11, 13}}, {0, 0, 6, []int64{11}},
	} {
		got := due(topic.Shelving{Segments: segments, Replayed: test.replayed}, policy.Offload{Bytes: test.bytes, Age: test.age}, now)
		if !slices.Equal(got, test.want) {
			t.Errorf("%+v: got %v", test, got)
		}
	}
	for limit, want := range map[int64][]int64{1: nil, 3: {11}, 99: {11, 13}} {
		if got, kept := before(segments, limit); !slices.Equal(got, want) || kept != min(limit, 4) {
			t.Errorf("before ledger %d: got %v, and %d kept", limit, got, kept)
		}
	}
}
