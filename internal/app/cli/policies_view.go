package cli

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"geminga/internal/app/cli/policytext"
	"geminga/internal/base/name"
	"geminga/internal/front/view"
	"geminga/internal/topics/policy"
)

const policyTargetHelp = "A name with one slash is a namespace, and any other is a topic. A topic's own policy wins over its global one, " +
	"that over its namespace's, and that over the broker's settings."

// policyTarget is a namespace, or if topic is set, that topic's own or global policies.
type policyTarget struct {
	namespace name.Namespace
	topic     name.Topic
	global    bool
}

func parsePolicyTarget(text string) (t policyTarget, err error) {
	if strings.Count(text, "/") == 1 {
		t.namespace, err = name.ParseNamespace(text)
	} else {
		t.topic, err = name.ParseTopic(text)
	}
	return t, err
}

func (t policyTarget) isTopic() bool { return t.topic != name.Topic{} }

// place is the target's name among the places that a policy can come from.
func (t policyTarget) place() string {
	switch {
	case !t.isTopic():
		return view.FromNamespace
	case t.global:
		return view.FromGlobal
	}
	return view.FromTopic
}

func (t policyTarget) String() string {
	if t.isTopic() {
		return t.topic.String()
	}
	return t.namespace.String()
}

// path ends with a query, to which more may be added.
func (t policyTarget) path(subpath string) string {
	if t.isTopic() {
		return fmt.Sprintf("%s/%s?isGlobal=%t", topicPath(t.topic), subpath, t.global)
	}
	return namespacePath(t.namespace) + "/" + subpath + "?"
}

// appliedPolicy is what applies, with its name and value as they are typed.
type appliedPolicy struct {
	Name string `json:"name"`
	Text string `json:"text"`
	view.Policy
	form policytext.Policy
}

// appliedPolicies are sorted by name.
func (a *action) appliedPolicies(t policyTarget) ([]appliedPolicy, error) {
	var traced []view.Policy
	path := "namespaces/" + namespaceSegments(t.namespace) + "/policies"
	if t.isTopic() {
		path = fmt.Sprintf("%s/policies?isGlobal=%t", topicViewPath(t.topic), t.global)
	}
	if err := a.get(path, &traced); err != nil {
		return nil, err
	}
	all := []appliedPolicy{}
	for _, p := range traced {
		if kind := policy.Kind(p.Kind); kind.Field() != nil {
			form := policytext.Of(kind)
			all = append(all, appliedPolicy{form.Name, form.Format(p.Value), p, form})
		} else { // The server is newer than this command.
			all = append(all, appliedPolicy{Name: p.Kind, Text: string(p.Value), Policy: p})
		}
	}
	slices.SortStableFunc(all, func(a, b appliedPolicy) int { return cmp.Compare(a.Name, b.Name) })
	return all, nil
}

// overridden leaves out the policies that are the broker's defaults.
func overridden(all []appliedPolicy) []appliedPolicy {
	return slices.DeleteFunc(all, func(p appliedPolicy) bool { return len(p.Set) == 0 && (p.From == "" || p.From == view.FromBroker) })
}

func (p appliedPolicy) title() string {
	if p.Subscription != "" {
		return p.Name + " of " + p.Subscription
	}
	return p.Name
}

func (p appliedPolicy) source() string {
	if p.From == "" || p.From == view.FromBroker || p.Set[p.From] != nil {
		return p.From
	}
	return p.From + " (implied)"
}

func policiesTable(all []appliedPolicy) table {
	rows := table{{"POLICY", "FROM", "VALUE"}}
	for _, p := range all {
		rows = append(rows, []string{p.title(), p.source(), p.Text})
	}
	return rows
}

func newPoliciesListCommand() *cobra.Command {
	var onlySet bool
	cmd := newAction(&cobra.Command{
		Use: "list [NAMESPACE|TOPIC]", Short: "List what applies and where it comes from; or, with no name, the policies that exist",
		Long:    "List what applies and where it comes from; or, with no name, the policies that exist and what they take.\n\n" + policyTargetHelp,
		Example: examples("geminga policies list orders", "geminga policies list acme/shop --set", "geminga policies list"),
	}, func(a *action, args []string) error {
		if len(args) == 0 && onlySet {
			return usageErrorf("--set needs a namespace or a topic")
		} else if len(args) == 0 {
			return listPolicyForms(a)
		}
		target, err := parsePolicyTarget(args[0])
		if err != nil {
			return withExit(exitUsage, err)
		}
		all, err := a.appliedPolicies(target)
		if err != nil {
			return err
		}
		if onlySet {
			all = overridden(all)
		}
		return a.show(all, policiesTable(all))
	})
	cmd.Flags().BoolVar(&onlySet, "set", false, "leave out the broker's defaults")
	cmd.ValidArgsFunction = completePolicyArgs
	return cmd
}

func listPolicyForms(a *action) error {
	var all []fields
	rows := table{{"POLICY", "SET ON", "TAKES"}}
	for _, p := range policytext.All() {
		var places []string
		if p.Namespace != "" {
			places = append(places, view.FromNamespace)
		}
		if p.Topic != "" {
			places = append(places, view.FromTopic)
		}
		all = append(all, fields{"name": p.Name, "about": p.About, "setOn": places, "takes": p.Syntax()})
		rows = append(rows, []string{p.Name, strings.Join(places, ","), p.Syntax()})
	}
	return a.show(all, rows)
}

func getPolicy(a *action, r policyRequest, _ []string) error {
	p, err := r.current(a)
	if err != nil {
		return err
	}
	summary := table{{"Policy", p.title()}, {"Means", r.form.About}, {"Takes", r.form.Syntax()}, {"Value", p.Text}, {"From", p.source()}}
	if len(r.form.Settings) > 0 {
		summary = append(summary, []string{"Settings", strings.Join(r.form.Settings, ", ")})
	}
	if r.form.Inert != "" {
		summary = append(summary, []string{"Note", r.form.Inert})
	}
	places := table{{"SET ON", "VALUE"}}
	for _, place := range []string{view.FromTopic, view.FromGlobal, view.FromNamespace} {
		if value := p.Set[place]; value != nil {
			places = append(places, []string{place, r.form.Format(value)})
		}
	}
	return a.show(p, summary, places)
}

// current returns what applies. A subscription with no rate of its own has the one that all have.
func (r policyRequest) current(a *action) (appliedPolicy, error) {
	all, err := a.appliedPolicies(r.target)
	if err != nil {
		return appliedPolicy{}, err
	}
	var shared *appliedPolicy
	for _, p := range all {
		if p.form.Kind == r.form.Kind && p.Subscription == string(r.subscription) {
			return p, nil
		} else if p.form.Kind == policy.SubscriptionDispatchRate {
			shared = &p
		}
	}
	switch {
	case r.form.Kind == policy.BookieAffinity:
		return appliedPolicy{}, withExit(exitRefused, fmt.Errorf("only a superuser may see or set %s", r.form.Name))
	case r.subscription == "" || shared == nil:
		return appliedPolicy{}, notFoundf("the server has no policy %s for %s", r.form.Name, r.target)
	}
	shared.Name, shared.Kind, shared.Subscription = r.form.Name, string(r.form.Kind), string(r.subscription)
	shared.Set = map[string]json.RawMessage{}
	return *shared, nil
}

func completePolicyArgs(cmd *cobra.Command, args []string, typed string) (words []string, _ cobra.ShellCompDirective) {
	switch {
	case len(args) == 0:
		namespaces, _ := completeName(cmd, "NAMESPACE", args, typed)
		topics, directive := completeName(cmd, "TOPIC", args, typed)
		return append(namespaces, topics...), directive
	case cmd.Name() == "list":
	case len(args) == 1:
		for _, p := range policytext.All() {
			words = append(words, cobra.CompletionWithDesc(p.Name, p.About))
		}
	case cmd.Name() == "set":
		p, _ := policytext.Find(args[1]) // An unknown one has no fields.
		for _, field := range p.FieldNames() {
			words = append(words, field+"=")
		}
		return words, cobra.ShellCompDirectiveNoFileComp | cobra.ShellCompDirectiveNoSpace
	}
	return words, cobra.ShellCompDirectiveNoFileComp
}
