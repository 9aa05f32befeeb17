package repair

import (
	"slices"
	"testing"
	"time"

	"geminga/internal/storage/objstore"
)

func (r *rig) release(g *log) (key string) {
	r.t.Helper()
	_, err := r.broker.ledgers.Offload(r.ctx, g.ID(), r.objects.URL())
	must(r.t, err)
	status, err := r.broker.ledgers.Release(r.ctx, g.ID())
	must(r.t, err)
	return status.Key
}

func TestAReleasedLedgerNeedsNoBookies(t *testing.T) {
	inCluster(t, 3, Options{SweepInterval: time.Minute}, func(t *testing.T, r *rig) {
		g := r.create(quorums(3, 3, 2))
		must(t, g.append(10))
		g.close()
		absent := r.nodes[2]
		r.kill(absent)
		key := r.release(g)
		must(t, objstore.PutBytes(r.ctx, r.objects, key[:len(key)-16]+"0123456789abcdef", []byte("leaked"), objstore.PutOptions{}))
		time.Sleep(2 * time.Minute)
		if s := r.status(); s.UnderReplicatedLedgers+s.LostLedgerCount > 0 || !slices.Equal(r.objects.Keys(), []string{key}) {
			t.Fatalf("the status is %+v, and the store has %q", s, r.objects.Keys())
		}
		r.start(absent)
		time.Sleep(time.Minute)
		for _, n := range r.nodes {
			if held := r.held(n); len(held) > 0 {
				t.Fatalf("%s still holds %v", n.name, held)
			}
		}
		r.checkReadable([]*log{g})
	})
}

func TestALostObjectIsReportedUntilItIsAccepted(t *testing.T) {
	inCluster(t, 1, Options{}, func(t *testing.T, r *rig) {
		g := r.create(quorums(1, 1, 1))
		must(t, g.append(10))
		g.close()
		r.objects.Lose(r.release(g))
		if _, err := g.Read(r.ctx, 0, 0, 0); err == nil {
			t.Fatal("a lost object was read")
		}
		r.await("the loss is reported", func(s Status) bool { return s.LostLedgerCount == 1 })
		if accepted, err := r.monitor.AcceptLoss(r.ctx, nil); err != nil || len(accepted) != 1 {
			t.Fatalf("got %v and %v", accepted, err)
		}
		r.await("the report is clear", func(s Status) bool { return s.LostLedgerCount == 0 })
	})
}
