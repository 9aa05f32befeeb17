package records

import (
	"strings"

	"google.golang.org/protobuf/proto"

	"geminga/internal/base/audit/auditpb"
	"geminga/internal/base/formats/formatspb"
	"geminga/internal/base/meta/metapb"
	"geminga/internal/cluster/backup/restorepb"
	"geminga/internal/cluster/directory/directorypb"
	"geminga/internal/cluster/isolation/isolationpb"
	"geminga/internal/cluster/repair/repairpb"
	"geminga/internal/cluster/setup/setuppb"
	"geminga/internal/storage/ledger/ledgerpb"
	"geminga/internal/storage/roster/rosterpb"
	"geminga/internal/topics/access/accesspb"
	"geminga/internal/topics/catalog/catalogpb"
	"geminga/internal/topics/compact/compactpb"
	"geminga/internal/topics/partition/partitionpb"
	"geminga/internal/topics/policy/policypb"
	"geminga/internal/topics/schema/schemapb"
	"geminga/internal/topics/statelog/statepb"
	"geminga/internal/topics/stream/streampb"
	"geminga/internal/topics/topic/topicpb"
	"geminga/internal/topics/trashed/trashedpb"
)

// kind is a family of keys. In its pattern, * stands for any one segment, and
// so does a word in capitals, which says what the id there refers to.
type kind struct {
	pattern string
	record  proto.Message // Nil if the value says nothing, or is a decimal number.
}

const partitionKeys = "partitions/TOPIC/*/"

// kinds has every key of docs/formats.md. The first match wins.
var kinds = []kind{
	{"cluster", &metapb.Cluster{}},
	{"defragmenting", nil},
	{"frozen", nil},
	{"formats/level", &formatspb.Level{}},
	{"audit/*/*/*/*", &auditpb.Event{}},

	{"bookies/names/*", &rosterpb.Link{}},
	{"bookies/ids/*", &rosterpb.Bookie{}},
	{"bookies/live/BOOKIE", &rosterpb.Report{}},
	{"bookies/locations/*", &rosterpb.Location{}},
	{"bookies/growing", &rosterpb.Growth{}},

	{"ledger-counter", &ledgerpb.Counter{}},
	{"ledgers/LEDGER", &ledgerpb.Ledger{}},
	{"ledger-deletions/LEDGER", &ledgerpb.Deletion{}},
	{"ledger-audits/LEDGER", &ledgerpb.AuditRequest{}},
	{"ledger-repairs/LEDGER", &ledgerpb.RepairLock{}},
	{"ledger-probes/LEDGER", nil},
	{"offload/releases/LEDGER", nil},
	{"ledger-pins/*", &ledgerpb.Pin{}},
	{"repair/auditor", &metapb.Leader{}},
	{"repair/report", &repairpb.Report{}},
	{"repair/wish", &repairpb.Wish{}},

	{"catalog/bootstrap", &catalogpb.Bootstrap{}},
	{"catalog/read-only", &catalogpb.ReadOnly{}},
	{"catalog/names/tenants/*", &catalogpb.Link{}},
	{"catalog/names/namespaces/TENANT/*", &catalogpb.Link{}},
	{"catalog/names/topics/NAMESPACE/*/*", &catalogpb.Link{}},
	{"catalog/tenants/*", &catalogpb.Tenant{}},
	{"catalog/namespaces/*", &catalogpb.Namespace{}},
	{"catalog/topics/*", &catalogpb.Topic{}},
	{"catalog/policies/HOLDER", &policypb.Overrides{}},
	{"catalog/policies/TOPIC/global", &policypb.Overrides{}},
	{"catalog/grants/HOLDER", &accesspb.Grants{}},
	{"catalog/group-holds/TOPIC", nil},
	{"catalog/deletions/*", &catalogpb.Deletion{}},
	{"catalog/import", &catalogpb.Import{}},
	{"catalog/hidden/NAMESPACE", &catalogpb.Hidden{}},
	{"restore/TOPIC/whole", nil},
	{"restore/TOPIC/*/stage", &restorepb.Stage{}},
	{"restore/TOPIC/*/copies/*", &restorepb.Copy{}},
	{"schemas/TOPIC/head", &schemapb.Head{}},
	{"schemas/TOPIC/*", &schemapb.Schema{}},

	{"trash/clock", &trashedpb.Clock{}},
	{"trash/index/*", &trashedpb.Entry{}},
	{"trash/index/TOPIC/*/*", &trashedpb.Entry{}},
	{"trash/auto-creation/NAMESPACE", &policypb.Overrides{}},
	{"trash/contents/*", &catalogpb.Contents{}},

	{"directory/brokers/*", &directorypb.Broker{}},
	{"directory/presence/*", &directorypb.Presence{}},
	{"directory/kafka-ids/*", &directorypb.KafkaId{}},
	{"directory/leader", &metapb.Leader{}},
	{"directory/bundles/NAMESPACE/*", &directorypb.Ownership{}},
	{"directory/epochs/NAMESPACE", &directorypb.Epoch{}},
	{"setup/settings", &setuppb.Settings{}},
	{"setup/clusters/*", &setuppb.Cluster{}},
	{"setup/quotas/NAMESPACE", &setuppb.Quotas{}},
	{"isolation/policies/*", &isolationpb.Policy{}},
	{"isolation/domains/*", &isolationpb.Domain{}},
	{"isolation/policy-version", &isolationpb.Version{}},
	{"isolation/domain-version", &isolationpb.Version{}},

	{"partitions/TOPIC/untaken", nil},
	{partitionKeys + "claim", &partitionpb.Claim{}},
	{partitionKeys + "segments/LEDGER", &streampb.Segment{}},
	{partitionKeys + "origin", &streampb.Origin{}},
	{partitionKeys + "state-ledgers/LEDGER", &statepb.Listing{}},
	{partitionKeys + "state", &statepb.Batch{}},
	{partitionKeys + "subscriptions/*", &topicpb.Subscription{}},
	{partitionKeys + "compacted/LEDGER", &compactpb.Listing{}},
	{partitionKeys + "producer-epoch", &topicpb.Epoch{}},
	{partitionKeys + "terminated", &topicpb.Termination{}},
	{partitionKeys + "inherited", nil},
	{partitionKeys + "trashed-subscriptions/*", &topicpb.TrashedSubscription{}},
	{partitionKeys + "emptied", &topicpb.Emptied{}},
	{partitionKeys + "scratch", &partitionpb.Scratch{}},
}

func kindOf(key string) (kind, bool) {
	for _, k := range kinds {
		if k.matches(key) {
			return k, true
		}
	}
	return kind{}, false
}

func (k kind) matches(key string) bool {
	if strings.Count(key, "/") != strings.Count(k.pattern, "/") {
		return false
	}
	for want := range strings.SplitSeq(k.pattern, "/") {
		var got string
		if got, key, _ = strings.Cut(key, "/"); got != want && !isPlaceholder(want) {
			return false
		}
	}
	return true
}

func isPlaceholder(segment string) bool { return segment == strings.ToUpper(segment) }

// references returns the ids in a key of this kind.
func (k kind) references(key string) (found []reference) {
	for want := range strings.SplitSeq(k.pattern, "/") {
		var got string
		if got, key, _ = strings.Cut(key, "/"); want != "*" && isPlaceholder(want) {
			found = append(found, reference{referent(want), got})
		}
	}
	return found
}
