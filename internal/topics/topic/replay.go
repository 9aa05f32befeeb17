package topic

import (
	"context"

	"geminga/internal/base/entry"
	"geminga/internal/topics/statelog"
)

// Two tables follow from the log: Pulsar's deduplication marks, and the sequences of
// Kafka's idempotent producers. Each is saved now and then with the position that it
// covers, and a load replays the log from there.

// A save starts once this much has been confirmed since the last, which bounds
// what a load replays.
const (
	replayEntries = 4096
	replayBytes   = 8 << 20
)

// unsavedLog is the part of the log that no save of a table has been asked to cover.
type unsavedLog struct{ from, bytes int64 }

// replay visits what is left of the log from covered on.
func (t *Topic) replay(ctx context.Context, covered int64, unsaved *unsavedLog, visit func(ordinal int64, e entry.Entry)) error {
	view := t.stream.View()
	*unsaved = unsavedLog{from: covered}
	return view.Scan(ctx, max(covered, view.First()), view.End(), func(ordinal int64, e entry.Entry) error {
		visit(ordinal, e)
		unsaved.bytes += int64(len(e))
		return nil
	})
}

// saveIsDue reports whether a replay would be long, or trimming would wait for a save.
func (t *Topic) saveIsDue(unsaved unsavedLog) bool {
	oldest, closed := t.stream.Oldest()
	return t.stream.End()-unsaved.from >= replayEntries || unsaved.bytes >= replayBytes || closed && unsaved.from < oldest
}

// saveReplayed leaves a closing topic's state log alone. The next load replays the rest.
func (t *Topic) saveReplayed(key statelog.Key, table statelog.State, unsaved *unsavedLog) {
	if t.serving() {
		*unsaved = unsavedLog{from: t.stream.End()}
		t.state.Track(key, table)
		t.state.Changed(key)
		t.state.Flush()
	}
}

// replays reports whether either table is on.
func (t *Topic) replays() bool { return t.marks.On() || t.sequences.On() }

// replayHold lowers a hold on trimming to the first entry that a load would replay.
func (t *Topic) replayHold(hold int64) int64 {
	if t.marks.On() {
		hold = min(hold, t.marks.Covered())
	}
	if t.sequences.On() {
		hold = min(hold, t.sequences.Covered())
	}
	return hold
}
