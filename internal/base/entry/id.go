package entry

import (
	"cmp"
	"fmt"
	"math"
)

// ID names an entry to clients. It rises within a partition and never changes.
type ID struct {
	Ledger, Entry int64
}

// The ids that stand before and after every entry.
var (
	Earliest = ID{Ledger: -1, Entry: -1}
	Latest   = ID{Ledger: math.MaxInt64, Entry: math.MaxInt64}
)

// Compare orders ids as the log does.
func (id ID) Compare(other ID) int {
	return cmp.Or(cmp.Compare(id.Ledger, other.Ledger), cmp.Compare(id.Entry, other.Entry))
}

func (id ID) String() string { return fmt.Sprintf("%d:%d", id.Ledger, id.Entry) }
