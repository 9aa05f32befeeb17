package archive

import (
	"crypto/rand"
	"fmt"
	"regexp"
	"strconv"
	"time"
)

const (
	backupsPrefix  = "backups/"
	ledgersPrefix  = "ledgers/"
	deletingPrefix = "deleting/"

	idTimeLayout = "20060102-150405"
	idSyntax     = `[0-9]{8}-[0-9]{6}-[0-9a-f]{8}`
)

var (
	idPattern      = regexp.MustCompile(`^` + idSyntax + `$`)
	clusterPattern = regexp.MustCompile(`^[0-9A-Za-z-]{1,64}$`)
	filePattern    = regexp.MustCompile(`^` + backupsPrefix + `(` + idSyntax + `)/([a-z]+(?:-[0-9]+)?)$`)
	piecePattern   = regexp.MustCompile(`^` + ledgersPrefix + `[0-9A-Za-z-]+/(` + idSyntax + `)/([0-9]{1,19})-([0-9]{1,19})-([0-9]{1,19})$`)
)

// newID returns an id that sorts after the newest so far, whatever the clocks say.
func newID(now time.Time, newest string) string {
	if last := timeOfID(newest); now.Before(last.Add(time.Second)) {
		now = last.Add(time.Second)
	}
	var nonce [4]byte
	_, _ = rand.Read(nonce[:]) // It never fails.
	return fmt.Sprintf("%s-%x", now.UTC().Format(idTimeLayout), nonce)
}

func timeOfID(id string) time.Time {
	at, _ := time.Parse(idTimeLayout, id[:min(len(id), len(idTimeLayout))]) // Zero will do for no id.
	return at
}

func filesPrefix(id string) string { return backupsPrefix + id + "/" }

func fileKey(id string, kind fileKind) string { return filesPrefix(id) + string(kind) }

func partKey(id string, kind fileKind, number int) string {
	return fmt.Sprintf("%s-%06d", fileKey(id, kind), number)
}

func clusterPrefix(cluster string) string { return ledgersPrefix + cluster + "/" }

func piecesPrefix(cluster, maker string) string { return clusterPrefix(cluster) + maker + "/" }

func (p piece) key(cluster string, ledger int64) string {
	return fmt.Sprintf("%s%d-%d-%d", piecesPrefix(cluster, p.Maker), ledger, p.First, p.Last)
}

// parsePieceKey returns as much of a piece as its key tells.
func parsePieceKey(key string) (ledger int64, p piece, ok bool) {
	match := piecePattern.FindStringSubmatch(key)
	if match == nil {
		return 0, p, false
	}
	p.Maker = match[1]
	for i, number := range []*int64{&ledger, &p.First, &p.Last} {
		var err error
		if *number, err = strconv.ParseInt(match[2+i], 10, 64); err != nil {
			return 0, p, false
		}
	}
	return ledger, p, p.First <= p.Last
}
