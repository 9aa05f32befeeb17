package node

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path/filepath"
	"slices"

	"geminga/internal/base/vfs"
)

const (
	// anyNode is the name of a tool that works on any node's directory. In one
	// that it created, it gives way to the name of the first node to start.
	anyNode = "*"

	metaDir = "meta"
)

// clutter is what an empty disk or a checkout may hold without being in use.
var clutter = []string{formatTempFile, "lost+found", ".DS_Store", ".gitignore", ".gitkeep", ".keep"}

// dataDir is a node's directory, and the bookie's, which may lie elsewhere.
type dataDir struct {
	fs      vfs.FS
	path    string
	journal []string
	ledgers []string
}

func newDataDir(fsys vfs.FS, path string, journal, ledgers []string) (dataDir, error) {
	if path == "" {
		return dataDir{}, errors.New("the data directory's name is empty; give one with --data-dir")
	}
	path, err := filepath.Abs(path)
	if err != nil {
		return dataDir{}, fmt.Errorf("find the data directory: %w", err)
	}
	d := dataDir{fs: fsys, path: path}
	d.journal, d.ledgers = d.resolve(journal), d.resolve(ledgers)
	return d, nil
}

func (d dataDir) resolve(dirs []string) []string {
	resolved := make([]string, len(dirs))
	for i, dir := range dirs {
		if resolved[i] = filepath.Clean(dir); !filepath.IsAbs(dir) {
			resolved[i] = d.join(dir)
		}
	}
	return resolved
}

func (d dataDir) join(name string) string { return filepath.Join(d.path, name) }

func (d dataDir) bookieDirs() []string { return slices.Concat(d.journal, d.ledgers) }

// occupant is who means to use a data directory.
type occupant struct {
	// name is empty for standalone. Unless insists is set, it gives way to the
	// name that the directory has.
	name    string
	insists bool
	// founds says that with no metadata here, a new cluster would be founded.
	founds bool
	// obstacle is why it could not take over a standalone server's directory.
	obstacle error
}

// open locks the directory, creating it if need be, and returns the name of its
// node. It changes nothing in a directory that it refuses.
func (d dataDir) open(t occupant) (name string, release func() error, err error) {
	if err := d.checkBookieDirs(); err != nil {
		return "", nil, err
	}
	if t.founds {
		if err := d.checkMetadataNotLost(); err != nil {
			// A directory of another kind of node is the better explanation.
			if f, readErr := d.format(); readErr == nil {
				err = cmp.Or(d.admit(t, f), err)
			}
			return "", nil, err
		}
	}
	before, listErr := d.fs.List(d.path)
	if err := d.fs.MkdirAll(d.path); err != nil {
		return "", nil, d.unusable(err)
	}
	lock, err := d.lock()
	if err != nil {
		return "", nil, err
	}
	if name, err = d.checkOrFormat(t); err != nil {
		return "", nil, errors.Join(err, lock.Close())
	}
	return name, func() error {
		// A first start that came to nothing must not bind the directory to its name.
		if now, _ := d.fs.List(d.path); len(before) == 0 && slices.Equal(now, []string{formatFile}) && !d.bookieHasFiles() {
			_ = d.fs.Remove(d.join(formatFile)) // Leaving it loses nothing.
			if errors.Is(listErr, fs.ErrNotExist) {
				_ = d.fs.Remove(d.path)
			}
		}
		return lock.Close()
	}, nil
}

func (d dataDir) bookieHasFiles() bool {
	return slices.ContainsFunc(d.bookieDirs(), func(dir string) bool {
		names, _ := d.fs.List(dir)
		return len(names) > 0
	})
}

// hasMetadata takes a directory that cannot be listed for one in use.
func (d dataDir) hasMetadata() bool {
	names, err := d.fs.List(d.join(metaDir))
	return len(names) > 0 || err != nil && !errors.Is(err, fs.ErrNotExist)
}

func (d dataDir) lock() (io.Closer, error) {
	lock, err := d.fs.Lock(d.path)
	if errors.Is(err, vfs.ErrLocked) {
		return nil, fmt.Errorf("the data directory %q is locked by another geminga; stop that one, or choose another with --data-dir", d.path)
	} else if err != nil {
		return nil, d.unusable(err)
	}
	return lock, nil
}

// admit refuses an occupant that is not the directory's owner, or its successor.
func (d dataDir) admit(t occupant, f format) error {
	switch owner := f.owner; {
	case owner == anyNode || t.name == anyNode:
	case (owner == "" || f.growing) && t.obstacle != nil:
		return fmt.Errorf("the data directory %q is that of geminga standalone, and cannot become this node's: %w", d.path, t.obstacle)
	case owner != "" && t.name == "":
		return fmt.Errorf("the data directory %q is that of node %s of a cluster, whose other nodes may hold its messages and metadata; "+
			"run it with geminga server, or choose another with --data-dir", d.path, owner)
	case t.insists && owner != "" && owner != t.name:
		return fmt.Errorf("the data directory %q is that of node %s, not %s; correct --name, or choose another with --data-dir", d.path, owner, t.name)
	}
	return nil
}

// checkBookieDirs finds mistakes in the settings before anything is created.
func (d dataDir) checkBookieDirs() error {
	const remedy = "correct journalDirectories or ledgerDirectories"
	dirs := d.bookieDirs()
	for i, dir := range dirs {
		overlaps := func(other string) bool { return contains(other, dir) || contains(dir, other) }
		if overlaps(d.join(metaDir)) || slices.ContainsFunc(dirs[:i], overlaps) {
			return fmt.Errorf("the directory %q already has another use; %s", dir, remedy)
		}
		if contains(d.path, dir) {
			continue // Its faults are the data directory's.
		}
		if _, err := d.fs.List(dir); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return fmt.Errorf("cannot use the directory %q: %w; %s", dir, withoutPath(err), remedy)
		}
	}
	return nil
}

// checkMetadataNotLost keeps etcd from founding a new cluster beside an old
// bookie, which would refuse it. A first start creates the metadata before the
// bookie's files, so those never come alone. Directories that cannot be listed
// are left to whoever opens them.
func (d dataDir) checkMetadataNotLost() error {
	if d.hasMetadata() {
		return nil
	}
	for _, dir := range d.bookieDirs() {
		names, _ := d.fs.List(dir)
		if i := slices.IndexFunc(names, func(name string) bool { return !slices.Contains(clutter, name) }); i >= 0 {
			return fmt.Errorf("%q already holds %q, but there is no metadata in %q; restore that, or for a new server choose empty directories",
				dir, names[i], d.join(metaDir))
		}
	}
	return nil
}

func (d dataDir) unusable(err error) error {
	return fmt.Errorf("cannot write to the data directory %q: %w; check its permissions and free space, or choose another with --data-dir",
		d.path, withoutPath(err))
}

// withoutPath drops an error's own unquoted copy of a path.
func withoutPath(err error) error {
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		return pathErr.Err
	}
	return err
}

// contains reports whether path is dir or lies under it.
func contains(dir, path string) bool {
	relative, err := filepath.Rel(dir, path)
	return err == nil && filepath.IsLocal(relative)
}
