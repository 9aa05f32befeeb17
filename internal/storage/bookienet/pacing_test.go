package bookienet

import (
	"testing"
	"testing/synctest"
	"time"

	"geminga/internal/base/wire/bookiewire"
)

func TestAddsShareWritesUnderSustainedLoadButALoneOneNeverWaits(t *testing.T) {
	inBubble(t, ServerOptions{Bookie: slowBookie{}}, func(r *rig) {
		const interval, gap, count = time.Millisecond, 50 * time.Microsecond, 400
		c := r.newClient(ClientOptions{WriteInterval: interval})
		var writes int
		var last <-chan error
		for id := range int64(count) {
			before := c.Stats().BytesSent
			last = add(c, plain(1, id, 1, 10))
			time.Sleep(gap)
			if synctest.Wait(); c.Stats().BytesSent > before {
				writes++
			}
		}
		if r.ok(<-last); writes > count/3 {
			r.Fatalf("%d writes for %d adds", writes, count)
		}

		time.Sleep(2 * interval)
		start := time.Now()
		for id := range int64(count) {
			r.ok(<-add(c, plain(2, id, 1, 10)))
		}
		equal(r, "time of lone adds", time.Since(start), count*slowBookieDelay)
	})
}

const slowBookieDelay = 110 * time.Microsecond

// slowBookie acknowledges each add after slowBookieDelay, and keeps nothing.
type slowBookie struct{ bookiewire.Bookie }

func (slowBookie) Add(_ bookiewire.Add, done func(error)) {
	time.AfterFunc(slowBookieDelay, func() { done(nil) })
}
