package main

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"geminga/internal/app/perf"
)

// instantBroker answers each message at once.
type instantBroker struct {
	perf.Driver
	answer func() error
}

func (b instantBroker) NewProducer(_ context.Context, _ []string, receipt func([]byte, error)) (perf.Send, error) {
	return func(_ context.Context, _ int, _ string, payload []byte) { receipt(payload, b.answer()) }, nil
}

func (instantBroker) Close() error { return nil }

func TestPauseSpansFailedSendsAndCountsBeforeItEnds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		start := time.Now()
		broker := instantBroker{answer: func() error {
			if at := time.Since(start); at > 2*time.Second && at < 6*time.Second {
				return errors.New("no bookie")
			}
			return nil
		}}
		cfg := perf.DefaultConfig()
		cfg.Rate, cfg.Warmup = 1, 500*time.Millisecond
		err := withPauseMeter(t.Context(), func(perf.Config) (perf.Driver, error) { return broker, nil }, cfg, func(m *pauseMeter) error {
			for _, want := range []pauseReading{
				{LongestPauseSeconds: 1, Confirmed: 3},
				{LongestPauseSeconds: 2.5, Failed: 2},
				{LongestPauseSeconds: 4, Confirmed: 1, Failed: 1},
				{LongestPauseSeconds: 1, Confirmed: 2},
			} {
				time.Sleep(2 * time.Second)
				if got := m.take(); got != want {
					t.Errorf("at %v: got %+v, want %+v", time.Since(start), got, want)
				}
			}
			return nil
		})
		if err != nil {
			t.Fatal(err)
		}
	})
}

func fakeNode(t *testing.T, name string, page func() string) *node {
	s := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = fmt.Fprintln(w, page()) }))
	t.Cleanup(s.Close)
	return &node{server: &server{launch: launch{name: name}}, httpURL: s.URL}
}

func TestVictimIsInTheEnsembleAndIsNotTheAuditor(t *testing.T) {
	c := &cluster{meta: fakeNode(t, "meta", func() string { return `{"auditor": "b1"}` })}
	for i, stored := range []int{1000, 3, 990} {
		c.bookies = append(c.bookies, fakeNode(t, fmt.Sprint("b", i+1), func() string {
			return fmt.Sprintf("# TYPE %s counter\n%[1]s %d", entriesWritten, stored)
		}))
	}
	if victim, err := chooseVictim(t.Context(), c, 1000); err != nil || victim.name != "b3" {
		t.Errorf("got %+v and %v, want b3", victim, err)
	}
	c.bookies = c.bookies[:2]
	if victim, err := chooseVictim(t.Context(), c, 1000); err == nil {
		t.Errorf("chose %s, which is the auditor or outside the ensemble", victim.name)
	}
}

func TestMeanCoversOnlyTheWorkAndAMissingMetricIsNotZero(t *testing.T) {
	pages := make(chan string, 2)
	for _, values := range [][2]int{{100, 1}, {101, 501}} {
		pages <- fmt.Sprintf("# TYPE %s histogram\n%[1]s_sum %d\n%[1]s_count %[3]d", journalSyncs, values[0], values[1])
	}
	moved, err := increaseDuring(t.Context(), []*node{fakeNode(t, "b1", func() string { return <-pages })}, func() error { return nil })
	if err != nil {
		t.Fatal(err)
	}
	if got := moved.meanMillis(journalSyncs); got != 2 || moved.err != nil {
		t.Errorf("got %v ms and %v, want 2", got, moved.err)
	}
	if moved.of(journalReads); moved.err == nil || !strings.Contains(moved.err.Error(), journalReads) {
		t.Errorf("got %v, want an error that names the metric", moved.err)
	}
}

func TestTailMissesAreToldFromBacklogReads(t *testing.T) {
	const large, small, overhead = 50_000, 128, 70
	b := backlog{entrySize: backlogMessageSize + overhead}
	for _, misses := range []int64{0, 1, 20_000} {
		bytes := large*b.entrySize + float64(misses*(small+overhead))
		if got := b.smallEntries(float64(large+misses), bytes, small); got != misses {
			t.Errorf("got %d, want %d", got, misses)
		}
	}
}
