package pulsar

import (
	"syscall"

	"geminga/internal/base/loop"
	"geminga/internal/front/nowait"
)

// errand is an outbox's business with its courier. It belongs to whoever is writing.
type errand struct {
	courier *loop.Loop // Nil if the socket has no descriptor.
	raw     syscall.RawConn
	frames  *frames
	// These are made once, to spare each write their allocation.
	event func()
	write func(fd uintptr)
}

func (o *outbox) useCourier(courier *loop.Loop, raw syscall.RawConn) {
	e := &o.errand
	e.courier, e.raw, e.event = courier, raw, o.writeOnce
	e.write = func(fd uintptr) {
		// A failure comes again in the write that follows, which may wait.
		e.frames.written, _ = nowait.Write(fd, e.frames.bytes)
	}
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
	if e := &o.errand; q.light() {
		e.frames = q
		_ = e.raw.Control(e.write)
		e.frames = nil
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
