package sim

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"geminga/internal/base/wire/bookiewire"
	"geminga/internal/cluster/repair"
	"geminga/test/history"
)

const (
	// patience is how long each step of coming right may take.
	patience = 3 * time.Minute
	stuck    = history.Stuck
)

// await polls until a check passes, and reports whether it did in time.
func (o operator) await(what string, check func() error) bool {
	deadline := time.Now().Add(patience)
	for pause := 200 * time.Millisecond; ; pause = min(2*pause, 4*time.Second) {
		err := check()
		if err == nil {
			o.log.Info("settled: " + what)
			return true
		}
		if time.Now().After(deadline) {
			o.history.Violate(stuck, "%s after the faults, waiting to %s: %v", patience, what, err)
			return false
		}
		sleep(o.ctx, pause)
	}
}

// settle waits for the cluster to come right by itself.
func (o operator) settle() bool {
	return o.await("have every node ready", o.checkReady) &&
		o.await("publish", o.checkProducers) &&
		o.await("drain", func() error { return o.checkBacklogs(false) }) &&
		o.await("repair", o.checkRepair) &&
		o.await("have every copy", o.checkCopies) &&
		o.consultDoctor()
}

func (o operator) checkReady() error {
	for _, m := range o.machines {
		if p := m.process(); p == nil || !p.ready.Load() {
			return fmt.Errorf("%s has not started", m.name)
		}
	}
	return nil
}

func (o operator) checkProducers() error {
	for _, t := range o.topics {
		for _, p := range t.producers {
			if p.settled.Load() != o.phase.Load() {
				return fmt.Errorf("%s of %s lacks receipts", p.name, p.partition)
			}
		}
		for _, p := range t.kafkaProducers {
			if p.settled.Load() != o.phase.Load() {
				return fmt.Errorf("%s of %s lacks acknowledgements", p.name, p.partitionName(p.index))
			}
		}
	}
	return nil
}

func (o operator) checkBacklogs(evenLate bool) error {
	for _, t := range o.topics {
		if err := o.checkGroups(t, evenLate); err != nil {
			return err
		}
		for _, partition := range t.partitionNames() {
			stats, err := o.inspect(t, partition, slices.Concat(t.lasting[partition], t.removed[partition]))
			if err != nil {
				return err
			}
			for _, sub := range t.lasting[partition] {
				if s := stats.Subscriptions[sub.name]; (evenLate || !sub.late) && s.MsgBacklog+s.UnackedMessages != 0 {
					return fmt.Errorf("%s has %+v", subscriptionName(partition, sub.name), s)
				}
			}
		}
	}
	return nil
}

func (o operator) checkRepair() error {
	var status repair.Status
	if err := o.get("geminga/repair", &status); err != nil {
		return err
	}
	if status.UnderReplicatedLedgers+status.LostLedgerCount > 0 {
		return fmt.Errorf("%+v", status)
	}
	return nil
}

// keys returns the store's keys under a prefix, without it.
func (c *cluster) keys(prefix string) (keys []string) {
	kvs, _, _ := c.store.List(context.Background(), prefix) // The store itself never fails.
	for _, kv := range kvs {
		keys = append(keys, strings.TrimPrefix(kv.Key, prefix))
	}
	return keys
}

func (c *cluster) ledgers() (ids []int64) {
	for _, key := range c.keys("ledgers/") {
		id, _ := strconv.ParseInt(key, 16, 64) // A bad key would give 0, which has no record.
		ids = append(ids, id)
	}
	return ids
}

func (w *witness) snapshot() (running map[bookiewire.BookieID]watched, shown map[int64]int64) {
	w.mu.Lock()
	defer w.mu.Unlock()
	running = maps.Clone(w.running)
	maps.DeleteFunc(running, func(_ bookiewire.BookieID, b watched) bool { return b.process.ctx.Err() != nil })
	return running, maps.Clone(w.shown)
}

// checkCopies takes nobody's word: it reads each entry from each bookie that should have it.
func (o operator) checkCopies() error {
	running, shown := o.witness.snapshot()
	for _, id := range o.ledgers() {
		record := o.witness.record(id)
		if err := o.objects.checkObject(id, record); err != nil {
			return err
		}
		last, known := shown[id]
		if isClosed(record) {
			last = record.GetLastEntry()
		} else if !known {
			continue
		}
		seen := map[bookiewire.BookieID][]bookiewire.Entry{}
		for entry := range last + 1 {
			for _, holder := range writeSet(record, entry) {
				if slices.ContainsFunc(seen[holder], func(e bookiewire.Entry) bool { return e.ID == entry }) {
					continue
				}
				b, ok := running[holder]
				if !ok {
					return fmt.Errorf("entry %d of ledger %d belongs on a bookie that is gone: %v", entry, id, record)
				}
				var err error
				if seen[holder], err = b.Bookie.Read(o.ctx, bookiewire.Read{Ledger: id, First: entry, Last: last, MaxBytes: 1 << 20}); err != nil {
					return fmt.Errorf("entry %d of ledger %d on %s: %w: %v", entry, id, b.process.machine.name, err, record)
				}
			}
		}
	}
	return nil
}

// checkRemoved asks for the topics that were deleted.
func (o operator) checkRemoved() error {
	for _, t := range o.removed {
		exists := o.history.Seeking(t.name)
		_, err := o.inspect(t, t.partitionNames()[0], nil)
		if err != nil && !hasStatus(err, http.StatusNotFound) {
			return err
		}
		exists(err == nil)
	}
	return nil
}

func (o operator) checkGarbage() error {
	for _, prefix := range []string{"ledger-deletions/", "ledger-audits/", "ledger-repairs/", "catalog/deletions/"} {
		if left := o.keys(prefix); len(left) > 0 {
			return fmt.Errorf("%s still has %v", prefix, left)
		}
	}
	if slices.ContainsFunc(o.keys("partitions/"+o.storedID("internal/groups")+"/"), func(key string) bool { return strings.Contains(key, "/compacted/") }) {
		o.log.Info("the group log has been compacted")
	}
	topics, listed := o.keys("catalog/topics/"), map[string]bool{}
	for _, id := range o.keys("catalog/group-holds/") {
		if !slices.Contains(topics, id) {
			return fmt.Errorf("the hold %s belongs to no topic", id)
		}
	}
	for _, key := range o.keys("partitions/") {
		parts := strings.Split(key, "/")
		if !slices.Contains(topics, parts[0]) {
			return fmt.Errorf("partitions/%s belongs to no topic", key)
		}
		listed[parts[len(parts)-1]] = true
	}
	for _, id := range o.ledgers() {
		if !listed[fmt.Sprintf("%016x", id)] {
			return fmt.Errorf("no partition lists ledger %d", id)
		}
	}
	return errors.Join(o.checkTrimmed(), o.checkBookiesSwept())
}

func (o operator) checkTrimmed() error {
	for _, t := range o.topics {
		for _, partition := range t.partitionNames() {
			var stats struct {
				Ledgers []struct{ LedgerID int64 }
				Cursors map[string]any
			}
			if err := o.get(adminPath(partition)+"/internalStats", &stats); err != nil {
				return err
			}
			wanted := len(t.lasting[partition])
			switch {
			case len(stats.Cursors) > wanted && t.untidy:
			case len(stats.Cursors) > wanted:
				return fmt.Errorf("%s has the cursors %v", partition, stats.Cursors)
			case len(stats.Ledgers) > 1 && o.plan.trimsAll():
				return fmt.Errorf("%s is consumed, and still has the ledgers %v", partition, stats.Ledgers)
			}
		}
	}
	return nil
}

func (o operator) checkBookiesSwept() error {
	running, _ := o.witness.snapshot()
	for id, b := range running {
		stats, s := b.Stats(), o.plan.settings
		if stats.CompactedBytes > 0 {
			o.log.Info("has compacted entry logs", "node", b.process.machine.name)
		}
		// The log that is being written may be left alone.
		if float64(stats.LiveBytes+stats.DeadBytes-s.EntryLogSize)*s.CompactionThreshold > float64(stats.LiveBytes) {
			return fmt.Errorf("%s keeps %d deleted bytes with %d live ones", b.process.machine.name, stats.DeadBytes, stats.LiveBytes)
		}
		held, err := b.Ledgers(o.ctx)
		if err != nil {
			return err
		}
		for _, ledger := range held {
			record := o.witness.record(ledger)
			named := false
			for _, f := range record.GetFragments() {
				named = named || slices.Contains(f.GetBookies(), string(id))
			}
			if record == nil || isClosed(record) && !named {
				return fmt.Errorf("%s still holds ledger %d, whose record is {%v}", b.process.machine.name, ledger, record)
			}
		}
	}
	return nil
}

// idleSeries are 0 on a node that has no client.
var idleSeries = []string{
	"geminga_publish_buffer_bytes", "pulsar_ml_cache_used_size", "geminga_journal_queued_bytes", "geminga_bookie_client_queued_bytes",
	"pulsar_active_connections", "geminga_kafka_connections", "pulsar_broker_producers_count", "pulsar_broker_consumers_count",
}

func (o operator) checkBuffers() error {
	for _, m := range o.machines {
		page, err := o.fetch(o.ctx, m, http.MethodGet, "/metrics", nil)
		if err != nil {
			return err
		}
		for lines := bufio.NewScanner(bytes.NewReader(page)); lines.Scan(); {
			line := lines.Text()
			if slices.ContainsFunc(idleSeries, func(name string) bool { return strings.HasPrefix(line, name) }) && !strings.HasSuffix(line, " 0") {
				return fmt.Errorf("%s has %s", m.name, line)
			}
		}
	}
	return nil
}
