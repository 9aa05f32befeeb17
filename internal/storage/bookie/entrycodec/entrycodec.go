// Package entrycodec is the form that an entry has on a bookie's disks. The
// ledger id is left to the enclosing record.
package entrycodec

import (
	"encoding/binary"

	"geminga/internal/base/wire/bookiewire"
)

// Overhead is what an entry takes besides its payload.
const Overhead = 32

// Size is the encoded size of entries.
func Size(entries []bookiewire.Entry) int {
	size := len(entries) * Overhead
	for i := range entries {
		size += len(entries[i].Payload)
	}
	return size
}

// AppendHead appends all of an entry but its payload, which must follow.
func AppendHead(buf []byte, e *bookiewire.Entry) []byte {
	buf = binary.BigEndian.AppendUint64(buf, uint64(e.ID))
	buf = binary.BigEndian.AppendUint64(buf, uint64(e.LAC))
	buf = binary.BigEndian.AppendUint64(buf, uint64(e.Length))
	buf = binary.BigEndian.AppendUint32(buf, e.Checksum)
	return binary.BigEndian.AppendUint32(buf, uint32(len(e.Payload)))
}

// Next decodes the first entry of buf, without verifying it. The payload
// shares buf's memory. It reports false if buf is too short.
func Next(buf []byte, ledger int64) (e bookiewire.Entry, rest []byte, ok bool) {
	if len(buf) < Overhead {
		return e, nil, false
	}
	end := Overhead + int64(binary.BigEndian.Uint32(buf[28:]))
	if end > int64(len(buf)) {
		return e, nil, false
	}
	return bookiewire.Entry{
		Ledger:   ledger,
		ID:       int64(binary.BigEndian.Uint64(buf[0:])),
		LAC:      int64(binary.BigEndian.Uint64(buf[8:])),
		Length:   int64(binary.BigEndian.Uint64(buf[16:])),
		Checksum: binary.BigEndian.Uint32(buf[24:]),
		Payload:  buf[Overhead:end:end],
	}, buf[end:], true
}
