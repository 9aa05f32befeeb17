// Package archive keeps backups in an object store: their layout, and the work of
// making, listing, verifying, restoring and deleting them.
//
//	backups/ID/started       who is making it, and when they last worked on it
//	backups/ID/catalog-N     the catalog and each partition's point, in parts
//	backups/ID/ledgers-N     for each ledger, the pieces that hold it, in parts
//	backups/ID/manifest      the size and checksum of each part; written last
//	ledgers/CLUSTER/ID/L-F-T entries F through T of ledger L, as copied by backup ID
//	deleting/ID              a deletion is under way
//
// Invariants:
//   - A backup is complete only if it has a manifest. That commits to the parts, and
//     they commit to the pieces.
//   - A key holds the id of the backup that writes it, and only a marker is ever
//     given other bytes. So runs need no lock, and a late write harms nothing.
//   - A piece is reused only if it exists with its size, and is shown to be of the
//     ledger that the cluster now has under that id.
//   - Keys are made of checked ids and of numbers, never of names.
package archive

import (
	"cmp"
	"context"
	"errors"
	"time"

	"geminga/internal/storage/objstore"
)

// The defaults of Options.
const (
	DefaultParallel = 4
	DefaultPatience = 5 * time.Minute

	defaultPieceBytes = 256 << 20
	defaultPartBytes  = 4 << 20
)

// smallCalls is how many calls that move few bytes are under way at once.
const smallCalls = 16

var (
	// ErrNoBackup means that the store has no backup that fits the request.
	ErrNoBackup = errors.New("no backup")
	// ErrIncomplete means that a backup was never finished.
	ErrIncomplete = errors.New("incomplete")
	// ErrDamaged means that a file of a backup is missing, or is not what was written.
	ErrDamaged = errors.New("missing or damaged")
	// ErrNewer means that a later release wrote a backup.
	ErrNewer = errors.New("in a newer format")
	// ErrBusy means that a backup and a deletion would overlap.
	ErrBusy = errors.New("busy")
)

// Options configures an Archive. The zero value works.
type Options struct {
	// Parallel is how many ledgers are moved at once.
	Parallel int
	// Patience is how long a step may go on failing before the work is given up.
	Patience time.Duration
	// PieceBytes is about the most of a ledger that one object holds.
	PieceBytes int64
	// PartBytes is the size at which a part is full.
	PartBytes int
	// Process names the caller to other runs.
	Process Process
	// Ended reports whether the process of another run is known to be gone. Without it,
	// a run that was killed counts as under way until its marker is stale.
	Ended func(Process) bool
	// Warn is told what the operator should know, one text at a time.
	Warn func(string)
}

// Archive is the backups in one store. Apart from Progress, it takes one call at a time.
type Archive struct {
	store objstore.Store
	opts  Options
	meter meter
}

// New returns the archive in a store. It does no I/O.
func New(store objstore.Store, opts Options) *Archive {
	opts.Parallel = cmp.Or(opts.Parallel, DefaultParallel)
	opts.Patience = cmp.Or(opts.Patience, DefaultPatience)
	opts.PieceBytes = cmp.Or(opts.PieceBytes, defaultPieceBytes)
	opts.PartBytes = cmp.Or(opts.PartBytes, defaultPartBytes)
	return &Archive{store: store, opts: opts}
}

// sizes returns the size of each object under a prefix.
func (a *Archive) sizes(ctx context.Context, prefix string) (map[string]int64, error) {
	found := map[string]int64{}
	for after, more := "", true; more; {
		err := a.retry(ctx, func() error {
			page, rest, err := a.store.List(ctx, prefix, after)
			if err != nil {
				return err
			}
			for _, object := range page {
				found[object.Key], after = object.Size, object.Key
			}
			more = rest
			return nil
		})
		if err != nil {
			return nil, err
		}
	}
	return found, nil
}

// abortUploads discards the unfinished uploads under each prefix.
func (a *Archive) abortUploads(ctx context.Context, prefixes ...string) error {
	var failures error
	for _, prefix := range prefixes {
		failures = errors.Join(failures, a.retry(ctx, func() error {
			uploads, err := a.store.Uploads(ctx, prefix)
			for _, upload := range uploads {
				err = cmp.Or(err, a.store.Abort(ctx, upload))
			}
			return err
		}))
	}
	return failures
}
