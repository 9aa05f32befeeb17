package objstore

import (
	"context"
	"crypto/md5"
	"encoding/base64"
	"fmt"
	"io"
	"sync"
	"time"

	"github.com/minio/minio-go/v7"
)

const (
	// S3 takes at most 10,000 parts, each but the last of 5 MiB to 5 GiB.
	maxParts, maxPartBytes = 10_000, 5 << 30
	// partBytes is the usual size of a part. An object that fits one takes one request.
	partBytes = 8 << 20
	// partBuffers bounds an upload's memory, and its requests under way. Beyond it Write waits.
	partBuffers = 4
	// smallPut is the most that is gathered without taking a part's buffer.
	smallPut = 256 << 10
	// completePatience multiplies the patience for the last step, which S3 says can take minutes.
	completePatience = 15
	// abortPatience bounds the cleaning up after a failure, which outlives the caller's context.
	abortPatience = 5 * time.Second
)

var partPool = sync.Pool{New: func() any { return new([partBytes]byte) }}

// partSize is the size of a part, counting from 0. An object near its hint, or of
// up to 39 GiB, has parts of one size. Later parts grow, so that 5 TiB always fit.
func partSize(n int, hint int64) int64 {
	size := min(max(partBytes, hint/4000), maxPartBytes)
	if n >= maxParts/2 {
		size <<= (n-maxParts/2)/500 + 1
	}
	return min(size, maxPartBytes)
}

func takePart(size int64) []byte {
	if size == partBytes {
		return partPool.Get().(*[partBytes]byte)[:0]
	}
	return make([]byte, 0, size)
}

func releasePart(buf []byte) {
	if cap(buf) == partBytes {
		partPool.Put((*[partBytes]byte)(buf[:partBytes]))
	}
}

// s3Upload gathers parts, and sends each while the next is written.
type s3Upload struct {
	store *s3Store
	key   string
	opts  PutOptions
	// ctx ends, with the cause, when any step fails.
	ctx  context.Context
	fail context.CancelCauseFunc

	id      string // Empty until there is a second part.
	buf     []byte
	parts   []*minio.CompletePart
	slots   chan struct{} // One for each part under way.
	senders sync.WaitGroup
}

func (s *s3Store) Put(ctx context.Context, key string, opts PutOptions, write func(io.Writer) error) (err error) {
	defer describe(&err, s, OpPut, key)
	if err := CheckKey(key); err != nil {
		return err
	}
	u := &s3Upload{store: s, key: key, opts: opts, slots: make(chan struct{}, partBuffers)}
	u.ctx, u.fail = context.WithCancelCause(ctx)
	if err = write(u); err == nil {
		err = u.finish()
	}
	// A part that is still under way could land after the abort.
	u.fail(err)
	u.senders.Wait()
	releasePart(u.buf)
	if err != nil && u.id != "" {
		lasting, cancel := context.WithTimeout(context.WithoutCancel(ctx), abortPatience)
		defer cancel()
		_ = s.Abort(lasting, Upload{Key: key, ID: u.id}) // Uploads lists it otherwise.
	}
	return err
}

func (u *s3Upload) Write(p []byte) (n int, _ error) {
	for n < len(p) && u.ctx.Err() == nil {
		size := partSize(len(u.parts), u.opts.SizeHint)
		if int64(len(u.buf)) == size {
			u.sendPart()
			continue
		}
		if int64(cap(u.buf)) < size && (u.id != "" || len(u.buf)+len(p)-n > smallPut) {
			u.buf = append(takePart(size), u.buf...)
		}
		take := int(min(int64(len(p)-n), size-int64(len(u.buf))))
		u.buf = append(u.buf, p[n:n+take]...)
		n += take
	}
	return n, context.Cause(u.ctx)
}

// sendPart hands the buffer to a sender, and waits until there is room for another.
func (u *s3Upload) sendPart() {
	s := u.store
	if len(u.parts) == maxParts {
		u.fail(fmt.Errorf("it does not fit S3's %d parts", maxParts))
		return
	}
	if u.id == "" {
		err := s.retry(u.ctx, s.patience, func(w *watch) (err error) {
			u.id, err = s.client.NewMultipartUpload(w.ctx, s.bucket, s.prefix+u.key, minio.PutObjectOptions{})
			return err
		})
		if err != nil {
			u.fail(err)
			return
		}
		u.slots <- struct{}{}
	}
	data, part := u.buf, &minio.CompletePart{PartNumber: len(u.parts) + 1}
	u.buf, u.parts = nil, append(u.parts, part)
	u.senders.Go(func() {
		err := u.send(data, func(ctx context.Context, body io.Reader, digest string) error {
			sent, err := s.client.PutObjectPart(ctx, s.bucket, s.prefix+u.key, u.id, part.PartNumber, body, int64(len(data)),
				minio.PutObjectPartOptions{Md5Base64: digest, DisableContentSha256: true})
			part.ETag = sent.ETag
			return err
		})
		if err != nil {
			u.fail(err)
		}
		releasePart(data)
		<-u.slots
	})
	u.slots <- struct{}{}
}

// send hashes nothing unless the bucket demands it: TLS guards the way, and what
// we store has checksums of its own.
func (u *s3Upload) send(data []byte, request func(ctx context.Context, body io.Reader, digest string) error) error {
	return u.store.retry(u.ctx, u.store.patience, func(w *watch) error {
		var digest string
		if u.store.needsMD5.Load() {
			sum := md5.Sum(data)
			digest = base64.StdEncoding.EncodeToString(sum[:])
		}
		body := &requestBody{rest: data, watch: w}
		defer body.withdraw()
		return request(w.ctx, body, digest)
	})
}

func (u *s3Upload) finish() error {
	s := u.store
	opts := minio.PutObjectOptions{DisableContentSha256: true}
	if u.opts.CreateOnly {
		opts.SetMatchETagExcept("*")
	}
	if u.id != "" && u.ctx.Err() == nil {
		u.sendPart()
		u.senders.Wait()
	}
	if err := context.Cause(u.ctx); err != nil {
		return err
	}
	if u.id == "" {
		return u.send(u.buf, func(ctx context.Context, body io.Reader, digest string) error {
			_, err := s.client.PutObject(ctx, s.bucket, s.prefix+u.key, body, int64(len(u.buf)), digest, "", opts)
			return err
		})
	}
	parts := make([]minio.CompletePart, len(u.parts))
	for i, part := range u.parts {
		parts[i] = *part
	}
	return s.retry(u.ctx, completePatience*s.patience, func(w *watch) error {
		_, err := s.client.CompleteMultipartUpload(w.ctx, s.bucket, s.prefix+u.key, u.id, parts, opts)
		return err
	})
}

// requestBody can be withdrawn, since a transport may go on reading a body after
// its request has ended, when the buffer belongs to another.
type requestBody struct {
	mu    sync.Mutex
	rest  []byte
	watch *watch // Nil once withdrawn.
}

func (b *requestBody) Read(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if len(b.rest) == 0 {
		return 0, io.EOF
	} else if b.watch == nil {
		return 0, io.ErrClosedPipe
	}
	n := copy(p, b.rest)
	b.rest = b.rest[n:]
	b.watch.pause(n)
	b.watch.resume()
	return n, nil
}

func (b *requestBody) withdraw() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.watch = nil
}
