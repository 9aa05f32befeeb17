package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"

	"geminga/internal/front/ops"
)

// This file reads what a cluster says about itself.

const (
	repairTimeout      = 2 * time.Minute
	repairPollInterval = 100 * time.Millisecond
)

// The series that the suites read.
const (
	entriesWritten  = "geminga_bookie_entries_written_total"
	bytesWritten    = "bookie_WRITE_BYTES"
	entriesRead     = "geminga_bookie_entries_read_total"
	bytesRead       = "bookie_READ_BYTES"
	entryLogReads   = "geminga_bookie_disk_reads_total"
	journalReads    = "geminga_journal_reads_total"
	journalSyncs    = "geminga_journal_sync_seconds"
	confirmations   = "geminga_ledger_confirm_seconds"
	ensembleChanges = "geminga_ledger_ensemble_changes_total"
)

// counters holds the sum of each counter's series, and the _sum and _count of each histogram.
type counters map[string]float64

// scrape adds up the counters of some nodes.
func scrape(ctx context.Context, nodes ...*node) (counters, error) {
	total := counters{}
	for _, n := range nodes {
		var page bytes.Buffer
		err := httpGet(ctx, n.httpURL+"/metrics", &page)
		if err == nil {
			err = total.add(&page)
		}
		if err != nil {
			return nil, fmt.Errorf("read the metrics of %s: %w", n.name, err)
		}
	}
	return total, nil
}

func (c counters) add(page io.Reader) error {
	parser := expfmt.NewTextParser(model.UTF8Validation)
	families, err := parser.TextToMetricFamilies(page)
	for name, family := range families {
		for _, m := range family.GetMetric() {
			if h := m.GetHistogram(); h != nil {
				c[name+"_sum"] += h.GetSampleSum()
				c[name+"_count"] += float64(h.GetSampleCount())
			} else if m.GetCounter() != nil {
				c[name] += m.GetCounter().GetValue()
			}
		}
	}
	return err
}

// An increase is how counters moved between two scrapes.
type increase struct {
	before, after counters
	// err names the series that were asked for and are missing, which must not pass for 0.
	err error
}

// increaseDuring scrapes some nodes before and after work.
func increaseDuring(ctx context.Context, nodes []*node, work func() error) (*increase, error) {
	before, err := scrape(ctx, nodes...)
	if err != nil {
		return nil, err
	}
	if err := work(); err != nil {
		return nil, err
	}
	after, err := scrape(ctx, nodes...)
	return &increase{before: before, after: after}, err
}

func (i *increase) of(name string) float64 {
	after, ok := i.after[name]
	if !ok {
		i.err = errors.Join(i.err, fmt.Errorf("no node has the metric %s; measure a geminga built from this checkout", name))
	}
	return after - i.before[name]
}

// meanMillis is the mean of what a histogram of seconds observed.
func (i *increase) meanMillis(histogram string) float64 {
	return 1000 * i.of(histogram+"_sum") / max(1, i.of(histogram+"_count"))
}

type repairStatus struct {
	UnderReplicated int64  `json:"underReplicatedLedgers"`
	Current         bool   `json:"current"`
	Auditor         string `json:"auditor"`
}

// repairStatus asks the meta node. The answer takes a call to each bookie, which
// on a broker could help it to notice a fault.
func (c *cluster) repairStatus(ctx context.Context) (repairStatus, error) {
	asked := c.meta
	if asked == nil {
		asked = c.brokers[0]
	}
	return httpGetJSON[repairStatus](ctx, asked.httpURL+ops.Prefix+"repair")
}

// awaitRepair returns once no ledger is short of copies.
func (c *cluster) awaitRepair(ctx context.Context) error {
	for deadline := time.Now().Add(repairTimeout); ; {
		status, err := c.repairStatus(ctx)
		switch {
		case err != nil:
			return err
		case status.Current && status.UnderReplicated == 0:
			return nil
		case time.Now().After(deadline):
			return fmt.Errorf("repair had not finished after %v: %+v", repairTimeout, status)
		}
		if err := sleep(ctx, repairPollInterval); err != nil {
			return err
		}
	}
}

// leaderAmong returns the broker that a list of ours marks as the leader: that of
// "brokers", or of "meta/members".
func (c *cluster) leaderAmong(ctx context.Context, list string) (*node, error) {
	type entry struct {
		Name   string `json:"name"`
		Leader bool   `json:"leader"`
	}
	entries, err := httpGetJSON[[]entry](ctx, c.brokers[0].httpURL+ops.Prefix+list)
	if err != nil {
		return nil, err
	}
	for _, n := range c.brokers {
		if slices.Contains(entries, entry{Name: n.name, Leader: true}) {
			return n, nil
		}
	}
	return nil, fmt.Errorf("no node leads the %s: %+v", list, entries)
}

// bundles lists those of the brokers suite's namespace.
func (c *cluster) bundles(ctx context.Context) ([]ops.Bundle, error) {
	bundles, err := httpGetJSON[[]ops.Bundle](ctx, c.brokers[0].httpURL+ops.Prefix+"bundles/"+trafficNamespace)
	if err == nil && len(bundles) == 0 {
		err = errors.New("the namespace has no bundle")
	}
	return bundles, err
}
