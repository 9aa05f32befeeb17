// Package partition keeps one partition's records in the metadata store, and
// the exclusive right to write them.
//
// Invariants:
//   - A broker claims a partition while it owns the bundle, and reads the
//     records afterwards. Each write is conditional on that claim, so none of
//     an earlier owner's can follow the read (P5).
//   - Each write happens at most once, and in order, however late it arrives.
//   - A ledger is created and listed in one transaction, and is unlisted and
//     marked for deletion in one, so none is ever orphaned.
package partition

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"geminga/internal/base/meta"
	"geminga/internal/base/removal"
	"geminga/internal/base/sleep"
	"geminga/internal/topics/partition/partitionpb"
)

// ErrLost means that the partition has been claimed again, or deleted.
var ErrLost = errors.New("the partition has another owner or is deleted")

// ErrOvertaken means that what a removal was decided on has changed, or that a freeze has come.
var ErrOvertaken = fmt.Errorf("the removal was called off: %w", meta.ErrConflict)

const claimKey = "claim"

// Claim is the right to write a partition's records. It is safe for
// concurrent use.
type Claim struct {
	store  meta.Store
	topic  string
	index  int
	prefix string
	epoch  int32
	token  uint64

	turn     chan struct{} // Holding its one slot guards the fields below.
	revision meta.Revision
	commits  uint64
	err      error // Set once a commit ends with its outcome unknown or lost.
}

// Records are a partition's keys as read when it was claimed, sorted.
type Records struct {
	prefix string
	kvs    []meta.KV
}

// Take claims a partition if the guards hold, and reads its records. A plain
// topic has the index -1.
func Take(ctx context.Context, store meta.Store, topicID string, index int, epoch int32, guards ...meta.Cond) (*Claim, Records, error) {
	c := &Claim{
		store: store, topic: topicID, index: index, prefix: Prefix(topicID, index),
		epoch: epoch, token: rand.Uint64(), turn: make(chan struct{}, 1),
	}
	_, err := store.Commit(ctx, meta.Txn{If: guards, Then: []meta.Op{c.put(0), meta.Delete(untakenKey(topicID))}})
	if errors.Is(err, meta.ErrConflict) {
		err = ErrLost
	}
	if err != nil {
		return nil, Records{}, fmt.Errorf("claim partition: %w", err)
	}
	kvs, _, err := store.List(ctx, c.prefix)
	if err != nil {
		return nil, Records{}, fmt.Errorf("read partition: %w", err)
	}
	records := Records{prefix: c.prefix, kvs: kvs}
	if err := c.adopt(records.Get(claimKey), 0); err != nil {
		return nil, Records{}, err
	}
	if records, err = c.dropScratch(ctx, records); err != nil {
		return nil, Records{}, err
	}
	return c, records, nil
}

// Partition returns the topic's id and the partition's index.
func (c *Claim) Partition() (topicID string, index int) { return c.topic, c.index }

// Epoch is the ownership epoch under which the claim was taken.
func (c *Claim) Epoch() int32 { return c.epoch }

// Key returns the full key of one of the partition's records.
func (c *Claim) Key(record string) string { return c.prefix + record }

// Commit applies txn exactly once. While the store is unavailable it keeps
// trying, until ctx ends. After any error the claim is spent.
func (c *Claim) Commit(ctx context.Context, txn meta.Txn) error {
	select {
	case c.turn <- struct{}{}:
		defer func() { <-c.turn }()
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	if c.err == nil {
		c.err = Retry(ctx, func() error { return c.attempt(ctx, txn, c.commits+1) })
	}
	if errors.Is(c.err, ErrOvertaken) {
		c.err = ErrLost
	}
	return c.err
}

// Remove is Commit for an order, to whose basis it adds the claim. After ErrOvertaken
// nothing has been removed or ever will be, and the claim still stands.
func (c *Claim) Remove(ctx context.Context, order removal.Order, steps ...removal.Step) error {
	select {
	case c.turn <- struct{}{}:
		defer func() { <-c.turn }()
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	if c.err != nil {
		return c.err
	}
	order.Basis = append(slices.Clip(order.Basis), meta.Unchanged(c.Key(claimKey), c.revision))
	txn, err := order.Txn(steps...)
	if err != nil {
		return err
	}
	attempts := 0
	err = Retry(ctx, func() error {
		attempts++
		return c.attempt(ctx, txn, c.commits+1)
	})
	if errors.Is(err, ErrOvertaken) && attempts > 1 {
		err = c.shutOut(ctx)
	}
	if !errors.Is(err, ErrOvertaken) {
		c.err = err
	} else if order.Cause.Automatic() && errors.Is(removal.Allowed(ctx, c.store), removal.ErrFrozen) {
		err = fmt.Errorf("%w: %w", ErrOvertaken, removal.ErrFrozen)
	}
	return err
}

// shutOut settles an attempt that is still on its way, and whose conditions may come
// to hold again. It skips a count, so that the claim shows which of the two landed.
func (c *Claim) shutOut(ctx context.Context) error {
	switch err := Retry(ctx, func() error { return c.attempt(ctx, meta.Txn{}, c.commits+2) }); {
	case err == nil:
		return ErrOvertaken
	case !errors.Is(err, ErrLost):
		return err
	}
	return Retry(ctx, func() error {
		stored, err := c.store.Get(ctx, c.Key(claimKey))
		if err != nil {
			return err
		}
		return c.adopt(stored, c.commits+1)
	})
}

// Check returns ErrLost unless the store has the claim as it was last written.
// A commit that is under way finds that out by itself, and is not waited for.
func (c *Claim) Check(ctx context.Context) error {
	select {
	case c.turn <- struct{}{}:
		defer func() { <-c.turn }()
	default:
		return nil
	}
	if c.err != nil {
		return ErrLost
	}
	stored, err := c.store.Get(ctx, c.Key(claimKey))
	if err != nil {
		return err
	}
	return c.adopt(stored, c.commits)
}

// Held returns ErrLost if another load has taken the partition. Unlike Check, it
// always asks the store.
func (c *Claim) Held(ctx context.Context) error {
	stored, err := c.store.Get(ctx, c.Key(claimKey))
	if err != nil {
		return err
	}
	var record partitionpb.Claim
	if !stored.Exists() || meta.Decode(stored, &record) != nil || record.GetToken() != c.token {
		return ErrLost
	}
	return nil
}

// attempt rewrites the claim along with txn, which stops a second copy of the
// same attempt and lets a later one see that the first got through.
func (c *Claim) attempt(ctx context.Context, txn meta.Txn, commits uint64) error {
	revision, err := c.store.Commit(ctx, txn.And(meta.Txn{
		If:   []meta.Cond{meta.Unchanged(c.Key(claimKey), c.revision)},
		Then: []meta.Op{c.put(commits)},
	}))
	if err == nil {
		c.revision, c.commits = revision, commits
	}
	if !errors.Is(err, meta.ErrConflict) {
		return err
	}
	stored, err := c.store.Get(ctx, c.Key(claimKey))
	if err != nil {
		return err
	}
	if stored.Revision == c.revision && c.adopt(stored, c.commits) == nil {
		return ErrOvertaken
	}
	return c.adopt(stored, commits)
}

// adopt accepts a stored claim if it is ours, after that many commits.
func (c *Claim) adopt(stored meta.KV, commits uint64) error {
	if !stored.Exists() {
		return ErrLost
	}
	var record partitionpb.Claim
	if err := meta.Decode(stored, &record); err != nil {
		return err
	}
	if record.GetToken() != c.token || record.GetCommits() != commits {
		return ErrLost
	}
	c.revision, c.commits = stored.Revision, commits
	return nil
}

func (c *Claim) put(commits uint64) meta.Op {
	return meta.Put(c.Key(claimKey), meta.Encode(&partitionpb.Claim{Epoch: c.epoch, Token: c.token, Commits: commits}))
}

// Get returns one record, which may not exist.
func (r Records) Get(record string) meta.KV {
	for _, kv := range r.kvs {
		if kv.Key[len(r.prefix):] == record {
			return kv
		}
	}
	return meta.KV{Key: r.prefix + record}
}

// Under returns the records whose names start with dir.
func (r Records) Under(dir string) (kvs []meta.KV) {
	for _, kv := range r.kvs {
		if strings.HasPrefix(kv.Key[len(r.prefix):], dir) {
			kvs = append(kvs, kv)
		}
	}
	return kvs
}

// Name returns the name of one of the records, as Get takes it.
func (r Records) Name(kv meta.KV) string { return kv.Key[len(r.prefix):] }

// Prefix starts the key of each of a partition's records.
func Prefix(topicID string, index int) string {
	return fmt.Sprintf("%s%d/", topicPrefix(topicID), index)
}

func topicPrefix(topicID string) string { return "partitions/" + topicID + "/" }

// Retry repeats work for as long as the store is unavailable and ctx lasts.
func Retry(ctx context.Context, work func() error) error {
	for pause := 10 * time.Millisecond; ; pause = min(2*pause, time.Second) {
		err := work()
		if !errors.Is(err, meta.ErrUnavailable) {
			return err
		}
		if !sleep.For(ctx, pause) {
			return context.Cause(ctx)
		}
	}
}
