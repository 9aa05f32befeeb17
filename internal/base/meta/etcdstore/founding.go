package etcdstore

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
)

// A cluster is founded by one member, alone, and every other member joins it as
// a learner with a new id. So there is one way in, whether the cluster is forming,
// growing or taking back a member that lost its disk.

// founder returns the one member that may found the cluster, if any may.
func (s *seat) founder() string {
	switch {
	case len(s.join.Addresses) > 0:
		return ""
	case len(s.peers) > 0:
		return slices.Min(slices.Collect(maps.Keys(s.peers)))
	}
	return s.Name
}

// otherPeers returns the addresses in Peers but our own.
func (s *seat) otherPeers() []string {
	others := maps.Clone(s.peers)
	delete(others, s.Name)
	return slices.Sorted(maps.Values(others))
}

// decide tells an empty member what to do, from the reports of its listed peers
// and of those who called it. It returns the client addresses of a cluster to
// join, or a reason to wait, or neither if this member is to found the cluster.
//
// Founding takes every listed peer's word that it is empty. One that is silent
// may hold the only copy of the cluster that this member was part of.
func (s *seat) decide(reports map[string]report) (join []string, wait error) {
	names := map[string]string{}
	for name, address := range s.peers {
		names[address] = name
	}
	join = s.join.Addresses
	var reasons []string
	for _, address := range slices.Sorted(maps.Keys(reports)) {
		rep, name := reports[address], names[address]
		switch {
		case rep.err != nil:
			reasons = append(reasons, strings.TrimSpace(fmt.Sprintf("%s at %s does not answer: %v", name, address, rep.err)))
		case name == "":
			if slices.Contains(rep.Peers, s.peerURL.Host) {
				join = union(join, rep.Clients)
			}
		case rep.Name != name:
			reasons = append(reasons, fmt.Sprintf("%s is %q, but --meta-peers calls it %q", address, rep.Name, name))
		case !rep.Empty:
			join = union(join, rep.Clients)
		case rep.Founder != "" && rep.Founder != s.founder():
			reasons = append(reasons, fmt.Sprintf("%s was started with other --meta-peers", name))
		}
	}
	switch {
	case len(join) > 0:
		return join, nil
	case len(reasons) > 0:
		return nil, errors.New("a new cluster forms only when every peer has started: " + strings.Join(reasons, "; "))
	case s.founder() != s.Name:
		return nil, fmt.Errorf("%s has yet to found the cluster", s.founder())
	}
	return nil, nil
}
