package backup

import (
	"context"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"
	"google.golang.org/protobuf/proto"

	"geminga/internal/base/formats"
	"geminga/internal/base/meta"
	"geminga/internal/base/name"
	"geminga/internal/cluster/directory"
	"geminga/internal/storage/ledger"
	"geminga/internal/storage/objstore"
	"geminga/internal/storage/tier"
	"geminga/internal/topics/catalog"
	"geminga/internal/topics/schema/schemapb"
	"geminga/internal/topics/topic"
)

// readsAtOnce bounds what one call has under way at the metadata store and at other brokers.
const readsAtOnce = 16

// Owners reaches the broker that owns a partition, as a broker does.
type Owners interface {
	Frontier(ctx context.Context, id catalog.ID, index int, q topic.FrontierQuery) (topic.Frontier, error)
}

// Reader is a Source inside a broker. All that a backup has begun is in the metadata
// store, so any broker can take any of its calls. It is safe for concurrent use.
type Reader struct {
	Store   meta.Backend
	Topics  *catalog.Catalog
	Ledgers *ledger.Client
	Owners  Owners
	// Formats is nil where every format may be written.
	Formats     *formats.Gate
	ClusterName string
}

var _ Source = Reader{}

var sessionID = regexp.MustCompile(`^[A-Za-z0-9-]{1,64}$`)

func checkSessionID(id string) error {
	if !sessionID.MatchString(id) {
		return fmt.Errorf("%w: a backup's id is 1 to 64 letters, digits and dashes, and %.80q is not", ErrInvalid, id)
	}
	return nil
}

func pinOf(id string) string { return "backup-" + id }

// sourceKinds says which of a Source's errors those of lower layers are.
var sourceKinds = []struct{ cause, kind error }{
	{ledger.ErrPinLapsed, ErrLapsed},
	{catalog.ErrNamespaceNotFound, ErrNotFound},
	{meta.ErrBadRecord, ErrUnreadable},
	{ledger.ErrDamaged, ErrUnreadable},
	{tier.ErrDamaged, ErrUnreadable},
	{tier.ErrVersion, ErrUnreadable},
	{objstore.ErrNotFound, ErrUnreadable},
	{ledger.ErrOutOfRange, ErrInvalid},
	{ledger.ErrPinLimit, ErrDenied},
	{formats.ErrNotYet, ErrDenied},
}

func asSourceError(err error) error {
	for _, known := range sourceKinds {
		if errors.Is(err, known.cause) {
			return sourceFailure{errors.Join(known.kind, err), err.Error()}
		}
	}
	return err
}

// Begin implements Source.
func (r Reader) Begin(ctx context.Context, id string, scope Scope) (_ Cluster, err error) {
	defer func() { err = asSourceError(err) }()
	if err := checkSessionID(id); err != nil {
		return Cluster{}, err
	}
	level := formats.Newest
	if r.Formats != nil {
		// An older node would not see the pins, or answer for its partitions.
		if err := r.Formats.Require(ctx, formats.Restore); err != nil {
			return Cluster{}, err
		}
		level = r.Formats.Level()
	}
	scope.GroupLogsOnly = true
	if _, err := r.save(ctx, scope); err != nil {
		return Cluster{}, err
	}
	cluster, err := meta.EnsureCluster(ctx, r.Store)
	if err != nil {
		return Cluster{}, err
	}
	bound, err := ledger.IDBound(ctx, r.Store)
	if err == nil {
		err = r.Ledgers.CreatePin(ctx, pinOf(id), PinLifetime)
	}
	if err != nil {
		return Cluster{}, err
	}
	return Cluster{Version: Version, ID: cluster.String(), Name: r.ClusterName, FormatLevel: int(level), LedgerBound: bound}, nil
}

// Renew implements Source.
func (r Reader) Renew(ctx context.Context, id string) error {
	if err := checkSessionID(id); err != nil {
		return err
	}
	return asSourceError(r.Ledgers.RenewPin(ctx, pinOf(id), PinLifetime))
}

// End implements Source.
func (r Reader) End(ctx context.Context, id string) error {
	if err := checkSessionID(id); err != nil {
		return err
	}
	return asSourceError(errors.Join(r.Ledgers.Unpin(ctx, ledger.WalkPin(id)), r.Ledgers.Unpin(ctx, pinOf(id))))
}

func (r Reader) save(ctx context.Context, scope Scope) ([]catalog.Saved, error) {
	namespaces := make([]name.Namespace, len(scope.Namespaces))
	for i, text := range scope.Namespaces {
		var err error
		if namespaces[i], err = name.ParseNamespace(text); err != nil {
			return nil, fmt.Errorf("%w: %w", ErrInvalid, err)
		}
	}
	return r.Topics.Save(ctx, namespaces, !scope.GroupLogsOnly)
}

// Catalog implements Source.
func (r Reader) Catalog(ctx context.Context, scope Scope, visit func(Item) error) error {
	all, err := r.save(ctx, scope)
	if err != nil {
		return asSourceError(err)
	}
	var lastEpoch int32 // Of the namespace that came last.
	for _, saved := range all {
		item := Item{Record: saved.Record(), GroupHold: saved.GroupHold}
		item.Policies, item.GlobalPolicies, item.Grants = saved.Settings()
		switch v := saved.Value.(type) {
		case catalog.Tenant:
			item.Kind, item.ID, item.Name = KindTenant, v.ID.String(), v.Name
		case catalog.Namespace:
			item.Kind, item.ID, item.Name = KindNamespace, v.ID.String(), v.Name.String()
			if lastEpoch, err = directory.LastEpoch(ctx, r.Store, v.ID); err != nil {
				return asSourceError(err)
			}
		case catalog.Topic:
			item.Kind, item.ID, item.Name = KindTopic, v.ID.String(), v.Name.String()
			if item.Partitions, item.Epoch = v.Partitions, v.Epoch(lastEpoch); v.Name.Domain == name.Internal {
				item.Kind = KindGroupLog
			}
		}
		if !scope.GroupLogsOnly || item.Kind == KindGroupLog {
			if err := visit(item); err != nil {
				return err
			}
		}
	}
	return nil
}

func parseTopics(n int, text func(int) string) ([]catalog.ID, error) {
	if n > MaxAsked {
		return nil, fmt.Errorf("%w: it names %d, and the limit is %d", ErrInvalid, n, MaxAsked)
	}
	ids := make([]catalog.ID, n)
	for i := range ids {
		var err error
		if ids[i], err = catalog.ParseID(text(i)); err != nil || ids[i].String() != text(i) {
			return nil, fmt.Errorf("%w: a topic's id is 32 lower-case hexadecimal digits, and %.40q is not", ErrInvalid, text(i))
		}
	}
	return ids, nil
}

// eachAtOnce calls work for 0 up to n, and returns the first error.
func eachAtOnce(ctx context.Context, n int, work func(ctx context.Context, i int) error) error {
	reads, ctx := errgroup.WithContext(ctx)
	reads.SetLimit(readsAtOnce)
	for i := range n {
		reads.Go(func() error { return work(ctx, i) })
	}
	return reads.Wait()
}

// topicGone is asked after a topic's keys were read and the catalog has caught up, since a
// purge removes them in several steps.
func (r Reader) topicGone(id catalog.ID) (bool, error) {
	_, err := r.Topics.CachedTopic(id)
	if errors.Is(err, catalog.ErrTopicNotFound) {
		return true, nil
	}
	return false, err
}

// Schemas implements Source.
func (r Reader) Schemas(ctx context.Context, topics []string, visit func(Schemas) error) error {
	ids, err := parseTopics(len(topics), func(i int) string { return topics[i] })
	if err != nil {
		return err
	}
	for some := range slices.Chunk(ids, readsAtOnce) {
		found, err := r.readSchemas(ctx, some)
		if err != nil {
			return asSourceError(err)
		}
		for _, schemas := range found {
			if err := visit(schemas); err != nil {
				return err
			}
		}
	}
	return nil
}

func (r Reader) readSchemas(ctx context.Context, ids []catalog.ID) ([]Schemas, error) {
	found := make([]Schemas, len(ids))
	err := eachAtOnce(ctx, len(ids), func(ctx context.Context, i int) error {
		prefix := catalog.SchemaPrefix(ids[i])
		kvs, _, err := r.Store.List(ctx, prefix)
		for _, kv := range kvs {
			key, record := strings.TrimPrefix(kv.Key, prefix), proto.Message(&schemapb.Schema{})
			if key == "head" {
				record = &schemapb.Head{}
			}
			if err := meta.Decode(kv, record); err != nil {
				return err
			}
			found[i].Records = append(found[i].Records, Record{key, kv.Value})
		}
		return err
	})
	if err == nil {
		err = r.Topics.Barrier(ctx)
	}
	for i := 0; i < len(ids) && err == nil; i++ {
		found[i].Topic = ids[i].String()
		if found[i].Gone, err = r.topicGone(ids[i]); found[i].Gone {
			found[i].Records = nil
		}
	}
	return found, err
}

// ReadRun implements Source.
func (r Reader) ReadRun(ctx context.Context, id string, run Run) (io.ReadCloser, error) {
	write, err := r.OpenRun(ctx, id, run)
	if err != nil {
		return nil, err
	}
	object, pipe := io.Pipe()
	go func() { pipe.CloseWithError(write(pipe)) }()
	return object, nil
}

// OpenRun is ReadRun for a caller that has a writer. The function that it returns writes the object.
func (r Reader) OpenRun(ctx context.Context, id string, run Run) (func(io.Writer) error, error) {
	if err := checkSessionID(id); err != nil {
		return nil, err
	}
	if run.First < 0 || run.Last < run.First-1 {
		return nil, fmt.Errorf("%w: entries %d to %d are no run", ErrInvalid, run.First, run.Last)
	}
	if pinned, err := r.Ledgers.Pinned(ctx, pinOf(id), run.Ledger); err != nil {
		return nil, asSourceError(err)
	} else if !pinned {
		return nil, fmt.Errorf("%w: ledger %d is in no point of backup %s", ErrInvalid, run.Ledger, id)
	}
	return func(w io.Writer) error {
		_, err := r.Ledgers.Export(ctx, run.Ledger, run.First, run.Last, w)
		if err != nil && ctx.Err() == nil { // A ledger that is no longer pinned may look damaged.
			if _, pinErr := r.Ledgers.Pinned(ctx, pinOf(id), run.Ledger); errors.Is(pinErr, ledger.ErrPinLapsed) {
				err = pinErr
			}
		}
		return asSourceError(err)
	}, nil
}
