// Package name parses and prints the names of tenants, namespaces, topics and
// subscriptions. It does no I/O.
//
// Invariants:
//   - A parsed name is valid UTF-8, has no control character and is bounded.
//   - No part of a parsed namespace or topic holds a slash.
//   - Parsing what String printed gives the same value.
package name

import (
	"errors"
	"fmt"
	"net/url"
	"strings"
	"unicode"
	"unicode/utf8"
)

// ErrInvalid means that a name is malformed.
var ErrInvalid = errors.New("invalid name")

// Limits on names, in bytes.
const (
	MaxTenantLen    = 255
	MaxNamespaceLen = 255
	// MaxTopicLen limits a local name, not counting a partition's suffix.
	MaxTopicLen        = 1024
	MaxSubscriptionLen = 1024
)

// Namespace names a namespace.
type Namespace struct {
	Tenant string
	Name   string
}

// Default returns public/default, the namespace of short topic names.
func Default() Namespace { return Namespace{Tenant: "public", Name: "default"} }

// ParseNamespace parses "tenant/namespace".
func ParseNamespace(s string) (Namespace, error) {
	tenant, local, ok := strings.Cut(s, "/")
	if !ok {
		return Namespace{}, invalid("namespace", s, "write it as tenant/namespace")
	}
	ns := Namespace{Tenant: tenant, Name: local}
	if err := ns.Validate(); err != nil {
		return Namespace{}, err
	}
	return ns, nil
}

// Validate checks a namespace that was assembled from its parts.
func (n Namespace) Validate() error {
	if err := ValidateTenant(n.Tenant); err != nil {
		return err
	}
	return validateWord("namespace", n.Name, MaxNamespaceLen)
}

// String returns "tenant/namespace".
func (n Namespace) String() string { return n.Tenant + "/" + n.Name }

// ValidateTenant checks a tenant's name.
func ValidateTenant(s string) error { return validateWord("tenant", s, MaxTenantLen) }

// ValidateSubscription checks a subscription's name. It may hold slashes, so
// it goes through Escape on its way into a key.
func ValidateSubscription(s string) error {
	return validateText("subscription", s, MaxSubscriptionLen)
}

// Escape turns any text into one segment of a key. The result has no slash, so
// it cannot reach a neighbour's keys, and different texts stay different.
func Escape(s string) string { return url.PathEscape(s) }

// Unescape reverses Escape.
func Unescape(segment string) (string, error) {
	s, err := url.PathUnescape(segment)
	if err != nil {
		return "", invalid("key segment", segment, "it has a broken escape")
	}
	return s, nil
}

// validateWord applies Pulsar's alphabet for tenants and namespaces.
func validateWord(kind, s string, maxLen int) error {
	if err := validateText(kind, s, maxLen); err != nil {
		return err
	}
	if s == "." || s == ".." {
		return invalid(kind, s, "a URL cannot address it; choose another")
	}
	for _, c := range []byte(s) {
		alphanumeric := 'a' <= c && c <= 'z' || 'A' <= c && c <= 'Z' || '0' <= c && c <= '9'
		if !alphanumeric && strings.IndexByte("-_=:.", c) < 0 {
			return invalid(kind, s, "use only ASCII letters, digits and - _ = : .")
		}
	}
	return nil
}

func validateText(kind, s string, maxLen int) error {
	switch {
	case len(s) > maxLen:
		return invalid(kind, s, fmt.Sprintf("it has %d bytes; use at most %d", len(s), maxLen))
	case strings.TrimSpace(s) == "":
		return invalid(kind, s, "it must not be blank")
	case !utf8.ValidString(s):
		return invalid(kind, s, "it must be UTF-8")
	case strings.ContainsFunc(s, unicode.IsControl):
		return invalid(kind, s, "it must not hold control characters")
	}
	return nil
}

// invalid quotes and shortens the name, since the error ends up in logs.
func invalid(kind, s, remedy string) error {
	const maxShown = 100
	if len(s) > maxShown {
		s = s[:maxShown] + "..."
	}
	return fmt.Errorf("%w: %s %q: %s", ErrInvalid, kind, s, remedy)
}
