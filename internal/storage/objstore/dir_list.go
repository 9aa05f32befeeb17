package objstore

import (
	"context"
	"errors"
	"path"
	"strings"
)

// dirListing walks the directories under a prefix, in the order of keys.
type dirListing struct {
	store         *dirStore
	prefix, after string
	// wantUploads gathers uploads, in place of a page of objects.
	wantUploads bool
	objects     []Object
	uploads     []Upload
}

var errPageFull = errors.New("the page is full")

func (d *dirStore) list(ctx context.Context, l dirListing) (dirListing, error) {
	if err := checkPrefix(l.prefix); err != nil {
		return dirListing{}, err
	}
	l.store = d
	return dirCall(ctx, d, func() (dirListing, error) {
		start, _ := path.Split(l.prefix)
		if err := l.walk(start); err != nil && !errors.Is(err, errPageFull) {
			return dirListing{}, err
		}
		if len(l.objects) == 0 {
			return l, d.checkMark()
		}
		return l, nil
	})
}

// walk visits a directory, whose key is empty or ends with a slash.
func (l *dirListing) walk(dir string) error {
	names, err := l.store.fs.List(l.store.path(dir))
	if isAbsent(err) {
		return nil
	} else if err != nil {
		return err
	}
	// The keys under "a" come after "a-b", so a directory waits for its turn.
	var waiting []string
	descend := func(upTo string) error {
		for n := len(waiting) - 1; n >= 0 && waiting[n] < upTo; n-- {
			if err := l.walk(waiting[n]); err != nil {
				return err
			}
			waiting = waiting[:n]
		}
		return nil
	}
	for _, name := range names {
		if u, ok := parseUploadFile(dir, name); ok && l.wantUploads && strings.HasPrefix(u.Key, l.prefix) {
			l.uploads = append(l.uploads, u)
		}
		// Whatever is in or under key sorts before key+"0". A disk's lost+found is closed to us.
		key := dir + name
		if !strings.HasPrefix(key, l.prefix) || key+"0" <= l.after || key == "lost+found" || CheckKey(key) != nil {
			continue
		}
		if err := descend(key); err != nil {
			return err
		}
		if isFile, err := l.visit(key); err != nil {
			return err
		} else if !isFile {
			waiting = append(waiting, key+"/")
		}
	}
	return descend("\xff")
}

func (l *dirListing) visit(key string) (isFile bool, _ error) {
	f, size, err := l.store.openFile(key)
	if isAbsent(err) {
		return false, nil
	} else if err != nil {
		return false, err
	}
	_ = f.Close()
	if !l.wantUploads && key > l.after {
		if l.objects = append(l.objects, Object{Key: key, Size: size}); len(l.objects) > MaxPage {
			return true, errPageFull
		}
	}
	return true, nil
}

func (d *dirStore) List(ctx context.Context, prefix, after string) (_ []Object, more bool, err error) {
	defer describe(&err, d, OpList, prefix)
	l, err := d.list(ctx, dirListing{prefix: prefix, after: after})
	return l.objects[:min(len(l.objects), MaxPage)], len(l.objects) > MaxPage, err
}

func (d *dirStore) Uploads(ctx context.Context, prefix string) (_ []Upload, err error) {
	defer describe(&err, d, OpUploads, prefix)
	l, err := d.list(ctx, dirListing{prefix: prefix, wantUploads: true})
	return l.uploads, err
}
