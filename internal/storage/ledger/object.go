package ledger

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"geminga/internal/base/meta"
	"geminga/internal/storage/ledger/ledgerpb"
	"geminga/internal/storage/tier"
)

// This file is what a record says of object stores, and how that changes.

// maxStores bounds the locations in one record.
const maxStores = 16

// OffloadState is how far a ledger has moved to an object store.
type OffloadState uint8

// The states, in the order that a ledger passes through them.
const (
	// NotOffloaded ledgers are only on bookies, or their object has proved damaged.
	NotOffloaded OffloadState = iota
	// OffloadAttempted ledgers have an upload that is under way, or was cut short.
	OffloadAttempted
	// Offloaded ledgers are both on bookies and in an object.
	Offloaded
	// Released ledgers are only in an object.
	Released
)

func (s OffloadState) String() string {
	return [...]string{"not offloaded", "attempted", "offloaded", "released"}[s]
}

// OffloadStatus says where a ledger is.
type OffloadStatus struct {
	State OffloadState
	// Store is the location of the object or the attempt, and Key its key there.
	Store, Key string
	// Size is the object's, in bytes.
	Size int64
	// Since is when the attempt began, or the object was completed.
	Since time.Time
	// Damaged means that the object was found missing or damaged.
	Damaged bool
}

// Offload returns where the ledger is, as far as this handle knows. See Refresh.
func (l *Ledger) Offload() OffloadStatus { return l.record.Load().offloadStatus() }

// Offload returns where the ledger is.
func (s Stored) Offload() OffloadStatus { return s.rec.offloadStatus() }

// Stores returns the locations that may hold anything of the ledger.
func (s Stored) Stores() []string { return s.rec.stores }

// GivenUp reports whether the ledger is closed, and has no entry whose loss was not accepted.
func (s Stored) GivenUp() bool {
	loss := s.rec.lossFrom(0)
	return s.rec.state == stateClosed && (s.rec.end.LastEntry < 0 || loss != nil && loss.Through >= s.rec.end.LastEntry)
}

// Needs reports whether the record names something that a store holds.
func (s Stored) Needs(item StoreItem) bool { return s.rec.needs(item) }

// ObjectPrefix starts the key of every object of a cluster.
func ObjectPrefix(cluster meta.ClusterID) string { return cluster.String() + "/" }

func objectsOf(cluster meta.ClusterID, id int64) string {
	return ledgerKey(ObjectPrefix(cluster), id) + "-"
}

// ledgerOfObject returns the ledger that a key names, if it is that of a cluster's object.
func ledgerOfObject(cluster meta.ClusterID, key string) (id int64, ok bool) {
	name, attempt, _ := strings.Cut(key, "-")
	id, err := ledgerOfKey(ObjectPrefix(cluster), name)
	return id, err == nil && len(attempt) == 2*attemptIDBytes && strings.Trim(attempt, "0123456789abcdef") == ""
}

// object is a ledger in a store. Records share it, so nobody edits one.
type object struct {
	store, key string
	since      time.Time
	// The rest is unset in an attempt.
	cluster  meta.ClusterID
	size     int64
	checksum uint64
	// damaged means that it did not yield the entry damagedAt. It is still read for the others.
	damaged   bool
	damagedAt int64
}

func (o *object) is(key string) bool { return o != nil && o.key == key }

func (o *object) ofLedger(id int64) tier.Object {
	return tier.Object{Key: o.key, Header: tier.Header{Cluster: o.cluster, Ledger: id}, Size: o.size, Checksum: o.checksum}
}

func (o *object) encode() *ledgerpb.Object {
	if o == nil {
		return nil
	}
	stored := &ledgerpb.Object{Store: []byte(o.store), Key: o.key, Time: o.since.UnixMilli(), Size: o.size, Checksum: o.checksum}
	if o.size > 0 {
		stored.Cluster = o.cluster[:]
	}
	if o.damaged {
		stored.DamagedAt = &o.damagedAt
	}
	return stored
}

func decodeObject(stored *ledgerpb.Object) *object {
	if stored == nil {
		return nil
	}
	o := &object{
		store: string(stored.GetStore()), key: stored.GetKey(), since: time.UnixMilli(stored.GetTime()),
		size: stored.GetSize(), checksum: stored.GetChecksum(), damaged: stored.DamagedAt != nil, damagedAt: stored.GetDamagedAt(),
	}
	copy(o.cluster[:], stored.GetCluster())
	return o
}

func (r record) validateObjects() error {
	for _, o := range []*object{r.object, r.attempt} {
		switch {
		case o == nil:
		case r.state != stateClosed:
			return errors.New("it has an object, and is not closed")
		case o.key == "" || !slices.Contains(r.stores, o.store):
			return fmt.Errorf("the object %q has no key, or its store is not listed", o.key)
		}
	}
	return nil
}

func (r record) released() bool { return r.object != nil && len(r.fragments) == 0 }

// offloaded reports whether it has an object that is not known to be damaged.
func (r record) offloaded() bool { return r.object != nil && !r.object.damaged }

func (r record) offloadStatus() OffloadStatus {
	state, o := NotOffloaded, r.object
	switch {
	case r.released():
		state = Released
	case r.offloaded():
		state = Offloaded
	case r.attempt != nil:
		state, o = OffloadAttempted, r.attempt
	case o == nil:
		return OffloadStatus{}
	}
	return OffloadStatus{State: state, Store: o.store, Key: o.key, Size: o.size, Since: o.since, Damaged: o.damaged}
}

// needs goes by the key alone, since two locations may be one store.
func (r record) needs(item StoreItem) bool {
	return r.attempt.is(item.Key) || r.object.is(item.Key) && !item.Unfinished
}

// samePlaces reports whether two records send the reader of an entry the same way.
func (r record) samePlaces(other record, entry int64) bool {
	if r.released() != other.released() || r.object != nil && !other.object.is(r.object.key) {
		return false
	}
	return r.released() || slices.Equal(r.writeSet(entry), other.writeSet(entry))
}

// lossFrom returns the accepted loss that starts at an entry, or nil.
func (r record) lossFrom(entry int64) *LostError {
	through := entry - 1
	for grown := true; grown; {
		grown = false
		for _, lost := range r.accepted {
			if next := through + 1; lost.first <= next && next <= lost.last && (next-lost.first)%lost.step == 0 {
				if through, grown = next, true; lost.step == 1 {
					through = lost.last
				}
			}
		}
	}
	if through < entry {
		return nil
	}
	return &LostError{First: entry, Through: through}
}

// beginAttempt takes the place of any other attempt, which can then never complete.
func beginAttempt(attempt *object) transition {
	return func(r record) (record, bool) {
		if r.released() || r.offloaded() || r.attempt.is(attempt.key) {
			return r, false
		}
		if r.attempt = attempt; !slices.Contains(r.stores, attempt.store) {
			r.stores = append(slices.Clip(r.stores), attempt.store)
		}
		return r, true
	}
}

func completeAttempt(done *object) transition {
	return func(r record) (record, bool) {
		if !r.attempt.is(done.key) {
			return r, false
		}
		r.object, r.attempt = done, nil
		return r, true
	}
}

// abandonAttempt also settles a completion that is still on its way: one of the two lands.
func abandonAttempt(key string) transition {
	return func(r record) (record, bool) {
		if !r.attempt.is(key) {
			return r, false
		}
		r.attempt = nil
		return r, true
	}
}

// forgetOtherStores holds only for the revision as of which those were emptied.
func forgetOtherStores(emptied meta.Revision) transition {
	return func(r record) (record, bool) {
		if r.revision != emptied || !r.offloaded() || len(r.stores) == 1 {
			return r, false
		}
		r.stores = []string{r.object.store}
		return r, true
	}
}

// releaseTo drops the fragments, if the object is still the one that was checked.
func releaseTo(key string) transition {
	return func(r record) (record, bool) {
		if r.released() || !r.offloaded() || !r.object.is(key) {
			return r, false
		}
		r.fragments = nil
		return r, true
	}
}

func markDamaged(key string, entry int64) transition {
	return func(r record) (record, bool) {
		if !r.object.is(key) || r.object.damaged || r.released() && r.lossFrom(entry) != nil {
			return r, false
		}
		r.object = new(*r.object)
		r.object.damaged, r.object.damagedAt = true, entry
		return r, true
	}
}

// clearDamage is for a released ledger, whose object never changes.
func clearDamage(r record) (record, bool) {
	if !r.released() || !r.object.damaged {
		return r, false
	}
	r.object = new(*r.object)
	r.object.damaged, r.object.damagedAt = false, 0
	return r, true
}

// both applies two transitions in one write.
func both(first, second transition) transition {
	return func(r record) (record, bool) {
		r, changed := first(r)
		r, again := second(r)
		return r, changed || again
	}
}
