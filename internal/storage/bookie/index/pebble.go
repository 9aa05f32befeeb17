package index

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"log/slog"
	"slices"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/vfs"

	"geminga/internal/storage/bookie/entrylog"
)

const formatVersion = 1

// The first byte of each kind of key.
const (
	keyVersion   = 'V'
	keyState     = 'S'
	keyMarks     = 'M'
	keyLog       = 'L'
	keyLedgerRun = 'e'
	keyLogRun    = 'o'
)

var errMalformed = errors.New("the index holds a malformed record")

// Pebble returns the Opener of the index that is kept on disk.
func Pebble(logger *slog.Logger) Opener {
	return func(dir string) (_ Index, err error) {
		defer recoverFatal(&err)
		opts := &pebble.Options{
			// Left unset, it would be wrapped in a monitor that wakes periodically.
			FS:                 vfs.Default,
			FormatMajorVersion: pebble.FormatWALSyncChunks,
			CacheSize:          16 << 20,
			MemTableSize:       2 << 20,
			Logger:             pebbleLogger{logger},
			EventListener: &pebble.EventListener{
				// The read fails too. The default would end the process.
				DataCorruption: func(info pebble.DataCorruptionInfo) {
					logger.Error("the bookie's index is damaged; stop the bookie and remove the directory to have it rebuilt",
						"dir", dir, "file", info.Path)
				},
			},
		}
		// The default scheduler wakes ten times a second, only to see whether the
		// limit on compactions has changed. Ours is fixed.
		opts.CompactionConcurrencyRange = func() (int, int) { return 1, 1 }
		opts.Experimental.CompactionScheduler = pebble.NewConcurrencyLimitSchedulerWithNoPeriodicGrantingForTest()
		db, err := pebble.Open(dir, opts)
		if err != nil {
			return nil, err
		}
		x := &pebbleIndex{db}
		version, err := x.get(keyVersion)
		if err == nil && version != nil && !bytes.Equal(version, []byte{formatVersion}) {
			err = fmt.Errorf("index format %d is not supported", version)
		}
		if err != nil {
			return nil, errors.Join(err, db.Close())
		}
		return x, nil
	}
}

type pebbleIndex struct{ db *pebble.DB }

func appendNumbers(b []byte, numbers ...int64) []byte {
	for _, n := range numbers {
		b = binary.BigEndian.AppendUint64(b, uint64(n))
	}
	return b
}

func parseNumbers(b []byte, numbers ...*int64) error {
	if len(b) != 8*len(numbers) {
		return errMalformed
	}
	for i, n := range numbers {
		*n = int64(binary.BigEndian.Uint64(b[8*i:]))
	}
	return nil
}

func key(kind byte, numbers ...int64) []byte {
	return appendNumbers(append(make([]byte, 0, 1+8*len(numbers)), kind), numbers...)
}

func runKeys(r entrylog.Run) [2][]byte {
	return [2][]byte{
		key(keyLedgerRun, r.Ledger, r.Last, int64(r.Log), r.Offset),
		key(keyLogRun, int64(r.Log), r.Offset),
	}
}

func parseRun(it *pebble.Iterator) (r entrylog.Run, err error) {
	value, err := it.ValueAndErr()
	if err != nil {
		return r, err
	}
	var log int64
	err = parseNumbers(value, &r.Ledger, &r.First, &r.Last, &r.LAC, &log, &r.Offset, &r.Size)
	r.Log = uint64(log)
	return r, err
}

func (x *pebbleIndex) get(kind byte) ([]byte, error) {
	value, closer, err := x.db.Get(key(kind))
	if errors.Is(err, pebble.ErrNotFound) {
		return nil, nil
	}
	if err != nil {
		return nil, err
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
	return errors.Join(do(it), it.Close())
}

func (x *pebbleIndex) Load() (s Summary, err error) {
	if s.State, err = x.get(keyState); err != nil {
		return s, err
	}
	if s.Marks, err = x.get(keyMarks); err != nil {
		return s, err
	}
	s.Logs = map[uint64]Log{}
	err = x.iterate(key(keyLog), key(keyLog+1), func(it *pebble.Iterator) error {
		for ok := it.First(); ok; ok = it.Next() {
			var id int64
			var log Log
			value, err := it.ValueAndErr()
			err = errors.Join(err, parseNumbers(it.Key()[1:], &id), parseNumbers(value, &log.Size, &log.Data, &log.Live))
			if err != nil {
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
			if run, err := parseRun(it); err != nil || !visit(run) {
				return err
			}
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
			run, err = parseRun(it)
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

	set(key(keyVersion), []byte{formatVersion})
	if b.State != nil {
		set(key(keyState), b.State)
	}
	if b.Marks != nil {
		set(key(keyMarks), b.Marks)
	}
	var value []byte
	for id, log := range b.Logs {
		value = appendNumbers(value[:0], log.Size, log.Data, log.Live)
		set(key(keyLog, int64(id)), value)
	}
	for _, r := range b.Add {
		value = appendNumbers(value[:0], r.Ledger, r.First, r.Last, r.LAC, int64(r.Log), r.Offset, r.Size)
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
