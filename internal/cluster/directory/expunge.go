package directory

import (
	"context"
	"fmt"
	"slices"

	"geminga/internal/base/meta"
	"geminga/internal/base/meta/metapb"
)

// Expunge removes every trace of a broker that will never run again, so that
// nobody waits for it or calls its address. Its bundles are left with no owner,
// and get one on first use. It can be repeated, and should be after meta.ErrConflict.
func Expunge(ctx context.Context, store meta.Store, broker string) error {
	kvs, _, err := store.List(ctx, prefix)
	if err != nil {
		return fmt.Errorf("remove broker %q: %w", broker, err)
	}
	kvs = slices.DeleteFunc(kvs, func(kv meta.KV) bool { return !belongsTo(kv, broker) })
	// Its own record outlasts its bundles, so that none names an unknown broker.
	if i := slices.IndexFunc(kvs, func(kv meta.KV) bool { return kv.Key == brokerKey(broker) }); i >= 0 {
		kvs[i], kvs[len(kvs)-1] = kvs[len(kvs)-1], kvs[i]
	}
	for batch := range slices.Chunk(kvs, meta.MaxTxnOps) {
		var txn meta.Txn
		for _, kv := range batch {
			txn.If, txn.Then = append(txn.If, meta.Unchanged(kv.Key, kv.Revision)), append(txn.Then, meta.Delete(kv.Key))
		}
		if _, err := store.Commit(ctx, txn); err != nil {
			return fmt.Errorf("remove broker %q: %w", broker, err)
		}
	}
	return nil
}

func belongsTo(kv meta.KV, broker string) bool {
	record, _ := decode(kv) // One that is unreadable stays, for lookups to report.
	switch record := record.(type) {
	case Ownership:
		return record.Broker == broker
	case *metapb.Leader:
		return string(record.GetName()) == broker
	}
	return kv.Key == brokerKey(broker) || kv.Key == presenceKey(broker)
}
