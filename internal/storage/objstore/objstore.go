// Package objstore keeps objects in an S3 bucket, a directory, or memory.
//
// Invariants:
//   - An object is whole or absent. It is durable when Put returns nil.
//   - ErrNotFound is the word of a store that is there. A missing bucket or an
//     unmounted directory is ErrNoStore, and says nothing about objects (P4).
//   - A write that failed may have happened, or may yet happen.
//   - Every call ends, however the store behaves. Retries are bounded.
//   - No URL, error or log holds a credential.
package objstore

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"
)

var (
	// ErrNotFound means that the store answered, and has no such object.
	ErrNotFound = errors.New("no such object")
	// ErrExists means that a create-only Put found an object. It may be the
	// caller's own, from a try whose reply was lost.
	ErrExists = errors.New("the object exists")
	// ErrShort means that an object ends before the bytes that were asked for.
	ErrShort = errors.New("the object is shorter than expected")
	// ErrBadKey means that no store could hold an object of that name.
	ErrBadKey = errors.New("bad object key")
	// ErrDenied means that the credentials are missing, wrong or not enough.
	ErrDenied = errors.New("the object store denied access")
	// ErrUnavailable means that the store failed, hung or could not be reached.
	ErrUnavailable = errors.New("the object store is unavailable")
	// ErrThrottled is the kind of ErrUnavailable of a store that asks for fewer requests.
	ErrThrottled = fmt.Errorf("%w: it is throttling requests", ErrUnavailable)
	// ErrNoStore is the kind of ErrUnavailable of a missing bucket, and of a
	// directory that is not mounted or was never prepared.
	ErrNoStore = fmt.Errorf("%w: it is not there", ErrUnavailable)
)

const (
	// ToEnd is the length that means all the rest of an object.
	ToEnd = -1
	// MaxPage is the most objects that one call of List returns.
	MaxPage = 1000
	// DefaultPatience is how long a store may take to answer, or to move the next
	// progressStep bytes, before a try is given up.
	DefaultPatience = 20 * time.Second

	progressStep = 256 << 10
	// S3 allows 1,024 bytes with the prefix, and a file system 255 for a name.
	maxKeyBytes, maxNameBytes = 700, 200
)

// Store holds objects by key. It is safe for concurrent use. Its errors name the object.
//
// A key is names joined by slashes. No name is empty or starts with a dot, and
// no key may be a directory of another, as "a" is of "a/b".
type Store interface {
	// URL is the store's place, in one form and with no query: fit to be recorded and compared.
	URL() string
	// Prepare readies a new store: it creates and marks a directory, and checks that a
	// bucket exists. Until then a directory gives ErrNoStore. It can be repeated, but
	// cannot tell a new directory from one that is not mounted, so a caller who knows
	// that the store already holds objects must not call it.
	Prepare(ctx context.Context) error
	// Put stores what write writes. It calls write once, on the caller's goroutine.
	// If write fails, nothing is stored, and the error matches write's.
	Put(ctx context.Context, key string, opts PutOptions, write func(io.Writer) error) error
	// Get streams exactly length bytes from offset, or all the rest for ToEnd. The caller closes
	// the stream. Only time spent inside Read counts against the store.
	Get(ctx context.Context, key string, offset, length int64) (io.ReadCloser, error)
	Stat(ctx context.Context, key string) (Object, error)
	// List returns one page of the objects whose keys start with prefix and come after the
	// last key of the page before. Those of one directory are in order of their bytes. See Walk.
	List(ctx context.Context, prefix, after string) (page []Object, more bool, err error)
	// Delete removes an object. One that is absent is no error.
	Delete(ctx context.Context, key string) error
	// Uploads returns the unfinished uploads of keys that start with prefix:
	// those under way, and those that crashes left.
	Uploads(ctx context.Context, prefix string) ([]Upload, error)
	// Abort discards an upload, which can then never finish. One that is gone is no error.
	Abort(ctx context.Context, upload Upload) error
	// Close frees idle connections.
	Close()
}

// PutOptions qualifies a Put.
type PutOptions struct {
	// SizeHint is roughly the object's size, or 0 if that is unknown.
	SizeHint int64
	// CreateOnly fails with ErrExists rather than replace an object.
	CreateOnly bool
}

// Object describes a stored object.
type Object struct {
	Key  string
	Size int64
}

// Upload names an unfinished Put.
type Upload struct {
	Key, ID string
	// Started is by the clock of the store, and zero if the store does not say.
	Started time.Time
}

// Name is an object's URL, for people to read.
func Name(s Store, key string) string { return strings.TrimSuffix(s.URL(), "/") + "/" + key }

// PutBytes stores a small object.
func PutBytes(ctx context.Context, s Store, key string, data []byte, opts PutOptions) error {
	opts.SizeHint = int64(len(data))
	return s.Put(ctx, key, opts, func(w io.Writer) error {
		_, err := w.Write(data)
		return err
	})
}

// GetBytes returns a whole object, and refuses one of more than limit bytes.
func GetBytes(ctx context.Context, s Store, key string, limit int64) ([]byte, error) {
	body, err := s.Get(ctx, key, 0, ToEnd)
	if err != nil {
		return nil, err
	}
	defer func() { _ = body.Close() }()
	data, err := io.ReadAll(io.LimitReader(body, limit+1))
	if err != nil {
		return nil, err
	}
	if int64(len(data)) > limit {
		return nil, fmt.Errorf("get %s: it is larger than the limit of %d bytes", Name(s, key), limit)
	}
	return data, nil
}

// Walk visits every object whose key starts with prefix. It stops at the first error.
func Walk(ctx context.Context, s Store, prefix string, visit func(Object) error) error {
	for after := ""; ; {
		page, more, err := s.List(ctx, prefix, after)
		if err != nil {
			return err
		}
		for _, object := range page {
			if err := visit(object); err != nil {
				return err
			}
			after = object.Key
		}
		if !more {
			return nil
		}
	}
}

// Purge removes every trace of a key. Its uploads go first, so that none finishes
// after the deletion. A Put that is still running may start another.
func Purge(ctx context.Context, s Store, key string) error {
	uploads, err := s.Uploads(ctx, key)
	if err != nil {
		return err
	}
	for _, upload := range uploads {
		if upload.Key != key {
			continue
		}
		if err := s.Abort(ctx, upload); err != nil {
			return err
		}
	}
	return s.Delete(ctx, key)
}

// CheckKey returns a kind of ErrBadKey unless every store can hold a key.
func CheckKey(key string) error {
	if len(key) > maxKeyBytes {
		return fmt.Errorf("%w: it has more than %d bytes", ErrBadKey, maxKeyBytes)
	}
	if !utf8.ValidString(key) || strings.ContainsFunc(key, func(r rune) bool { return unicode.IsControl(r) || r == '\\' }) {
		return fmt.Errorf("%w: %q must be UTF-8, with no control character or backslash", ErrBadKey, key)
	}
	for name := range strings.SplitSeq(key, "/") {
		if name == "" || name[0] == '.' || len(name) > maxNameBytes {
			return fmt.Errorf("%w: each name in %q must have 1 to %d bytes, and not start with a dot", ErrBadKey, key, maxNameBytes)
		}
	}
	return nil
}

// checkPrefix accepts what a key can start with.
func checkPrefix(prefix string) error {
	if prefix == "" {
		return nil
	}
	return CheckKey(strings.TrimSuffix(prefix, "/"))
}

func checkRange(key string, offset, length int64) error {
	if offset < 0 || length < ToEnd || length > 0 && offset+length < 0 {
		return fmt.Errorf("%d bytes from %d are no range", length, offset)
	}
	return CheckKey(key)
}

// rangeEnd is where a range stops in an object of some size.
func rangeEnd(size, offset, length int64) (int64, error) {
	if length == ToEnd {
		length = max(size-offset, 0)
	}
	if offset+length > size {
		return 0, fmt.Errorf("%w: it has %d bytes, not %d or more", ErrShort, size, offset+length)
	}
	return offset + length, nil
}

// describe makes an error name the call and the object.
func describe(err *error, s Store, op Op, key string) {
	if *err != nil {
		*err = fmt.Errorf("%s %s: %w", op, Name(s, strings.ToValidUTF8(key, "?")), *err)
	}
}

// Op is a kind of call to a store.
type Op string

// The kinds of call.
const (
	OpPrepare Op = "prepare"
	OpPut     Op = "put"
	OpGet     Op = "get"
	OpStat    Op = "stat"
	OpList    Op = "list"
	OpDelete  Op = "delete"
	OpUploads Op = "list the uploads of"
	OpAbort   Op = "abort the upload of"
)
