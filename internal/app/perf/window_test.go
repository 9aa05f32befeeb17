package perf

import (
	"context"
	"slices"
	"testing"
	"testing/synctest"
	"time"
)

func TestWindowEndedEarlyStillWaitsForWhatWasDue(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cfg := paced()
		cfg.Duration = 0
		until, cancel := context.WithTimeout(t.Context(), 2450*time.Millisecond)
		defer cancel()
		result, err := Run(t.Context(), newFakeBroker(stallOn(20, 5*time.Second)), cfg, Hooks{Until: until.Done()})
		if err != nil || result.Interrupted || result.outstanding() != "" {
			t.Fatalf("got %+v and %v, want a whole run", result, err)
		}
		near(t, "seconds", result.Seconds, 2.45)
		near(t, "samples", float64(result.EndToEnd.Samples), 25)
		near(t, "max", result.EndToEnd.Max, 5000)
	})
}

// topicLedger notes the topics that producers open, and those that they write to.
type topicLedger struct {
	*fakeBroker
	opened  []string
	written chan string
}

func (l *topicLedger) NewProducer(ctx context.Context, topics []string, receipt func([]byte, error)) (Send, error) {
	l.opened = append(l.opened, topics...)
	send, err := l.fakeBroker.NewProducer(ctx, topics, receipt)
	return func(ctx context.Context, topic int, key string, payload []byte) {
		l.written <- topics[topic]
		send(ctx, topic, key, payload)
	}, err
}

func TestSplitTopicsAreEachOpenedOnceAndPrimedUnmeasured(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cfg := paced()
		cfg.Producers, cfg.Topics, cfg.SplitTopics = 3, 8, true
		l := &topicLedger{fakeBroker: newFakeBroker(stallOn(0, time.Minute)), written: make(chan string, 200)}
		result, err := Run(t.Context(), l, cfg, Hooks{})
		if err != nil || result.outstanding() != "" {
			t.Fatalf("got %+v and %v, want a whole run", result, err)
		}
		var first []string
		for range cfg.Topics {
			first = append(first, <-l.written)
		}
		if slices.Sort(first); !slices.Equal(first, cfg.topicNames()) || !slices.Equal(l.opened, first) {
			t.Errorf("opened %v and first wrote to %v, want each topic once", l.opened, first)
		}
		near(t, "samples", float64(result.EndToEnd.Samples), 100)
		near(t, "max", result.EndToEnd.Max, 1)
	})
}
