package objstore

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"golang.org/x/sync/errgroup"

	"geminga/internal/base/vfs/memfs"
)

func TestMemoryKeepsTheContract(t *testing.T) {
	testContract(t, func(*testing.T) Store { return NewMemory("mem://test", 1) })
}

func TestDirectoryKeepsTheContract(t *testing.T) {
	testContract(t, func(t *testing.T) Store { return prepared(t, "file://"+t.TempDir()+"/a b", Options{}) })
}

func TestSimulatedDirectoryKeepsTheContract(t *testing.T) {
	testContract(t, func(t *testing.T) Store { return prepared(t, "file:///tier", Options{FS: memfs.New().FS()}) })
}

func opened(t *testing.T, url string, opts Options) Store {
	t.Helper()
	s, err := Open(url, opts)
	check(t, err)
	t.Cleanup(s.Close)
	return s
}

func prepared(t *testing.T, url string, opts Options) Store {
	t.Helper()
	s := opened(t, url, opts)
	check(t, s.Prepare(t.Context()))
	return s
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t *testing.T, err, want error) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Fatalf("got %v, want %v", err, want)
	}
}

func noise(n int) []byte {
	b := make([]byte, n)
	_, _ = rand.NewChaCha8([32]byte{byte(n)}).Read(b)
	return b
}

func put(t *testing.T, s Store, key string, data []byte) {
	t.Helper()
	check(t, PutBytes(t.Context(), s, key, data, PutOptions{}))
}

func getRange(ctx context.Context, s Store, key string, offset, length int64) ([]byte, error) {
	body, err := s.Get(ctx, key, offset, length)
	if err != nil {
		return nil, err
	}
	data, err := io.ReadAll(body)
	return data, errors.Join(err, body.Close())
}

func wantObject(t *testing.T, s Store, key string, want []byte) {
	t.Helper()
	got, err := getRange(t.Context(), s, key, 0, ToEnd)
	if err != nil || !bytes.Equal(got, want) {
		t.Fatalf("%s has %d bytes, %v; want the %d that were put", key, len(got), err, len(want))
	}
}

func wantKeys(t *testing.T, s Store, prefix string, want ...string) {
	t.Helper()
	var got []string
	check(t, Walk(t.Context(), s, prefix, func(o Object) error {
		got = append(got, o.Key)
		return nil
	}))
	if slices.Sort(got); !slices.Equal(got, want) {
		t.Fatalf("under %q are %d keys %.20q, want %d %.20q", prefix, len(got), got[:min(len(got), 12)], len(want), want[:min(len(want), 12)])
	}
}

func wantUploads(t *testing.T, s Store, prefix string, n int) []Upload {
	t.Helper()
	uploads, err := s.Uploads(t.Context(), prefix)
	if err != nil || len(uploads) != n {
		t.Fatalf("the uploads under %q are %v, %v; want %d", prefix, uploads, err, n)
	}
	return uploads
}

// twoParts is too large for one request.
var twoParts = noise(partBytes + 1000)

func testContract(t *testing.T, open func(*testing.T) Store) {
	for name, test := range map[string]func(*testing.T, Store){
		"ranges": contractRanges, "absence": contractAbsence, "large": contractLarge, "create only": contractCreateOnly,
		"failed put": contractFailedPut, "abort": contractAbort, "order": contractOrder, "pages": contractPages, "keys": contractKeys,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, open(t))
		})
	}
}

func contractRanges(t *testing.T, s Store) {
	put(t, s, "d/k", []byte("replaced"))
	put(t, s, "d/k", []byte("0123456789"))
	put(t, s, "empty", nil)
	wantObject(t, s, "empty", nil)
	for r, want := range map[[2]int64]string{{0, ToEnd}: "0123456789", {0, 1}: "0", {3, 4}: "3456", {7, 3}: "789", {7, ToEnd}: "789", {10, ToEnd}: "", {4, 0}: ""} {
		if got, err := getRange(t.Context(), s, "d/k", r[0], r[1]); err != nil || string(got) != want {
			t.Errorf("%v gave %q, %v; want %q", r, got, err, want)
		}
	}
	for _, r := range [][2]int64{{0, 11}, {9, 2}, {10, 1}, {11, ToEnd}, {11, 0}} {
		if _, err := getRange(t.Context(), s, "d/k", r[0], r[1]); !errors.Is(err, ErrShort) {
			t.Errorf("%v gave %v, want ErrShort", r, err)
		}
	}
	if o, err := s.Stat(t.Context(), "d/k"); err != nil || o != (Object{"d/k", 10}) {
		t.Errorf("stat gave %v, %v", o, err)
	}
	if _, err := GetBytes(t.Context(), s, "d/k", 9); err == nil {
		t.Error("GetBytes went past its limit")
	}
}

func contractAbsence(t *testing.T, s Store) {
	put(t, s, "d/gone", []byte("x"))
	put(t, s, "e/kept", []byte("x"))
	for _, key := range []string{"d/gone", "d/gone", "never/was", "e/kept/under"} {
		check(t, s.Delete(t.Context(), key))
		_, err := s.Stat(t.Context(), key)
		wantError(t, err, ErrNotFound)
		_, err = s.Get(t.Context(), key, 0, 1)
		wantError(t, err, ErrNotFound)
		if !strings.Contains(err.Error(), Name(s, key)) {
			t.Errorf("%q does not name the object", err)
		}
	}
	wantKeys(t, s, "", "e/kept")
}

func contractLarge(t *testing.T, s Store) {
	check(t, s.Put(t.Context(), "big", PutOptions{}, func(w io.Writer) error {
		for piece := range slices.Chunk(twoParts, 100_003) {
			if _, err := w.Write(piece); err != nil {
				return err
			}
		}
		_, err := s.Stat(t.Context(), "big")
		wantError(t, err, ErrNotFound)
		wantKeys(t, s, "")
		return nil
	}))
	wantObject(t, s, "big", twoParts)
	if got, err := getRange(t.Context(), s, "big", partBytes-5, 10); err != nil || !bytes.Equal(got, twoParts[partBytes-5:][:10]) {
		t.Errorf("across parts: %x, %v", got, err)
	}
	wantUploads(t, s, "", 0)
}

func contractCreateOnly(t *testing.T, s Store) {
	var winners, winner atomic.Int32
	var racers errgroup.Group
	for i := range 4 {
		racers.Go(func() error {
			err := PutBytes(t.Context(), s, "d/once", []byte{byte(i)}, PutOptions{CreateOnly: true})
			if err == nil {
				winners.Add(1)
				winner.Store(int32(i))
			} else if !errors.Is(err, ErrExists) {
				return err
			}
			return nil
		})
	}
	if err := racers.Wait(); err != nil || winners.Load() != 1 {
		t.Fatalf("%d created it, and %v", winners.Load(), err)
	}
	wantError(t, PutBytes(t.Context(), s, "d/once", twoParts, PutOptions{CreateOnly: true}), ErrExists)
	wantObject(t, s, "d/once", []byte{byte(winner.Load())})
	wantUploads(t, s, "", 0)
}

func contractFailedPut(t *testing.T, s Store) {
	put(t, s, "k", []byte("old"))
	errSource := errors.New("the source broke")
	for _, data := range [][]byte{[]byte("new"), twoParts} {
		for _, want := range []error{errSource, context.Canceled} {
			ctx, cancel := context.WithCancel(t.Context())
			err := s.Put(ctx, "k", PutOptions{}, func(w io.Writer) error {
				_, err := w.Write(data)
				check(t, err)
				if errors.Is(want, errSource) {
					return errSource
				}
				cancel()
				return nil
			})
			cancel()
			wantError(t, err, want)
			wantObject(t, s, "k", []byte("old"))
			wantUploads(t, s, "", 0)
		}
	}
}

func contractAbort(t *testing.T, s Store) {
	err := s.Put(t.Context(), "d/a b", PutOptions{}, func(w io.Writer) error {
		_, err := w.Write(twoParts)
		check(t, err)
		wantUploads(t, s, "e", 0)
		wantUploads(t, s, "d/", 1)
		check(t, Purge(t.Context(), s, "d/a"))
		upload := wantUploads(t, s, "", 1)[0]
		check(t, Purge(t.Context(), s, "d/a b"))
		wantUploads(t, s, "", 0)
		check(t, s.Abort(t.Context(), upload))
		return nil
	})
	wantError(t, err, ErrUnavailable)
	wantKeys(t, s, "")
}

func contractOrder(t *testing.T, s Store) {
	keys := []string{"a-b/c", "a.b", "a/b", "a/c/d", "a0", "b %+?#é&"}
	for _, key := range keys {
		put(t, s, key, []byte(key))
		wantObject(t, s, key, []byte(key))
	}
	wantKeys(t, s, "", keys...)
	wantKeys(t, s, "a", keys[:5]...)
	wantKeys(t, s, "a/", keys[2:4]...)
	wantKeys(t, s, "a/c", keys[3])
	wantKeys(t, s, "x/y")
	all, _, err := s.List(t.Context(), "", "")
	check(t, err)
	for i, after := range all {
		page, more, err := s.List(t.Context(), "", after.Key)
		if err != nil || more || !slices.Equal(page, all[i+1:]) || after.Size != int64(len(after.Key)) {
			t.Errorf("after %v come %v, %t, %v", after, page, more, err)
		}
	}
}

func contractPages(t *testing.T, s Store) {
	var keys []string
	var puts errgroup.Group
	puts.SetLimit(16)
	for i := range MaxPage + 10 {
		key := fmt.Sprintf("p/%d/%04d", i/400, i)
		keys = append(keys, key)
		puts.Go(func() error { return PutBytes(t.Context(), s, key, nil, PutOptions{}) })
	}
	check(t, puts.Wait())
	if page, more, err := s.List(t.Context(), "p/", ""); err != nil || !more || len(page) != MaxPage {
		t.Errorf("the first page has %d, %t, %v", len(page), more, err)
	}
	wantKeys(t, s, "p/", keys...)
}

func contractKeys(t *testing.T, s Store) {
	for _, key := range []string{"", "/a", "a/", "a//b", "..", "../a", "a/../../b", dirMark, "a\\b", "a\x00", "\xff", strings.Repeat("n", 201)} {
		wantError(t, PutBytes(t.Context(), s, key, nil, PutOptions{}), ErrBadKey)
		wantError(t, s.Delete(t.Context(), key), ErrBadKey)
		_, err := s.Get(t.Context(), key, 0, ToEnd)
		wantError(t, err, ErrBadKey)
	}
	_, _, err := s.List(t.Context(), "../", "")
	wantError(t, err, ErrBadKey)
}
