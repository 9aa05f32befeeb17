package catalog

import "geminga/internal/base/name"

// One prefix holds the whole catalog, so that one cache shows it at one revision.
const (
	rootPrefix      = "catalog/"
	bootstrapKey    = rootPrefix + "bootstrap"
	readOnlyKey     = rootPrefix + "read-only"
	namesPrefix     = rootPrefix + "names/"
	tenantNames     = namesPrefix + "tenants/"
	tenantPrefix    = rootPrefix + "tenants/"
	namespacePrefix = rootPrefix + "namespaces/"
	topicPrefix     = rootPrefix + "topics/"
	deletionPrefix  = rootPrefix + "deletions/"
	policyPrefix    = rootPrefix + "policies/"
	grantPrefix     = rootPrefix + "grants/"
	groupHoldPrefix = rootPrefix + "group-holds/"

	importKey    = rootPrefix + "import"
	hiddenPrefix = rootPrefix + "hidden/"

	namespaceNamesPrefix = namesPrefix + "namespaces/"
)

// A name lies under its parent's id, so no name can reach another parent's keys.

func namespaceNames(tenant ID) string { return namespaceNamesPrefix + tenant.String() + "/" }
func topicNames(namespace ID) string  { return namesPrefix + "topics/" + namespace.String() + "/" }

func tenantNameKey(tenant string) string { return tenantNames + name.Escape(tenant) }

func namespaceNameKey(tenant ID, n name.Namespace) string {
	return namespaceNames(tenant) + name.Escape(n.Name)
}

func topicNameKey(namespace ID, t name.Topic) string {
	return topicNames(namespace) + name.Escape(string(t.Domain)) + "/" + name.Escape(t.Local)
}

func tenantKey(id ID) string    { return tenantPrefix + id.String() }
func namespaceKey(id ID) string { return namespacePrefix + id.String() }
func topicKey(id ID) string     { return topicPrefix + id.String() }
func deletionKey(id ID) string  { return deletionPrefix + id.String() }
func policyKey(id ID) string    { return policyPrefix + id.String() }
func hiddenKey(id ID) string    { return hiddenPrefix + id.String() }
func grantKey(id ID) string     { return grantPrefix + id.String() }

// What is in the trash lies outside the prefix, and so costs no broker any memory.

func contentsKey(id ID) string { return "trash/contents/" + id.String() }

// autoCreationKey holds the policy that BarCreation has replaced.
func autoCreationKey(namespace ID) string { return "trash/auto-creation/" + namespace.String() }

// SchemaPrefix is where a topic's schemas are kept. FinishDeletion clears it.
func SchemaPrefix(topic ID) string { return "schemas/" + topic.String() + "/" }
