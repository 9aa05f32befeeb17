package vfs

import (
	"bytes"
	"errors"
	"path/filepath"
	"testing"
)

func TestBulkServesDirectWritesAgainAfterRelease(t *testing.T) {
	var bulk Bulk
	bulk.Release()
	name := filepath.Join(t.TempDir(), "file")
	for _, pattern := range []string{"ab", "cd"} {
		want := bytes.Repeat([]byte(pattern), BulkSize/2)
		copy(bulk.Bytes(), want)
		f, err := OS{}.Open(name, Write|Create|Direct)
		if err != nil {
			t.Fatal(err)
		}
		_, err = f.WriteAt(bulk.Bytes(), 0)
		bulk.Release()
		got, readErr := ReadFile(OS{}, name)
		if err := errors.Join(err, readErr, f.Close()); err != nil || !bytes.Equal(got, want) {
			t.Fatalf("read back %d bytes, which differ, or failed: %v", len(got), err)
		}
	}
}
