package backup

import (
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
)

// Over HTTP an object is cut into frames, each behind its size in 4 bytes. After a size
// of 0 comes a last Line. So a failure midway keeps its reason, and no proxy can make
// it look like the end.

// Framer cuts what is written to it into frames.
type Framer struct{ W io.Writer }

func (f Framer) Write(p []byte) (int, error) {
	if len(p) == 0 {
		return 0, nil
	}
	if _, err := f.W.Write(binary.BigEndian.AppendUint32(nil, uint32(len(p)))); err != nil {
		return 0, err
	}
	return f.W.Write(p)
}

// Finish says that the object is whole, or with an error why it is not.
func (f Framer) Finish(outcome error) error {
	if _, err := f.W.Write(make([]byte, 4)); err != nil {
		return err
	}
	return json.NewEncoder(f.W).Encode(LastLine(outcome))
}

// LastLine returns the line that ends an answer.
func LastLine(outcome error) Line[struct{}] {
	if outcome != nil {
		return Line[struct{}]{Status: StatusOf(outcome), Reason: outcome.Error()}
	}
	return Line[struct{}]{Done: true}
}

// unframer reads what a Framer wrote.
type unframer struct {
	body io.ReadCloser
	left int64 // Of the present frame.
	err  error
}

func (u *unframer) Read(p []byte) (n int, _ error) {
	if u.err == nil && u.left == 0 {
		u.err = u.nextFrame()
	}
	if u.err != nil {
		return 0, u.err
	}
	n, err := u.body.Read(p[:min(int64(len(p)), u.left)])
	if u.left -= int64(n); err != nil {
		u.err = brokenObject(err)
	}
	return n, u.err
}

func (u *unframer) nextFrame() error {
	var size [4]byte
	if _, err := io.ReadFull(u.body, size[:]); err != nil {
		return brokenObject(err)
	}
	if u.left = int64(binary.BigEndian.Uint32(size[:])); u.left > 0 {
		return nil
	}
	var last Line[struct{}]
	text, err := io.ReadAll(io.LimitReader(u.body, 64<<10))
	if err == nil {
		err = json.Unmarshal(text, &last)
	}
	switch {
	case err != nil:
		return brokenObject(err)
	case !last.Done:
		return failureOf(last.Status, shownReason(last.Reason))
	}
	return io.EOF
}

// brokenObject wraps no kind of EOF, which readers take for an end.
func brokenObject(err error) error {
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		err = errors.New("the connection was closed")
	}
	return fmt.Errorf("the entries were cut short: %w", err)
}

func (u *unframer) Close() error { return u.body.Close() }
