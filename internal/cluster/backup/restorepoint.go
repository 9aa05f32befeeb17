package backup

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"geminga/internal/base/meta"
	"geminga/internal/base/name"
	"geminga/internal/base/removal"
	"geminga/internal/cluster/backup/restorepb"
	"geminga/internal/topics/compact"
	"geminga/internal/topics/partition"
	"geminga/internal/topics/statelog"
	"geminga/internal/topics/stream"
	"geminga/internal/topics/topic"
)

// Each attempt at a ledger makes a new one, and the first to be whole is noted as the
// copy. Once all have one, the partition's stage shuts out further attempts. The ledgers
// of those that lost or died are dropped, and the records written.

const (
	restoreStage  = "stage"
	restoreCopies = "copies/"
	// stateCopy stands for the state's ledger, which has no id in the backup.
	stateCopy = 0
)

var restoreShelves = []partition.Shelf{partition.Segments, partition.Compacted, partition.StateLedgers}

// arriving is a partition that a restore is at work on.
type arriving struct {
	filling
	index int
}

func (r *Restorer) arrive(ctx context.Context, backup string, p Partition, work func(arriving) error) error {
	return r.fill(ctx, backup, p.Topic, func(f filling) error {
		if p.Index >= f.Partitions || p.Index < min(f.Partitions-1, 0) {
			return restoreFlaw(f.Name, fmt.Errorf("it has no partition %d", p.Index))
		}
		return work(arriving{f, p.Index})
	})
}

func (a arriving) String() string   { return a.Name.Partition(a.index).String() }
func (a arriving) prefix() string   { return partition.Prefix(a.ID.String(), a.index) }
func (a arriving) notes() string    { return fmt.Sprintf("%s%d/", a.progress(), a.index) }
func (a arriving) stageKey() string { return a.notes() + restoreStage }

func (a arriving) copyKey(source int64) string {
	return fmt.Sprintf("%s%s%016x", a.notes(), restoreCopies, source)
}

// unsealed holds while the partition takes ledgers.
func (a arriving) unsealed() []meta.Cond {
	return []meta.Cond{a.guard, meta.Absent(a.stageKey()), meta.Absent(a.progress() + restoredTopic)}
}

func stageIsWhole(kv meta.KV) bool {
	var stage restorepb.Stage
	return kv.Exists() && meta.Decode(kv, &stage) == nil && stage.GetWhole()
}

// readNotes returns the partition's stage, and its copies by the backup's ledgers.
func (a arriving) readNotes(ctx context.Context) (stage meta.KV, copies map[int64]*restorepb.Copy, _ error) {
	kvs, _, err := a.opts.Store.List(ctx, a.notes())
	copies = map[int64]*restorepb.Copy{}
	for _, kv := range kvs {
		if kv.Key == a.stageKey() {
			stage = kv
			continue
		}
		source, err := partition.LedgerID(kv.Key)
		copies[source] = &restorepb.Copy{}
		if err = errors.Join(err, meta.Decode(kv, copies[source])); err != nil {
			return stage, nil, err
		}
	}
	return stage, copies, err
}

func digestOfLedger(l Ledger, compacted bool) []byte {
	sum := sha256.Sum256(fmt.Appendf(nil, "%t %d %x", compacted, l.Entries, l.Record))
	return sum[:]
}

// check says whether a load would take a point.
func (a arriving) check(p Point) (arrived topic.Arrived, err error) {
	defer func() { err = restoreFlaw(a, err) }()
	if a.Name.Domain == name.NonPersistent && len(p.Ledgers()) > 0 {
		return arrived, errors.New("a non-persistent topic has no ledgers")
	}
	values, ids := map[string][]byte{}, map[int64]bool{}
	for _, record := range p.Records {
		if err := topic.CheckArrivingRecord(record.Key, record.Value); err != nil {
			return arrived, err
		}
		if values[record.Key] != nil {
			return arrived, fmt.Errorf("it has %q twice", record.Key)
		}
		values[record.Key] = record.Value
	}
	for _, l := range p.Ledgers() {
		if ids[l.ID] || l.ID <= stateCopy {
			return arrived, fmt.Errorf("ledger %d is repeated, or impossible", l.ID)
		}
		ids[l.ID] = true
	}
	for _, l := range p.Segments {
		g, err := stream.Arriving(l.ID, l.Record)
		if err != nil {
			return arrived, err
		}
		if g.Epoch > a.EpochBase {
			return arrived, fmt.Errorf("ledger %d has the epoch %d, which its topic never had", l.ID, g.Epoch)
		}
		values[partition.Segments.Listing(l.ID)] = g.Record()
	}
	if l := p.Compacted; l != nil {
		if _, err := compact.Arriving(l.Record); err != nil {
			return arrived, err
		}
		values[partition.Compacted.Listing(l.ID)] = l.Record
	}
	return topic.CheckArrived(partition.RecordsOf(a.ID.String(), a.index, values), p.State)
}

// Missing implements Target. It checks the point, so that no ledger is sent in vain.
func (r *Restorer) Missing(ctx context.Context, backup string, point Point) (Missing, error) {
	var missing Missing
	err := settleRestore(ctx, func() error {
		missing = Missing{Whole: true}
		return r.arrive(ctx, backup, point.Partition, func(a arriving) error {
			stage, copies, err := a.readNotes(ctx)
			if err != nil || stageIsWhole(stage) {
				return err
			}
			if _, err := a.check(point); err != nil {
				return err
			}
			missing.Whole = false
			for _, l := range point.Ledgers() {
				if copies[l.ID] == nil {
					missing.Ledgers = append(missing.Ledgers, l.ID)
				}
			}
			return nil
		})
	})
	if err != nil {
		return Missing{}, err
	}
	return missing, nil
}

// RestorePoint implements Target.
func (r *Restorer) RestorePoint(ctx context.Context, backup string, point Point) (warnings []string, err error) {
	err = settleRestore(ctx, func() error {
		return r.arrive(ctx, backup, point.Partition, func(a arriving) error {
			arrived, err := a.check(point)
			if err == nil {
				warnings, err = a.warnings(ctx, arrived)
			}
			if err == nil {
				err = a.complete(ctx, point, arrived)
			}
			return err
		})
	})
	return warnings, err
}

func (a arriving) warnings(ctx context.Context, arrived topic.Arrived) ([]string, error) {
	if len(arrived.Segments) == 0 || a.Name.Domain == name.Internal {
		return nil, nil
	}
	if err := removal.Allowed(ctx, a.opts.Store); errors.Is(err, removal.ErrFrozen) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	layers, layersErr := a.opts.Catalog.CachedPolicies(a.Scope())
	hold, err := a.opts.Catalog.CachedGroupHold(a.ID)
	p := a.opts.Policies(layers)
	if !p.RetentionOverridesHolds {
		p.GroupHold = int64(hold.Revision)
	}
	return expiryWarnings(a.Name, p, arrived, time.Now()), errors.Join(layersErr, err)
}

func (a arriving) complete(ctx context.Context, p Point, arrived topic.Arrived) error {
	stage, copies, err := a.readNotes(ctx)
	if err != nil || stageIsWhole(stage) {
		return err
	}
	records, err := a.recordsOf(p, copies, arrived)
	if err != nil {
		return err
	}
	if record, ok := statelog.Foldable(p.State); ok {
		records = append(records, meta.KV{Key: a.prefix() + record, Value: p.State[0]})
	} else if len(p.State) > 0 {
		if copies[stateCopy] == nil {
			if err := a.copyState(ctx, p.State); err != nil {
				return err
			}
			return a.complete(ctx, p, arrived) // Another command's copy may have won.
		}
		records = append(records, meta.KV{Key: a.prefix() + partition.StateLedgers.Listing(copies[stateCopy].GetLedger()), Value: statelog.ArrivedListing(a.EpochBase)})
	}
	if !stage.Exists() {
		seal := meta.Txn{If: a.unsealed(), Then: []meta.Op{meta.Put(a.stageKey(), meta.Encode(&restorepb.Stage{}))}}
		if stage.Revision, err = a.opts.Store.Commit(ctx, seal); err != nil {
			return err
		}
	}
	sealed := []meta.Cond{a.guard, meta.Unchanged(a.stageKey(), stage.Revision)}
	if err := a.dropAllBut(ctx, sealed, records); err != nil {
		return err
	}
	if err := a.write(ctx, sealed, records); err != nil {
		return err
	}
	return removal.Order{Cause: removal.Superseded, Kind: removal.Partition, Why: "it is whole", Basis: sealed}.Commit(ctx, a.opts.Store,
		removal.Prefix(a.notes()+restoreCopies), removal.Put(a.stageKey(), meta.Encode(&restorepb.Stage{Whole: true})))
}

// recordsOf returns all but the state of a point that has passed its check.
func (a arriving) recordsOf(p Point, copies map[int64]*restorepb.Copy, arrived topic.Arrived) (records []meta.KV, _ error) {
	for _, record := range p.Records {
		records = append(records, meta.KV{Key: a.prefix() + record.Key, Value: record.Value})
	}
	for i, l := range p.Ledgers() {
		c, compacted := copies[l.ID], i == len(p.Segments)
		switch {
		case !bytes.Equal(c.GetDigest(), digestOfLedger(l, compacted)):
			return nil, fmt.Errorf("%w: ledger %d of %s has not come, or came with another record", ErrInvalid, l.ID, a)
		case c.GetLastNamed() > arrived.LastLedger:
			return nil, restoreFlaw(a, fmt.Errorf("its compacted entries come from ledger %d, which its log never had", c.GetLastNamed()))
		case compacted:
			records = append(records, meta.KV{Key: a.prefix() + partition.Compacted.Listing(c.GetLedger()), Value: l.Record})
			continue
		}
		g, err := stream.Arriving(l.ID, l.Record)
		if err != nil {
			return nil, err
		}
		records = append(records, meta.KV{Key: a.prefix() + partition.Segments.Listing(c.GetLedger()), Value: g.Record()})
	}
	return records, nil
}

// dropAllBut drops the ledgers that are listed, and are not to stay so.
func (a arriving) dropAllBut(ctx context.Context, sealed []meta.Cond, records []meta.KV) error {
	listed, _, err := a.opts.Store.List(ctx, a.prefix())
	if err != nil {
		return err
	}
	kept := map[string]bool{}
	for _, kv := range records {
		kept[kv.Key] = true
	}
	var surplus []string
	for _, kv := range listed {
		if !kept[kv.Key] && slices.ContainsFunc(restoreShelves, func(s partition.Shelf) bool { return strings.HasPrefix(kv.Key, a.prefix()+string(s)) }) {
			surplus = append(surplus, kv.Key)
		}
	}
	for some := range slices.Chunk(surplus, partition.MaxDrops) {
		if err := a.drop(ctx, sealed, some...); err != nil {
			return err
		}
	}
	return nil
}
