package topic

import (
	"context"
	"errors"
	"time"

	"geminga/internal/base/entry"
	"geminga/internal/topics/cursor"
	"geminga/internal/topics/stream"
)

// These add to Stats what costs too much to work out on the loop.

// AckedRanges are the runs of entries that a subscription has acknowledged past its first gap.
type AckedRanges struct {
	Count int
	// Oldest are the first few.
	Oldest []AckedRange
}

// AckedRange is the entries after one id, through another.
type AckedRange struct{ After, Through entry.ID }

// AckedRanges describes the subscriptions that have gaps, and lists up to most ranges for each.
func (t *Topic) AckedRanges(most int) (map[string]AckedRanges, error) {
	var view *stream.View
	backlogs := map[string]cursor.Unacked{}
	err := t.call(func() error {
		end := t.stream.End()
		for _, sub := range t.subscriptions {
			if !t.stream.Volatile() && sub.cursor.Backlog(end) < end-sub.cursor.First() {
				backlogs[sub.Name] = sub.cursor.Unfinished(t.stream.First(), end)
			}
		}
		if len(backlogs) > 0 {
			view = t.stream.View()
		}
		return nil
	})
	all := map[string]AckedRanges{}
	for subName, backlog := range backlogs {
		var ranges AckedRanges
		for first, end := range backlog.Complement().Runs() {
			if ranges.Count++; ranges.Count <= most {
				after := view.ID(first)
				after.Entry--
				ranges.Oldest = append(ranges.Oldest, AckedRange{after, view.ID(end - 1)})
			}
		}
		all[subName] = ranges
	}
	return all, err
}

// BacklogStart returns the publish time of the first entry of a subscription's
// backlog, or zero if it has none.
func (t *Topic) BacklogStart(ctx context.Context, subName string) (time.Time, error) {
	stored, err := t.readChosen(ctx, func() (int64, error) {
		if sub := t.subscriptions[subName]; sub != nil {
			return sub.cursor.NextUnacked(t.stream.First()), nil
		}
		return 0, ErrNoMessage
	})
	if errors.Is(err, ErrNoMessage) || errors.Is(err, errVolatile) {
		return time.Time{}, nil
	}
	if err != nil {
		return time.Time{}, err
	}
	return time.UnixMilli(stored.Entry.PublishTime()), nil
}
