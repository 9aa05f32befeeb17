package node

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"slices"
	"strconv"
	"strings"

	"geminga/internal/base/vfs"
)

const (
	// formatFile marks a directory as ours. It is durable before anything
	// else is written there, so its absence proves that we never used one.
	formatFile     = "FORMAT"
	formatTempFile = "FORMAT.tmp"
	formatPrefix   = "geminga data format "
	formatVersion  = 1
	maxFormatSize  = 4096
	// nodePrefix starts the second line, which names a node of a cluster.
	// Standalone has none.
	nodePrefix = "node "
	// growingLine follows it while the metadata may still be standalone's.
	growingLine = "was standalone"
)

// format is what the format file says.
type format struct {
	// owner is empty for standalone.
	owner   string
	growing bool
}

func (d dataDir) checkOrFormat(t occupant) (owner string, err error) {
	names, err := d.fs.List(d.path)
	if err != nil {
		return "", d.unusable(err)
	}
	if slices.Contains(names, formatFile) {
		f, err := d.format()
		if err == nil {
			err = d.admit(t, f)
		}
		switch {
		case err != nil:
			return "", err
		case f.owner == "" && t.name != "" && t.name != anyNode:
			return t.name, d.writeFormat(format{owner: t.name, growing: true})
		case f.owner != anyNode:
			return f.owner, nil
		}
		names = nil
	}
	for _, name := range names {
		// A bookie's disk may be mounted here before the first start.
		leadsToBookie := slices.ContainsFunc(d.bookieDirs(), func(dir string) bool { return contains(d.join(name), dir) })
		if !leadsToBookie && !slices.Contains(clutter, name) {
			return "", fmt.Errorf("%q is not a geminga data directory: it holds %q and no %s file; choose an empty or new one with --data-dir",
				d.path, name, formatFile)
		}
	}
	return t.name, d.writeFormat(format{owner: t.name})
}

// format reads and checks the format file.
func (d dataDir) format() (format, error) {
	text, err := d.readFormat()
	if err != nil {
		return format{}, d.unusable(err)
	}
	first, rest, _ := strings.Cut(text, "\n")
	digits, ours := strings.CutPrefix(strings.TrimSpace(first), formatPrefix)
	version, err := strconv.Atoi(digits)
	if ours && version > formatVersion {
		return format{}, fmt.Errorf("the data directory %q has format %d, and this geminga reads format %d; run a newer geminga",
			d.path, version, formatVersion)
	}
	rest, growing := strings.CutSuffix(strings.TrimSpace(rest), "\n"+growingLine)
	name, named := strings.CutPrefix(rest, nodePrefix)
	if !ours || err != nil || version < 1 || name != "" && (!named || name != anyNode && !namePattern.MatchString(name)) {
		return format{}, fmt.Errorf("%q is not a geminga data directory, or its %s file is damaged; restore the file, or choose another with --data-dir",
			d.path, formatFile)
	}
	return format{name, growing}, nil
}

// readFormat opens the format file for writing, which finds a read-only
// directory without changing it.
func (d dataDir) readFormat() (string, error) {
	f, err := d.fs.Open(d.join(formatFile), vfs.Write)
	if err != nil {
		return "", err
	}
	text, err := io.ReadAll(io.NewSectionReader(f, 0, maxFormatSize))
	return string(text), errors.Join(err, f.Close())
}

func (d dataDir) writeFormat(f format) error {
	text := fmt.Appendf(nil, "%s%d\n", formatPrefix, formatVersion)
	if f.owner != "" {
		text = fmt.Appendf(text, "%s%s\n", nodePrefix, f.owner)
	}
	if f.growing {
		text = fmt.Appendln(text, growingLine)
	}
	if err := d.replaceFormat(text); err != nil {
		return d.unusable(err)
	}
	return nil
}

func (d dataDir) replaceFormat(text []byte) error {
	temp := d.join(formatTempFile)
	if err := d.fs.Remove(temp); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	f, err := d.fs.Open(temp, vfs.Write|vfs.Create)
	if err != nil {
		return err
	}
	if _, err = f.WriteAt(text, 0); err == nil {
		err = f.Sync()
	}
	if err := errors.Join(err, f.Close()); err != nil {
		return err
	}
	if err := d.fs.Rename(temp, d.join(formatFile)); err != nil {
		return err
	}
	return d.fs.SyncDir(d.path)
}
