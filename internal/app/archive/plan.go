package archive

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"geminga/internal/cluster/backup"
)

// choose returns the backup to restore. With no id, that is the one whose restore is
// unfinished, or else the newest complete one that has the namespaces.
func (a *Archive) choose(ctx context.Context, target backup.Target, opts RestoreOptions) (*stored, error) {
	all, err := a.survey(ctx)
	if err != nil {
		return nil, err
	}
	if s, err := a.find(all, opts.ID); err != nil || opts.ID != "" {
		return s, err
	}
	var unfinished string
	if err := a.retry(ctx, func() (err error) { unfinished, err = target.Restoring(ctx); return err }); err != nil {
		return nil, err
	}
	if i := slices.IndexFunc(all, func(s *stored) bool { return s.ID == unfinished }); i >= 0 {
		return all[i], nil
	}
	for _, s := range slices.Backward(all) {
		switch {
		case s.unfinished():
			a.warnf("backup %s is incomplete, so an older one is looked for", s.ID)
		case s.manifest == nil || len(opts.Namespaces) == 0 || s.covers(opts.Namespaces):
			// Going back further than a damaged one loses data, which the operator must choose.
			a.warnOfOthers(s, all, opts)
			return s, nil
		}
	}
	if len(opts.Namespaces) > 0 {
		return nil, faultf(ErrNoBackup, "no complete backup at %s has %s; see geminga backup list", a.store.URL(), strings.Join(opts.Namespaces, " and "))
	}
	return nil, faultf(ErrIncomplete, "every backup at %s is incomplete; run geminga backup create again to finish one", a.store.URL())
}

func (a *Archive) warnOfOthers(chosen *stored, all []*stored, opts RestoreOptions) {
	if chosen.State != Complete {
		return
	}
	if slices.ContainsFunc(all, func(s *stored) bool { return s.State == Complete && s.Cluster.ID != chosen.Cluster.ID }) {
		a.warnf("%s holds backups of several clusters, and the newest is of %s (%s); --id chooses another", a.store.URL(), chosen.Cluster.Name, chosen.Cluster.ID)
	}
	if len(opts.Namespaces) == 0 && len(chosen.Namespaces) > 0 {
		a.warnf("backup %s holds only %s; --id chooses another", chosen.ID, strings.Join(chosen.Namespaces, ", "))
	}
}

// selection is some namespaces, of which none means all.
type selection []string

func (s selection) has(item backup.Item) bool {
	path := item.Name
	if _, rest, isTopic := strings.Cut(path, "://"); isTopic {
		path = rest
	}
	return len(s) == 0 || slices.ContainsFunc(s, func(namespace string) bool {
		if item.Kind == backup.KindTenant {
			return strings.HasPrefix(namespace, path+"/")
		}
		return strings.HasPrefix(path+"/", namespace+"/")
	})
}

// eachChosen is eachRecord for the records of some namespaces.
func (o *opened) eachChosen(ctx context.Context, chosen selection, visit func(name string, r catalogRecord) error) error {
	var within bool
	return o.archive.eachRecord(ctx, o.manifest, stopAtFlaw, func(name string, r catalogRecord) error {
		if r.Item != nil {
			within = chosen.has(*r.Item)
		}
		if !within {
			return nil
		}
		return visit(name, r)
	})
}

// plan says what a restore will bring, once it has seen that all of that is there.
func (o *opened) plan(ctx context.Context, chosen selection) (plan backup.Plan, contents Contents, _ error) {
	plan = backup.Plan{Backup: o.ID, From: o.Cluster}
	absent := slices.Clone(chosen)
	err := o.eachChosen(ctx, chosen, func(name string, r catalogRecord) error {
		if contents.count(r); r.Item != nil {
			r.Item.Schemas = nil
			plan.Items = append(plan.Items, *r.Item)
			if r.Item.Kind == backup.KindNamespace {
				absent = slices.DeleteFunc(absent, func(namespace string) bool { return namespace == name })
			}
		}
		return o.checkPoint(name, r)
	})
	if err == nil && len(absent) > 0 {
		err = fmt.Errorf("%w: it has no namespace %.200q; write TENANT/NAMESPACE, or choose another backup with --id", backup.ErrNotFound, absent[0])
	}
	return plan, contents, err
}
