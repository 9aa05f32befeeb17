package main

import (
	"errors"
	"testing"
	"testing/synctest"
	"time"
)

func TestTallyTellsEachMishapApart(t *testing.T) {
	for name, c := range map[string]struct {
		log, delivered []int
		want           tally
	}{
		"none":                      {[]int{0, 1, 2}, []int{0, 1, 2}, tally{}},
		"a failed send was stored":  {[]int{0, 1, 2, 3}, []int{0, 1, 2}, tally{}},
		"a redelivery":              {[]int{0, 1, 2}, []int{0, 1, 0, 1, 2}, tally{}},
		"missing from the log":      {[]int{0, 1}, []int{0, 1, 2}, tally{Lost: 1}},
		"skipped by the consumer":   {[]int{0, 1, 2}, []int{0, 2}, tally{Lost: 1}},
		"a resend is not reordered": {[]int{0, 1, 0, 1, 2}, []int{0, 1, 2}, tally{Doubled: 2}},
		"overtaken":                 {[]int{2, 0, 1}, []int{2, 0, 1}, tally{Reordered: 2}},
	} {
		var d diary
		for _, err := range []error{nil, nil, nil, errors.New("timed out")} {
			d.answered(d.next(), err)
		}
		for _, number := range c.delivered {
			d.delivered(number)
		}
		var got tally
		d.addTo(&got, c.log)
		if c.want.Sent, c.want.Failed = 4, 1; got != c.want {
			t.Errorf("%s: got %+v, want %+v", name, got, c.want)
		}
	}
}

func TestGapThatOverlapsAStretchCountsInFull(t *testing.T) {
	at := func(second int) time.Time { return time.Unix(int64(second), 0) }
	a := arrivals{times: []time.Time{at(10), at(11), at(20), at(22), at(25)}}
	for _, c := range []struct{ from, to, want int }{
		{10, 11, 1}, {10, 12, 9}, {14, 15, 9}, {19, 25, 9}, {21, 23, 3}, {5, 11, 5}, {23, 40, 15}, {30, 40, 15},
	} {
		if got := a.longestGap(stretch{at(c.from), at(c.to)}); got != time.Duration(c.want)*time.Second {
			t.Errorf("from %d s to %d s: got %v, want %d s", c.from, c.to, got, c.want)
		}
	}
}

func TestPauseBelongsToItsOwnEventAndPartition(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		tr := &traffic{diaries: []*diary{{}, {}, {}}}
		stalls := make(chan time.Duration, 1)
		for i, d := range tr.diaries {
			go func() {
				for sleep(t.Context(), 10*time.Millisecond) == nil {
					number := d.next()
					if i == 0 && len(stalls) > 0 {
						time.Sleep(<-stalls)
					}
					d.answered(number, nil)
					d.delivered(number)
				}
			}()
		}
		stretches, err := (&brokersSuite{site: site{rig: &rig{options: &options{window: 1005 * time.Millisecond}}}}).watch(t.Context(), tr, []event{
			func() error { return nil },
			func() error { stalls <- 3 * time.Second; return nil },
		})
		if err != nil {
			t.Fatal(err)
		}
		for i, want := range []pauses{{P50: 10, P99: 10, Longest: 10}, {P50: 10, P99: 3010, Longest: 3010}} {
			if got, _ := pausesOf(tr.diaries, stretches[i:i+1]); got != want {
				t.Errorf("event %d: got %+v, want %+v", i, got, want)
			}
		}
	})
}
