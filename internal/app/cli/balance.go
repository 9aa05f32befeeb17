package cli

import (
	"fmt"
	"net/http"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"geminga/internal/app/cli/termtext"
	"geminga/internal/cluster/balance"
)

func newBalanceCommand() *cobra.Command {
	var client adminClient
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "plan",
		Short: "Show what the leader would move and split now, and why",
		Long: "Show what the leader would move and split now, and why. It changes nothing.\n\n" +
			"SHARE is a broker's load against an even share, and PLANNED the same after the moves.",
		Example: "  geminga balance plan\n  geminga balance plan --json",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			var plan balance.Plan
			if err := client.call(cmd.Context(), http.MethodGet, "balance/plan", nil, &plan); err != nil {
				return err
			}
			if asJSON {
				return termtext.WriteJSON(cmd.OutOrStdout(), plan)
			}
			rows := [][]string{{"BROKER", "STATE", "BUNDLES", "TOPICS", "CLIENTS", "MSG/S", "BYTES/S", "CPU", "SHARE", "PLANNED"}}
			for _, b := range plan.Brokers {
				rows = append(rows, shareRow(b))
			}
			if err := termtext.WriteTable(cmd.OutOrStdout(), rows); err != nil {
				return err
			}
			return printLine(cmd, "%s", describePlan(plan))
		},
	}
	client.addBrokerFlag(cmd)
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	return newGroupCommand("balance", "Show how the leader balances the brokers", cmd)
}

func shareRow(b balance.BrokerLoad) []string {
	row := append([]string{b.Name, string(b.State), strconv.Itoa(b.Bundles)}, loadCells(b.Load)...)
	if b.State != balance.Open {
		return append(row, percent(b.Usage.CPU), "", "")
	}
	return append(row, percent(b.Usage.CPU), percent(b.Share), percent(b.PlannedShare))
}

func describePlan(plan balance.Plan) string {
	var lines []string
	say := func(format string, args ...any) {
		lines = append(lines, termtext.Printable(fmt.Sprintf(format, args...)))
	}
	for _, m := range plan.Moves {
		say("Move %s from %s to %s: %s", m.Bundle, m.From, m.To, m.Reason)
	}
	for _, s := range plan.Splits {
		say("Split %s: %s", s.Bundle, s.Reason)
	}
	if plan.Waiting != "" {
		say("Nothing moves or splits yet: %s", plan.Waiting)
	} else {
		if len(lines) == 0 {
			say("Nothing would move or split.")
		}
		for _, b := range plan.Brokers {
			if b.Note != "" {
				say("%s is left out: %s", b.Name, b.Note)
			}
		}
	}
	say("Brokers needed: %d, of %d now. %s", plan.Advice.Needed, plan.Advice.Current, plan.Advice.Reason)
	for _, f := range plan.Advice.Overloaded {
		say("%s is overloaded: %s", f.Name, f.Reason)
	}
	for _, f := range plan.Advice.Idle {
		say("%s is idle: %s", f.Name, f.Reason)
	}
	return strings.Join(lines, "\n")
}
