package name

import (
	"cmp"
	"strings"
)

// Compare orders namespaces by tenant and name.
func (n Namespace) Compare(other Namespace) int {
	return cmp.Or(strings.Compare(n.Tenant, other.Tenant), strings.Compare(n.Name, other.Name))
}

// Compare orders topics by namespace, local name and domain.
func (t Topic) Compare(other Topic) int {
	if t.Namespace != other.Namespace {
		return t.Namespace.Compare(other.Namespace)
	}
	return cmp.Or(strings.Compare(t.Local, other.Local), cmp.Compare(t.Domain, other.Domain))
}
