package broker_test

import (
	"slices"
	"testing"
	"time"

	"geminga/internal/topics/catalog"
)

// A client that outlives the old cluster takes a message for a repeat unless its id is higher.
func TestNewIDsFollowTheOldClustersWhereNoLedgerWasRestored(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		r.start()
		r.stock(topicName, 0)
		for range 2 {
			r.must(r.Unload(t.Context(), topicName))
			r.topic().Maintain()
			time.Sleep(5 * time.Minute)
			r.must(r.Unload(t.Context(), topicName))
			a := r.archive()
			if len(a.objects) > 0 {
				t.Fatalf("the backup has %d ledgers", len(a.objects))
			}
			lost := r.producer().publish(35)
			r.destroy()
			r.restoreArchive(a)
			c := r.subscribe("s")
			sent := r.producer().publish(1)
			if last := lost[len(lost)-1].id; sent[0].id.Compare(last) <= 0 {
				t.Fatalf("%v follows %v", sent[0].id, last)
			}
			r.expect(c, sent)
			r.must(<-c.ack(true, sent...))
		}
	})
}

func TestGroupsOutliveTheRestoreOfAnOldBackup(t *testing.T) {
	run(t, func(_ *testing.T, r *rig) {
		r.start()
		r.stockFor("g").commit(5)
		a := r.archive()
		r.destroy()
		time.Sleep(2 * time.Hour) // The rig keeps offsets for one.
		r.restoreArchive(a)
		g := r.group("g")
		g.expectSegments(45*time.Minute, 4)
		g.expect(5)
		g.expectSegments(30*time.Minute, 0)
	})
}

func TestATenantWithNoNamespaceIsRestored(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		r.start()
		_, err := r.catalog.CreateTenant(t.Context(), "alone", catalog.TenantSpec{AdminRoles: []string{"boss"}, AllowedClusters: []string{"old"}})
		r.must(err)
		a := r.archive()
		r.destroy()
		r.restoreArchive(a)
		got, err := r.catalog.Tenant(t.Context(), "alone")
		if r.must(err); !slices.Equal(got.AdminRoles, []string{"boss"}) || !slices.Equal(got.AllowedClusters, []string{"new"}) {
			t.Fatalf("got %+v", got)
		}
	})
}
