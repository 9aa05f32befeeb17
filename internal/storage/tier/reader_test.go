package tier

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"geminga/internal/storage/objstore"
)

const (
	latency = 30 * time.Millisecond
	// The rig's blocks, and its cache, are 1/64 of their real size.
	rigBlock, rigBlocks, rigPerBlock = blockTarget / 64, 512, 8
	rigCache                         = DefaultCacheBytes / 64
)

type rig struct {
	*testing.T
	store   *objstore.Memory
	cache   *Cache
	summary Summary
	reader  *Reader
}

// withRig has a store with some latency, and the object's index already cached.
func withRig(t *testing.T, cacheBytes int64, test func(r rig)) {
	synctest.Test(t, func(t *testing.T) {
		data, s := encode(t, Header{}, rigBlock, slices.Repeat(run{make([]byte, rigBlock/rigPerBlock)}, rigBlocks*rigPerBlock))
		r := rig{T: t, store: stored(t, data), cache: NewCache(cacheBytes), summary: s}
		defer r.cache.Close()
		r.reader = r.cache.Reader(r.store, s.At("k"))
		if got, err := r.reader.Summary(t.Context()); err != nil || got != s {
			t.Fatalf("got %+v, %v", got, err)
		}
		r.store.SetLatency(latency)
		test(r)
	})
}

// scan reads some blocks in order, pausing between reads, and returns how long it waited for them.
func (r rig) scan(from, to int64, pause time.Duration) (waited time.Duration) {
	for id := from * rigPerBlock; id < to*rigPerBlock; {
		start := time.Now()
		entries, err := r.reader.Read(r.Context(), id, r.summary.Last, 1<<20)
		if err != nil || entries[0].ID != id {
			r.Errorf("read %d: %v", id, err)
			break
		}
		if held := r.cache.Stats().CachedBytes; held > r.cache.limit {
			r.Errorf("the cache holds %d bytes of %d", held, r.cache.limit)
		}
		waited += time.Since(start)
		id += int64(len(entries))
		time.Sleep(pause)
	}
	return waited
}

func TestAColdReadHidesTheLatency(t *testing.T) {
	withRig(t, rigCache, func(r rig) {
		// With real blocks, this reader would take 500 MB a second.
		const pause = time.Millisecond
		waited, stats := r.scan(0, rigBlocks, pause), r.cache.Stats()
		if waited > rigBlocks*pause/3 || stats.Requests > rigBlocks/5 || stats.FetchedBytes > r.summary.Size {
			t.Errorf("waited %v, with %+v", waited, stats)
		}
	})
}

func TestASlowReaderHoldsLittle(t *testing.T) {
	withRig(t, rigCache, func(r rig) {
		if waited, fetched := r.scan(100, 120, time.Second), r.cache.Stats().FetchedBytes/rigBlock; waited > 2*latency || fetched > 21+firstWindow {
			t.Errorf("waited %v, and fetched %d blocks to read 20", waited, fetched)
		}
	})
}

func TestASearchFetchesOnlyWhatItProbes(t *testing.T) {
	withRig(t, rigCache, func(r rig) {
		before := r.cache.Stats().Requests
		for low, high := int64(0), r.summary.Last; low < high; {
			middle := (low + high) / 2
			_, err := r.reader.Read(r.Context(), middle, middle, 0)
			check(t, err)
			if middle < 1000 {
				low = middle + 1
			} else {
				high = middle
			}
		}
		if n := r.cache.Stats().Requests - before; n > 10 {
			t.Errorf("a search of 512 blocks made %d requests", n)
		}
	})
}

func TestReadersShareAFetchThatOneGivesUp(t *testing.T) {
	withRig(t, rigCache, func(r rig) {
		before := r.store.Calls(objstore.OpGet)
		ctx, cancel := context.WithTimeout(r.Context(), latency/2)
		defer cancel()
		_, impatient := r.reader.Read(ctx, 803, 803, 0)
		var readers sync.WaitGroup
		for range 10 {
			readers.Go(func() {
				if _, err := r.cache.Reader(r.store, r.summary.At("k")).Read(r.Context(), 804, 804, 0); err != nil {
					t.Error(err)
				}
			})
		}
		readers.Wait()
		if n := r.store.Calls(objstore.OpGet) - before; n != 1 || !errors.Is(impatient, context.DeadlineExceeded) {
			t.Errorf("made %d requests, and the first reader got %v", n, impatient)
		}
	})
}

func TestManyReadersStayWithinASmallCache(t *testing.T) {
	withRig(t, 12*rigBlock, func(r rig) {
		var readers sync.WaitGroup
		for i := range int64(32) {
			readers.Go(func() { r.scan(16*i, 16*i+16, time.Millisecond) })
		}
		readers.Wait()
	})
}

func TestAFailureIsNamedAndNotKept(t *testing.T) {
	withRig(t, rigCache, func(r rig) {
		id := int64(1)
		for fault, want := range map[objstore.Fault]error{objstore.Throttle: objstore.ErrThrottled, objstore.Hang: objstore.ErrUnavailable, objstore.Garble: objstore.ErrUnavailable} {
			id += 100
			r.store.InjectByChance(1, fault)
			if _, err := r.reader.Read(r.Context(), id, id, 0); !errors.Is(err, want) || !strings.Contains(err.Error(), "mem://tier/k") {
				t.Errorf("got %v, want %v", err, want)
			}
			r.store.Inject(nil)
			_, err := r.reader.Read(r.Context(), id, id, 0)
			check(t, err)
		}
		r.store.Lose("k")
		if _, err := r.reader.Read(r.Context(), 0, 0, 0); !errors.Is(err, objstore.ErrNotFound) {
			t.Errorf("a lost object gave %v", err)
		}
		if _, err := r.reader.Read(r.Context(), r.summary.Last+1, r.summary.Last+1, 0); !errors.Is(err, ErrOutOfRange) {
			t.Errorf("a read past the end gave %v", err)
		}
	})
}

func TestBytesSpoiledOnTheirWayAreFetchedAgain(t *testing.T) {
	withRig(t, rigCache, func(r rig) {
		gets := 0
		r.store.Inject(func(objstore.Op, string) objstore.Fault {
			if gets++; gets%3 == 0 {
				return objstore.NoFault
			}
			return objstore.Garble
		})
		_, err := r.reader.Read(r.Context(), 1, 1, 0)
		check(t, err)

		r.store.InjectByChance(1, objstore.Garble)
		fresh := NewCache(0)
		defer fresh.Close()
		if _, err := fresh.Reader(r.store, r.summary.At("k")).Summary(r.Context()); !errors.Is(err, objstore.ErrUnavailable) {
			t.Errorf("an index that never arrives whole gave %v", err)
		}
	})
}
