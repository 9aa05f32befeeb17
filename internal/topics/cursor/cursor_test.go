package cursor

import (
	"errors"
	"maps"
	"slices"
	"testing"

	"pgregory.net/rapid"
)

const modelSize = 40

// model holds each entry's unacknowledged messages, as one word.
type model map[int64]uint64

const whole = ^uint64(0)

func newModel(first int64) model {
	m := model{}
	for ordinal := first; ordinal <= modelSize; ordinal++ {
		m[ordinal] = whole
	}
	return m
}

func (m model) check(t *rapid.T, c *Cursor) {
	if want := slices.Min(slices.Collect(maps.Keys(m))); c.First() != want {
		t.Fatalf("First = %d, want %d", c.First(), want)
	}
	if got := c.Backlog(modelSize + 1); got != int64(len(m)) {
		t.Fatalf("Backlog = %d, want %d", got, len(m))
	}
	for ordinal := range int64(modelSize) {
		set, unacked := m[ordinal]
		var want []uint64
		if unacked && set != whole {
			want = []uint64{set}
		}
		if c.Acked(ordinal) == unacked || !slices.Equal(c.Unacked(ordinal), want) {
			t.Fatalf("entry %d: acked %v with set %v, want %v with %v", ordinal, c.Acked(ordinal), c.Unacked(ordinal), !unacked, want)
		}
	}
	if c.partialWords != len(c.partial) {
		t.Fatalf("%d words are counted for %d sets", c.partialWords, len(c.partial))
	}
}

func TestCursorAndItsSavedFormMatchAModel(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		const start = 3
		ordinals := rapid.Int64Range(0, modelSize-1)
		c, m := New(start), newModel(start)
		var chunks [][]byte
		isWhole, saved := false, maps.Clone(m)
		t.Repeat(map[string]func(*rapid.T){
			"ack": func(t *rapid.T) {
				ordinal := ordinals.Draw(t, "ordinal")
				c.Ack(ordinal)
				delete(m, ordinal)
			},
			"ack below": func(t *rapid.T) {
				end := ordinals.Draw(t, "end")
				c.AckBelow(end)
				maps.DeleteFunc(m, func(ordinal int64, _ uint64) bool { return ordinal < end })
			},
			"ack part": func(t *rapid.T) {
				ordinal, set := ordinals.Draw(t, "ordinal"), rapid.Uint64Range(0, 15).Draw(t, "set")
				if err := c.AckPart(ordinal, []uint64{set, 0}); err != nil {
					t.Fatal(err)
				}
				if m[ordinal] &= set; m[ordinal] == 0 {
					delete(m, ordinal)
				}
			},
			"reset": func(t *rapid.T) {
				first := ordinals.Draw(t, "first")
				c.Reset(first)
				m = newModel(first)
			},
			"save": func(t *rapid.T) {
				more, snapshot := c.Changes()
				if rapid.Bool().Draw(t, "snapshot") {
					more, snapshot = c.Snapshot(), true
				}
				if snapshot {
					chunks, isWhole = nil, true
				}
				chunks, saved = append(chunks, more...), maps.Clone(m)
				c.Saved()
			},
			"": func(t *rapid.T) {
				m.check(t, c)
				loaded, err := Load(start, chunks, isWhole)
				if err != nil {
					t.Fatal(err)
				}
				saved.check(t, loaded)
				if want := min(c.First(), loaded.First()); c.Hold() != want {
					t.Fatalf("Hold = %d, want %d", c.Hold(), want)
				}
			},
		})
	})
}

func TestMillionsOfGapsAreSavedInSmallChunks(t *testing.T) {
	const entries = 3 * chunkSpan
	c := New(0)
	for ordinal := int64(1); ordinal < entries; ordinal += 6 {
		c.Ack(ordinal)
	}
	chunks, isWhole := c.Changes()
	if len(chunks) != 3 || !isWhole {
		t.Fatalf("got %d chunks, whole %v; want a snapshot in 3", len(chunks), isWhole)
	}
	for _, chunk := range chunks {
		if len(chunk) > 300<<10 {
			t.Errorf("a chunk has %d bytes", len(chunk))
		}
	}
	loaded, err := Load(0, chunks, isWhole)
	if err != nil || !loaded.acked.Equals(&c.acked) {
		t.Fatalf("loaded a different cursor, or %v", err)
	}
}

func TestHoldWaitsForTheSave(t *testing.T) {
	c := New(0)
	c.AckBelow(10)
	c.Changes()
	c.AckBelow(20)
	if c.Hold() != 0 {
		t.Fatalf("Hold = %d before any save is durable", c.Hold())
	}
	if c.Saved(); c.Hold() != 10 {
		t.Fatalf("Hold = %d, want what the save held", c.Hold())
	}
}

func TestPartialAcksAreBounded(t *testing.T) {
	c, set := New(0), slices.Repeat([]uint64{1}, maxPartialWords/2)
	for ordinal := range int64(2) {
		if err := c.AckPart(ordinal, set); err != nil {
			t.Fatal(err)
		}
	}
	if err := c.AckPart(2, []uint64{1}); !errors.Is(err, ErrTooManyPartialAcks) {
		t.Fatalf("got %v past the bound", err)
	}
	c.Ack(1)
	if err := c.AckPart(2, []uint64{1}); err != nil {
		t.Fatalf("got %v after making room", err)
	}
}

func TestUnreadableChunkIsAnError(t *testing.T) {
	if _, err := Load(0, [][]byte{{0x12, 0x02, 0xff, 0xff}}, true); err == nil {
		t.Fatal("a cut-off bitmap loaded")
	}
}
