package journal

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"

	"geminga/internal/base/vfs"
	"geminga/internal/base/wire/bookiewire"
	"geminga/internal/storage/bookie/entrycodec"
)

const (
	magic            = "GMJ"
	formatVersion    = 1
	headerSize       = 60
	recordHeaderSize = 13
	flagLast         = 1
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// Kind says what a record does to its ledger.
type Kind uint8

// The kinds of record. The numbers are stored.
const (
	Add    Kind = 1
	Fence  Kind = 2
	Delete Kind = 3
)

// Record is one change to one ledger.
type Record struct {
	Kind    Kind
	Ledger  int64
	Entries []bookiewire.Entry
	// Recovery and Done are not stored. They come back in Options.Commit.
	Recovery bool
	Done     func(error)
}

func (r *Record) size() int { return recordHeaderSize + entrycodec.Size(r.Entries) }

func measure(records []Record) (entries, size int) {
	for i := range records {
		entries, size = entries+len(records[i].Entries), size+records[i].size()
	}
	return entries, size
}

// Position is the place of the next batch.
type Position struct {
	File   uint64
	Offset int64
	Seq    uint64
	// FileSize is a size that File durably had, which exposes truncation.
	FileSize int64
}

// header starts each batch.
type header struct {
	// salt is secret, so that no payload can pass for a header.
	salt uint64
	// file tells this use of a recycled file from earlier ones.
	file uint64
	seq  uint64
	// offset is where the batch lies. All before it was synced by then.
	offset int64
	// nextFileSize is the size of the file that takes the next batch.
	nextFileSize int64
	bodySize     int
	bodySum      uint32
	// last means that the next batch starts the next file.
	last bool
}

func (h header) next() Position {
	p := Position{File: h.file + 1, Seq: h.seq + 1, FileSize: h.nextFileSize}
	if !h.last {
		p.File, p.Offset = h.file, h.offset+int64(vfs.AlignUp(headerSize+h.bodySize))
	}
	return p
}

func (h header) put(buf []byte) {
	var flags uint32
	if h.last {
		flags = flagLast
	}
	b := append(append(buf[:0], magic...), formatVersion)
	b = binary.BigEndian.AppendUint64(b, h.salt)
	b = binary.BigEndian.AppendUint64(b, h.file)
	b = binary.BigEndian.AppendUint64(b, h.seq)
	b = binary.BigEndian.AppendUint64(b, uint64(h.offset))
	b = binary.BigEndian.AppendUint64(b, uint64(h.nextFileSize))
	b = binary.BigEndian.AppendUint32(b, flags)
	b = binary.BigEndian.AppendUint32(b, uint32(h.bodySize))
	b = binary.BigEndian.AppendUint32(b, h.bodySum)
	binary.BigEndian.PutUint32(buf[len(b):], crc32.Checksum(b, castagnoli))
}

func isHeader(b []byte) bool {
	return len(b) >= headerSize && string(b[:3]) == magic &&
		binary.BigEndian.Uint32(b[56:]) == crc32.Checksum(b[:56], castagnoli)
}

func saltOf(header []byte) uint64 { return binary.BigEndian.Uint64(header[4:]) }

// parseHeader reports false unless b starts with an intact header of this
// journal.
func parseHeader(b []byte, salt uint64) (header, bool, error) {
	if !isHeader(b) || saltOf(b) != salt {
		return header{}, false, nil
	}
	if b[3] != formatVersion {
		return header{}, false, fmt.Errorf(
			"journal format %d is not supported; run the newer geminga that wrote it", b[3])
	}
	return header{
		salt:         salt,
		file:         binary.BigEndian.Uint64(b[12:]),
		seq:          binary.BigEndian.Uint64(b[20:]),
		offset:       int64(binary.BigEndian.Uint64(b[28:])),
		nextFileSize: int64(binary.BigEndian.Uint64(b[36:])),
		last:         binary.BigEndian.Uint32(b[44:])&flagLast != 0,
		bodySize:     int(binary.BigEndian.Uint32(b[48:])),
		bodySum:      binary.BigEndian.Uint32(b[52:]),
	}, true, nil
}

func appendRecord(buf []byte, r *Record) []byte {
	buf = append(buf, byte(r.Kind))
	buf = binary.BigEndian.AppendUint64(buf, uint64(r.Ledger))
	buf = binary.BigEndian.AppendUint32(buf, uint32(len(r.Entries)))
	for i := range r.Entries {
		buf = entrycodec.AppendHead(buf, &r.Entries[i])
		buf = append(buf, r.Entries[i].Payload...)
	}
	return buf
}

var errMalformed = errors.New("a batch has a good checksum but a record that this version cannot read")

func parseRecords(body []byte) ([]Record, error) {
	var records []Record
	for len(body) > 0 {
		if len(body) < recordHeaderSize || Kind(body[0]) < Add || Kind(body[0]) > Delete {
			return nil, errMalformed
		}
		r := Record{Kind: Kind(body[0]), Ledger: int64(binary.BigEndian.Uint64(body[1:]))}
		count := binary.BigEndian.Uint32(body[9:])
		body = body[recordHeaderSize:]
		for range count {
			e, rest, ok := entrycodec.Next(body, r.Ledger)
			if !ok {
				return nil, errMalformed
			}
			r.Entries, body = append(r.Entries, e), rest
		}
		records = append(records, r)
	}
	return records, nil
}
