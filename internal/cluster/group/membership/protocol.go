package membership

import (
	"bytes"
	"encoding/binary"
	"slices"
)

// MaxProtocols bounds what one member offers.
const MaxProtocols = 32

// Protocol is a way of assigning that a classic member offers, with what the leader needs to know for it.
type Protocol struct {
	Name     string
	Metadata []byte
}

func (p Protocol) equal(q Protocol) bool {
	return p.Name == q.Name && bytes.Equal(p.Metadata, q.Metadata)
}

func protocolsWellFormed(protocols []Protocol) bool {
	return len(protocols) <= MaxProtocols &&
		!slices.ContainsFunc(protocols, func(p Protocol) bool { return len(p.Name) > maxNameBytes })
}

func protocolBytes(protocols []Protocol) (n int) {
	for _, p := range protocols {
		n += len(p.Name) + len(p.Metadata)
	}
	return n
}

// offered returns where the member lists a protocol, or -1.
func (m *member) offered(protocol string) int {
	return slices.IndexFunc(m.protocols, func(p Protocol) bool { return p.Name == protocol })
}

func (m *member) metadata(protocol string) []byte {
	if i := m.offered(protocol); i >= 0 {
		return m.protocols[i].Metadata
	}
	return nil
}

func (g *Group) setProtocols(m *member, protocols []Protocol) {
	g.countOffers(m, -1)
	m.protocols = protocols
	g.countOffers(m, +1)
}

func (g *Group) countOffers(m *member, sign int) {
	if g.offers == nil {
		g.offers = map[string]int{}
	}
	g.metadataBytes += sign * protocolBytes(m.protocols)
	for i, p := range m.protocols {
		if m.offered(p.Name) != i {
			continue // A name that is listed twice counts once.
		}
		if g.offers[p.Name] += sign; g.offers[p.Name] == 0 {
			delete(g.offers, p.Name)
		}
	}
}

// sharesProtocol reports whether all members but self, which may be nil, offer one of the protocols.
func (g *Group) sharesProtocol(self *member, protocols []Protocol) bool {
	return slices.ContainsFunc(protocols, func(p Protocol) bool {
		offers := g.offers[p.Name]
		if self != nil && self.offered(p.Name) < 0 {
			offers++
		}
		return offers == len(g.members)
	})
}

// electProtocol has each member vote for its favourite of those that all offer. Admission sees to it that there is one.
func (g *Group) electProtocol() (elected string) {
	votes := map[string]int{}
	for _, m := range g.members {
		if i := slices.IndexFunc(m.protocols, func(p Protocol) bool { return g.offers[p.Name] == len(g.members) }); i >= 0 {
			votes[m.protocols[i].Name]++
		}
	}
	most := 0
	for name, n := range votes {
		if n > most || n == most && name < elected {
			elected, most = name, n
		}
	}
	return elected
}

// sameTopics reports false if two versions of a consumer's metadata name different
// topics. The rest of it, such as what the member owns, changes with every restart.
func (g *Group) sameTopics(a, b []byte) bool {
	if g.protocolType != ConsumerProtocolType {
		return true
	}
	before, _ := subscribedTopics(a)
	after, _ := subscribedTopics(b)
	slices.Sort(before)
	slices.Sort(after)
	return slices.Equal(before, after)
}

// subscribedTopics reads the list that every version of a consumer's metadata starts with.
func subscribedTopics(metadata []byte) (topics []string, ok bool) {
	const version, count, length = 2, 4, 2
	if len(metadata) < version+count {
		return nil, false
	}
	rest := metadata[version+count:]
	for range binary.BigEndian.Uint32(metadata[version:]) {
		if len(rest) < length {
			return nil, false
		}
		end := length + int(binary.BigEndian.Uint16(rest))
		if len(rest) < end {
			return nil, false
		}
		topics, rest = append(topics, string(rest[length:end])), rest[end:]
	}
	return topics, true
}
