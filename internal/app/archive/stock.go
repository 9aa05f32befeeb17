package archive

import (
	"context"
	"slices"
)

// stock is what a store already has of a cluster's ledgers. Nothing changes it once it is taken.
type stock struct {
	sizes  map[string]int64
	chains map[int64]chain // The newest that is recorded of each ledger.
	// strays are the pieces of unfinished backups, known only by their keys.
	strays map[int64][]piece
}

// takeStock reads back as far as a complete backup that covers this one's scope.
// Whatever is older and still of use, that one has recorded too.
func (c *creation) takeStock(ctx context.Context) (s stock, err error) {
	s = stock{chains: map[int64]chain{}, strays: map[int64][]piece{}}
	unfinished := map[string]bool{}
	for _, other := range slices.Backward(c.others) {
		if !c.marker.Afresh || other.marker != nil && other.marker.Afresh {
			unfinished[other.ID] = other.unfinished()
			recopy := func(flaw error) error {
				c.warnf("backup %s is damaged, so less is reused: %v", other.ID, flaw)
				return nil
			}
			err := c.eachChain(ctx, other, recopy, func(found chain) {
				if _, newer := s.chains[found.Ledger]; !newer {
					s.chains[found.Ledger] = found
				}
			})
			if err != nil {
				return s, err
			}
		}
		if other.State == Complete && other.covers(c.marker.Namespaces) {
			break
		}
	}
	if s.sizes, err = c.sizes(ctx, clusterPrefix(c.marker.Cluster.ID)); err != nil {
		return s, err
	}
	for key := range s.sizes {
		if ledger, p, ok := parsePieceKey(key); ok && unfinished[p.Maker] {
			s.strays[ledger] = append(s.strays[ledger], p)
		}
	}
	return s, nil
}

// stray returns the newest stray that starts at an entry, and ends before another.
func (s stock) stray(ledger, first, end int64) (best piece, ok bool) {
	for _, p := range s.strays[ledger] {
		if p.First == first && p.Last < end && p.Maker > best.Maker {
			best, ok = p, true
		}
	}
	return best, ok
}
