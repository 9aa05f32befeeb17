package roster

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"geminga/internal/base/formats"
	"geminga/internal/base/meta"
	"geminga/internal/base/name"
	"geminga/internal/base/wire/bookiewire"
	"geminga/internal/storage/roster/rosterpb"
)

// One prefix holds all kinds of key, so that one cache sees them change together.
const (
	prefix         = "bookies/"
	linkPrefix     = prefix + "names/"
	bookiePrefix   = prefix + "ids/"
	livePrefix     = prefix + "live/"
	locationPrefix = prefix + "locations/"
	growthKey      = prefix + "growing"
)

func linkKey(node string) string              { return linkPrefix + name.Escape(node) }
func bookieKey(id bookiewire.BookieID) string { return bookiePrefix + name.Escape(string(id)) }
func liveKey(id bookiewire.BookieID) string   { return livePrefix + name.Escape(string(id)) }

// record is a bookie's lasting record.
type record struct {
	Registration
	standing Standing
	revision meta.Revision // Zero if there is none.
}

func (r record) exists() bool { return r.revision != 0 }

// put stores the record, unless it has changed since it was read.
func (r record) put() meta.Txn {
	key := bookieKey(r.ID)
	value := meta.Encode(&rosterpb.Bookie{
		Name: r.Name, Cookie: r.Cookie, Address: r.Address, Rack: r.Rack, Standing: rosterpb.Standing(r.standing),
		Version: r.Build.Version, FormatLevel: uint32(r.Build.Formats),
	})
	return meta.Txn{If: []meta.Cond{meta.Unchanged(key, r.revision)}, Then: []meta.Op{meta.Put(key, value)}}
}

func decodeRecord(kv meta.KV) (record, error) {
	var stored rosterpb.Bookie
	if err := meta.Decode(kv, &stored); err != nil {
		return record{}, err
	}
	id, err := name.Unescape(strings.TrimPrefix(kv.Key, bookiePrefix))
	if err != nil {
		return record{}, fmt.Errorf("%w: %w", meta.ErrBadRecord, err)
	}
	standing := stored.GetStanding()
	if standing < rosterpb.Standing_STANDING_ACTIVE || standing > rosterpb.Standing_STANDING_SUPERSEDED {
		return record{}, fmt.Errorf("%w: %q has the unknown standing %d; run a newer geminga", meta.ErrBadRecord, kv.Key, standing)
	}
	return record{
		Registration: Registration{
			Name: stored.GetName(), ID: bookiewire.BookieID(id), Cookie: stored.GetCookie(),
			Address: stored.GetAddress(), Rack: stored.GetRack(),
			Build: formats.Build{Version: stored.GetVersion(), Formats: formats.Level(stored.GetFormatLevel())},
		},
		standing: Standing(standing),
		revision: kv.Revision,
	}, nil
}

func encodeReport(r Report) []byte {
	return meta.Encode(&rosterpb.Report{
		Incarnation: r.Incarnation, Full: r.Full,
		FreeBytes: r.FreeBytes, TotalBytes: r.TotalBytes, StoredBytes: r.StoredBytes,
		WriteBytesPerSecond: r.WriteBytesPerSecond, LimboBelow: r.LimboBelow, Damage: r.Damage,
	})
}

func decodeReport(kv meta.KV) (Report, error) {
	var r rosterpb.Report
	if err := meta.Decode(kv, &r); err != nil {
		return Report{}, err
	}
	return Report{
		Incarnation: r.GetIncarnation(), Full: r.GetFull(),
		FreeBytes: r.GetFreeBytes(), TotalBytes: r.GetTotalBytes(), StoredBytes: r.GetStoredBytes(),
		WriteBytesPerSecond: r.GetWriteBytesPerSecond(), LimboBelow: r.GetLimboBelow(), Damage: r.GetDamage(),
	}, nil
}

// part is what one key holds.
type part struct {
	member   Member
	location Location
	// unreadable is set in place of a location.
	unreadable error
}

func decodePart(kv meta.KV) (part, error) {
	switch {
	case kv.Key == barKey:
	case strings.HasPrefix(kv.Key, bookiePrefix):
		r, err := decodeRecord(kv)
		return part{member: Member{ID: r.ID, Name: r.Name, Address: r.Address, Rack: r.Rack, Standing: r.standing, Build: r.Build}}, err
	case strings.HasPrefix(kv.Key, livePrefix):
		report, err := decodeReport(kv)
		return part{member: Member{Report: report}}, err
	case strings.HasPrefix(kv.Key, locationPrefix):
		location, err := decodeLocation(kv)
		return part{location: location}, err
	}
	return part{}, nil
}

func loadRecord(ctx context.Context, store meta.Store, id bookiewire.BookieID) (record, error) {
	kv, err := store.Get(ctx, bookieKey(id))
	if err != nil || !kv.Exists() {
		return record{}, err
	}
	return decodeRecord(kv)
}

// loadCurrent returns the record that a name points to, if any, and a condition
// that holds while it still does.
func loadCurrent(ctx context.Context, store meta.Store, node string) (record, meta.Cond, error) {
	kv, err := store.Get(ctx, linkKey(node))
	linked := meta.Unchanged(linkKey(node), kv.Revision)
	if err != nil || !kv.Exists() {
		return record{}, linked, err
	}
	var link rosterpb.Link
	if err := meta.Decode(kv, &link); err != nil {
		return record{}, linked, err
	}
	current, err := loadRecord(ctx, store, bookiewire.BookieID(link.GetId()))
	if err == nil && !current.exists() {
		err = fmt.Errorf("%w: %q points to bookie %q, which has no record", meta.ErrBadRecord, kv.Key, link.GetId())
	}
	return current, linked, err
}

const (
	// maxUnknownWrites bounds the wait for a store that takes writes and never answers.
	maxUnknownWrites = 3
	// maxWrites bounds the tries against others who keep changing the same bookie.
	maxWrites = 32
)

// settle commits what plan returns, until that succeeds or is empty. plan reads
// the store afresh each time, so it finds out whether a write whose reply was
// lost happened, and its conditions keep a late one from landing twice.
func settle(ctx context.Context, store meta.Store, plan func() (meta.Txn, error)) error {
	var failure error
	for writes, unknown := 0, 0; ; writes++ {
		txn, err := plan()
		if err != nil || len(txn.Then) == 0 {
			return err
		}
		if writes == maxWrites || unknown == maxUnknownWrites {
			return failure
		}
		_, failure = store.Commit(ctx, txn)
		if errors.Is(failure, meta.ErrUnavailable) {
			unknown++
		} else if !errors.Is(failure, meta.ErrConflict) {
			return failure
		}
	}
}
