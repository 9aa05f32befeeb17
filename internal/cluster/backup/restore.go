package backup

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"google.golang.org/protobuf/types/known/emptypb"

	"geminga/internal/base/formats"
	"geminga/internal/base/meta"
	"geminga/internal/base/name"
	"geminga/internal/base/removal"
	"geminga/internal/cluster/directory"
	"geminga/internal/storage/ledger"
	"geminga/internal/topics/catalog"
	"geminga/internal/topics/partition"
	"geminga/internal/topics/policy"
	"geminga/internal/topics/schema"
)

// A restore gives its topics their catalog records first, in namespaces that are hidden.
// So each ledger is listed by a partition from its first moment, and a cancellation is an
// ordinary deletion. What has come whole is noted under restoreProgress. All of it is
// written under the guard of the catalog's Import, and a Restorer remembers nothing, so
// any broker can take any call.

const (
	// restoreProgress holds, below a topic's id, restoredTopic and for each partition
	// its restoreStage and restoreCopies.
	restoreProgress = "restore/"
	restoredTopic   = "whole"

	// MaxUploads is how many ledgers a broker restores at once. Others wait.
	MaxUploads = 16
	// restoreAttempts covers the conflicts of two commands that do the same work.
	restoreAttempts = 8
	// restoreTxnBytes is where a transaction is cut. A larger record goes alone.
	restoreTxnBytes = 256 << 10
	maxBackupName   = 256
)

// RestorerOptions configures a Restorer. All but Formats are required.
type RestorerOptions struct {
	Store   meta.Store
	Catalog *catalog.Catalog
	Ledgers *ledger.Client
	Formats *formats.Gate
	// Cluster is this cluster's name.
	Cluster string
	// Policies lays overrides over the broker's defaults.
	Policies func(catalog.Layers) policy.Policies
	// Deleted is called when there may be remains of topics to remove.
	Deleted func()
}

// Restorer is a Target in a broker's process. It is safe for concurrent use.
type Restorer struct {
	opts    RestorerOptions
	uploads chan struct{}
}

var _ Target = (*Restorer)(nil)

// NewRestorer returns a Restorer. It holds nothing that needs closing.
func NewRestorer(opts RestorerOptions) *Restorer {
	return &Restorer{opts, make(chan struct{}, MaxUploads)}
}

func restoreRefusal(format string, args ...any) error {
	return fmt.Errorf("%w: %s", ErrRefused, fmt.Sprintf(format, args...))
}

// restoreFlaw keeps the cause as text, so that a bad name in a backup is not the caller's bad name.
func restoreFlaw(what any, cause error) error {
	if cause == nil {
		return nil
	}
	return fmt.Errorf("%w: the backup's %v: %s", ErrUnreadable, what, cause.Error())
}

// settleRestore repeats work that another command has overtaken, and marks the errors that would recur.
func settleRestore(ctx context.Context, work func() error) (err error) {
	for range restoreAttempts {
		if err = work(); !errors.Is(err, meta.ErrConflict) || ctx.Err() != nil {
			break
		}
	}
	switch {
	case errors.Is(err, catalog.ErrInTheWay), errors.Is(err, formats.ErrNotYet):
		return fmt.Errorf("%w: %w", ErrRefused, err)
	case errors.Is(err, meta.ErrInvalidTxn), errors.Is(err, meta.ErrBadRecord):
		return fmt.Errorf("%w: %w", ErrUnreadable, err)
	}
	return err
}

// BeginRestore implements Target.
func (r *Restorer) BeginRestore(ctx context.Context, plan Plan) (begun Begun, _ error) {
	if plan.Backup == "" || len(plan.Backup) > maxBackupName || !utf8.ValidString(plan.Backup) || strings.ContainsFunc(plan.Backup, unicode.IsControl) {
		return Begun{}, fmt.Errorf("%w: a backup's name has from 1 to %d bytes of printable text", ErrInvalid, maxBackupName)
	}
	defer r.opts.Deleted()
	err := settleRestore(ctx, func() error {
		if err := r.opts.Formats.Require(ctx, formats.Restore); err != nil {
			return err
		}
		namespaces, bare, err := parsePlan(plan)
		if err != nil {
			return err
		}
		warnings, err := r.adapt(plan.From.Name, namespaces, bare)
		if err != nil {
			return err
		}
		begun, err = r.begin(ctx, plan.Backup, namespaces, bare)
		begun.Warnings = slices.Concat(warnings, begun.Warnings)
		slices.Sort(begun.Warnings)
		begun.Warnings = slices.Compact(begun.Warnings)
		return err
	})
	if err != nil {
		return Begun{}, err
	}
	return begun, nil
}

func (r *Restorer) begin(ctx context.Context, backup string, namespaces []catalog.ImportedNamespace, bare []catalog.Tenant) (begun Begun, _ error) {
	c := r.opts.Catalog
	imp, err := c.ReadImport(ctx)
	if err == nil && imp.Stage == catalog.ImportCancelling {
		err, imp = r.undo(ctx, imp), catalog.Import{}
	}
	switch {
	case err != nil:
		return begun, err
	case !imp.Unfinished():
		again := imp.Backup == backup && imp.Brings(namespaces)
		if imp, err = c.BeginImport(ctx, imp, backup, namespaces); again && errors.Is(err, catalog.ErrInTheWay) {
			err = fmt.Errorf("this backup has been restored already: %w", err)
		}
		if err != nil {
			return begun, err
		}
	case imp.Backup != backup:
		return begun, restoreRefusal("the restore of backup %s is unfinished; run that again, or end it with `geminga backup restore --cancel`", imp.Backup)
	case !imp.Brings(namespaces):
		return begun, restoreRefusal("an unfinished restore of this backup has other namespaces; run that again, or end it with `geminga backup restore --cancel`")
	default:
		begun.Resumed, begun.Whole = true, imp.Stage == catalog.ImportOpening
	}
	if imp.Stage != catalog.ImportPreparing {
		return begun, nil
	}
	if begun.Warnings, err = c.PrepareImport(ctx, imp, namespaces); errors.Is(err, catalog.ErrInTheWay) {
		// It came after the check. If this fails, the next attempt meets it again.
		if undone := r.cancel(ctx, imp); undone != nil {
			return begun, undone
		}
	}
	for i := 0; i < len(bare) && err == nil; i++ {
		if _, err = c.CreateTenant(ctx, bare[i].Name, bare[i].TenantSpec); errors.Is(err, catalog.ErrExists) {
			err = nil // It keeps its own roles, as one with namespaces does.
		}
	}
	if err == nil {
		_, err = c.AdvanceImport(ctx, imp, catalog.ImportFilling)
	}
	return begun, err
}

// current returns the restore of a backup that has begun.
func (r *Restorer) current(ctx context.Context, backup string) (catalog.Import, error) {
	imp, err := r.opts.Catalog.ReadImport(ctx)
	switch {
	case err != nil:
		return imp, err
	case backup == "" || imp.Backup != backup || imp.Stage == catalog.ImportCancelling:
		return imp, restoreRefusal("no restore of backup %.256q is under way; it may have been cancelled", backup)
	case imp.Stage == catalog.ImportPreparing:
		return imp, restoreRefusal("the restore of backup %s has yet to begin", backup)
	}
	return imp, nil
}

// filling is a topic that a restore is at work on.
type filling struct {
	*Restorer
	catalog.Topic
	guard meta.Cond
}

// fill does some work on a topic, unless the restore is past all that.
func (r *Restorer) fill(ctx context.Context, backup, topicID string, work func(filling) error) error {
	id, err := catalog.ParseID(topicID)
	if err != nil {
		return restoreFlaw("topic", err)
	}
	imp, err := r.current(ctx, backup)
	if err != nil || imp.Stage != catalog.ImportFilling {
		return err
	}
	t, err := r.opts.Catalog.HiddenTopic(imp, id)
	if err == nil {
		err = work(filling{r, t, imp.Guard()})
	} else if errors.Is(err, catalog.ErrTopicNotFound) {
		err = fmt.Errorf("%w: topic %s is no part of the restore", ErrInvalid, id)
	}
	if err != nil { // Another command may have finished or cancelled it meanwhile.
		if now, again := r.current(ctx, backup); errors.Is(again, ErrRefused) || again == nil && now.Stage != imp.Stage {
			return again
		}
	}
	return err
}

func (f filling) progress() string { return restoreProgress + f.ID.String() + "/" }

// write commits any number of writes, each transaction under the same conditions.
func (f filling) write(ctx context.Context, conds []meta.Cond, kvs []meta.KV) error {
	for len(kvs) > 0 {
		txn := meta.Txn{If: conds}
		for size := 0; len(kvs) > 0 && len(txn.Then) < meta.MaxTxnOps; kvs = kvs[1:] {
			if size += len(kvs[0].Value); size > restoreTxnBytes && len(txn.Then) > 0 {
				break
			}
			txn.Then = append(txn.Then, meta.Put(kvs[0].Key, kvs[0].Value))
		}
		if _, err := f.opts.Store.Commit(ctx, txn); err != nil {
			return err
		}
	}
	return nil
}

// RestoreTopic implements Target.
func (r *Restorer) RestoreTopic(ctx context.Context, backup string, topic Item, indexes []int) error {
	return settleRestore(ctx, func() error {
		return r.fill(ctx, backup, topic.ID, func(f filling) error {
			var schemas []meta.KV
			for _, record := range topic.Schemas {
				schemas = append(schemas, meta.KV{Key: catalog.SchemaPrefix(f.ID) + record.Key, Value: record.Value})
			}
			if err := schema.CheckArriving(f.ID, schemas); err != nil {
				return restoreFlaw(fmt.Sprint("schema of ", f.Name), err)
			}
			key := f.progress() + restoredTopic
			if done, err := f.checkPartitions(ctx, indexes); done || err != nil {
				return err
			}
			return f.write(ctx, []meta.Cond{f.guard, meta.Absent(key)}, append(schemas, meta.KV{Key: key, Value: meta.Encode(&emptypb.Empty{})}))
		})
	})
}

// checkPartitions sees that the given ones are whole, and that no other is begun.
func (f filling) checkPartitions(ctx context.Context, indexes []int) (topicDone bool, _ error) {
	begun, _, err := f.opts.Store.List(ctx, partition.InspectPrefix+f.ID.String()+"/")
	if err != nil {
		return false, err
	}
	indexes = slices.Clone(indexes)
	for _, found := range partition.Group(begun) {
		indexes = append(indexes, found.Index)
	}
	kvs, _, err := f.opts.Store.List(ctx, f.progress())
	if err != nil {
		return false, err
	}
	noted := map[string]meta.KV{}
	for _, kv := range kvs {
		noted[strings.TrimPrefix(kv.Key, f.progress())] = kv
	}
	for _, index := range indexes {
		if !stageIsWhole(noted[strconv.Itoa(index)+"/"+restoreStage]) {
			return false, fmt.Errorf("%w: %s is not whole yet", ErrInvalid, f.Name.Partition(index))
		}
	}
	return noted[restoredTopic].Exists(), nil
}

// FinishRestore implements Target.
func (r *Restorer) FinishRestore(ctx context.Context, backup string) error {
	return settleRestore(ctx, func() error {
		imp, err := r.current(ctx, backup)
		if err == nil && imp.Stage == catalog.ImportFilling {
			imp, err = r.conclude(ctx, imp)
		}
		if err != nil || imp.Stage == catalog.ImportFinished {
			return err
		}
		return r.opts.Catalog.OpenImport(ctx, imp, removal.Prefix(restoreProgress))
	})
}

// conclude ends the filling, if every topic is whole.
func (r *Restorer) conclude(ctx context.Context, imp catalog.Import) (catalog.Import, error) {
	kvs, _, err := r.opts.Store.List(ctx, restoreProgress)
	if err != nil {
		return imp, err
	}
	noted := map[string]bool{}
	for _, kv := range kvs {
		noted[kv.Key] = true
	}
	topics, err := r.opts.Catalog.HiddenTopics(ctx)
	if err != nil {
		return imp, err
	}
	var lacking []name.Topic
	for _, t := range topics {
		if !noted[filling{Topic: t}.progress()+restoredTopic] {
			lacking = append(lacking, t.Name)
		}
	}
	if len(lacking) > 0 {
		return imp, fmt.Errorf("%w: %d topics are not whole yet, such as %s", ErrInvalid, len(lacking), lacking[0])
	}
	return r.opts.Catalog.AdvanceImport(ctx, imp, catalog.ImportOpening)
}

// Restoring implements Target.
func (r *Restorer) Restoring(ctx context.Context) (string, error) {
	imp, err := r.opts.Catalog.ReadImport(ctx)
	if err != nil || !imp.Unfinished() {
		return "", err
	}
	return imp.Backup, nil
}

// CancelRestore implements Target.
func (r *Restorer) CancelRestore(ctx context.Context, backup string) error {
	defer r.opts.Deleted()
	return settleRestore(ctx, func() error {
		switch imp, err := r.opts.Catalog.ReadImport(ctx); {
		case err != nil || backup == "" || imp.Backup != backup:
			return err
		case imp.Stage == catalog.ImportOpening:
			return restoreRefusal("all of backup %s has come, and clients may be using it; run the restore again to finish it", backup)
		case imp.Stage == catalog.ImportFinished:
			return restoreRefusal("the restore of backup %s has finished; delete its namespaces to undo it", backup)
		default:
			return r.cancel(ctx, imp)
		}
	})
}

func (r *Restorer) cancel(ctx context.Context, imp catalog.Import) (err error) {
	if imp.Stage != catalog.ImportCancelling {
		if imp, err = r.opts.Catalog.AdvanceImport(ctx, imp, catalog.ImportCancelling); err != nil {
			return err
		}
	}
	return r.undo(ctx, imp)
}

func (r *Restorer) undo(ctx context.Context, imp catalog.Import) error {
	return r.opts.Catalog.UndoImport(ctx, imp, directory.Erase, removal.Prefix(restoreProgress))
}
