// Package meta is the cluster's metadata store: keys, revisions, transactions,
// watched caches, sessions and elections. Each record's type belongs to its owner.
//
// Keys are relative to the cluster's prefix and have no leading slash, as in
// "ledgers/000000000000002a".
package meta

import (
	"context"
	"errors"
)

var (
	// ErrConflict means that a condition was false and nothing was written.
	ErrConflict = errors.New("metadata changed concurrently")
	// ErrUnavailable means that the store did not answer in time. A write that
	// fails this way may have happened, or may yet.
	ErrUnavailable = errors.New("metadata store unavailable")
)

// MaxTxnOps is etcd's default limit on a transaction's conditions, and on its
// operations.
const MaxTxnOps = 128

// Revision orders changes to the store. Revisions start again after a
// restore, so they are compared and never stored.
type Revision int64

// KV is a key's value and the revision of its last change.
type KV struct {
	Key      string
	Value    []byte
	Revision Revision // Zero if the key does not exist.
}

// Exists reports whether the key was there.
func (kv KV) Exists() bool { return kv.Revision != 0 }

// Store reads and writes records. Reads are linearizable, and every call
// returns within the store's own timeout.
type Store interface {
	// Get returns one key. An absent key is not an error.
	Get(ctx context.Context, key string) (KV, error)
	// List returns every key with the prefix, sorted, as of one revision.
	List(ctx context.Context, prefix string) ([]KV, Revision, error)
	// Commit applies the transaction atomically, and returns its revision.
	Commit(ctx context.Context, txn Txn) (Revision, error)
}

// Txn is a set of writes that happen only if all its conditions hold. It may
// write a key at most once.
type Txn struct {
	If   []Cond
	Then []Op
}

// And returns a transaction with the conditions and writes of both.
func (t Txn) And(other Txn) Txn {
	return Txn{
		If:   append(t.If[:len(t.If):len(t.If)], other.If...),
		Then: append(t.Then[:len(t.Then):len(t.Then)], other.Then...),
	}
}

// CondKind says what a condition tests.
type CondKind uint8

// The kinds of condition.
const (
	CondUnchanged CondKind = iota
	CondPresent
	CondEmpty
)

// Cond is a condition on a key or a prefix.
type Cond struct {
	Kind     CondKind
	Key      string
	Revision Revision
}

// Unchanged holds if the key last changed at rev; for zero, if it is absent.
func Unchanged(key string, rev Revision) Cond {
	return Cond{Kind: CondUnchanged, Key: key, Revision: rev}
}

// Absent holds if the key does not exist.
func Absent(key string) Cond { return Unchanged(key, 0) }

// Present holds if the key exists.
func Present(key string) Cond { return Cond{Kind: CondPresent, Key: key} }

// Empty holds if no key has the prefix.
func Empty(prefix string) Cond { return Cond{Kind: CondEmpty, Key: prefix} }

// OpKind says what an operation does.
type OpKind uint8

// The kinds of operation.
const (
	OpPut OpKind = iota
	OpDelete
	OpDeletePrefix
)

// Op is one write.
type Op struct {
	Kind  OpKind
	Key   string
	Value []byte
}

// Put sets a key.
func Put(key string, value []byte) Op { return Op{Kind: OpPut, Key: key, Value: value} }

// Delete removes a key, if it exists.
func Delete(key string) Op { return Op{Kind: OpDelete, Key: key} }

// DeletePrefix removes every key with the prefix.
func DeletePrefix(prefix string) Op { return Op{Kind: OpDeletePrefix, Key: prefix} }
