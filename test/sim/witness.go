package sim

import (
	"context"
	"fmt"
	"strings"
	"sync"

	"github.com/RoaringBitmap/roaring/v2/roaring64"

	"geminga/internal/base/meta"
	"geminga/internal/base/wire/bookiewire"
	"geminga/internal/cluster/records"
	"geminga/internal/storage/ledger/ledgerpb"
	"geminga/internal/topics/partition/partitionpb"
	"geminga/test/history"
)

// witness remembers what each bookie has promised. So a breach shows at once,
// and not only when a second fault turns it into a loss.
type witness struct {
	cluster *cluster
	// lateness holds up single requests and answers, so that they overtake each other.
	lateness hazard

	mu       sync.Mutex
	promises map[replica]*promise
	running  map[bookiewire.BookieID]watched // Each one's latest run.
	// shown is the last entry of each ledger that a client has been told of.
	shown map[int64]int64
}

type replica struct {
	bookie bookiewire.BookieID
	ledger int64
}

type promise struct {
	stored roaring64.Bitmap
	// disowned are entries that it has called absent to a recovery.
	disowned roaring64.Bitmap
	fenced   bool
}

func newWitness(c *cluster) *witness {
	return &witness{cluster: c, promises: map[replica]*promise{}, running: map[bookiewire.BookieID]watched{}, shown: map[int64]int64{}}
}

func (w *witness) with(r replica, do func(*promise)) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.promises[r] == nil {
		w.promises[r] = &promise{}
	}
	do(w.promises[r])
}

func (w *witness) hasStored(r replica, entry int64) (stored bool) {
	w.with(r, func(p *promise) { stored = p.stored.Contains(uint64(entry)) })
	return stored
}

// record returns nil for a ledger that is deleted, or about to be.
func (w *witness) record(ledger int64) *ledgerpb.Ledger {
	ctx, store := context.Background(), w.cluster.store
	kv, _ := store.Get(ctx, fmt.Sprintf("ledgers/%016x", ledger)) // The store itself never fails.
	doom, _ := store.Get(ctx, fmt.Sprintf("ledger-deletions/%016x", ledger))
	var record ledgerpb.Ledger
	if doom.Exists() || meta.Decode(kv, &record) != nil {
		return nil
	}
	return &record
}

func isClosed(record *ledgerpb.Ledger) bool { return record.GetState() == ledgerpb.State_STATE_CLOSED }

// writeSet returns the bookies that should hold an entry: none if it is past the end, or only in the tier.
func writeSet(record *ledgerpb.Ledger, entry int64) (set []bookiewire.BookieID) {
	if record == nil || isReleased(record) || isClosed(record) && entry > record.GetLastEntry() {
		return nil
	}
	var ensemble []string
	for _, f := range record.GetFragments() {
		if f.GetFirstEntry() <= entry {
			ensemble = f.GetBookies()
		}
	}
	for i := range int64(record.GetWriteQuorum()) {
		set = append(set, bookiewire.BookieID(ensemble[(entry+i)%int64(len(ensemble))]))
	}
	return set
}

func (w *witness) copies(record *ledgerpb.Ledger, ledger, entry int64) (count uint32) {
	for _, holder := range writeSet(record, entry) {
		if w.hasStored(replica{holder, ledger}, entry) {
			count++
		}
	}
	return count
}

// checkShown is called when a client gets a receipt or a message: an ack quorum
// of the bookies on record must have synced it (P1, P2).
func (w *witness) checkShown(t *topic, id history.ID) {
	w.mu.Lock()
	w.shown[id.Ledger] = max(w.shown[id.Ledger], id.Entry)
	w.mu.Unlock()
	record := w.record(id.Ledger)
	if record == nil || isReleased(record) {
		return
	}
	if copies := w.copies(record, id.Ledger, id.Entry); copies < record.GetAckQuorum() {
		w.cluster.history.Violate(history.Lost, "%s: a client was told of %s when %d of its bookies had it; its ledger is %v", t.name, id, copies, record)
	}
	if q := quorumsOf(record); !isClosed(record) && !t.allows(q) {
		w.cluster.history.Violate(history.Misbehaved, "%s: %s was written at %v, which no policy of it ever asked for", t.name, id, q)
	}
}

// checkReadable wants geminga metadata to decode whatever a node writes.
func (w *witness) checkReadable(txn meta.Txn) {
	for _, op := range txn.Then {
		if op.Kind != meta.OpPut {
			continue
		}
		shown, _ := records.Decode(context.Background(), w.cluster.store, []meta.KV{{Key: op.Key, Value: op.Value, Revision: 1}}) // The store itself never fails.
		if shown[0].Problem != "" {
			w.cluster.history.Violate(history.Misbehaved, "the record %q: %s; see internal/cluster/records", op.Key, shown[0].Problem)
		}
	}
}

// overtakenClaim returns the key of a claim that a write goes on from, although it
// is no longer the stored one (P5).
func (w *witness) overtakenClaim(txn meta.Txn) string {
	for _, op := range txn.Then {
		var next, stored partitionpb.Claim
		if !strings.HasSuffix(op.Key, "/claim") || meta.Decode(meta.KV{Value: op.Value}, &next) != nil || next.GetCommits() == 0 {
			continue
		}
		kv, _ := w.cluster.store.Get(context.Background(), op.Key) // The store itself never fails.
		if meta.Decode(kv, &stored) != nil || stored.GetToken() != next.GetToken() {
			return op.Key
		}
	}
	return ""
}
