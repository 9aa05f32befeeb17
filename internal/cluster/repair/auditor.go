package repair

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	"google.golang.org/protobuf/proto"

	"geminga/internal/base/meta"
	"geminga/internal/base/wire/bookiewire"
	"geminga/internal/cluster/repair/repairpb"
	"geminga/internal/storage/ledger"
	"geminga/internal/storage/roster"
)

const (
	// concurrentAudits is how many ledgers are audited at once.
	concurrentAudits = 16
	// roundInterval is the least time between rounds, which bounds the reports.
	roundInterval = 250 * time.Millisecond
	// failedRoundPause follows a round that the store failed.
	failedRoundPause = time.Second
)

// auditor is one term of office. Its state belongs to the goroutine in run.
type auditor struct {
	Options
	term     meta.Term
	requests *meta.Cache[int64]
	wishes   *meta.Cache[wish]
	work     *worklist
	crew     *crew

	// view is what every ledger has been audited under.
	view        view
	fingerprint []byte
	// fullAudit is when the last audit of every ledger began, or zero.
	fullAudit time.Time
	published *repairpb.Report
	// wish is what the worklist follows, and listings counts those made for it.
	wish     meta.Record[wish]
	listings int
	// topics holds the names of the reported lost ledgers' partitions, by owner.
	topics map[string]string
}

func newAuditor(opts Options, term meta.Term) *auditor {
	return &auditor{Options: opts, term: term, work: newWorklist(opts.OpenLedgerGrace), crew: newCrew(opts)}
}

// run alternates between a round, which looks at the cluster as it now is, and
// repairs, which go on until there is cause for another.
func (a *auditor) run(ctx context.Context) {
	a.requests = meta.NewCache(a.Store, ledger.AuditPrefix, ledger.AuditRequested, a.Logger)
	defer a.requests.Close()
	a.wishes = meta.NewCache(a.Store, wishKey, decodeWish, a.Logger)
	defer a.wishes.Close()
	defer a.crew.wait()
	for failing := false; ctx.Err() == nil; {
		news := [...]<-chan struct{}{a.Roster.Changed(), a.Fleet.Changed(), a.requests.Changed(), a.wishes.Changed()}
		err := a.round(ctx)
		if err != nil && ctx.Err() == nil && !failing {
			a.Logger.Warn("cannot audit the ledgers; still trying", "error", err)
		}
		deadline := a.fullAudit.Add(a.AuditInterval)
		if failing = err != nil; failing {
			deadline = time.Now().Add(failedRoundPause)
		}
		a.repairUntil(ctx, deadline, news)
	}
}

// repairUntil returns at the deadline, or soon after news or a finished task.
func (a *auditor) repairUntil(ctx context.Context, deadline time.Time, news [4]<-chan struct{}) {
	earliest := time.Now().Add(roundInterval)
	queue, next := a.work.due(time.Now())
	if !next.IsZero() && next.Before(deadline) {
		deadline = next
	}
	timer := time.NewTimer(max(time.Until(deadline), roundInterval))
	defer timer.Stop()
	for {
		for ; len(queue) > 0 && a.crew.hasRoom(); queue = queue[1:] {
			if t, ok := a.work.start(queue[0], time.Now()); ok {
				a.crew.start(ctx, t)
			}
		}
		select {
		case done := <-a.crew.results:
			a.crew.running--
			a.finished(done)
		case <-news[0]:
		case <-news[1]:
		case <-news[2]:
		case <-news[3]:
		case <-timer.C:
			return
		case <-ctx.Done():
			return
		}
		news = [4]<-chan struct{}{}
		timer.Reset(time.Until(earliest))
	}
}

func (a *auditor) finished(done result) {
	if err := errors.Join(done.err, done.raiseErr); err != nil {
		a.Logger.Debug("a ledger is not yet repaired", "error", err)
	}
	if done.raise != nil {
		a.work.raised(done.ledger, *done.raise, done.raiseErr, time.Now())
	}
	if a.work.finished(done.ledger, done.left, time.Now()) {
		a.logLoss(done.ledger, *done.left)
	}
}

func (a *auditor) logLoss(id int64, f ledger.Finding) {
	a.Logger.Error("a ledger has entries with no copy within reach; bring its bookies or its object back, or give them up with `geminga bookies accept-loss`",
		"ledger", id, "owner", f.Owner)
}

func (a *auditor) round(ctx context.Context) error {
	if a.view == nil {
		if err := errors.Join(a.Roster.Barrier(ctx), a.requests.Barrier(ctx), a.wishes.Barrier(ctx)); err != nil {
			return err
		}
	}
	members, err := a.Roster.Members()
	if err != nil {
		return err
	}
	var requests []meta.Record[int64]
	if err := a.requests.Read(func(v *meta.View[int64]) (err error) {
		requests, err = v.List(ledger.AuditPrefix)
		return err
	}); err != nil {
		return err
	}
	if err := a.auditChanges(ctx, members, requests); err != nil {
		return err
	}
	met, err := a.followWish(ctx)
	if err != nil {
		return err
	}
	report := a.work.report()
	if err := a.publish(ctx, report); err != nil {
		return err
	}
	if met {
		err = a.finishWish(ctx)
	}
	return errors.Join(err, a.dismiss(ctx, requests), a.finishDrains(ctx, members, report))
}

// auditChanges audits the ledgers that were asked for, and those on bookies whose
// state has changed.
func (a *auditor) auditChanges(ctx context.Context, members []roster.Member, requests []meta.Record[int64]) error {
	began, now := time.Now(), viewOf(members, a.Fleet.Condition)
	changed, full := now.changedSince(a.view), a.view == nil || began.Sub(a.fullAudit) >= a.AuditInterval
	ids := map[int64]bool{}
	for _, request := range requests {
		ids[request.Value] = true
	}
	if full && a.crew.running == 0 {
		if err := a.Ledgers.ClearRepairLocks(ctx); err != nil {
			return err
		}
	}
	if full || len(changed) > 0 {
		listed, err := a.Ledgers.List(ctx)
		if err != nil {
			return err
		}
		for _, l := range listed {
			if full || slices.ContainsFunc(l.Bookies, func(id bookiewire.BookieID) bool { return changed[id] }) {
				ids[l.ID] = true
			}
		}
		a.work.hasten(began)
	}
	if _, err := a.audit(ctx, slices.Sorted(maps.Keys(ids))); err != nil {
		return err
	}
	if a.view, a.fingerprint = now, fingerprint(members); full {
		a.fullAudit = began
	}
	return nil
}

// audit also counts the ledgers that are deleted, or about to be.
func (a *auditor) audit(ctx context.Context, ids []int64) (deleted int, _ error) {
	group, groupCtx := errgroup.WithContext(ctx)
	group.SetLimit(concurrentAudits)
	var mu sync.Mutex // Guards the worklist and the count until the group ends.
	for _, id := range ids {
		if groupCtx.Err() != nil {
			break
		}
		group.Go(func() error {
			f, err := a.Ledgers.Audit(groupCtx, id)
			switch {
			case errors.Is(err, meta.ErrBadRecord):
				a.Logger.Error("a ledger cannot be audited", "error", err)
				f = unknown()
			case err != nil && !errors.Is(err, ledger.ErrNotFound):
				return err
			}
			mu.Lock()
			newLoss := a.work.audited(id, f, time.Now())
			if errors.Is(err, ledger.ErrNotFound) {
				deleted++
			}
			mu.Unlock()
			if newLoss {
				a.logLoss(id, f)
			}
			return nil
		})
	}
	err := errors.Join(group.Wait(), ctx.Err())
	return deleted, err
}

func (a *auditor) publish(ctx context.Context, report *repairpb.Report) error {
	report.Fingerprint, report.Auditor, report.AuditedAt = a.fingerprint, a.Node, a.fullAudit.UnixMilli()
	report.Wish = a.wish.Value.id
	if err := a.nameTopics(ctx, report.GetLost()); err != nil {
		return err
	}
	if proto.Equal(report, a.published) {
		return nil
	}
	before := a.published
	a.published = nil // A write that fails may have happened.
	_, err := a.Store.Commit(ctx, meta.Txn{If: []meta.Cond{a.term.Holds()}, Then: []meta.Op{meta.Put(reportKey, meta.Encode(report))}})
	if err != nil {
		return fmt.Errorf("publish the report: %w", err)
	}
	a.published = report
	for _, group := range report.GetWaitingForGroups() {
		if !slices.Contains(before.GetWaitingForGroups(), group) {
			a.Logger.Warn("ledgers cannot be repaired within their group of bookies; add one to it, or change their namespace's affinity", "affinity", group)
		}
	}
	switch was, is := before.GetUnderReplicated(), report.GetUnderReplicated(); {
	case was == 0 && is > 0:
		a.Logger.Warn("ledgers have too few copies; repairing them", "ledgers", is)
	case was > 0 && is == 0:
		a.Logger.Info("every ledger has all its copies")
	}
	return nil
}

// nameTopics reads each name once, and remembers only those that are still needed.
func (a *auditor) nameTopics(ctx context.Context, lost []*repairpb.LostLedger) (err error) {
	topics := map[string]string{}
	for _, l := range lost {
		owner, known := string(l.GetOwner()), false
		if l.Topic, known = a.topics[owner]; !known {
			if l.Topic, err = topicOf(ctx, a.Store, owner); err != nil {
				return fmt.Errorf("name the topic of ledger %d: %w", l.GetId(), err)
			}
		}
		topics[owner] = l.GetTopic()
	}
	a.topics = topics
	return nil
}

// dismiss removes requests, but not one that has been made again since it was read.
func (a *auditor) dismiss(ctx context.Context, requests []meta.Record[int64]) error {
	if len(requests) == 0 {
		return nil
	}
	for batch := range slices.Chunk(requests, meta.MaxTxnOps-1) {
		txn := meta.Txn{If: []meta.Cond{a.term.Holds()}}
		for _, request := range batch {
			txn.If = append(txn.If, meta.Unchanged(request.Key, request.Revision))
			txn.Then = append(txn.Then, meta.Delete(request.Key))
		}
		if _, err := a.Store.Commit(ctx, txn); err != nil && !errors.Is(err, meta.ErrConflict) {
			return fmt.Errorf("remove requests for audits: %w", err)
		}
	}
	return a.requests.Barrier(ctx)
}

// finishDrains decommissions each draining bookie that no live ledger names.
func (a *auditor) finishDrains(ctx context.Context, members []roster.Member, report *repairpb.Report) error {
	for _, m := range members {
		if m.Standing != roster.Draining || report.GetRemaining()[string(m.ID)] > 0 {
			continue
		}
		listed, err := a.Ledgers.List(ctx)
		if err != nil {
			return err
		}
		var naming []int64
		for _, l := range listed {
			if l.Err != nil || slices.Contains(l.Bookies, m.ID) {
				naming = append(naming, l.ID)
			}
		}
		deleted, err := a.audit(ctx, naming)
		if err == nil {
			err = a.publish(ctx, a.work.report())
		}
		if err != nil {
			return err
		}
		// A deletion may itself be waiting for the bookie to be retired.
		if deleted < len(naming) {
			continue
		}
		if err := roster.Decommission(ctx, a.Store, m.ID); err != nil {
			return err
		}
		a.Logger.Info("a bookie is drained, and has been decommissioned", "name", m.Name, "bookie", m.ID)
	}
	return nil
}
