package admission

import (
	"context"
	"testing"
	"testing/synctest"
)

// watchedContext calls look whenever a callee gets ready to wait on it.
type watchedContext struct {
	context.Context
	look func()
}

func (c watchedContext) Done() <-chan struct{} {
	c.look()
	return c.Context.Done()
}

func TestFreeCreditIsNeverWanted(t *testing.T) {
	credit := NewCredit(10)
	ctx := watchedContext{t.Context(), func() {
		if credit.Wanted() {
			t.Error("free credit is wanted, which would cut off a slow client")
		}
	}}
	if err := credit.Take(ctx, 10); err != nil || credit.Taken() != 10 {
		t.Fatalf("got %v, and %d bytes", err, credit.Taken())
	}
}

func TestCreditIsWantedOnlyDuringAWait(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		credit := NewCredit(10)
		credit.TryTake(10)
		go func() {
			if err := credit.Take(t.Context(), 1); err != nil {
				t.Error(err)
			}
		}()
		if synctest.Wait(); !credit.Wanted() {
			t.Error("a wait does not show")
		}
		credit.Release(10)
		if synctest.Wait(); credit.Wanted() || credit.Taken() != 1 {
			t.Errorf("afterwards, wanted is %t and %d bytes are taken", credit.Wanted(), credit.Taken())
		}
	})
}

func TestAnEndedContextTakesNoCredit(t *testing.T) {
	credit := NewCredit(10)
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if err := credit.Take(ctx, 1); err == nil || credit.Taken() != 0 {
		t.Fatalf("got %v, and %d bytes", err, credit.Taken())
	}
}
