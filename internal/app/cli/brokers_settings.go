package cli

import (
	"fmt"
	"maps"
	"net/http"
	"slices"

	"github.com/spf13/cobra"

	"geminga/internal/app/cli/policytext"
	"geminga/internal/base/config"
)

const brokerSettingsPath = pulsarAPI + "brokers/configuration"

func newBrokerSettingsCommand() *cobra.Command {
	set := newAskingAction(&cobra.Command{
		Use: "set SETTING VALUE", Short: "Change a setting on every broker, until it is removed",
		Long: "Change a setting on every broker, until it is removed. The value is in the setting's own unit. Put -- before a negative one.\n" +
			"If the setting decides when data is removed, this asks first.",
		Example: examples("geminga brokers settings set maxPublishRatePerTopicInMessages 5000", "geminga brokers settings set defaultRetentionSizeInMB -- -1"),
	}, func(a *action, args []string) error {
		return changeBrokerSetting(a, http.MethodPost, args[0], "/"+plainSegment(args[1]), "Set")
	})
	remove := newAskingAction(&cobra.Command{
		Use: "remove SETTING", Short: "Give a setting back to each broker's own value",
		Example: examples("geminga brokers settings remove maxPublishRatePerTopicInMessages"),
	}, func(a *action, args []string) error {
		return changeBrokerSetting(a, http.MethodDelete, args[0], "", "Removed the dynamic value of")
	})
	for _, cmd := range []*cobra.Command{set, remove} {
		cmd.ValidArgsFunction = func(_ *cobra.Command, args []string, _ string) (names []string, _ cobra.ShellCompDirective) {
			if len(args) == 0 {
				names = config.DynamicNames()
			}
			return names, cobra.ShellCompDirectiveNoFileComp
		}
	}
	return newGroupCommand("settings", "List, set and remove the settings that can change while brokers run", newBrokerSettingsListCommand(), explainNegatives(set), remove)
}

// A brokerSetting has the value that is in force on the broker that was asked.
type brokerSetting struct {
	Name    string `json:"name"`
	Value   string `json:"value"`
	Dynamic bool   `json:"dynamic"`
	// Stored is the value that was set for all brokers, if any was.
	Stored *string `json:"stored,omitempty"`
}

func (a *action) brokerSettings() (all []brokerSetting, _ error) {
	var dynamic []string
	var stored, inForce map[string]string
	for subpath, result := range map[string]any{"": &dynamic, "/values": &stored, "/runtime": &inForce} {
		if err := a.get(brokerSettingsPath+subpath, result); err != nil {
			return nil, err
		}
	}
	names := slices.Concat(dynamic, slices.Collect(maps.Keys(stored)), slices.Collect(maps.Keys(inForce)))
	slices.Sort(names)
	for _, setting := range slices.Compact(names) {
		s := brokerSetting{Name: setting, Value: inForce[setting], Dynamic: slices.Contains(dynamic, setting)}
		if value, isSet := stored[setting]; isSet {
			s.Stored = &value
		}
		all = append(all, s)
	}
	return all, nil
}

func newBrokerSettingsListCommand() *cobra.Command {
	var everything, onlySet bool
	cmd := newAction(&cobra.Command{
		Use: "list", Short: "List the dynamic settings, with the values in force on the broker that is asked",
		Example: examples("geminga brokers settings list --set", "geminga brokers settings list --all"),
	}, func(a *action, _ []string) error {
		all, err := a.brokerSettings()
		if err != nil {
			return err
		}
		shown, rows := []brokerSetting{}, table{{"SETTING", "FROM", "VALUE"}}
		for _, s := range all {
			from := "broker"
			switch {
			case s.Stored != nil:
				from = "dynamic"
			case onlySet, !s.Dynamic && !everything:
				continue
			case !s.Dynamic:
				from = "broker, fixed"
			}
			shown, rows = append(shown, s), append(rows, []string{s.Name, from, s.Value})
		}
		return a.show(shown, rows)
	})
	cmd.Flags().BoolVar(&onlySet, "set", false, "only those that have been set for all brokers")
	cmd.Flags().BoolVar(&everything, "all", false, "also those that take a restart; secrets are hidden")
	cmd.MarkFlagsMutuallyExclusive("set", "all")
	return cmd
}

func changeBrokerSetting(a *action, method, setting, value, verb string) error {
	// The server judges a name that is unknown here, since it may be newer.
	if usual, err := config.DynamicName(setting); err == nil {
		setting = usual
	}
	if policytext.IsRemovalDefault(setting) || setting == "trashGracePeriodSeconds" || setting == "trashMaxMetadataSizeInMB" {
		if err := a.ask("Change %s on every broker? It decides when data is removed.", setting); err != nil {
			return err
		}
	}
	if err := a.send(method, brokerSettingsPath+"/"+plainSegment(setting)+value, nil); err != nil {
		return err
	}
	var inForce map[string]string
	if err := a.get(brokerSettingsPath+"/runtime", &inForce); err != nil {
		return fmt.Errorf("the change was made, but cannot be shown: %w", err)
	}
	return a.report(fields{"name": setting, "value": inForce[setting]}, "%s %s. In force on this broker: %s", verb, setting, inForce[setting])
}
