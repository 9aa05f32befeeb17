package sim

import (
	"context"
	"fmt"
	"strconv"
	"strings"
	"time"

	"geminga/internal/base/meta"
	"geminga/internal/storage/ledger/ledgerpb"
	"geminga/internal/storage/objstore"
	"geminga/internal/storage/tier"
	"geminga/test/history"
)

// isReleased reports whether bookies may drop a ledger.
func isReleased(record *ledgerpb.Ledger) bool {
	return record != nil && len(record.GetFragments()) == 0
}

// checkObject takes nobody's word: the object that a record names must exist, and be whole if it is the only copy.
func (s *objectStore) checkObject(id int64, record *ledgerpb.Ledger) error {
	if record.GetObject() == nil && !isReleased(record) {
		return nil
	} else if record.GetObject() == nil {
		return fmt.Errorf("ledger %d has neither bookies nor an object: %v", id, record)
	}
	s.peeking.Add(1)
	defer s.peeking.Add(-1)
	var sum tier.Summary
	body, err := s.memory.Get(context.Background(), record.GetObject().GetKey(), 0, objstore.ToEnd)
	if err == nil {
		defer func() { _ = body.Close() }()
		if !isReleased(record) {
			return nil
		}
		sum, err = tier.Verify(body)
	}
	if err != nil {
		return fmt.Errorf("the object of ledger %d: %w", id, err)
	}
	if !isClosed(record) || sum.Ledger != id || sum.First != 0 || sum.Entries != record.GetLastEntry()+1 || sum.Bytes != record.GetLength() {
		return fmt.Errorf("the object of ledger %d holds %+v, and its record is %v", id, sum, record)
	}
	return nil
}

// checkOffloaded follows a commit. A release is all that bookies need to drop their copies,
// so the object must be whole by then, and no deletion of it may be under way.
func (w *witness) checkOffloaded(m *machine, txn meta.Txn) {
	c := w.cluster
	for _, op := range txn.Then {
		hex, isLedger := strings.CutPrefix(op.Key, "ledgers/")
		if !isLedger || op.Kind != meta.OpPut {
			continue
		}
		id, _ := strconv.ParseInt(hex, 16, 64) // A bad key would give 0, which has no record.
		record := w.record(id)
		if record.GetObject() != nil {
			m.deafUntil.Store(time.Now().Add(c.objects.doubt.delay()).UnixNano())
		}
		err := c.objects.checkObject(id, record)
		c.objects.locked(func() {
			if key := record.GetObject().GetKey(); c.objects.condemned[key] {
				err = fmt.Errorf("ledger %d names %s, whose deletion was asked for", id, key)
			}
		})
		if err != nil && w.record(id) != nil {
			c.history.Violate(history.Lost, "%s wrote a record too soon: %v", m.name, err)
		} else if isReleased(record) {
			c.log.Info("a ledger is only in the tier", "ledger", id)
		}
	}
}

// checkDeletion precedes the deletion of an object.
func (w *witness) checkDeletion(m *machine, key string) {
	c := w.cluster
	c.objects.locked(func() { c.objects.condemned[key] = true })
	if record := w.naming(key); record != nil {
		c.history.Violate(history.Lost, "%s deletes the object of a ledger whose record is %v", m.name, record)
	}
}

// naming returns the record whose object has a key, or nil.
func (w *witness) naming(key string) *ledgerpb.Ledger {
	for _, id := range w.cluster.ledgers() {
		if record := w.record(id); record.GetObject().GetKey() == key {
			return record
		}
	}
	return nil
}
