package cli

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"geminga/internal/app/cli/termtext"
	"geminga/internal/base/bundle"
	"geminga/internal/base/name"
	"geminga/internal/front/ops"
)

const defaultNamespace = "public/default"

func newBundlesCommand() *cobra.Command {
	return newGroupCommand("bundles", "List, split and unload a namespace's bundles",
		newBundlesListCommand(), newSplitCommand(), newUnloadCommand())
}

// bundleTarget is a namespace, and one of its bundles unless span is empty.
type bundleTarget struct {
	namespace name.Namespace
	span      string
}

// parseTarget reads [NAMESPACE] [RANGE], or both in one word as plans and logs
// write them. A range may also be one of the aliases.
func parseTarget(args []string, aliases ...string) (t bundleTarget, err error) {
	text := strings.Join(args, "/")
	namespace, hasSpan := defaultNamespace, false
	switch slashes := strings.Count(text, "/"); {
	case len(args) == 0:
	case slashes == 0:
		t.span, hasSpan = text, true
	case slashes == 1:
		namespace = text
	default:
		last := strings.LastIndex(text, "/")
		namespace, t.span, hasSpan = text[:last], text[last+1:], true
	}
	if hasSpan && !slices.Contains(aliases, t.span) {
		if _, err := bundle.ParseRange(t.span); err != nil {
			return t, fmt.Errorf("%.80q is neither a namespace such as public/default nor a range such as 0x00000000_0x10000000", t.span)
		}
	}
	t.namespace, err = name.ParseNamespace(namespace)
	return t, err
}

func (t bundleTarget) String() string {
	return strings.TrimSuffix(t.namespace.String()+"/"+t.span, "/")
}

// put calls one of Pulsar's own routes. Names and ranges need no escaping.
func (t bundleTarget) put(ctx context.Context, client adminClient, action string, query url.Values, body any) error {
	return client.call(ctx, http.MethodPut, "/admin/v2/namespaces/"+t.String()+"/"+action+"?"+query.Encode(), body, nil)
}

func (t bundleTarget) list(ctx context.Context, client adminClient) (bundles []ops.Bundle, err error) {
	err = client.call(ctx, http.MethodGet, "bundles/"+t.namespace.String(), nil, &bundles)
	return bundles, err
}

func printBundles(cmd *cobra.Command, bundles []ops.Bundle) error {
	rows := [][]string{{"RANGE", "OWNER", "TOPICS", "LOADED", "CLIENTS", "MSG/S", "BYTES/S"}}
	for _, b := range bundles {
		rows = append(rows, append([]string{b.Range, b.Owner, strconv.Itoa(b.Topics)}, loadCells(b.Load)...))
	}
	return termtext.WriteTable(cmd.OutOrStdout(), rows)
}

func newBundlesListCommand() *cobra.Command {
	var client adminClient
	var asJSON bool
	cmd := &cobra.Command{
		Use:     "list [NAMESPACE]",
		Short:   "List the bundles of a namespace, public/default by default, with their owners and loads",
		Example: "  geminga bundles list\n  geminga bundles list acme/orders --json",
		Args:    cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			namespace, err := name.ParseNamespace(append(args, defaultNamespace)[0])
			if err != nil {
				return err
			}
			bundles, err := bundleTarget{namespace: namespace}.list(cmd.Context(), client)
			if err != nil {
				return err
			}
			if asJSON {
				return termtext.WriteJSON(cmd.OutOrStdout(), bundles)
			}
			return printBundles(cmd, bundles)
		},
	}
	client.addBrokerFlag(cmd)
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	return cmd
}

type splitRequest struct {
	algorithm string
	at        []string
	unload    bool
}

func newSplitCommand() *cobra.Command {
	var client adminClient
	var request splitRequest
	cmd := &cobra.Command{
		Use:   "split [NAMESPACE] RANGE|LARGEST|HOT",
		Short: "Cut a bundle into pieces that can have different owners",
		Long: "Cut a bundle into pieces that can have different owners. No data moves, and without --unload no client notices.\n\n" +
			"LARGEST is the bundle with the most topics, and HOT the one with the most traffic. The namespace is public/default by default.",
		Example: `  geminga bundles split acme/orders HOT --unload
  geminga bundles split 0x00000000_0x40000000`,
		Args: cobra.MaximumNArgs(2),
		RunE: func(cmd *cobra.Command, args []string) error {
			target, err := parseTarget(args, "LARGEST", "HOT")
			if err != nil {
				return err
			}
			if target.span == "" {
				return errors.New("name a range, LARGEST or HOT; geminga bundles list shows the ranges")
			}
			pieces, err := request.send(cmd.Context(), client, target)
			if err != nil {
				return err
			}
			if len(pieces) == 0 {
				return printLine(cmd, "The algorithm found no place to cut %s, so nothing changed.", target)
			}
			if err := printLine(cmd, "Split %s into %s.", target, count(len(pieces), "bundle")); err != nil {
				return err
			}
			return printBundles(cmd, pieces)
		},
	}
	client.addBrokerFlag(cmd)
	cmd.Flags().StringVar(&request.algorithm, "algorithm", "", fmt.Sprintf("`NAME` of one of %v (default: the broker's)", bundle.Algorithms()))
	cmd.Flags().StringSliceVar(&request.at, "at", nil, "cut at these `HASHES`, such as 0x08000000, by specified_positions_divide")
	cmd.Flags().BoolVar(&request.unload, "unload", false, "spread the pieces over the brokers at once")
	return cmd
}

// send returns the bundles that are new, since Pulsar's route does not name them.
func (r splitRequest) send(ctx context.Context, client adminClient, target bundleTarget) ([]ops.Bundle, error) {
	var body any
	if len(r.at) > 0 {
		if r.algorithm != "" && r.algorithm != string(bundle.SpecifiedPositionsDivide) {
			return nil, fmt.Errorf("--at is only for %s; leave out --algorithm", bundle.SpecifiedPositionsDivide)
		}
		positions, err := parsePositions(r.at)
		if err != nil {
			return nil, err
		}
		r.algorithm, body = string(bundle.SpecifiedPositionsDivide), positions
	}
	query := url.Values{"unload": {strconv.FormatBool(r.unload)}}
	if r.algorithm != "" {
		query.Set("splitAlgorithmName", r.algorithm)
	}
	before, err := target.list(ctx, client)
	if err != nil {
		return nil, err
	}
	if err := target.put(ctx, client, "split", query, body); err != nil {
		return nil, err
	}
	after, err := target.list(ctx, client)
	if err != nil {
		return nil, fmt.Errorf("the split succeeded, but its pieces cannot be listed: %w", err)
	}
	return slices.DeleteFunc(after, func(b ops.Bundle) bool {
		return slices.ContainsFunc(before, func(old ops.Bundle) bool { return old.Range == b.Range })
	}), nil
}

// parsePositions takes decimal too, as topicHashPositions gives it.
func parsePositions(texts []string) (positions []uint64, err error) {
	for _, text := range texts {
		digits, base := strings.ToLower(strings.TrimSpace(text)), 10
		if hex, ok := strings.CutPrefix(digits, "0x"); ok {
			digits, base = hex, 16
		}
		position, err := strconv.ParseUint(digits, base, 32)
		if err != nil {
			return nil, fmt.Errorf("--at has %.40q, but takes hashes from 0x00000000 to 0xffffffff", text)
		}
		positions = append(positions, position)
	}
	return positions, nil
}

func newUnloadCommand() *cobra.Command {
	var client adminClient
	var destination string
	cmd := &cobra.Command{
		Use:   "unload [NAMESPACE] [RANGE]",
		Short: "Hand a bundle to another broker, or spread all of a namespace's anew",
		Example: `  geminga bundles unload acme/orders 0x00000000_0x40000000 --to broker-2
  geminga bundles unload acme/orders`,
		Args: cobra.MaximumNArgs(2),
		RunE: func(cmd *cobra.Command, args []string) error {
			target, err := parseTarget(args)
			query := url.Values{}
			switch {
			case err != nil:
				return err
			case len(args) == 0:
				return errors.New("name a range, or a namespace to unload all of its bundles; geminga bundles list shows the ranges")
			case destination != "" && target.span == "":
				return errors.New("--to is for one bundle; name its range too")
			case destination != "":
				query.Set("destinationBroker", destination)
			}
			if err := target.put(cmd.Context(), client, "unload", query, nil); err != nil {
				return err
			}
			return printLine(cmd, "Unloaded %s.", target)
		},
	}
	client.addBrokerFlag(cmd)
	cmd.Flags().StringVar(&destination, "to", "", "`NAME` of the broker that is to own the bundle (default: the leader's choice)")
	return cmd
}
