package bookie

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"

	"geminga/internal/base/vfs"
)

const (
	cookieName    = "COOKIE"
	newCookieName = "COOKIE.new"
)

// directory is one of a bookie's directories, as found at start.
type directory struct {
	path, place string
	lock        io.Closer // Nil if it does not exist.
	cookie      *cookie
	// used means that it holds something besides a cookie.
	used bool
}

// claimDirectories locks the directories and checks that they are one bookie's,
// before it writes anything. It returns the locks that it took even with an error.
//
// A first start puts a cookie in every directory before any data, and the
// cluster gets its copy last. So until that copy exists, directories without
// data can be completed, and complete ones adopted.
func claimDirectories(opts Options) (id identity, locks []io.Closer, err error) {
	dirs, err := listDirectories(opts)
	if err != nil {
		return id, nil, err
	}
	defer func() {
		for _, d := range dirs {
			if d.lock != nil {
				locks = append(locks, d.lock)
			}
		}
	}()
	for _, d := range dirs {
		if err := d.inspect(opts.FS); err != nil {
			return id, nil, err
		}
	}
	if id, err = expectedIdentity(opts, dirs); err != nil {
		return id, nil, err
	}
	established := opts.Cookie != nil || slices.ContainsFunc(dirs, func(d *directory) bool { return d.used && d.cookie != nil })
	for _, d := range dirs {
		if err := d.check(id, established); err != nil {
			return id, nil, err
		}
	}
	for _, d := range dirs {
		if err := d.stamp(opts.FS, id); err != nil {
			return id, nil, fmt.Errorf("set up %s: %w", d.path, err)
		}
	}
	return id, nil, nil
}

func listDirectories(opts Options) ([]*directory, error) {
	var dirs []*directory
	for i, path := range opts.JournalDirs {
		dirs = append(dirs, &directory{path: filepath.Clean(path), place: fmt.Sprintf("journal directory %d", i+1)})
	}
	for i, path := range opts.LedgerDirs {
		dirs = append(dirs, &directory{path: filepath.Clean(path), place: fmt.Sprintf("ledger directory %d", i+1)})
	}
	const separator = string(filepath.Separator)
	for _, outer := range dirs {
		for _, inner := range dirs {
			if outer != inner && strings.HasPrefix(inner.path+separator, outer.path+separator) {
				return nil, fmt.Errorf("%s (%s) overlaps %s (%s); give each a directory of its own",
					inner.place, inner.path, outer.place, outer.path)
			}
		}
	}
	return dirs, nil
}

// inspect locks and reads a directory, if it exists.
func (d *directory) inspect(fsys vfs.FS) error {
	lock, err := fsys.Lock(d.path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil
	case errors.Is(err, vfs.ErrLocked):
		return fmt.Errorf("%s is %w; stop that process or use another directory", d.path, vfs.ErrLocked)
	case err != nil:
		return err
	}
	d.lock = lock
	names, err := fsys.List(d.path)
	if err != nil {
		return err
	}
	d.used = slices.ContainsFunc(names, func(name string) bool {
		return name != cookieName && name != newCookieName && name != "lost+found" && !strings.HasPrefix(name, ".")
	})
	if !slices.Contains(names, cookieName) {
		return nil
	}
	path := filepath.Join(d.path, cookieName)
	data, err := vfs.ReadFile(fsys, path)
	if err != nil {
		return err
	}
	c, err := decodeCookie(data)
	if err != nil {
		return fmt.Errorf("%s %w", path, err)
	}
	d.cookie = &c
	return nil
}

// expectedIdentity takes the cluster's word, or else the first directory's.
func expectedIdentity(opts Options, dirs []*directory) (identity, error) {
	var c cookie
	source := "the cookie in the metadata store"
	if opts.Cookie != nil {
		var err error
		if c, err = decodeCookie(opts.Cookie); err != nil {
			return identity{}, fmt.Errorf("%s %w", source, err)
		}
	} else if i := slices.IndexFunc(dirs, func(d *directory) bool { return d.cookie != nil }); i >= 0 {
		c, source = *dirs[i].cookie, dirs[i].path
	} else {
		return newIdentity(opts)
	}
	if c.Cluster != opts.ClusterID {
		return identity{}, fmt.Errorf("%s belongs to cluster %q, but this is cluster %q; use that cluster's metadata or other directories",
			source, c.Cluster, opts.ClusterID)
	}
	if c.Journals != len(opts.JournalDirs) || c.Ledgers != len(opts.LedgerDirs) {
		return identity{}, fmt.Errorf("bookie %s has %d journal and %d ledger directories, but %d and %d are configured; changing their number is not supported, so configure the original ones",
			c.Bookie, c.Journals, c.Ledgers, len(opts.JournalDirs), len(opts.LedgerDirs))
	}
	return c.identity, nil
}

func (d *directory) check(id identity, established bool) error {
	switch {
	case d.cookie == nil && established:
		return fmt.Errorf("%s of bookie %s is missing: %s has no %s file; mount its disk or restore it from a backup",
			d.place, id.Bookie, d.path, cookieName)
	case d.cookie == nil && d.used:
		return fmt.Errorf("%s holds files but no %s file; use an empty directory, or restore that file", d.path, cookieName)
	case d.cookie == nil:
		return nil
	case d.cookie.identity != id:
		return fmt.Errorf("%s belongs to bookie %s of cluster %q, but this is bookie %s of cluster %q; mount this node's own disk",
			d.path, d.cookie.Bookie, d.cookie.Cluster, id.Bookie, id.Cluster)
	case d.cookie.place != d.place:
		return fmt.Errorf("%s is %s, but is configured as %s; configure the directories in their original order",
			d.path, d.cookie.place, d.place)
	}
	return nil
}

// stamp leaves the directory locked, with a durable cookie.
func (d *directory) stamp(fsys vfs.FS, id identity) error {
	if d.lock == nil {
		if err := fsys.MkdirAll(d.path); err != nil {
			return err
		}
		if err := d.inspect(fsys); err != nil {
			return err
		}
		if err := d.check(id, false); err != nil { // Another process may have come first.
			return err
		}
	}
	if d.cookie == nil {
		if err := writeCookie(fsys, d.path, cookie{identity: id, place: d.place}); err != nil {
			return err
		}
	}
	return fsys.SyncDir(d.path)
}

func writeCookie(fsys vfs.FS, dir string, c cookie) error {
	temp := filepath.Join(dir, newCookieName)
	if err := fsys.Remove(temp); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	f, err := fsys.Open(temp, vfs.Write|vfs.Create)
	if err != nil {
		return err
	}
	if _, err = f.WriteAt(c.encode(), 0); err == nil {
		err = f.Sync()
	}
	if err := errors.Join(err, f.Close()); err != nil {
		return err
	}
	return fsys.Rename(temp, filepath.Join(dir, cookieName))
}
