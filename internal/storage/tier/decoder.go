package tier

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"

	"geminga/internal/storage/objstore"
)

// Decoder reads an object as a stream that need not be trusted. Bad bytes, and a
// stream that ends early or goes on, give a kind of ErrDamaged. The stream's own
// errors are passed on.
type Decoder struct {
	in      io.Reader
	summary Summary // Of what has been read.
	seed    uint32
	blocks  int
	// indexSum is the checksum that the index must have, so that none is kept.
	indexSum uint64
	err      error

	block cursor
	due   int64 // The id that Next accounts for next.
	// scratch, if reuse is set, holds every block in turn.
	scratch []byte
	reuse   bool
}

// NewDecoder reads an object's header.
func NewDecoder(in io.Reader) (*Decoder, error) {
	d := &Decoder{in: in}
	b, err := d.read(nil, headerSize)
	if err != nil {
		return nil, err
	}
	h, err := parseHeader(b)
	if err != nil {
		return nil, err
	}
	d.summary.Header, d.summary.Last, d.seed, d.due = h, h.First-1, h.seed(), h.First
	return d, nil
}

// Header says what the object holds.
func (d *Decoder) Header() Header { return d.summary.Header }

// Summary describes the object, once Next has returned io.EOF.
func (d *Decoder) Summary() Summary { return d.summary }

// Next returns the next entry, whose payload the caller may keep. At a gap it returns a
// *GapError, and can be called again. It returns io.EOF once the whole object has proved sound.
func (d *Decoder) Next() (Entry, error) {
	if len(d.block.rest) == 0 && d.err == nil {
		d.err = d.nextBlock()
	}
	after := d.block
	e, ok := after.take()
	if !ok {
		if d.err != io.EOF { //nolint:errorlint // Only our own marks the end.
			return Entry{}, d.err
		}
		e.ID = d.summary.Last + 1
	}
	if e.ID > d.due {
		gap := &GapError{First: d.due, Through: e.ID - 1}
		d.due = e.ID
		return Entry{}, gap
	}
	if !ok {
		return Entry{}, io.EOF
	}
	d.block, d.due = after, e.ID+1
	return e, nil
}

// nextBlock returns io.EOF after the last, if the rest is sound.
func (d *Decoder) nextBlock() error {
	offset := d.summary.Size
	b, err := d.read(nil, headSize)
	if err != nil {
		return err
	}
	h := parseHead(b)
	if h == (head{}) {
		return d.readEnd()
	}
	if !h.plausible(d.summary.Last+1) || d.blocks == maxBlocks {
		return damagedf("the block at byte %d has a spoiled head", offset)
	}
	d.blocks++
	d.indexSum = sum64(d.indexSum, b)
	body, err := d.read(d.scratch, int(h.length))
	if err != nil {
		return err
	}
	if d.reuse {
		d.scratch = body
	}
	next, err := checkBlock(h, d.seed, offset, body, func(_ cursor, e Entry) {
		d.summary.Entries++
		d.summary.Bytes += int64(len(e.Payload))
	})
	if err != nil {
		return err
	}
	d.summary.Last, d.block = next-1, cursor{rest: body, next: h.first}
	return nil
}

func (d *Decoder) readEnd() (err error) {
	var b []byte
	var indexSum uint64
	for left := d.blocks * headSize; left > 0; left -= len(b) {
		if b, err = d.read(b, min(left, 32<<10)); err != nil {
			return err
		}
		indexSum = sum64(indexSum, b)
	}
	if b, err = d.read(b, footerSize); err != nil {
		return err
	}
	claimed, blocks, err := parseFooter(b)
	if err != nil {
		return err
	}
	found := d.summary
	found.Last, found.Checksum, claimed.Size = max(found.Last, claimed.Last), footerSum(indexSum, b), found.Size
	if indexSum != d.indexSum || blocks != d.blocks || claimed != found {
		return damagedf("its index and footer do not describe its blocks")
	}
	if _, err := io.ReadFull(d.in, b[:1]); err == nil {
		return damagedf("it goes on after its footer")
	} else if err != io.EOF { //nolint:errorlint // A reader's end is never wrapped.
		return notEOF(err)
	}
	d.summary = found
	return io.EOF
}

// read returns the next n bytes, in buf if they fit. It spends memory only as bytes
// arrive, so a false length costs little.
func (d *Decoder) read(buf []byte, n int) ([]byte, error) {
	buf = buf[:0]
	for len(buf) < n {
		if len(buf) == cap(buf) {
			buf = slices.Grow(buf, min(n-len(buf), max(2*blockTarget, len(buf))))
		}
		got, err := d.in.Read(buf[len(buf):min(n, cap(buf))])
		buf = buf[:len(buf)+got]
		d.summary.Size += int64(got)
		switch {
		case err == io.EOF && len(buf) < n: //nolint:errorlint // A reader's end is never wrapped.
			return nil, damagedf("it is cut short at byte %d", d.summary.Size)
		case err != nil && err != io.EOF: //nolint:errorlint // As above.
			return nil, notEOF(err)
		}
	}
	return buf, nil
}

// notEOF keeps a failure that wraps io.EOF, as a broken connection's may, from passing for an object's end.
func notEOF(err error) error {
	if errors.Is(err, io.EOF) {
		return fmt.Errorf("%w: %s", io.ErrUnexpectedEOF, err.Error())
	}
	return err
}

// Verify reads a whole object, and describes it if it is sound. To check one while it is
// copied, pass an io.TeeReader.
func Verify(in io.Reader) (Summary, error) {
	d, err := NewDecoder(in)
	if err != nil {
		return Summary{}, err
	}
	d.reuse = true
	for err == nil {
		err = d.nextBlock()
	}
	if err != io.EOF { //nolint:errorlint // Only our own marks the end.
		return Summary{}, err
	}
	return d.summary, nil
}

// VerifyStored reads all of a stored object, through no cache, and checks that it is
// sound and is the one recorded. Its errors name the object.
func VerifyStored(ctx context.Context, store objstore.Store, object Object) (Summary, error) {
	body, err := store.Get(ctx, object.Key, 0, objstore.ToEnd)
	if err != nil {
		return Summary{}, err
	}
	defer func() { _ = body.Close() }()
	s, err := Verify(body)
	if err == nil {
		err = object.matches(s)
	}
	if err != nil {
		return Summary{}, named(store, object.Key, err)
	}
	return s, nil
}

// named adds an object's name to this package's errors. The store's have it already.
func named(store objstore.Store, key string, err error) error {
	switch {
	case errors.Is(err, objstore.ErrShort):
		return fmt.Errorf("%w: %w", ErrDamaged, err)
	case errors.Is(err, ErrDamaged), errors.Is(err, ErrVersion), errors.Is(err, ErrOutOfRange), errors.Is(err, errUnsteady):
		return fmt.Errorf("read %s: %w", objstore.Name(store, key), err)
	}
	return err
}
