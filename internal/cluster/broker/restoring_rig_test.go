package broker_test

import (
	"bytes"
	"context"
	"errors"
	"io"
	"slices"
	"testing/synctest"
	"time"

	"geminga/internal/base/meta/memstore"
	"geminga/internal/base/vfs/memfs"
	"geminga/internal/cluster/backup"
	"geminga/internal/cluster/doctor"
	"geminga/internal/storage/bookie/index"
)

const archiveName = "the backup"

// archive is a backup in memory, with each ledger in two objects.
type archive struct {
	plan    backup.Plan
	points  map[string][]backup.Point
	objects map[int64][][]byte
}

func (r *rig) archive(namespaces ...string) *archive {
	r.t.Helper()
	synctest.Wait()
	ctx, id := r.t.Context(), time.Now().Format("150405")
	source := backup.Reader{Store: r.store, Topics: r.catalog, Ledgers: r.ledgers, Owners: r.Broker, ClusterName: "old"}
	from, err := source.Begin(ctx, id, backup.Scope{Namespaces: namespaces})
	r.must(err)
	a := &archive{backup.Plan{Backup: archiveName, From: from}, map[string][]backup.Point{}, map[int64][][]byte{}}
	r.must(backup.Walk(ctx, source, id, namespaces, func(item backup.Item, points []backup.Point) error {
		a.plan.Items, a.points[item.ID] = append(a.plan.Items, item), points
		return nil
	}))
	for _, points := range a.points {
		for _, point := range points {
			for _, l := range point.Ledgers() {
				for _, run := range []backup.Run{{Ledger: l.ID, Last: l.Entries/2 - 1}, {Ledger: l.ID, First: l.Entries / 2, Last: l.Entries - 1}} {
					if run.Last < run.First {
						continue
					}
					object, err := source.ReadRun(ctx, id, run)
					r.must(err)
					content, err := io.ReadAll(object)
					r.must(errors.Join(err, object.Close()))
					a.objects[l.ID] = append(a.objects[l.ID], content)
				}
			}
		}
	}
	r.must(source.End(ctx, id))
	time.Sleep(time.Second)
	return a
}

// destroy loses every disk, and starts a new cluster.
func (r *rig) destroy() {
	r.crash(nil)
	r.store, r.disk, r.index, r.cookie, r.bookies = memstore.New(), memfs.New(), index.NewMemory(), nil, &bookies{}
	r.start()
}

// restoral is what the runs of one restore have done.
type restoral struct {
	warnings []string
	// stored has the ledgers that the target has confirmed.
	stored []int64
}

func (a *archive) upload(ctx context.Context, to backup.Target, point backup.Point, l backup.Ledger) error {
	upload := backup.Upload{Partition: point.Partition, Ledger: l, Compacted: point.Compacted != nil && l.ID == point.Compacted.ID}
	for _, object := range a.objects[l.ID] {
		upload.Sizes = append(upload.Sizes, int64(len(object)))
	}
	return to.RestoreLedger(ctx, a.plan.Backup, upload, bytes.NewReader(slices.Concat(a.objects[l.ID]...)))
}

// fill does all but finish. It sends the newest ledger first, so that new ids are out of order.
func (a *archive) fill(ctx context.Context, to backup.Target, done *restoral) error {
	begun, err := to.BeginRestore(ctx, a.plan)
	if done.warnings = append(done.warnings, begun.Warnings...); err != nil {
		return err
	}
	for _, item := range a.plan.Items {
		if item.Kind != backup.KindTopic && item.Kind != backup.KindGroupLog {
			continue
		}
		var indexes []int
		for _, point := range a.points[item.ID] {
			indexes = append(indexes, point.Index)
			missing, err := to.Missing(ctx, a.plan.Backup, point)
			if err != nil {
				return err
			}
			for _, l := range slices.Backward(point.Ledgers()) {
				if !slices.Contains(missing.Ledgers, l.ID) {
					continue
				}
				if err := a.upload(ctx, to, point, l); err != nil {
					return err
				}
				done.stored = append(done.stored, l.ID)
			}
			warnings, err := to.RestorePoint(ctx, a.plan.Backup, point)
			if done.warnings = append(done.warnings, warnings...); err != nil {
				return err
			}
		}
		if err := to.RestoreTopic(ctx, a.plan.Backup, item, indexes); err != nil {
			return err
		}
	}
	return nil
}

func (a *archive) restore(ctx context.Context, to backup.Target, done *restoral) error {
	if err := a.fill(ctx, to, done); err != nil {
		return err
	}
	return to.FinishRestore(ctx, a.plan.Backup)
}

func (r *rig) target() backup.Target { return r.Restorer("new") }

func (r *rig) restoreArchive(a *archive) (done restoral) {
	r.t.Helper()
	r.must(a.restore(r.t.Context(), r.target(), &done))
	return done
}

// expectFindings fails unless doctor finds only so many unfinished restores.
func (r *rig) expectFindings(restores int) {
	r.t.Helper()
	time.Sleep(5 * time.Second)
	report, err := r.Doctor().Check(r.t.Context(), doctor.Options{})
	r.must(err)
	report.Findings = slices.DeleteFunc(report.Findings, func(f doctor.Finding) bool { return f.Check == doctor.Caches }) // The rig tracks none.
	if len(report.Findings) != restores || slices.ContainsFunc(report.Findings, func(f doctor.Finding) bool { return f.Check != doctor.Restore || f.Severity != doctor.Warning }) {
		r.t.Fatalf("doctor found %+v", report.Findings)
	}
}
