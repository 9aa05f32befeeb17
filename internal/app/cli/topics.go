package cli

import (
	"net/http"
	"net/url"
	"strconv"

	"github.com/spf13/cobra"

	"geminga/internal/app/cli/policytext"
	"geminga/internal/base/name"
	"geminga/internal/front/view"
	"geminga/internal/topics/trashed"
)

const topicNamesHelp = "A TOPIC is persistent://TENANT/NAMESPACE/NAME, or TENANT/NAMESPACE/NAME, or just NAME in public/default."

func newTopicsCommand() *cobra.Command {
	group := newGroupCommand("topics", "List, create, inspect and maintain topics",
		newTopicsListCommand(), newTopicCreateCommand(), newTopicGrowCommand(), newTopicDeleteCommand(), newTopicPropertiesCommand(),
		newTopicStatsCommand(), newTopicDescribeCommand(), newTopicPeekCommand(),
		newTopicUnloadCommand(), newTruncateCommand(), newTerminateCommand(),
		newCompactCommand(), newChoreStatusCommand(compaction), newOffloadCommand(), newChoreStatusCommand(offloading))
	group.Long = group.Short + ".\n\n" + topicNamesHelp
	group.AddCommand(newGrantCommands(topicGrants)...)
	return group
}

// topicsPage is the most that the route gives at once.
const topicsPage = 1000

type topicSearch struct {
	text        string
	limit       uint
	partitioned bool
}

func newTopicsListCommand() *cobra.Command {
	const partitionedVerb = "list-partitioned-topics"
	var search topicSearch
	cmd := newAction(&cobra.Command{
		Use: "list [NAMESPACE]", Aliases: []string{partitionedVerb}, Short: "List the topics that you may see, in one namespace or in all",
		Example: examples("geminga topics list public/default", "geminga topics list --search order --limit 20"),
	}, func(a *action, args []string) error {
		search.partitioned = search.partitioned || a.cmd.CalledAs() == partitionedVerb
		all, err := search.run(a, args)
		if err != nil {
			return err
		}
		rows := table{{"NAME", "PARTITIONS", "CREATED"}}
		for _, t := range all {
			rows = append(rows, []string{t.Name, partitionsCell(t.Partitions), timeCell(t.Created)})
		}
		return a.show(all, rows)
	})
	cmd.Flags().StringVar(&search.text, "search", "", "only those with this `TEXT` in TENANT/NAMESPACE/NAME, in any case")
	cmd.Flags().UintVar(&search.limit, "limit", 0, "stop after `N` topics")
	cmd.Flags().BoolVar(&search.partitioned, "partitioned", false, "only partitioned topics")
	return cmd
}

func partitionsCell(n int) string {
	if n == 0 {
		return ""
	}
	return numberCell(n)
}

func (s topicSearch) run(a *action, args []string) ([]view.Topic, error) {
	query := url.Values{"search": {s.text}, "limit": {strconv.Itoa(topicsPage)}}
	if len(args) > 0 {
		ns, err := name.ParseNamespace(args[0])
		if err != nil {
			return nil, withExit(exitUsage, err)
		}
		// The search would give an empty list for a misspelt namespace.
		if err := a.get(namespacePath(ns)+"/bundles", nil); httpStatus(err) == http.StatusNotFound {
			return nil, err
		}
		query.Set("namespace", ns.String())
	}
	all := []view.Topic{}
	for {
		var page view.Topics
		if err := a.get("topics?"+query.Encode(), &page); err != nil {
			return nil, err
		}
		for _, t := range page.Topics {
			if s.partitioned && t.Partitions == 0 {
				continue
			}
			if s.limit > 0 && uint(len(all)) == s.limit {
				notef(a.cmd, "There are more; raise --limit to see them.")
				return all, nil
			}
			all = append(all, t)
		}
		if page.Next == "" {
			return all, nil
		}
		query.Set("after", page.Next)
	}
}

func newTopicCreateCommand() *cobra.Command {
	const partitionedVerb = "create-partitioned-topic"
	var partitions uint
	var pairs []string
	cmd := newAction(&cobra.Command{
		Use: "create NAME", Aliases: []string{partitionedVerb}, Short: "Create a topic", Long: "Create a topic.\n\n" + topicNamesHelp,
		Example: examples("geminga topics create orders", "geminga topics create acme/shop/clicks --partitions 8 --property owner=web"),
	}, onTopic(func(a *action, t name.Topic) error {
		properties, err := policytext.Pairs(pairs)
		switch {
		case err != nil:
			err = usageErrorf("--property %w", err)
		case partitions > 0:
			err = a.send(http.MethodPut, topicPath(t)+"/partitions", fields{"partitions": partitions, "properties": properties})
		case a.cmd.CalledAs() == partitionedVerb:
			err = usageErrorf("say how many partitions with --partitions")
		default:
			err = a.send(http.MethodPut, topicPath(t), properties)
		}
		if err != nil {
			return err
		}
		with := ""
		if partitions > 0 {
			with = " with " + count(int64(partitions), "partition")
		}
		return a.report(fields{"topic": t.String(), "partitions": partitions}, "Created %s%s.", t, with)
	}))
	cmd.Flags().UintVarP(&partitions, "partitions", "p", 0, "give it `N` partitions (default: a plain topic, which cannot grow)")
	cmd.Flags().StringArrayVar(&pairs, "property", nil, "a property as `KEY=VALUE`; may be repeated")
	return cmd
}

func newTopicGrowCommand() *cobra.Command {
	var wanted int
	cmd := newAskingAction(&cobra.Command{
		Use: "grow TOPIC", Aliases: []string{"update-partitioned-topic"}, Short: "Give a partitioned topic more partitions, after asking",
		Example: examples("geminga topics grow clicks --partitions 16"),
	}, onTopic(func(a *action, t name.Topic) error {
		if wanted < 1 {
			return usageErrorf("say how many partitions it is to have with --partitions")
		}
		present, err := a.partitionCount(t)
		// The server refuses all else, and says why.
		if err == nil && present > 0 && wanted > present {
			err = a.ask("Grow %s from %d to %d partitions? It cannot shrink again, and keys will move to other partitions.", t, present, wanted)
		}
		if err == nil && wanted != present {
			err = a.send(http.MethodPost, topicPath(t)+"/partitions", wanted)
		}
		if err != nil {
			return err
		}
		return a.report(fields{"topic": t.String(), "partitions": wanted}, "%s has %s.", t, count(wanted, "partition"))
	}))
	cmd.Flags().IntVarP(&wanted, "partitions", "p", 0, "the `N` partitions that it is to have in all (required)")
	return cmd
}

func newTopicDeleteCommand() *cobra.Command {
	var force bool
	cmd := newAskingAction(&cobra.Command{
		Use: "delete TOPIC", Aliases: []string{"delete-partitioned-topic"}, Short: "Delete a topic",
		Long:    "Delete a topic with its messages, subscriptions and schemas, or empty one partition. " + deletionHelp,
		Example: examples("geminga topics delete orders", "geminga topics delete acme/shop/clicks --force"),
	}, onTopic(func(a *action, t name.Topic) error {
		path, err := a.choosePath(t, "", "/partitions")
		if err != nil {
			return err
		}
		d := deletion{kind: trashed.Topic, name: t.String(), path: path, force: force}
		if a.wholeOf(t) != t {
			d.kind = trashed.Partition
		}
		return a.delete(d)
	}))
	cmd.Flags().BoolVarP(&force, "force", "f", false, "disconnect its producers and consumers")
	return cmd
}

func newTopicPropertiesCommand() *cobra.Command {
	var removed []string
	cmd := newAction(&cobra.Command{
		Use: "properties TOPIC [KEY=VALUE...]", Aliases: []string{"get-properties", "update-properties"},
		Short:   "Show a topic's properties, after setting or removing some",
		Example: examples("geminga topics properties orders", "geminga topics properties orders owner=billing --remove draft"),
	}, onName(name.ParseTopic, func(a *action, t name.Topic, pairs []string) error {
		path := topicPath(t) + "/properties"
		given, err := policytext.Pairs(pairs)
		if err != nil {
			return withExit(exitUsage, err)
		}
		if len(removed) > 0 {
			err = a.send(http.MethodDelete, path+"?"+url.Values{"key": removed}.Encode(), nil)
		}
		if err == nil && len(given) > 0 {
			err = a.send(http.MethodPut, path, given)
		}
		if err != nil {
			return err
		}
		var properties map[string]string
		if err := a.get(path, &properties); err != nil {
			return err
		}
		return a.show(properties, pairsTable("PROPERTY", properties))
	}))
	cmd.Flags().StringArrayVar(&removed, "remove", nil, "remove the property with this `KEY`; may be repeated")
	return cmd
}
