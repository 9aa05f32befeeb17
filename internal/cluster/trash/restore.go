package trash

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"geminga/internal/base/audit"
	"geminga/internal/base/formats"
	"geminga/internal/base/meta"
	"geminga/internal/base/name"
	"geminga/internal/cluster/directory"
	"geminga/internal/topics/catalog"
	"geminga/internal/topics/trashed"
)

// Respite is how long a restored topic is spared by the policy for inactive topics.
const Respite = 24 * time.Hour

// Restored says what a restore has done, or would do.
type Restored struct {
	Item Item `json:"item"`
	// As is its name now. For a subscription, it is the subscription's.
	As string `json:"as"`
	// Warnings say what did not come back, and what policies will do to what did.
	Warnings []string `json:"warnings"`
}

// Restore brings back the item with an id, under its own name if as is empty. It
// overwrites nothing. After an error it may be repeated.
func (t *Trash) Restore(ctx context.Context, id, as string) (Restored, error) {
	return t.restoreByID(ctx, id, as, false)
}

// Check is Restore, but changes nothing.
func (t *Trash) Check(ctx context.Context, id, as string) (Restored, error) {
	return t.restoreByID(ctx, id, as, true)
}

func (t *Trash) restoreByID(ctx context.Context, id, as string, check bool) (Restored, error) {
	if err := t.opts.Formats.Require(ctx, formats.Trash); err != nil {
		return Restored{}, err
	}
	items, err := t.List(ctx)
	if err != nil {
		return Restored{}, err
	}
	found := byID(items, map[string]bool{id: true})
	if len(found) == 0 {
		return Restored{}, fmt.Errorf("item %.40q is %w: it has been restored or purged; see `geminga trash list`", id, trashed.ErrGone)
	}
	r := &restoration{Trash: t, check: check, warnings: map[string][]string{}}
	item := found[0]
	if as, err = r.restore(ctx, item, as); err != nil {
		return Restored{}, explain(err, item, as, items)
	}
	for _, other := range items {
		if other.Kind != trashed.Partition && !other.Kind.Inside() && isParent(item, other) {
			r.warn(other.Name, "was deleted by itself, and stays in the trash")
		}
	}
	return Restored{Item: item, As: as, Warnings: r.listWarnings()}, nil
}

func isParent(parent, child Item) bool {
	_, path, isTopic := strings.Cut(child.Name, "://")
	if !isTopic {
		path = child.Name
	}
	return (parent.Kind == trashed.Tenant || parent.Kind == trashed.Namespace) && strings.HasPrefix(path, parent.Name+"/")
}

// explain adds the remedy to an error of the catalog.
func explain(err error, item Item, as string, items []Item) error {
	target := Item{Name: as}
	switch {
	case errors.Is(err, catalog.ErrExists):
		return fmt.Errorf("%w %s: %w, and a restore never overwrites; choose another name with --as, or delete that first", trashed.ErrTaken, item.Name, err)
	case item.Kind.Inside() || !errors.Is(err, catalog.ErrNamespaceNotFound) && !errors.Is(err, catalog.ErrTenantNotFound):
		return err
	}
	remedy := "create it"
	for _, other := range items { // The newest wins, and a tenant that is missing too comes first.
		if isParent(other, target) && (other.Kind == trashed.Tenant) == errors.Is(err, catalog.ErrTenantNotFound) {
			remedy = fmt.Sprintf("bring back %s %s with `geminga trash restore %s`, create it anew", other.Kind, other.Name, other.ID)
		}
	}
	return fmt.Errorf("%w %s: %w; %s, or name another place with --as", trashed.ErrTaken, item.Name, err, remedy)
}

// restoration is one restore, of an item and all that went with it.
type restoration struct {
	*Trash
	check bool

	mu       sync.Mutex
	warnings map[string][]string // The names that each text is about.
}

func (r *restoration) warn(about, format string, args ...any) {
	r.mu.Lock()
	defer r.mu.Unlock()
	text := fmt.Sprintf(format, args...)
	r.warnings[text] = append(r.warnings[text], about)
}

func (r *restoration) listWarnings() []string {
	lines := []string{}
	for _, text := range slices.Sorted(maps.Keys(r.warnings)) {
		about := slices.Min(r.warnings[text])
		if more := len(r.warnings[text]) - 1; more > 0 {
			about = fmt.Sprintf("%s (and %d more)", about, more)
		}
		lines = append(lines, about+" "+text)
	}
	return lines
}

// restore returns the full form of the name that it tried.
func (r *restoration) restore(ctx context.Context, item Item, as string) (string, error) {
	switch {
	case item.Kind.Inside() || item.Kind == trashed.Partition && as == "":
		return r.restoreInPlace(ctx, item, as)
	case as == "":
		as = item.Name
	}
	switch item.Kind {
	case trashed.Tenant:
		return as, r.restoreTenant(ctx, item, as)
	case trashed.Namespace:
		ns, err := name.ParseNamespace(as)
		if err != nil {
			return as, err
		}
		return as, r.restoreNamespace(ctx, item, ns, false)
	}
	topic, err := name.ParseTopic(item.Name)
	if err != nil {
		return as, err
	}
	// A bare name stays in the item's namespace, where Pulsar's tools would mean public/default.
	switch {
	case !strings.Contains(as, "/"):
		topic.Local = as
	case !strings.Contains(as, "://"):
		topic, err = name.ParseTopic(string(topic.Domain) + "://" + as)
	default:
		topic, err = name.ParseTopic(as)
	}
	if err != nil {
		return as, err
	}
	return topic.String(), r.restoreTopic(ctx, item, topic, false)
}

// restoreInPlace asks every partition before it changes any. It then changes the first
// by itself, as a purge does, so that the two cannot share the partitions out.
func (r *restoration) restoreInPlace(ctx context.Context, item Item, as string) (string, error) {
	pass := func(entries []trashed.Entry, check bool) error {
		return each(ctx, entries, func(ctx context.Context, e trashed.Entry) error {
			return r.opts.Broker.RestorePart(ctx, e.Part(), as, check)
		})
	}
	r.warnOfOtherPartitions(item)
	err := pass(item.entries, true)
	if err == nil && !r.check {
		if err = pass(item.entries[:1], false); err == nil {
			err = pass(item.entries[1:], false)
		}
		if err != nil && len(item.entries) > 1 {
			err = fmt.Errorf("some partitions may have it back; restore it again for the others: %w", err)
		}
	}
	if err == nil && !r.check {
		r.opts.Trail.Note(audit.Changes, audit.Event{
			Actor: audit.ActorFrom(ctx), Cause: "restore", Kind: string(item.Kind), Name: item.Name, Subscription: cmp.Or(as, item.Subscription),
			Why: "restored from the trash", Details: map[string]string{"trash": item.ID},
		})
	}
	return cmp.Or(as, item.Subscription, item.Name), err
}

func (r *restoration) restoreTenant(ctx context.Context, item Item, as string) error {
	if err := r.opts.Catalog.RestoreTenant(ctx, catalog.Restore{Entry: item.entries[0], Check: r.check}, as); err != nil {
		return err
	}
	return r.restoreMembers(ctx, item, func(ctx context.Context, member Item) error {
		ns, err := name.ParseNamespace(member.Name)
		if err != nil {
			return err
		}
		if member.State != trashed.Restoring {
			ns.Tenant = as
		}
		return r.restoreNamespace(ctx, member, ns, true)
	})
}

func (r *restoration) restoreNamespace(ctx context.Context, item Item, as name.Namespace, along bool) error {
	if !r.check || !along {
		id, err := catalog.ParseID(item.entries[0].ID)
		if err != nil {
			return err
		}
		revive, err := directory.Revive(ctx, r.opts.Store, id)
		if err != nil {
			return err
		}
		result, err := r.opts.Catalog.RestoreNamespace(ctx, catalog.Restore{Entry: item.entries[0], Along: along, Check: r.check, Extra: revive}, as)
		if err != nil {
			return err
		}
		r.warnOfGrants(as.String(), result)
	}
	return r.restoreMembers(ctx, item, func(ctx context.Context, member Item) error {
		topic, err := name.ParseStoredTopic(member.Name)
		if err != nil {
			return err
		}
		topic.Namespace = as
		return r.restoreTopic(ctx, member, topic, true)
	})
}

// restoreMembers leaves in the trash, as an item of its own, what can never come back
// with the others. Of two with one name, that is the older.
func (r *restoration) restoreMembers(ctx context.Context, item Item, restore func(context.Context, Item) error) error {
	var newest []Item
	names := map[string]bool{}
	for _, member := range slices.Backward(item.members) {
		if names[member.Name] {
			r.warn(member.Name, "is also in the trash from an earlier deletion")
			continue
		}
		names[member.Name], newest = true, append(newest, member)
	}
	err := each(ctx, newest, func(ctx context.Context, member Item) error {
		switch err := unlessGone(restore(ctx, member)); {
		case errors.Is(err, catalog.ErrExists):
			r.warn(member.Name, "stays in the trash, since its name is taken; restore it with --as")
		case errors.Is(err, catalog.ErrNamespaceNotFound), errors.Is(err, catalog.ErrTenantNotFound):
			r.warn(member.Name, "stays in the trash, since its parent has been deleted again")
		case errors.Is(err, meta.ErrBadRecord):
			r.warn(member.Name, "stays in the trash, since a record cannot be read")
		default:
			return err
		}
		return nil
	})
	if err == nil && !r.check {
		err = r.opts.Catalog.FinishRestore(ctx, item.entries[0])
	}
	if err != nil && !r.check {
		return fmt.Errorf("the restore of %s has begun, and the cluster will finish it; see `geminga trash list`: %w", item.Name, err)
	}
	return err
}

func (r *restoration) restoreTopic(ctx context.Context, item Item, as name.Topic, along bool) (err error) {
	var result catalog.Restored
	if r.check && along { // Its namespace is not there to be asked.
		id, _ := catalog.ParseID(item.entries[0].ID)
		if _, result.Layers, err = catalog.ReadTrashedTopic(ctx, r.opts.Store, id); errors.Is(err, catalog.ErrTopicNotFound) {
			return nil
		}
	} else {
		restore := catalog.Restore{Entry: item.entries[0], Along: along, Check: r.check}
		if !along && !r.check {
			restore.LastEpoch = func(ctx context.Context, t catalog.Topic) (int32, error) { return r.lastEpoch(ctx, item.entries[0], t) }
		}
		result, err = r.opts.Catalog.RestoreTopic(ctx, restore, as)
	}
	if err != nil || as.Domain == name.Internal {
		return err
	}
	r.warnOfGrants(as.String(), result)
	for _, threat := range threats(r.opts.Broker.Policies(result.Layers), item.Bytes > 0 || !item.entries[0].Settled) {
		r.warn(as.String(), "%s", threat)
	}
	return nil
}

func (r *restoration) warnOfGrants(about string, result catalog.Restored) {
	if result.GrantsWithheld {
		r.warn(about, "loses its grants, which were another tenant's")
	}
}

// warnOfOtherPartitions is for those that were added since a subscription's deletion, or
// have purged their part of it. A consumer would make it anew there, and skip their messages.
func (r *restoration) warnOfOtherPartitions(item Item) {
	id, _ := catalog.ParseID(item.entries[0].Topic) // No topic has the zero id.
	if topic, err := r.opts.Catalog.CachedTopic(id); err == nil && item.Kind.Inside() && item.Partitions < topic.Partitions {
		r.warn(item.Name, "gets the subscription back on %d of its %d partitions; where it is missing, create it at the earliest message before consumers return",
			item.Partitions, topic.Partitions)
	}
}
