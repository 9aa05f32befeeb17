package broker

import "geminga/internal/cluster/balance"

// LastUsage returns what this broker used of its machine, if it has made a report.
func (b *Broker) LastUsage() (balance.Usage, bool) {
	if report := b.report.Load(); report != nil {
		return report.Usage, true
	}
	return balance.Usage{}, false
}
