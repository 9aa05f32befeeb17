# Alert rules for geminga. Scrape /metrics on every node, of every role.
# Each alert has a runbook under its own name in docs/operations.md.
# Check a change with: promtool test rules alerts_test.yml
groups:
  - name: geminga-data
    rules:
      # These two compare counts, never ratios, so one partition is enough.
      - alert: GemingaPartitionsVanished
        expr: |
          max by (cluster) (max_over_time(geminga_cluster_partitions[1h])) - max by (cluster) (geminga_cluster_partitions) > 0
          unless on (cluster)
          sum by (cluster) (increase(geminga_deletions_total{kind=~"tenant|namespace|topic"}[70m])) > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.cluster }} has lost {{ $value }} of its partitions, and no node counted a deletion."
      - alert: GemingaPartitionsRemoved
        expr: max by (cluster) (max_over_time(geminga_cluster_partitions[1h])) - max by (cluster) (geminga_cluster_partitions) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.cluster }} has fewer partitions than within the last hour, by {{ $value }}."
      # Its topic keeps its count, so only the counter shows it.
      - alert: GemingaPartitionDeleted
        expr: sum by (cluster) (increase(geminga_deletions_total{kind="partition"}[1h])) > 0
        labels: {severity: critical}
        annotations:
          summary: "A single partition of a topic in {{ $labels.cluster }} was deleted."
      - alert: GemingaDeletedByPolicy
        expr: sum by (cluster, cause) (increase(geminga_deletions_total{cause=~"inactivity|subscription-expiry"}[1h])) > 0
        labels: {severity: warning}
        annotations:
          summary: "A topic or subscription in {{ $labels.cluster }} was deleted for {{ $labels.cause }}."
      - alert: GemingaBacklogEvicted
        expr: sum by (cluster) (increase(geminga_deletions_total{cause="eviction", kind="backlog"}[1h])) > 0
        labels: {severity: warning}
        annotations:
          summary: "A backlog quota in {{ $labels.cluster }} dropped messages that nobody had acknowledged."
      - alert: GemingaTrashPurgedEarly
        expr: sum by (cluster) (increase(geminga_deletions_total{cause="disk-pressure"}[1h])) > 0
        labels: {severity: warning}
        annotations:
          summary: "Disks are filling in {{ $labels.cluster }}, so part of its trash was purged before its time."
      - alert: GemingaLedgersLost
        expr: max by (cluster) (geminga_repair_lost_ledgers) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "No bookie within reach has some entries of {{ $value }} of the ledgers in {{ $labels.cluster }}."
      - alert: GemingaLedgersUnderReplicated
        expr: max by (cluster) (geminga_repair_under_replicated_ledgers) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} of the ledgers in {{ $labels.cluster }} have too few copies."
      - alert: GemingaRepairNotRunning
        expr: max by (cluster) (geminga_repair_current) == 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "The auditor of {{ $labels.cluster }} has not checked the bookies as they now are."
      - alert: GemingaDiskDamage
        expr: increase(geminga_bookie_damage_found_total[1h]) > 0
        labels: {severity: warning}
        annotations:
          summary: "The bookie at {{ $labels.instance }} found damaged data."

  - name: geminga-nodes
    rules:
      - alert: GemingaNodeDown
        expr: up == 0 and on (job, instance) last_over_time(geminga_build_info[1d])
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The node at {{ $labels.instance }} does not answer."
      - alert: GemingaMetadataUnreachable
        expr: geminga_metadata_reachable == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "The node at {{ $labels.instance }} cannot reach etcd."
      - alert: GemingaDiskFilling
        expr: geminga_bookie_disk_free_bytes / geminga_bookie_disk_size_bytes < 0.2
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The bookie at {{ $labels.instance }} has under a fifth of its disks free."
      - alert: GemingaDiskFull
        expr: geminga_bookie_disk_full == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "The bookie at {{ $labels.instance }} refuses messages for lack of space."
      - alert: GemingaDeletionFrozen
        expr: max by (cluster) (geminga_deletion_frozen) == 1
        for: 6h
        labels: {severity: warning}
        annotations:
          summary: "Automatic deletion in {{ $labels.cluster }} has been frozen for over six hours."
      - alert: GemingaSettingUnusable
        expr: geminga_dynamic_settings_unusable == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The broker at {{ $labels.instance }} cannot use a dynamic setting, and trims nothing."
      - alert: GemingaAuditRecordsDropped
        expr: increase(geminga_audit_dropped_total[1h]) > 0
        labels: {severity: warning}
        annotations:
          summary: "Some acts of the node at {{ $labels.instance }} are missing from the audit trail."
      - alert: GemingaOffloadFailing
        expr: geminga_offload_failing > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "The broker at {{ $labels.instance }} cannot offload or release some ledgers, so they stay on the bookies."
      - alert: GemingaBookieUnreachable
        # geminga_bookie_client_down falls to 0 within seconds whenever nothing calls the bookie.
        expr: max by (cluster, bookie) (increase(geminga_bookie_client_dials_total[5m])) > 10
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Some node of {{ $labels.cluster }} cannot reach the bookie {{ $labels.bookie }}."
      - alert: GemingaNoLeader
        expr: max by (cluster) (geminga_broker_leader) == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "No broker leads {{ $labels.cluster }}, so the topics of one that dies find no new owner."
      - alert: GemingaFileDescriptorsLow
        expr: process_open_fds / process_max_fds > 0.8 and on (job, instance) geminga_build_info
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The node at {{ $labels.instance }} has used four fifths of its file descriptors."

  # These thresholds are a start. Fit them to your own traffic.
  - name: geminga-clients
    rules:
      - alert: GemingaWritesSlow
        expr: histogram_quantile(0.99, sum by (cluster, instance, le) (rate(geminga_ledger_confirm_seconds_bucket[5m]))) > 0.5
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "One write in a hundred of the broker at {{ $labels.instance }} takes over half a second."
      - alert: GemingaProducersRefused
        expr: sum by (cluster) (increase(geminga_backlog_quota_refusals_total[5m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "A backlog quota in {{ $labels.cluster }} keeps producers out."
      - alert: GemingaBacklogGrowing
        expr: |
          sum by (cluster, namespace) (pulsar_msg_backlog) > 100000
          and sum by (cluster, namespace) (pulsar_msg_backlog) > sum by (cluster, namespace) (pulsar_msg_backlog offset 15m)
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "The backlog of {{ or $labels.namespace `topics` }} in {{ $labels.cluster }} has grown for an hour."
      - alert: GemingaGroupLagGrowing
        expr: |
          max by (cluster, namespace, topic, group) (geminga_kafka_group_lag) > 100000
          and max by (cluster, namespace, topic, group) (geminga_kafka_group_lag) > max by (cluster, namespace, topic, group) (geminga_kafka_group_lag offset 15m)
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "The lag of the Kafka group {{ $labels.group }} on {{ $labels.namespace }}/{{ $labels.topic }} has grown for an hour."
