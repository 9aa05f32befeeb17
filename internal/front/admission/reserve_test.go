package admission

import (
	"testing"
	"testing/synctest"
)

// shareHolding returns a connection's share, of which n bytes are taken.
func shareHolding(n int64) *Credit {
	own := NewCredit(1 << 20)
	own.TryTake(n)
	return own
}

func TestOnlyLightConnectionsPassAFullBuffer(t *testing.T) {
	limits := New(16 << 20)
	if limits.TryStore(shareHolding(100), 100) != limits.Storing {
		t.Fatal("the reserve is used while there is other room")
	}
	limits.Storing.TryTake(limits.Storing.Size() - 100)
	for _, c := range []struct {
		held, n int64
		passes  bool
	}{{0, 100, true}, {0, LightBytes, true}, {100, 100, true}, {0, LightBytes + 1, false}, {LightBytes, 100, false}} {
		from := limits.TryStore(shareHolding(c.held+c.n), c.n)
		if (from != nil) != c.passes {
			t.Errorf("a connection that holds %d and asks for %d passes: %t", c.held, c.n, from != nil)
		}
		if from != nil {
			from.Release(c.n)
		}
	}
	if got := limits.BufferedBytes(); got != limits.Storing.Size() {
		t.Errorf("%d bytes are taken, want %d", got, limits.Storing.Size())
	}
}

func TestLightConnectionsNeitherOverfillTheBufferNorStarveALargeSend(t *testing.T) {
	const light = 4 << 10
	for _, size := range []int64{1, light, 1 << 20} {
		synctest.Test(t, func(t *testing.T) {
			limits := New(size)
			limits.Storing.TryTake(1)
			passed := make(chan error, 1)
			go func() { passed <- limits.Storing.Take(t.Context(), size) }()
			synctest.Wait()
			count := int64(0)
			for limits.TryStore(shareHolding(light), light) != nil {
				count++
			}
			if want := size / reserveShare / light; count != want {
				t.Errorf("%d light sends pass in a buffer of %d bytes, want %d", count, size, want)
			}
			limits.Storing.Release(1)
			if err := <-passed; err != nil || limits.BufferedBytes() > size || limits.BufferSize() != size {
				t.Errorf("got %v, with %d of %d bytes taken", err, limits.BufferedBytes(), size)
			}
		})
	}
}
