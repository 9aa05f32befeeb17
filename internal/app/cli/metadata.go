package cli

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"geminga/internal/app/cli/termtext"
	"geminga/internal/base/sleep"
	"geminga/internal/cluster/records"
	"geminga/internal/front/ops"
)

const watchRetryDelay = time.Second

func newMetadataCommand() *cobra.Command {
	return newGroupCommand("metadata", "Show the records of the metadata store, decoded",
		newRecordCommand("ls [PREFIX]", "ls partitions/", "List the records whose keys start with a prefix, as of one moment", cobra.MaximumNArgs(1), (*recordViewer).list),
		newRecordCommand("get KEY", "get setup/settings", "Show one record", needsOne("key"), (*recordViewer).get),
		newRecordCommand("watch [PREFIX]", "watch catalog/ --json", "Show changes to the records as they happen, until interrupted", cobra.MaximumNArgs(1), (*recordViewer).watch))
}

type recordViewer struct {
	cmd    *cobra.Command
	client adminClient
	asJSON bool
}

func newRecordCommand(use, example, short string, args cobra.PositionalArgs, run func(v *recordViewer, key string) error) *cobra.Command {
	v := &recordViewer{}
	v.cmd = &cobra.Command{
		Use: use, Short: short, Args: args,
		Example: "  geminga metadata " + example,
		RunE:    func(_ *cobra.Command, args []string) error { return run(v, strings.Join(args, "")) },
	}
	v.client.addFlag(v.cmd)
	v.cmd.Flags().BoolVar(&v.asJSON, "json", false, "print a line of JSON for each record")
	return v.cmd
}

func (v *recordViewer) fetch(route, prefix, from string) (page ops.Records, err error) {
	query := url.Values{"prefix": {prefix}, "from": {from}}
	err = v.client.call(v.cmd.Context(), http.MethodGet, "metadata/"+route+"?"+query.Encode(), nil, &page)
	return page, err
}

func (v *recordViewer) list(prefix string) error {
	for from := ""; ; {
		page, err := v.fetch("records", prefix, from)
		if err != nil {
			return err
		}
		if from == "" && len(page.Records) == 0 {
			notef(v.cmd, "No key starts with %q.", prefix)
		}
		if err := v.printLines(page.Records); err != nil || page.Next == "" {
			return err
		}
		from = page.Next
	}
}

// watch goes on from where it was after a break, so it misses nothing.
func (v *recordViewer) watch(prefix string) error {
	ctx := v.cmd.Context()
	page, err := v.fetch("changes", prefix, "")
	if err != nil {
		return err
	}
	notef(v.cmd, "Watching from revision %d.", page.Revision)
	for from, failing := page.Next, false; ; {
		page, err := v.fetch("changes", prefix, from)
		_, passing := errors.AsType[passingError](err)
		switch {
		case ctx.Err() != nil:
			return nil
		case passing:
			if !failing {
				notef(v.cmd, "Still trying: %v", err)
			}
			sleep.For(ctx, watchRetryDelay)
		case err != nil:
			return err
		default:
			if err := v.printLines(page.Records); err != nil {
				return err
			}
			from = page.Next
		}
		failing = passing
	}
}

func (v *recordViewer) printLines(all []records.Record) error {
	for _, r := range all {
		var err error
		if v.asJSON {
			err = termtext.WriteJSON(v.cmd.OutOrStdout(), r)
		} else {
			err = printLine(v.cmd, "%s", termtext.Printable(recordLine(r)))
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func recordLine(r records.Record) string {
	line := r.Key
	if len(r.Names) > 0 {
		line += " (" + strings.Join(slices.Sorted(maps.Values(r.Names)), "; ") + ")"
	}
	switch {
	case r.Deleted:
		return line + " deleted"
	case r.Problem != "":
		return line + " " + describeUndecoded(r)
	}
	return line + " " + string(r.Value)
}

func describeUndecoded(r records.Record) string {
	return fmt.Sprintf("cannot be decoded (%s): %s", count(r.Size, "byte"), r.Problem)
}

func (v *recordViewer) get(key string) error {
	var r records.Record
	if err := v.client.call(v.cmd.Context(), http.MethodGet, "metadata/record?key="+url.QueryEscape(key), nil, &r); err != nil {
		return err
	}
	if v.asJSON {
		return termtext.WriteJSON(v.cmd.OutOrStdout(), r)
	}
	rows := [][]string{{"Key:", r.Key}, {"Type:", r.Type}, {"Revision:", fmt.Sprint(r.Revision)}}
	for _, id := range slices.Sorted(maps.Keys(r.Names)) {
		rows = append(rows, []string{"Id:", id + " is " + r.Names[id]})
	}
	if r.Problem != "" {
		return termtext.WriteTable(v.cmd.OutOrStdout(), append(rows, []string{"Value:", describeUndecoded(r)}))
	}
	var value bytes.Buffer
	if err := errors.Join(json.Indent(&value, r.Value, "", "  "), termtext.WriteTable(v.cmd.OutOrStdout(), rows)); err != nil {
		return err
	}
	for line := range strings.SplitSeq(value.String(), "\n") {
		if err := printLine(v.cmd, "%s", termtext.Printable(line)); err != nil {
			return err
		}
	}
	return nil
}
