// Package journal makes a bookie's writes survive a crash.
//
// Invariants:
//   - A record is committed only after a sync that covers it, and in order.
//   - Replay yields every committed record past the mark, or reports damage.
//   - One batch is in flight at a time, and no synced block is written again
//     before its file is released.
//   - After a failed write or sync, every later record fails.
package journal

import (
	"errors"
	"log/slog"
	"sync"
	"time"

	"geminga/internal/base/vfs"
)

// sealDelay is the quiet time after which the last batch gets a successor.
// Until then, damage to that batch cannot be told from a torn write.
const sealDelay = 100 * time.Millisecond

// ErrNoRoom refuses a batch that the disk has no space for. None of it was
// written, and the journal goes on.
var ErrNoRoom = errors.New("no room for the journal")

// Options configures a journal. Replay needs only FS, Dir and Salt.
type Options struct {
	FS  vfs.FS
	Dir string
	// Salt is a secret that stays the same for the life of the directory.
	Salt uint64
	// FileSize is the size to which files are preallocated.
	FileSize int64
	// SyncInterval, if set, is the time from one sync to the next under
	// sustained load, for as long as waiting gathers entries.
	SyncInterval time.Duration
	Logger       *slog.Logger
	// Commit gets each batch, in order, on the journal's goroutine: with the
	// position after it once it is durable, or else with an error. It must not
	// keep the slice. The next batch waits for it to return.
	Commit func(records []Record, end Position, err error)
	// Synced, if set, learns each batch's size and its time to write and sync.
	Synced func(bytes int, took time.Duration)
	// DiskFull, if set, learns that the next file could not be made for lack of
	// space, while the current one still has some.
	DiskFull func()
}

// Journal is a running journal.
type Journal struct {
	opts Options
	pool *pool
	pace pacer
	done chan struct{}
	err  error // Set before done closes.

	mu      sync.Mutex
	wake    sync.Cond
	queue   []Record
	tick    bool
	closing bool
}

// Start continues a journal where its replay ended, and returns that position.
// A torn tail is overwritten. Damage is left for the next replay to find, until
// the caller stores a mark beyond it.
func Start(opts Options, replayed Replayed) (*Journal, Position, error) {
	opts.FileSize = vfs.AlignUp(opts.FileSize)
	j := &Journal{
		opts: opts,
		pool: &pool{fs: opts.FS, dir: opts.Dir, ids: replayed.files, turn: make(chan struct{}, 1)},
		pace: pacer{interval: opts.SyncInterval},
		done: make(chan struct{}),
	}
	j.wake.L = &j.mu
	pos := replayed.end
	if replayed.Damage != nil {
		for _, id := range replayed.files {
			pos.File = max(pos.File, id)
		}
		// Skipping an id keeps the new file from passing for a missing one.
		pos.File, pos.Offset = pos.File+2, 0
	}
	f, err := j.pool.prepare(pos.File, min(firstFileSize, opts.FileSize))
	if err != nil {
		return nil, Position{}, err
	}
	pos.FileSize = f.size
	go j.run(&writer{opts: opts, pool: j.pool, file: f, pos: pos})
	return j, pos, nil
}

// Append queues a record and never blocks. The caller bounds what it has
// queued, and does not append once it has called Close.
func (j *Journal) Append(r Record) {
	j.mu.Lock()
	j.queue = append(j.queue, r)
	j.mu.Unlock()
	j.pace.arrived(len(r.Entries))
	j.wake.Signal()
}

// Release gives up the files before a mark, which must be durable.
func (j *Journal) Release(mark Position) error {
	return j.pool.release(mark.File)
}

// Close commits what is queued, seals the journal and stops it.
func (j *Journal) Close() error {
	j.signal(&j.closing)
	<-j.done
	return j.err
}

func (j *Journal) signal(flag *bool) {
	j.mu.Lock()
	*flag = true
	j.mu.Unlock()
	j.wake.Signal()
}

// take waits for work, and swaps the queue for an empty one.
func (j *Journal) take(empty []Record) (records []Record, tick, closing bool) {
	j.mu.Lock()
	defer j.mu.Unlock()
	for len(j.queue) == 0 && !j.tick && !j.closing {
		j.wake.Wait()
	}
	records, j.queue = j.queue, empty
	tick, j.tick = j.tick, false
	return records, tick, j.closing
}

func (j *Journal) run(w *writer) {
	defer close(j.done)
	var (
		records []Record
		// The timer runs only while the journal is unsealed, and is not reset
		// for each batch.
		timer        *time.Timer
		usedThisTick bool
	)
	for {
		var tick, closing bool
		records, tick, closing = j.take(records[:0])
		if len(records) > 0 {
			j.pace.begin(measure(records))
			w.commit(records)
			clear(records)
			usedThisTick = true
		}
		switch {
		case closing:
			if timer != nil {
				timer.Stop()
			}
			w.seal()
			j.err = errors.Join(w.err, w.close())
			return
		case tick && !usedThisTick:
			w.seal()
			timer = nil
		case tick || timer == nil:
			timer = time.AfterFunc(sealDelay, func() { j.signal(&j.tick) })
			usedThisTick = false
		}
		j.pace.end()
	}
}
