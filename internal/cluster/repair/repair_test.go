package repair

import (
	"errors"
	"slices"
	"testing"
	"time"

	"geminga/internal/base/meta"
	"geminga/internal/base/meta/memstore"
	"geminga/internal/storage/ledger"
	"geminga/internal/storage/roster"
)

func quorums(e, w, a int) ledger.Quorums { return ledger.Quorums{Ensemble: e, Write: w, Ack: a} }

func TestWipingEachBookieInTurnLosesNothing(t *testing.T) {
	for _, q := range []ledger.Quorums{quorums(2, 2, 2), quorums(3, 3, 2), quorums(4, 3, 2), quorums(5, 3, 2)} {
		t.Run(q.String(), func(t *testing.T) {
			inCluster(t, max(3, q.Ensemble), Options{}, func(t *testing.T, r *rig) {
				logs := r.fill(q, 8)
				for _, n := range r.nodes {
					r.awaitRepair()
					r.wipe(n)
					if s := r.status(); s.UnderReplicatedLedgers == 0 || s.Current {
						t.Fatalf("straight after a kill: %+v", s)
					}
					r.start(n)
					must(t, logs[1].append(3))
					r.awaitRepair()
					r.checkCopies(logs, q.Write)
				}
				r.checkReadable(logs)
			})
		})
	}
}

func TestNoAllClearWithoutAnAuditor(t *testing.T) {
	inCluster(t, 0, Options{}, func(t *testing.T, r *rig) {
		if s := r.status(); s.UnderReplicatedLedgers == 0 || s.Current {
			t.Errorf("got %+v", s)
		}
	})
}

func TestABookieThatStaysDownIsReplacedAfterADelay(t *testing.T) {
	inCluster(t, 4, Options{}, func(t *testing.T, r *rig) {
		logs := r.fill(quorums(3, 3, 2), 12)
		r.awaitRepair()
		auditor := r.nodes[slices.IndexFunc(r.nodes, func(n *node) bool { return n.name == r.status().Auditor })]
		before := len(r.held(auditor))
		r.kill(auditor)
		if took := r.awaitRepair(); took < 15*time.Second || took > 30*time.Second {
			t.Errorf("repaired after %v", took)
		}
		r.checkCopies(logs, 3)
		// The idle writers moved by themselves, and were not fenced.
		for i := 1; i < len(logs); i += 2 {
			must(t, logs[i].append(1))
			logs[i].close()
		}
		r.start(auditor)
		time.Sleep(time.Minute)
		if held := r.held(auditor); before == 0 || len(held) > 0 {
			t.Errorf("of %d ledgers, the bookie still holds %v", before, held)
		}
		r.checkCopies(logs, 3)
	})
}

func TestWithNoSpareWritersGoOnAndTheBookieCatchesUp(t *testing.T) {
	inCluster(t, 3, Options{}, func(t *testing.T, r *rig) {
		q := quorums(3, 3, 2)
		logs := r.fill(q, 4)
		r.kill(r.nodes[2])
		time.Sleep(2 * time.Minute)
		must(t, logs[1].append(5))
		logs = append(logs, r.fill(q, 4)...)
		r.await("it asks for a bookie", func(s Status) bool {
			return s.Current && s.UnderReplicatedLedgers == 8 && s.WaitingForBookies == 8
		})
		r.start(r.nodes[2])
		r.awaitRepair()
		r.checkCopies(logs, 3)
		must(t, logs[1].append(1))
	})
}

func TestALedgerWhoseWriterIsGoneIsRecoveredAfterTheGrace(t *testing.T) {
	inCluster(t, 2, Options{OpenLedgerGrace: time.Minute}, func(t *testing.T, r *rig) {
		g := r.create(quorums(2, 2, 2))
		must(t, g.append(5))
		g.abandon()
		r.wipe(r.nodes[0])
		r.start(r.nodes[0])
		if took := r.awaitRepair(); took < time.Minute || took > 70*time.Second {
			t.Errorf("repaired after %v", took)
		}
		r.checkCopies([]*log{g}, 2)
	})
}

func TestRotIsMendedFromAReplica(t *testing.T) {
	inCluster(t, 2, Options{}, func(t *testing.T, r *rig) {
		logs := r.fill(quorums(2, 2, 2), 6)
		time.Sleep(time.Minute)
		r.spoil(r.nodes[0])
		time.Sleep(90 * time.Minute)
		if r.nodes[0].bookie.Stats().Damage == 0 {
			t.Fatal("the scrubber found nothing")
		}
		r.awaitRepair()
		r.kill(r.nodes[1])
		r.checkReadable(logs)
	})
}

func TestLossIsReportedUntilAccepted(t *testing.T) {
	inCluster(t, 1, Options{}, func(t *testing.T, r *rig) {
		logs := r.fill(quorums(1, 1, 1), 3)
		r.wipe(r.nodes[0])
		r.start(r.nodes[0])
		want := []LostLedger{{ID: logs[2].ID(), Owner: "test"}}
		r.await("the loss shows", func(s Status) bool { return s.UnderReplicatedLedgers == 1 && slices.Equal(s.LostLedgers, want) })
		time.Sleep(time.Hour)
		accepted, err := r.monitor.AcceptLoss(r.ctx, nil)
		if must(t, err); !slices.Equal(accepted, want) {
			t.Errorf("accepted %v", accepted)
		}
		r.awaitRepair()
		_, err = logs[2].Read(r.ctx, 0, 9, 1<<20)
		if lost, ok := errors.AsType[*ledger.LostError](err); !ok || lost.Through != 9 {
			t.Errorf("got %v", err)
		}
	})
}

func TestDecommissionWaitsForASpareAndKeepsToItsRate(t *testing.T) {
	inCluster(t, 1, Options{BytesPerSecond: 10_000}, func(t *testing.T, r *rig) {
		logs, leaving := r.fill(quorums(1, 1, 1), 10), r.nodes[0]
		must(t, roster.Drain(r.ctx, r.store, leaving.name))
		r.await("it asks for a bookie", func(s Status) bool {
			return s.Current && s.UnderReplicatedLedgers == 0 && s.WaitingForBookies == 10 && s.Remaining[leaving.bookie.ID()] == 10
		})
		r.add()
		took := r.await("the bookie is decommissioned", func(s Status) bool {
			members, err := r.broker.roster.Members()
			must(t, err)
			return s.Current && slices.ContainsFunc(members, func(m roster.Member) bool { return m.Standing == roster.Decommissioned })
		})
		if took < 19*time.Second || took > 30*time.Second {
			t.Errorf("200 kB moved in %v", took)
		}
		r.kill(leaving)
		r.checkReadable(logs)
		must(t, logs[1].append(1))
	})
}

func TestAnOutageOfTheStoreMovesNothing(t *testing.T) {
	inCluster(t, 5, Options{}, func(t *testing.T, r *rig) {
		logs := r.fill(quorums(3, 3, 2), 8)
		r.awaitRepair()
		r.store.SetDown(true)
		time.Sleep(2 * time.Minute)
		must(t, logs[1].append(1))
		r.store.ExpireLeases()
		r.store.SetDown(false)
		time.Sleep(2 * time.Minute)
		r.awaitRepair()
		listed, err := r.broker.ledgers.List(r.ctx)
		must(t, err)
		for _, l := range listed {
			if len(l.Bookies) != 3 {
				t.Errorf("ledger %d names %v", l.ID, l.Bookies)
			}
		}
		must(t, logs[1].append(1))
	})
}

func TestABookieSweepsWhatWasDeletedInItsAbsence(t *testing.T) {
	inCluster(t, 3, Options{}, func(t *testing.T, r *rig) {
		logs, absent := r.fill(quorums(3, 3, 2), 6)[2:], r.nodes[0]
		r.kill(absent)
		_, err := r.store.Commit(r.ctx, meta.Txn{Then: []meta.Op{ledger.DeleteOp(logs[0].ID()), ledger.DeleteOp(logs[1].ID())}})
		must(t, err)
		r.broker.ledgers.Collect()
		time.Sleep(time.Minute)
		r.start(absent)
		time.Sleep(time.Minute)
		if held := r.held(absent); !slices.Equal(held, []int64{logs[2].ID(), logs[3].ID()}) {
			t.Errorf("the bookie holds %v", held)
		}
	})
}

func TestAnotherClustersStoreSweepsNothing(t *testing.T) {
	inCluster(t, 1, Options{}, func(t *testing.T, r *rig) {
		r.fill(quorums(1, 1, 1), 4)
		before := r.held(r.nodes[0])
		_, err := r.store.Commit(r.ctx, meta.Txn{Then: []meta.Op{meta.DeletePrefix("ledgers/"), meta.DeletePrefix("cluster")}})
		must(t, err)
		time.Sleep(time.Hour)
		if held := r.held(r.nodes[0]); len(before) == 0 || !slices.Equal(held, before) {
			t.Errorf("of %v, the bookie still holds %v", before, held)
		}
	})
}

func TestASoundClusterAsksNothingOfTheStore(t *testing.T) {
	inCluster(t, 3, Options{}, func(t *testing.T, r *rig) {
		r.fill(quorums(3, 3, 2), 4)
		time.Sleep(time.Minute)
		r.store.SetFault(func(call memstore.Call) memstore.Fault {
			if call.Kind == memstore.Commit || call.Kind == memstore.Get || call.Kind == memstore.List {
				t.Errorf("unprompted: %+v", call)
			}
			return memstore.Fault{}
		})
		time.Sleep(5 * time.Minute)
		r.store.SetFault(nil)
	})
}

func TestADeletionThatWaitsForADeadBookieDoesNotStopItsDecommission(t *testing.T) {
	inCluster(t, 2, Options{}, func(t *testing.T, r *rig) {
		g, dead := r.create(quorums(2, 2, 1)), r.nodes[0]
		must(t, g.append(5))
		g.abandon()
		r.kill(dead)
		_, err := r.store.Commit(r.ctx, meta.Txn{Then: []meta.Op{ledger.DeleteOp(g.ID())}})
		must(t, err)
		r.broker.ledgers.Collect()
		must(t, roster.Drain(r.ctx, r.store, dead.name))
		r.await("the ledger is gone", func(Status) bool {
			_, err := r.broker.ledgers.Open(r.ctx, g.ID())
			return errors.Is(err, ledger.ErrNotFound)
		})
	})
}

func TestRotAtTheEndOfAnOpenLedgerIsReportedAndCanBeAccepted(t *testing.T) {
	inCluster(t, 1, Options{}, func(t *testing.T, r *rig) {
		g := r.create(quorums(1, 1, 1))
		must(t, g.append(20))
		g.abandon()
		time.Sleep(time.Minute)
		r.spoil(r.nodes[0])
		r.kill(r.nodes[0])
		r.start(r.nodes[0])
		if _, err := r.broker.ledgers.Recover(r.ctx, g.ID()); !errors.Is(err, ledger.ErrDamaged) {
			t.Fatalf("recovery gave %v", err)
		}
		r.await("the loss shows", func(s Status) bool { return s.LostLedgerCount == 1 })
		_, err := r.monitor.AcceptLoss(r.ctx, nil)
		must(t, err)
		l, err := r.broker.ledgers.Recover(r.ctx, g.ID())
		if must(t, err); l.End().LastEntry != 19 {
			t.Errorf("it ends at %+v", l.End())
		}
		r.awaitRepair()
	})
}
