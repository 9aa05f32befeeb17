package cli

import (
	"net/http"

	"github.com/spf13/cobra"

	"geminga/internal/app/cli/termtext"
	"geminga/internal/front/ops"
)

func newPoliciesCommand() *cobra.Command {
	group := newGroupCommand("policies", "Show and set the policies of namespaces and topics, or lock them all",
		newLockCommand("lock", "Refuse every change of tenants, namespaces and policies, and every split", http.MethodPut),
		newLockCommand("unlock", "Allow those changes again", http.MethodDelete),
		newLockCommand("status", "Say whether policies are locked", http.MethodGet))
	group.AddCommand(newPolicyCommands()...)
	return group
}

func newLockCommand(use, short, method string) *cobra.Command {
	var client adminClient
	var asJSON bool
	cmd := &cobra.Command{
		Use: use, Short: short, Args: cobra.NoArgs, Example: examples("geminga policies " + use),
		RunE: func(cmd *cobra.Command, _ []string) error {
			lock := ops.PolicyLock{Locked: method == http.MethodPut}
			var answer any
			if method == http.MethodGet {
				answer = &lock
			}
			switch err := client.call(cmd.Context(), method, "policies/lock", nil, answer); {
			case err != nil:
				return err
			case asJSON:
				return termtext.WriteJSON(cmd.OutOrStdout(), lock)
			case lock.Locked:
				return printLine(cmd, "Policies are locked: tenants, namespaces, bundles and policies are read-only.")
			}
			return printLine(cmd, "Policies are unlocked.")
		},
	}
	client.addBrokerFlag(cmd)
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	return cmd
}
