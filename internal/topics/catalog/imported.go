package catalog

import (
	"errors"
	"fmt"

	"geminga/internal/base/meta"
	"geminga/internal/base/name"
	"geminga/internal/topics/access"
	"geminga/internal/topics/policy"
)

// ImportedNamespace is a namespace as a backup has it, with all that is in it.
type ImportedNamespace struct {
	Namespace
	Tenant   Tenant
	Policies *policy.Overrides
	Grants   *access.Grants
	Topics   []ImportedTopic
}

// ImportedTopic is a topic or a group log as a backup has it.
type ImportedTopic struct {
	Topic
	Policies, GlobalPolicies *policy.Overrides
	Grants                   *access.Grants
	// Held says that consumer groups may have offsets on it.
	Held bool
}

// These read a backup's records, and hold them to what a creation could have written.

func parseImported[T any](prefix string, record []byte) (T, error) {
	decoded, err := decode(meta.KV{Key: prefix, Value: record})
	value, _ := decoded.(T)
	return value, err
}

// ParseTenant reads a tenant's record.
func ParseTenant(record []byte) (Tenant, error) {
	t, err := parseImported[Tenant](tenantPrefix, record)
	if err != nil {
		return Tenant{}, err
	}
	return t, t.validate(t.Name)
}

// ParseNamespace reads a namespace's records, of which only the first is required.
func ParseNamespace(record, policies, grants []byte) (ns ImportedNamespace, _ error) {
	var errs [3]error
	ns.Namespace, errs[0] = parseImported[Namespace](namespacePrefix, record)
	ns.Policies, errs[1] = decodeKept[*policy.Overrides](policyPrefix, policies)
	ns.Grants, errs[2] = decodeKept[*access.Grants](grantPrefix, grants)
	if err := errors.Join(errs[:]...); err != nil {
		return ns, err
	}
	return ns, ns.Name.Validate()
}

// ParseTopic is ParseNamespace for a topic or a group log.
func ParseTopic(record, policies, globalPolicies, grants []byte) (t ImportedTopic, _ error) {
	var errs [4]error
	t.Topic, errs[0] = parseImported[Topic](topicPrefix, record)
	t.Policies, errs[1] = decodeKept[*policy.Overrides](policyPrefix, policies)
	t.GlobalPolicies, errs[2] = decodeKept[*policy.Overrides](policyPrefix, globalPolicies)
	t.Grants, errs[3] = decodeKept[*access.Grants](grantPrefix, grants)
	_, index := t.Name.SplitPartition()
	switch err := errors.Join(errs[:]...); {
	case err != nil:
		return t, err
	case index >= 0:
		return t, fmt.Errorf("%w: %q", ErrPartitionName, t.Name)
	case t.ID == ID{} || t.Growth.Original > t.Partitions || t.EpochBase < 0:
		return t, fmt.Errorf("%w: the record of %q contradicts itself", ErrInvalid, t.Name)
	case !isInternal(t.Topic):
		return t, t.validate(t.Name)
	case t.Name != name.GroupLog(t.Name.Namespace) || t.Partitions != GroupLogPartitions:
		return t, fmt.Errorf("%w: %q is no group log", ErrInvalid, t.Name)
	}
	return t, nil
}
