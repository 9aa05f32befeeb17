package archive

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"

	"geminga/internal/cluster/backup"
	"geminga/internal/storage/tier"
)

// maxSmallPieces is how many small pieces a chain may end with.
const maxSmallPieces = 8

// chain is a record of a ledgers part: the pieces that hold a ledger, from entry 0.
type chain struct {
	Ledger int64 `json:"ledger"`
	// Seal is a digest of what the point said of the ledger. While that stays the
	// same, the pieces can be reused without asking the cluster.
	Seal   string  `json:"seal"`
	Pieces []piece `json:"pieces,omitempty"`
}

// piece is a tier object.
type piece struct {
	// Maker is the backup that copied it.
	Maker    string `json:"maker"`
	First    int64  `json:"first"`
	Last     int64  `json:"last"`
	Size     int64  `json:"size"`
	Checksum uint64 `json:"checksum,string"`
	// Witness is a digest of its last entry, or "" if that was lost. An entry holds the
	// broker's time, so this tells apart two ledgers that were given the same id by a
	// cluster that went back to an earlier state.
	Witness string `json:"witness,omitempty"`
}

func digest(data []byte) string {
	sum := sha256.Sum256(data)
	return hex.EncodeToString(sum[:12])
}

func sealOf(of backup.Partition, l backup.Ledger) string {
	return digest(fmt.Appendf(nil, "%s %d %d %d %x", of.Topic, of.Index, l.Entries, l.Bytes, l.Record))
}

// nextEntry is the first that some pieces lack.
func nextEntry(pieces []piece) int64 {
	if len(pieces) == 0 {
		return 0
	}
	return pieces[len(pieces)-1].Last + 1
}

func sizeOf(pieces []piece) (size int64) {
	for _, p := range pieces {
		size += p.Size
	}
	return size
}

// joined returns the longest start of a chain whose pieces follow each other.
func joined(pieces []piece) []piece {
	for i, p := range pieces {
		if p.First != nextEntry(pieces[:i]) || p.Last < p.First || !idPattern.MatchString(p.Maker) {
			return pieces[:i]
		}
	}
	return pieces
}

// makeRoom drops pieces from the end of a chain that is about to grow, if it ends with
// too many small ones. They are copied again as one. It goes back only over pieces of
// like size, so that a byte is copied a logarithmic number of times.
func makeRoom(pieces []piece, small int64) []piece {
	start := len(pieces)
	for start > 0 && pieces[start-1].Size < small {
		start--
	}
	if len(pieces)-start < maxSmallPieces {
		return pieces
	}
	keep := start + maxSmallPieces - 1
	for keep > start && pieces[keep-1].Size <= 2*sizeOf(pieces[keep:]) {
		keep--
	}
	return pieces[:keep]
}

// scanPiece reads an object that should hold a run, and describes it but for its maker.
func scanPiece(in io.Reader, run backup.Run) (piece, error) {
	decoder, err := tier.NewDecoder(in)
	if err != nil {
		return piece{}, err
	}
	p := piece{First: run.First, Last: run.Last}
	for {
		entry, err := decoder.Next()
		if _, gap := errors.AsType[*tier.GapError](err); gap {
			continue
		} else if errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return piece{}, err
		}
		if entry.ID == run.Last {
			p.Witness = digest(entry.Payload)
		}
	}
	summary := decoder.Summary()
	p.Size, p.Checksum = summary.Size, summary.Checksum
	return p, checkRun(summary, run)
}

func checkRun(s tier.Summary, run backup.Run) error {
	if (backup.Run{Ledger: s.Ledger, First: s.First, Last: s.Last}) != run {
		return fmt.Errorf("%w: it holds entries %d to %d of ledger %d, and not %d to %d of ledger %d",
			tier.ErrDamaged, s.First, s.Last, s.Ledger, run.First, run.Last, run.Ledger)
	}
	return nil
}

func (p piece) run(ledger int64) backup.Run {
	return backup.Run{Ledger: ledger, First: p.First, Last: p.Last}
}
