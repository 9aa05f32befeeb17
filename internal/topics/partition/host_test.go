package partition

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
)

func TestWorkEndsWithTheHostAndNotWithOtherWork(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h, cause := NewHost(nil, nil, nil, nil), errors.New("stopped")
		outcomes := make(chan error, 2)
		on := func(event func()) {
			h.Loop.Run(event)
			synctest.Wait()
		}
		brief := func() { h.Go(context.Cause, func(err error) { outcomes <- err }) }
		endless := func() {
			h.Go(func(ctx context.Context) error {
				<-ctx.Done()
				return context.Cause(ctx)
			}, func(err error) { outcomes <- err })
		}
		expect := func(want error) {
			t.Helper()
			if got := <-outcomes; !errors.Is(got, want) || len(outcomes) > 0 || !errors.Is(h.Err(), want) {
				t.Fatalf("work ended with %v, and the host has %v; want %v", got, h.Err(), want)
			}
		}
		on(brief)
		if expect(nil); h.ctx != nil {
			t.Error("an idle host keeps a context")
		}
		on(endless)
		on(brief)
		expect(nil)
		on(func() { h.Stop(cause) })
		expect(cause)
		on(func() { h.Stop(errors.New("later")) })
		on(endless)
		expect(cause)
		h.Wait()
	})
}
