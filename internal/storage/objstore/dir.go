package objstore

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/url"
	"os"
	"path"
	"sync/atomic"
	"syscall"
	"time"

	"geminga/internal/base/vfs"
)

const (
	// dirMark is a file in a store's root. Without it the directory may be a bare
	// mount point, so nothing is written there, and no absence is believed.
	dirMark = ".geminga-store"
	// maxDirCalls bounds the threads that a hung file system can hold. Further calls wait.
	maxDirCalls = 64
	// dirChunk is the most that is read or written at once.
	dirChunk = 1 << 20
)

// dirStore keeps each object as a file. Names that start with a dot are its own.
type dirStore struct {
	url, root string
	fs        vfs.FS
	patience  time.Duration
	slots     chan struct{}
	// marked means that the mark has been seen, so that its absence is no new store's.
	marked atomic.Bool
}

func newDir(at *url.URL, opts Options) *dirStore {
	if opts.FS == nil {
		opts.FS = vfs.OS{}
	}
	return &dirStore{url: at.String(), root: at.Path, fs: opts.FS, patience: opts.Patience, slots: make(chan struct{}, maxDirCalls)}
}

func (d *dirStore) URL() string { return d.url }

func (d *dirStore) Close() {}

func (d *dirStore) path(key string) string { return path.Join(d.root, key) }

// dirCall runs work on another goroutine, since a call to a network file system cannot
// be interrupted. After an error work may still be running, so its buffers are lost.
func dirCall[T any](ctx context.Context, d *dirStore, work func() (T, error)) (none T, _ error) {
	if err := ctx.Err(); err != nil {
		return none, err
	}
	type result struct {
		value T
		err   error
	}
	done := make(chan result, 1)
	timer := time.NewTimer(d.patience)
	defer timer.Stop()
	for slots := d.slots; ; slots = nil {
		select {
		case slots <- struct{}{}:
			go func() {
				value, err := work()
				<-d.slots
				done <- result{value, err}
			}()
		case r := <-done:
			return r.value, classifyFileError(r.err)
		case <-timer.C:
			return none, fmt.Errorf("%w: the file system has not answered for %v", ErrUnavailable, d.patience)
		case <-ctx.Done():
			return none, ctx.Err()
		}
	}
}

func (d *dirStore) do(ctx context.Context, work func() error) error {
	_, err := dirCall(ctx, d, func() (struct{}, error) { return struct{}{}, work() })
	return err
}

func classifyFileError(err error) error {
	switch {
	case err == nil, errors.Is(err, ErrNotFound), errors.Is(err, ErrExists), errors.Is(err, ErrShort), errors.Is(err, ErrUnavailable):
		return err
	case errors.Is(err, fs.ErrPermission), errors.Is(err, syscall.EROFS):
		return fmt.Errorf("%w: %w", ErrDenied, err)
	}
	return fmt.Errorf("%w: %w", ErrUnavailable, err)
}

func isAbsent(err error) bool {
	return errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR)
}

func (d *dirStore) checkMark() error {
	f, err := d.fs.Open(d.path(dirMark), vfs.ReadOnly)
	if isAbsent(err) {
		return fmt.Errorf("%w: %s has no file %s; mount the directory or correct its name, "+
			"or create that file if the objects were copied there", ErrNoStore, d.root, dirMark)
	} else if err != nil {
		return err
	}
	d.marked.Store(true)
	return f.Close()
}

func (d *dirStore) Prepare(ctx context.Context) (err error) {
	defer describe(&err, d, OpPrepare, "")
	return d.do(ctx, func() error {
		if d.marked.Load() {
			return d.checkMark()
		}
		if err := d.fs.MkdirAll(d.root); err != nil {
			return err
		}
		f, err := d.fs.Open(d.path(dirMark), vfs.Create)
		if err != nil {
			return err
		}
		if err := errors.Join(f.Close(), d.fs.SyncDir(d.root)); err != nil {
			return err
		}
		d.marked.Store(true)
		return nil
	})
}

// openFile opens a file for reading. A directory counts as absent.
func (d *dirStore) openFile(key string) (vfs.File, int64, error) {
	f, err := d.fs.Open(d.path(key), vfs.ReadOnly)
	if err != nil {
		return nil, 0, err
	}
	size, err := f.Size()
	if native, ok := f.(interface{ Stat() (os.FileInfo, error) }); ok && err == nil {
		var info os.FileInfo
		if info, err = native.Stat(); err == nil && info.IsDir() {
			err = fs.ErrNotExist
		}
	}
	if err != nil {
		_ = f.Close()
		return nil, 0, err
	}
	return f, size, nil
}

func (d *dirStore) openObject(key string) (vfs.File, int64, error) {
	f, size, err := d.openFile(key)
	if isAbsent(err) {
		if err = d.checkMark(); err == nil {
			err = ErrNotFound
		}
	}
	return f, size, err
}

func (d *dirStore) Stat(ctx context.Context, key string) (_ Object, err error) {
	defer describe(&err, d, OpStat, key)
	if err := CheckKey(key); err != nil {
		return Object{}, err
	}
	return dirCall(ctx, d, func() (Object, error) {
		f, size, err := d.openObject(key)
		if err != nil {
			return Object{}, err
		}
		return Object{Key: key, Size: size}, f.Close()
	})
}

func (d *dirStore) Get(ctx context.Context, key string, offset, length int64) (_ io.ReadCloser, err error) {
	defer describe(&err, d, OpGet, key)
	if err := checkRange(key, offset, length); err != nil {
		return nil, err
	}
	return dirCall(ctx, d, func() (io.ReadCloser, error) {
		f, size, err := d.openObject(key)
		if err != nil {
			return nil, err
		}
		end, err := rangeEnd(size, offset, length)
		if err != nil {
			_ = f.Close()
			return nil, err
		}
		return &dirBody{ctx: ctx, store: d, key: key, file: f, offset: offset, end: end}, nil
	})
}

// dirBody reads through a buffer of its own, since a read that was given up may yet fill it.
type dirBody struct {
	ctx         context.Context
	store       *dirStore
	key         string
	file        vfs.File
	offset, end int64
	buf, unread []byte
	err         error
}

func (b *dirBody) Read(p []byte) (int, error) {
	if len(b.unread) == 0 && b.err == nil {
		if b.offset == b.end {
			return 0, io.EOF
		}
		b.err = b.fill()
	}
	n := copy(p, b.unread)
	b.unread = b.unread[n:]
	return n, b.err
}

func (b *dirBody) fill() (err error) {
	defer describe(&err, b.store, OpGet, b.key)
	n := min(b.end-b.offset, dirChunk)
	if b.buf == nil {
		b.buf = make([]byte, n)
	}
	buf, offset := b.buf[:n], b.offset
	err = b.store.do(b.ctx, func() error {
		got, err := b.file.ReadAt(buf, offset)
		if got == len(buf) {
			return nil
		} else if errors.Is(err, io.EOF) {
			return ErrShort
		}
		return err
	})
	if err == nil {
		b.unread, b.offset = buf, offset+n
	}
	return err
}

func (b *dirBody) Close() error { return b.store.do(context.WithoutCancel(b.ctx), b.file.Close) }

func (d *dirStore) Delete(ctx context.Context, key string) (err error) {
	defer describe(&err, d, OpDelete, key)
	if err := CheckKey(key); err != nil {
		return err
	}
	return d.do(ctx, func() error { return d.remove(key) })
}

// remove durably removes a file, and then the directories that it leaves empty.
func (d *dirStore) remove(name string) error {
	err := d.fs.Remove(d.path(name))
	if isAbsent(err) || errors.Is(err, syscall.ENOTEMPTY) {
		err = d.checkMark()
	}
	if err != nil {
		return err
	}
	// An absent name is synced too: an earlier try may have failed at this step.
	dir := path.Dir(name)
	for err = d.fs.SyncDir(d.path(dir)); isAbsent(err) && dir != "."; err = d.fs.SyncDir(d.path(dir)) {
		dir = path.Dir(dir)
	}
	if _, native := d.fs.(vfs.OS); native {
		for dir != "." && syscall.Rmdir(d.path(dir)) == nil {
			dir = path.Dir(dir)
		}
	}
	return err
}
