package node

import (
	"slices"
	"strings"

	dto "github.com/prometheus/client_model/go"
)

const (
	isGauge   = dto.MetricType_GAUGE
	isCounter = dto.MetricType_COUNTER
)

// table holds tens of thousands of series for one scrape. The registry would copy,
// check and sort the labels of each, where here a row's series share theirs. So
// whoever fills it sees to it that labels are valid UTF-8, and that no row repeats.
type table struct {
	families map[string]*dto.MetricFamily
}

// column is one series of each row of a kind.
type column[Row any] struct {
	name  string
	kind  dto.MetricType
	help  string
	value func(*Row) float64
}

// labelSet is sorted by name, and never changed.
type labelSet []*dto.LabelPair

func (l labelSet) with(name, value string) labelSet {
	at, _ := slices.BinarySearchFunc(l, name, func(p *dto.LabelPair, name string) int { return strings.Compare(p.GetName(), name) })
	return slices.Insert(slices.Clip(l), at, &dto.LabelPair{Name: &name, Value: &value})
}

func newTable() *table { return &table{families: map[string]*dto.MetricFamily{}} }

func addRow[Row any](t *table, columns []column[Row], labels labelSet, row *Row) {
	cells := make([]struct {
		metric dto.Metric
		gauge  dto.Gauge
		value  float64
	}, len(columns))
	for i := range columns {
		c, cell := &columns[i], &cells[i]
		family := t.families[c.name]
		if family == nil {
			family = &dto.MetricFamily{Name: &c.name, Help: &c.help, Type: &c.kind}
			t.families[c.name] = family
		}
		cell.value, cell.metric.Label = c.value(row), labels
		if c.kind == isCounter {
			cell.metric.Counter = &dto.Counter{Value: &cell.value}
		} else {
			cell.gauge.Value, cell.metric.Gauge = &cell.value, &cell.gauge
		}
		family.Metric = append(family.Metric, &cell.metric)
	}
}

// mergeInto adds the table to families that have none of its names.
func (t *table) mergeInto(families []*dto.MetricFamily) []*dto.MetricFamily {
	for _, family := range t.families {
		families = append(families, family)
	}
	slices.SortFunc(families, func(x, y *dto.MetricFamily) int { return strings.Compare(x.GetName(), y.GetName()) })
	return families
}
