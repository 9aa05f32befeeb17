package topic

import "time"

// WritePeriod is how long Writes are counted for. It is Pulsar's, whose users'
// dashboards divide by it.
const WritePeriod = time.Minute

// WriteBounds are the longest waits that each class of Writes takes. The last class has no bound.
var WriteBounds = [...]time.Duration{
	500 * time.Microsecond, time.Millisecond, 5 * time.Millisecond, 10 * time.Millisecond, 20 * time.Millisecond,
	50 * time.Millisecond, 100 * time.Millisecond, 200 * time.Millisecond, time.Second,
}

// Writes counts the entries of one WritePeriod, by how long each took to become durable.
type Writes struct {
	Classes [len(WriteBounds) + 1]int64
	Entries int64
	Waited  time.Duration // By all of them together.
}

// Add adds other to w.
func (w *Writes) Add(other *Writes) {
	for i, n := range other.Classes {
		w.Classes[i] += n
	}
	w.Entries += other.Entries
	w.Waited += other.Waited
}

// writeMeter needs no timer: whoever comes first after a period ends it.
type writeMeter struct {
	since         time.Time
	current, last Writes
}

func (m *writeMeter) note(entries int64, took time.Duration) {
	class := 0
	for class < len(WriteBounds) && took > WriteBounds[class] {
		class++
	}
	m.current.Classes[class] += entries
	m.current.Entries += entries
	m.current.Waited += took * time.Duration(entries)
}

func (m *writeMeter) advance(now time.Time) {
	periods := now.Sub(m.since) / WritePeriod
	if periods < 1 {
		return
	}
	if m.last = m.current; periods > 1 {
		m.last = Writes{}
	}
	m.current, m.since = Writes{}, m.since.Add(periods*WritePeriod)
}

// noteWrite makes the meter on first use, so that a topic with no producer has none.
func (t *Topic) noteWrite(p *pendingPublish, now time.Time) {
	if len(p.stored) == 0 || t.stream.Volatile() {
		return
	}
	if t.writes == nil {
		t.writes = &writeMeter{since: now}
	}
	t.writes.advance(now)
	t.writes.note(int64(len(p.stored)), now.Sub(p.since))
}

// lastWrites lets go of a meter that has run empty, since most of a large broker's topics are idle.
func (t *Topic) lastWrites(now time.Time) Writes {
	m := t.writes
	if m == nil {
		return Writes{}
	}
	if m.advance(now); m.current.Entries+m.last.Entries == 0 {
		t.writes = nil
	}
	return m.last
}
