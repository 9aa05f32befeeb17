package catalog

import (
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"geminga/internal/base/meta/memstore"
)

func TestCatchingUpShowsAnotherNodesDeletion(t *testing.T) {
	run(t, func(f fixture) {
		topic := f.createTopic("t", 2)
		f.other.CatchUp(f.Context())
		f.store.HoldWatches(true)
		go func() { f.ok(f.c.DeleteTopic(f.Context(), topic)) }()
		time.Sleep(time.Millisecond)
		f.ok(errOf(f.other.Resolve(f.Context(), topic.Name)))

		time.AfterFunc(catchUpTimeout/2, func() { f.store.HoldWatches(false) })
		f.other.CatchUp(f.Context())
		f.fails(errOf(f.other.Resolve(f.Context(), topic.Name)), ErrTopicNotFound)
	})
}

func TestReadersShareBarriersAndRestFromAStoreThatHangs(t *testing.T) {
	run(t, func(f fixture) {
		for delay, want := range map[time.Duration]int64{time.Millisecond: 2, time.Hour: 1} {
			var calls atomic.Int64
			f.store.SetFault(func(memstore.Call) memstore.Fault {
				calls.Add(1)
				return memstore.Fault{Delay: delay}
			})
			start := time.Now()
			var readers sync.WaitGroup
			for range 100 {
				readers.Go(func() { f.c.CatchUp(f.Context()) })
				time.Sleep(time.Microsecond)
			}
			readers.Wait()
			f.equal(calls.Load(), want)
			f.equal(time.Since(start) <= catchUpTimeout, true)
			time.Sleep(catchUpRest)
		}
	})
}
