package bookie

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"geminga/internal/base/vfs"
	"geminga/internal/storage/bookie/entrylog"
	"geminga/internal/storage/bookie/journal"
)

const (
	cookieName    = "COOKIE"
	newCookieName = "COOKIE.new"
	startsPrefix  = "STARTS."
	indexDir      = "index"
	oldIndexDir   = "index.old"
)

// directory is one of a bookie's directories, as found at start.
type directory struct {
	path, place string
	isJournal   bool
	lock        io.Closer // Nil if it does not exist.
	// cookie is nil if there is none, or if damaged says what is wrong with it.
	cookie  *cookie
	damaged error
	// counts has the number of each file that counts starts.
	counts []int64
	// names is what it holds besides those files and a cookie.
	names []string
}

func listDirectories(opts Options) ([]*directory, error) {
	var dirs []*directory
	for i, path := range opts.JournalDirs {
		dirs = append(dirs, &directory{path: filepath.Clean(path), place: fmt.Sprintf("journal directory %d", i+1), isJournal: true})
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
	d.names = slices.DeleteFunc(slices.Clone(names), func(name string) bool {
		return name == cookieName || name == newCookieName || name == "lost+found" || strings.HasPrefix(name, ".") ||
			strings.HasPrefix(name, startsPrefix)
	})
	for _, name := range names {
		digits, ok := strings.CutPrefix(name, startsPrefix)
		if n, err := strconv.ParseInt(digits, 10, 64); ok && err == nil && digits == strconv.FormatInt(n, 10) {
			d.counts = append(d.counts, n)
		}
	}
	if !slices.Contains(names, cookieName) {
		return nil
	}
	path := filepath.Join(d.path, cookieName)
	data, err := vfs.ReadFile(fsys, path)
	if err != nil {
		return err
	}
	c, err := decodeCookie(data)
	switch {
	case errors.Is(err, errCookieDamaged):
		d.damaged = fmt.Errorf("%s %w", path, err)
	case err != nil:
		return fmt.Errorf("%s %w", path, err)
	default:
		d.cookie = &c
	}
	return nil
}

func (d *directory) used() bool { return len(d.names) > 0 }

func (d *directory) checkCookie(id identity) error {
	switch {
	case d.cookie.identity != id:
		return fmt.Errorf("%s belongs to bookie %s of cluster %q, but this is bookie %s of cluster %q; mount this node's own disk",
			d.path, d.cookie.Bookie, d.cookie.Cluster, id.Bookie, id.Cluster)
	case d.cookie.place != d.place:
		return fmt.Errorf("%s is %s, but is configured as %s; configure the directories in their original order",
			d.path, d.cookie.place, d.place)
	}
	return nil
}

// checkBlank lets only a first start use a directory that has no cookie.
func (d *directory) checkBlank(id identity, established bool) error {
	switch {
	case d.damaged != nil:
		return d.damaged
	case established:
		return fmt.Errorf("%s of bookie %s is missing: %s has no %s file; mount its disk or restore it from a backup",
			d.place, id.Bookie, d.path, cookieName)
	case d.used():
		return fmt.Errorf("%s holds files but no %s file; use an empty directory, or restore that file", d.path, cookieName)
	}
	return nil
}

// checkFiles goes by the files of a directory that has no cookie to go by.
func (d *directory) checkFiles(fsys vfs.FS, id identity) error {
	mayOwn := entrylog.MayOwn
	if d.isJournal {
		mayOwn = journal.MayOwn
	}
	for _, name := range d.names {
		if !d.isJournal && (name == indexDir || name == oldIndexDir) {
			continue
		}
		owned, err := mayOwn(fsys, filepath.Join(d.path, name), id.Salt)
		if err != nil {
			return err
		}
		if !owned {
			return fmt.Errorf("%s has no intact %s file, and holds %q, which does not belong in %s of bookie %s; mount this node's own disk or use an empty directory",
				d.path, cookieName, name, d.place, id.Bookie)
		}
	}
	return nil
}

// stamp leaves the directory locked, with a durable cookie.
func (d *directory) stamp(fsys vfs.FS, c cookie) error {
	if d.lock == nil {
		if err := fsys.MkdirAll(d.path); err != nil {
			return err
		}
		if err := d.inspect(fsys); err != nil {
			return err
		}
		if d.cookie != nil || d.damaged != nil || d.used() {
			return errors.New("another process has come first; stop it or use another directory")
		}
	}
	if d.cookie == nil && d.used() { // Nothing says whose an index is.
		if err := discardIndex(fsys, d.path); err != nil {
			return err
		}
	}
	if d.cookie == nil || *d.cookie != c {
		if err := writeCookie(fsys, d.path, c); err != nil {
			return err
		}
	}
	return fsys.SyncDir(d.path)
}

// starts goes by the lowest count, since an image may be copied over later files.
func (d *directory) starts() int64 {
	if len(d.counts) == 0 {
		return 0
	}
	return slices.Min(d.counts)
}

// countStart keeps the count in a file's name, where it needs no free block and
// cannot be torn. If the disk is too full even for that, the old count stays.
func (d *directory) countStart(fsys vfs.FS, starts int64) error {
	path := func(n int64) string { return filepath.Join(d.path, startsPrefix+strconv.FormatInt(n, 10)) }
	f, err := fsys.Open(path(starts), vfs.Write|vfs.Create)
	if errors.Is(err, vfs.ErrNoSpace) {
		return nil
	}
	if err == nil {
		err = errors.Join(f.Close(), fsys.SyncDir(d.path))
	}
	for _, old := range d.counts {
		if err == nil && old != starts {
			err = fsys.Remove(path(old))
		}
	}
	if d.counts = []int64{starts}; err != nil {
		return err
	}
	return fsys.SyncDir(d.path)
}

// discardIndex renames it first, since a part of an index could pass for all.
func discardIndex(fsys vfs.FS, dir string) error {
	old := filepath.Join(dir, oldIndexDir)
	if err := removeDir(fsys, old); err != nil {
		return err
	}
	if err := fsys.Rename(filepath.Join(dir, indexDir), old); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := fsys.SyncDir(dir); err != nil {
		return err
	}
	return removeDir(fsys, old)
}

// removeDir removes a directory of files, if it exists.
func removeDir(fsys vfs.FS, dir string) error {
	names, err := fsys.List(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	for _, name := range names {
		err = errors.Join(err, fsys.Remove(filepath.Join(dir, name)))
	}
	return errors.Join(err, fsys.Remove(dir))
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
