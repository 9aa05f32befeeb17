package roster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"

	"geminga/internal/base/meta"
	"geminga/internal/base/name"
	"geminga/internal/storage/roster/rosterpb"
)

// MaxLocations bounds the bookies that an operator may locate.
const MaxLocations = 4096

// UnknownGroup is the group of a bookie whose location cannot be read. It is not the
// empty group, and its comma keeps any operator or affinity from naming it.
const UnknownGroup = "unknown, unreadable"

// ErrNoLocation means that no operator has located the bookie.
var ErrNoLocation = errors.New("no rack information")

// Location is where an operator says that a bookie is. It may be given before the
// bookie exists, and passes to whichever bookie next has that name or address.
type Location struct {
	// Bookie is a node's name, or the HOST:PORT of its bookie.
	Bookie string
	Group  string
	// Rack, unless it is empty, replaces the one that the bookie registered.
	Rack string
	// Hostname is only for people to read.
	Hostname string
}

func (l Location) validate() error {
	if strings.Contains(l.Group, ",") || l.Group != strings.TrimSpace(l.Group) {
		return fmt.Errorf("%w group %.100q: affinities list groups with commas, so it can have no comma, and no space at either end", ErrInvalid, l.Group)
	}
	return cmp.Or(validateText("bookie", l.Bookie, maxAddressLen), validateRequired("group", l.Group),
		ValidateRack(l.Rack), validateText("hostname", l.Hostname, MaxTextLen))
}

func locationKey(bookie string) string { return locationPrefix + name.Escape(bookie) }

func decodeLocation(kv meta.KV) (Location, error) {
	var stored rosterpb.Location
	err := meta.Decode(kv, &stored)
	return Location{Bookie: stored.GetBookie(), Group: stored.GetGroup(), Rack: stored.GetRack(), Hostname: stored.GetHostname()}, err
}

// sparingLocations is decodePart, but an unreadable location is logged, and fails no listing.
func sparingLocations(log *slog.Logger) func(meta.KV) (part, error) {
	log = cmp.Or(log, slog.New(slog.DiscardHandler))
	return func(kv meta.KV) (part, error) {
		p, err := decodePart(kv)
		if err == nil || !strings.HasPrefix(kv.Key, locationPrefix) {
			return p, err
		}
		err = fmt.Errorf("%w; `pulsar-admin bookies set-bookie-rack` replaces the record, and delete-bookie-rack removes it", err)
		log.Error("a bookie's group and rack are unknown, so new ledgers avoid it", "error", err)
		return part{unreadable: err}, nil
	}
}

// locate gives a member its group and rack. Its name counts before its address.
func locate(view *meta.View[part], m *Member) error {
	for _, known := range []string{m.Name, m.Address} {
		switch r, err := view.Get(locationKey(known)); {
		case err != nil:
			return err
		case r.Value.unreadable != nil:
			m.Group = UnknownGroup
			return nil
		case r.Exists():
			m.Group, m.Rack = r.Value.location.Group, cmp.Or(r.Value.location.Rack, m.Rack)
			return nil
		}
	}
	return nil
}

// Locations returns all that operators have given and that can be read, as of now.
func (r *Roster) Locations(ctx context.Context) (all []Location, _ error) {
	records, err := r.locationRecords(ctx)
	for _, record := range records {
		if record.Value.unreadable == nil {
			all = append(all, record.Value.location)
		}
	}
	return all, err
}

func (r *Roster) locationRecords(ctx context.Context) (records []meta.Record[part], err error) {
	if err := r.Barrier(ctx); err != nil {
		return nil, err
	}
	err = r.cache.Read(func(view *meta.View[part]) error {
		records, err = view.List(locationPrefix)
		return err
	})
	return records, err
}

// Location returns that of a bookie, by either its name or its address.
func (r *Roster) Location(ctx context.Context, bookie string) (Location, error) {
	found, _, err := r.locationsOf(ctx, bookie)
	if err == nil && len(found) == 0 {
		err = ErrNoLocation
	}
	if err != nil {
		return Location{}, err
	}
	return found[0].Value.location, found[0].Value.unreadable
}

// SetLocation replaces what was said of the bookie, under either its name or its address.
func (r *Roster) SetLocation(ctx context.Context, l Location) error {
	if err := l.validate(); err != nil {
		return err
	}
	old, total, err := r.locationsOf(ctx, l.Bookie)
	if err != nil {
		return err
	}
	if len(old) == 0 && total >= MaxLocations {
		return fmt.Errorf("%w: %d bookies have rack information, which is the limit; delete that of bookies that are gone", ErrRefused, total)
	}
	ops := []meta.Op{meta.Put(locationKey(l.Bookie), meta.Encode(&rosterpb.Location{Bookie: l.Bookie, Group: l.Group, Rack: l.Rack, Hostname: l.Hostname}))}
	for _, alias := range old {
		if alias.Key != locationKey(l.Bookie) {
			ops = append(ops, meta.Delete(alias.Key))
		}
	}
	return r.commit(ctx, ops)
}

// DeleteLocation takes a bookie out of its group, and back to its own rack.
func (r *Roster) DeleteLocation(ctx context.Context, bookie string) error {
	old, _, err := r.locationsOf(ctx, bookie)
	if err == nil && len(old) == 0 {
		err = ErrNoLocation
	}
	if err != nil {
		return err
	}
	var ops []meta.Op
	for _, l := range old {
		ops = append(ops, meta.Delete(l.Key))
	}
	return r.commit(ctx, ops)
}

// locationsOf returns a bookie's locations, and how many all bookies have.
func (r *Roster) locationsOf(ctx context.Context, bookie string) (found []meta.Record[part], total int, _ error) {
	all, err := r.locationRecords(ctx)
	if err != nil {
		return nil, 0, err
	}
	members, err := r.Members()
	known := map[string]bool{locationKey(bookie): true}
	for _, m := range members {
		if !m.Standing.Retired() && (m.Name == bookie || m.Address == bookie) {
			known[locationKey(m.Name)], known[locationKey(m.Address)] = true, true
		}
	}
	for _, l := range all {
		if known[l.Key] {
			found = append(found, l)
		}
	}
	return found, len(all), err
}

func (r *Roster) commit(ctx context.Context, ops []meta.Op) error {
	revision, err := r.store.Commit(ctx, meta.Txn{Then: ops})
	if err == nil {
		_ = r.cache.WaitFor(ctx, revision) // The write stands regardless.
	}
	return err
}
