package pulsar

import (
	"syscall"

	"geminga/internal/base/loop"
	"geminga/internal/base/rawsock"
	"geminga/internal/front/nowait"
)

// errand is an outbox's business with its courier. It belongs to whoever is writing.
type errand struct {
	courier *loop.Loop // Nil if the socket has no descriptor.
	socket  rawsock.Writer
	event   func() // Made once, to spare each write its allocation.
}

func (o *outbox) useCourier(courier *loop.Loop, raw syscall.RawConn) {
	o.errand.courier, o.errand.event = courier, o.writeOnce
	o.errand.socket.Init(raw)
}

// light reports whether a courier may write the frames.
func (q *frames) light() bool {
	return len(q.bytes) <= nowait.MaxCourierBytes && len(q.splices) == 0 && len(q.foreign) == 0
}

// writeOnce is a courier's event.
func (o *outbox) writeOnce() {
	q := o.take()
	if q == nil {
		return
	}
	if q.light() {
		q.written = len(q.bytes) - len(o.errand.socket.Offer(q.bytes))
	}
	if !q.light() || q.written < len(q.bytes) {
		go o.writeAll(q)
		return
	}
	q.recycle()
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.writing = o.queued != nil; o.writing {
		o.errand.courier.Post(o.errand.event) // Behind the other connections.
	} else {
		o.noteProgress()
	}
}
