package bundle

import (
	"errors"
	"fmt"
	"math"
	"testing"

	"pgregory.net/rapid"

	"geminga/internal/base/name"
)

func TestHashMatchesPulsar(t *testing.T) {
	topic := name.Topic{Domain: name.Persistent, Namespace: name.Default(), Local: "my-topic"}
	if plain, partition := Hash(topic), Hash(topic.Partition(0)); plain != 0x2bad45f7 || partition != 0x3d4b4235 {
		t.Errorf("got %#x and %#x", plain, partition)
	}
}

func TestEvenRingMatchesPulsar(t *testing.T) {
	for n, want := range map[int]string{
		1: "[0x00000000_0xffffffff]",
		2: "[0x00000000_0x80000000 0x80000000_0xffffffff]",
		3: "[0x00000000_0x55555555 0x55555555_0xaaaaaaaa 0xaaaaaaaa_0xffffffff]",
	} {
		if ring, err := Even(n); err != nil || fmt.Sprint(ring.Ranges()) != want {
			t.Errorf("Even(%d) = %v, %v", n, ring.Ranges(), err)
		}
	}
}

func TestBadRingsAndRangesAreRefused(t *testing.T) {
	for _, n := range []int{-1, 0, MaxBundles + 1, math.MaxInt} {
		if _, err := Even(n); !errors.Is(err, ErrInvalid) {
			t.Errorf("Even(%d): %v", n, err)
		}
	}
	tooMany := []uint32{math.MaxUint32}
	for i := range uint32(MaxBundles + 1) {
		tooMany = append(tooMany, i)
	}
	for _, boundaries := range [][]uint32{nil, {0}, {0, 5}, {5, math.MaxUint32}, tooMany} {
		if _, err := FromBoundaries(boundaries); !errors.Is(err, ErrInvalid) {
			t.Errorf("%d boundaries: %v", len(boundaries), err)
		}
	}
	for _, s := range []string{"", "0x0", "0x2_0x1", "0x1_0x1", "0_1", "0x0_0x100000000", "0x0_0x1_0x2", "0x-1_0x1"} {
		if _, err := ParseRange(s); !errors.Is(err, ErrInvalid) {
			t.Errorf("ParseRange(%q): %v", s, err)
		}
	}
}

func TestEveryHashLiesInTheOneRangeFound(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		cuts := append(rapid.SliceOf(rapid.Uint32()).Draw(t, "cuts"), math.MaxUint32, 0)
		ring, err := FromBoundaries(cuts)
		if err != nil {
			t.Fatal(err)
		}
		hash := rapid.SampledFrom(cuts).Draw(t, "cut") + uint32(rapid.IntRange(-1, 1).Draw(t, "offset"))
		found := ring.Find(hash)
		if !found.Contains(hash) {
			t.Fatalf("%v does not contain %#x", found, hash)
		}
		for _, r := range ring.Ranges() {
			if r != found && r.Contains(hash) {
				t.Fatalf("%#x is in both %v and %v", hash, found, r)
			}
		}
		if parsed, err := ParseRange(found.String()); err != nil || parsed != found {
			t.Fatalf("%v came back as %v, %v", found, parsed, err)
		}
	})
}
