package bookie

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"geminga/internal/base/vfs"
	"geminga/internal/storage/bookie/index"
)

// Options configures a bookie. Only the directories and ClusterID are required.
type Options struct {
	// JournalDirs and LedgerDirs are distinct directories that nothing else
	// uses. They may move, but their number and order are fixed at first start.
	// The index is kept in the first ledger directory.
	JournalDirs, LedgerDirs []string
	// ClusterID names the cluster that the directories belong to.
	ClusterID string
	// Cookie is the cluster's copy of Bookie.Cookie, or nil if it has none. The
	// caller stores that copy after each Open and before any other use.
	// Directories that are older than it enter limbo.
	Cookie []byte
	// LedgerIDBound returns an id above that of every ledger made so far. Open
	// calls it only if data may have been lost, and without it refuses to start.
	LedgerIDBound func() (int64, error)
	// Rejoin is for a cluster whose other bookies can make up for a loss. Open then
	//   - starts a new identity if all directories are empty;
	//   - takes another identity of this cluster if all of them hold it;
	//   - enters limbo if only some are empty, or have lost their cookie;
	//   - rebuilds a damaged index.
	// If ID is not the one in Cookie, the caller registers it before any other use.
	Rejoin bool

	// FS defaults to the operating system's, and OpenIndex to index.Pebble.
	FS        vfs.FS
	OpenIndex index.Opener
	Logger    *slog.Logger
	// OnFailure is called once, on a goroutine of its own, if a write or sync
	// fails. From then on the bookie answers only ErrUnavailable. A disk too full
	// for an entry log or a new journal file only makes it read-only.
	OnFailure func(error)
	// OnChange is called when Stats.Damage or Stats.DiskFull has changed, perhaps
	// even before Open returns. It must not block.
	OnChange func()
	// OnSync learns how long each journal batch took to write and sync. It must
	// be quick.
	OnSync func(time.Duration)

	// JournalFileSize defaults to 16 MiB, and EntryLogSize to 256 MiB. These and
	// WriteCacheSize are lowered to suit a small disk.
	JournalFileSize, EntryLogSize int64
	// WriteCacheSize defaults to 64 MiB, and ReadCacheSize to 32 MiB. Both are
	// allocated as they are used.
	WriteCacheSize, ReadCacheSize int64
	// MaxQueuedBytes bounds the adds that wait for the journal or for room in
	// the write cache. One larger add may wait alone. It defaults to 256 MiB.
	MaxQueuedBytes int64
	// SyncInterval, if set, is the time between a journal's syncs under
	// sustained load. A lone add never waits for it.
	SyncInterval time.Duration
	// FlushInterval is the longest that a change stays out of the entry logs,
	// and that a deleted ledger keeps its space. It defaults to 10 s.
	FlushInterval time.Duration
	// CompactionThreshold is the live share below which an entry log is
	// rewritten. It defaults to 0.3.
	CompactionThreshold float64
	// ReserveBytes is the free space on each disk that message data may not use.
	// Adds with Reserve set may use three quarters of it. It defaults to a fifth
	// of the disk, and at most 512 MiB.
	ReserveBytes int64
	// DiskUsageThreshold, if set, is the used share of a disk from which message
	// data is refused, however much is free.
	DiskUsageThreshold float64
	// MaxDiskBytes, if set, caps the size of the files in all the directories, as
	// if they shared a disk of that size. It is at least 1 MiB.
	MaxDiskBytes int64
	// ScrubInterval is the time from one pass over all entry logs to the next,
	// and defaults to 7 days. ScrubBytesPerSecond defaults to 8 MiB.
	ScrubInterval       time.Duration
	ScrubBytesPerSecond int64
}

const minDiskBytes = 1 << 20

func (o Options) withDefaults() (Options, error) {
	switch {
	case len(o.JournalDirs) == 0 || len(o.LedgerDirs) == 0:
		return o, errors.New("a bookie needs at least one journal directory and one ledger directory")
	case o.ClusterID == "":
		return o, errors.New("a bookie needs the id of its cluster")
	case min(o.JournalFileSize, o.EntryLogSize, o.WriteCacheSize, o.ReadCacheSize, o.MaxQueuedBytes,
		o.ReserveBytes, int64(o.SyncInterval), int64(o.FlushInterval), o.MaxDiskBytes,
		int64(o.ScrubInterval), o.ScrubBytesPerSecond) < 0:
		return o, errors.New("a bookie's sizes and intervals cannot be negative")
	case o.MaxDiskBytes > 0 && o.MaxDiskBytes < minDiskBytes:
		return o, fmt.Errorf("a bookie cannot work in %d bytes of disk; allow it at least %d", o.MaxDiskBytes, minDiskBytes)
	case min(o.CompactionThreshold, o.DiskUsageThreshold) < 0 || max(o.CompactionThreshold, o.DiskUsageThreshold) > 1:
		return o, errors.New("a bookie's compaction and disk usage thresholds must be between 0 and 1")
	}
	if o.FS == nil {
		o.FS = vfs.OS{}
	}
	if o.Logger == nil {
		o.Logger = slog.New(slog.DiscardHandler)
	}
	if o.OpenIndex == nil {
		o.OpenIndex = index.Pebble(o.Logger)
	}
	o.JournalFileSize = cmp.Or(o.JournalFileSize, 16<<20)
	o.EntryLogSize = cmp.Or(o.EntryLogSize, 256<<20)
	o.WriteCacheSize = cmp.Or(o.WriteCacheSize, 64<<20)
	o.ReadCacheSize = cmp.Or(o.ReadCacheSize, 32<<20)
	o.MaxQueuedBytes = cmp.Or(o.MaxQueuedBytes, 256<<20)
	o.FlushInterval = cmp.Or(o.FlushInterval, 10*time.Second)
	o.CompactionThreshold = cmp.Or(o.CompactionThreshold, 0.3)
	o.ScrubInterval = cmp.Or(o.ScrubInterval, 7*24*time.Hour)
	o.ScrubBytesPerSecond = cmp.Or(o.ScrubBytesPerSecond, 8<<20)
	return o, nil
}
