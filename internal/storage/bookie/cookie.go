package bookie

import (
	"bytes"
	"crypto/rand"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"hash/crc32"
	"strings"

	"geminga/internal/base/wire/bookiewire"
)

const (
	cookieVersion = 1
	cookieTitle   = "geminga bookie cookie %d\n"
	cookieFields  = "bookie %q\ncluster %q\nsalt %x\njournals %d\nledgers %d\nplace %q\n"
	cookieLimbo   = "limbo %d\n"
	cookieStarts  = "starts %d\n"
)

// identity is what all of a bookie's directories have in common.
type identity struct {
	Bookie  bookiewire.BookieID
	Cluster string
	// Salt goes into the headers on disk. No client ever sees it.
	Salt uint64
	// Journals and Ledgers count the directories of each kind.
	Journals, Ledgers int
}

func newIdentity(opts Options) (identity, error) {
	var random [24]byte
	_, err := rand.Read(random[:])
	return identity{
		Bookie:   bookiewire.BookieID(hex.EncodeToString(random[:16])),
		Cluster:  opts.ClusterID,
		Salt:     binary.BigEndian.Uint64(random[16:]),
		Journals: len(opts.JournalDirs),
		Ledgers:  len(opts.LedgerDirs),
	}, err
}

// cookie ties a directory to a bookie. It holds no path, so directories can move.
type cookie struct {
	identity
	// place is such as "journal directory 1", and empty in the cluster's copy.
	place string
	// limboBelow is 0 until a directory of the bookie has been replaced.
	limboBelow int64
	// starts is set only in the cluster's copy. A directory whose own count is
	// behind it is an old image, which lacks what was acknowledged since.
	starts int64
}

func (c cookie) encode() []byte {
	b := fmt.Appendf(nil, cookieTitle+cookieFields, cookieVersion, c.Bookie, c.Cluster, c.Salt, c.Journals, c.Ledgers, c.place)
	if c.limboBelow != 0 {
		b = fmt.Appendf(b, cookieLimbo, c.limboBelow)
	}
	if c.starts != 0 {
		b = fmt.Appendf(b, cookieStarts, c.starts)
	}
	return fmt.Appendf(b, "crc32c %08x\n", crc32.Checksum(b, crc32.MakeTable(crc32.Castagnoli)))
}

var errCookieDamaged = errors.New("is damaged; restore it from a backup")

// decodeCookie returns errors that read on from the cookie's name.
func decodeCookie(data []byte) (c cookie, err error) {
	r := strings.NewReader(string(data))
	var version int
	if _, err := fmt.Fscanf(r, cookieTitle, &version); err != nil {
		return c, errCookieDamaged
	}
	if version > cookieVersion {
		return c, fmt.Errorf("has format %d, and this geminga knows only %d; run the newer geminga that wrote it", version, cookieVersion)
	}
	_, err = fmt.Fscanf(r, cookieFields, &c.Bookie, &c.Cluster, &c.Salt, &c.Journals, &c.Ledgers, &c.place)
	if err == nil && bytes.HasPrefix(data[len(data)-r.Len():], []byte("limbo")) {
		_, err = fmt.Fscanf(r, cookieLimbo, &c.limboBelow)
	}
	if err == nil && bytes.HasPrefix(data[len(data)-r.Len():], []byte("starts")) {
		_, err = fmt.Fscanf(r, cookieStarts, &c.starts)
	}
	if err != nil || string(c.encode()) != string(data) {
		return c, errCookieDamaged
	}
	return c, nil
}
