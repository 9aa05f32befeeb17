package upgrade

import (
	"context"
	"path"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"

	"geminga/internal/base/formats"
	"geminga/internal/base/meta"
	"geminga/internal/storage/ledger/ledgerpb"
	"geminga/internal/topics/catalog/catalogpb"
	"geminga/internal/topics/policy"
)

// rule says that writing some keys uses a feature. The keys are those of docs/formats.md.
type rule struct {
	pattern string
	feature formats.Feature
	// only, if set, picks the writes that do.
	only func(meta.Op, meta.Txn) bool
}

// rules leave out a partition's own records, since a partition closes when a write
// fails. What writes those asks the gate first.
var rules = []rule{
	{"catalog/policies/*", formats.Policies, setsNewPolicy},
	{"catalog/policies/*/global", formats.Policies, nil},
	{"catalog/policies/*", formats.Kafka, setsKafkaConfigs},
	{"catalog/policies/*/global", formats.Kafka, setsKafkaConfigs},
	{"catalog/policies/*", formats.Tier, choosesStore},
	{"catalog/policies/*/global", formats.Tier, choosesStore},
	{"catalog/grants/*", formats.Grants, nil},
	{"catalog/names/topics/*/non-persistent/*", formats.NonPersistent, nil},
	{"catalog/names/topics/*/internal/*", formats.Kafka, nil},
	{"catalog/group-holds/*", formats.Kafka, nil},
	{"catalog/import", formats.Restore, nil},
	{"catalog/hidden/*", formats.Restore, nil},
	{"restore/*/*", formats.Restore, nil},
	{"restore/*/*/*", formats.Restore, nil},
	{"restore/*/*/*/*", formats.Restore, nil},
	{"catalog/topics/*", formats.Growth, hasGrown},
	{"schemas/*/*", formats.SchemaVersions, changesSchema},
	{"ledgers/*", formats.Tier, namesStore},
	{"offload/releases/*", formats.Tier, nil},
	{"ledger-pins/*", formats.Restore, nil},
	{"isolation/*/*", formats.Isolation, nil},
	{"bookies/locations/*", formats.Isolation, nil},
	{"setup/settings", formats.Settings, nil},
	{"setup/quotas/*", formats.Settings, nil},
}

func decoded(op meta.Op, record proto.Message) bool {
	return meta.Decode(meta.KV{Key: op.Key, Value: op.Value}, record) == nil
}

func setsNewPolicy(op meta.Op, _ meta.Txn) bool {
	set := &policy.Overrides{}
	return !decoded(op, set) || proto.Size(policy.Persistence.Replace(set, nil)) > 0
}

func setsKafkaConfigs(op meta.Op, _ meta.Txn) bool {
	set := &policy.Overrides{}
	return decoded(op, set) && policy.KafkaConfigs.SetIn(set)
}

func choosesStore(op meta.Op, _ meta.Txn) bool {
	set := &policy.Overrides{}
	return decoded(op, set) && set.Offload != nil && (set.Offload.GetBySuperuser() || set.Offload.Directory != nil)
}

func namesStore(op meta.Op, _ meta.Txn) bool {
	record := &ledgerpb.Ledger{}
	return decoded(op, record) && len(record.GetStores()) > 0
}

func hasGrown(op meta.Op, _ meta.Txn) bool {
	topic := &catalogpb.Topic{}
	return !decoded(op, topic) || topic.GetGrowth() != nil
}

// changesSchema lets a topic have its version 0, which the first level takes to last for ever.
func changesSchema(op meta.Op, txn meta.Txn) bool {
	if topic, version := path.Split(op.Key); version == "head" {
		return slices.ContainsFunc(txn.Then, func(other meta.Op) bool { return other.Kind != meta.OpPut && strings.HasPrefix(other.Key, topic) })
	}
	return strings.Trim(path.Base(op.Key), "0") != ""
}

// Guard returns a store whose Commit fails with formats.ErrNotYet for what the
// cluster's level does not allow. At the newest level it checks nothing.
func Guard(store meta.Backend, gate *formats.Gate) meta.Backend { return guarded{store, gate} }

type guarded struct {
	meta.Backend
	gate *formats.Gate
}

func (g guarded) Commit(ctx context.Context, txn meta.Txn) (meta.Revision, error) {
	if g.gate.Level() < formats.Newest {
		if err := g.check(ctx, txn); err != nil {
			return 0, err
		}
	}
	return g.Backend.Commit(ctx, txn)
}

func (g guarded) check(ctx context.Context, txn meta.Txn) error {
	for _, op := range txn.Then {
		for _, r := range rules {
			if matches, _ := path.Match(r.pattern, op.Key); op.Kind != meta.OpPut || !matches || r.only != nil && !r.only(op, txn) {
				continue
			}
			if err := g.gate.Require(ctx, r.feature); err != nil {
				return err
			}
		}
	}
	return nil
}
