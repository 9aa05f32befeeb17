package topic

import (
	"context"
	"fmt"
	"time"

	"geminga/internal/base/entry"
	"geminga/internal/topics/sequence"
	"geminga/internal/topics/statelog"
	"geminga/internal/topics/statelog/statepb"
)

var sequencesKey = statelog.Key{Kind: statepb.Kind_KIND_SEQUENCES}

// sequencing is the topic's part in following Kafka's idempotent producers. The table
// is on from when one attaches until all have expired, and otherwise costs nothing.
type sequencing struct {
	*sequence.Table
	unsaved unsavedLog
	// discarded says that the load turned the table off, which is yet to be saved.
	discarded bool
}

func (t *Topic) loadSequences(saved statelog.Contents) (err error) {
	if t.sequences.Table, err = sequence.Load(saved.Of(sequencesKey).Chunks); err == nil && t.sequences.On() {
		t.state.Track(sequencesKey, t.sequences.Table)
	}
	return err
}

// replaySequences brings the saved table up to the end of the log.
func (t *Topic) replaySequences(ctx context.Context) error {
	s := &t.sequences
	if !s.On() {
		return nil
	}
	if s.Covered() > t.stream.End() {
		t.host.Log.Warn("idempotent producers are forgotten, since their state counts entries that are lost")
		s.Stop()
		s.discarded = true
		return nil
	}
	err := t.replay(ctx, s.Covered(), &s.unsaved, func(ordinal int64, e entry.Entry) {
		if b, idempotent := sequenceOf(e); idempotent {
			s.Replay(b, placeOf(e, ordinal))
		}
	})
	if err != nil {
		return fmt.Errorf("replay the log for idempotent producers: %w", err)
	}
	s.Confirm(t.stream.End())
	s.Expire(t.host.Wall(time.Now()))
	return nil
}

func placeOf(e entry.Entry, ordinal int64) sequence.Place {
	return sequence.Place{Ordinal: ordinal, Offset: e.Index(), Time: e.BrokerTime()}
}

// joinSequences is called for a producer that has just attached. A batch that was stored
// before a load knew to replay it would be stored again after a crash.
func (t *Topic) joinSequences(p *Producer) {
	if !p.spec.Idempotent || t.sequences.Dependable() {
		return
	}
	if !t.sequences.On() {
		t.sequences.Start(t.stream.End())
	}
	t.saveSequences()
	t.holdUntilSaved(p)
}

func (t *Topic) stepSequences() {
	if s := &t.sequences; s.discarded || s.On() && t.saveIsDue(s.unsaved) {
		t.saveSequences()
	}
}

func (t *Topic) maintainSequences(now time.Time) {
	s := &t.sequences
	if !s.On() || !t.serving() {
		return
	}
	if s.Expire(t.host.Wall(now)); s.Len() == 0 && !t.hasIdempotentProducer() {
		s.Stop()
	}
	if !s.On() || s.unsaved.from < t.stream.End() {
		t.saveSequences()
	}
}

func (t *Topic) hasIdempotentProducer() bool {
	for _, p := range t.producers {
		if p.spec.Idempotent {
			return true
		}
	}
	return false
}

func (t *Topic) saveSequences() {
	t.sequences.discarded = false
	t.saveReplayed(sequencesKey, t.sequences.Table, &t.sequences.unsaved)
}
