rule_files: [alerts.yml]
evaluation_interval: 1m

# Each test lists every alert that fires, so it also shows which do not.
tests:
  - name: a sound cluster that grows, trims and restarts a broker
    interval: 1m
    input_series:
      - {series: 'geminga_cluster_partitions{cluster="c", instance="a"}', values: 1000+1x60}
      - {series: 'geminga_cluster_partitions{cluster="c", instance="b"}', values: 999+1x10 stale _x5 1016+1x40}
      - {series: 'geminga_deletions_total{cluster="c", instance="a", cause="retention", kind="messages"}', values: 0+50x60}
      - {series: 'geminga_repair_under_replicated_ledgers{cluster="c", instance="a"}', values: 0x10 9x10 0x40}
      - {series: 'geminga_deletion_frozen{cluster="c", instance="a"}', values: 1x60}
      - {series: 'up{job="other", instance="x"}', values: 0x60}
    promql_expr_test:
      - expr: count_over_time(ALERTS{alertstate="firing"}[1h])
        eval_time: 1h
        exp_samples: []

  - name: one partition of a thousand goes, and nothing says why
    interval: 1m
    input_series:
      - {series: 'geminga_cluster_partitions{cluster="c", instance="a"}', values: 1000x9 999x20}
      - {series: 'geminga_cluster_partitions{cluster="c", instance="b"}', values: 1000x9 999x20}
      - {series: 'geminga_deletions_total{cluster="c", instance="a", cause="request", kind="topic"}', values: 0x30}
    alert_rule_test:
      - alertname: GemingaPartitionsVanished
        eval_time: 13m
        exp_alerts:
          - exp_labels: {cluster: c, severity: critical}
            exp_annotations: {summary: "c has lost 1 of its partitions, and no node counted a deletion."}

  - name: a policy deletes one topic of a thousand
    interval: 1m
    input_series:
      - {series: 'geminga_cluster_partitions{cluster="c", instance="a"}', values: 1000x9 999x90}
      - {series: 'geminga_deletions_total{cluster="c", instance="a", cause="inactivity", kind="topic"}', values: 0x9 1x90}
    promql_expr_test:
      - expr: &fired count by (alertname) (count_over_time(ALERTS{alertstate="firing"}[1d]))
        eval_time: 90m
        exp_samples:
          - {labels: '{alertname="GemingaPartitionsRemoved"}', value: 1}
          - {labels: '{alertname="GemingaDeletedByPolicy"}', value: 1}

  - name: somebody deletes one partition of a thousand
    interval: 1m
    input_series:
      - {series: 'geminga_cluster_partitions{cluster="c", instance="a"}', values: 1000x20}
      - {series: 'geminga_deletions_total{cluster="c", instance="a", cause="request", kind="partition"}', values: 0x9 1x10}
    promql_expr_test:
      - expr: *fired
        eval_time: 11m
        exp_samples:
          - {labels: '{alertname="GemingaPartitionDeleted"}', value: 1}

  - name: all else goes wrong
    interval: 1m
    input_series:
      - {series: 'geminga_deletions_total{cluster="c", instance="a", cause="eviction", kind="backlog"}', values: 0 1x400}
      - {series: 'geminga_deletions_total{cluster="c", instance="a", cause="disk-pressure", kind="trash"}', values: 0 1x400}
      - {series: 'geminga_repair_lost_ledgers{cluster="c", instance="a"}', values: 1x400}
      - {series: 'geminga_repair_under_replicated_ledgers{cluster="c", instance="a"}', values: 1x400}
      - {series: 'geminga_repair_current{cluster="c", instance="a"}', values: 0x400}
      - {series: 'geminga_bookie_damage_found_total{cluster="c", instance="a"}', values: 0 1x400}
      - {series: 'geminga_build_info{cluster="c", job="geminga", instance="b"}', values: 1 stale}
      - {series: 'up{job="geminga", instance="b"}', values: 1 0x400}
      - {series: 'geminga_metadata_reachable{cluster="c", instance="a"}', values: 0x400}
      - {series: 'geminga_bookie_disk_free_bytes{cluster="c", instance="a"}', values: 19x400}
      - {series: 'geminga_bookie_disk_size_bytes{cluster="c", instance="a"}', values: 100x400}
      - {series: 'geminga_bookie_disk_full{cluster="c", instance="a"}', values: 1x400}
      - {series: 'geminga_deletion_frozen{cluster="c", instance="a"}', values: 1x400}
      - {series: 'geminga_dynamic_settings_unusable{cluster="c", instance="a"}', values: 1x400}
      - {series: 'geminga_audit_dropped_total{cluster="c", instance="a"}', values: 0 1x400}
    promql_expr_test:
      - expr: *fired
        eval_time: 365m
        exp_samples:
          - {labels: '{alertname="GemingaBacklogEvicted"}', value: 1}
          - {labels: '{alertname="GemingaTrashPurgedEarly"}', value: 1}
          - {labels: '{alertname="GemingaLedgersLost"}', value: 1}
          - {labels: '{alertname="GemingaLedgersUnderReplicated"}', value: 1}
          - {labels: '{alertname="GemingaRepairNotRunning"}', value: 1}
          - {labels: '{alertname="GemingaDiskDamage"}', value: 1}
          - {labels: '{alertname="GemingaNodeDown"}', value: 1}
          - {labels: '{alertname="GemingaMetadataUnreachable"}', value: 1}
          - {labels: '{alertname="GemingaDiskFilling"}', value: 1}
          - {labels: '{alertname="GemingaDiskFull"}', value: 1}
          - {labels: '{alertname="GemingaDeletionFrozen"}', value: 1}
          - {labels: '{alertname="GemingaSettingUnusable"}', value: 1}
          - {labels: '{alertname="GemingaAuditRecordsDropped"}', value: 1}

  - name: one broker's offloads fail for a while, and another's go on failing
    interval: 1m
    input_series:
      - {series: 'geminga_offload_failing{cluster="c", instance="a"}', values: 0x5 3x20 0x30}
      - {series: 'geminga_offload_failing{cluster="c", instance="b"}', values: 0x5 1x50}
    alert_rule_test:
      - alertname: GemingaOffloadFailing
        eval_time: 45m
        exp_alerts:
          - exp_labels: {cluster: c, instance: b, severity: warning}
            exp_annotations: {summary: "The broker at b cannot offload or release some ledgers, so they stay on the bookies."}

  - name: clients suffer
    interval: 1m
    input_series:
      - {series: 'geminga_bookie_client_dials_total{cluster="c", instance="a", bookie="b"}', values: 0+11x90}
      - {series: 'geminga_broker_leader{cluster="c", instance="a"}', values: 0x90}
      - {series: 'geminga_build_info{cluster="c", job="geminga", instance="a"}', values: 1x90}
      - {series: 'process_open_fds{job="geminga", instance="a"}', values: 900x90}
      - {series: 'process_max_fds{job="geminga", instance="a"}', values: 1024x90}
      - {series: 'geminga_ledger_confirm_seconds_bucket{cluster="c", instance="a", le="0.8192"}', values: 0+90x90}
      - {series: 'geminga_ledger_confirm_seconds_bucket{cluster="c", instance="a", le="+Inf"}', values: 0+100x90}
      - {series: 'geminga_backlog_quota_refusals_total{cluster="c", instance="a"}', values: 0+1x90}
      - {series: 'pulsar_msg_backlog{cluster="c", instance="a", namespace="t/n"}', values: 100000+10x90}
      - {series: 'geminga_kafka_group_lag{cluster="c", instance="a", namespace="t/n", topic="x", group="g"}', values: 100000+10x90}
    promql_expr_test:
      - expr: *fired
        eval_time: 90m
        exp_samples:
          - {labels: '{alertname="GemingaBookieUnreachable"}', value: 1}
          - {labels: '{alertname="GemingaNoLeader"}', value: 1}
          - {labels: '{alertname="GemingaFileDescriptorsLow"}', value: 1}
          - {labels: '{alertname="GemingaWritesSlow"}', value: 1}
          - {labels: '{alertname="GemingaProducersRefused"}', value: 1}
          - {labels: '{alertname="GemingaBacklogGrowing"}', value: 1}
          - {labels: '{alertname="GemingaGroupLagGrowing"}', value: 1}

  - name: a leader changes, a bookie restarts, a large backlog moves and drains, and another program is short of files
    interval: 1m
    input_series:
      - {series: 'geminga_bookie_client_dials_total{cluster="c", instance="a", bookie="b"}', values: 5x80 5+100x3 310x6}
      - {series: 'geminga_broker_leader{cluster="c", instance="a"}', values: 1x10 0x80}
      - {series: 'geminga_broker_leader{cluster="c", instance="b"}', values: 0x12 1x78}
      - {series: 'process_open_fds{job="other", instance="x"}', values: 1000x90}
      - {series: 'process_max_fds{job="other", instance="x"}', values: 1024x90}
      - {series: 'geminga_ledger_confirm_seconds_bucket{cluster="c", instance="a", le="0.0128"}', values: 0+999x90}
      - {series: 'geminga_ledger_confirm_seconds_bucket{cluster="c", instance="a", le="+Inf"}', values: 0+1000x90}
      - {series: 'geminga_backlog_quota_refusals_total{cluster="c", instance="a"}', values: 0x10 1x80}
      - {series: 'pulsar_msg_backlog{cluster="c", instance="a", namespace="t/n"}', values: 900000x10 stale}
      - {series: 'pulsar_msg_backlog{cluster="c", instance="b", namespace="t/n"}', values: _x11 900000-10x80}
      - {series: 'geminga_kafka_group_lag{cluster="c", instance="a", namespace="t/n", topic="x", group="g"}', values: 0+10x90}
    promql_expr_test:
      - expr: *fired
        eval_time: 90m
        exp_samples: []
