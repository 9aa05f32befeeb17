package cli

import (
	"cmp"
	"net/url"
	"strings"

	"github.com/spf13/cobra"

	"geminga/internal/base/name"
	"geminga/internal/front/view"
)

func newGroupsCommand() *cobra.Command {
	return newGroupCommand("groups", "List and describe Kafka's consumer groups", newGroupsListCommand(), newGroupDescribeCommand())
}

// groupsPage is the most that the route gives at once.
const groupsPage = "200"

func newGroupsListCommand() *cobra.Command {
	var search, topic string
	cmd := newAction(&cobra.Command{
		Use: "list [NAMESPACE]", Short: "List the groups of a namespace, public/default by default, with their lag and why any is stuck",
		Example: examples("geminga groups list", "geminga groups list acme/shop --search billing", "geminga groups list --topic orders"),
	}, func(a *action, args []string) error {
		query, fallback := url.Values{"search": {search}, "limit": {groupsPage}}, defaultNamespace
		if topic != "" {
			t, err := name.ParseTopic(topic)
			if err != nil {
				return usageErrorf("--topic: %w", err)
			}
			query.Set("topic", t.String())
			fallback = t.Namespace.String()
		}
		return onNamespace(func(a *action, ns name.Namespace) error { return listGroups(a, ns, query) })(a, append(args, fallback))
	})
	cmd.Flags().StringVar(&search, "search", "", "only those with this `TEXT` in their ids")
	cmd.Flags().StringVar(&topic, "topic", "", "only those on this `TOPIC`, whose namespace is then the default")
	return cmd
}

func listGroups(a *action, ns name.Namespace, query url.Values) error {
	all, rows := []view.Group{}, table{{"GROUP", "STATE", "MEMBERS", "TOPICS", "LAG", "STUCK"}}
	for {
		var page view.Groups
		if err := a.get("groups/"+namespaceSegments(ns)+"?"+query.Encode(), &page); err != nil {
			return err
		}
		for _, g := range page.Groups {
			var reasons []string
			for _, stuck := range g.Stuck {
				reasons = append(reasons, stuckCell(stuck.Reason))
			}
			rows = append(rows, []string{g.ID, g.State, numberCell(g.MemberCount), numberCell(len(g.Topics)), lagCell(g), strings.Join(reasons, ", ")})
		}
		if all = append(all, page.Groups...); page.Next == "" {
			return a.show(all, rows)
		}
		query.Set("after", page.Next)
	}
}

func stuckCell(reason string) string { return strings.ReplaceAll(reason, "_", " ") }

// lagCell marks a sum that leaves out some partitions.
func lagCell(g view.Group) string {
	if g.LagUnknown > 0 {
		return numberCell(g.Lag) + "+"
	}
	return numberCell(g.Lag)
}

func newGroupDescribeCommand() *cobra.Command {
	var namespace string
	cmd := newAction(&cobra.Command{
		Use: "describe GROUP", Short: "Show a group's members, its offset and lag in each partition, and why it is stuck",
		Example: examples("geminga groups describe billing", "geminga groups describe billing --namespace acme/shop"),
	}, func(a *action, args []string) error {
		ns, err := name.ParseNamespace(namespace)
		if err != nil {
			return usageErrorf("--namespace: %w", err)
		}
		var g view.GroupDescription
		if err := a.get("group/"+namespaceSegments(ns)+"?"+url.Values{"id": {args[0]}}.Encode(), &g); err != nil {
			return err
		}
		return a.show(g, groupTables(g)...)
	})
	cmd.Flags().StringVar(&namespace, "namespace", defaultNamespace, "the group's `NAMESPACE`")
	return cmd
}

func groupTables(g view.GroupDescription) []table {
	summary := table{{"Group", g.ID}, {"State", g.State}, {"Type", g.Type}, {"Assignor", g.Assignor}, {"Coordinator", g.Coordinator}, {"Lag", lagCell(g.Group)}}
	for _, stuck := range g.Stuck {
		summary = append(summary, []string{"Stuck", cmp.Or(stuck.Detail, stuckCell(stuck.Reason))})
	}
	members := table{{"MEMBER", "CLIENT", "INSTANCE", "HOST", "PARTITIONS"}}
	for _, m := range g.Members {
		members = append(members, []string{m.ID, m.ClientID, m.InstanceID, m.Host, numberCell(m.Partitions)})
	}
	partitions := table{{"TOPIC", "PARTITION", "COMMITTED", "END", "LAG", "LAST COMMIT", "MEMBER", "STUCK"}}
	for _, p := range g.Partitions {
		partitions = append(partitions, []string{
			p.Topic, numberCell(p.Partition), knownCell(p.Committed), knownCell(p.End), knownCell(p.Lag), timeCell(p.CommitTime), p.Member, stuckCell(p.Stuck),
		})
	}
	return []table{summary, members, partitions}
}
