package journal

import (
	"testing"
	"testing/synctest"
	"time"
)

const (
	paceInterval = time.Millisecond
	batchTime    = 200 * time.Microsecond
)

// queue is a paced queue whose batches each take batchTime, on a fake clock.
type queue struct {
	pacer    pacer
	requests chan func()
	size     int
	// paused is the part of the time that was spent in pauses.
	paused  time.Duration
	batches int
}

func (q *queue) add(done func()) {
	q.requests <- done
	q.pacer.arrived(1)
}

// drain works for some time, or until nothing has come for that long.
func (q *queue) drain(span time.Duration) {
	q.paused, q.batches = 0, 0
	for end := time.Now().Add(span); time.Now().Before(end); q.batches++ {
		var batch []func()
		select {
		case done := <-q.requests:
			batch = append(batch, done)
		case <-time.After(span):
			return
		}
		for len(q.requests) > 0 {
			batch = append(batch, <-q.requests)
		}
		q.pacer.begin(len(batch), len(batch)*q.size)
		time.Sleep(batchTime)
		for _, done := range batch {
			done()
		}
		start := time.Now()
		q.pacer.end()
		q.paused += time.Since(start)
	}
}

// during drains the queue for some time, while each sender calls send in a loop.
func (q *queue) during(span time.Duration, senders int, send func(stop <-chan struct{})) {
	stop := make(chan struct{})
	for range senders {
		go func() {
			for {
				select {
				case <-stop:
					return
				default:
					send(stop)
				}
			}
		}()
	}
	q.drain(span)
	close(stop)
	time.Sleep(paceInterval)
}

func (q *queue) atRate(span time.Duration, perSecond time.Duration) {
	q.during(span, 1, func(<-chan struct{}) {
		q.add(func() {})
		time.Sleep(time.Second / perSecond)
	})
}

func (q *queue) inTurn(span time.Duration, senders int) {
	q.during(span, senders, func(stop <-chan struct{}) {
		done := make(chan struct{})
		q.add(func() { close(done) })
		select {
		case <-done:
			time.Sleep(10 * time.Microsecond)
		case <-stop:
		}
	})
}

func withQueue(t *testing.T, test func(*testing.T, *queue)) {
	synctest.Test(t, func(t *testing.T) {
		test(t, &queue{pacer: pacer{interval: paceInterval}, requests: make(chan func(), 1024), size: 128})
	})
}

func TestSustainedLoadGetsOneBatchAnInterval(t *testing.T) {
	withQueue(t, func(t *testing.T, q *queue) {
		if q.atRate(100*paceInterval, 20_000); q.batches < 100 || q.batches > 130 {
			t.Fatalf("%d batches in 100 intervals", q.batches)
		}
	})
}

func TestWhatGainsNothingNeverWaits(t *testing.T) {
	for name, load := range map[string]func(*queue){
		"one at a time": func(q *queue) { q.pacer.interval *= 10; q.inTurn(100*paceInterval, 1) },
		"a trickle":     func(q *queue) { q.atRate(100*paceInterval, 6000) },
		"large batches": func(q *queue) { q.size = fullBytes / 2; q.atRate(50*paceInterval, 20_000) },
		"no interval":   func(q *queue) { q.pacer.interval = 0; q.atRate(50*paceInterval, 20_000) },
	} {
		t.Run(name, func(t *testing.T) {
			withQueue(t, func(t *testing.T, q *queue) {
				if load(q); q.paused != 0 || q.batches < 100 {
					t.Fatalf("paused for %v in %d batches", q.paused, q.batches)
				}
			})
		})
	}
}

func TestSendersWhoAllWaitAreSeldomHeldUpAndPacingReturns(t *testing.T) {
	withQueue(t, func(t *testing.T, q *queue) {
		const span = 300 * paceInterval
		if q.inTurn(span, 10); q.paused == 0 || q.paused > span/25 {
			t.Fatalf("paused for %v of %v", q.paused, span)
		}
		if q.atRate(span, 15_000); q.paused < span/10 {
			t.Fatalf("under an open load, paused for only %v of %v", q.paused, span)
		}
	})
}
