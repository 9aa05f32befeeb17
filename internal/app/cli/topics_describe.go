package cli

import (
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"geminga/internal/app/cli/termtext"
	"geminga/internal/base/name"
	"geminga/internal/front/view"
)

// partitionsPage is the most that the route describes at once.
const partitionsPage = 100

func newTopicDescribeCommand() *cobra.Command {
	var ledgers uint
	cmd := newAction(&cobra.Command{
		Use: "describe TOPIC", Aliases: []string{"lookup"}, Short: "Show each partition's owner, and its ledgers on their bookies",
		Example: examples("geminga topics describe orders", "geminga topics describe clicks-partition-3 --ledgers 100"),
	}, onTopic(func(a *action, t name.Topic) error {
		var all view.TopicDescription
		for from := 0; ; {
			var page view.TopicDescription
			if err := a.get(fmt.Sprintf("%s?from=%d&limit=%d&ledgers=%d", topicViewPath(t), from, partitionsPage, ledgers), &page); err != nil {
				return err
			}
			page.Page, from = append(all.Page, page.Page...), page.Next
			if all = page; from == 0 {
				break
			}
		}
		summary := table{{"Topic", all.Name}, {"Partitions", partitionsCell(all.Partitions)}, {"Created", timeCell(all.Created)}}
		if err := a.show(all, summary, pairsTable("PROPERTY", all.Properties), partitionsTable(all.Page), ledgersTable(all.Page)); err != nil {
			return err
		}
		return checkDescribed(all.Page)
	}))
	cmd.Flags().UintVar(&ledgers, "ledgers", 5, "show the newest `N` ledgers of each partition, up to 1000")
	return cmd
}

// checkDescribed keeps a script from taking a description with holes for a whole one.
func checkDescribed(partitions []view.Partition) error {
	for _, p := range partitions {
		if p.Error != "" {
			return withExit(exitUnhealthy, fmt.Errorf("%s could not be described in full: %s", termtext.Printable(p.Name), termtext.Printable(p.Error)))
		}
	}
	return nil
}

func partitionsTable(partitions []view.Partition) table {
	rows := table{{"PARTITION", "OWNER", "BUNDLE", "STATE", "LEDGERS", "ENTRIES", "SIZE", "BACKLOG", "IN/S", "OUT/S"}}
	for _, p := range partitions {
		state := "ok"
		if p.Error != "" {
			state = "error"
		} else if p.Terminated {
			state = "terminated"
		}
		rows = append(rows, []string{
			knownCell(p.Index), p.Owner, p.Bundle, state, numberCell(p.LedgerCount), numberCell(p.Entries), byteSize(p.StorageBytes),
			numberCell(p.Backlog), rateCell(p.RateIn), rateCell(p.RateOut),
		})
	}
	return rows
}

func ledgersTable(partitions []view.Partition) table {
	rows := table{{"PARTITION", "LEDGER", "STATE", "ENTRIES", "SIZE", "LAST WRITE", "QUORUMS", "BOOKIES"}}
	for _, p := range partitions {
		for _, l := range p.Ledgers {
			state := l.State
			if l.Offloaded {
				state += ",offloaded"
			}
			rows = append(rows, []string{
				knownCell(p.Index), numberCell(l.ID), state, numberCell(l.Entries), byteSize(l.Bytes), timeCell(l.LastTime),
				fmt.Sprintf("%d/%d/%d", l.EnsembleSize, l.WriteQuorum, l.AckQuorum), describeEnsembles(l.Ensembles),
			})
		}
	}
	return rows
}

func describeEnsembles(ensembles []view.Ensemble) string {
	var parts []string
	for i, ensemble := range ensembles {
		var bookies []string
		for _, b := range ensemble.Bookies {
			if !b.Live {
				b.Name += " (down)"
			}
			bookies = append(bookies, b.Name)
		}
		part := strings.Join(bookies, ", ")
		if i > 0 {
			part = fmt.Sprintf("from entry %d: %s", ensemble.FirstEntry, part)
		}
		parts = append(parts, part)
	}
	return strings.Join(parts, "; ")
}
