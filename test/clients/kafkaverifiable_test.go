//go:build clients

package clients

import (
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"time"

	"geminga/test/harness"
)

// verifiableEvent is a line of the output of Kafka's verifiable producer or consumer.
type verifiableEvent struct {
	Name, Value string
	verifiablePosition
	Partitions []struct{ Partition int }
}

type verifiablePosition struct {
	Partition int
	Offset    int64
}

// verifiableEvents leaves out what is not JSON, such as a line that is still being written.
func verifiableEvents(output string) (events []verifiableEvent) {
	for line := range strings.Lines(output) {
		var e verifiableEvent
		if json.Unmarshal([]byte(line), &e) == nil {
			events = append(events, e)
		}
	}
	return events
}

// verifiableRun has one group of each protocol, named after it, on one topic.
type verifiableRun struct {
	kafkaTools
	dir  string
	sent map[verifiablePosition]string
}

var groupProtocols = []string{"classic", "consumer"}

// checkVerifiable has members come and go, and expects every record to reach each group.
// The groups take each step together, since a step mostly waits for heartbeats.
func (k kafkaTools) checkVerifiable() {
	v := verifiableRun{k, k.TempDir(), map[verifiablePosition]string{}}
	k.run("topics --create --topic verified --partitions 4")
	v.join("a")
	v.awaitShares(map[string]int{"a": 4})
	v.produce()
	v.join("b")
	v.awaitShares(map[string]int{"a": 2, "b": 2})
	v.produce()
	k.prints("consumer-groups --list --type --state", "classic Classic Stable", "consumer Consumer Stable")
	for _, group := range groupProtocols {
		k.shows("consumer-groups --describe --members --verbose --group "+group, "verified:")
		k.shows("consumer-groups --delete --group "+group, "GroupNotEmptyException")
	}
	v.leave("a")
	v.awaitShares(map[string]int{"b": 4})
	v.produce()
	v.leave("b")

	ends := map[int]int64{}
	for at := range v.sent {
		ends[at.Partition]++
	}
	for _, group := range groupProtocols {
		var rows []string
		for partition, end := range ends {
			rows = append(rows, fmt.Sprintf("%s verified %d %d %[3]d 0", group, partition, end))
		}
		k.prints("consumer-groups --describe --group "+group, rows...)
	}
}

func (v verifiableRun) log(group, member string) string {
	return filepath.Join(v.dir, group+"-"+member)
}

func (v verifiableRun) join(member string) {
	for _, group := range groupProtocols {
		v.run(fmt.Sprintf("join %s --topic verified --group-id %s --group-protocol %[2]s --verbose", v.log(group, member), group))
	}
}

func (v verifiableRun) leave(member string) {
	for _, group := range groupProtocols {
		v.run("leave " + v.log(group, member))
	}
}

// await polls a check of each group's events, by member.
func (v verifiableRun) await(check func(map[string][]verifiableEvent) error) {
	v.Helper()
	for _, group := range groupProtocols {
		harness.EventuallyEvery(v, 100*time.Millisecond, func() error {
			events := map[string][]verifiableEvent{}
			for _, member := range []string{"a", "b"} {
				output, _ := os.ReadFile(v.log(group, member)) // It may not have joined yet.
				events[member] = verifiableEvents(string(output))
			}
			if err := check(events); err != nil {
				return fmt.Errorf("group %s: %w", group, err)
			}
			return nil
		})
	}
}

// awaitShares waits until each partition has one owner, and each member has so many.
func (v verifiableRun) awaitShares(want map[string]int) {
	v.Helper()
	v.await(func(events map[string][]verifiableEvent) error {
		got, owned := map[string]int{}, map[int]bool{}
		for member := range want {
			own := map[int]bool{}
			for _, e := range events[member] {
				for _, p := range e.Partitions {
					switch e.Name {
					case "partitions_assigned":
						own[p.Partition] = true
					case "partitions_revoked":
						delete(own, p.Partition)
					}
				}
			}
			got[member] = len(own)
			maps.Copy(owned, own)
		}
		if !maps.Equal(got, want) || len(owned) != 4 {
			return fmt.Errorf("the members have %v of the partitions %v, want %v", got, owned, want)
		}
		return nil
	})
}

// produce sends more, and waits until each group has had all that was ever confirmed, at its offset.
func (v verifiableRun) produce() {
	v.Helper()
	const count = 200
	before := len(v.sent)
	output := v.run(fmt.Sprintf("verifiable-producer --topic verified --max-messages %d --repeating-keys 50 --value-prefix %d", count, before))
	for _, e := range verifiableEvents(output) {
		if e.Name == "producer_send_success" {
			v.sent[e.verifiablePosition] = e.Value
		}
	}
	if len(v.sent) != before+count {
		v.Fatalf("%d of %d records got an offset of their own:\n%s", len(v.sent)-before, count, output)
	}
	v.await(func(events map[string][]verifiableEvent) error {
		got := map[verifiablePosition]string{}
		for _, ofMember := range events {
			for _, e := range ofMember {
				if e.Name == "record_data" {
					got[e.verifiablePosition] = e.Value
				}
			}
		}
		if !maps.Equal(got, v.sent) {
			return fmt.Errorf("its %d records differ from the %d that were confirmed", len(got), len(v.sent))
		}
		return nil
	})
}
