package catalog

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"strings"

	"geminga/internal/base/audit"
	"geminga/internal/base/meta"
	"geminga/internal/base/name"
	"geminga/internal/base/removal"
	"geminga/internal/topics/access"
	"geminga/internal/topics/catalog/catalogpb"
	"geminga/internal/topics/policy"
	"geminga/internal/topics/trashed"
)

// ErrInTheWay means that a backup cannot be restored without touching something that exists.
var ErrInTheWay = errors.New("something is in the way")

func inTheWay(format string, args ...any) error {
	return limitError{ErrInTheWay, fmt.Sprintf(format, args...)}
}

// ImportStage is how far the restore of a backup has come.
type ImportStage = catalogpb.Import_Stage

// The stages. Only the first two lead to ImportCancelling.
const (
	ImportPreparing  = catalogpb.Import_STAGE_PREPARING
	ImportFilling    = catalogpb.Import_STAGE_FILLING
	ImportOpening    = catalogpb.Import_STAGE_OPENING
	ImportFinished   = catalogpb.Import_STAGE_FINISHED
	ImportCancelling = catalogpb.Import_STAGE_CANCELLING
)

// Import is the catalog's side of the latest restore of a backup, at one stage. All that
// is written for it carries its Guard, so nothing from one stage lands in another. Its
// steps can be repeated, and fail with meta.ErrConflict once the stage has passed.
type Import struct {
	Backup string
	Stage  ImportStage

	digest, salt []byte
	revision     meta.Revision
}

// Unfinished reports whether there is a restore that has yet to finish or be cancelled.
func (i Import) Unfinished() bool { return i.revision != 0 && i.Stage != ImportFinished }

// Guard holds until the stage ends.
func (i Import) Guard() meta.Cond { return meta.Unchanged(importKey, i.revision) }

// Brings reports whether it was begun with the same namespaces and topics.
func (i Import) Brings(namespaces []ImportedNamespace) bool {
	return bytes.Equal(i.digest, digestOf(namespaces))
}

func digestOf(namespaces []ImportedNamespace) []byte {
	var ids []string
	for _, ns := range namespaces {
		ids = append(ids, ns.ID.String())
		for _, t := range ns.Topics {
			ids = append(ids, t.ID.String())
		}
	}
	slices.Sort(ids)
	sum := sha256.Sum256([]byte(strings.Join(ids, "")))
	return sum[:]
}

// groupLogID returns the id under which a group log comes back. Nothing refers to it,
// and the old one may be in the trash, or still in the namespace.
func (i Import) groupLogID(inBackup ID) ID {
	sum := sha256.Sum256(slices.Concat(i.salt, inBackup[:]))
	return ID(sum[:len(ID{})])
}

// ReadImport returns the latest restore, which is zero if there is none. The cache has
// then reached it.
func (c *Catalog) ReadImport(ctx context.Context) (Import, error) {
	kv, err := c.store.Get(ctx, importKey)
	if err != nil || !kv.Exists() {
		return Import{}, err
	}
	var r catalogpb.Import
	if err := meta.Decode(kv, &r); err != nil {
		return Import{}, err
	}
	return Import{r.GetBackup(), r.GetStage(), r.GetDigest(), r.GetSalt(), kv.Revision}, c.cache.WaitFor(ctx, kv.Revision)
}

// BeginImport records a restore in the place of one that is not Unfinished, unless
// something is in its way.
func (c *Catalog) BeginImport(ctx context.Context, last Import, backup string, namespaces []ImportedNamespace) (Import, error) {
	salt := NewID()
	last.Backup, last.digest, last.salt = backup, digestOf(namespaces), salt[:]
	if err := c.checkWay(ctx, last, namespaces); err != nil {
		return Import{}, err
	}
	return c.AdvanceImport(ctx, last, ImportPreparing)
}

// AdvanceImport ends a stage, and records that in the audit trail if it is the first or the last.
func (c *Catalog) AdvanceImport(ctx context.Context, i Import, to ImportStage, with ...removal.Step) (Import, error) {
	record := removal.Put(importKey, meta.Encode(&catalogpb.Import{Backup: i.Backup, Stage: to, Digest: i.digest, Salt: i.salt}))
	txn, err := i.superseded().Txn(append(slices.Clip(with), record)...)
	if err != nil {
		return Import{}, err
	}
	if why := map[ImportStage]string{ImportPreparing: "began", ImportFinished: "finished", ImportCancelling: "was cancelled"}[to]; why != "" {
		txn.Then = append(txn.Then, audit.Put(audit.Changes, audit.Event{
			Actor: audit.ActorFrom(ctx), Cause: "restore", Kind: "backup", Name: i.Backup, OfCluster: true, Why: "its restore " + why,
		}))
	}
	if i.revision, err = c.store.Commit(ctx, txn); err != nil {
		return Import{}, fmt.Errorf("record the restore: %w", err)
	}
	i.Stage = to
	return i, c.cache.WaitFor(ctx, i.revision)
}

func (i Import) superseded() removal.Order {
	return removal.Order{Cause: removal.Superseded, Kind: removal.Namespace, Why: "a restore has moved on", Basis: []meta.Cond{i.Guard()}}
}

func (v view) checkStage(i Import) error {
	if v.unchanged(importKey) != i.Guard() {
		return fmt.Errorf("%w: the restore has moved on", meta.ErrConflict)
	}
	return nil
}

// updateFor is update for a step of a restore.
func (c *Catalog) updateFor(ctx context.Context, i Import, read func(context.Context) error, plan func(view) (meta.Txn, error)) error {
	if read == nil {
		read = func(context.Context) error { return nil }
	}
	return c.updateAfter(ctx, read, func(v view) (meta.Txn, error) {
		if err := v.checkStage(i); err != nil {
			return meta.Txn{}, err
		}
		txn, err := plan(v)
		if !slices.Contains(txn.If, i.Guard()) {
			txn.If = append(txn.If, i.Guard())
		}
		return txn, err
	})
}

// HiddenTopics returns the topics and group logs that a restore has brought.
func (c *Catalog) HiddenTopics(ctx context.Context) ([]Topic, error) {
	return readFresh(ctx, c, func(v view) (all []Topic, _ error) {
		namespaces, err := v.hiddenNamespaces()
		if err != nil {
			return nil, err
		}
		for _, id := range namespaces {
			topics, err := allNamed[Topic](v, topicNames(id), topicKey)
			if err != nil {
				return nil, err
			}
			all = append(all, slices.DeleteFunc(topics, v.keptGroupLog)...)
		}
		return all, nil
	})
}

func (v view) hiddenNamespaces() ([]ID, error) {
	records, err := v.records.List(hiddenPrefix)
	ids := make([]ID, len(records))
	for i, r := range records {
		ids[i], _ = ParseID(strings.TrimPrefix(r.Key, hiddenPrefix)) // The zero id has nothing in it.
	}
	return ids, err
}

// keptGroupLog reports whether a hidden topic is the group log that its namespace had before.
func (v view) keptGroupLog(t Topic) bool {
	hidden, _, _ := get[*catalogpb.Hidden](v, hiddenKey(t.NamespaceID))
	return bytes.Equal(hidden.GetGroupLog(), t.ID[:])
}

// eachHidden commits a step for one hidden namespace after another. Each must end the hiding.
func (c *Catalog) eachHidden(ctx context.Context, i Import, step func(view, ID) (meta.Txn, error)) error {
	ids, err := readFresh(ctx, c, view.hiddenNamespaces)
	for _, id := range ids {
		err := c.updateFor(ctx, i, nil, func(v view) (meta.Txn, error) {
			if !v.hides(id) {
				return meta.Txn{}, errDone
			}
			txn, err := step(v, id)
			return txn.And(meta.Txn{If: []meta.Cond{v.unchanged(hiddenKey(id))}}), err
		})
		if err != nil {
			return err
		}
	}
	return err
}

// OpenImport shows the namespaces of a restore that is at ImportOpening, and finishes it
// with the given steps.
func (c *Catalog) OpenImport(ctx context.Context, i Import, with ...removal.Step) error {
	err := c.eachHidden(ctx, i, func(_ view, id ID) (meta.Txn, error) { return i.superseded().Txn(removal.Key(hiddenKey(id))) })
	if err == nil {
		_, err = c.AdvanceImport(ctx, i, ImportFinished, with...)
	}
	return err
}

// UndoImport deletes the topics and namespaces of a restore that is at ImportCancelling,
// and then its record, with the given steps. Tenants stay. erase is committed with the
// deletion of a namespace.
func (c *Catalog) UndoImport(ctx context.Context, i Import, erase func(ID) meta.Txn, with ...removal.Step) error {
	why := Because("its restore from a backup was cancelled")
	topics, err := c.HiddenTopics(ctx)
	if err != nil {
		return err
	}
	for _, t := range topics {
		err := c.updateFor(ctx, i, nil, func(v view) (meta.Txn, error) { return v.deleteForGood(ctx, t, why) })
		if err != nil {
			return err
		}
	}
	err = c.eachHidden(ctx, i, func(v view, id ID) (meta.Txn, error) {
		hidden, _, hiddenErr := get[*catalogpb.Hidden](v, hiddenKey(id))
		ns, _, err := get[Namespace](v, namespaceKey(id))
		if err = errors.Join(err, hiddenErr); err != nil {
			return meta.Txn{}, err
		}
		show := removal.Key(hiddenKey(id))
		if !hidden.GetCreated() {
			return i.superseded().Txn(show, removal.Put(policyKey(id), hidden.GetPolicies()), removal.Put(grantKey(id), hidden.GetGrants()))
		}
		txn, err := newGrounds(ctx, id, []DeleteOption{why}).unlink(subject{
			kind: trashed.Namespace, name: ns.Name.String(), nameKey: namespaceNameKey(ns.TenantID, ns.Name), recordKey: namespaceKey(id),
			forGood: []removal.Step{show},
		}, meta.Empty(topicNames(id)))
		return txn.And(erase(id)), err
	})
	if err != nil {
		return err
	}
	return i.superseded().Commit(ctx, c.store, append(slices.Clip(with), removal.Key(importKey))...)
}

func (v view) deleteForGood(ctx context.Context, t Topic, why DeleteOption) (meta.Txn, error) {
	p, err := v.pin(t)
	if errors.Is(err, ErrTopicNotFound) {
		err = errDone
	}
	if err != nil {
		return meta.Txn{}, err
	}
	return newGrounds(ctx, t.ID, []DeleteOption{why}).unlink(p.subject, v.unchanged(topicKey(t.ID)))
}

// ownSettings returns what a namespace sets and grants, either of which may be nil.
func (v view) ownSettings(id ID) (*policy.Overrides, *access.Grants, error) {
	policies, _, policiesErr := get[*policy.Overrides](v, policyKey(id))
	grants, _, err := get[*access.Grants](v, grantKey(id))
	return policies, grants, errors.Join(policiesErr, err)
}

// existing returns the namespace with a name, if there is one.
func (v view) existing(n name.Namespace) (Namespace, bool, error) {
	ns, err := v.namespace(n)
	if errors.Is(err, ErrNamespaceNotFound) {
		return Namespace{}, false, nil
	}
	return ns, err == nil, err
}
