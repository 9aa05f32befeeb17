package etcdstore

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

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
	// etcd cannot restart from some of the states in between. No caller has written
	// by then, and a joining member has no vote, so starting afresh loses nothing.
	// It lists the client addresses of a cluster that is being joined, one a line.
	creatingFile = "creating"
	// recoveredFile is a snapshot that is to replace the member. It exists from
	// when Recover succeeds until the new member is in place.
	recoveredFile = "recovered.db"
	// workDir holds only what can be made again.
	workDir = "work"
	// keptPrefix starts the name of a directory that has a replaced member.
	keptPrefix = "before-recovery-"
)

// dataDir is a member's directory, locked for this process.
type dataDir struct {
	path      string
	lock      *fileutil.LockedFile
	creating  bool
	joining   []string // From creatingFile.
	recovered bool
}

// openDataDir locks a directory and readies it for a start.
func openDataDir(path string) (*dataDir, error) {
	d, err := lockDataDir(path)
	if err != nil {
		return nil, err
	}
	if err := d.prepare(); err != nil {
		return nil, errors.Join(err, d.close())
	}
	return d, nil
}

// lockDataDir takes the lock, which etcd alone would wait on for ever.
func lockDataDir(path string) (*dataDir, error) {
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
	return &dataDir{path: path, lock: lock}, nil
}

func (d *dataDir) inspect() (used, interrupted, recovered bool, _ error) {
	used, memberErr := exists(datadir.ToMemberDir(d.path))
	interrupted, markerErr := exists(filepath.Join(d.path, creatingFile))
	recovered, snapshotErr := exists(filepath.Join(d.path, recoveredFile))
	if err := cmp.Or(memberErr, markerErr, snapshotErr); err != nil {
		return false, false, false, unwritable(d.path, err)
	}
	return used, interrupted, recovered, nil
}

func (d *dataDir) prepare() error {
	used, interrupted, recovered, err := d.inspect()
	switch {
	case err != nil:
		return err
	case recovered:
		d.recovered = true
		_, err := d.setMemberAside()
		return err
	case used && !interrupted:
		return d.checkLog()
	}
	d.creating = true
	marker := filepath.Join(d.path, creatingFile)
	var content []byte
	if interrupted {
		content, err = os.ReadFile(marker)
	} else {
		err = os.WriteFile(marker, nil, 0o600)
	}
	d.joining = addressesOf(strings.Fields(string(content)))
	if err := errors.Join(err, os.RemoveAll(datadir.ToMemberDir(d.path)), syncDirs(d.path)); err != nil {
		return unwritable(d.path, err)
	}
	return nil
}

// rememberCluster keeps a later start from founding a cluster of its own.
func (d *dataDir) rememberCluster(addresses []string) error {
	marker := filepath.Join(d.path, creatingFile)
	err := writeSynced(marker+".new", func(w io.Writer) error {
		_, err := fmt.Fprintln(w, strings.Join(addresses, "\n"))
		return err
	})
	if err == nil {
		err = errors.Join(os.Rename(marker+".new", marker), syncDirs(d.path))
	}
	if err != nil {
		return unwritable(d.path, err)
	}
	d.joining = addresses
	return nil
}

func (d *dataDir) emptyWorkDir() (string, error) {
	work := filepath.Join(d.path, workDir)
	if err := errors.Join(os.RemoveAll(work), os.Mkdir(work, 0o700)); err != nil {
		return "", unwritable(d.path, err)
	}
	return work, nil
}

// commitRecovery puts a snapshot in the member's place, and says where that went.
func (d *dataDir) commitRecovery(snapshot string) (keptIn string, _ error) {
	err := os.Rename(snapshot, filepath.Join(d.path, recoveredFile))
	if err = errors.Join(err, syncDirs(d.path, filepath.Dir(filepath.Clean(d.path)))); err != nil {
		return "", unwritable(d.path, err)
	}
	return d.setMemberAside()
}

func (d *dataDir) setMemberAside() (keptIn string, _ error) {
	member := datadir.ToMemberDir(d.path)
	used, err := exists(member)
	if used {
		if keptIn, err = os.MkdirTemp(d.path, keptPrefix+time.Now().UTC().Format("20060102-150405-")); err == nil {
			err = errors.Join(os.Rename(member, datadir.ToMemberDir(keptIn)), syncDirs(keptIn))
		}
	}
	if err == nil {
		err = errors.Join(os.RemoveAll(filepath.Join(d.path, creatingFile)), syncDirs(d.path))
	}
	if err != nil {
		return "", unwritable(d.path, err)
	}
	return keptIn, nil
}

// finishRecovery moves the member in the work directory into place. It comes
// before any client's write, so a crash in it only makes the next start begin again.
func (d *dataDir) finishRecovery() error {
	work := filepath.Join(d.path, workDir)
	err := syncDirs(datadir.ToSnapDir(work), datadir.ToWALDir(work), datadir.ToMemberDir(work))
	if err == nil {
		err = errors.Join(os.Rename(datadir.ToMemberDir(work), datadir.ToMemberDir(d.path)), syncDirs(d.path))
	}
	if err == nil {
		err = errors.Join(os.Remove(filepath.Join(d.path, recoveredFile)), os.RemoveAll(work), syncDirs(d.path))
	}
	if err != nil {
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
	d.creating = false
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

func writeSynced(path string, write func(io.Writer) error) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	return errors.Join(write(file), file.Sync(), file.Close())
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
