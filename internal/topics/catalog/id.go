package catalog

import (
	"crypto/rand"
	"encoding/hex"
	"fmt"
)

// ID identifies a tenant, namespace or topic for ever. Another that is created
// under the same name has another id.
type ID [16]byte

// NewID returns a random id.
func NewID() ID {
	var id ID
	_, _ = rand.Read(id[:]) // It never fails.
	return id
}

// ParseID reverses String.
func ParseID(s string) (ID, error) {
	var id ID
	if len(s) == hex.EncodedLen(len(id)) {
		if _, err := hex.Decode(id[:], []byte(s)); err == nil {
			return id, nil
		}
	}
	return ID{}, fmt.Errorf("%w: id %.40q is not 32 hexadecimal digits", ErrInvalid, s)
}

// String returns 32 lower-case hexadecimal digits.
func (id ID) String() string { return hex.EncodeToString(id[:]) }

func idFromBytes(b []byte) (ID, error) {
	if len(b) != len(ID{}) {
		return ID{}, fmt.Errorf("an id has %d bytes", len(b))
	}
	return ID(b), nil
}
