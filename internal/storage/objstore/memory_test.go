package objstore

import (
	"bytes"
	"errors"
	"slices"
	"testing"
	"testing/synctest"
	"time"
)

func TestMemoryFaultsOfAPut(t *testing.T) {
	for _, c := range []struct {
		fault      Fault
		err        error
		takes      time.Duration
		now, later bool
		unfinished int
	}{
		{fault: Fail, err: ErrUnavailable, unfinished: 1},
		{fault: Throttle, err: ErrThrottled},
		{fault: Hang, err: ErrUnavailable, takes: DefaultPatience, unfinished: 1},
		{fault: LoseReply, err: ErrUnavailable, now: true, later: true},
		{fault: LandLate, err: ErrUnavailable, later: true},
		{fault: Garble, now: true, later: true},
		{fault: Vanish},
	} {
		synctest.Test(t, func(t *testing.T) {
			m, start := NewMemory("mem://test", 1), time.Now()
			m.InjectByChance(1, c.fault)
			err := PutBytes(t.Context(), m, "k", []byte("data"), PutOptions{})
			took, now := time.Since(start), len(m.Keys()) == 1
			time.Sleep(LateBy)
			if later := len(m.Keys()) == 1; !errors.Is(err, c.err) || took != c.takes || now != c.now || later != c.later || m.Unfinished() != c.unfinished {
				t.Errorf("got %v after %v, stored %t then %t, %d unfinished; want %+v", err, took, now, later, m.Unfinished(), c)
			}
			m.Inject(nil)
			if got, err := GetBytes(t.Context(), m, "k", 4); err == nil && bytes.Equal(got, []byte("data")) == (c.fault == Garble) {
				t.Errorf("fault %d stored %q", c.fault, got)
			}
		})
	}
}

func TestMemoryChancesFollowTheSeed(t *testing.T) {
	run := func(seed uint64) (failed []bool) {
		m := NewMemory("mem://test", seed)
		m.InjectByChance(0.5, Fail, Throttle)
		for range 64 {
			failed = append(failed, m.Delete(t.Context(), "k") != nil)
		}
		return failed
	}
	if !slices.Equal(run(1), run(1)) || slices.Equal(run(1), run(2)) {
		t.Error("the faults do not depend on the seed alone")
	}
}
