package cli

import (
	"cmp"
	"fmt"
	"net/http"
	"net/url"
	"slices"

	"geminga/internal/cluster/trash"
	"geminga/internal/front/ops"
	"geminga/internal/topics/trashed"
)

const deletionHelp = "It goes to the trash, from which geminga trash restore brings it back. " +
	"If the trash is off, or you may not see it, this asks first."

// A deletion is of something that the trash takes.
type deletion struct {
	kind trashed.Kind
	// name is the topic's for a subscription.
	name, subscription string
	// listedAs is the name in the trash, if that is another.
	listedAs string
	path     string
	force    bool
}

func (d deletion) String() string {
	if d.kind == trashed.Subscription {
		return fmt.Sprintf("subscription %s of %s", d.subscription, d.name)
	}
	return fmt.Sprintf("%s %s", d.kind, d.name)
}

// deleted is the result of a deletion. TrashID is empty if no item was seen in the trash.
type deleted struct {
	Kind         trashed.Kind `json:"kind"`
	Name         string       `json:"name"`
	Subscription string       `json:"subscription,omitempty"`
	TrashID      string       `json:"trashId,omitempty"`
}

// delete asks first unless the trash is known to be on, and says only what it has seen of the trash.
func (a *action) delete(d deletion) error {
	search := "trash?" + url.Values{"name": {cmp.Or(d.listedAs, d.name)}, "kind": {string(d.kind)}, "subscription": {d.subscription}}.Encode()
	var before, after ops.Trash
	err := a.get(search, &before)
	hidden := httpStatus(err) == http.StatusUnauthorized || httpStatus(err) == http.StatusForbidden
	switch {
	case hidden:
		err = a.askIfAdmitted("Delete %s? Only a superuser can see whether the trash keeps it.", d)
	case err == nil && before.GracePeriodSeconds == 0:
		err = a.ask("The trash is off. Delete %s for good?", d)
	}
	if err == nil {
		err = a.send(http.MethodDelete, fmt.Sprintf("%s?force=%t", d.path, d.force), nil)
	}
	if httpStatus(err) == http.StatusMethodNotAllowed && d.force {
		err = fmt.Errorf("%w; see the settings forceDeleteNamespaceAllowed and forceDeleteTenantAllowed", err)
	} else if httpStatus(err) == http.StatusPreconditionFailed && !d.force && d.kind != trashed.Tenant && d.kind != trashed.Namespace {
		err = fmt.Errorf("%w; --force disconnects clients", err)
	}
	if err != nil {
		return err
	}
	result := deleted{Kind: d.kind, Name: d.name, Subscription: d.subscription}
	if !hidden && before.GracePeriodSeconds == 0 {
		return a.report(result, "Deleted %s for good.", d)
	}
	if !hidden && a.get(search, &after) == nil {
		for _, item := range slices.Backward(after.Items) {
			// A subscription's item takes in the partitions on which it is deleted later.
			if !slices.ContainsFunc(before.Items, func(old trash.Item) bool { return old.ID == item.ID && old.Partitions == item.Partitions }) {
				result.TrashID = item.ID
				return a.report(result, "Moved %s to the trash for %s. To bring it back: geminga trash restore %s", d, roughly(after.GracePeriodSeconds), item.ID)
			}
		}
	}
	return a.report(result, "Deleted %s. If the trash has kept it, a superuser finds it with geminga trash list, and can restore it.", d)
}

// askIfAdmitted spares the question to someone whose credentials are wrong.
func (a *action) askIfAdmitted(format string, args ...any) error {
	if err := a.get("whoami", nil); err != nil {
		return err
	}
	return a.ask(format, args...)
}
