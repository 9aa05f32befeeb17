package replay

import (
	"slices"

	"geminga/internal/base/name"
	"geminga/internal/front/agent"
)

// maxReasons bounds a result, since a reason may quote a property.
const maxReasons = 20

// Result is what a replay did, or in a dry run would do.
type Result struct {
	DryRun   bool  `json:"dryRun"`
	Replayed int64 `json:"replayed"`
	// Topics divides Replayed by destination.
	Topics map[string]int64 `json:"topics"`
	// Left counts the messages that stay in the subscription, for Reasons.
	Left    int64    `json:"left"`
	Reasons []Reason `json:"reasons"`
}

// A Reason is why some messages were not replayed.
type Reason struct {
	Text     string `json:"text"`
	Messages int64  `json:"messages"`
	FirstID  string `json:"firstId"`
}

func newResult(dryRun bool) Result {
	return Result{DryRun: dryRun, Topics: map[string]int64{}, Reasons: []Reason{}}
}

func (r *Result) count(destination name.Topic) {
	topic, _ := destination.SplitPartition()
	r.Replayed++
	r.Topics[topic.String()]++
}

func (r *Result) leave(text string, id agent.ID, messages int64) {
	find := func() int { return slices.IndexFunc(r.Reasons, func(known Reason) bool { return known.Text == text }) }
	if find() < 0 && len(r.Reasons) >= maxReasons {
		text = "other reasons"
	}
	if find() < 0 {
		r.Reasons = append(r.Reasons, Reason{Text: text, FirstID: id.Plain()})
	}
	r.Reasons[find()].Messages += messages
	r.Left += messages
}
