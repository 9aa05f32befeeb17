package cli

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"time"

	"geminga/internal/app/cli/amount"
	"geminga/internal/app/cli/termtext"
	"geminga/internal/base/name"
	"geminga/internal/front/view"
)

const positionHelp = "A POSITION is earliest, latest, an age such as 90m or 7d, a UTC date, a time in RFC 3339, or a message's id: " +
	"LEDGER:ENTRY, LEDGER:ENTRY:INDEX as peek shows it, or LEDGER:ENTRY:PARTITION:INDEX as produce and consume do."

const (
	earliest = "earliest"
	latest   = "latest"
)

// entryPosition is how Pulsar's JSON names an entry, or a message of its batch.
type entryPosition struct {
	Ledger     int64 `json:"ledgerId"`
	Entry      int64 `json:"entryId"`
	BatchIndex int   `json:"batchIndex"`
}

func (p entryPosition) String() string { return fmt.Sprintf("%d:%d", p.Ledger, p.Entry) }

// A logPosition is a place in a topic as people name it. One of end, time and id is set.
type logPosition struct {
	end  string
	time time.Time
	id   *entryPosition
	// partition is -1 unless the id names one.
	partition int
}

var idPattern = regexp.MustCompile(`^(\d{1,18}):(\d{1,18})(?::(-1|\d{1,9}))?(?::(-1|\d{1,9}))?$`)

func parseLogPosition(flag, text string) (logPosition, error) {
	if text == earliest || text == latest {
		return logPosition{end: text}, nil
	}
	if parts := idPattern.FindStringSubmatch(text); parts != nil {
		numbers := [4]int64{2: -1, 3: -1}
		for i, part := range parts[1:] {
			if part != "" {
				numbers[i], _ = strconv.ParseInt(part, 10, 64) // The pattern bounds it.
			}
		}
		if parts[4] == "" {
			numbers[2], numbers[3] = -1, numbers[2]
		}
		return logPosition{id: &entryPosition{numbers[0], numbers[1], int(numbers[3])}, partition: int(numbers[2])}, nil
	}
	if age, err := amount.Milliseconds.Parse(text); err == nil && text != "0" {
		return logPosition{time: time.UnixMilli(max(time.Now().UnixMilli()-age, 0))}, nil
	}
	for _, layout := range []string{time.RFC3339, time.DateOnly} {
		if moment, err := time.Parse(layout, text); err == nil {
			return logPosition{time: moment}, nil
		}
	}
	return logPosition{}, usageErrorf("%s %.60q is not earliest, latest, an age such as 90m, a time such as 2026-01-31T08:00:00Z, or an id such as 7:3", flag, text)
}

func (p logPosition) String() string {
	switch {
	case p.end != "":
		return "the " + p.end + " position"
	case p.id == nil:
		return p.time.UTC().Format(time.RFC3339Nano)
	}
	return "message " + p.messageID()
}

func (p logPosition) messageID() string {
	if p.id.BatchIndex < 0 {
		return p.id.String()
	}
	return fmt.Sprintf("%s:%d", p.id, p.id.BatchIndex)
}

// logsAt returns the logs that a position is about: all of a topic's, or the one that has an id.
func (a *action) logsAt(t name.Topic, p logPosition) ([]name.Topic, error) {
	logs, err := a.logsOf(t)
	if err != nil || p.id == nil {
		return logs, err
	}
	_, index := t.SplitPartition()
	switch whole := logs[0] != t; {
	case whole && p.partition >= 0 && p.partition < len(logs):
		return logs[p.partition : p.partition+1], nil
	case whole:
		return nil, usageErrorf("an id belongs to one partition; name that, such as %s", termtext.Printable(logs[0].String()))
	case index >= 0 && p.partition > 0 && p.partition != index: // A Go client that is given one partition numbers it 0.
		return nil, usageErrorf("the id is one of partition %d, not of partition %d", p.partition, index)
	case index > 0 && p.partition < 0 && p.id.BatchIndex == index:
		// Clients write LEDGER:ENTRY:PARTITION for a message that is not in a batch.
		return nil, usageErrorf("%d could be the partition or an index in a batch; write %s for the whole entry, or %s:%d:%d", index, p.id, p.id, index, index)
	}
	return logs, nil
}

// logsToMoveIn is logsAt for a cursor. The server takes any id and goes on from the
// next message, so one that is mistyped, or another partition's, could drop a whole backlog.
func (a *action) logsToMoveIn(t name.Topic, p logPosition) ([]name.Topic, error) {
	logs, err := a.logsAt(t, p)
	if err != nil || p.id == nil {
		return logs, err
	}
	var page view.Messages
	id := p.messageID()
	if err := a.get(fmt.Sprintf("%s/messages?from=%s&limit=1&decode=false", topicViewPath(logs[0]), id), &page); err != nil {
		return nil, err
	}
	// An entry's id names the first message of its batch, and a lone message has index 0.
	if !slices.ContainsFunc(page.Messages, func(m view.Message) bool { return m.ID == id || m.ID == id+":0" || m.ID+":0" == id }) {
		return nil, notFoundf("there is no message %s in %s; geminga topics peek shows the ids", id, logs[0])
	}
	return logs, nil
}
