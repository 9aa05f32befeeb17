package perf

import (
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/HdrHistogram/hdrhistogram-go"
)

// Latency summarises a distribution, in milliseconds.
type Latency struct {
	Samples int64   `json:"samples"`
	P50     float64 `json:"p50Ms"`
	P90     float64 `json:"p90Ms"`
	P99     float64 `json:"p99Ms"`
	P999    float64 `json:"p999Ms"`
	Max     float64 `json:"maxMs"`
}

func summarise(h *hdrhistogram.Histogram) Latency {
	if h.TotalCount() == 0 {
		return Latency{}
	}
	at := func(percentile float64) float64 { return float64(h.ValueAtPercentile(percentile)) / 1000 }
	return Latency{Samples: h.TotalCount(), P50: at(50), P90: at(90), P99: at(99), P999: at(99.9), Max: at(100)}
}

// Flow is the messages that passed one point during the window.
type Flow struct {
	Messages     int64   `json:"messages"`
	PerSecond    float64 `json:"perSecond"`
	MiBPerSecond float64 `json:"mibPerSecond"`
}

// Result is the outcome of a run.
type Result struct {
	Seconds float64 `json:"seconds"`
	// Interrupted means that the run ended early; WarmupOnly, that it ended
	// before the window, so the figures are those of the warm-up.
	Interrupted bool `json:"interrupted"`
	WarmupOnly  bool `json:"warmupOnly"`

	// Produced counts receipts. Consumed counts a message once for each subscription.
	Produced Flow `json:"produced"`
	Consumed Flow `json:"consumed"`

	// Receipt and EndToEnd run from when a message was due. SendDelay is the
	// part of both that passed before it was sent; it is empty without a rate.
	Receipt   Latency `json:"receipt"`
	EndToEnd  Latency `json:"endToEnd"`
	SendDelay Latency `json:"sendDelay"`

	// These count what was still outstanding when the run was interrupted, or
	// the wait after the window ran out. Their latencies are missing from the percentiles.
	Unsent      int64 `json:"unsent"`
	Unconfirmed int64 `json:"unconfirmed"`
	Undelivered int64 `json:"undelivered"`

	// drain is the longest that they were waited for.
	drain time.Duration
}

func (s *sample) result(cfg Config) *Result {
	flow := func(events *hdrhistogram.Histogram) Flow {
		rate := s.rate(events)
		return Flow{Messages: events.TotalCount(), PerSecond: rate, MiBPerSecond: rate * float64(cfg.Size) / (1 << 20)}
	}
	r := &Result{Seconds: s.elapsed.Seconds(), Produced: flow(s.receipt), Consumed: flow(s.arrive)}
	r.setLatencies(s)
	return r
}

func (r *Result) setLatencies(s *sample) {
	r.Receipt, r.EndToEnd, r.SendDelay = summarise(s.receipt), summarise(s.arrive), summarise(s.sendDelay)
}

// outstanding describes the messages that did not get through, if any.
func (r *Result) outstanding() string {
	if r.Unsent == 0 && r.Unconfirmed == 0 && r.Undelivered == 0 {
		return ""
	}
	return fmt.Sprintf("%d unsent, %d unconfirmed and %d undelivered", r.Unsent, r.Unconfirmed, r.Undelivered)
}

// Shortfall is an error if the run had its full time, and yet some messages
// that were due did not get through.
func (r *Result) Shortfall() error {
	if r.Interrupted || r.outstanding() == "" {
		return nil
	}
	return fmt.Errorf("%s messages remained %v after the run; lower the load, or check the server", r.outstanding(), r.drain)
}

// WriteText writes the result as a table.
func (r *Result) WriteText(w io.Writer) error {
	var b strings.Builder
	fmt.Fprintf(&b, "Measured for %.1f s", r.Seconds)
	if r.WarmupOnly {
		b.WriteString(" (stopped during the warm-up)")
	} else if r.Interrupted {
		b.WriteString(" (stopped early)")
	}
	fmt.Fprintf(&b, "\n\n%-12s %12s %12s %10s\n", "", "messages", "msg/s", "MiB/s")
	flow := func(name string, f Flow) {
		fmt.Fprintf(&b, "%-12s %12d %12.0f %10.2f\n", name, f.Messages, f.PerSecond, f.MiBPerSecond)
	}
	flow("produced", r.Produced)
	flow("consumed", r.Consumed)
	fmt.Fprintf(&b, "\n%-12s %9s %9s %9s %9s %9s\n", "latency, ms", "p50", "p90", "p99", "p99.9", "max")
	latency := func(name string, l Latency) {
		if l.Samples > 0 {
			fmt.Fprintf(&b, "%-12s %9.2f %9.2f %9.2f %9.2f %9.2f\n", name, l.P50, l.P90, l.P99, l.P999, l.Max)
		}
	}
	latency("receipt", r.Receipt)
	latency("end to end", r.EndToEnd)
	latency("send delay", r.SendDelay)
	if outstanding := r.outstanding(); outstanding != "" {
		fmt.Fprintf(&b, "\nThe percentiles leave out %s messages.\n", outstanding)
	}
	_, err := io.WriteString(w, b.String())
	return err
}

// Progress describes the last second or so of a run.
type Progress struct {
	Warmup bool
	// Elapsed is the time since the warm-up, or else the window, began.
	Elapsed            time.Duration
	Produced, Consumed float64 // a second
	Receipt, EndToEnd  Latency
}

func (s *sample) progress(elapsed time.Duration, warmup bool) Progress {
	return Progress{
		Warmup: warmup, Elapsed: elapsed,
		Produced: s.rate(s.receipt), Consumed: s.rate(s.arrive),
		Receipt: summarise(s.receipt), EndToEnd: summarise(s.arrive),
	}
}

// String is one line, of the same width as the others of its run.
func (p Progress) String() string {
	phase := "run"
	if p.Warmup {
		phase = "warm-up"
	}
	p99 := func(l Latency) string {
		if l.Samples == 0 {
			return "-"
		}
		return fmt.Sprintf("%.2f", l.P99)
	}
	return fmt.Sprintf("%-7s %4.0fs  produced %7.0f/s p99 %7s ms  consumed %7.0f/s p99 %7s ms",
		phase, p.Elapsed.Seconds(), p.Produced, p99(p.Receipt), p.Consumed, p99(p.EndToEnd))
}
