package tier

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"flag"
	"fmt"
	"hash/crc32"
	"io"
	"os"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	"pgregory.net/rapid"

	"geminga/internal/base/fuzztest"
	"geminga/internal/storage/objstore"
)

var update = flag.Bool("update", false, "rewrite the golden object")

var testHeader = Header{Cluster: [16]byte{1, 2, 3}, Ledger: 7, First: 100}

// A run is the payload of each entry from the header's first, with nil for a lost one.
type run [][]byte

var sample = run{nil, []byte("one"), {}, nil, nil, []byte("four, which fills a block"), nil, []byte("seven"), []byte("eight"), nil}

const sampleTarget = 12

type fataler interface {
	Helper()
	Fatalf(string, ...any)
}

func check(t fataler, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("%v", err)
	}
}

func encode(t fataler, h Header, target int, r run) ([]byte, Summary) {
	var out bytes.Buffer
	w := NewWriter(&out, h)
	w.target = target
	for i, payload := range r {
		if id := h.First + int64(i); payload == nil {
			check(t, w.Skip(id))
		} else {
			check(t, w.Add(id, payload))
		}
	}
	s, err := w.Finish()
	check(t, err)
	return out.Bytes(), s
}

// extend adds what a read gave, and fails unless that is what comes next.
func (r *run) extend(first int64, err error, entries ...Entry) error {
	var gap *GapError
	if errors.As(err, &gap) && gap.First == first+int64(len(*r)) && gap.Through >= gap.First && gap.Through-gap.First < 1000 {
		*r = append(*r, make(run, gap.Through-gap.First+1)...)
		return nil
	} else if err != nil {
		return err
	}
	for _, e := range entries {
		if e.ID != first+int64(len(*r)) {
			panic(fmt.Sprintf("entry %d came after %d from %d", e.ID, len(*r), first))
		}
		*r = append(*r, append([]byte{}, e.Payload...))
	}
	return nil
}

func (r run) equal(other run) bool {
	return slices.EqualFunc(r, other, func(a, b []byte) bool { return (a == nil) == (b == nil) && bytes.Equal(a, b) })
}

func (r run) startsWith(start run) bool { return len(start) <= len(r) && r[:len(start)].equal(start) }

func decode(in io.Reader) (r run, _ Summary, _ error) {
	d, err := NewDecoder(in)
	for err == nil {
		e, nextErr := d.Next()
		if err = r.extend(d.Header().First, nextErr, e); errors.Is(err, io.EOF) {
			return r, d.Summary(), nil
		}
	}
	return r, Summary{}, err
}

func stored(t fataler, data []byte) *objstore.Memory {
	store := objstore.NewMemory("mem://tier", 1)
	check(t, objstore.PutBytes(context.Background(), store, "k", data, objstore.PutOptions{}))
	return store
}

func readRanges(t fataler, data []byte, s Summary, maxBytes int) (r run, err error) {
	cache := NewCache(4 * itemOverhead)
	defer cache.Close()
	reader := cache.Reader(stored(t, data), s.At("k"))
	for err == nil && s.First+int64(len(r)) <= s.Last {
		entries, readErr := reader.Read(context.Background(), s.First+int64(len(r)), s.Last, maxBytes)
		err = r.extend(s.First, readErr, entries...)
	}
	return r, err
}

func TestWhatIsWrittenIsRead(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		payloads := rapid.OneOf(rapid.Just[[]byte](nil), rapid.Map(rapid.StringN(0, 40, -1), func(s string) []byte { return append([]byte{}, s...) }))
		want := run(rapid.SliceOfN(payloads, 0, 30).Draw(t, "run"))
		want = slices.Repeat(want, rapid.SampledFrom([]int{1, 1, 20}).Draw(t, "repeats"))
		data, s := encode(t, testHeader, rapid.SampledFrom([]int{1, 100, blockTarget}).Draw(t, "target"), want)
		if s.Size != int64(len(data)) || s.Last != s.First+int64(len(want))-1 || s.Bytes != int64(len(slices.Concat(want...))) {
			t.Fatalf("the summary is %+v", s)
		}
		if got, summary, err := decode(iotest.DataErrReader(iotest.HalfReader(bytes.NewReader(data)))); err != nil || summary != s || !got.equal(want) {
			t.Fatalf("decoded %q, %+v, %v", got, summary, err)
		}
		if summary, err := VerifyStored(t.Context(), stored(t, data), s.At("k")); err != nil || summary != s {
			t.Fatalf("verified %+v, %v", summary, err)
		}
		if got, err := readRanges(t, data, s, rapid.IntRange(0, 200).Draw(t, "maxBytes")); err != nil || !got.equal(want) {
			t.Fatalf("read %q, %v", got, err)
		}
	})
}

func TestTheFormatIsStable(t *testing.T) {
	const golden = "testdata/v1.object"
	data, _ := encode(t, testHeader, sampleTarget, sample)
	if *update {
		check(t, os.WriteFile(golden, data, 0o644))
	}
	want, err := os.ReadFile(golden)
	check(t, err)
	if got, _, err := decode(bytes.NewReader(want)); err != nil || !got.equal(sample) || !bytes.Equal(data, want) {
		t.Errorf("the golden object gives %q, %v; and we write %x", got, err, data)
	}
}

// wantFound fails unless a stream finds some damage, and no read gives a wrong entry.
func wantFound(t *testing.T, what string, data []byte, s Summary, want run) {
	t.Helper()
	if _, err := VerifyStored(t.Context(), stored(t, data), s.At("k")); !errors.Is(err, ErrDamaged) || !strings.Contains(err.Error(), "mem://tier/k") {
		t.Errorf("%s: verifying gave %v", what, err)
	}
	got, err := readRanges(t, data, s, 100)
	if !want.startsWith(got) || err != nil && (!errors.Is(err, ErrDamaged) || !strings.Contains(err.Error(), "mem://tier/k")) {
		t.Errorf("%s: read %q, %v", what, got, err)
	}
}

func TestEveryFlipAndCutIsFound(t *testing.T) {
	data, s := encode(t, testHeader, sampleTarget, sample)
	spoilt := map[string][]byte{"a byte more": append(bytes.Clone(data), 0)}
	for i := range data {
		flipped := bytes.Clone(data)
		flipped[i] ^= 1 << (i % 8)
		spoilt[fmt.Sprint("flip at ", i)], spoilt[fmt.Sprint("cut at ", i)] = flipped, data[:i]
	}
	for what, data := range spoilt {
		wantFound(t, what, data, s, sample)
		if got, _, err := decode(bytes.NewReader(data)); !errors.Is(err, ErrDamaged) || !sample.startsWith(got) {
			t.Errorf("%s: decoded %q, %v", what, got, err)
		}
	}
}

func TestMisplacedBytesAreFound(t *testing.T) {
	want := run{[]byte("aaaa"), []byte("bbbb")}
	data, s := encode(t, testHeader, 1, want)
	const first, second, end = headerSize, headerSize + headSize + 6, headerSize + 2*(headSize+6)
	wantFound(t, "swapped blocks", slices.Concat(data[:first], data[second:end], data[first:second], data[end:]), s, want)
	wantFound(t, "a missing block", slices.Concat(data[:first], data[second:]), s, want)
	for _, h := range []Header{testHeader, {Ledger: 7, First: 100}, {Cluster: testHeader.Cluster, Ledger: 8, First: 100}} {
		other, _ := encode(t, h, 1, run{[]byte("cccc"), []byte("dddd")})
		wantFound(t, fmt.Sprint("an object of ", h), other, s, want)
		wantFound(t, fmt.Sprint("a block of ", h), slices.Concat(data[:second], other[second:end], data[end:]), s, want)
	}
}

func TestALaterVersionIsRefusedByName(t *testing.T) {
	data, _ := encode(t, testHeader, 1, nil)
	data[7] = 2
	binary.BigEndian.PutUint32(data[40:], crc32.Checksum(data[:40], castagnoli))
	if _, err := Verify(bytes.NewReader(data)); !errors.Is(err, ErrVersion) {
		t.Error(err)
	}
}

func TestABrokenStreamIsNeitherDamageNorAnEnd(t *testing.T) {
	data, _ := encode(t, testHeader, sampleTarget, sample)
	for _, at := range []int{0, 60, len(data)} {
		_, _, err := decode(io.MultiReader(bytes.NewReader(data[:at]), iotest.ErrReader(fmt.Errorf("connection: %w", io.EOF))))
		if err == nil || errors.Is(err, ErrDamaged) {
			t.Errorf("a break at %d gave %v", at, err)
		}
	}
}

func TestAWriterRefusesASilentGap(t *testing.T) {
	w := NewWriter(io.Discard, testHeader)
	addErr := w.Add(testHeader.First+1, nil)
	if _, err := w.Finish(); addErr == nil || err == nil {
		t.Errorf("got %v, and then %v", addErr, err)
	}
}

func FuzzObject(f *testing.F) {
	data, _ := encode(f, testHeader, sampleTarget, sample)
	f.Add(data)
	f.Add(head{length: maxBody, first: testHeader.First}.append(testHeader.append(nil)))
	f.Fuzz(func(t *testing.T, data []byte) {
		var s Summary
		var err error
		fuzztest.AllocatesAtMost(t, 4*blockTarget+4*len(data), func() { s, err = Verify(bytes.NewReader(data)) })
		if len(data) >= footerSize {
			x, indexErr := parseIndex(data, s.At("k"))
			if err == nil && (indexErr != nil || x.summary != s) {
				t.Fatalf("a stream gives %+v, and the index %v", s, indexErr)
			}
		}
	})
}

// FuzzBlock gives any body a good checksum, as a hostile writer would.
func FuzzBlock(f *testing.F) {
	f.Add([]byte{0, 1, 'a', 3, 0}, int64(100))
	f.Add(binary.AppendUvarint([]byte{0, 0}, 1<<63), int64(maxID))
	f.Fuzz(func(t *testing.T, body []byte, first int64) {
		h := head{length: uint32(len(body)), first: first}
		h.sum = h.checksum(testHeader.seed(), headerSize, body)
		d, err := NewDecoder(bytes.NewReader(append(h.append(testHeader.append(nil)), body...)))
		check(t, err)
		for due := testHeader.First; ; {
			var gap *GapError
			switch e, err := d.Next(); {
			case err == nil && e.ID == due:
				due++
			case errors.As(err, &gap) && gap.First == due && gap.Through >= due:
				due = gap.Through + 1
			case errors.Is(err, ErrDamaged):
				return
			default:
				t.Fatalf("got entry %d, %v, where %d was due", e.ID, err, due)
			}
		}
	})
}
