package archive

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"io"

	"geminga/internal/storage/objstore"
)

// Every file but a piece is text:
//
//	geminga backup VERSION KIND
//	a line of JSON for each record
//	the SHA-256 of all that, in hexadecimal
const (
	formatVersion = 1
	headerFormat  = "geminga backup %d %s\n"
	trailerBytes  = 2*sha256.Size + 1
	// maxFileBytes leaves room for a partition whose state is far larger than a part.
	maxFileBytes = 1 << 30
)

type fileKind string

const (
	kindMarker   fileKind = "started"
	kindCatalog  fileKind = "catalog"
	kindLedgers  fileKind = "ledgers"
	kindManifest fileKind = "manifest"
)

// part is what a manifest records of a file.
type part struct {
	Number int    `json:"number"`
	Size   int64  `json:"size"`
	SHA256 string `json:"sha256"`
}

func encodeFile(kind fileKind, lines []byte) []byte {
	file := append(fmt.Appendf(nil, headerFormat, formatVersion, kind), lines...)
	return fmt.Appendf(file, "%x\n", sha256.Sum256(file))
}

// checksumOf returns the checksum that ends a sound file.
func checksumOf(file []byte) string { return string(file[len(file)-trailerBytes : len(file)-1]) }

func decodeFile[T any](kind fileKind, file []byte) ([]T, error) {
	var version int
	var found fileKind
	if _, err := fmt.Sscanf(string(file[:min(len(file), 64)]), headerFormat, &version, &found); err == nil && version > formatVersion {
		return nil, faultf(ErrNewer, "version %d", version)
	}
	end := max(len(file)-trailerBytes, 0)
	if fmt.Sprintf("%x\n", sha256.Sum256(file[:end])) != string(file[end:]) {
		return nil, faultf(ErrDamaged, "its checksum is wrong")
	}
	lines, ok := bytes.CutPrefix(file[:end], fmt.Appendf(nil, headerFormat, formatVersion, kind))
	if !ok {
		return nil, faultf(ErrDamaged, "it is a file of another kind")
	}
	var records []T
	for line := range bytes.Lines(lines) {
		var record T
		if err := json.Unmarshal(line, &record); err != nil {
			return nil, faultf(ErrDamaged, "record %d: %v", len(records)+1, err)
		}
		records = append(records, record)
	}
	return records, nil
}

// readFile returns a file's records. The file must have the checksum, unless that is "".
func readFile[T any](ctx context.Context, a *Archive, key string, kind fileKind, checksum string) (records []T, _ error) {
	err := a.retryRead(ctx, func() error {
		body, err := a.store.Get(ctx, key, 0, objstore.ToEnd)
		if err != nil {
			return a.blame(key, err)
		}
		defer func() { _ = body.Close() }()
		file, err := io.ReadAll(io.LimitReader(body, maxFileBytes))
		if err == nil {
			records, err = decodeFile[T](kind, file)
		}
		if err == nil && checksum != "" && checksumOf(file) != checksum {
			err = faultf(ErrDamaged, "it is not the file that the manifest names")
		}
		return a.blame(key, err)
	})
	return records, err
}

// readRecord reads a file that holds one record.
func readRecord[T any](ctx context.Context, a *Archive, key string, kind fileKind) (record T, _ error) {
	records, err := readFile[T](ctx, a, key, kind, "")
	if err != nil {
		return record, err
	}
	if len(records) != 1 {
		return record, a.damage(key, "holds %d records, and not one", len(records))
	}
	return records[0], nil
}

func (a *Archive) writeFile(ctx context.Context, key string, file []byte) error {
	if len(file) > maxFileBytes {
		return fmt.Errorf("%w: %s would have %d bytes, and a backup's file can have %d", errGaveUp, key, len(file), maxFileBytes)
	}
	return a.retry(ctx, func() error { return objstore.PutBytes(ctx, a.store, key, file, objstore.PutOptions{}) })
}

func (a *Archive) writeRecord(ctx context.Context, key string, kind fileKind, record any) error {
	line, err := json.Marshal(record)
	if err != nil {
		return err
	}
	return a.writeFile(ctx, key, encodeFile(kind, append(line, '\n')))
}

// partWriter gathers records into the parts of one kind.
type partWriter struct {
	archive *Archive
	id      string
	kind    fileKind

	lines   bytes.Buffer
	number  int // Never used twice, since a write that failed may yet land.
	written []part
}

func (w *partWriter) add(ctx context.Context, record any) error {
	if err := json.NewEncoder(&w.lines).Encode(record); err != nil || w.lines.Len() < w.archive.opts.PartBytes {
		return err
	}
	return w.flush(ctx)
}

func (w *partWriter) flush(ctx context.Context) error {
	if w.lines.Len() == 0 {
		return nil
	}
	w.number++
	file := encodeFile(w.kind, w.lines.Bytes())
	if err := w.archive.writeFile(ctx, partKey(w.id, w.kind, w.number), file); err != nil {
		return err
	}
	w.lines.Reset()
	w.written = append(w.written, part{w.number, int64(len(file)), checksumOf(file)})
	return nil
}

// restart forgets all that was added.
func (w *partWriter) restart() {
	w.lines.Reset()
	w.written = nil
}
