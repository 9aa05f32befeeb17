package partition

import (
	"slices"
	"strings"

	"geminga/internal/base/meta"
	"geminga/internal/topics/partition/partitionpb"
)

// Token tells this load from any other.
func (c *Claim) Token() uint64 { return c.token }

// LastClaim returns the token and epoch of the load that may write the records, or zeros.
func (r Records) LastClaim() (token uint64, epoch int32, err error) {
	var claim partitionpb.Claim
	if kv := r.Get(claimKey); kv.Exists() {
		err = meta.Decode(kv, &claim)
	}
	return claim.GetToken(), claim.GetEpoch(), err
}

// Others returns the records that are neither on a shelf nor about the claim.
func (r Records) Others() (kvs []meta.KV) {
	for _, kv := range r.kvs {
		if name := r.Name(kv); name != claimKey && name != scratchKey && !onShelf(name) {
			kvs = append(kvs, kv)
		}
	}
	return kvs
}

func onShelf(name string) bool {
	return slices.ContainsFunc(shelves, func(shelf Shelf) bool { return strings.HasPrefix(name, string(shelf)) })
}
