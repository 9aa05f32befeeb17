package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"geminga/internal/app/cli/termtext"
	"geminga/internal/base/audit"
	"geminga/internal/base/removal"
	"geminga/internal/front/ops"
)

// auditPage keeps an answer of the largest events under maxResponseSize.
const auditPage = ops.MaxAuditPage / 5

type auditFlags struct {
	since, until, actor, name, before string
	causes, kinds                     []string
	limit                             int
}

func newAuditCommand() *cobra.Command {
	var client adminClient
	var f auditFlags
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "audit",
		Short: "Show who or what deleted or changed something, newest first",
		Example: "  geminga audit --since 12h --kind topic,partition,subscription\n" +
			"  geminga audit --name public/default/orders --cause retention,ttl",
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			page, err := f.search(cmd.Context(), &client)
			switch {
			case err != nil:
				return err
			case asJSON:
				return termtext.WriteJSON(cmd.OutOrStdout(), page)
			case len(page.Events) == 0:
				return printLine(cmd, "The audit trail has no such event.")
			}
			rows := [][]string{{"TIME", "WHO", "CAUSE", "KIND", "NAME", "WHY"}}
			for _, e := range page.Events {
				rows = append(rows, auditRow(e))
			}
			if err := termtext.WriteTable(cmd.OutOrStdout(), rows); err != nil || page.Next == "" {
				return err
			}
			return printLine(cmd, "For older events, add --before %s", termtext.Printable(page.Next))
		},
	}
	client.addFlag(cmd)
	flags := cmd.Flags()
	flags.StringVar(&f.since, "since", "", "only from this `TIME`: an age such as 90m, a date, or 2030-01-31T12:00:00Z")
	flags.StringVar(&f.until, "until", "", "only before this `TIME`")
	flags.StringVar(&f.actor, "actor", "", "only by this `ROLE`, address or policy")
	flags.StringSliceVar(&f.causes, "cause", nil, "only these `CAUSES`: "+strings.Join(auditCauses(), ", "))
	flags.StringSliceVar(&f.kinds, "kind", nil, "only these `KINDS`, such as tenant, namespace, topic, partition, subscription, backlog, messages or setting")
	flags.StringVar(&f.name, "name", "", "only names that start with this `PREFIX`, such as TENANT/NAMESPACE/")
	flags.StringVar(&f.before, "before", "", "go on below the event with this `ID`")
	flags.IntVar(&f.limit, "limit", 50, "the most events to show; 0 for all")
	flags.BoolVar(&asJSON, "json", false, "print JSON")
	return cmd
}

func auditCauses() []string {
	causes := []string{audit.CauseAdmin, audit.CauseRestore}
	for _, cause := range removal.Causes() {
		if cause.Recorded() {
			causes = append(causes, string(cause))
		}
	}
	return causes
}

func (f auditFlags) query() (url.Values, error) {
	if f.limit < 0 {
		return nil, errors.New("--limit must be 0 or more")
	}
	for _, cause := range f.causes { // A misspelt one would pass for proof that nothing happened.
		if !slices.Contains(auditCauses(), cause) {
			return nil, fmt.Errorf("--cause %.40q is none of %s", cause, strings.Join(auditCauses(), ", "))
		}
	}
	query := url.Values{"actor": {f.actor}, "cause": f.causes, "kind": f.kinds, "name": {f.name}, "before": {f.before}}
	for key, text := range map[string]string{"since": f.since, "until": f.until} {
		if text == "" {
			continue
		}
		moment, ok := parseAuditTime(text)
		if !ok {
			return nil, fmt.Errorf("--%s %.40q is no age such as 90m, date such as 2030-01-31, or time such as 2030-01-31T12:00:00Z", key, text)
		}
		query.Set(key, moment.Format(time.RFC3339Nano))
	}
	return query, nil
}

func parseAuditTime(text string) (time.Time, bool) {
	if age, err := time.ParseDuration(text); err == nil {
		return time.Now().Add(-age), age >= 0
	}
	if day, err := time.Parse(time.DateOnly, text); err == nil {
		return day, true
	}
	moment, err := time.Parse(time.RFC3339, text)
	return moment, err == nil
}

func (f auditFlags) search(ctx context.Context, client *adminClient) (audit.Page, error) {
	all := audit.Page{Events: []audit.Event{}}
	query, err := f.query()
	for err == nil {
		size := auditPage
		if f.limit > 0 {
			size = min(size, f.limit-len(all.Events))
		}
		query.Set("limit", strconv.Itoa(size))
		var page audit.Page
		err = client.call(ctx, http.MethodGet, "audit?"+query.Encode(), nil, &page)
		all.Events, all.Next = append(all.Events, page.Events...), page.Next
		if page.Next == "" || len(page.Events) == 0 || f.limit > 0 && len(all.Events) >= f.limit {
			break
		}
		query.Set("before", page.Next)
	}
	return all, err
}

func auditRow(e audit.Event) []string {
	who := e.Address
	if e.Role != "" {
		who = e.Role + "@" + e.Address
	}
	why := e.Why
	for _, key := range slices.Sorted(maps.Keys(e.Details)) {
		if key != "route" { // Why says the same.
			why += fmt.Sprintf("; %s=%.120s", key, e.Details[key])
		}
	}
	if e.Repeats > 0 {
		why += fmt.Sprintf("; and %d more", e.Repeats)
	}
	object := e.Name
	if e.Subscription != "" {
		object += " " + strconv.Quote(e.Subscription)
	}
	return []string{e.Time.UTC().Format(time.RFC3339), cmp.Or(who, e.Policy), e.Cause, e.Kind, object, why}
}
