package cli

import (
	"net/http"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"geminga/internal/base/name"
	"geminga/internal/front/view"
	"geminga/internal/topics/trashed"
)

func newNamespacesCommand() *cobra.Command {
	group := newGroupCommand("namespaces", "List, create and delete namespaces, and say who may use them",
		newAction(&cobra.Command{
			Use: "list [TENANT]", Short: "List the namespaces that you may see",
			Example: examples("geminga namespaces list", "geminga namespaces list acme"),
		}, listNamespaces),
		newAction(&cobra.Command{
			Use: "get NAMESPACE", Aliases: []string{"policies"}, Short: "Show a namespace's bundles, its own policies and its grants",
			Long:    "Show a namespace's bundles, its own policies and its grants. With --json, this is Pulsar's document of the namespace.",
			Example: examples("geminga namespaces get acme/shop"),
		}, onNamespace(getNamespace)),
		newAction(&cobra.Command{
			Use: "unload NAMESPACE", Short: "Close a namespace's topics, and spread its bundles anew; clients reconnect",
			Example: examples("geminga namespaces unload acme/shop"),
		}, onNamespace(unloadNamespace)),
		newNamespaceCreateCommand(), newNamespaceDeleteCommand(), newClearBacklogCommand())
	group.AddCommand(newGrantCommands(namespaceGrants)...)
	return group
}

func listNamespaces(a *action, args []string) error {
	var visible view.Namespaces
	if err := a.get("namespaces", &visible); err != nil {
		return err
	}
	all := visible.Namespaces
	if len(args) > 0 {
		if err := name.ValidateTenant(args[0]); err != nil {
			return withExit(exitUsage, err)
		}
		all = slices.DeleteFunc(all, func(ns view.Namespace) bool { return !strings.HasPrefix(ns.Name, args[0]+"/") })
		// Pulsar's route tells an empty tenant from one that is missing, or closed to the caller.
		if len(all) == 0 {
			if err := a.get(pulsarAPI+"namespaces/"+plainSegment(args[0]), nil); err != nil {
				return err
			}
		}
	}
	rows := table{{"NAME", "TOPICS", "BUNDLES"}}
	for _, ns := range all {
		rows = append(rows, []string{ns.Name, numberCell(ns.Topics), numberCell(ns.Bundles)})
	}
	return a.show(all, rows)
}

func getNamespace(a *action, ns name.Namespace) error {
	var document struct {
		Bundles struct{ NumBundles int }
		Grants  struct {
			Roles         map[string][]string `json:"namespace_auth"`
			Subscriptions map[string][]string `json:"subscription_auth_roles"`
		} `json:"auth_policies"`
	}
	whole, err := a.getBoth(namespacePath(ns), &document)
	if err != nil {
		return err
	}
	applied, err := a.appliedPolicies(policyTarget{namespace: ns})
	if err != nil {
		return err
	}
	summary := table{{"Name", ns.String()}, {"Bundles", numberCell(document.Bundles.NumBundles)}}
	return a.show(whole, append([]table{summary, policiesTable(overridden(applied))}, grantList(document.Grants).tables()...)...)
}

func unloadNamespace(a *action, ns name.Namespace) error {
	if err := a.send(http.MethodPut, namespacePath(ns)+"/unload", nil); err != nil {
		return err
	}
	return a.report(fields{"namespace": ns.String()}, "Unloaded %s.", ns)
}

func newNamespaceCreateCommand() *cobra.Command {
	var bundles uint
	cmd := newAction(&cobra.Command{
		Use: "create TENANT/NAME", Short: "Create a namespace",
		Example: examples("geminga namespaces create acme/shop", "geminga namespaces create acme/events --bundles 64"),
	}, onNamespace(func(a *action, ns name.Namespace) error {
		if err := a.send(http.MethodPut, namespacePath(ns), fields{"bundles": fields{"numBundles": bundles}}); err != nil {
			return err
		}
		return a.report(fields{"namespace": ns.String()}, "Created namespace %s.", ns)
	}))
	cmd.Flags().UintVarP(&bundles, "bundles", "b", 0, "start with `N` bundles (default: the broker's setting)")
	return cmd
}

func newNamespaceDeleteCommand() *cobra.Command {
	var force bool
	cmd := newAskingAction(&cobra.Command{
		Use: "delete NAMESPACE", Short: "Delete a namespace", Long: "Delete a namespace that has no topics. " + deletionHelp,
		Example: examples("geminga namespaces delete acme/shop"),
	}, onNamespace(func(a *action, ns name.Namespace) error {
		return a.delete(deletion{kind: trashed.Namespace, name: ns.String(), path: namespacePath(ns), force: force})
	}))
	cmd.Flags().BoolVarP(&force, "force", "f", false, "delete its topics too, if the brokers' settings allow that")
	return cmd
}

func newClearBacklogCommand() *cobra.Command {
	var subscription subscriptionFlag
	cmd := newAskingAction(&cobra.Command{
		Use: "clear-backlog NAMESPACE", Short: "Acknowledge every backlog in a namespace, after asking",
		Example: examples("geminga namespaces clear-backlog acme/shop --subscription billing", "geminga namespaces clear-backlog acme/staging --yes"),
	}, onNamespace(func(a *action, ns name.Namespace) error {
		path, whose, result := namespacePath(ns)+"/clearBacklog", "every subscription", fields{"namespace": ns.String()}
		if subscription != "" {
			path, whose, result["subscription"] = path+"/"+formSegment(string(subscription)), "subscription "+string(subscription), subscription
		}
		if err := a.ask("Drop the backlog of %s on every topic of %s?", whose, ns); err != nil {
			return err
		}
		if err := a.send(http.MethodPost, path, nil); err != nil {
			return err
		}
		return a.report(result, "Cleared the backlog of %s in %s.", whose, ns)
	}))
	cmd.Flags().VarP(&subscription, "subscription", "s", "only that of the subscriptions with this `NAME`")
	return cmd
}
