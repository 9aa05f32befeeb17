package sequence

import (
	"bytes"
	"errors"
	"math"
	"slices"
	"testing"

	"pgregory.net/rapid"
)

func batchOf(producer int64, epoch int16, first, records int32) Batch {
	return Batch{producer, epoch, first, add(first, records-1)}
}

// disk is the chunks of the last snapshot, and of the deltas since.
type disk [][]byte

func (d *disk) save(table *Table) {
	chunks, whole := table.Changes()
	if whole {
		*d = nil
	}
	*d = append(*d, chunks...)
	table.Saved()
}

func (d disk) load(t interface{ Fatal(...any) }) *Table {
	table, err := Load(d)
	if err != nil {
		t.Fatal(err)
	}
	return table
}

func started() *Table {
	table := New()
	table.Start(0)
	return table
}

// store confirms a batch at once. Its offset is ten times its ordinal.
func store(table *Table, b Batch, time int64) {
	table.Accept(b, Place{table.end, 10 * table.end, time})
	table.Confirm(table.end + 1)
}

func TestKafkasRules(t *testing.T) {
	const fresh = -1
	table := started()
	for i, step := range []struct {
		Batch
		original int64
		err      error
	}{
		{batchOf(1, 3, math.MaxInt32-3, 2), fresh, nil}, // A stranger starts where it likes.
		{batchOf(1, 3, math.MaxInt32-1, 2), fresh, nil},
		{batchOf(1, 3, 1, 1), fresh, ErrOutOfOrder},
		{batchOf(1, 3, 0, 5), fresh, nil},
		{batchOf(1, 3, math.MaxInt32-1, 2), 10, nil},
		{batchOf(1, 3, 0, 4), fresh, ErrOutOfOrder},
		{batchOf(1, 3, 5, 1), fresh, nil},
		{batchOf(1, 3, 6, 1), fresh, nil},
		{batchOf(1, 3, math.MaxInt32-3, 2), 0, nil},
		{batchOf(1, 3, 7, 1), fresh, nil},
		{batchOf(1, 3, math.MaxInt32-3, 2), fresh, ErrOutOfOrder}, // Five have followed it.
		{batchOf(1, 4, 8, 1), fresh, ErrOutOfOrder},
		{batchOf(1, 4, 0, 5), fresh, nil},
		{batchOf(1, 3, 7, 1), fresh, ErrOldEpoch},
		{batchOf(1, 4, 7, 1), fresh, ErrOutOfOrder},
		{batchOf(2, 0, math.MaxInt32, 3), fresh, nil}, // It wraps inside the batch.
		{batchOf(2, 0, 2, 1), fresh, nil},
	} {
		original, repeat, err := table.Check(step.Batch)
		if !repeat {
			original = fresh
		}
		if original != step.original || !errors.Is(err, step.err) {
			t.Fatalf("step %d: got %d, %v; want %+v", i, original, err, step)
		}
		if !repeat && err == nil {
			store(table, step.Batch, 0)
		}
	}
}

func TestFollowsAcrossTheWrap(t *testing.T) {
	before, after := batchOf(1, 0, math.MaxInt32-1, 2), batchOf(1, 0, 0, 1)
	if !after.Follows(before) || before.Follows(after) || after.Follows(after) || batchOf(1, 1, 0, 1).Follows(before) || batchOf(2, 0, 0, 1).Follows(before) {
		t.Fatal("the order is wrong")
	}
}

// expected judges a batch by the whole log, in which entry i has the offset 10 i.
func expected(log []Batch, b Batch) (original int64, repeat bool, _ error) {
	var recent []int
	for i, earlier := range slices.Backward(log) {
		if earlier.Producer == b.Producer && len(recent) < windowSize && (recent == nil || earlier.Epoch == log[recent[0]].Epoch) {
			recent = append(recent, i)
		}
	}
	if recent == nil {
		return 0, false, nil
	}
	switch last, at := log[recent[0]], slices.IndexFunc(recent, func(i int) bool { return log[i] == b }); {
	case at >= 0:
		return 10 * int64(recent[at]), true, nil
	case b.Epoch < last.Epoch:
		return 0, false, ErrOldEpoch
	case b.Epoch == last.Epoch && b.First == last.Last+1, b.Epoch > last.Epoch && b.First == 0:
		return 0, false, nil
	}
	return 0, false, ErrOutOfOrder
}

func TestVerdictsFollowFromTheLogThroughFailuresAndCrashes(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		table, confirmed := started(), 0
		var log []Batch
		var d disk
		var unwritten [][]byte // A save of changes that is under way.
		d.save(table)
		send := func(t *rapid.T) {
			b := batchOf(rapid.Int64Range(0, 2).Draw(t, "producer"), 0, 0, 2)
			for _, earlier := range log {
				if earlier.Producer == b.Producer {
					b = batchOf(b.Producer, earlier.Epoch, earlier.Last+1, 2)
				}
			}
			switch rapid.IntRange(0, 9).Draw(t, "kind") {
			case 6:
				b = batchOf(b.Producer, b.Epoch+1, rapid.Int32Range(0, 1).Draw(t, "first"), 2)
			case 7:
				b = batchOf(b.Producer, b.Epoch, b.First+2, 2)
			case 8, 9:
				b = rapid.SampledFrom(append(slices.Clone(log), b)).Draw(t, "repeat")
			}
			original, repeat, err := table.Check(b)
			if o, r, e := expected(log, b); original != o || repeat != r || !errors.Is(err, e) {
				t.Fatalf("%+v got %d, %t, %v; want %d, %t, %v", b, original, repeat, err, o, r, e)
			}
			if !repeat && err == nil {
				table.Accept(b, Place{Ordinal: int64(len(log)), Offset: 10 * int64(len(log))})
				log = append(log, b)
			}
		}
		t.Repeat(map[string]func(*rapid.T){
			"send": send, "send too": send, "send more": send,
			"confirm": func(t *rapid.T) {
				confirmed = rapid.IntRange(confirmed, len(log)).Draw(t, "end")
				table.Confirm(int64(confirmed))
			},
			"fail": func(*rapid.T) {
				table.Fail()
				log = log[:confirmed]
			},
			"start a save": func(*rapid.T) { unwritten, _ = table.Changes() }, // The last may have failed.
			"end a save": func(*rapid.T) {
				if unwritten != nil {
					d, unwritten = append(d, unwritten...), nil
					table.Saved()
				}
			},
			"crash": func(t *rapid.T) {
				trimmed := table.Covered()
				if rapid.Bool().Draw(t, "written") {
					d = append(d, unwritten...)
				}
				confirmed = rapid.IntRange(confirmed, len(log)).Draw(t, "recovered")
				table, log, unwritten = d.load(t), log[:confirmed], nil
				for i := max(trimmed, table.Covered()); i < int64(confirmed); i++ {
					table.Replay(log[i], Place{Ordinal: i, Offset: 10 * i})
				}
				table.Confirm(int64(confirmed))
			},
		})
	})
}

func TestASaveThatIsCutShortIsReplayedOver(t *testing.T) {
	table := started()
	var d disk
	d.save(table)
	var log []Batch
	for first := range int32(2) {
		for id := range int64(producersPerChunk + 1) {
			log = append(log, batchOf(id, 0, first, 1))
			store(table, log[len(log)-1], 0)
		}
	}
	chunks, _ := table.Changes()
	again := append(d, chunks[0]).load(t)
	for i, b := range log[again.Covered():] {
		again.Replay(b, Place{Ordinal: int64(i), Offset: 10 * int64(i)})
	}
	if again.Confirm(int64(len(log))); len(chunks) != 2 || !slices.EqualFunc(again.Snapshot(), table.Snapshot(), bytes.Equal) {
		t.Fatalf("the first of %d chunks and a replay give other windows", len(chunks))
	}
}

func TestTheLongestSilentAreForgottenAndNeverComeBackStale(t *testing.T) {
	table := started()
	table.limit = 3
	var d disk
	store(table, batchOf(0, 0, 0, 1), 0)
	d.save(table)
	store(table, batchOf(0, 0, 1, 1), 0)
	for id := range int64(3) {
		store(table, batchOf(id+1, 0, 0, 1), id)
	}
	if d.save(table); table.Knows(0) || d.load(t).Knows(0) || table.Len() != 3 {
		t.Fatalf("it keeps %v, and a load %v", table.Producers(), d.load(t).Producers())
	}
	table.Accept(batchOf(1, 0, 1, 1), Place{Ordinal: table.end})
	if table.Expire(Expiry.Milliseconds() + 1); !table.Knows(1) || table.Knows(2) || !table.Knows(3) {
		t.Fatalf("it keeps %v", table.Producers())
	}
}

func TestOnlyASaveAfterTheStartMakesItDependable(t *testing.T) {
	table := started()
	table.Changes()
	table.Stop()
	table.Start(7)
	if table.Saved(); table.Dependable() || table.Covered() != 7 {
		t.Fatal("an earlier save counts")
	}
	var d disk
	if d.save(table); !table.Dependable() || !d.load(t).Dependable() {
		t.Fatal("its own does not")
	}
	table.Stop()
	if d.save(table); d.load(t).On() {
		t.Fatal("it comes back on")
	}
}

func TestEssentialsAreTheLatestProducers(t *testing.T) {
	table := started()
	for id := range int64(1000) {
		store(table, batchOf(id, 0, 0, 1), 0)
	}
	if kept := disk(table.Essentials()).load(t); kept.Len() != essentialProducers || !kept.Knows(999) || !disk(started().Essentials()).load(t).On() {
		t.Fatalf("%d are kept", kept.Len())
	}
}

// Any snapshot and delta are refused, or else make a table that survives being saved again.
func FuzzLoad(f *testing.F) {
	table := started()
	var d disk
	for id := range int64(2) {
		store(table, batchOf(id, 1, 2, 3), 4)
		d.save(table)
	}
	f.Add(d[0], d[1])
	f.Add([]byte{0x0a, 0}, []byte{})
	f.Fuzz(func(t *testing.T, snapshot, delta []byte) {
		table, err := Load([][]byte{snapshot, delta})
		if err != nil {
			if !errors.Is(err, ErrUnreadable) {
				t.Fatal(err)
			}
			return
		}
		if again := disk(table.Snapshot()).load(t); again.On() != table.On() || again.Covered() != table.Covered() || !slices.Equal(again.Producers(), table.Producers()) {
			t.Fatalf("loaded %+v, and then %+v", table, again)
		}
	})
}
