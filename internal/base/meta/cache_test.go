package meta_test

import (
	"context"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"geminga/internal/base/meta"
	"geminga/internal/base/meta/memstore"
)

func newCache(t *testing.T, s meta.Backend) *meta.Cache[string] {
	c := meta.NewCache(s, "a/", func(kv meta.KV) (string, error) {
		if string(kv.Value) == "garbage" {
			return "", meta.ErrBadRecord
		}
		return string(kv.Value), nil
	}, nil)
	t.Cleanup(c.Close)
	return c
}

func content(c *meta.Cache[string]) (string, error) {
	var words []string
	err := c.Read(func(v *meta.View[string]) error {
		records, err := v.List("a/")
		for _, r := range records {
			words = append(words, r.Key+"="+r.Value)
		}
		return err
	})
	return strings.Join(words, " "), err
}

func wantContent(t *testing.T, c *meta.Cache[string], want string) {
	t.Helper()
	if got, err := content(c); err != nil || got != want {
		t.Fatalf("the cache has %q, %v; want %q", got, err, want)
	}
}

func testBarrierShowsEveryEarlierWrite(t *testing.T, s meta.Backend) {
	write(t, s, put("a/gone", ""))
	c := newCache(t, s)
	for i := range 20 {
		write(t, s, put("a/n", strconv.Itoa(i)), meta.Delete("a/gone"))
		if i%2 == 0 {
			write(t, s, put("elsewhere", ""))
		}
		check(t, c.Barrier(t.Context()))
		wantContent(t, c, "a/n="+strconv.Itoa(i))
	}
}

func testNewerWatchDoesNotBlockABarrier(t *testing.T, s meta.Backend) {
	older := newCache(t, s)
	check(t, older.Barrier(t.Context()))
	write(t, s, put("elsewhere", ""))
	check(t, newCache(t, s).Barrier(t.Context()))
	check(t, older.Barrier(t.Context()))
}

func TestLoadingIsNotAbsence(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := memstore.New()
		write(t, s, put("a/1", "x"))
		s.SetFault(func(c memstore.Call) memstore.Fault { return memstore.Fault{Drop: c.Kind == memstore.List} })
		c := newCache(t, s)
		wantErr(t, c.Barrier(t.Context()), meta.ErrUnavailable)
		_, err := content(c)
		wantErr(t, err, meta.ErrNotLoaded)

		s.SetFault(nil)
		check(t, c.Barrier(t.Context()))
		wantContent(t, c, "a/1=x")
	})
}

func TestOutageKeepsHitsAndFailsBarriers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := memstore.New()
		write(t, s, put("a/1", "x"))
		c := newCache(t, s)
		check(t, c.Barrier(t.Context()))
		s.SetDown(true)
		time.Sleep(time.Hour)
		wantErr(t, c.Barrier(t.Context()), meta.ErrUnavailable)
		wantContent(t, c, "a/1=x")
	})
}

func TestCacheRecoversFromACompactedWatch(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := memstore.New()
		write(t, s, put("a/1", "x"))
		c := newCache(t, s)
		check(t, c.Barrier(t.Context()))
		changed := c.Changed()

		s.HoldWatches(true)
		write(t, s, meta.Delete("a/1"), put("a/2", "y"))
		s.Compact()
		s.HoldWatches(false)
		<-changed
		wantContent(t, c, "a/2=y")
	})
}

func TestStalledWatchFailsOneBarrierAndIsReplaced(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := memstore.New()
		c := newCache(t, s)
		check(t, c.Barrier(t.Context()))
		s.HoldWatches(true)
		write(t, s, put("a/1", "x"))
		wantErr(t, c.Barrier(t.Context()), meta.ErrUnavailable)
		check(t, c.Barrier(t.Context()))
		wantContent(t, c, "a/1=x")
	})
}

// restorable is a store whose content and revisions can be replaced.
type restorable struct {
	meta.Backend
	current atomic.Pointer[memstore.Store]
}

func (r *restorable) List(ctx context.Context, prefix string) ([]meta.KV, meta.Revision, error) {
	return r.current.Load().List(ctx, prefix)
}

func (r *restorable) Revision(ctx context.Context) (meta.Revision, error) {
	return r.current.Load().Revision(ctx)
}

func (r *restorable) Watch(ctx context.Context, prefix string, after meta.Revision) (meta.Watch, error) {
	return r.current.Load().Watch(ctx, prefix, after)
}

func TestBarrierNoticesRevisionsStartingAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		original, restored := memstore.New(), memstore.New()
		write(t, original, put("a/1", "x"))
		write(t, original, put("a/1", "y"))
		write(t, restored, put("a/2", "z"))
		var s restorable
		s.current.Store(original)
		c := newCache(t, &s)
		check(t, c.Barrier(t.Context()))
		s.current.Store(restored)
		check(t, c.Barrier(t.Context()))
		wantContent(t, c, "a/2=z")
	})
}

func TestUnreadableRecordFailsOnlyItsReaders(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := memstore.New()
		write(t, s, put("a/bad", "garbage"), put("a/good", "x"))
		c := newCache(t, s)
		check(t, c.Barrier(t.Context()))
		_, err := content(c)
		wantErr(t, err, meta.ErrBadRecord)
		for key, want := range map[string]error{"a/bad": meta.ErrBadRecord, "a/good": nil, "a/absent": nil} {
			wantErr(t, c.Read(func(v *meta.View[string]) error {
				_, err := v.Get(key)
				return err
			}), want)
		}
	})
}
