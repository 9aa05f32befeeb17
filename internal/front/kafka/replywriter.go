package kafka

import (
	"encoding/binary"
	"errors"
	"net"
	"os"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"geminga/internal/front/admission"
)

// send writes a reply from the connection's goroutine, while no other is owed.
func (q *replies) send(r request, resp kmsg.Response) error {
	encoded, ok := resp.(*encodedReply)
	if !ok {
		return q.writeOwn(q.keep(appendReply(q.buffer[:0], r, resp)))
	}
	if encoded.sent != nil {
		defer encoded.sent()
	}
	header := appendReplyHeader(q.buffer[:0], r)
	size := len(header) - sizeBytes
	for _, part := range encoded.body {
		size += len(part)
	}
	binary.BigEndian.PutUint32(header, uint32(size))
	if size <= copiedReplyBytes && encoded.credit == nil {
		out := header
		for _, part := range encoded.body {
			out = append(out, part...)
		}
		return q.writeOwn(q.keep(out))
	}
	q.buffer = header
	return q.write(append(append(make(net.Buffers, 0, 1+len(encoded.body)), header), encoded.body...), encoded.credit)
}

func appendReplyHeader(dst []byte, r request) []byte {
	dst = binary.BigEndian.AppendUint32(append(dst, 0, 0, 0, 0), uint32(r.correlation))
	// A client reads the answer to ApiVersions before it knows which versions there are.
	if r.flexible && r.key != int16(kmsg.ApiVersions) {
		dst = append(dst, 0) // No tags.
	}
	return dst
}

func appendReply(dst []byte, r request, resp kmsg.Response) []byte {
	start := len(dst)
	if _, downgraded := resp.(oldestForm); !downgraded {
		resp.SetVersion(r.version)
	}
	dst = resp.AppendTo(appendReplyHeader(dst, r))
	binary.BigEndian.PutUint32(dst[start:], uint32(len(dst)-start-sizeBytes))
	return dst
}

// keep has the next reply built where this one was, unless that has grown large.
func (q *replies) keep(out []byte) []byte {
	if q.buffer = nil; cap(out) <= keptBufferBytes {
		q.buffer = out
	}
	return out
}

// writeOwn writes bytes that hold no credit.
func (q *replies) writeOwn(out []byte) error {
	if out = q.direct.Offer(out); len(out) == 0 {
		return nil
	}
	return q.write(net.Buffers{out}, nil)
}

// write gives the client all the time it needs while it takes some bytes, and
// nobody waits for the credit.
func (q *replies) write(out net.Buffers, credit *admission.Credit) error {
	socket, patience := q.conn.socket, q.conn.server.opts.Patience
	if _, plain := socket.(*net.TCPConn); !plain {
		return q.writeRecords(out, credit)
	}
	for lastTaken := time.Now(); ; {
		if err := q.extendDeadline(admission.Grace); err != nil {
			return err
		}
		n, err := out.WriteTo(socket)
		if !errors.Is(err, os.ErrDeadlineExceeded) {
			return err
		}
		if n > 0 {
			lastTaken = time.Now()
		}
		if time.Since(lastTaken) > patience || credit != nil && credit.Wanted() {
			return errNotReading
		}
	}
}

// writeRecords is write for TLS, which makes a record of each call, and cannot go on
// after a deadline.
func (q *replies) writeRecords(out net.Buffers, credit *admission.Credit) error {
	patience := q.conn.server.opts.Patience
	if credit != nil {
		done := make(chan struct{})
		defer close(done)
		defer time.AfterFunc(admission.Grace, func() { q.cutOffOnceWanted(credit, done) }).Stop()
	}
	size := 0
	for _, part := range out {
		size += len(part)
	}
	for chunk := make([]byte, min(size, keptBufferBytes)); len(out) > 0; {
		n, _ := out.Read(chunk)
		err := q.extendDeadline(patience)
		if err == nil {
			_, err = q.conn.socket.Write(chunk[:n])
		}
		if errors.Is(err, os.ErrDeadlineExceeded) {
			return errNotReading
		} else if err != nil {
			return err
		}
	}
	return nil
}

func (q *replies) cutOffOnceWanted(credit *admission.Credit, done <-chan struct{}) {
	for !credit.Wanted() {
		select {
		case <-done:
			return
		case <-time.After(time.Second):
		}
	}
	q.conn.close(errNotReading)
}

// extendDeadline leaves at least d, and moves the timer at most once a second.
func (q *replies) extendDeadline(d time.Duration) error {
	if now := time.Now(); q.deadline.Sub(now) < d {
		q.deadline = now.Add(d + time.Second)
		return q.conn.socket.SetWriteDeadline(q.deadline)
	}
	return nil
}
