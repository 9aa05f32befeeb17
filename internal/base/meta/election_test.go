package meta_test

import (
	"context"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"geminga/internal/base/meta"
	"geminga/internal/base/meta/memstore"
	"geminga/internal/base/meta/metapb"
)

const ttl = meta.DefaultSessionTTL

type reign struct {
	ctx  context.Context
	term meta.Term
}

// campaign returns a candidate's terms, and a function that stops it.
func campaign(t *testing.T, s meta.Backend, name string) (<-chan reign, func()) {
	reigns, done := make(chan reign, 100), make(chan struct{})
	ctx, cancel := context.WithCancel(t.Context())
	go func() {
		defer close(done)
		meta.Campaign(ctx, s, "leader", name, meta.SessionOptions{}, func(ctx context.Context, term meta.Term) {
			reigns <- reign{ctx, term}
			<-ctx.Done()
		})
	}()
	stop := func() {
		cancel()
		<-done
	}
	t.Cleanup(stop)
	return reigns, stop
}

func (r reign) write(s meta.Store) error {
	_, err := s.Commit(context.Background(), meta.Txn{If: []meta.Cond{r.term.Holds()}, Then: []meta.Op{put("work", "")}})
	return err
}

func wantLeader(t *testing.T, s meta.Store, want string) {
	t.Helper()
	var leader metapb.Leader
	kv, err := s.Get(t.Context(), "leader")
	if err == nil && kv.Exists() {
		err = meta.Decode(kv, &leader)
	}
	if got := string(leader.GetName()); err != nil || got != want {
		t.Fatalf("the leader is %q, %v; want %q", got, err, want)
	}
}

func testCleanStopHandsTheLeadOver(t *testing.T, s meta.Backend) {
	a, stopA := campaign(t, s, "a")
	first := <-a
	b, stopB := campaign(t, s, "b")
	check(t, first.write(s))
	wantLeader(t, s, "a")
	stopA()
	wantErr(t, first.write(s), meta.ErrConflict)
	check(t, (<-b).write(s))
	stopB()
	wantLeader(t, s, "")
}

func TestIdleCandidatesOnlyRenewOneLease(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := memstore.New()
		a, _ := campaign(t, s, "a")
		leader := <-a
		b, _ := campaign(t, s, "b")
		synctest.Wait()
		var renewals atomic.Int64
		s.SetFault(func(c memstore.Call) memstore.Fault {
			if renewals.Add(1); c.Kind != memstore.Renew {
				t.Errorf("a call of kind %d", c.Kind)
			}
			return memstore.Fault{}
		})
		time.Sleep(100*ttl + time.Second)
		s.SetFault(nil)
		if renewals.Load() != 300 || leader.ctx.Err() != nil || len(b) > 0 {
			t.Errorf("%d renewals; the leader has %v; the other led %d times", renewals.Load(), leader.ctx.Err(), len(b))
		}
	})
}

func TestLeaderOutlastsAShortOutageButNotItsLease(t *testing.T) {
	for label, fault := range map[string]memstore.Fault{"refused": {Drop: true}, "unanswered": {Drop: true, Delay: ttl}} {
		t.Run(label, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				s := memstore.New()
				a, _ := campaign(t, s, "a")
				leader := <-a
				cutOff := func(d time.Duration) {
					s.HoldWatches(true)
					s.SetFault(func(memstore.Call) memstore.Fault { return fault })
					time.Sleep(d)
					synctest.Wait()
					s.SetFault(nil)
				}
				cutOff(ttl / 2)
				time.Sleep(ttl)
				check(t, leader.ctx.Err())
				if cutOff(ttl); leader.ctx.Err() == nil {
					t.Fatal("it still leads")
				}
				s.HoldWatches(false)
				check(t, (<-a).write(s))
				wantErr(t, leader.write(s), meta.ErrConflict)
				time.Sleep(ttl) // For the delayed calls.
			})
		})
	}
}

func TestLeaderThatMissedItsEndIsFenced(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := memstore.New()
		a, _ := campaign(t, s, "a")
		leader := <-a
		s.HoldWatches(true)
		s.ExpireLeases()
		b, _ := campaign(t, s, "b")
		check(t, (<-b).write(s))
		check(t, leader.ctx.Err())
		wantErr(t, leader.write(s), meta.ErrConflict)
		<-leader.ctx.Done()
	})
}

func TestNamesakeTakesOverAtOnceAndOnlyOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := memstore.New()
		old, _ := campaign(t, s, "a")
		former := <-old
		restarted, _ := campaign(t, s, "a")
		synctest.Wait()
		if len(restarted) != 1 || former.ctx.Err() == nil {
			t.Fatalf("the new process has %d terms, and the old one %v", len(restarted), former.ctx.Err())
		}
		wantErr(t, former.write(s), meta.ErrConflict)
		time.Sleep(time.Hour)
		check(t, (<-restarted).write(s))
	})
}

func TestWinWhoseReplyWasLostIsUndoneAndRepeated(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := memstore.New()
		s.SetFault(func(c memstore.Call) memstore.Fault { return memstore.Fault{LoseReply: c.Kind == memstore.Commit} })
		a, _ := campaign(t, s, "a")
		time.Sleep(time.Minute + time.Millisecond)
		wantLeader(t, s, "")
		s.SetFault(nil)
		check(t, (<-a).write(s))
	})
}

func TestLeaderWhoseWorkEndsResigns(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := memstore.New()
		giveUp := make(chan struct{})
		go meta.Campaign(t.Context(), s, "leader", "a", meta.SessionOptions{}, func(context.Context, meta.Term) { <-giveUp })
		synctest.Wait()
		campaign(t, s, "b")
		close(giveUp)
		synctest.Wait()
		wantLeader(t, s, "b")
	})
}
