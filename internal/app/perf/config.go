package perf

import (
	"errors"
	"fmt"
	"time"

	"geminga/internal/app/pulsarclient"
)

// Limits that keep a mistyped number from exhausting the generator's machine.
const (
	maxConnections   = 10_000
	maxTopics        = 100_000
	maxInFlight      = 10_000_000 // over all producers and topics
	maxInFlightBytes = 4 << 30
	maxRate          = 1e9
	minRate          = 0.001
)

// Config describes a load.
type Config struct {
	// Topic names the topic, or with several is the prefix of their names.
	Topic  string
	Topics int
	// SplitTopics gives each topic to only one of the producers. A message then
	// passes through every topic before the warm-up, which may be too short for that.
	SplitTopics bool

	// Producers each have a connection, and write to every topic in turn.
	Producers int
	// InFlight caps the messages of one producer that await a receipt.
	InFlight int
	// Rate is messages a second over all producers. Zero sends a message
	// whenever InFlight allows.
	Rate float64
	// Size is the length of a payload.
	Size int
	// Keys is the number of distinct message keys. Zero sends none.
	Keys int
	// A batch is sent at BatchBytes or after BatchDelay. Zero bytes turns batching off.
	BatchBytes int
	BatchDelay time.Duration

	// Subscriptions each receive every message. Zero only produces.
	Subscriptions int
	// Consumers is the number on each subscription. Each has a connection.
	Consumers int
	// SubscriptionType is one of Pulsar's four.
	SubscriptionType string
	// FromStart begins a subscription at its topic's first message, not at the next.
	FromStart bool
	// KeepSubscriptions leaves them behind, where they retain what follows.
	KeepSubscriptions bool

	// Warmup is load that comes first and is not measured.
	Warmup time.Duration
	// Duration is the measured window. Zero lasts until the context ends.
	Duration time.Duration
	// Drain bounds the wait for what is outstanding after the window. Zero means 10 s.
	Drain time.Duration

	Credentials pulsarclient.Credentials
}

// DefaultConfig is a modest load that any server sustains.
func DefaultConfig() Config {
	return Config{
		Topic: "perf", Topics: 1,
		Producers: 1, InFlight: 1000, Size: 128, BatchDelay: time.Millisecond,
		Subscriptions: 1, Consumers: 1, SubscriptionType: "shared",
		Warmup: 2 * time.Second, Duration: 10 * time.Second,
	}
}

// Validate reports the first setting that is out of range.
func (c Config) Validate() error {
	for _, n := range []struct {
		name            string
		value, min, max int
	}{
		{"topics", c.Topics, 1, maxTopics},
		{"producers", c.Producers, 1, maxConnections},
		{"in-flight", c.InFlight, 1, maxInFlight},
		{"size", c.Size, stampSize, 1 << 30},
		{"keys", c.Keys, 0, 1 << 30},
		{"batch-bytes", c.BatchBytes, 0, 1 << 30},
		{"subscriptions", c.Subscriptions, 0, maxConnections},
		{"consumers", c.Consumers, 1, maxConnections},
	} {
		if n.value < n.min || n.value > n.max {
			return fmt.Errorf("%s is %d; it must be from %d to %d", n.name, n.value, n.min, n.max)
		}
	}
	inFlight := int64(c.Producers) * int64(c.InFlight)
	rateInRange := c.Rate == 0 || c.Rate >= minRate && c.Rate <= maxRate
	switch {
	case c.Topic == "":
		return errors.New("the topic needs a name")
	case !rateInRange:
		return fmt.Errorf("rate is %v; it must be 0, for no limit, or from %v to %.0f", c.Rate, minRate, maxRate)
	case c.Warmup < 0 || c.Duration < 0:
		return errors.New("warmup and duration cannot be negative")
	case c.BatchBytes > 0 && c.BatchDelay <= 0:
		return errors.New("batch-delay must be above zero when batching")
	case c.Subscriptions*c.Consumers > maxConnections:
		return fmt.Errorf("subscriptions times consumers is over %d; lower one of them", maxConnections)
	case c.SplitTopics && c.Topics < c.Producers:
		return fmt.Errorf("%d topics cannot be split among %d producers; use more topics", c.Topics, c.Producers)
	case inFlight*int64(c.topicsOf(0)) > maxInFlight:
		return fmt.Errorf("producers times in-flight times topics is over %d; lower one of them", maxInFlight)
	case inFlight*int64(c.Size) > maxInFlightBytes:
		return fmt.Errorf("producers times in-flight times size is over %d GiB; lower one of them", maxInFlightBytes>>30)
	}
	return nil
}

func (c Config) topicNames() []string {
	if c.Topics == 1 {
		return []string{c.Topic}
	}
	names := make([]string, c.Topics)
	for i := range names {
		names[i] = fmt.Sprintf("%s-%d", c.Topic, i)
	}
	return names
}

// topicsOf is the number of topics that a producer writes to.
func (c Config) topicsOf(producer int) int {
	if !c.SplitTopics {
		return c.Topics
	}
	return (c.Topics + c.Producers - 1 - producer) / c.Producers
}

// maxBacklog is how many messages producers may run ahead of the average
// subscription. Without a bound, a load that is cheap to write and costly to
// deliver would turn into a test of catching up.
func (c Config) maxBacklog() int64 {
	return 2*int64(c.Producers)*int64(c.InFlight) + 1000
}
