package broker

import "geminga/internal/storage/ledger"

// MostCopies returns the highest write quorum that the cluster has bookies for, whether
// or not they are running. It is at least the default ensemble, which may still be joining.
func (b *Broker) MostCopies() int {
	bookies := 0
	if b.opts.Bookies != nil {
		members, _ := b.opts.Bookies() // The default then stands.
		for _, m := range members {
			if !m.Standing.Retired() {
				bookies++
			}
		}
	}
	return min(max(bookies, b.defaults().Quorums.Ensemble), ledger.MaxEnsemble)
}
