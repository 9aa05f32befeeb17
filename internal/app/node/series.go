package node

import (
	"context"
	"errors"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"geminga/internal/base/audit"
	"geminga/internal/base/auth"
	"geminga/internal/base/meta"
	"geminga/internal/base/name"
	"geminga/internal/base/removal"
	"geminga/internal/cluster/balance"
	"geminga/internal/cluster/repair"
	"geminga/internal/cluster/setup"
	"geminga/internal/front/ops"
	"geminga/internal/storage/bookie"
	"geminga/internal/storage/bookienet"
	"geminga/internal/storage/fleet"
	"geminga/internal/storage/ledger"
	"geminga/internal/storage/roster"
	"geminga/internal/topics/catalog"
)

// This file lists the series of each part.

// repairTimeout keeps a metadata store that is away from costing a whole scrape.
const repairTimeout = 2 * time.Second

func (m *metrics) watchBookie(b *bookie.Bookie) {
	m.watch(func() []sample {
		s := b.Stats()
		return []sample{
			counter("bookie_WRITE_BYTES", "Bytes of entries written.", s.BytesAdded),
			counter("bookie_READ_BYTES", "Bytes of entries read.", s.BytesRead),
			flag("bookie_SERVER_STATUS", "1 while the bookie takes messages.", !s.DiskFull && !s.Failed),
			succeeded("bookkeeper_server_ADD_ENTRY_count", "Entries written.", s.EntriesAdded),
			succeeded("bookkeeper_server_READ_ENTRY_count", "Entries read.", s.EntriesRead),
			succeeded("bookie_journal_JOURNAL_SYNC_count", "Syncs of the journals.", s.JournalSyncs),
			counter("geminga_bookie_entries_written_total", "Entries written.", s.EntriesAdded),
			counter("geminga_bookie_entries_read_total", "Entries read.", s.EntriesRead),
			counter("geminga_bookie_refused_writes_total", "Writes that were refused.", s.AddsRefused),
			counter("geminga_bookie_disk_reads_total", "Reads that went to an entry log.", s.DiskReads),
			counter("geminga_bookie_damaged_reads_total", "Reads that found damaged data.", s.DamagedReads),
			counter("geminga_bookie_checkpoints_total", "Flushes of the write cache to the entry logs.", s.Checkpoints),
			counter("geminga_bookie_compacted_bytes_total", "Bytes rewritten by compaction.", s.CompactedBytes),
			counter("geminga_journal_written_bytes_total", "Bytes written to the journals.", s.JournalBytes),
			counter("geminga_journal_reads_total", "Reads in the journal directories since the start ended.", s.JournalReads),
			counter("geminga_bookie_damage_found_total", "Times that a read or a scrub found damage.", s.Damage),
			counter("geminga_bookie_scrubbed_bytes_total", "Bytes that the scrubber has checked.", s.ScrubbedBytes),
			gauge("geminga_bookie_disk_free_bytes", "Free space on the ledger disks.", s.FreeBytes),
			gauge("geminga_bookie_disk_size_bytes", "Size of the ledger disks.", s.TotalBytes),
			gauge("geminga_journal_queued_bytes", "Bytes waiting for the journals.", s.QueuedBytes),
			gauge("bookie_write_cache_size", "Bytes in the write cache.", s.WriteCacheBytes),
			gauge("bookie_read_cache_size", "Bytes in the read cache.", s.ReadCacheBytes),
			gauge("geminga_bookie_entry_logs", "Entry log files.", s.EntryLogs),
			gauge("geminga_bookie_entry_log_bytes", "Size of the entry logs.", s.EntryLogBytes),
			gauge("geminga_bookie_live_bytes", "The part of the entry logs that is not deleted.", s.LiveBytes),
			flag("geminga_bookie_disk_full", "1 while messages are refused for lack of space.", s.DiskFull),
			flag("geminga_bookie_data_lost", "1 if the bookie may have lost data of older ledgers.", s.LimboBelow != 0),
		}
	})
}

func (m *metrics) watchBookieServer(server *bookienet.Server) {
	m.watch(func() []sample {
		s := server.Stats()
		return []sample{
			gauge("geminga_bookie_connections", "Open connections from other nodes.", s.Connections),
			counter("geminga_bookie_requests_total", "Requests from other nodes.", s.Requests),
			counter("geminga_bookie_received_bytes_total", "Bytes received from other nodes.", s.BytesReceived),
			counter("geminga_bookie_sent_bytes_total", "Bytes sent to other nodes.", s.BytesSent),
			counter("geminga_bookie_refused_connections_total", "Connections that ended before they were welcomed.", s.Refused),
			counter("geminga_bookie_dropped_connections_total", "Connections closed for being garbled or stalled.", s.Dropped),
		}
	})
}

func (m *metrics) watchLedgers(ledgers *ledger.Client, bookies *fleet.Fleet) {
	m.watch(func() []sample {
		s := ledgers.Stats()
		samples := []sample{
			counter("geminga_ledger_ensemble_changes_total", "Times that a writer replaced a bookie.", s.EnsembleChanges),
			counter("geminga_ledger_hedged_reads_total", "Reads sent to another replica because one was slow.", s.HedgedReads),
			counter("geminga_repair_copied_bytes_total", "Bytes that repair has copied from this node.", s.CopiedBytes),
		}
		for _, client := range bookies.Stats() {
			samples = append(samples, clientSamples(client)...)
		}
		return samples
	})
}

func clientSamples(s fleet.ClientStats) []sample {
	samples := []sample{
		gauge("geminga_bookie_client_queued_bytes", "Bytes of adds that a bookie has yet to answer.", s.QueuedBytes),
		gauge("geminga_bookie_client_requests", "Requests that a bookie has yet to answer.", s.Outstanding),
		flag("geminga_bookie_client_down", "1 while a bookie cannot be reached.", s.Down),
		counter("geminga_bookie_client_dials_total", "Tries to connect to a bookie. It keeps rising only while connections fail.", s.Dials),
		counter("geminga_bookie_client_refused_total", "Requests that failed because too much was waiting for a bookie.", s.Refused),
		counter("geminga_bookie_client_sent_bytes_total", "Bytes sent to a bookie.", s.BytesSent),
		counter("geminga_bookie_client_received_bytes_total", "Bytes received from a bookie.", s.BytesReceived),
	}
	labels := prometheus.Labels{"bookie": s.Name, "bookie_id": string(s.ID)}
	for i := range samples {
		samples[i].labels = labels
	}
	return samples
}

// watchRepair shows no figure rather than an old one.
func (m *metrics) watchRepair(monitor *repair.Monitor) {
	m.watch(func() []sample {
		ctx, cancel := context.WithTimeout(context.Background(), repairTimeout)
		defer cancel()
		s, err := monitor.Status(ctx)
		if err != nil {
			return nil
		}
		return []sample{
			gauge("geminga_repair_under_replicated_ledgers", "The cluster's ledgers that may have too few copies.", s.UnderReplicatedLedgers),
			gauge("geminga_repair_waiting_ledgers", "The cluster's ledgers that need a bookie to be added.", s.WaitingForBookies),
			gauge("geminga_repair_lost_ledgers", "The cluster's ledgers with entries that no bookie within reach holds.", s.LostLedgerCount),
			flag("geminga_repair_current", "1 if the auditor has looked at the bookies as they now are.", s.Current),
		}
	})
}

func (m *metrics) watchBroker(serving func() *fronts) {
	m.watchQuotas(serving)
	m.watch(func() []sample {
		if f := serving(); f != nil {
			return census(f.catalog)
		}
		return nil
	})
	m.watch(func() []sample {
		f := serving()
		if f == nil {
			return nil
		}
		b, front, t := f.broker, f.pulsar, f.broker.Totals()
		trashItems, trashBytes := b.Trash().Size()
		return append(append(usageSamples(b.LastUsage()), skippedEntries(f.kafka.SkippedEntries())...),
			gauge("geminga_trash_items", "Items in the cluster's trash; 0 unless this broker leads.", trashItems),
			gauge("geminga_trash_bytes", "Bytes of one copy of their messages; 0 unless this broker leads.", trashBytes),
			gauge("pulsar_active_connections", "Open connections of the Pulsar protocol.", front.Connections()),
			gauge("geminga_kafka_connections", "Open connections of Kafka's protocol.", f.kafka.Connections()),
			counter("geminga_kafka_bad_connections_total", "Kafka connections that were closed for bad input, a failed login or not reading.", f.kafka.BadClients()),
			gauge("geminga_kafka_fetch_buffer_bytes", "Bytes of replies to Kafka's Fetch that count against their bound.", f.kafka.FetchBytes()),
			gauge("geminga_publish_buffer_bytes", "Bytes of messages that have been read and are not yet durable.", front.PublishBufferBytes()),
			gauge("pulsar_broker_topics_count", "Loaded topics and partitions.", t.Topics),
			gauge("pulsar_broker_producers_count", "Attached producers.", t.Producers),
			gauge("pulsar_broker_consumers_count", "Attached consumers.", t.Consumers),
			gauge("pulsar_ml_cache_used_size", "Bytes of recent entries kept for consumers.", t.CacheBytes),
			counter("pulsar_broker_in_bytes_total", "Bytes published.", t.BytesIn),
			counter("pulsar_broker_out_bytes_total", "Bytes delivered.", t.BytesOut),
			counter("pulsar_in_messages_total", "Messages published.", t.MessagesIn),
			counter("pulsar_out_messages_total", "Messages delivered.", t.MessagesOut),
			gauge("geminga_broker_bundles", "Bundles that this broker owns.", t.Bundles),
			flag("geminga_broker_leader", "1 while this broker is the leader.", t.Leader),
			counter("geminga_bundle_moves_total", "Bundles that this broker has moved as the leader.", t.Moves),
			counter("geminga_bundle_splits_total", "Bundles that this broker has split.", t.Splits),
		)
	})
}

func (m *metrics) watchQuotas(serving func() *fronts) {
	m.watch(func() []sample {
		f := serving()
		if f == nil {
			return nil
		}
		q := f.broker.Quotas()
		return []sample{
			counter("geminga_publish_throttled_total", "Times that a producer began to wait for a rate limit.", q.PublishWaits.Load()),
			counter("geminga_dispatch_throttled_total", "Times that a subscription began to wait for a rate limit.", q.DispatchWaits.Load()),
			gauge("geminga_publish_throttled_bytes", "Bytes of messages that wait for a rate limit.", f.pulsar.HeldBytes()),
			counter("geminga_backlog_quota_refusals_total", "Producers closed or refused over a backlog quota.", q.BacklogRefusals.Load()),
			counter("geminga_backlog_quota_evicted_entries_total", "Entries evicted from backlogs.", q.EvictedEntries.Load()),
			evictions("size", q.EvictionsBySize.Load()), evictions("time", q.EvictionsByAge.Load()),
			counter("geminga_limit_refusals_total", "Producers, consumers, subscriptions and messages that a limit refused.", q.LimitRefusals.Load()),
			counter("geminga_refused_connections_total", "Connections that a limit refused.", f.pulsar.RefusedConnections()),
		}
	})
}

func skippedEntries(byReason map[string]int64) (samples []sample) {
	for reason, count := range byReason {
		s := counter("geminga_kafka_skipped_entries_total", "Times that a Kafka consumer was taken past an entry that is lost, or has no Kafka form.", count)
		s.labels = prometheus.Labels{"reason": reason}
		samples = append(samples, s)
	}
	return samples
}

func evictions(quota string, count int64) sample {
	s := counter("pulsar_broker_storage_backlog_quota_exceeded_evictions_total", "Times that a backlog was cut back to its quota.", count)
	s.labels = prometheus.Labels{"quota_type": quota}
	return s
}

func (m *metrics) watchAuthentication(a *auth.Authenticator) {
	m.watch(func() []sample {
		return []sample{counter("pulsar_authentication_failures_total", "Callers that were turned away, on any port.", int64(a.Failures()))}
	})
}

func (m *metrics) watchSettings(dynamic *setup.Settings) {
	m.watch(func() []sample {
		return []sample{flag("geminga_dynamic_settings_unusable", "1 while this broker cannot put a stored setting in force.", dynamic.Unusable() != nil)}
	})
}

// watchTrail has every series from the start, since increase() misses one that begins at 1.
func (m *metrics) watchTrail(trail *audit.Trail) {
	m.watch(func() []sample {
		stats := trail.Stats()
		samples := []sample{counter("geminga_audit_dropped_total", "Acts with no audit record, since too many were waiting for etcd.", stats.Dropped)}
		for _, cause := range removal.Causes() {
			if !cause.Recorded() {
				continue
			}
			for _, kind := range removal.Kinds {
				s := counter("geminga_deletions_total", "Deletions, trims and moves of a cursor that this node has made.",
					stats.Removals[audit.Tally{Cause: string(cause), Kind: string(kind)}])
				s.labels = prometheus.Labels{"cause": string(cause), "kind": string(kind)}
				samples = append(samples, s)
			}
		}
		return samples
	})
}

// watchFreeze asks etcd, which is what every deletion goes by.
func (m *metrics) watchFreeze(store meta.Store) {
	m.watch(func() []sample {
		ctx, cancel := context.WithTimeout(context.Background(), repairTimeout)
		defer cancel()
		err := removal.Allowed(ctx, store)
		frozen := errors.Is(err, removal.ErrFrozen)
		answered := frozen || err == nil
		samples := []sample{flag("geminga_metadata_reachable", "1 if etcd answered this node during the scrape.", answered)}
		if answered {
			samples = append(samples, flag("geminga_deletion_frozen", "1 while automatic deletion is frozen.", frozen))
		}
		return samples
	})
}

// census shows no figure rather than one that is too low.
func census(c *catalog.Catalog) []sample {
	namespaces, err := c.CachedNamespaces()
	if err != nil {
		return nil
	}
	var topics, partitions int
	for _, ns := range namespaces {
		within, err := c.CachedTopics(ns.Name)
		if err != nil {
			return nil
		}
		for _, t := range within {
			if t.Name.Domain == name.Persistent {
				topics, partitions = topics+1, partitions+max(t.Partitions, 1)
			}
		}
	}
	return []sample{
		gauge("geminga_cluster_namespaces", "The cluster's namespaces.", len(namespaces)),
		gauge("geminga_cluster_topics", "The cluster's persistent topics, loaded or not. A partitioned one counts once.", topics),
		gauge("geminga_cluster_partitions", "The partitions of those topics. A plain topic has one.", partitions),
	}
}

// watchCapacity shows nothing unless the broker leads, so that a cluster has one
// set of these series.
func (m *metrics) watchCapacity(serving func() *fronts, bookies *roster.Roster, ensembleSize int) {
	m.watch(func() []sample {
		f := serving()
		if f == nil {
			return nil
		}
		plan, leads := f.broker.LastPlan()
		if !leads {
			return nil
		}
		samples := adviceSamples(Broker, plan.Advice)
		if members, err := bookies.Members(); err == nil {
			samples = append(samples, adviceSamples(Bookie, ops.AdviseBookies(members, ensembleSize))...)
		}
		return samples
	})
}

func adviceSamples(role Roles, a balance.Advice) []sample {
	samples := []sample{
		gauge("geminga_capacity_current_nodes", "Nodes of a role that are staying.", a.Current),
		gauge("geminga_capacity_needed_nodes", "Nodes of a role that the load calls for.", a.Needed),
		gauge("geminga_capacity_overloaded_nodes", "Nodes of a role that are overloaded.", len(a.Overloaded)),
		gauge("geminga_capacity_idle_nodes", "Nodes of a role that are idle.", len(a.Idle)),
	}
	for i := range samples {
		samples[i].labels = prometheus.Labels{"role": role.String()}
	}
	for state, findings := range map[string][]balance.Finding{"overloaded": a.Overloaded, "idle": a.Idle} {
		for _, f := range findings {
			s := gauge("geminga_capacity_finding", "1 for each node that is overloaded or idle.", 1)
			s.labels = prometheus.Labels{"role": role.String(), "name": f.Name, "state": state}
			samples = append(samples, s)
		}
	}
	return samples
}

// usageSamples are in percent, as Pulsar's are.
func usageSamples(u balance.Usage, reported bool) []sample {
	if !reported {
		return nil
	}
	return []sample{
		gauge("pulsar_lb_cpu_usage", "The broker's use of its processors, in percent.", 100*u.CPU),
		gauge("pulsar_lb_memory_usage", "The broker's use of its memory, in percent.", 100*u.Memory),
		gauge("pulsar_lb_bandwidth_in_usage", "The broker's use of its network inwards, in percent.", 100*u.BandwidthIn),
		gauge("pulsar_lb_bandwidth_out_usage", "The broker's use of its network outwards, in percent.", 100*u.BandwidthOut),
	}
}

// succeeded is a counter of BookKeeper's, which has those of failures under the same name.
func succeeded(name, help string, value int64) sample {
	s := counter(name, help, value)
	s.labels = prometheus.Labels{"success": "true"}
	return s
}
