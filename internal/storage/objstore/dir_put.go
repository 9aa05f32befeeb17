package objstore

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"strconv"
	"strings"
	"time"

	"geminga/internal/base/sleep"
	"geminga/internal/base/vfs"
)

// dirSyncBytes bounds the unsynced bytes of an upload, so that no sync takes long,
// or holds up a journal on the same disk.
const dirSyncBytes = 16 << 20

// An upload is the file .NAME.ID beside its object. ID is SECONDS-RANDOM.
func uploadFile(u Upload) string {
	dir, name := path.Split(u.Key)
	return dir + "." + name + "." + u.ID
}

func parseUploadFile(dir, name string) (Upload, bool) {
	dot := strings.LastIndexByte(name, '.')
	if dot < 2 || name[0] != '.' {
		return Upload{}, false
	}
	u := Upload{Key: dir + name[1:dot], ID: name[dot+1:]}
	digits, random, _ := strings.Cut(u.ID, "-")
	seconds, err := strconv.ParseInt(digits, 10, 64)
	u.Started = time.Unix(seconds, 0)
	return u, err == nil && len(random) == uploadRandom && !strings.Contains(name, "/") && CheckKey(u.Key) == nil
}

const uploadRandom = 16

func (d *dirStore) Put(ctx context.Context, key string, opts PutOptions, write func(io.Writer) error) (err error) {
	defer describe(&err, d, OpPut, key)
	if err := CheckKey(key); err != nil {
		return err
	}
	temp := uploadFile(Upload{Key: key, ID: fmt.Sprintf("%d-%s", time.Now().Unix(), rand.Text()[:uploadRandom])})
	// The creation is waited for even if ctx ends, or its file would be left.
	lasting := context.WithoutCancel(ctx)
	file, err := dirCall(lasting, d, func() (vfs.File, error) { return d.create(temp) })
	if err != nil {
		return err
	}
	w := &dirWriter{ctx: ctx, store: d, file: file}
	if err = write(w); err == nil {
		err = w.flush(true)
	}
	if closeErr := d.do(lasting, file.Close); err == nil {
		err = closeErr
	}
	if err == nil {
		err = d.publish(ctx, temp, key, opts.CreateOnly)
	}
	if err != nil {
		_ = d.do(lasting, func() error { return d.remove(temp) }) // Uploads lists it otherwise.
	}
	return err
}

func (d *dirStore) create(name string) (f vfs.File, err error) {
	// A deletion may remove an empty directory between the two steps.
	for range 10 {
		if err = d.checkMark(); err != nil {
			return nil, err
		}
		if err = d.fs.MkdirAll(d.path(path.Dir(name))); err == nil {
			f, err = d.fs.Open(d.path(name), vfs.Write|vfs.Create)
		}
		if !errors.Is(err, fs.ErrNotExist) {
			break
		}
	}
	return f, err
}

// publish gives a synced upload its object's name.
func (d *dirStore) publish(ctx context.Context, temp, key string, createOnly bool) error {
	rename := d.rename
	if createOnly {
		rename = d.renameIfAbsent
	}
	for deadline := time.Now().Add(d.patience); ; {
		err := d.do(ctx, func() error {
			if err := rename(temp, key); err != nil {
				return err
			}
			// Another Put may have made the directories, and not yet have synced them.
			for dir := path.Dir(key); ; dir = path.Dir(dir) {
				if err := d.fs.SyncDir(d.path(dir)); err != nil || dir == "." {
					return err
				}
			}
		})
		if !errors.Is(err, vfs.ErrLocked) || time.Now().After(deadline) {
			return err
		}
		if !sleep.For(ctx, 5*time.Millisecond) {
			return ctx.Err()
		}
	}
}

func (d *dirStore) rename(temp, key string) error { return d.fs.Rename(d.path(temp), d.path(key)) }

// renameIfAbsent prefers a hard link, which is atomic across the clients of NFS too.
// Where there are none, it locks the directory.
func (d *dirStore) renameIfAbsent(temp, key string) error {
	if _, native := d.fs.(vfs.OS); native {
		switch err := os.Link(d.path(temp), d.path(key)); {
		case err == nil:
			_ = d.fs.Remove(d.path(temp)) // Uploads lists it otherwise.
			return nil
		case errors.Is(err, fs.ErrExist):
			return ErrExists
		}
	}
	lock, err := d.fs.Lock(d.path(path.Dir(key)))
	if err != nil {
		return err
	}
	defer func() { _ = lock.Close() }()
	f, _, err := d.openFile(key)
	if err == nil {
		_ = f.Close()
		return ErrExists
	} else if !isAbsent(err) {
		return err
	}
	return d.rename(temp, key)
}

// dirWriter writes through a buffer of its own, since a write that was given up may yet read it.
type dirWriter struct {
	ctx             context.Context
	store           *dirStore
	file            vfs.File
	buf             []byte
	written, synced int64
	err             error
}

func (w *dirWriter) Write(p []byte) (n int, _ error) {
	for w.err == nil && n < len(p) {
		take := min(len(p)-n, dirChunk-len(w.buf))
		w.buf = append(w.buf, p[n:n+take]...)
		if n += take; len(w.buf) == dirChunk {
			_ = w.flush(w.written-w.synced >= dirSyncBytes)
		}
	}
	return n, w.err
}

func (w *dirWriter) flush(sync bool) error {
	if w.err != nil {
		return w.err
	}
	buf, offset := w.buf, w.written
	w.err = w.store.do(w.ctx, func() error {
		if _, err := w.file.WriteAt(buf, offset); err != nil || !sync {
			return err
		}
		return w.file.Sync()
	})
	w.buf, w.written = buf[:0], offset+int64(len(buf))
	if sync {
		w.synced = w.written
	}
	return w.err
}

func (d *dirStore) Abort(ctx context.Context, upload Upload) (err error) {
	defer describe(&err, d, OpAbort, upload.Key)
	if err := CheckKey(upload.Key); err != nil {
		return err
	}
	dir, name := path.Split(upload.Key)
	if _, ok := parseUploadFile(dir, "."+name+"."+upload.ID); !ok {
		return nil // There never was such an upload.
	}
	return d.do(ctx, func() error { return d.remove(uploadFile(upload)) })
}
