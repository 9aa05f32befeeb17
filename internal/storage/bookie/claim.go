package bookie

import (
	"fmt"
	"io"
	"slices"
)

// claim is what a start has made of the directories.
type claim struct {
	identity
	locks []io.Closer
	// registered means that the cluster has a cookie, and that the identity is
	// not new. Such a bookie may have served, and so must have had a checkpoint.
	registered bool
	// limboBelow is what the cookies demand.
	limboBelow int64
	// starts is the count that every directory has reached.
	starts int64
}

// claimDirectories locks the directories and checks that they are one bookie's,
// before it writes anything. It returns the locks that it took even with an error.
//
// A first start puts a cookie in every directory before any data, and the
// cluster gets its copy last. So until that copy exists, directories without
// data can be completed, and complete ones adopted.
//
// A directory that stands in for a lost one gets a cookie that demands limbo,
// and so do all the others. No crash can then make it pass for the original,
// and the original cannot come back unnoticed.
func claimDirectories(opts Options, limbo limboFunc) (c claim, err error) {
	dirs, err := listDirectories(opts)
	if err != nil {
		return c, err
	}
	defer func() {
		for _, d := range dirs {
			if d.lock != nil {
				c.locks = append(c.locks, d.lock)
			}
		}
	}()
	for _, d := range dirs {
		if err := d.inspect(opts.FS); err != nil {
			return c, err
		}
	}
	loss, err := c.identify(opts, dirs)
	if err != nil {
		return c, err
	}
	if loss != nil {
		bound, err := limbo(loss)
		if err != nil {
			return c, err
		}
		c.limboBelow = max(c.limboBelow, bound)
	}
	next := c.starts + 1
	c.starts = next
	for _, d := range dirs {
		err := d.stamp(opts.FS, cookie{identity: c.identity, place: d.place, limboBelow: c.limboBelow})
		if err == nil {
			err = d.countStart(opts.FS, next) // Second, since it hides what called for limbo.
		}
		if err != nil {
			return c, fmt.Errorf("set up %s: %w", d.path, err)
		}
		c.starts = min(c.starts, d.starts())
	}
	return c, nil
}

// identify settles whose the directories are, and says if any has been lost.
func (c *claim) identify(opts Options, dirs []*directory) (loss, err error) {
	known, knownStarts, err := clusterIdentity(opts)
	if err != nil {
		return nil, err
	}
	if err := c.choose(opts, known, dirs); err != nil {
		return nil, err
	}
	isKnown := known != nil && *known == c.identity
	if isKnown {
		c.starts = knownStarts
	}
	established := isKnown || slices.ContainsFunc(dirs, func(d *directory) bool { return d.used() && d.cookie != nil })
	// Making up for a loss changes the others, so they must not be another node's.
	mayReplace := opts.Rejoin && established && (isKnown || known == nil)
	var first *directory
	for _, d := range dirs {
		c.starts = max(c.starts, d.starts())
		switch {
		case d.cookie != nil:
			if err := d.checkCookie(c.identity); err != nil {
				return nil, err
			}
			if first == nil {
				first = d
			} else if first.cookie.limboBelow != d.cookie.limboBelow {
				loss = fmt.Errorf("%s and %s have not always been used together", first.path, d.path)
			}
			if isKnown && d.starts() < knownStarts {
				loss = fmt.Errorf("%s (%s) is a copy from before the bookie's last start", d.place, d.path)
			}
			c.limboBelow = max(c.limboBelow, d.cookie.limboBelow)
		case mayReplace:
			if err := d.checkFiles(opts.FS, c.identity); err != nil {
				return nil, err
			}
			loss = fmt.Errorf("%s (%s) has no intact %s file", d.place, d.path, cookieName)
		default:
			if err := d.checkBlank(c.identity, established); err != nil {
				return nil, err
			}
		}
	}
	return loss, nil
}

func clusterIdentity(opts Options) (_ *identity, starts int64, _ error) {
	if opts.Cookie == nil {
		return nil, 0, nil
	}
	const source = "the cookie in the metadata store"
	c, err := decodeCookie(opts.Cookie)
	if err != nil {
		return nil, 0, fmt.Errorf("%s %w", source, err)
	}
	return &c.identity, c.starts, checkCluster(opts, source, c.identity)
}

func checkCluster(opts Options, source string, id identity) error {
	if id.Cluster == opts.ClusterID {
		return nil
	}
	return fmt.Errorf("%s belongs to cluster %q, but this is cluster %q; use that cluster's metadata or other directories",
		source, id.Cluster, opts.ClusterID)
}

// choose prefers the cluster's word, or with Rejoin the directories'.
func (c *claim) choose(opts Options, known *identity, dirs []*directory) (err error) {
	stamped := slices.IndexFunc(dirs, func(d *directory) bool { return d.cookie != nil })
	blank := !slices.ContainsFunc(dirs, func(d *directory) bool { return d.used() || d.damaged != nil })
	switch {
	case stamped >= 0 && (opts.Rejoin || known == nil):
		c.identity = dirs[stamped].cookie.identity
		if err := checkCluster(opts, dirs[stamped].path, c.identity); err != nil {
			return err
		}
	case known == nil || opts.Rejoin && blank:
		c.identity, err = newIdentity(opts)
		return err
	default:
		c.identity = *known
	}
	if c.Journals != len(opts.JournalDirs) || c.Ledgers != len(opts.LedgerDirs) {
		return fmt.Errorf("bookie %s has %d journal and %d ledger directories, but %d and %d are configured; changing their number is not supported, so configure the original ones",
			c.Bookie, c.Journals, c.Ledgers, len(opts.JournalDirs), len(opts.LedgerDirs))
	}
	c.registered = known != nil
	return nil
}
