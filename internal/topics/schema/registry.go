// Package schema keeps the schemas of topics. A topic's first schema becomes
// its version 0, and any other is refused: schemas do not evolve yet.
//
// Invariants:
//   - A version never changes, and is keyed by its topic's id, so a cached one
//     is never stale. A remembered absence counts only while the store is away.
//   - A client that was admitted is admitted again while the store is away (P6),
//     as long as its topic is among the last maxRemembered.
//   - A version is written only while its topic exists.
package schema

import (
	"context"
	"errors"
	"fmt"
	"time"

	"geminga/internal/base/meta"
	"geminga/internal/topics/catalog"
	"geminga/internal/topics/schema/schemapb"
)

var (
	// ErrNotFound means that the topic has no schema, or not that version.
	ErrNotFound = errors.New("schema not found")
	// ErrIncompatible means that the topic has a different schema.
	ErrIncompatible = errors.New("incompatible schema")
	// ErrInvalid means that a schema or a version is malformed or too large.
	ErrInvalid = errors.New("invalid schema")
)

// DefaultCacheBytes is the default for Options.CacheBytes.
const DefaultCacheBytes = 16 << 20

const (
	// maxRemembered bounds the topics whose digests are kept, at some 200 bytes each.
	maxRemembered = 200_000
	// cachedCost is a cached schema's bookkeeping, so that empty ones are bounded too.
	cachedCost = 512
	// recheckTimeout is how long a returning consumer waits for the store.
	recheckTimeout = time.Second
)

// Options configures a Registry. The zero value is ready for use.
type Options struct {
	// CacheBytes bounds the schemas in memory. The least recently used go first.
	CacheBytes int
}

// Registry reads and writes schemas. It is safe for concurrent use.
type Registry struct {
	store meta.Store
	cache *cache[string, Stored]
	// digests outlast the schemas in cache, and are all that a check needs.
	digests *cache[catalog.ID, digest]
	// untyped are topics that had no schema when a consumer brought one.
	untyped *cache[catalog.ID, struct{}]
}

// New returns a registry. It holds nothing that needs closing.
func New(store meta.Store, opts Options) *Registry {
	if opts.CacheBytes <= 0 {
		opts.CacheBytes = DefaultCacheBytes
	}
	return &Registry{
		store: store, cache: newCache[string, Stored](opts.CacheBytes),
		digests: newCache[catalog.ID, digest](maxRemembered), untyped: newCache[catalog.ID, struct{}](maxRemembered),
	}
}

// Register returns the version that the topic has for the schema, and stores
// the schema if the topic has none. For a deleted topic it may return
// catalog.ErrTopicNotFound. It keeps no reference to s.
func (r *Registry) Register(ctx context.Context, topic catalog.Topic, s Schema) (Version, error) {
	version, err := r.Check(ctx, topic, s)
	if !errors.Is(err, ErrNotFound) {
		return version, err
	}
	first := versionKey(topic.ID, 0)
	_, commitErr := r.store.Commit(ctx, meta.Txn{
		If:   []meta.Cond{topic.Guard(), meta.Absent(first)},
		Then: []meta.Op{meta.Put(first, meta.Encode(s.record(time.Now())))},
	})
	// Whether we won, lost or never heard, what is stored now decides.
	version, err = r.Check(ctx, topic, s)
	switch {
	case !errors.Is(err, ErrNotFound):
		return version, err
	case commitErr == nil || errors.Is(commitErr, meta.ErrConflict):
		return 0, fmt.Errorf("%w: %q", catalog.ErrTopicNotFound, topic.Name)
	default:
		return 0, fmt.Errorf("store the schema of %q: %w", topic.Name, commitErr)
	}
}

// Check is Register without the write: a topic with no schema is ErrNotFound.
func (r *Registry) Check(ctx context.Context, topic catalog.Topic, s Schema) (Version, error) {
	if err := s.validate(); err != nil {
		return 0, err
	}
	known, ok := r.digests.get(topic.ID)
	if !ok {
		stored, err := r.Latest(ctx, topic)
		if err != nil {
			return 0, err
		}
		known = stored.digest()
		r.digests.add(topic.ID, known, 1)
	}
	if known != s.digest() {
		return 0, fmt.Errorf("%w: %q has a different one, and schema evolution is not supported; "+
			"use the topic's schema or another topic", ErrIncompatible, topic.Name)
	}
	return 0, nil
}

// CheckReader is Check for a consumer, which may read a topic that has no schema.
// If that topic is empty too, the consumer's schema becomes its first.
func (r *Registry) CheckReader(ctx context.Context, topic catalog.Topic, s Schema, empty bool) error {
	check := ctx
	_, returning := r.untyped.get(topic.ID)
	if returning {
		var cancel context.CancelFunc
		check, cancel = context.WithTimeout(ctx, recheckTimeout)
		defer cancel()
	}
	switch _, err := r.Check(check, topic, s); {
	case returning && errors.Is(err, meta.ErrUnavailable):
		return nil
	case !errors.Is(err, ErrNotFound):
		return err
	case empty:
		_, err = r.Register(ctx, topic, s)
		return err
	}
	r.untyped.add(topic.ID, struct{}{}, 1)
	return nil
}

// Latest returns the topic's newest schema.
func (r *Registry) Latest(ctx context.Context, topic catalog.Topic) (Stored, error) {
	return r.Get(ctx, topic, 0)
}

// Get returns one version of the topic's schema.
func (r *Registry) Get(ctx context.Context, topic catalog.Topic, version Version) (Stored, error) {
	key := versionKey(topic.ID, version)
	if stored, ok := r.cache.get(key); ok {
		return stored, nil
	}
	kv, err := r.store.Get(ctx, key)
	if err != nil {
		return Stored{}, fmt.Errorf("read the schema of %q: %w", topic.Name, err)
	}
	if !kv.Exists() {
		return Stored{}, fmt.Errorf("%w: %q has no version %d", ErrNotFound, topic.Name, version)
	}
	var record schemapb.Schema
	if err := meta.Decode(kv, &record); err != nil {
		return Stored{}, err
	}
	stored := fromRecord(&record, version)
	r.cache.add(key, stored, stored.size()+cachedCost)
	return stored, nil
}

func versionKey(topic catalog.ID, version Version) string {
	return fmt.Sprintf("%s%016x", catalog.SchemaPrefix(topic), uint64(version))
}
