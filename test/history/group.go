package history

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// Group is a Kafka consumer group's dealings with one partition. Its first commit
// must be of offset 0, before any send. Once that is confirmed the group is owed
// every message, and the log must keep all that it has not committed past.
type Group struct {
	history   *History
	partition *partition
	name      string
	commits   []*Commit
	// latest is the confirmed commit that began last.
	latest *Commit
	// furthest is the highest offset that anyone has tried to commit.
	furthest int64
	// generation is the newest in which a member has been given the partition.
	generation int32
	received   map[int64]bool
}

// Group returns the record of a group.
func (h *History) Group(partition, name string) *Group {
	h.mu.Lock()
	defer h.mu.Unlock()
	p := h.partition(partition)
	if p.groups[name] == nil {
		p.groups[name] = &Group{history: h, partition: p, name: name, received: map[int64]bool{}}
	}
	return p.groups[name]
}

func (g *Group) holds() bool { return g.latest != nil && !g.partition.forsaken }

// Assigned records that a member has been given the partition, in a generation or member epoch.
func (g *Group) Assigned(generation int32) {
	g.history.mu.Lock()
	defer g.history.mu.Unlock()
	g.generation = max(g.generation, generation)
}

// Received records what a member has fetched.
func (g *Group) Received(records []Record) {
	g.history.mu.Lock()
	defer g.history.mu.Unlock()
	for _, r := range records {
		g.received[r.Offset] = true
	}
}

// Commit is one request to commit an offset. One that is not confirmed may take
// effect at any later time.
type Commit struct {
	group            *Group
	number           int
	offset           int64
	began, confirmed moment
	// fenced says that the partition had gone to a later generation when it began.
	fenced bool
}

// Committing records a commit that is about to be sent. generation is negative
// if it comes from outside the group.
func (g *Group) Committing(generation int32, offset int64) *Commit {
	g.history.mu.Lock()
	defer g.history.mu.Unlock()
	c := &Commit{group: g, number: len(g.commits), offset: offset, began: g.history.now(), fenced: generation >= 0 && generation < g.generation}
	g.commits, g.furthest = append(g.commits, c), max(g.furthest, offset)
	return c
}

// Metadata is to be committed with the offset, and tells this commit from all others.
// Spaces may follow it.
func (c *Commit) Metadata() string { return strconv.Itoa(c.number) }

func (c *Commit) String() string { return fmt.Sprintf("commit %d, of offset %d", c.number, c.offset) }

// Confirmed records the answer.
func (c *Commit) Confirmed() {
	g, h := c.group, c.group.history
	h.mu.Lock()
	defer h.mu.Unlock()
	if c.fenced {
		h.found.add(Misbehaved, "%s: group %s took %s from a generation that had lost the partition", g.partition.name, g.name, c)
	}
	if c.confirmed = h.now(); g.latest == nil || g.latest.began < c.began {
		g.latest = c
	}
}

// Recalling records that the committed offset is about to be asked for. answer
// returns an error if a confirmed commit is missing from what it is given. A
// deposed coordinator may answer so, but can confirm nothing: the caller reports
// the error only if the same coordinator goes on to confirm a commit.
func (g *Group) Recalling() (answer func(offset int64, metadata string) (stale error)) {
	h := g.history
	h.mu.Lock()
	defer h.mu.Unlock()
	latest := g.latest
	return func(offset int64, metadata string) error {
		h.mu.Lock()
		defer h.mu.Unlock()
		if offset < 0 {
			if latest == nil {
				return nil
			}
			return fmt.Errorf("%s: group %s has no offset after %s was confirmed", g.partition.name, g.name, latest)
		}
		number, err := strconv.Atoi(strings.TrimSpace(metadata))
		if err != nil || number < 0 || number >= len(g.commits) || g.commits[number].offset != offset {
			h.found.add(Altered, "%s: group %s has offset %d with the metadata %q, which nobody committed", g.partition.name, g.name, offset, metadata)
			return nil
		}
		if c := g.commits[number]; latest != nil && c.confirmed != 0 && c.confirmed < latest.began {
			return fmt.Errorf("%s: group %s is back at %s, after %s was confirmed", g.partition.name, g.name, c, latest)
		}
		return nil
	}
}

// Behind returns an error until the group has had all that it is owed, and has committed past it.
func (g *Group) Behind() error {
	g.history.mu.Lock()
	defer g.history.mu.Unlock()
	p := g.partition
	if i := slices.IndexFunc(g.history.sends, g.lacks); i >= 0 {
		return fmt.Errorf("%s: group %s has not had %s", p.name, g.name, g.history.sends[i])
	}
	if g.holds() && g.latest.offset < p.end {
		return fmt.Errorf("%s: group %s is at %s, and the log ends at %d", p.name, g.name, g.latest, p.end)
	}
	return nil
}

// lacks reports whether a message is known to be stored, and some copy has not reached the group.
func (g *Group) lacks(s *Send) bool {
	if s.partition != g.partition || !g.holds() {
		return false
	}
	return len(s.offsets) < max(count(s.confirmed), len(s.ids)) || slices.ContainsFunc(s.offsets, func(offset int64) bool { return !g.received[offset] })
}
