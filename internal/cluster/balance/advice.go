package balance

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"time"
)

// Advice tells an operator or an autoscaler whether there are enough brokers,
// or enough bookies.
type Advice struct {
	Overloaded []Finding `json:"overloaded"`
	Idle       []Finding `json:"idle"`
	// Current counts the nodes that are staying. Needed is the same until they
	// are clearly too few or too many, and assumes new ones of average size.
	Current int    `json:"current"`
	Needed  int    `json:"needed"`
	Reason  string `json:"reason"`
}

// Finding names a node, and says what was found.
type Finding struct {
	Name   string `json:"name"`
	Reason string `json:"reason"`
}

// These are fractions of the usage that counts as overload. A fleet is resized
// to the target, which is far from both bounds, so that advice does not flap.
const (
	growAbove   = 0.9
	targetUsage = 0.7
	shrinkBelow = 0.35
	idleBelow   = 0.1
)

// census adds up the demand on a fleet, in any one unit.
type census struct {
	Advice
	demand, capacity float64
	measured         int
}

func newCensus() census {
	return census{Advice: Advice{Overloaded: []Finding{}, Idle: []Finding{}}}
}

func (c *census) conclude(overloaded float64, minimum int) Advice {
	byName := func(a, b Finding) int { return strings.Compare(a.Name, b.Name) }
	slices.SortFunc(c.Overloaded, byName)
	slices.SortFunc(c.Idle, byName)

	c.Needed, c.Reason = c.Current, "Usage is not known yet."
	if c.measured > 0 {
		size := c.capacity / float64(c.measured)
		usage := c.demand / (size * float64(c.Current))
		fitting := int(math.Ceil(c.demand / (size * targetUsage * overloaded)))
		// A node that is unmeasured or in trouble may hide demand.
		mayShrink := c.measured == c.Current && len(c.Overloaded) == 0
		c.Reason = fmt.Sprintf("Usage averages %s.", percent(usage))
		if usage > growAbove*overloaded || (usage < shrinkBelow*overloaded && mayShrink) {
			c.Needed = max(fitting, min(minimum, c.Current))
			c.Reason = fmt.Sprintf("Usage averages %s, and the target is %s.", percent(usage), percent(targetUsage*overloaded))
		}
	}
	if c.Needed < minimum {
		c.Needed, c.Reason = minimum, fmt.Sprintf("It takes at least %d to serve.", minimum)
	}
	return c.Advice
}

// advise judges brokers by their usage, since weight says nothing of capacity.
func (m *model) advise() Advice {
	c := newCensus()
	overloaded := m.cfg.overloaded()
	for _, n := range m.nodes {
		if n.State != Leaving {
			c.Current++
		}
		h := n.history
		if !h.known(m.cfg, m.now) || h.usage == (Usage{}) {
			continue
		}
		c.demand += h.usage.pressure() * n.cores
		if n.State == Leaving {
			continue
		}
		c.measured++
		c.capacity += n.cores
		switch {
		case h.overloaded(m.cfg):
			c.Overloaded = append(c.Overloaded, Finding{n.Name, fmt.Sprintf("It uses %s.", h.usage.scarcest())})
		case h.usage.Memory > overloaded:
			c.Overloaded = append(c.Overloaded, Finding{n.Name, fmt.Sprintf("It uses %s of its memory.", percent(h.usage.Memory))})
		case h.usage.pressure() < idleBelow*overloaded:
			c.Idle = append(c.Idle, Finding{n.Name, fmt.Sprintf("It uses only %s.", h.usage.scarcest())})
		}
	}
	return c.conclude(overloaded, 1)
}

func (u Usage) scarcest() string {
	switch u.pressure() {
	case u.CPU:
		return percent(u.CPU) + " of its CPU"
	case u.BandwidthIn:
		return percent(u.BandwidthIn) + " of its inbound bandwidth"
	}
	return percent(u.BandwidthOut) + " of its outbound bandwidth"
}

// Bookie is what advice needs to know of a bookie.
type Bookie struct {
	Name string
	// TotalBytes is 0 if the size of its disk is unknown.
	FreeBytes, TotalBytes int64
	WriteBytesPerSecond   int64
	Full                  bool
}

const (
	overloadedDisk = 0.85
	// diskHorizon is how far ahead writes are counted: time to add a bookie. It
	// is short because the rate of writes says nothing of what is deleted.
	diskHorizon = 10 * time.Minute
)

// AdviseBookies judges bookies by their disks. The minimum is how many must be
// able to take writes, usually the ensemble size.
func AdviseBookies(bookies []Bookie, minimum int) Advice {
	c := newCensus()
	c.Current = len(bookies)
	minimum = max(minimum, 1)
	for _, b := range bookies {
		if b.Full {
			minimum++
			c.Overloaded = append(c.Overloaded, Finding{b.Name, "Its disk is full."})
		}
		if b.TotalBytes <= 0 {
			continue
		}
		total := float64(b.TotalBytes)
		used := total - float64(min(max(b.FreeBytes, 0), b.TotalBytes))
		soon := used + float64(max(b.WriteBytesPerSecond, 0))*diskHorizon.Seconds()
		c.measured++
		c.capacity += total
		c.demand += soon

		finding := Finding{b.Name, fmt.Sprintf("Its disk is %s used.", percent(used/total))}
		switch {
		case b.Full:
		case used/total > overloadedDisk:
			c.Overloaded = append(c.Overloaded, finding)
		case soon/total > overloadedDisk:
			finding.Reason = fmt.Sprintf("Its disk is %s used, and %.0f minutes of writes would make that %s.",
				percent(used/total), diskHorizon.Minutes(), percent(soon/total))
			c.Overloaded = append(c.Overloaded, finding)
		case soon/total < idleBelow*overloadedDisk:
			c.Idle = append(c.Idle, finding)
		}
	}
	return c.conclude(overloadedDisk, minimum)
}

func percent(share float64) string { return fmt.Sprintf("%.0f%%", 100*share) }
