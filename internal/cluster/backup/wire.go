// Package backup reads a live cluster for a backup, and writes one back.
//
// Invariants:
//   - A partition is copied at one point: its state holds every acknowledgement that
//     was confirmed before, and names no entry beyond the end of its log.
//   - What refers is read before what it refers to: groups' offsets before the
//     catalog and the messages, and messages before their schemas. Walk keeps that order.
//   - A ledger is read only while it is pinned.
//   - What cannot be read fails the backup by name. Nothing is skipped.
package backup

import (
	"context"
	"errors"
	"io"
	"time"
)

// Version is the format of Cluster, Item and Point. Backups store them as JSON, so
// every later release must read it. A field that may not be ignored takes a new version.
//
// Their []byte fields are records as the metadata store has them, each with a
// version of its own. One that is empty was absent.
const Version = 1

// PinLifetime is how long a backup's pins last after Begin or Renew.
const PinLifetime = 10 * time.Minute

// MaxAsked is the most partitions or topics that one request names.
const MaxAsked = 1024

var (
	// ErrInvalid means that a request is wrong, and would be again.
	ErrInvalid = errors.New("invalid request")
	// ErrNotFound means that a chosen namespace does not exist.
	ErrNotFound = errors.New("not found")
	// ErrLapsed means that a backup has ended or was not renewed in time, so its
	// ledgers may be gone. The remedy is to begin again under a new id.
	ErrLapsed = errors.New("the backup's pins have lapsed")
	// ErrUnreadable means that a record or an entry is damaged, or of a newer format.
	ErrUnreadable = errors.New("unreadable")
)

// Source is a cluster that is being backed up. A backup calls Begin, then Walk, then
// ReadRun for the ledgers of its points, and then End, with Renew all along.
//
// Every call can be repeated. A visit function is called in order and never
// concurrently, and its error ends the call.
type Source interface {
	// Begin starts a backup, whose id is 1 to 64 letters, digits and dashes, and new.
	Begin(ctx context.Context, id string, scope Scope) (Cluster, error)
	// Renew makes all the pins of a backup last for another PinLifetime.
	Renew(ctx context.Context, id string) error
	// End releases them.
	End(ctx context.Context, id string) error

	// Catalog visits the catalog as it was at one revision, each item after its parent.
	// The items have no Schemas.
	Catalog(ctx context.Context, scope Scope, visit func(Item) error) error
	// Points visits a point of each partition, and pins its ledgers.
	Points(ctx context.Context, id string, partitions []Partition, visit func(Point) error) error
	// Schemas visits each topic, given by id, with the records of its schema.
	Schemas(ctx context.Context, topics []string, visit func(Schemas) error) error
	// ReadRun returns a run as the bytes of a tier object. Reading them ends with
	// io.EOF only if the object is whole.
	ReadRun(ctx context.Context, id string, run Run) (io.ReadCloser, error)
}

// Scope is what a backup covers.
type Scope struct {
	// Namespaces are written tenant/namespace, and come with their tenants. None means all.
	Namespaces []string `json:"namespaces,omitempty"`
	// GroupLogsOnly makes Catalog leave out every other item.
	GroupLogsOnly bool `json:"groupLogsOnly,omitempty"`
}

// Cluster describes where a backup comes from.
type Cluster struct {
	Version int `json:"version"`
	// ID is the cluster's own. Under one ID, an entry of a ledger never changes.
	ID string `json:"id"`
	// Name is the one that tenants and policies know it by.
	Name string `json:"name"`
	// FormatLevel bounds the formats of its records and entries.
	FormatLevel int `json:"formatLevel"`
	// LedgerBound is above every ledger id that it had issued when the backup began.
	LedgerBound int64 `json:"ledgerBound,omitempty"`
}

// Kind says what an Item is.
type Kind string

// The kinds of item. A group log is the topic in which a namespace's Kafka groups are kept.
const (
	KindTenant    Kind = "tenant"
	KindNamespace Kind = "namespace"
	KindTopic     Kind = "topic"
	KindGroupLog  Kind = "group-log"
)

// Item is a tenant, a namespace or a topic.
type Item struct {
	Kind Kind `json:"kind"`
	// ID is 32 hexadecimal digits. Groups' offsets name a topic by it.
	ID string `json:"id"`
	// Name is in full: tenant, tenant/namespace or domain://tenant/namespace/topic.
	Name string `json:"name"`
	// Record is the catalog's Tenant, Namespace or Topic.
	Record         []byte `json:"record"`
	Policies       []byte `json:"policies,omitempty"`
	GlobalPolicies []byte `json:"globalPolicies,omitempty"`
	Grants         []byte `json:"grants,omitempty"`

	// Partitions is 0 for a plain topic.
	Partitions int `json:"partitions,omitempty"`
	// Epoch is the highest leader epoch that the topic has had, with its base.
	Epoch int32 `json:"epoch,omitempty"`
	// GroupHold says that Kafka's groups may have offsets on the topic.
	GroupHold bool `json:"groupHold,omitempty"`
	// Schemas are the topic's keys under schemas/TOPIC/: every version, and the head.
	Schemas []Record `json:"schemas,omitempty"`
}

// Record is a stored value, with its key below the prefix of whatever it belongs to.
type Record struct {
	Key   string `json:"key"`
	Value []byte `json:"value,omitempty"`
}

// Schemas is the schema of one topic.
type Schemas struct {
	Topic   string   `json:"topic"`
	Records []Record `json:"records,omitempty"`
	// Gone says that the topic has been deleted.
	Gone bool `json:"gone,omitempty"`
}

// Partition names a partition by its topic's id. The index of a plain topic is -1.
type Partition struct {
	Topic string `json:"topic"`
	Index int    `json:"index"`
}

// Point is a partition at one moment, in the form that a clean close would leave.
type Point struct {
	Partition
	// Gone says that the topic has been deleted. Walk visits no such point.
	Gone bool `json:"gone,omitempty"`
	// Epoch is no lower than any leader epoch that the partition has had.
	Epoch int32 `json:"epoch,omitempty"`
	// Records are those of its keys that name no ledger: origin, subscriptions/ID,
	// producer-epoch, terminated and inherited.
	Records []Record `json:"records,omitempty"`
	// Segments are its log, oldest first. Each record is a Segment with an extent.
	Segments []Ledger `json:"segments,omitempty"`
	// Compacted is its compacted ledger, whose record is a complete Listing.
	Compacted *Ledger `json:"compacted,omitempty"`
	// State is its cursors, deduplication marks, sequences and delays, as the entries
	// of a state ledger that holds nothing else.
	State [][]byte `json:"state,omitempty"`
}

// Ledger is a ledger as far as a point includes it.
type Ledger struct {
	// ID is the one in its key, and the one to read. If the cluster was itself
	// restored, a segment's record names the id that clients know.
	ID     int64  `json:"id"`
	Record []byte `json:"record"`
	// Entries counts from entry 0. After an accepted loss a segment's extent may be longer.
	Entries int64 `json:"entries"`
	// Bytes is the size of those entries' payloads.
	Bytes int64 `json:"bytes"`
	// Open says that a later point may have more of it.
	Open bool `json:"open,omitempty"`
}

// Run is the entries of a ledger from First through Last.
type Run struct {
	Ledger int64 `json:"ledger"`
	First  int64 `json:"first"`
	Last   int64 `json:"last"`
}

// Ledgers returns those whose entries a backup of the point must hold.
func (p Point) Ledgers() []Ledger {
	if p.Compacted == nil {
		return p.Segments
	}
	return append(p.Segments[:len(p.Segments):len(p.Segments)], *p.Compacted)
}

// Blank reports whether there is nothing to restore.
func (p Point) Blank() bool {
	return len(p.Records)+len(p.Segments)+len(p.State) == 0 && p.Compacted == nil
}
