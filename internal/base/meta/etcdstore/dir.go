package etcdstore

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"go.etcd.io/etcd/client/pkg/v3/fileutil"
	"go.etcd.io/etcd/server/v3/storage/datadir"
	"go.etcd.io/etcd/server/v3/storage/wal"
	"go.uber.org/zap"
)

// ErrLocked means that another process is using the directory.
var ErrLocked = errors.New("metadata directory is in use")

const (
	lockFile = "lock"
	// creatingFile exists from before etcd first writes until it is first ready.
	// etcd cannot restart from some of the states in between. No caller has
	// written by then, so the file is proof that starting afresh loses nothing.
	creatingFile = "creating"
)

// dataDir is a member's directory, locked for this process.
type dataDir struct {
	path     string
	lock     *fileutil.LockedFile
	creating bool
}

// openDataDir takes the lock, which etcd alone would wait on for ever.
func openDataDir(path string) (*dataDir, error) {
	if err := os.MkdirAll(path, 0o700); err != nil {
		return nil, unwritable(path, err)
	}
	lock, err := fileutil.TryLockFile(filepath.Join(path, lockFile), os.O_WRONLY|os.O_CREATE, 0o600)
	if errors.Is(err, fileutil.ErrLocked) {
		return nil, fmt.Errorf("%w: another geminga holds %s; stop it or choose another directory", ErrLocked, path)
	}
	if err != nil {
		return nil, unwritable(path, err)
	}
	d := &dataDir{path: path, lock: lock}
	if err := d.prepare(); err != nil {
		return nil, errors.Join(err, d.close())
	}
	return d, nil
}

func (d *dataDir) prepare() error {
	marker, member := filepath.Join(d.path, creatingFile), datadir.ToMemberDir(d.path)
	interrupted, markerErr := exists(marker)
	used, memberErr := exists(member)
	if err := errors.Join(markerErr, memberErr); err != nil {
		return unwritable(d.path, err)
	}
	if used && !interrupted {
		return d.checkLog()
	}
	d.creating = true
	if err := errors.Join(os.WriteFile(marker, nil, 0o600), os.RemoveAll(member), syncDirs(d.path)); err != nil {
		return unwritable(d.path, err)
	}
	return nil
}

// checkLog stops etcd from taking a lost log for a new cluster.
func (d *dataDir) checkLog() error {
	logDir := datadir.ToWALDir(d.path)
	if _, err := os.ReadDir(logDir); errors.Is(err, fs.ErrPermission) {
		return unwritable(d.path, err)
	}
	if !wal.Exist(logDir) {
		return fmt.Errorf("the metadata log in %s is missing; restore %s from a backup", logDir, d.path)
	}
	// etcd takes a log that is garbled from its start for a torn one, and panics.
	if snapshots, err := wal.ValidSnapshotEntries(zap.NewNop(), logDir); err == nil && len(snapshots) == 0 {
		return fmt.Errorf("the metadata log in %s is damaged; restore %s from a backup", logDir, d.path)
	}
	return nil
}

// finishCreating makes the directory permanent. It comes before any write.
func (d *dataDir) finishCreating() error {
	err := syncDirs(datadir.ToSnapDir(d.path), datadir.ToMemberDir(d.path), filepath.Dir(filepath.Clean(d.path)))
	if err == nil {
		err = errors.Join(os.Remove(filepath.Join(d.path, creatingFile)), syncDirs(d.path))
	}
	if err != nil {
		return unwritable(d.path, err)
	}
	return nil
}

func (d *dataDir) close() error { return d.lock.Close() }

func exists(path string) (bool, error) {
	_, err := os.Lstat(path)
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	}
	return err == nil, err
}

func syncDirs(paths ...string) error {
	for _, path := range paths {
		dir, err := os.Open(path)
		if err != nil {
			return err
		}
		if err := errors.Join(dir.Sync(), dir.Close()); err != nil {
			return err
		}
	}
	return nil
}

func unwritable(path string, err error) error {
	return fmt.Errorf("cannot write to the metadata directory %s: %w; "+
		"check its permissions and free space, or choose another", path, err)
}
