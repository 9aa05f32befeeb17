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
