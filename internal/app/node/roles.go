package node

import (
	"errors"
	"fmt"
	"strings"
)

// Roles is a set of the jobs that a node does.
type Roles uint8

// The roles.
const (
	Meta Roles = 1 << iota
	Bookie
	Broker

	AllRoles = Meta | Bookie | Broker
)

var roleNames = [...]string{"meta", "bookie", "broker"} // In the order of their bits.

// ParseRoles reads the names of roles.
func ParseRoles(names []string) (Roles, error) {
	var roles Roles
	for _, name := range names {
		switch strings.ToLower(strings.TrimSpace(name)) {
		case "meta":
			roles |= Meta
		case "bookie":
			roles |= Bookie
		case "broker":
			roles |= Broker
		case "":
		default:
			return 0, fmt.Errorf("--roles names %.40q, but the roles are meta, bookie and broker", name)
		}
	}
	if roles == 0 {
		return 0, errors.New("say what this node does with --roles: any of meta, bookie and broker, separated by commas")
	}
	return roles, nil
}

// Has reports whether any of the given roles is in the set.
func (r Roles) Has(roles Roles) bool { return r&roles != 0 }

func (r Roles) String() string {
	var names []string
	for i, name := range roleNames {
		if r.Has(1 << i) {
			names = append(names, name)
		}
	}
	return strings.Join(names, ",")
}
