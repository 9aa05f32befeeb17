package meta_test

import (
	"context"
	"fmt"
	"testing"
	"testing/synctest"

	"geminga/internal/base/meta"
	"geminga/internal/base/meta/memstore"
)

// overlong is a store whose listings all take longer than its timeout.
type overlong struct{ meta.Backend }

func (overlong) List(context.Context, string) ([]meta.KV, meta.Revision, error) {
	return nil, 0, fmt.Errorf("%w: %w", meta.ErrUnavailable, context.DeadlineExceeded)
}

func TestAPrefixTooLargeForOneCallStillLoads(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := memstore.New()
		write(t, s, put("a/1", "x"), put("a/2", "y"), put("b/1", ""))
		c := newCache(t, overlong{s})
		check(t, c.Barrier(t.Context()))
		write(t, s, put("a/3", "z"), meta.Delete("a/1"))
		check(t, c.Barrier(t.Context()))
		wantContent(t, c, "a/2=y a/3=z")
	})
}

func TestAViewNeedsNoCache(t *testing.T) {
	v := meta.ViewOf([]meta.KV{{Key: "a/2", Revision: 2}, {Key: "a/1", Revision: 1}}, func(kv meta.KV) (string, error) { return kv.Key, nil })
	records, err := v.List("a/")
	if check(t, err); len(records) != 2 || records[0].Value != "a/1" {
		t.Errorf("it lists %v", records)
	}
}
