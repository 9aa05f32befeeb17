package bookie

import (
	"encoding/binary"
	"errors"

	"geminga/internal/storage/bookie/journal"
)

const (
	marksVersion = 1
	markSize     = 32
)

func encodeMarks(marks []journal.Position) []byte {
	if marks == nil {
		return nil
	}
	b := []byte{marksVersion}
	for _, m := range marks {
		for _, n := range [...]uint64{m.File, uint64(m.Offset), m.Seq, uint64(m.FileSize)} {
			b = binary.BigEndian.AppendUint64(b, n)
		}
	}
	return b
}

// decodeMarks returns zero marks if none were stored.
func decodeMarks(b []byte, journals int) ([]journal.Position, error) {
	marks := make([]journal.Position, journals)
	if b == nil {
		return marks, nil
	}
	if len(b) != 1+journals*markSize || b[0] != marksVersion {
		return nil, errors.New("the index holds journal marks of an unknown format; run the geminga that wrote them")
	}
	for i := range marks {
		field := func(n int) uint64 { return binary.BigEndian.Uint64(b[1+i*markSize+8*n:]) }
		marks[i] = journal.Position{File: field(0), Offset: int64(field(1)), Seq: field(2), FileSize: int64(field(3))}
	}
	return marks, nil
}
