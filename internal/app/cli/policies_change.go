package cli

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net/http"
	"strings"

	"github.com/spf13/cobra"

	"geminga/internal/app/cli/policytext"
	"geminga/internal/front/view"
	"geminga/internal/topics/policy"
)

const policyAsksHelp = "If more data may be removed than before, this asks first."

// A policyRequest is about one policy of one namespace or topic.
type policyRequest struct {
	target policyTarget
	form   policytext.Policy
	// subscription is for the one policy that is kept by subscription.
	subscription subscriptionFlag
}

// newPolicyCommand gives run the arguments that follow the target and the policy.
func newPolicyCommand(cmd *cobra.Command, run func(a *action, r policyRequest, rest []string) error) *cobra.Command {
	var r policyRequest
	var global bool
	newAction(cmd, onName(parsePolicyTarget, func(a *action, target policyTarget, args []string) (err error) {
		target.global = global
		if r.form, err = policytext.Find(args[0]); err != nil {
			return withExit(exitUsage, err)
		}
		if r.subscription != "" && r.form.Kind == policy.SubscriptionDispatchRate {
			r.form = policytext.Of(policy.NamedDispatchRates)
		}
		switch r.target = target; {
		case !target.isTopic() && global:
			return usageErrorf("--global is for a topic, and %s is a namespace", target)
		case !target.isTopic() && r.form.Namespace == "":
			return usageErrorf("%s is a policy of topics, and %s is a namespace", r.form.Name, target)
		case (r.subscription != "") != (r.form.Kind == policy.NamedDispatchRates):
			return usageErrorf("--subscription goes with named-dispatch-rate, which needs it")
		}
		return run(a, r, args[1:])
	}))
	cmd.Flags().BoolVarP(&global, "global", "g", false, "work on a topic's global policy, which its own overrides")
	cmd.Flags().VarP(&r.subscription, "subscription", "s", "for named-dispatch-rate, the subscription's `NAME`")
	cmd.ValidArgsFunction = completePolicyArgs
	return explainNegatives(cmd)
}

func newPolicyCommands() []*cobra.Command {
	return []*cobra.Command{
		newPoliciesListCommand(),
		newPolicyCommand(&cobra.Command{
			Use: "get NAMESPACE|TOPIC POLICY", Short: "Show one policy: what it means, what applies, and what each level sets",
			Long:    "Show one policy: what it means, what applies, and what each level sets.\n\n" + policyTargetHelp,
			Example: examples("geminga policies get orders retention", "geminga policies get acme/shop message-ttl --json"),
		}, getPolicy),
		newPolicyCommand(withYes(&cobra.Command{
			Use: "set NAMESPACE|TOPIC POLICY VALUE...", Short: "Set a policy of a namespace or a topic",
			Long: "Set a policy of a namespace or a topic. geminga policies list shows what each takes. " + policyAsksHelp + "\n\n" + policyTargetHelp + "\n\n" +
				"Write a size as 512K or 10G, a time as 30s, 90m or 7d, and no limit as unlimited. A policy with several fields takes FIELD=VALUE " +
				"for each that is to change, and a bare value for its first. The others keep the values that apply now.",
			Example: examples("geminga policies set acme/shop retention time=7d size=10G", "geminga policies set orders message-ttl 36h",
				"geminga policies set orders backlog-size 5G action=producer_exception",
				"geminga policies set orders named-dispatch-rate --subscription billing messages=100"),
		}), setPolicy),
		newPolicyCommand(withYes(&cobra.Command{
			Use: "remove NAMESPACE|TOPIC POLICY [KEY]", Short: "Let a namespace or a topic inherit a policy again",
			Long:    "Let a namespace or a topic inherit a policy again. Of properties, one KEY may be removed alone. " + policyAsksHelp + "\n\n" + policyTargetHelp,
			Example: examples("geminga policies remove orders retention", "geminga policies remove acme/shop properties owner"),
		}), removePolicy),
	}
}

// path is that of Pulsar's route for changing the policy.
func (r policyRequest) path() (string, error) {
	subpath := r.form.Namespace
	if r.target.isTopic() {
		subpath = r.form.Topic
	}
	switch r.form.Kind {
	case policy.BacklogSize, policy.BacklogAge:
		return r.target.path(subpath) + "&backlogQuotaType=" + r.form.Key, nil
	case policy.NamedDispatchRates:
		segment := formSegment(string(r.subscription))
		if segment == "subscription" { // As it is, the path would name a subscription called dispatchRate.
			segment = "%73ubscription"
		}
		subpath = strings.Replace(subpath, "{subName}", segment, 1)
	}
	if subpath == "" {
		return "", usageErrorf("%s is a policy of namespaces; name %s", r.form.Name, r.target.topic.Namespace)
	}
	return r.target.path(subpath), nil
}

func setPolicy(a *action, r policyRequest, words []string) error {
	path, err := r.path()
	if err != nil {
		return err
	}
	// A slip is reported whether or not a server answers.
	if _, err := r.form.Parse(words, nil); err != nil {
		return withExit(exitUsage, err)
	}
	now, err := r.current(a)
	if err != nil {
		return err
	}
	base := now.Set[r.target.place()]
	if base == nil && !r.form.ByField() {
		base = now.Value
	}
	value, err := r.form.Parse(words, base)
	if err != nil {
		return withExit(exitUsage, err)
	}
	next, err := json.Marshal(value)
	if err == nil {
		err = r.askIfItRemovesMore(a, now.Value, next)
	}
	if err != nil {
		return err
	}
	method := http.MethodPost
	if r.form.Kind == policy.Properties {
		method = http.MethodPut
	}
	if err := a.send(method, path, value); err != nil {
		return err
	}
	return r.reportChange(a, "Set")
}

func removePolicy(a *action, r policyRequest, key []string) error {
	path, err := r.path()
	switch {
	case err != nil:
		return err
	case len(key) > 0 && r.form.Kind != policy.Properties:
		return usageErrorf("%s is removed whole; only properties have keys", r.form.Name)
	case len(key) > 0:
		path = r.target.path("property/" + formSegment(key[0]))
	}
	now, err := r.current(a)
	if err == nil && now.Set[r.target.place()] != nil {
		err = r.askIfItRemovesMore(a, now.Value, now.Inherited)
	}
	if err == nil {
		err = a.send(http.MethodDelete, path, nil)
	}
	if err != nil {
		return err
	}
	if len(key) > 0 {
		return r.reportChange(a, "Removed "+key[0]+" from")
	}
	return r.reportChange(a, "Removed")
}

// askIfItRemovesMore catches a slip such as 6m for six months.
func (r policyRequest) askIfItRemovesMore(a *action, before, after json.RawMessage) error {
	if !r.form.MayRemoveMore(before, after) {
		return nil
	}
	text := func(value json.RawMessage) string { return cmp.Or(r.form.Format(value), "none") }
	return a.ask("Change %s on %s from %s to %s? That may remove data that is kept now.", r.form.Name, r.target, text(before), text(after))
}

// reportChange says what applies now, which another level may decide.
func (r policyRequest) reportChange(a *action, verb string) error {
	r.target.global = false
	now, err := r.current(a)
	switch {
	case err != nil:
		return fmt.Errorf("the change was made, but cannot be shown: %w", err)
	case now.Value == nil:
		return a.report(now, "%s %s on %s.", verb, now.title(), r.target)
	case now.From == view.FromGlobal:
		return a.report(now, "%s %s on %s. In force, from its global policy: %s", verb, now.title(), r.target, now.Text)
	}
	return a.report(now, "%s %s on %s. In force, from the %s: %s", verb, now.title(), r.target, now.source(), now.Text)
}
