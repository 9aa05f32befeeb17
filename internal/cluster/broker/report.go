package broker

import (
	"context"
	"errors"
	"time"

	"geminga/internal/cluster/balance"
	"geminga/internal/cluster/directory"
	"geminga/internal/cluster/peer"
	"geminga/internal/topics/topic"
)

// rates is a partition's traffic, in and out, between the last two reports.
type rates struct {
	messageRate, byteRate float64
	// The totals at the last report.
	messages, bytes int64
}

// activity is the same at two moments only if no partition's load has changed between them.
type activity struct {
	// events is a sum of counters that only rise.
	events int64
	owners <-chan struct{}
}

func (b *Broker) activity() activity {
	a := activity{events: b.loadsEnded.Load(), owners: b.directory.Changed()}
	for _, c := range []*topic.Counters{b.shared.Counters, &b.groupLogs} {
		a.events += c.MessagesIn.Load() + c.MessagesOut.Load() + c.Comings.Load()
	}
	return a
}

// measurement is the load of a broker's bundles.
type measurement struct {
	at      time.Time
	before  activity
	bundles []peer.BundleLoad
	topics  int
	// still says that every rate is zero.
	still bool
}

// reportLoad tells the leader this broker's load, twice in each of its rounds.
func (b *Broker) reportLoad() {
	interval := b.opts.Balance.Interval / 2
	ticker := time.NewTicker(interval)
	defer ticker.Stop()
	for last := (measurement{}); ; {
		select {
		case <-ticker.C:
		case <-b.ctx.Done():
			return
		}
		last = b.measure(last, time.Now())
		report := peer.LoadReport{Broker: b.opts.Name, Usage: b.opts.Usage(), Topics: last.topics, Bundles: last.bundles}
		b.report.Store(&report)
		if leader, elected := b.directory.Leader(); elected {
			ctx, cancel := context.WithTimeout(b.ctx, interval)
			if _, err := peer.Report.Call(ctx, b.peers, leader.Address, report); errors.Is(err, peer.ErrUnreachable) {
				b.pulse.Silence(ctx, leader) // That evicts it if it is gone.
			}
			cancel()
		}
	}
}

// measure looks at no partition while the broker is at rest.
func (b *Broker) measure(last measurement, now time.Time) measurement {
	m := measurement{at: now, before: b.activity(), still: true}
	if last.still && m.before == last.before && !b.cutOff() { // Hearsay leaves no mark.
		last.at = now
		return last
	}
	loads, owners := map[directory.BundleID]*peer.BundleLoad{}, b.directory.NewFinder()
	for _, s := range b.slots((*slot).hasTopic) {
		// A short first interval would make a reconnecting client's burst look like a rate.
		r := s.measure(max(min(now.Sub(last.at), now.Sub(s.began)), b.opts.Balance.Interval/8))
		m.still = m.still && r.messageRate == 0 && r.byteRate == 0
		listed := 0 // A group log's traffic is load, but it is nobody's topic or session.
		if !s.internal() {
			listed = 1
		}
		m.topics += listed
		if o, _, _ := owners.Find(s.Namespace, s.hash); o.Broker == b.opts.Name {
			if loads[o.BundleID] == nil {
				loads[o.BundleID] = &peer.BundleLoad{ID: balance.BundleID{Namespace: o.NamespaceName.String(), Range: o.Range}}
			}
			load, c := &loads[o.BundleID].Load, s.topic.Counters()
			load.MessageRate, load.ByteRate = load.MessageRate+r.messageRate, load.ByteRate+r.byteRate
			load.Topics, load.Sessions = load.Topics+listed, load.Sessions+listed*int(c.Producers.Load()+c.Consumers.Load())
		}
	}
	for _, load := range loads {
		m.bundles = append(m.bundles, *load)
	}
	return m
}

// measure brings the slot's rates up to date, given the time since it last did.
func (s *slot) measure(passed time.Duration) rates {
	var before rates
	if stored := s.rates.Load(); stored != nil {
		before = *stored
	}
	c := s.topic.Counters()
	r := rates{messages: c.MessagesIn.Load() + c.MessagesOut.Load(), bytes: c.BytesIn.Load() + c.BytesOut.Load()}
	r.messageRate, r.byteRate = float64(r.messages-before.messages)/passed.Seconds(), float64(r.bytes-before.bytes)/passed.Seconds()
	if r != before {
		s.rates.Store(new(r))
	}
	return r
}

// answerLoads counts the topics afresh, since a drain waits for there to be none.
func (b *Broker) answerLoads(context.Context, peer.None) (peer.LoadReport, error) {
	report := peer.LoadReport{Broker: b.opts.Name}
	if last := b.report.Load(); last != nil {
		report = *last
	}
	// A group log counts only while it is on its way to another broker.
	report.Topics = len(b.slots(func(s *slot) bool {
		if !s.internal() {
			return true
		}
		o, _, _ := b.directory.Find(s.Namespace, s.hash)
		return o.Broker != b.opts.Name
	}))
	return report, nil
}
