package broker

import (
	"context"
	"errors"
	"time"

	"geminga/internal/cluster/balance"
	"geminga/internal/cluster/peer"
)

// rates is a partition's traffic, in and out, between the last two reports.
type rates struct {
	messageRate, byteRate float64
	// The totals at the last report.
	messages, bytes int64
	at              time.Time
}

// reportLoad tells the leader this broker's load, twice in each of its rounds.
func (b *Broker) reportLoad() {
	interval := b.opts.Balance.Interval / 2
	ticker := time.NewTicker(interval)
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
		case <-b.ctx.Done():
			return
		}
		report := b.measure(time.Now())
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

func (b *Broker) measure(now time.Time) peer.LoadReport {
	loads := map[balance.BundleID]balance.Load{}
	topics := 0
	for _, s := range b.slots((*slot).hasTopic) {
		c, before := s.topic.Counters(), s.rates.Load()
		r := rates{messages: c.MessagesIn.Load() + c.MessagesOut.Load(), bytes: c.BytesIn.Load() + c.BytesOut.Load(), at: now}
		// A short first interval would make a reconnecting client's burst look like a rate.
		seconds := max(now.Sub(before.at), b.opts.Balance.Interval/8).Seconds()
		r.messageRate, r.byteRate = float64(r.messages-before.messages)/seconds, float64(r.bytes-before.bytes)/seconds
		s.rates.Store(&r)
		listed := 0 // A group log's traffic is load, but it is nobody's topic or session.
		if !s.internal() {
			listed = 1
		}
		topics += listed
		if o, _, _ := b.directory.Find(s.Namespace, s.hash); o.Broker == b.opts.Name {
			id := balance.BundleID{Namespace: o.NamespaceName.String(), Range: o.Range}
			load := loads[id]
			load.MessageRate, load.ByteRate = load.MessageRate+r.messageRate, load.ByteRate+r.byteRate
			load.Topics, load.Sessions = load.Topics+listed, load.Sessions+listed*int(c.Producers.Load()+c.Consumers.Load())
			loads[id] = load
		}
	}
	report := peer.LoadReport{Broker: b.opts.Name, Usage: b.opts.Usage(), Topics: topics}
	for id, load := range loads {
		report.Bundles = append(report.Bundles, peer.BundleLoad{ID: id, Load: load})
	}
	return report
}

// answerLoads counts the topics afresh, since a drain waits for there to be none.
func (b *Broker) answerLoads(context.Context, peer.None) (peer.LoadReport, error) {
	report := peer.LoadReport{Broker: b.opts.Name}
	if last := b.report.Load(); last != nil {
		report = *last
	}
	// A group log counts only while it is on its way to another broker.
	report.Topics = len(b.slots(func(s *slot) bool {
		o, _, _ := b.directory.Find(s.Namespace, s.hash)
		return !s.internal() || o.Broker != b.opts.Name
	}))
	return report, nil
}
