package roster_test

import (
	"log/slog"
	"strings"
	"testing"

	"geminga/internal/base/meta"
	"geminga/internal/base/meta/memstore"
	"geminga/internal/storage/roster"
)

func TestALocationGoesByNameOrAddress(t *testing.T) {
	ctx, store := t.Context(), memstore.New()
	r, bookies := &rig{T: t}, roster.Open(store, nil)
	defer bookies.Close()
	expect := func(group, rack string, locations int) {
		t.Helper()
		all, err := bookies.Locations(ctx)
		r.must(err)
		members, err := bookies.Members()
		if r.must(err); members[0].Group != group || members[0].Rack != rack || len(all) != locations {
			t.Fatalf("the bookie is %+v, and the locations are %+v", members[0], all)
		}
	}
	r.must(bookies.SetLocation(ctx, roster.Location{Bookie: "host:3181", Group: "gold", Rack: "/east"}))
	r.must(roster.Register(ctx, store, roster.Registration{Name: "a/b", ID: "1", Cookie: []byte{1}, Address: "host:3181", Rack: "own"}))
	expect("gold", "/east", 1)
	r.must(bookies.SetLocation(ctx, roster.Location{Bookie: "a/b", Group: "silver"}))
	expect("silver", "own", 1)

	for _, bad := range []roster.Location{
		{Group: "a,b"}, {Group: " "}, {Group: "a "}, {Group: "g", Rack: "\x1b"}, {Group: "g", Hostname: "\xff"}, {Group: strings.Repeat("g", 256)},
	} {
		bad.Bookie = "a/b"
		r.fails(bookies.SetLocation(ctx, bad), roster.ErrInvalid, "")
	}
	expect("silver", "own", 1)

	r.must(bookies.DeleteLocation(ctx, "host:3181"))
	expect("", "own", 0)
	r.fails(bookies.DeleteLocation(ctx, "a/b"), roster.ErrNoLocation, "")
}

func TestAnUnreadableLocationCostsOnlyItsBookie(t *testing.T) {
	var logged strings.Builder
	ctx, store := t.Context(), memstore.New()
	r, bookies := &rig{T: t}, roster.Open(store, slog.New(slog.NewTextHandler(&logged, nil)))
	defer bookies.Close()
	r.must(roster.Register(ctx, store, roster.Registration{Name: "a", ID: "1", Cookie: []byte{1}, Address: "a:3181"}))
	r.must(roster.Register(ctx, store, roster.Registration{Name: "b", ID: "2", Cookie: []byte{2}, Address: "b:3181"}))
	damage := func() {
		_, err := store.Commit(ctx, meta.Txn{Then: []meta.Op{meta.Put("bookies/locations/a", []byte("junk"))}})
		r.must(err)
	}
	expect := func(group string, locations int) {
		t.Helper()
		all, err := bookies.Locations(ctx)
		r.must(err)
		members, err := bookies.Members()
		if r.must(err); members[0].Group != group || members[1].Group != "gold" || len(all) != locations {
			t.Fatalf("the bookies are %+v, and the locations are %+v", members, all)
		}
	}
	damage()
	r.must(bookies.SetLocation(ctx, roster.Location{Bookie: "b", Group: "gold"}))
	expect(roster.UnknownGroup, 1)
	_, err := bookies.Location(ctx, "a:3181")
	r.fails(err, meta.ErrBadRecord, "set-bookie-rack")
	if !strings.Contains(logged.String(), "bookies/locations/a") {
		t.Errorf("the log does not name the record: %q", logged.String())
	}
	r.fails(bookies.SetLocation(ctx, roster.Location{Bookie: "b", Group: roster.UnknownGroup}), roster.ErrInvalid, "")

	r.must(bookies.SetLocation(ctx, roster.Location{Bookie: "a:3181", Group: "silver"}))
	expect("silver", 2)
	damage()
	expect(roster.UnknownGroup, 2)
	r.must(bookies.DeleteLocation(ctx, "a"))
	expect("", 1)
}
