package bookiewire

import (
	"encoding/binary"
	"hash/crc32"
	"testing"

	"pgregory.net/rapid"
)

func TestChecksumIsTheCRCOfTheNumbersAndThePayload(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		numbers := rapid.SliceOfN(rapid.Int64(), 4, 4).Draw(t, "numbers")
		e := Entry{Ledger: numbers[0], ID: numbers[1], LAC: numbers[2], Length: numbers[3], Payload: rapid.SliceOf(rapid.Byte()).Draw(t, "payload")}
		var covered []byte
		for _, n := range numbers {
			covered = binary.BigEndian.AppendUint64(covered, uint64(n))
		}
		e.Seal()
		if want := crc32.Checksum(append(covered, e.Payload...), crc32.MakeTable(crc32.Castagnoli)); e.Checksum != want {
			t.Fatalf("got %#x, want %#x", e.Checksum, want)
		}
	})
}
