package bookie

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"geminga/internal/base/vfs"
	"geminga/internal/base/vfs/memfs"
	"geminga/internal/base/wire/bookiewire"
)

// stall holds every sync of the files with a suffix until the result is called.
func (r *rig) stall(suffix string) (resume func()) {
	gate := make(chan struct{})
	r.disk.SetFault(func(op memfs.Op, name string) error {
		if op == memfs.OpSync && strings.HasSuffix(name, suffix) {
			<-gate
		}
		return nil
	})
	return func() { close(gate) }
}

func TestReadHonoursLimitsAndGaps(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		r.open()
		must(t, add(r.Bookie, bookiewire.Add{Entries: append(entries(1, 0, 4), entries(1, 6, 9)...)}))
		for range 2 { // From memory, then from disk.
			for _, c := range []struct {
				req  bookiewire.Read
				want int
			}{
				{bookiewire.Read{First: 1, Last: 3, MaxBytes: 1 << 20}, 3},
				{bookiewire.Read{First: 1, Last: 3}, 1},
				{bookiewire.Read{First: 0, Last: 3, MaxBytes: len(entry(1, 0).Payload) + len(entry(1, 1).Payload)}, 2},
				{bookiewire.Read{First: 6, Last: 1<<63 - 1, MaxBytes: 1 << 20}, 4},
			} {
				c.req.Ledger = 1
				got, err := r.Read(t.Context(), c.req)
				if err != nil || len(got) != c.want || got[0].ID != c.req.First {
					t.Fatalf("%+v: got %d entries and %v, want %d", c.req, len(got), err, c.want)
				}
			}
			wantErr(t, readAll(t, r.Bookie, 1, 5, 9), bookiewire.ErrAbsent)
			r.stop()
			r.open()
		}
	})
}

func TestBadAddsAreRefused(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		r.open()
		rotten := entry(1, 0)
		rotten.LAC++
		for name, es := range map[string][]bookiewire.Entry{
			"empty":           nil,
			"wrong checksum":  {rotten},
			"falling ids":     {entry(1, 1), entry(1, 0)},
			"two ledgers":     {entry(1, 0), entry(2, 1)},
			"negative ledger": {entry(-1, 0)},
			"negative id":     {entry(1, -1)},
		} {
			if add(r.Bookie, bookiewire.Add{Entries: es}) == nil {
				t.Errorf("%s: accepted", name)
			}
		}
		wantErr(t, readAll(t, r.Bookie, 1, 0, 0), bookiewire.ErrAbsent)
	})
}

func TestFencingReadWaitsForEarlierAdds(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		r.open()
		resume := r.stall(".journal")
		acked, read := make(chan error, 1), make(chan error, 1)
		r.Add(bookiewire.Add{Entries: entries(1, 0, 3)}, func(err error) { acked <- err })
		go func() {
			_, err := r.Read(t.Context(), bookiewire.Read{Ledger: 1, First: 3, Last: 3, Fence: true})
			read <- err
		}()
		synctest.Wait()
		if len(acked)+len(read) > 0 {
			t.Fatal("an answer came before the sync")
		}
		late := make(chan error, 1)
		r.Add(bookiewire.Add{Entries: entries(1, 4, 4)}, func(err error) { late <- err })
		resume()
		wantErr(t, <-late, bookiewire.ErrFenced)
		must(t, errors.Join(<-acked, <-read))

		r.crash()
		r.open()
		r.stop()
		r.open()
		if lac, err := r.Fence(t.Context(), 1); lac != 2 || err != nil {
			t.Fatalf("got LAC %d and %v, want 2", lac, err)
		}
	})
}

func TestOneSyncServesAllWhoWait(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		r.opts.WriteCacheSize, r.opts.SyncInterval = 0, time.Second
		r.open()
		start := time.Now()
		for id := range int64(20) {
			write(t, r.Bookie, 0, id, id)
		}
		if waited := time.Since(start); waited != 0 {
			t.Fatalf("lone adds waited %v", waited)
		}
		before, resume := r.Stats(), r.stall(".journal")
		for ledger := range int64(100) {
			r.Add(bookiewire.Add{Entries: entries(ledger+1, 0, 0)}, func(error) {})
		}
		resume()
		synctest.Wait()
		if s := r.Stats(); s.EntriesAdded != 120 || s.JournalSyncs > before.JournalSyncs+2 {
			t.Fatalf("from %+v to %+v", before, s)
		}
	})
}

func TestSyncsArePacedUnderSustainedLoad(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		r.opts.WriteCacheSize, r.opts.SyncInterval = 0, 10*time.Millisecond
		r.open()
		r.disk.SetFault(func(op memfs.Op, _ string) error {
			if op == memfs.OpSync {
				time.Sleep(time.Millisecond)
			}
			return nil
		})
		for id := range int64(1000) {
			r.Add(bookiewire.Add{Entries: entries(1, id, id)}, func(error) {})
			time.Sleep(250 * time.Microsecond)
		}
		r.stop()
		// Unpaced there would be 250 syncs. The first 40 ms show that the load is sustained.
		if s := r.Stats(); s.EntriesAdded != 1000 || s.JournalSyncs > 80 {
			t.Fatalf("250 ms of adds: %+v", s)
		}
	})
}

func TestSlowFlushQueuesAddsUpToABound(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		r.opts.MaxQueuedBytes = 100 << 10
		r.open()
		resume := r.stall(".log")
		var next int64
		var refused atomic.Bool
		for ; !refused.Load(); next++ {
			r.Add(bookiewire.Add{Entries: entries(1, next, next)}, func(err error) {
				refused.Store(errors.Is(err, bookiewire.ErrUnavailable))
			})
			synctest.Wait()
		}
		if s := r.Stats(); s.QueuedBytes < 80<<10 || s.QueuedBytes > 100<<10 || s.WriteCacheBytes > 90<<10 {
			t.Fatalf("when refusing: %+v", s)
		}
		resume()
		synctest.Wait()
		must(t, readAll(t, r.Bookie, 1, 0, next-2))
	})
}

func TestEntryLargerThanEveryLimit(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		r.opts.MaxQueuedBytes = 1 << 10
		r.open()
		big := bookiewire.Entry{Ledger: 1, Payload: make([]byte, 5<<20)}
		big.Seal()
		must(t, add(r.Bookie, bookiewire.Add{Entries: []bookiewire.Entry{big}}))
		r.crash()
		r.open()
		r.stop()
		r.open()
		got, err := r.Read(t.Context(), bookiewire.Read{Ledger: 1})
		if err != nil || got[0].Checksum != big.Checksum || !got[0].Intact() {
			t.Fatalf("got %d entries and %v", len(got), err)
		}
	})
}

func TestDeleteFreesSpaceAndThenTheBookieRests(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		r.opts.JournalDirs, r.opts.LedgerDirs = []string{"/j0", "/j1"}, []string{"/l0", "/l1"}
		r.open()
		for id := range int64(100) {
			write(t, r.Bookie, 1, id, id)
			write(t, r.Bookie, 2, id*30, id*30+29)
		}
		settle()
		r.find("/j1", 1, 99)
		r.find("/j0", 2, 2999)
		if len(r.files("/l0", ".log")) < 5 || len(r.files("/l1", ".log")) < 5 {
			t.Fatal("the logs are not spread over the directories")
		}
		before := r.Stats()
		must(t, r.Delete(t.Context(), 2))
		settle()
		after, files := r.Stats(), len(r.files("/l0", ".log"))+len(r.files("/l1", ".log"))
		if after.EntryLogBytes > before.EntryLogBytes/4 || after.EntryLogs != int64(files) {
			t.Fatalf("from %+v to %+v, with %d files", before, after, files)
		}
		must(t, readAll(t, r.Bookie, 1, 0, 99))

		must(t, r.Delete(t.Context(), 1))
		settle()
		rested := r.Stats()
		r.disk.SetFault(func(op memfs.Op, name string) error {
			t.Errorf("%s %s while idle", op, name)
			return nil
		})
		settle()
		r.disk.SetFault(nil)
		if s := r.Stats(); s != rested || s.LiveBytes != 0 || s.EntryLogs != 1 {
			t.Fatalf("at rest: %+v", s)
		}
	})
}

func TestRealFilesAndPebble(t *testing.T) {
	dir := t.TempDir()
	opts := Options{
		JournalDirs: []string{filepath.Join(dir, "journal")}, LedgerDirs: []string{filepath.Join(dir, "ledgers")},
		ClusterID: "test", JournalFileSize: 128 << 10, EntryLogSize: 256 << 10, WriteCacheSize: 256 << 10,
	}
	b, err := Open(opts)
	must(t, err)
	opts.Cookie = b.Cookie()
	_, err = Open(opts)
	wantErr(t, err, vfs.ErrLocked)
	write(t, b, 1, 0, 1999)
	write(t, b, 2, 0, 999)
	must(t, b.Delete(t.Context(), 2))
	must(t, b.Close())
	wantErr(t, add(b, bookiewire.Add{Entries: entries(1, 2000, 2000)}), bookiewire.ErrUnavailable)

	indexPath := filepath.Join(dir, "ledgers", indexDir)
	for _, harm := range []func(){
		func() {},
		func() { must(t, os.RemoveAll(indexPath)) },
		func() { // The index silently falls back to an earlier state.
			wals, err := filepath.Glob(filepath.Join(indexPath, "*.log"))
			must(t, err)
			for _, wal := range wals {
				must(t, os.Truncate(wal, 0))
			}
		},
	} {
		harm()
		b, err = Open(opts)
		must(t, err)
		must(t, readAll(t, b, 1, 0, 1999))
		wantErr(t, readAll(t, b, 1, 2000, 2000), bookiewire.ErrAbsent)
		wantErr(t, add(b, bookiewire.Add{Entries: entries(2, 1000, 1000)}), bookiewire.ErrFenced)
		must(t, b.Close())
	}
}
