package roster_test

import (
	"context"
	"reflect"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"geminga/internal/base/meta"
	"geminga/internal/base/meta/memstore"
	"geminga/internal/base/wire/bookiewire"
	"geminga/internal/storage/roster"
	"geminga/internal/storage/roster/rosterpb"
)

func TestLookupReturnsWhatWasRegistered(t *testing.T) {
	run(t, func(r *rig) {
		if _, found, err := roster.Lookup(r.Context(), r.store, "n"); found || err != nil {
			r.Fatalf("before registering: found %v, error %v", found, err)
		}
		reg := registration("n", "a", "host:1")
		for _, change := range []func(){func() {}, func() { reg.Rack = "east" }, func() { reg.Address = "host:2" }} {
			change()
			r.must(r.register(reg))
			got, found, err := roster.Lookup(r.Context(), r.store, "n")
			if err != nil || !found || !reflect.DeepEqual(got, reg) {
				r.Fatalf("got %+v, %v, %v; want %+v", got, found, err, reg)
			}
		}
		before := r.revision()
		r.must(r.register(reg))
		if r.revision() != before {
			r.Fatal("repeating a registration wrote to the store")
		}
	})
}

func TestWipedDiskSupersedesAndOldDiskReturns(t *testing.T) {
	run(t, func(r *rig) {
		old, wiped := registration("n", "a", "host:1"), registration("n", "b", "host:1")
		r.start(old).kill()
		began, before := time.Now(), r.revision()
		r.must(r.register(wiped))
		r.expect("a n superseded", "b n active")
		if r.revision() != before+1 || time.Since(began) != 0 {
			r.Fatalf("taking over at the same address took %d writes and %v", r.revision()-before, time.Since(began))
		}
		r.start(old)
		r.expect("a n active live", "b n superseded")
	})
}

func TestDiskThatIsNotThisNodesIsRefused(t *testing.T) {
	run(t, func(r *rig) {
		r.must(r.register(registration("one", "a", "host:1")))
		r.must(r.register(registration("two", "b", "host:2")))
		r.fails(r.register(registration("two", "a", "host:2")), roster.ErrRefused, `belong to the node named "one"`)
		r.expect("a one active", "b two active")
	})
}

func TestEachStartRenewsTheCookie(t *testing.T) {
	run(t, func(r *rig) {
		reg := registration("n", "a", "host:1")
		r.must(r.register(reg))
		reg.Cookie = []byte("next")
		r.must(r.register(reg))
		known, _, err := roster.Lookup(r.Context(), r.store, "n")
		if r.must(err); string(known.Cookie) != "next" {
			r.Fatalf("the cookie is %q", known.Cookie)
		}
	})
}

func TestDecommissionedBookieNeverReturns(t *testing.T) {
	run(t, func(r *rig) {
		old := registration("n", "a", "host:1")
		r.must(r.register(old))
		r.must(roster.Drain(r.Context(), r.store, "n"))
		r.must(roster.Decommission(r.Context(), r.store, "a"))
		r.fails(r.register(old), roster.ErrRefused, "empty its journal and ledger directories")
		r.must(r.register(registration("n", "b", "host:1")))
		r.fails(r.register(old), roster.ErrRefused, "decommissioned")
		r.expect("a n decommissioned", "b n active")
	})
}

func TestNameOfARunningNodeIsRefused(t *testing.T) {
	for name, id := range map[string]bookiewire.BookieID{"other disks": "b", "a copy of its disks": "a"} {
		t.Run(name, func(t *testing.T) {
			run(t, func(r *rig) {
				r.start(registration("n", "a", "host:1"))
				before := r.revision()
				r.fails(r.register(registration("n", id, "other:1")), roster.ErrNameInUse, `running at "host:1"`)
				if r.revision() != before {
					r.Fatal("a refused node wrote to the store")
				}
				ctx, cancel := context.WithTimeout(r.Context(), time.Second)
				defer cancel()
				r.fails(roster.Register(ctx, r.store, registration("n", id, "other:1")), context.DeadlineExceeded, "")
			})
		})
	}
}

func TestKilledPredecessorElsewhereIsWaitedOut(t *testing.T) {
	run(t, func(r *rig) {
		r.start(registration("n", "a", "host:1")).kill()
		began := time.Now()
		r.start(registration("n", "b", "other:1"))
		if waited := time.Since(began); waited < roster.LeaseTTL || waited > roster.LeaseTTL+time.Second {
			r.Fatalf("waited %v for a lease of %v", waited, roster.LeaseTTL)
		}
		r.expect("a n superseded", "b n active live")
	})
}

func TestOnlyOneOfTwoNodesStartingUnderOneNameRuns(t *testing.T) {
	first, second := registration("n", "a", "host:1"), registration("n", "b", "other:1")
	t.Run("the second registers before the first is live", func(t *testing.T) {
		run(t, func(r *rig) {
			r.must(r.register(first))
			r.start(second)
			_, err := r.announce(first)
			r.fails(err, roster.ErrNameInUse, "other:1")
			r.expect("a n superseded", "b n active live")
		})
	})
	t.Run("the first goes live during the second's write", func(t *testing.T) {
		run(t, func(r *rig) {
			r.must(r.register(first))
			r.onNextCommit(func() memstore.Fault {
				_, err := r.announce(first)
				r.must(err)
				return memstore.Fault{}
			})
			r.fails(r.register(second), roster.ErrNameInUse, "host:1")
			r.expect("a n active live")
		})
	})
	t.Run("both find the name free", func(t *testing.T) {
		run(t, func(r *rig) {
			r.onNextCommit(func() memstore.Fault {
				r.start(first)
				return memstore.Fault{}
			})
			r.fails(r.register(second), roster.ErrNameInUse, "host:1")
			r.expect("a n active live")
		})
	})
}

func TestWritesOfUnknownOutcomeAreSettled(t *testing.T) {
	for name, fault := range map[string]memstore.Fault{
		"lost reply": {LoseReply: true}, "lost request": {Drop: true}, "late request": {Delay: time.Minute},
	} {
		t.Run(name, func(t *testing.T) {
			run(t, func(r *rig) {
				inject := func() { r.onNextCommit(func() memstore.Fault { return fault }) }
				r.must(r.register(registration("n", "a", "")))
				inject()
				r.must(r.register(registration("n", "b", "")))
				inject()
				r.must(roster.Drain(r.Context(), r.store, "n"))
				r.expect("a n superseded", "b n draining")

				r.must(r.register(registration("n", "a", "")))
				time.Sleep(2 * time.Minute)
				r.expect("a n active", "b n superseded")
			})
		})
	}
}

func TestRegisterGivesUpOnAStoreThatTakesNoWrites(t *testing.T) {
	run(t, func(r *rig) {
		r.store.SetFault(func(c memstore.Call) memstore.Fault { return memstore.Fault{Drop: c.Kind == memstore.Commit} })
		r.fails(r.register(registration("n", "a", "")), meta.ErrUnavailable, "register")
	})
}

func TestStandingMovesOnlyAlongItsTransitions(t *testing.T) {
	run(t, func(r *rig) {
		ctx, reg := r.Context(), registration("n", "a", "host:1")
		r.fails(roster.Drain(ctx, r.store, "n"), roster.ErrUnknown, `"n"`)
		r.fails(roster.Undrain(ctx, r.store, "n"), roster.ErrUnknown, `"n"`)
		r.fails(roster.Decommission(ctx, r.store, "a"), roster.ErrUnknown, `"a"`)

		r.must(r.register(reg))
		r.fails(roster.Decommission(ctx, r.store, "a"), roster.ErrRefused, "it is active")
		for range 2 {
			r.must(roster.Drain(ctx, r.store, "n"))
		}
		reg.Address = "host:2"
		r.must(r.register(reg))
		r.expect("a n draining")

		r.onNextCommit(func() memstore.Fault {
			r.must(roster.Undrain(ctx, r.store, "n"))
			return memstore.Fault{}
		})
		r.fails(roster.Decommission(ctx, r.store, "a"), roster.ErrRefused, "it is active")

		r.must(roster.Drain(ctx, r.store, "n"))
		for range 2 {
			r.must(roster.Decommission(ctx, r.store, "a"))
		}
		r.must(roster.Drain(ctx, r.store, "n"))
		r.fails(roster.Undrain(ctx, r.store, "n"), roster.ErrRefused, "already decommissioned")
		r.expect("a n decommissioned")
	})
}

func TestNamesStayText(t *testing.T) {
	run(t, func(r *rig) {
		names := []string{"a/b", "a%2Fb", "../live/0", "ünï code", strings.Repeat("/", roster.MaxTextLen)}
		for i, name := range names {
			r.must(r.register(registration(name, bookiewire.BookieID(rune('0'+i)), "")))
		}
		for i, m := range r.members() {
			reg, _, err := roster.Lookup(r.Context(), r.store, names[i])
			if m.Name != names[i] || m.Standing != roster.Active || m.Live || reg.ID != m.ID || err != nil {
				r.Errorf("%q is listed as %+v, and looked up as %+v, %v", names[i], m, reg, err)
			}
		}

		before := r.revision()
		for _, bad := range []string{"new\nline", "\xff", strings.Repeat("x", 1<<20)} {
			r.fails(r.register(registration(bad, "z", "")), roster.ErrInvalid, "node name")
			r.fails(r.register(registration("z", "z", bad)), roster.ErrInvalid, "address")
			r.fails(r.register(roster.Registration{Name: "z", ID: "z", Rack: bad}), roster.ErrInvalid, "rack")
			r.fails(roster.Drain(r.Context(), r.store, bad), roster.ErrInvalid, "node name")
		}
		r.fails(r.register(registration(" ", "z", "")), roster.ErrInvalid, "blank")
		r.fails(r.register(registration("z", "", "")), roster.ErrInvalid, "bookie id")
		if r.revision() != before {
			r.Fatal("bad text reached the store")
		}
	})
}

func TestMembersFailsRatherThanLeaveABookieOut(t *testing.T) {
	run(t, func(r *rig) {
		r.must(r.register(registration("n", "a", "")))
		r.store.SetDown(true)
		late := roster.Open(r.store, nil)
		defer late.Close()
		synctest.Wait()
		_, err := late.Members()
		r.fails(err, meta.ErrNotLoaded, "")
		r.store.SetDown(false)

		_, err = r.store.Commit(r.Context(), meta.Txn{Then: []meta.Op{
			meta.Put("bookies/ids/a", meta.Encode(&rosterpb.Bookie{Name: "n", Standing: 9})),
		}})
		r.must(err)
		r.must(late.Barrier(r.Context()))
		_, err = late.Members()
		r.fails(err, meta.ErrBadRecord, "unknown standing 9")
		r.fails(r.register(registration("n", "b", "")), meta.ErrBadRecord, "unknown standing 9")
	})
}
