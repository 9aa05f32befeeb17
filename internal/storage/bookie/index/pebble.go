package index

import (
	"bytes"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/vfs"

	"geminga/internal/storage/bookie/entrylog"
)

// damageMarker is a file that tells the next start of damage that opening alone
// would not come upon.
const damageMarker = "DAMAGED"

const defaultCacheBytes = 16 << 20

// Pebble returns the Opener of the index that is kept on disk.
func Pebble(logger *slog.Logger) Opener { return PebbleWithCache(logger, defaultCacheBytes) }

// PebbleWithCache is Pebble with that much memory for its blocks and memtables.
func PebbleWithCache(logger *slog.Logger, cacheBytes int64) Opener {
	return func(dir string) (_ Index, err error) {
		defer recoverFatal(&err)
		if _, err := os.Stat(filepath.Join(dir, damageMarker)); err == nil {
			return nil, ErrDamaged
		}
		opts := pebbleOptions(dir, logger)
		opts.CacheSize = cacheBytes
		db, err := pebble.Open(dir, opts)
		if err != nil {
			return nil, openError(err)
		}
		x := &pebbleIndex{db: db}
		if err := x.checkHistory(); err != nil {
			return nil, errors.Join(err, db.Close())
		}
		return x, nil
	}
}

func pebbleOptions(dir string, logger *slog.Logger) *pebble.Options {
	opts := &pebble.Options{
		// Left unset, it would be wrapped in a monitor that wakes periodically.
		FS:                 vfs.Default,
		FormatMajorVersion: pebble.FormatWALSyncChunks,
		CacheSize:          defaultCacheBytes,
		MemTableSize:       2 << 20,
		Logger:             pebbleLogger{logger},
		EventListener: &pebble.EventListener{
			// The read fails too. The default would end the process.
			DataCorruption: func(info pebble.DataCorruptionInfo) {
				logger.Error("the bookie's index is damaged; restart the server, which rebuilds it or says how to",
					"file", info.Path)
				if err := os.WriteFile(filepath.Join(dir, damageMarker), nil, 0o600); err != nil {
					logger.Error("cannot mark the index as damaged; remove it while the server is stopped", "error", err)
				}
			},
		},
	}
	// The default scheduler wakes ten times a second, only to see whether the
	// limit on compactions has changed. Ours is fixed.
	opts.CompactionConcurrencyRange = func() (int, int) { return 1, 1 }
	opts.Experimental.CompactionScheduler = pebble.NewConcurrencyLimitSchedulerWithNoPeriodicGrantingForTest()
	return opts
}

// openError blames the files unless the system refused, or a later Pebble wrote
// them. Pebble marks only some of the damage that stops it as corruption.
func openError(err error) error {
	errno, refused := errors.AsType[syscall.Errno](err)
	if refused && errno != syscall.ENOENT || strings.Contains(err.Error(), "unknown format major version") {
		return err
	}
	return fmt.Errorf("%w: %w", ErrDamaged, err)
}

func readError(err error) error {
	if err != nil && pebble.IsCorruptionError(err) {
		return fmt.Errorf("%w: %w", ErrDamaged, err)
	}
	return err
}

type pebbleIndex struct {
	db      *pebble.DB
	commits int64
}

// checkHistory notices lost commits that later ones have survived, as when
// Pebble takes a damaged manifest for a torn one. Only the first commit writes
// the version, and each removes the key of the one before.
func (x *pebbleIndex) checkHistory() error {
	version, err := x.get(keyVersion)
	if err != nil {
		return err
	}
	if version != nil && !bytes.Equal(version, []byte{formatVersion}) {
		return fmt.Errorf("index format %d is not supported", version)
	}
	return x.iterate(key(keyCommit), key(keyCommit+1), func(it *pebble.Iterator) error {
		if !it.First() {
			return nil
		}
		if err := parseNumbers(it.Key()[1:], &x.commits); err != nil {
			return err
		}
		if version == nil || it.Next() {
			return fmt.Errorf("%w: it has lost some of its past", ErrDamaged)
		}
		return nil
	})
}

func (x *pebbleIndex) get(kind byte) ([]byte, error) {
	value, closer, err := x.db.Get(key(kind))
	if errors.Is(err, pebble.ErrNotFound) {
		return nil, nil
	}
	if err != nil {
		return nil, readError(err)
	}
	value = slices.Clone(value)
	return value, closer.Close()
}

// iterate runs do on the keys from lower up to upper. Closing the iterator
// reports whatever ended it early.
func (x *pebbleIndex) iterate(lower, upper []byte, do func(*pebble.Iterator) error) error {
	it, err := x.db.NewIter(&pebble.IterOptions{LowerBound: lower, UpperBound: upper})
	if err != nil {
		return err
	}
	return errors.Join(readError(do(it)), readError(it.Close()))
}

func parseValue[T any](it *pebble.Iterator, parse func([]byte) (T, error)) (none T, _ error) {
	value, err := it.ValueAndErr()
	if err != nil {
		return none, err
	}
	return parse(value)
}

func (x *pebbleIndex) Load() (s Summary, err error) {
	if s.State, err = x.get(keyState); err != nil {
		return s, err
	}
	if s.Marks, err = x.get(keyMarks); err != nil {
		return s, err
	}
	if s.Scrub, err = x.get(keyScrub); err != nil {
		return s, err
	}
	s.Logs = map[uint64]Log{}
	err = x.iterate(key(keyLog), key(keyLog+1), func(it *pebble.Iterator) error {
		for ok := it.First(); ok; ok = it.Next() {
			var id int64
			log, err := parseValue(it, parseLog)
			if err = errors.Join(err, parseNumbers(it.Key()[1:], &id)); err != nil {
				return err
			}
			s.Logs[uint64(id)] = log
		}
		return nil
	})
	return s, err
}

func (x *pebbleIndex) runs(kind byte, owner, from int64, visit func(entrylog.Run) bool) error {
	return x.iterate(key(kind, owner, max(from, 0)), key(kind, owner+1), func(it *pebble.Iterator) error {
		for ok := it.First(); ok; ok = it.Next() {
			if run, err := parseValue(it, parseRun); err != nil || !visit(run) {
				return err
			}
		}
		return nil
	})
}

func (x *pebbleIndex) Ledgers(visit func(int64) bool) error {
	return x.iterate(key(keyLedgerRun), key(keyLedgerRun+1), func(it *pebble.Iterator) error {
		for ok := it.First(); ok; {
			run, err := parseValue(it, parseRun)
			if err != nil || !visit(run.Ledger) {
				return err
			}
			ok = it.SeekGE(key(keyLedgerRun, run.Ledger+1))
		}
		return nil
	})
}

func (x *pebbleIndex) LedgerRuns(ledger, from int64, visit func(entrylog.Run) bool) error {
	return x.runs(keyLedgerRun, ledger, from, visit)
}

func (x *pebbleIndex) LogRuns(log uint64, from int64, visit func(entrylog.Run) bool) error {
	return x.runs(keyLogRun, int64(log), from, visit)
}

func (x *pebbleIndex) LastRun(ledger int64) (run entrylog.Run, ok bool, err error) {
	err = x.iterate(key(keyLedgerRun, ledger), key(keyLedgerRun, ledger+1), func(it *pebble.Iterator) (err error) {
		if ok = it.Last(); ok {
			run, err = parseValue(it, parseRun)
		}
		return err
	})
	return run, ok, err
}

func (x *pebbleIndex) Commit(b Batch) (err error) {
	defer recoverFatal(&err)
	batch := x.db.NewBatch()
	set := func(key, value []byte) { err = errors.Join(err, batch.Set(key, value, nil)) }
	remove := func(key []byte) { err = errors.Join(err, batch.Delete(key, nil)) }

	if x.commits == 0 {
		set(key(keyVersion), []byte{formatVersion})
	}
	remove(key(keyCommit, x.commits))
	x.commits++
	set(key(keyCommit, x.commits), nil)
	for kind, value := range map[byte][]byte{keyState: b.State, keyMarks: b.Marks, keyScrub: b.Scrub} {
		if value != nil {
			set(key(kind), value)
		}
	}
	var value []byte
	for id, log := range b.Logs {
		value = appendLog(value[:0], log)
		set(key(keyLog, int64(id)), value)
	}
	for _, r := range b.Add {
		value = appendRun(value[:0], r)
		for _, k := range runKeys(r) {
			set(k, value)
		}
	}
	for _, r := range b.Remove {
		for _, k := range runKeys(r) {
			remove(k)
		}
	}
	for _, id := range b.RemoveLogs {
		remove(key(keyLog, int64(id)))
	}
	if err == nil {
		err = batch.Commit(pebble.Sync)
	}
	return errors.Join(err, batch.Close())
}

func (x *pebbleIndex) Close() (err error) {
	defer recoverFatal(&err)
	return x.db.Close()
}

// fatal carries Pebble's demand to stop up to the call that provoked it. On
// Pebble's own goroutines nothing recovers it, and the process ends.
type fatal struct{ error }

func recoverFatal(err *error) {
	switch r := recover().(type) {
	case nil:
	case fatal:
		*err = r.error
	default:
		panic(r)
	}
}

type pebbleLogger struct{ *slog.Logger }

func (l pebbleLogger) Infof(format string, args ...any) {
	l.Debug("index", "detail", fmt.Sprintf(format, args...))
}

func (l pebbleLogger) Errorf(format string, args ...any) {
	l.Error("index error", "detail", fmt.Sprintf(format, args...))
}

func (pebbleLogger) Fatalf(format string, args ...any) { panic(fatal{fmt.Errorf(format, args...)}) }
