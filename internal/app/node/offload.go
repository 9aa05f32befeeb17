package node

import (
	"geminga/internal/storage/ledger"
	"geminga/internal/storage/objstore"
)

// openStore opens what a ledger's record names, so a node needs no setting for that.
func (n *Node) openStore(location string) (objstore.Store, error) {
	if open := n.opts.Machine.OpenStore; open != nil {
		return open(location)
	}
	return objstore.Open(location, objstore.Options{FS: n.opts.FS})
}

func (m *metrics) watchOffload(serving func() *fronts, ledgers *ledger.Client) {
	m.watch(func() []sample {
		f := serving()
		if f == nil {
			return nil
		}
		t, s := f.broker.Offloader().Totals(), ledgers.Stats()
		return []sample{
			counter("brk_ledgeroffloader_offload_error", "Offloads and releases that failed.", t.Failures),
			counter("brk_ledgeroffloader_write_storage_error", "Those of them that the object store failed.", t.StoreFailures),
			counter("brk_ledgeroffloader_read_offload_error", "Readers' requests to an object store that failed.", s.Cold.Failures),
			counter("brk_ledgeroffloader_read_bytes", "Bytes fetched from object stores for readers.", s.Cold.FetchedBytes),
			counter("geminga_offloaded_bytes_total", "Bytes of the objects that were completed.", s.OffloadedBytes),
			counter("geminga_offloaded_ledgers_total", "Ledgers that were copied to an object store.", t.Offloads),
			counter("geminga_offload_released_ledgers_total", "Offloaded ledgers that bookies gave up. The leader counts them.", t.Releases),
			gauge("geminga_offload_waiting_ledgers", "Ledgers that are due, and not yet offloaded.", t.Waiting),
			gauge("geminga_offload_lagging_ledgers", "Ledgers that are being or have been offloaded, and that bookies still hold. The leader counts them.", t.Lagging),
			gauge("geminga_offload_failing", "Partitions whose last offload failed, and ledgers whose release did.", t.Failing),
		}
	})
}
