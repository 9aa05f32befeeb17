package objstore

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"

	"github.com/minio/minio-go/v7"
)

var (
	errNoRanges = errors.New("the store did not answer with the range that was asked for")
	errReplaced = fmt.Errorf("%w: the object was replaced while it was being read", ErrUnavailable)
)

func (s *s3Store) Get(ctx context.Context, key string, offset, length int64) (_ io.ReadCloser, err error) {
	defer describe(&err, s, OpGet, key)
	if err := checkRange(key, offset, length); err != nil {
		return nil, err
	}
	if length != 0 {
		b := &s3Body{ctx: ctx, store: s, key: key, offset: offset, left: length}
		if err = b.open(); err == nil {
			return b, nil
		} else if length != ToEnd || !errors.Is(err, ErrShort) {
			return nil, err
		}
	}
	// HTTP cannot ask for an empty range.
	object, err := s.stat(ctx, key)
	if err == nil {
		_, err = rangeEnd(object.Size, offset, 0)
	}
	if err == nil && length == ToEnd && offset < object.Size {
		err = errReplaced
	}
	if err != nil {
		return nil, err
	}
	return http.NoBody, nil
}

// s3Body streams a range, and asks again for the rest when a reply breaks off.
type s3Body struct {
	ctx          context.Context
	store        *s3Store
	key, etag    string
	offset, left int64
	err          error

	// tries counts the failures since progressAt, the offset of the last that came after a step.
	tries      int
	progressAt int64
	reply      io.ReadCloser
	watch      *watch
}

func (b *s3Body) open() error {
	for {
		b.watch = newWatch(b.ctx, b.store.patience)
		err := b.store.classify(b.ctx, b.watch, b.request())
		if err == nil {
			b.watch.pause(0)
			return nil
		}
		b.hangUp()
		if errors.Is(err, errReplaced) {
			return err
		}
		if err := b.store.backOff(b.ctx, &b.tries, err); err != nil {
			return b.store.confirmAbsence(b.ctx, b.key, err)
		}
	}
}

func (b *s3Body) request() error {
	var opts minio.GetObjectOptions
	if b.left != ToEnd {
		opts.Set("Range", fmt.Sprintf("bytes=%d-%d", b.offset, b.offset+b.left-1))
	} else if b.offset > 0 {
		opts.Set("Range", fmt.Sprintf("bytes=%d-", b.offset))
	}
	reply, info, header, err := b.store.client.GetObject(b.watch.ctx, b.store.bucket, b.store.prefix+b.key, opts)
	if err != nil {
		return err
	}
	b.reply = reply
	if b.etag != "" && b.etag != info.ETag {
		return errReplaced
	}
	first, size := int64(0), info.Size
	if span := header.Get("Content-Range"); span != "" {
		if _, err := fmt.Sscanf(span, "bytes %d-%d/%d", &first, new(int64), &size); err != nil {
			return errNoRanges
		}
	}
	if size < 0 && b.left == ToEnd && b.offset == 0 {
		return fmt.Errorf("%w: its reply has no length", errNoRanges)
	}
	end, err := rangeEnd(size, b.offset, b.left)
	if err != nil {
		return err
	}
	if first != b.offset {
		return errNoRanges
	}
	b.etag, b.left = info.ETag, end-b.offset
	return nil
}

func (b *s3Body) Read(p []byte) (int, error) {
	for b.err == nil && b.left > 0 {
		b.watch.resume()
		n, err := b.reply.Read(p[:min(int64(len(p)), b.left)])
		b.watch.pause(n)
		b.offset, b.left = b.offset+int64(n), b.left-int64(n)
		if err != nil && b.left > 0 {
			b.err = b.reopen(err)
		}
		if n > 0 || err == nil {
			return n, nil
		}
	}
	if b.err != nil {
		return 0, b.err
	}
	return 0, io.EOF
}

func (b *s3Body) reopen(cause error) (err error) {
	defer describe(&err, b.store, OpGet, b.key)
	cause = b.store.classify(b.ctx, b.watch, cause)
	b.hangUp()
	if b.offset-b.progressAt >= progressStep {
		b.tries = 0
	}
	b.progressAt = b.offset
	if err := b.store.backOff(b.ctx, &b.tries, cause); err != nil {
		return err
	}
	return b.open()
}

func (b *s3Body) hangUp() {
	if b.reply != nil {
		_ = b.reply.Close()
	}
	b.reply = nil
	b.watch.end()
}

func (b *s3Body) Close() error {
	b.hangUp()
	b.err = http.ErrBodyReadAfterClose
	return nil
}
