package topic

import (
	"context"
	"fmt"
	"slices"
	"time"

	"geminga/internal/base/entry"
	"geminga/internal/topics/dedup"
	"geminga/internal/topics/statelog"
	"geminga/internal/topics/statelog/statepb"
)

var marksKey = statelog.Key{Kind: statepb.Kind_KIND_DEDUP}

// deduplication is the topic's part in keeping the marks of its producers.
type deduplication struct {
	// marks are turned on by the first producer, so an unused partition saves none.
	marks        *dedup.Table
	unsavedMarks unsavedLog
	// switching counts the times that marks were turned on or off, until that is saved.
	switching int
	// saveTimer is set while marks are unsaved, if a policy limits how long that may be.
	saveTimer *time.Timer
}

// loadMarks loads both tables that follow from the log.
func (t *Topic) loadMarks(saved statelog.Contents) (err error) {
	if t.marks, err = dedup.Load(saved.Of(marksKey).Chunks, time.Now()); err != nil {
		return err
	}
	if t.marks.On() {
		t.state.Track(marksKey, t.marks)
	}
	return t.loadSequences(saved)
}

// replayMarks brings the saved marks up to the end of the log. If it discards
// them instead, the next producer to attach has that saved.
func (t *Topic) replayMarks(ctx context.Context) error {
	switch {
	case !t.marks.On():
		return nil
	case !t.host.Policies.Dedup.Enabled:
		t.marks.Stop()
		return nil
	case t.marks.Covered() > t.stream.End():
		t.host.Log.Warn("deduplication starts afresh, since its marks count entries that are lost")
		t.marks.Stop()
		return nil
	}
	now := time.Now()
	err := t.replay(ctx, t.marks.Covered(), &t.unsavedMarks, func(_ int64, e entry.Entry) { t.marks.Replay(e, now) })
	if err != nil {
		return fmt.Errorf("replay the log for deduplication, which may be turned off to do without: %w", err)
	}
	t.marks.Confirm(t.stream.End())
	return nil
}

// followDedupPolicy turns the marks on or off, also for attached producers.
func (t *Topic) followDedupPolicy() {
	switch enabled := t.host.Policies.Dedup.Enabled; {
	case enabled && !t.marks.On() && len(t.producers) > 0:
		t.marks.Start(t.stream.End())
		for i, e := range t.stream.Unconfirmed() {
			t.marks.Adopt(e, t.stream.End()+int64(i), time.Now())
		}
	case !enabled && t.marks.On():
		t.marks.Stop()
	default:
		return
	}
	for _, p := range t.producers {
		if p.marks = nil; t.marks.On() && !p.spec.Kafka {
			p.marks = t.marks.Join(p.spec.Name)
		}
	}
	t.saveMarks()
	t.switching++
	t.state.Sync(func(error) { t.switching-- })
	for _, p := range slices.Clone(t.arriving) {
		t.holdUntilSaved(p)
	}
}

// joinMarks is called for a producer that has just attached.
func (t *Topic) joinMarks(p *Producer) {
	if p.spec.Kafka {
		return
	}
	if t.marks.On() {
		p.marks = t.marks.Join(p.spec.Name)
	}
	t.followDedupPolicy()
	if p.saves == 0 && !t.marks.Dependable(p.spec.Name) {
		t.saveMarks()
		t.holdUntilSaved(p)
	}
}

// holdUntilSaved keeps an arriving producer from its answer until the state log has every change.
func (t *Topic) holdUntilSaved(p *Producer) {
	p.saves++
	t.state.Sync(func(err error) {
		if p.saves--; err != nil {
			t.answer(p, fmt.Errorf("save what deduplicates the producers of %s: %w", t.name, err))
		}
	})
}

func (t *Topic) leaveMarks(p *Producer, now time.Time) {
	if p.marks != nil {
		t.marks.Leave(p.marks, now)
		p.marks = nil
		t.forgetNames(now)
	}
}

func (t *Topic) forgetNames(now time.Time) bool {
	rules := t.host.Policies.Dedup
	return t.serving() && t.marks.Forget(rules.MaxProducers, rules.Forget, now)
}

// stepMarks starts a save if a replay would be long, or trimming would wait for one.
func (t *Topic) stepMarks() {
	if !t.marks.On() {
		return
	}
	if t.saveIsDue(t.unsavedMarks) {
		t.saveMarks()
	}
	if interval := t.host.Policies.Dedup.SnapshotInterval; interval > 0 && t.saveTimer == nil && t.unsavedMarks.from < t.stream.End() {
		t.saveTimer = time.AfterFunc(interval, func() {
			t.host.Loop.Run(func() {
				t.stopSaveTimer()
				t.maintainMarks(time.Now())
			})
		})
	}
}

func (t *Topic) stopSaveTimer() {
	if t.saveTimer != nil {
		t.saveTimer.Stop()
		t.saveTimer = nil
	}
}

// maintainMarks saves whatever a load would have to replay.
func (t *Topic) maintainMarks(now time.Time) {
	t.maintainSequences(now)
	if t.marks.On() && (t.forgetNames(now) || t.unsavedMarks.from < t.stream.End()) {
		t.saveMarks()
	}
}

func (t *Topic) saveMarks() {
	t.stopSaveTimer()
	t.saveReplayed(marksKey, t.marks, &t.unsavedMarks)
}
