package roster_test

import (
	"bytes"
	"testing"

	"geminga/internal/base/meta"
	"geminga/internal/storage/roster"
)

func (r *rig) wantGrowing(want bool) {
	r.Helper()
	r.must(r.roster.Barrier(r.Context()))
	if got, err := r.roster.Growing(); got != want || err != nil {
		r.Fatalf("growing is %t, %v", got, err)
	}
}

func TestAStandaloneBookieTakesItsNodesNameOnce(t *testing.T) {
	for _, name := range []string{"a", "standalone"} {
		run(t, func(r *rig) {
			was := registration("standalone", "id", "")
			r.must(r.register(was))
			// The server was killed, so its lease still runs.
			killed, err := roster.Announce(r.Context(), r.store, was, func() roster.Figures { return roster.Figures{} }, nil)
			r.must(err)
			defer func() { r.must(killed.Close(r.Context())) }()
			r.wantGrowing(false)

			for range 2 {
				r.must(roster.Adopt(r.Context(), r.store, "standalone", name))
			}
			if known, _, err := roster.Lookup(r.Context(), r.store, name); err != nil || known.ID != was.ID || !bytes.Equal(known.Cookie, was.Cookie) {
				r.Fatalf("%s is %+v, %v", name, known, err)
			}
			r.must(r.register(registration(name, "id", "a:3181")))
			r.wantGrowing(true)

			_, err = r.store.Commit(r.Context(), roster.EndGrowth())
			r.must(err)
			r.must(roster.Adopt(r.Context(), r.store, "standalone", name))
			r.wantGrowing(false)
			_, err = r.store.Commit(r.Context(), roster.EndGrowth())
			r.fails(err, meta.ErrConflict, "")
		})
	}
}

func TestAStandaloneBookieTakesNobodyElsesName(t *testing.T) {
	run(t, func(r *rig) {
		r.must(r.register(registration("standalone", "old", "")))
		r.must(r.register(registration("a", "new", "a:3181")))
		r.fails(roster.Adopt(r.Context(), r.store, "standalone", "a"), roster.ErrNameInUse, "a:3181")
		r.wantGrowing(false)
	})
}
