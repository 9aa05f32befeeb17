package doctor

import (
	"cmp"
	"context"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"hash/crc32"
	"math"
	"time"

	"google.golang.org/protobuf/encoding/protojson"

	"geminga/internal/base/audit"
	"geminga/internal/base/name"
	"geminga/internal/topics/catalog"
	"geminga/internal/topics/policy"
	"geminga/internal/topics/trashed"
)

// Kind is what an item stands for. Its text is stored.
type Kind string

// The kinds of thing that can vanish. Messages are part of a partition's item, and of a subscription's.
const (
	Tenant       Kind = "tenant"
	Namespace    Kind = "namespace"
	Topic        Kind = "topic"
	Partition    Kind = "partition"
	Subscription Kind = "subscription"
	Schema       Kind = "schema"
	Policy       Kind = "policy"
	Grant        Kind = "grant"
	Messages     Kind = "messages"
)

// The kinds of item that describe the inventory, or account for what has vanished.
const (
	// start comes first, and has the cluster's id and the time.
	start Kind = "start"
	// Unreadable is a record that may stand for anything.
	Unreadable Kind = "unreadable"
	trash      Kind = "trash"
	event      Kind = "event"
)

// Item is one thing that a cluster holds. A field that is added must be omitted
// while it is zero, or older snapshots would fail their checksum.
type Item struct {
	Kind Kind `json:"kind"`
	// ID is unique within the kind, and differs for a thing that is made anew.
	ID string `json:"id"`
	// Parent is the id of the tenant, namespace, topic or partition that it is part of.
	Parent       string `json:"parent,omitempty"`
	Name         string `json:"name,omitempty"`
	Subscription string `json:"subscription,omitempty"`
	// What tells a policy, grant or schema from the others of its parent. It has a Value,
	// and Route is part of the path of the requests that change it.
	What  string `json:"what,omitempty"`
	Value string `json:"value,omitempty"`
	Route string `json:"route,omitempty"`

	Partitions int `json:"partitions,omitempty"`
	// First is the ordinal of a log's first entry, or a subscription's first unacknowledged one.
	First int64 `json:"first,omitempty"`
	// A log is sure to reach End, and cannot pass Reach.
	End         int64 `json:"end,omitempty"`
	Reach       int64 `json:"reach,omitempty"`
	FirstLedger int64 `json:"firstLedger,omitempty"`
	LastLedger  int64 `json:"lastLedger,omitempty"`
	Backlog     int64 `json:"backlog,omitempty"`
	// Lost counts a log's entries with no copy, or those trimmed from under a cursor.
	Lost int64 `json:"lost,omitempty"`
	// ForEver means that a partition's topic or namespace sets a retention with no limit.
	ForEver bool `json:"forEver,omitempty"`
	// Unknown says why the item may be incomplete.
	Unknown string `json:"unknown,omitempty"`

	Time  time.Time    `json:"time,omitzero"`
	Event *audit.Event `json:"event,omitempty"`
}

// Inventory gives emit all that the cluster holds, from several goroutines at once. Unless
// since is zero, that includes what went into the trash and the audit trail from then on.
func (d Doctor) Inventory(ctx context.Context, since time.Time, opts Options, emit func(Item)) error {
	opts = opts.withDefaults()
	began := time.Now().UTC().Truncate(time.Millisecond)
	w, err := read(ctx, d.Store, opts.Meter)
	if err != nil {
		return err
	}
	emit(Item{Kind: start, ID: w.cluster, Time: began})
	w.listRecords(since, emit)
	due := w.subjects(func(id string) bool { return w.standingOf(id) == live })
	opts.Meter.begin("listing partitions", len(due))
	forEver := w.keptForEver()
	each(ctx, due, opts.Meter, func(s subject) { d.examinePartition(ctx, w, s, time.Time{}).list(s, forEver[s.Topic], emit) })
	if since.IsZero() || ctx.Err() != nil {
		return context.Cause(ctx)
	}
	// Last, so that it has whatever was removed while the partitions were read.
	trail, err := audit.Search(ctx, d.Store, audit.Query{Since: since})
	for _, e := range trail.Events {
		emit(Item{Kind: event, ID: e.ID, Event: &e})
	}
	return err
}

func partitionID(topicID string, index int) string { return fmt.Sprint(topicID, "/", index) }

func (w *world) listRecords(since time.Time, emit func(Item)) {
	for _, f := range w.unreadable {
		emit(Item{Kind: Unreadable, ID: f.Subject, Name: f.Subject, Unknown: f.Problem})
	}
	for id, o := range w.catalog.Objects {
		item := Item{Kind: Kind(o.Kind), ID: id.String(), Name: o.Name}
		switch v := o.Value.(type) {
		case nil:
			item.Unknown = "Its record is unreadable"
		case catalog.Tenant:
			for _, role := range v.AdminRoles {
				emit(item.part(Grant, fmt.Sprintf("admin role %q", role), "", "/tenants/"))
			}
		case catalog.Topic:
			item.Partitions = v.Partitions
			for _, s := range w.schemas[id] {
				if !s.Head && s.Err == nil {
					emit(item.part(Schema, fmt.Sprint("version ", s.Version), hex.EncodeToString(s.Sum[:8]), ""))
				}
			}
		}
		// Clients cannot tell one that has lost its name from one that is gone.
		if o.Value == nil || w.catalog.Links[o.NameKey] == id {
			emit(item)
		}
	}
	for _, s := range w.catalog.Settings {
		if o := w.catalog.Objects[s.Holder]; o.Value != nil {
			listSetting(Item{Kind: Kind(o.Kind), ID: o.ID.String(), Name: o.Name}, s, emit)
		}
	}
	if w.rules != nil {
		for _, p := range w.rules.Policies() {
			emit(Item{Kind: Policy, ID: "isolation " + p.Name, What: fmt.Sprintf("isolation policy %q", p.Name), Route: "/namespaceIsolationPolicies/"})
		}
	}
	for key, e := range w.trash {
		if !since.IsZero() && !e.Deleted.Before(since) {
			item := Item{Kind: trash, ID: key, What: string(e.Kind), Subscription: e.Subscription, Time: e.Deleted.UTC(), Parent: e.ID}
			if e.Kind.Inside() || e.Kind == trashed.Partition {
				item.Parent = partitionID(e.Topic, e.Partition)
			}
			emit(item)
		}
	}
}

func (holder Item) part(kind Kind, what, value, route string) Item {
	return Item{Kind: kind, ID: holder.ID + " " + what, Parent: holder.ID, Name: holder.Name, What: what, Value: value, Route: route}
}

func listSetting(holder Item, s catalog.Setting, emit func(Item)) {
	for role, actions := range s.Grants.GetActions() {
		for _, action := range actions.GetNames() {
			emit(holder.part(Grant, fmt.Sprintf("%s for role %q", action, role), "", "/permissions"))
		}
	}
	for subscription, roles := range s.Grants.GetSubscriptions() {
		for _, role := range roles.GetNames() {
			emit(holder.part(Grant, fmt.Sprintf("subscription %q for role %q", subscription, role), "", "/permissions"))
		}
	}
	if s.Policies == nil {
		return
	}
	for _, d := range policy.Descriptions {
		if !d.Kind.SetIn(s.Policies) {
			continue
		}
		what, route := d.Kind.Field().JSONName(), d.Namespace
		if holder.Kind == Topic {
			route = d.Topic
		}
		if d.Kind == policy.Properties {
			route = "propert" // One property has a route of its own.
		}
		if s.Global {
			what += " (global)"
		}
		emit(holder.part(Policy, what, policyText(d.Kind, s.Policies), "/"+cmp.Or(route, "policies")))
	}
}

// policyText is the same in every build, which protojson's own spacing is not. Properties
// may hold users' secrets, so they give only a checksum.
func policyText(kind policy.Kind, all *policy.Overrides) string {
	var fields map[string]json.RawMessage
	text, _ := protojson.Marshal(kind.Replace(&policy.Overrides{}, all)) // What was decoded can be encoded.
	_ = json.Unmarshal(text, &fields)
	compact, _ := json.Marshal(fields[kind.Field().JSONName()])
	if kind == policy.Properties {
		return fmt.Sprintf("(checksum %08x)", crc32.ChecksumIEEE(compact))
	}
	return string(compact)
}

// keptForEver returns the ids of the topics whose stored policies let nothing be trimmed.
func (w *world) keptForEver() map[string]bool {
	local, global := map[catalog.ID]*policy.Overrides{}, map[catalog.ID]*policy.Overrides{}
	for _, s := range w.catalog.Settings {
		switch {
		case s.Policies == nil:
		case s.Global:
			global[s.Holder] = s.Policies
		default:
			local[s.Holder] = s.Policies
		}
	}
	kept := map[string]bool{}
	// The brokers' settings may have any limits.
	unknown := policy.Policies{Retention: policy.Retention{Age: math.MaxInt64, Bytes: math.MaxInt64}}
	for id, o := range w.catalog.Objects {
		if t, _ := o.Value.(catalog.Topic); t.Name.Domain == name.Internal { // Its policies are fixed.
			continue
		}
		if r := unknown.With(local[o.Parent], global[id], local[id]).Retention; r.Age < 0 && r.Bytes < 0 {
			kept[id.String()] = true
		}
	}
	return kept
}

func (v verdict) list(s subject, forEver bool, emit func(Item)) {
	p := Item{
		Kind: Partition, ID: partitionID(s.Topic, s.Index), Parent: s.Topic, Name: s.name,
		First: v.Log.First, End: v.end, Reach: v.reach, Lost: v.lost, ForEver: forEver, Unknown: v.unknown,
	}
	if spans := v.Log.Spans; len(spans) > 0 {
		p.FirstLedger, p.LastLedger = spans[0].Named, spans[len(spans)-1].Named
	}
	emit(p)
	for i, record := range v.Subscriptions {
		item := Item{Kind: Subscription, ID: fmt.Sprintf("%s/%x", p.ID, record.GetId()), Parent: p.ID, Name: s.name, Subscription: record.GetName()}
		if v.cursors != nil {
			acks := v.cursors[i]
			item.First, item.Backlog, item.Lost = acks.First(), acks.Backlog(max(v.end, acks.End())), v.passedOver(acks)
		}
		emit(item)
	}
}
