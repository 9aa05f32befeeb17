package cli

import (
	"maps"
	"net/http"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"geminga/internal/base/name"
)

// A grantHolder is a kind of thing on which roles are granted actions.
type grantHolder struct {
	group, placeholder, sample string
	// reserves says that it can also keep a subscription for some roles.
	reserves bool
	parse    func(string) (grantTarget, error)
}

type grantTarget struct{ name, path string }

var (
	namespaceGrants = grantHolder{"namespaces", "NAMESPACE", "acme/shop", true, func(text string) (grantTarget, error) {
		ns, err := name.ParseNamespace(text)
		return grantTarget{ns.String(), namespacePath(ns) + "/permissions"}, err
	}}
	topicGrants = grantHolder{"topics", "TOPIC", "orders", false, func(text string) (grantTarget, error) {
		t, err := name.ParseTopic(text)
		return grantTarget{t.String(), topicPath(t) + "/permissions"}, err
	}}
)

func (h grantHolder) example(verb, flags string) string {
	return examples(strings.TrimSpace("geminga " + h.group + " " + verb + " " + h.sample + " " + flags))
}

// grantList has actions by role, and the roles that each subscription is kept for.
type grantList struct {
	Roles         map[string][]string `json:"roles"`
	Subscriptions map[string][]string `json:"subscriptions,omitempty"`
}

func (g grantList) tables() []table {
	list := func(rows table, lists map[string][]string) table {
		for _, key := range slices.Sorted(maps.Keys(lists)) {
			rows = append(rows, []string{key, strings.Join(lists[key], ",")})
		}
		return rows
	}
	return []table{list(table{{"ROLE", "ACTIONS"}}, g.Roles), list(table{{"SUBSCRIPTION", "KEPT FOR"}}, g.Subscriptions)}
}

func newGrantCommands(h grantHolder) []*cobra.Command {
	list := newAction(&cobra.Command{
		Use: "grants " + h.placeholder, Aliases: []string{"permissions"}, Short: "List what each role may do", Example: h.example("grants", ""),
	}, onName(h.parse, func(a *action, target grantTarget, _ []string) error {
		var grants grantList
		err := a.get(target.path, &grants.Roles)
		if err == nil && h.reserves {
			err = a.get(target.path+"/subscription", &grants.Subscriptions)
		}
		if err != nil {
			return err
		}
		return a.show(grants, grants.tables()...)
	}))

	var g grantChange
	grant := newAction(&cobra.Command{
		Use: "grant " + h.placeholder, Aliases: []string{"grant-permission"}, Short: "Give a role some actions, in place of those that it has",
		Example: h.example("grant", "--role billing --actions produce,consume"),
	}, onName(h.parse, g.grant))
	revoke := newAction(&cobra.Command{
		Use: "revoke " + h.placeholder, Aliases: []string{"revoke-permission"}, Short: "Take a role's actions away",
		Example: h.example("revoke", "--role billing"),
	}, onName(h.parse, g.revoke))
	for _, cmd := range []*cobra.Command{grant, revoke} {
		cmd.Flags().StringVarP(&g.role, "role", "r", "", "the `ROLE` (required)")
	}
	grant.Flags().StringSliceVarP(&g.actions, "actions", "a", nil, "the `ACTIONS`: produce, consume, or both with a comma")
	if h.reserves {
		grant.Flags().VarP(&g.subscription, "subscription", "s", "instead, add the role to those that the subscription with this `NAME` is kept for")
		revoke.Flags().VarP(&g.subscription, "subscription", "s", "instead, remove the role from those that the subscription with this `NAME` is kept for")
		grant.MarkFlagsMutuallyExclusive("actions", "subscription")
	}
	return []*cobra.Command{list, grant, revoke}
}

type grantChange struct {
	role         string
	actions      []string
	subscription subscriptionFlag
}

func (g *grantChange) result(target grantTarget) fields {
	result := fields{"name": target.name, "role": g.role}
	if g.subscription != "" {
		result["subscription"] = g.subscription
	} else {
		result["actions"] = append([]string{}, g.actions...)
	}
	return result
}

func (g *grantChange) grant(a *action, target grantTarget, _ []string) error {
	if g.role == "" || len(g.actions) == 0 && g.subscription == "" {
		return usageErrorf("give --role and --actions; see %s --help", a.cmd.CommandPath())
	}
	if g.subscription != "" {
		return g.reserve(a, target)
	}
	if err := a.send(http.MethodPost, target.path+"/"+plainSegment(g.role), g.actions); err != nil {
		return err
	}
	return a.report(g.result(target), "Role %s may %s on %s.", g.role, strings.Join(g.actions, " and "), target.name)
}

func (g *grantChange) reserve(a *action, target grantTarget) error {
	var kept map[string][]string
	if err := a.get(target.path+"/subscription", &kept); err != nil {
		return err
	}
	roles := slices.Compact(slices.Sorted(slices.Values(append(kept[string(g.subscription)], g.role))))
	if err := a.send(http.MethodPost, target.path+"/subscription/"+formSegment(string(g.subscription)), roles); err != nil {
		return err
	}
	return a.report(g.result(target), "Subscription %s in %s is kept for %s.", g.subscription, target.name, strings.Join(roles, ", "))
}

func (g *grantChange) revoke(a *action, target grantTarget, _ []string) error {
	if g.role == "" {
		return usageErrorf("give --role; see %s --help", a.cmd.CommandPath())
	}
	listing, path, what := target.path, target.path, target.name
	if g.subscription != "" {
		listing, path, what = path+"/subscription", path+"/"+formSegment(string(g.subscription)), "subscription "+string(g.subscription)+" in "+what
	}
	// The server is content to revoke nothing, which would let a misspelt role keep its grant.
	var lists map[string][]string
	if err := a.get(listing, &lists); err != nil {
		return err
	}
	if g.subscription == "" && lists[g.role] == nil || g.subscription != "" && !slices.Contains(lists[string(g.subscription)], g.role) {
		return notFoundf("role %q has no grant on %s", g.role, what)
	}
	if err := a.send(http.MethodDelete, path+"/"+plainSegment(g.role), nil); err != nil {
		return err
	}
	return a.report(g.result(target), "Revoked the grant of role %s on %s.", g.role, what)
}
