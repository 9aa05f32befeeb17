package catalog

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/emptypb"

	"geminga/internal/base/meta"
	"geminga/internal/base/name"
	"geminga/internal/base/removal"
	"geminga/internal/topics/access"
	"geminga/internal/topics/catalog/catalogpb"
	"geminga/internal/topics/partition"
	"geminga/internal/topics/policy"
	"geminga/internal/topics/trashed"
)

const (
	// importedAtOnce is how many topics one transaction has room for, at six conditions
	// and six writes each. It is cut sooner at importedBytes.
	importedAtOnce = 20
	importedBytes  = 256 << 10
	// namedObstacles bounds a refusal's text.
	namedObstacles = 8
)

// checkWay names what keeps a backup's namespaces from being restored.
func (c *Catalog) checkWay(ctx context.Context, i Import, namespaces []ImportedNamespace) error {
	kvs, _, err := c.store.List(ctx, trashed.IndexPrefix)
	if err != nil {
		return err
	}
	inTrash := map[string]bool{}
	for _, kv := range kvs {
		inTrash[strings.TrimPrefix(kv.Key, trashed.IndexPrefix)] = true
	}
	frozen := errors.Is(removal.Allowed(ctx, c.store), removal.ErrFrozen)
	obstacles, err := readFresh(ctx, c, func(v view) (obstacles []string, _ error) {
		if err := v.checkStage(i); err != nil {
			return nil, err // What another command has brought since is not in the way.
		}
		if _, err := v.writable(); err != nil {
			return nil, inTheWay("%v", err)
		}
		var passing error
		for _, ns := range namespaces {
			errs := []error{v.checkVacant(ns, inTrash)}
			for _, t := range ns.Topics {
				if errs[0] == nil {
					errs = append(errs, v.checkUnused(i.placed(t.Topic, ID{}), inTrash, frozen))
				}
			}
			for _, err := range errs {
				if errors.Is(err, ErrInTheWay) {
					obstacles = append(obstacles, err.Error())
				} else {
					passing = cmp.Or(passing, err)
				}
			}
		}
		return obstacles, passing
	})
	if more := len(obstacles) - namedObstacles; more > 0 {
		obstacles = append(obstacles[:namedObstacles], fmt.Sprintf("and %d more", more))
	}
	if len(obstacles) > 0 {
		return inTheWay("%s", strings.Join(obstacles, "; "))
	}
	return err
}

func (v view) checkVacant(from ImportedNamespace, inTrash map[string]bool) error {
	ns, found, err := v.existing(from.Name)
	if !found {
		return err
	}
	topics, err := v.topicsOf(ns.ID)
	switch {
	case len(topics) > 0:
		return inTheWay("namespace %s holds topics (%d, such as %s), so delete them or leave it out", ns.Name, len(topics), topics[0].Name)
	case inTrash[ns.ID.String()]:
		return inTheWay("namespace %s is coming back from the trash", ns.Name)
	}
	return err
}

// checkUnused sees that a topic's id stands for nothing here. It does in the cluster
// that the backup came from, until the topic is purged.
func (v view) checkUnused(t Topic, inTrash map[string]bool, frozen bool) error {
	other, live, err := get[Topic](v, topicKey(t.ID))
	_, deleting, _ := get[any](v, deletionKey(t.ID))
	switch {
	case live:
		return inTheWay("%s lives on as %s, so delete that and purge it from the trash", t.Name, other.Name)
	case inTrash[t.ID.String()]:
		return inTheWay("%s is in the trash, so take it back with `geminga trash restore`, or give it up with `geminga trash purge`", t.Name)
	case deleting && frozen:
		return inTheWay("the remains of the deleted %s stay while automaticDeletionFrozen is set, so lift that for a moment", t.Name)
	case deleting:
		return fmt.Errorf("%w: the remains of the deleted %s are still being removed; try again", meta.ErrConflict, t.Name)
	}
	return err
}

// placed returns a topic of the backup as it is to be recorded.
func (i Import) placed(t Topic, namespace ID) Topic {
	if isInternal(t) {
		t.ID = i.groupLogID(t.ID)
	}
	t.NamespaceID, t.Restored = namespace, time.UnixMilli(max(now().UnixMilli(), t.restoredMs()+1))
	return t
}

// PrepareImport hides the namespaces of a restore that is at ImportPreparing, and gives
// them their topics' records. It returns warnings about what was there before.
func (c *Catalog) PrepareImport(ctx context.Context, i Import, namespaces []ImportedNamespace) (warnings []string, _ error) {
	// Those that exist go first, since clients may yet put something in their way.
	for _, create := range []bool{false, true} {
		for _, ns := range namespaces {
			var noted []string
			err := c.updateFor(ctx, i, nil, func(v view) (meta.Txn, error) {
				txn, notes, err := v.hide(ns, create)
				if err == nil {
					noted = notes
				}
				return txn, err
			})
			if err != nil {
				return nil, err
			}
			warnings = append(warnings, noted...)
		}
	}
	for _, ns := range namespaces {
		if err := c.vacateGroupLog(ctx, i, ns); err != nil {
			return nil, err
		}
		for rest := ns.Topics; len(rest) > 0; {
			n := 0
			for size := 0; n < min(len(rest), importedAtOnce) && size < importedBytes; n++ {
				t := rest[n]
				size += proto.Size(t.record()) + proto.Size(t.Policies) + proto.Size(t.GlobalPolicies) + proto.Size(t.Grants)
			}
			if err := c.importTopics(ctx, i, ns, rest[:n]); err != nil {
				return nil, err
			}
			rest = rest[n:]
		}
	}
	return warnings, nil
}

func (v view) hide(from ImportedNamespace, create bool) (txn meta.Txn, warnings []string, _ error) {
	ns, found, err := v.existing(from.Name)
	switch {
	case err != nil:
		return txn, nil, err
	case found && v.hides(ns.ID), !found && !create:
		return txn, nil, errDone
	}
	hidden := &catalogpb.Hidden{Created: !found}
	tenant, err := v.tenant(from.Name.Tenant)
	switch {
	case errors.Is(err, ErrTenantNotFound):
		tenant = from.Tenant
		tenant.ID = NewID()
		txn = tenant.create()
	case err != nil:
		return txn, nil, err
	default:
		txn.If = []meta.Cond{tenant.Guard()}
		if slices.ContainsFunc(from.Tenant.AdminRoles, func(role string) bool { return !slices.Contains(tenant.AdminRoles, role) }) {
			warnings = append(warnings, fmt.Sprintf("tenant %s exists, and keeps its own admin roles; in the backup it has %q", tenant.Name, from.Tenant.AdminRoles))
		}
	}
	if found {
		policies, grants, settingsErr := v.ownSettings(ns.ID)
		log, hasLog, err := v.groupLog(ns.ID, ns.Name)
		if err = errors.Join(v.checkVacant(from, nil), settingsErr, err); err != nil {
			return txn, nil, err
		}
		if proto.Size(policies) > 0 && !proto.Equal(policies, from.Policies) || proto.Size(grants) > 0 && !proto.Equal(grants, from.Grants) {
			warnings = append(warnings, fmt.Sprintf("the policies and grants of namespace %s give way to the backup's", ns.Name))
		}
		if hidden.Policies, hidden.Grants = encodeSettings(policies, grants); hasLog {
			hidden.GroupLog = log.ID[:]
		}
		// Every creation in the namespace rests on its record or its policies, so writing
		// both calls off those that were planned before.
		txn = txn.And(meta.Txn{
			If: []meta.Cond{
				v.unchanged(namespaceKey(ns.ID)), v.unchanged(policyKey(ns.ID)), v.unchanged(grantKey(ns.ID)), v.unchanged(topicNameKey(ns.ID, name.GroupLog(ns.Name))),
				meta.Empty(topicNames(ns.ID) + string(name.Persistent) + "/"), meta.Empty(topicNames(ns.ID) + string(name.NonPersistent) + "/"),
			},
			Then: []meta.Op{ns.Recut(ns.Bundles)},
		})
	} else {
		ns = Namespace{ID: NewID(), TenantID: tenant.ID, Name: from.Name, Created: from.Created, Bundles: from.Bundles}
		txn = txn.And(ns.create())
	}
	policies, grants := encodeSettings(from.Policies, from.Grants)
	txn.Then = append(txn.Then, meta.Put(hiddenKey(ns.ID), meta.Encode(hidden)), meta.Put(policyKey(ns.ID), policies), meta.Put(grantKey(ns.ID), grants))
	return txn, warnings, nil
}

func encodeSettings(p *policy.Overrides, g *access.Grants) (policies, grants []byte) {
	return meta.Encode(cmp.Or(p, &policy.Overrides{})), meta.Encode(cmp.Or(g, &access.Grants{}))
}

// vacateGroupLog makes room for the backup's group log. Any Kafka client that has looked
// for its coordinator has made one, though there was no topic to have an offset on.
func (c *Catalog) vacateGroupLog(ctx context.Context, i Import, from ImportedNamespace) error {
	if !slices.ContainsFunc(from.Topics, func(t ImportedTopic) bool { return isInternal(t.Topic) }) {
		return nil
	}
	return c.updateFor(ctx, i, nil, func(v view) (meta.Txn, error) {
		ns, err := v.namespace(from.Name)
		if err != nil {
			return meta.Txn{}, err
		}
		log, found, err := v.groupLog(ns.ID, ns.Name)
		if err != nil || !found || !v.keptGroupLog(log) {
			return meta.Txn{}, cmp.Or(err, errDone)
		}
		return v.deleteForGood(ctx, log, Because("its namespace had no topics, and takes the groups of a backup"))
	})
}

func (c *Catalog) importTopics(ctx context.Context, i Import, from ImportedNamespace, topics []ImportedTopic) error {
	tried := false
	read := func(ctx context.Context) error {
		if !tried {
			return nil
		}
		return c.checkLeftovers(ctx, i, topics)
	}
	return c.updateFor(ctx, i, read, func(v view) (txn meta.Txn, _ error) {
		ns, err := v.namespace(from.Name)
		if err != nil {
			return txn, err
		}
		for _, imported := range topics {
			t := i.placed(imported.Topic, ns.ID)
			nameKey := topicNameKey(ns.ID, t.Name)
			if id, _, _ := get[ID](v, nameKey); id == t.ID {
				continue
			}
			if err := v.checkUnused(t, nil, false); err != nil {
				return txn, err
			}
			txn.If = append(txn.If, meta.Absent(nameKey), NoTopic(t.ID), meta.Absent(deletionKey(t.ID)))
			for _, prefix := range leftoverPrefixes(t.ID) {
				txn.If = append(txn.If, meta.Empty(prefix))
			}
			txn.Then = append(txn.Then, link(nameKey, t.ID), meta.Put(topicKey(t.ID), meta.Encode(t.record())))
			for n, record := range []proto.Message{imported.Policies, imported.GlobalPolicies, imported.Grants} {
				if proto.Size(record) > 0 {
					txn.Then = append(txn.Then, meta.Put(attachedKeys(t.ID)[n], meta.Encode(record)))
				}
			}
			if imported.Held {
				txn.Then = append(txn.Then, meta.Put(groupHoldKey(t.ID), meta.Encode(&emptypb.Empty{})))
			}
		}
		if tried = true; len(txn.Then) == 0 {
			return txn, errDone
		}
		return txn, nil
	})
}

func leftoverPrefixes(topic ID) []string {
	return []string{partition.InspectPrefix + topic.String() + "/", SchemaPrefix(topic), trashed.Key(topic.String())}
}

// checkLeftovers explains a conflict. It is too dear to ask of every topic beforehand.
func (c *Catalog) checkLeftovers(ctx context.Context, i Import, topics []ImportedTopic) error {
	for _, imported := range topics {
		t := i.placed(imported.Topic, ID{})
		for _, prefix := range leftoverPrefixes(t.ID) {
			kvs, _, err := c.store.List(ctx, prefix)
			if err != nil {
				return err
			}
			if len(kvs) == 0 {
				continue
			}
			// Another command may have brought them, or a purge be taking them.
			accounted, err := readFresh(ctx, c, func(v view) (bool, error) {
				_, live, _ := get[any](v, topicKey(t.ID))
				_, deleting, _ := get[any](v, deletionKey(t.ID))
				return live || deleting, nil
			})
			if err != nil || !accounted {
				return cmp.Or(err, inTheWay("records of %s are left under %s; see `geminga doctor`", t.Name, prefix))
			}
		}
	}
	return nil
}
