package cli

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"geminga/internal/app/cli/termtext"
	"geminga/internal/cluster/doctor"
	"geminga/internal/front/ops"
)

type doctorFlags struct {
	client              adminClient
	asJSON, repair, yes bool
	stuckAfter          time.Duration
}

func newDoctorCommand() *cobra.Command {
	var f doctorFlags
	cmd := &cobra.Command{
		Use:   "doctor",
		Short: "Check that nothing in a running cluster is lost or damaged",
		Long: "Check that nothing in a running cluster is lost or damaged. It loads no topic, and changes nothing without --repair.\n\n" +
			"It exits with 1 if it finds damage or cannot check something. Warnings alone leave the status 0.",
		Example: "  geminga doctor\n  geminga doctor --repair",
		Args:    cobra.NoArgs,
		RunE:    func(cmd *cobra.Command, _ []string) error { return f.run(cmd) },
	}
	f.client.addBrokerFlag(cmd)
	cmd.Flags().BoolVar(&f.asJSON, "json", false, "print the report as JSON")
	cmd.Flags().BoolVar(&f.repair, "repair", false, "show the repairs that are safe, ask, make them and check again")
	cmd.Flags().BoolVar(&f.yes, "yes", false, "with --repair, do not ask")
	cmd.Flags().DurationVar(&f.stuckAfter, "stuck-after", doctor.DefaultStuckAfter, "how long a backlog may go without progress")
	cmd.AddCommand(newDoctorSnapshotCommand(), newDoctorCompareCommand())
	return cmd
}

func (f *doctorFlags) run(cmd *cobra.Command) error {
	switch {
	case f.yes && !f.repair:
		return errors.New("--yes goes with --repair")
	case f.stuckAfter <= 0:
		return errors.New("--stuck-after must be above zero, such as 10m")
	}
	report, err := f.check(cmd)
	var repairErr error
	if err == nil && f.repair {
		var tried bool
		if tried, repairErr = f.makeRepairs(cmd, report); tried {
			report, err = f.check(cmd)
		}
	}
	if err != nil {
		return errors.Join(repairErr, err)
	}
	if f.asJSON {
		err = termtext.WriteJSON(cmd.OutOrStdout(), report)
	} else {
		err = printLine(cmd, "%s", describeReport(report))
	}
	switch {
	case err != nil || repairErr != nil:
		return errors.Join(repairErr, err)
	case report.Damage > 0:
		return fmt.Errorf("found damage in %s", count(report.Damage, "place"))
	case !report.Healthy:
		return fmt.Errorf("found no damage, but could not check %s", count(report.Unchecked, "thing"))
	}
	return nil
}

func (f *doctorFlags) check(cmd *cobra.Command) (doctor.Report, error) {
	last, err := followDoctor(cmd, &f.client, http.MethodGet, "doctor?stuckAfter="+url.QueryEscape(f.stuckAfter.String()), nil, nil)
	if err == nil && last.Report == nil {
		err = fmt.Errorf("%s sent no report", f.client.shownURL())
	}
	if err != nil {
		return doctor.Report{}, err
	}
	return *last.Report, nil
}

// makeRepairs reports whether the cluster may have changed.
func (f *doctorFlags) makeRepairs(cmd *cobra.Command, report doctor.Report) (tried bool, _ error) {
	findings := slices.DeleteFunc(slices.Clone(report.Findings), func(found doctor.Finding) bool { return found.Repair == "" })
	if len(findings) == 0 {
		notef(cmd, "There is nothing that doctor can safely repair.")
		return false, nil
	}
	var request ops.DoctorRepair
	for _, found := range findings {
		notef(cmd, "To repair %s: %s.", termtext.Printable(found.Subject), termtext.Printable(found.Repair))
		request.Findings = append(request.Findings, found.ID)
	}
	if !f.yes && !confirm(cmd, "Make "+count(len(findings), "repair")+"?") {
		return false, errors.New("nothing was repaired; answer yes, or add --yes")
	}
	last, err := followDoctor(cmd, &f.client, http.MethodPost, "doctor/repair", request, nil)
	done := 0
	for i, outcome := range last.Outcomes[:min(len(last.Outcomes), len(findings))] {
		if outcome.Done {
			done++
		} else {
			notef(cmd, "Left %s as it is: %s.", termtext.Printable(findings[i].Subject), termtext.Printable(outcome.Reason))
		}
	}
	if err == nil {
		notef(cmd, "Made %d of %s.", done, count(len(findings), "repair"))
	}
	return true, err
}

func describeReport(r doctor.Report) string {
	var text strings.Builder
	for _, f := range r.Findings {
		subject := f.Subject
		if f.Subscription != "" {
			subject += fmt.Sprintf(", subscription %q", f.Subscription)
		}
		fmt.Fprintf(&text, "%s [%s] %s\n  %s.\n  Remedy: %s\n\n",
			termtext.Printable(strings.ToUpper(string(f.Severity))), termtext.Printable(string(f.Check)), termtext.Printable(subject), termtext.Printable(f.Problem), termtext.Printable(f.Remedy))
	}
	if more := r.Damage + r.Unchecked + r.Warnings - len(r.Findings); more > 0 {
		fmt.Fprintf(&text, "Not shown: %s of the same kinds.\n", count(more, "more finding"))
	}
	t := r.Totals
	fmt.Fprintf(&text, "Checked %s with %s and %s, %s and %s.\n", count(t.Topics, "topic"), count(t.Partitions, "partition"),
		count(t.Subscriptions, "subscription"), countLedgers(t.Ledgers), count(t.Brokers, "broker"))
	if r.Healthy {
		return text.String() + fmt.Sprintf("No damage, and %s.", count(r.Warnings, "warning"))
	}
	return text.String() + fmt.Sprintf("Damage: %d. Unchecked: %d. Warnings: %d.", r.Damage, r.Unchecked, r.Warnings)
}

// followDoctor shows a run's progress, gives its items to take, and returns its last line.
func followDoctor(cmd *cobra.Command, client *adminClient, method, path string, body any, take func(doctor.Item) error) (last ops.DoctorLine, err error) {
	ctx, cancel := context.WithCancelCause(cmd.Context())
	defer cancel(nil)
	silence := time.AfterFunc(callTimeout, func() { cancel(fmt.Errorf("it has been silent for %v", callTimeout)) })
	defer silence.Stop()
	response, err := client.open(ctx, method, path, body)
	if err != nil {
		return last, err
	}
	defer func() { _ = response.Close() }()
	shown := newProgress(cmd.ErrOrStderr(), "Doctor")
	defer func() { shown.end(err == nil) }()
	for lines := json.NewDecoder(response); ; silence.Reset(callTimeout) {
		var line ops.DoctorLine
		switch err := lines.Decode(&line); {
		case cmd.Context().Err() != nil:
			return last, errors.New("interrupted before the end")
		case err != nil:
			return last, fmt.Errorf("the answer of %s broke off, so nothing can be concluded: %w", client.shownURL(), cmp.Or(context.Cause(ctx), err))
		case line.Error != "":
			return last, errors.New(termtext.Printable(line.Error))
		case line.Done:
			return line, nil
		case line.Progress != nil:
			shown.update(max(0, line.Progress.Total-line.Progress.Done), describeDoctorProgress(*line.Progress))
		case line.Item != nil && take != nil:
			if err := take(*line.Item); err != nil {
				return last, err
			}
		}
	}
}

func describeDoctorProgress(p doctor.Progress) string {
	if p.Total == 0 {
		return fmt.Sprintf("%s, %d", termtext.Printable(p.Stage), p.Done)
	}
	return fmt.Sprintf("%s, %d of %d", termtext.Printable(p.Stage), p.Done, p.Total)
}
