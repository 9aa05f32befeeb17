package cli

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"geminga/internal/base/name"
	"geminga/internal/topics/dispatch"
)

// topicStats is the part of Pulsar's statistics that tables show.
type topicStats struct {
	MsgRateIn, MsgThroughputIn, MsgRateOut, MsgThroughputOut             float64
	StorageSize, OffloadedStorageSize, BacklogSize, LastPublishTimeStamp int64

	Metadata   struct{ Partitions int }
	Publishers []struct {
		ProducerName, Address, ClientVersion string
		MsgRateIn                            float64
	}
	Subscriptions map[string]subscriptionStats
}

type subscriptionStats struct {
	Type                                                                         string
	MsgBacklog, BacklogMessages, UnackedMessages, OldestBacklogMessageAgeSeconds int64
	MsgRateOut                                                                   float64

	Consumers []struct {
		ConsumerName, Address             string
		AvailablePermits, UnackedMessages int64
		MsgRateOut                        float64
	}
	StallReasons []stallReason
}

type stallReason struct {
	Reason           dispatch.Reason
	Consumer, Detail string
	Until            int64
}

// statsQuery asks for what is costly: the age of each backlog, and each partition's figures.
type statsQuery struct{ ages, perPartition bool }

// topicStats gives the sum for a partitioned topic.
func (a *action) topicStats(t name.Topic, q statsQuery) (stats topicStats, whole json.RawMessage, _ error) {
	path, err := a.choosePath(t, "/stats?", fmt.Sprintf("/partitioned-stats?perPartition=%t&", q.perPartition))
	if err == nil {
		whole, err = a.getBoth(fmt.Sprintf("%sgetEarliestTimeInBacklog=%t", path, q.ages), &stats)
	}
	// An age takes a read, which fails just when the reason for a stall is most wanted.
	if q.ages && httpStatus(err) >= http.StatusInternalServerError {
		return a.topicStats(t, statsQuery{perPartition: q.perPartition})
	}
	return stats, whole, err
}

func newTopicStatsCommand() *cobra.Command {
	var each bool
	cmd := newAction(&cobra.Command{
		Use: "stats TOPIC", Aliases: []string{"partitioned-stats"}, Short: "Show a topic's traffic, size, producers, subscriptions and consumers",
		Long:    "Show a topic's traffic, size, producers, subscriptions and consumers. With --json, these are Pulsar's statistics.",
		Example: examples("geminga topics stats orders", "geminga topics stats clicks --json --per-partition"),
	}, onTopic(func(a *action, t name.Topic) error {
		if each && !a.asJSON {
			return usageErrorf("--per-partition needs --json; geminga topics describe has a table of partitions")
		}
		stats, whole, err := a.topicStats(t, statsQuery{ages: true, perPartition: each})
		if err != nil {
			return err
		}
		producers := table{{"PRODUCER", "ADDRESS", "MSG/S", "CLIENT"}}
		for _, p := range stats.Publishers {
			producers = append(producers, []string{p.ProducerName, p.Address, rateCell(p.MsgRateIn), p.ClientVersion})
		}
		return a.show(whole, table{
			{"Topic", t.String()},
			{"Partitions", partitionsCell(stats.Metadata.Partitions)},
			{"In", rateCell(stats.MsgRateIn) + " msg/s, " + byteSize(stats.MsgThroughputIn) + "/s"},
			{"Out", rateCell(stats.MsgRateOut) + " msg/s, " + byteSize(stats.MsgThroughputOut) + "/s"},
			{"Stored", byteSize(stats.StorageSize)},
			{"Offloaded", byteSize(stats.OffloadedStorageSize)},
			{"Backlog", byteSize(stats.BacklogSize)},
			{"Last publish", timeCell(stats.LastPublishTimeStamp)},
		}, producers, stats.subscriptionsTable(), stats.consumersTable())
	}))
	cmd.Flags().BoolVar(&each, "per-partition", false, "with --json, add each partition's statistics to their sum")
	return cmd
}

func (s topicStats) subscriptionNames() []string { return slices.Sorted(maps.Keys(s.Subscriptions)) }

func (s topicStats) subscriptionsTable() table {
	rows := table{{"SUBSCRIPTION", "TYPE", "BACKLOG", "OLDEST", "UNACKED", "CONSUMERS", "MSG/S", "WAITING BECAUSE"}}
	for _, subName := range s.subscriptionNames() {
		sub, oldest := s.Subscriptions[subName], ""
		if sub.OldestBacklogMessageAgeSeconds >= 0 {
			oldest = roughly(sub.OldestBacklogMessageAgeSeconds)
		}
		rows = append(rows, []string{
			subName, sub.Type, cmp.Or(knownCell(sub.BacklogMessages), numberCell(sub.MsgBacklog)+"+"), oldest, numberCell(sub.UnackedMessages),
			numberCell(len(sub.Consumers)), rateCell(sub.MsgRateOut), describeStalls(sub.StallReasons),
		})
	}
	return rows
}

func (s topicStats) consumersTable() table {
	rows := table{{"CONSUMER", "SUBSCRIPTION", "ADDRESS", "MSG/S", "UNACKED", "PERMITS"}}
	for _, subName := range s.subscriptionNames() {
		for _, c := range s.Subscriptions[subName].Consumers {
			rows = append(rows, []string{c.ConsumerName, subName, c.Address, rateCell(c.MsgRateOut), numberCell(c.UnackedMessages), numberCell(c.AvailablePermits)})
		}
	}
	return rows
}

// stallPhrases may name the consumer, the time and the detail of a reason.
var stallPhrases = map[dispatch.Reason]string{
	dispatch.NoConsumer:        "no consumer is attached",
	dispatch.NoPermits:         "the queue of CONSUMER is full",
	dispatch.ConsumerLimit:     "CONSUMER has too many unacknowledged messages",
	dispatch.SubscriptionLimit: "its consumers have too many unacknowledged messages",
	dispatch.ConnectionFull:    "CONSUMER is not reading its connection",
	dispatch.RateLimited:       "a rate limit holds it back",
	dispatch.KeyHeld:           "CONSUMER has not acknowledged the messages of a key that moved",
	dispatch.KeysUncovered:     "no sticky range takes some keys",
	dispatch.Delayed:           "no message is due before UNTIL",
	dispatch.TooManyDelayed:    "too many messages are delayed",
	dispatch.FailoverSettling:  "CONSUMER becomes active at UNTIL",
	dispatch.Unreadable:        "an entry cannot be read: DETAIL",
	dispatch.AwaitingAcks:      "CONSUMER has not acknowledged what it got",
}

// describeStalls names one consumer for each reason, and counts the others.
func describeStalls(stalls []stallReason) string {
	var phrases []string
	others := map[dispatch.Reason]int{}
	for _, s := range stalls {
		others[s.Reason]++
	}
	for _, s := range stalls {
		n, first := others[s.Reason]
		if !first {
			continue
		}
		delete(others, s.Reason)
		phrase := strings.NewReplacer("CONSUMER", cmp.Or(s.Consumer, "a consumer"), "UNTIL", timeCell(s.Until), "DETAIL", s.Detail).
			Replace(cmp.Or(stallPhrases[s.Reason], string(s.Reason)))
		if n > 1 {
			phrase += fmt.Sprintf(" (and %d more)", n-1)
		}
		phrases = append(phrases, phrase)
	}
	return strings.Join(phrases, "; ")
}
