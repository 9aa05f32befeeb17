package cli

import (
	"cmp"
	"net/http"
	"strings"

	"github.com/spf13/cobra"

	"geminga/internal/front/view"
	"geminga/internal/topics/trashed"
)

func newTenantsCommand() *cobra.Command {
	return newGroupCommand("tenants", "List, create, change and delete tenants",
		newAction(&cobra.Command{
			Use: "list", Short: "List the tenants", Example: examples("geminga tenants list"),
		}, listTenants),
		newAction(&cobra.Command{
			Use: "get TENANT", Short: "Show a tenant's admin roles and clusters", Example: examples("geminga tenants get acme"),
		}, onTenant(getTenant)),
		newTenantCreateCommand(), newTenantUpdateCommand(), newTenantDeleteCommand())
}

type tenantSummary struct {
	Name       string `json:"name"`
	Namespaces int    `json:"namespaces"`
	Topics     int    `json:"topics"`
}

func listTenants(a *action, _ []string) error {
	var names []string
	var visible view.Namespaces
	if err := a.get(pulsarAPI+"tenants", &names); err != nil {
		return err
	}
	if err := a.get("namespaces", &visible); err != nil {
		return err
	}
	sums := map[string]tenantSummary{}
	for _, ns := range visible.Namespaces {
		tenant, _, _ := strings.Cut(ns.Name, "/")
		sums[tenant] = tenantSummary{Namespaces: sums[tenant].Namespaces + 1, Topics: sums[tenant].Topics + ns.Topics}
	}
	all, rows := []tenantSummary{}, table{{"NAME", "NAMESPACES", "TOPICS"}}
	for _, tenant := range names {
		sum := sums[tenant]
		all = append(all, tenantSummary{tenant, sum.Namespaces, sum.Topics})
		rows = append(rows, []string{tenant, numberCell(sum.Namespaces), numberCell(sum.Topics)})
	}
	return a.show(all, rows)
}

type tenantInfo struct {
	AdminRoles      []string `json:"adminRoles"`
	AllowedClusters []string `json:"allowedClusters"`
}

func (t *tenantInfo) addFlags(cmd *cobra.Command) {
	cmd.Flags().StringSliceVarP(&t.AdminRoles, "admin-roles", "r", []string{}, "the `ROLES` that administer it, separated by commas")
	cmd.Flags().StringSliceVarP(&t.AllowedClusters, "allowed-clusters", "c", []string{}, "the `CLUSTERS` that it may use; none is any")
}

func (t tenantInfo) named(tenant string) fields {
	return fields{"name": tenant, "adminRoles": t.AdminRoles, "allowedClusters": t.AllowedClusters}
}

func getTenant(a *action, tenant string) error {
	var info tenantInfo
	if err := a.get(tenantPath(tenant), &info); err != nil {
		return err
	}
	return a.show(info.named(tenant), table{
		{"Name", tenant},
		{"Admin roles", strings.Join(info.AdminRoles, ", ")},
		{"Clusters", cmp.Or(strings.Join(info.AllowedClusters, ", "), "any")},
	})
}

func newTenantCreateCommand() *cobra.Command {
	var info tenantInfo
	cmd := newAction(&cobra.Command{
		Use: "create NAME", Short: "Create a tenant", Example: examples("geminga tenants create acme --admin-roles alice,bob"),
	}, onTenant(func(a *action, tenant string) error {
		if err := a.send(http.MethodPut, tenantPath(tenant), info); err != nil {
			return err
		}
		return a.report(info.named(tenant), "Created tenant %s.", tenant)
	}))
	info.addFlags(cmd)
	return cmd
}

func newTenantUpdateCommand() *cobra.Command {
	var given tenantInfo
	cmd := newAction(&cobra.Command{
		Use: "update TENANT", Short: "Replace a tenant's admin roles or its clusters, and keep the other",
		Example: examples("geminga tenants update acme --admin-roles alice,carol", "geminga tenants update acme --admin-roles ''"),
	}, onTenant(func(a *action, tenant string) error {
		var info tenantInfo
		if err := a.get(tenantPath(tenant), &info); err != nil {
			return err
		}
		if a.cmd.Flags().Changed("admin-roles") {
			info.AdminRoles = given.AdminRoles
		}
		if a.cmd.Flags().Changed("allowed-clusters") {
			info.AllowedClusters = given.AllowedClusters
		}
		if err := a.send(http.MethodPost, tenantPath(tenant), info); err != nil {
			return err
		}
		return a.report(info.named(tenant), "Updated tenant %s.", tenant)
	}))
	given.addFlags(cmd)
	cmd.MarkFlagsOneRequired("admin-roles", "allowed-clusters")
	return cmd
}

func newTenantDeleteCommand() *cobra.Command {
	var force bool
	cmd := newAskingAction(&cobra.Command{
		Use: "delete TENANT", Short: "Delete a tenant", Long: "Delete a tenant that has no namespaces. " + deletionHelp,
		Example: examples("geminga tenants delete acme"),
	}, onTenant(func(a *action, tenant string) error {
		return a.delete(deletion{kind: trashed.Tenant, name: tenant, path: tenantPath(tenant), force: force})
	}))
	cmd.Flags().BoolVarP(&force, "force", "f", false, "delete its namespaces and topics too, if the brokers' settings allow that")
	return cmd
}
