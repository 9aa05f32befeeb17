package etcdstore

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"hash"
	"io"
	"os"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"go.etcd.io/etcd/etcdutl/v3/snapshot"
	"go.uber.org/zap"

	"geminga/internal/base/meta"
)

// ErrBadSnapshot means that a snapshot is cut short, damaged, or not one at all.
var ErrBadSnapshot = errors.New("not a whole metadata snapshot")

// SnapshotInfo describes a snapshot.
type SnapshotInfo struct {
	// Revision is that of the last write in it.
	Revision meta.Revision
	Bytes    int64
}

// Snapshot writes etcd's whole database, of every prefix, in the form that
// etcdctl does. It has every write that finished before the call. Only ctx
// bounds it, and after an error what was written is of no use.
func (s *Store) Snapshot(ctx context.Context, w io.Writer) error {
	if _, err := s.Revision(ctx); err != nil { // The member catches up first.
		return err
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	resp, err := s.client.SnapshotWithVersion(ctx)
	if is(err, rpctypes.ErrPermissionDenied) {
		return refused("etcd lets only a user with its root role take a snapshot")
	}
	if err != nil {
		return translate(err)
	}
	defer func() { _ = resp.Snapshot.Close() }()
	return copySnapshot(w, resp.Snapshot)
}

// VerifySnapshot checks a snapshot file's checksum and structure.
func VerifySnapshot(path string) (SnapshotInfo, error) {
	file, err := os.Open(path)
	if err != nil {
		return SnapshotInfo{}, fmt.Errorf("read the snapshot: %w", err)
	}
	defer func() { _ = file.Close() }()
	// The checksum comes first, since the database's code trusts what it reads.
	if err := copySnapshot(io.Discard, file); err != nil {
		return SnapshotInfo{}, fmt.Errorf("%s: %w", path, err)
	}
	status, err := snapshot.NewV3(zap.NewNop()).Status(path)
	if err != nil {
		return SnapshotInfo{}, fmt.Errorf("%s: %w: %w", path, ErrBadSnapshot, err)
	}
	size, err := file.Seek(0, io.SeekCurrent)
	return SnapshotInfo{Revision: meta.Revision(status.Revision), Bytes: size}, err
}

// copySnapshot checks, as it copies, that the bytes end in their own SHA-256.
func copySnapshot(to io.Writer, from io.Reader) error {
	sum := &trailingSum{hash: sha256.New()}
	size, err := io.Copy(io.MultiWriter(to, sum), from)
	if err != nil {
		return fmt.Errorf("copy the snapshot: %w", err)
	}
	if size <= sha256.Size || !bytes.Equal(sum.hash.Sum(nil), sum.tail) {
		return fmt.Errorf("%w: its checksum does not match; use a file that geminga meta snapshot wrote", ErrBadSnapshot)
	}
	return nil
}

// trailingSum hashes all but the last bytes, which it keeps.
type trailingSum struct {
	hash hash.Hash
	tail []byte
}

func (t *trailingSum) Write(p []byte) (int, error) {
	t.tail = append(t.tail, p...)
	if body := len(t.tail) - sha256.Size; body > 0 {
		t.hash.Write(t.tail[:body])
		t.tail = append(t.tail[:0], t.tail[body:]...)
	}
	return len(p), nil
}
