package cli

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strconv"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"geminga/internal/app/cli/termtext"
	"geminga/internal/front/ops"
)

// maxStatusRows keeps each list short, so that a large cluster fits a screen too.
const maxStatusRows = 8

func newStatusCommand() *cobra.Command {
	var client adminClient
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "status",
		Short: "Show the cluster on one screen, and whether it is healthy",
		Long: `Show the cluster's health, traffic, brokers and bookies.

It exits with 0 if the cluster is healthy, 8 if it is degraded but serves its clients,
7 if it is failing, and 6 if the broker cannot be reached.`,
		Example: "  geminga status\n  geminga status --context prod --json | jq .problems",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			var status ops.Status
			err := client.call(cmd.Context(), http.MethodGet, "status", nil, &status)
			switch {
			case err != nil:
			case status.Health == "":
				err = withExit(exitUnreachable, fmt.Errorf("%s did not answer as a broker does; check --admin-url", client.shownURL()))
			case asJSON:
				err = termtext.WriteJSON(cmd.OutOrStdout(), status)
			default:
				err = printStatus(cmd.OutOrStdout(), status)
			}
			return cmp.Or(err, judgeHealth(status))
		},
	}
	client.addBrokerFlag(cmd)
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	return cmd
}

func judgeHealth(s ops.Status) error {
	if s.Health == ops.Healthy {
		return nil
	}
	err := fmt.Errorf("the cluster is %s, with %s; geminga doctor looks deeper", termtext.Printable(s.Health), count(len(s.Problems), "problem"))
	if s.Health == ops.Degraded {
		return withExit(exitDegraded, err)
	}
	return withExit(exitUnhealthy, err)
}

func printStatus(w io.Writer, s ops.Status) error {
	problems := [][]string{{"SEVERITY", "PROBLEM"}}
	for _, p := range troubledFirst(s.Problems, func(p ops.Problem) bool { return p.Severity == ops.Failing }) {
		problems = append(problems, []string{p.Severity, p.Detail})
	}
	brokers := [][]string{{"BROKER", "STATE", "BUNDLES", "TOPICS", "IN/S", "OUT/S", "BACKLOG", "CPU", "MEMORY"}}
	for _, b := range troubledFirst(s.Brokers, func(b ops.BrokerStatus) bool { return b.Traffic == nil || b.Standing != "active" }) {
		brokers = append(brokers, brokerStatusRow(b))
	}
	bookies := [][]string{{"BOOKIE", "STATE", "STORED", "FREE"}}
	for _, b := range troubledFirst(s.Bookies, func(b ops.Bookie) bool { return b.State != "writable" && !isRetired(b) }) {
		if row := []string{b.Name, b.State, "", ""}; b.Live {
			bookies = append(bookies, append(row[:2], byteSize(b.StoredBytes), byteSize(b.FreeBytes)))
		} else if !isRetired(b) {
			bookies = append(bookies, row)
		}
	}
	return errors.Join(termtext.WriteTable(w, statusSummary(s)),
		printShortTable(w, problems, "geminga status --json"),
		printShortTable(w, brokers, "geminga brokers list"),
		printShortTable(w, bookies, "geminga bookies list"))
}

func isRetired(b ops.Bookie) bool { return b.State == "decommissioned" || b.State == "superseded" }

func troubledFirst[T any](all []T, troubled func(T) bool) []T {
	return append(slices.DeleteFunc(slices.Clone(all), func(item T) bool { return !troubled(item) }),
		slices.DeleteFunc(slices.Clone(all), troubled)...)
}

// printShortTable names the command that shows the rows that it leaves out.
func printShortTable(w io.Writer, rows [][]string, whole string) error {
	if len(rows) == 1 {
		return nil
	}
	shown := min(len(rows), 1+maxStatusRows)
	_, err := fmt.Fprintln(w)
	if err = cmp.Or(err, termtext.WriteTable(w, rows[:shown])); err == nil && shown < len(rows) {
		_, err = fmt.Fprintf(w, "and %d more; see %s\n", len(rows)-shown, whole)
	}
	return err
}

func byteSize[T int64 | float64](bytes T) string { return humanize.IBytes(uint64(max(bytes, 0))) }

func statusSummary(s ops.Status) [][]string {
	t, c := s.Traffic, s.Counts
	latency := "nothing was published just now"
	if l := t.PublishLatency; l != nil {
		latency = fmt.Sprintf("%.1f ms median, %.1f ms at the 99th percentile", l.P50, l.P99)
	}
	return [][]string{
		{"Cluster", fmt.Sprintf("%s, geminga %s", s.Cluster, s.Version)},
		{"Health", s.Health},
		{"Holds", fmt.Sprintf("%s, %s, %s with %s", count(c.Tenants, "tenant"), count(c.Namespaces, "namespace"), count(c.Topics, "topic"), count(c.Partitions, "partition"))},
		{"In", fmt.Sprintf("%.0f msg/s, %s/s, from %s", t.RateIn, byteSize(t.BytesRateIn), count(t.Producers, "producer"))},
		{"Out", fmt.Sprintf("%.0f msg/s, %s/s, to %s", t.RateOut, byteSize(t.BytesRateOut), count(t.Consumers, "consumer"))},
		{"Latency", latency},
		{"Backlog", fmt.Sprintf("%s in %s", humanize.Comma(t.Backlog), count(t.Loaded, "loaded partition"))},
		{"Disk", fmt.Sprintf("%s stored, %s free of %s", byteSize(s.Disk.StoredBytes), byteSize(s.Disk.FreeBytes), byteSize(s.Disk.TotalBytes))},
		{"Copies", describeCopies(s.Repair)},
		{"Metadata", describeMetadata(s.Metadata)},
	}
}

func describeCopies(r *ops.RepairSummary) string {
	switch {
	case r == nil:
		return "unknown"
	case r.LostLedgers > 0:
		return fmt.Sprintf("%s with lost entries, and %d with too few copies", countLedgers(r.LostLedgers), r.UnderReplicatedLedgers)
	case r.UnderReplicatedLedgers > 0:
		return countLedgers(r.UnderReplicatedLedgers) + " with too few copies"
	case !r.Current:
		return "being checked"
	}
	return "every ledger has all its copies"
}

func describeMetadata(m ops.MetadataStatus) string {
	if !m.Reachable {
		return "unreachable"
	}
	if len(m.Members) == 0 {
		return "reachable"
	}
	up := 0
	for _, member := range m.Members {
		if member.Reachable {
			up++
		}
	}
	return fmt.Sprintf("%d of %s up", up, count(len(m.Members), "member"))
}

func brokerStatusRow(b ops.BrokerStatus) []string {
	traffic, usage := make([]string, 4), make([]string, 2)
	if t := b.Traffic; t != nil {
		traffic = []string{strconv.Itoa(t.Loaded), fmt.Sprintf("%.0f", t.RateIn), fmt.Sprintf("%.0f", t.RateOut), humanize.Comma(t.Backlog)}
	}
	if b.Usage != nil {
		usage = []string{percent(b.Usage.CPU), percent(b.Usage.Memory)}
	}
	return slices.Concat([]string{b.Name, brokerState(b.Broker), strconv.Itoa(b.Bundles)}, traffic, usage)
}
