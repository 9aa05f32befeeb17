package broker

import "geminga/internal/cluster/backup"

// Restorer returns a target for restores into the cluster, which has the given name. The
// bound on ledgers under way is that one's own.
func (b *Broker) Restorer(cluster string) *backup.Restorer {
	return backup.NewRestorer(backup.RestorerOptions{
		Store: b.opts.Store, Catalog: b.opts.Catalog, Ledgers: b.opts.Ledgers, Formats: b.opts.Formats,
		Cluster: cluster, Policies: b.Policies, Deleted: b.wakePurger,
	})
}
