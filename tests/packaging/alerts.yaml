# `promtool test rules`. Each check lists every alert that fires, so it also shows that the others are silent.
rule_files: [../../manifests/monitoring/rules.yaml]
evaluation_interval: 1m
tests:
  - name: a healthy cluster, with an election and two restarts
    interval: 1m
    input_series:
      - &controller {series: 'up{job="launcher-controller", namespace="etcd-system"}', values: 1x60}
      - &leader {series: 'etcd_controller_is_leader{namespace="etcd-system"}', values: 1x60}
      - {series: 'up{job="launcher", namespace="apps", name="demo", pod="demo-0"}', values: 1x60}
      - series: 'etcd_launcher_has_quorum{job="launcher", namespace="apps", name="demo", pod="demo-0"}'
        values: 1x5 0 1x54
      - series: 'etcd_controller_cluster_condition{namespace="apps", name="demo",
          condition="Available", reason="HasQuorum"}'
        values: 1x60
      - series: 'etcd_controller_cluster_condition{namespace="apps", name="demo", condition="Ready", reason="Ready"}'
        values: 1x60
      - series: 'etcd_controller_cluster_condition{namespace="apps", name="demo",
          condition="Progressing", reason="AsExpected"}'
        values: 0x60
      - series: 'etcd_controller_cluster_condition{namespace="apps", name="demo",
          condition="Degraded", reason="AsExpected"}'
        values: 0x60
      - series: 'etcd_mvcc_db_total_size_in_bytes{job="launcher-member", namespace="apps", name="demo", pod="demo-0"}'
        values: 80x60
      - series: 'etcd_server_quota_backend_bytes{job="launcher-member", namespace="apps", name="demo", pod="demo-0"}'
        values: 100x60
      - series: 'etcd_launcher_volume_free_bytes{job="launcher", namespace="apps", name="demo", pod="demo-0"}'
        values: 20x60
      - series: 'etcd_launcher_volume_size_bytes{job="launcher", namespace="apps", name="demo", pod="demo-0"}'
        values: 100x60
      - series: 'etcd_launcher_certificate_expiry_timestamp_seconds{job="launcher", namespace="apps", name="demo",
          pod="demo-0", certificate="peer"}'
        values: 700000x60
      - series: 'etcd_launcher_etcd_restarts_total{job="launcher", namespace="apps", name="demo", pod="demo-0"}'
        values: 0x10 1x10 2x40
    promql_expr_test:
      - eval_time: 6m
        expr: &firing group without (alertstate, severity) (ALERTS{alertstate="firing"})
        exp_samples: []
      - {eval_time: 7m, expr: *firing, exp_samples: []}
      - {eval_time: 25m, expr: *firing, exp_samples: []}
      - {eval_time: 55m, expr: *firing, exp_samples: []}

  - name: a lost quorum raises one alert, until it is back
    interval: 1m
    input_series:
      - *controller
      - *leader
      - series: 'etcd_launcher_has_quorum{job="launcher", namespace="apps", name="demo", pod="demo-0"}'
        values: 1x4 0x39 1x15
      - series: 'etcd_launcher_has_quorum{job="launcher", namespace="apps", name="demo", pod="demo-1"}'
        values: 1x4 0x39 1x15
      - series: 'etcd_controller_cluster_condition{namespace="apps", name="demo",
          condition="Available", reason="QuorumLost"}'
        values: _x5 0x39 stale
      - series: 'etcd_controller_cluster_condition{namespace="apps", name="demo",
          condition="Degraded", reason="QuorumLost"}'
        values: _x5 1x39 stale
      - series: 'etcd_controller_cluster_condition{namespace="apps", name="demo",
          condition="Progressing", reason="Recovering"}'
        values: _x5 1x39 stale
    promql_expr_test:
      - {eval_time: 5m, expr: *firing, exp_samples: []}
      - eval_time: 6m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="EtcdQuorumLost", namespace="apps", name="demo"}', value: 1}
      - eval_time: 44m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="EtcdQuorumLost", namespace="apps", name="demo"}', value: 1}
      - {eval_time: 45m, expr: *firing, exp_samples: []}

  - name: with the controller down, the launchers or their silence tell
    interval: 1m
    input_series:
      - {series: 'etcd_launcher_has_quorum{job="launcher", namespace="apps", name="demo", pod="demo-0"}', values: 0x60}
      - {series: 'up{job="launcher", namespace="apps", name="demo", pod="demo-0"}', values: 1x60}
      - {series: 'up{job="launcher", namespace="apps", name="silent", pod="silent-0"}', values: 0x60}
      - series: 'etcd_launcher_has_quorum{job="launcher", namespace="apps", name="limping", pod="limping-0"}'
        values: 1x60
      - series: 'etcd_launcher_has_quorum{job="launcher", namespace="apps", name="limping", pod="limping-1"}'
        values: 0x60
      - series: 'etcd_launcher_has_quorum{job="launcher", namespace="apps", name="short", pod="short-0"}'
        values: 1x60
      - {series: 'up{job="launcher", namespace="apps", name="short", pod="short-0"}', values: 1x60}
      - {series: 'up{job="launcher", namespace="apps", name="short", pod="short-1"}', values: 0x60}
      - {series: 'etcd_launcher_has_quorum{job="launcher", namespace="apps", name="well", pod="well-0"}', values: 1x60}
      - {series: 'up{job="launcher", namespace="apps", name="well", pod="well-0"}', values: 1x60}
    promql_expr_test:
      - eval_time: 1m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="EtcdQuorumLost", namespace="apps", name="demo"}', value: 1}
          - {labels: '{alertname="EtcdQuorumLost", namespace="apps", name="silent"}', value: 1}
      - eval_time: 5m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="EtcdQuorumLost", namespace="apps", name="demo"}', value: 1}
          - {labels: '{alertname="EtcdQuorumLost", namespace="apps", name="silent"}', value: 1}
          - {labels: '{alertname="EtcdMemberDown", namespace="apps", name="limping"}', value: 1}
          - {labels: '{alertname="EtcdMemberDown", namespace="apps", name="short"}', value: 1}
          - {labels: '{alertname="EtcdControllerAbsent"}', value: 1}

  - name: with no pod left, the controller tells; and its word does not outweigh the launchers'
    interval: 1m
    input_series:
      - *controller
      - *leader
      - series: 'etcd_controller_cluster_condition{namespace="apps", name="demo",
          condition="Available", reason="DataLost"}'
        values: 0x60
      - series: 'etcd_controller_cluster_condition{namespace="apps", name="stale",
          condition="Available", reason="HasQuorum"}'
        values: 1x60
      - series: 'etcd_launcher_has_quorum{job="launcher", namespace="apps", name="stale", pod="stale-0"}'
        values: 0x60
    promql_expr_test:
      - eval_time: 1m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="EtcdQuorumLost", namespace="apps", name="demo"}', value: 1}
          - {labels: '{alertname="EtcdQuorumLost", namespace="apps", name="stale"}', value: 1}

  - name: a cluster that is coming up has not lost its quorum, but may be stuck
    interval: 1m
    input_series:
      - *controller
      - *leader
      - {series: 'etcd_launcher_has_quorum{job="launcher", namespace="apps", name="demo", pod="demo-0"}', values: 0x60}
      - series: 'etcd_controller_cluster_condition{namespace="apps", name="demo",
          condition="Available", reason="Creating"}'
        values: 0x60
      - series: 'etcd_controller_cluster_condition{namespace="apps", name="demo",
          condition="Progressing", reason="Creating"}'
        values: 1x60
      - series: 'etcd_controller_cluster_condition{namespace="apps", name="demo",
          condition="Degraded", reason="AsExpected"}'
        values: 0x60
      - series: 'etcd_launcher_has_quorum{job="launcher", namespace="apps", name="waking", pod="waking-0"}'
        values: 0x60
      - series: 'etcd_controller_cluster_condition{namespace="apps", name="waking",
          condition="Available", reason="Starting"}'
        values: 0x60
    promql_expr_test:
      - {eval_time: 29m, expr: *firing, exp_samples: []}
      - eval_time: 30m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="EtcdProgressStuck", namespace="apps", name="demo"}', value: 1}

  - name: a change of reason is no progress, and a CA rotation may take long
    interval: 1m
    input_series:
      - *controller
      - *leader
      - series: 'etcd_controller_cluster_condition{namespace="apps", name="demo",
          condition="Progressing", reason="ScalingUp"}'
        values: 1x14 stale
      - series: 'etcd_controller_cluster_condition{namespace="apps", name="demo",
          condition="Progressing", reason="RollingOut"}'
        values: _x15 1x45
      - series: 'etcd_controller_cluster_condition{namespace="apps", name="rotating",
          condition="Progressing", reason="RotatingCA"}'
        values: 1x60
    promql_expr_test:
      - {eval_time: 29m, expr: *firing, exp_samples: []}
      - eval_time: 30m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="EtcdProgressStuck", namespace="apps", name="demo"}', value: 1}

  - name: a member is down, unless that is planned or brief
    interval: 1m
    input_series:
      - *controller
      - *leader
      - {series: 'etcd_launcher_has_quorum{job="launcher", namespace="apps", name="demo", pod="demo-0"}', values: 1x60}
      - {series: 'etcd_launcher_has_quorum{job="launcher", namespace="apps", name="demo", pod="demo-1"}', values: 0x60}
      - series: 'etcd_controller_cluster_condition{namespace="apps", name="demo",
          condition="Degraded", reason="MemberUnhealthy"}'
        values: 1x60
      - series: 'etcd_controller_cluster_condition{namespace="apps", name="demo",
          condition="Progressing", reason="Recovering"}'
        values: 1x60
      - series: 'etcd_launcher_has_quorum{job="launcher", namespace="apps", name="rolling", pod="rolling-0"}'
        values: 1x60
      - series: 'etcd_launcher_has_quorum{job="launcher", namespace="apps", name="rolling", pod="rolling-1"}'
        values: 0x60
      - series: 'etcd_controller_cluster_condition{namespace="apps", name="rolling",
          condition="Degraded", reason="AsExpected"}'
        values: 0x60
      - series: 'etcd_controller_cluster_condition{namespace="apps", name="brief",
          condition="Degraded", reason="MemberUnhealthy"}'
        values: 1x3 stale
    promql_expr_test:
      - {eval_time: 4m, expr: *firing, exp_samples: []}
      - eval_time: 5m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="EtcdMemberDown", namespace="apps", name="demo"}', value: 1}
      - eval_time: 40m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="EtcdMemberDown", namespace="apps", name="demo"}', value: 1}

  - name: an alarm or another fault that stays
    interval: 1m
    input_series:
      - *controller
      - *leader
      - series: 'etcd_controller_cluster_condition{namespace="apps", name="demo", condition="Degraded", reason="Alarm"}'
        values: 1x60
      - {series: 'etcd_launcher_has_alarm{job="launcher", namespace="apps", name="demo", pod="demo-0"}', values: 1x60}
      - series: 'etcd_launcher_has_alarm{job="launcher", namespace="apps", name="cleared", pod="cleared-0"}'
        values: 1x3 0x57
      - series: 'etcd_launcher_has_alarm{job="launcher", namespace="apps", name="refused", pod="refused-0"}'
        values: 0x4 1x56
      - series: 'etcd_controller_cluster_condition{namespace="apps", name="refused",
          condition="Degraded", reason="InvalidSecret"}'
        values: 1x60
    promql_expr_test:
      - {eval_time: 4m, expr: *firing, exp_samples: []}
      - eval_time: 5m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="EtcdWritesRefused", namespace="apps", name="demo"}', value: 1}
      - eval_time: 10m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="EtcdWritesRefused", namespace="apps", name="demo"}', value: 1}
          - {labels: '{alertname="EtcdDegraded", namespace="apps", name="refused"}', value: 1}
          - {labels: '{alertname="EtcdWritesRefused", namespace="apps", name="refused"}', value: 1}

  - name: quota, disk, certificate and restarts
    interval: 1m
    input_series:
      - *controller
      - *leader
      - series: 'etcd_mvcc_db_total_size_in_bytes{job="launcher-member", namespace="apps", name="demo", pod="demo-0"}'
        values: 90x60
      - series: 'etcd_server_quota_backend_bytes{job="launcher-member", namespace="apps", name="demo", pod="demo-0"}'
        values: 100x60
      - series: 'etcd_launcher_volume_free_bytes{job="launcher", namespace="apps", name="demo", pod="demo-0"}'
        values: 10x60
      - series: 'etcd_launcher_volume_size_bytes{job="launcher", namespace="apps", name="demo", pod="demo-0"}'
        values: 100x60
      - series: 'etcd_launcher_certificate_expiry_timestamp_seconds{job="launcher", namespace="apps", name="demo",
          pod="demo-0", certificate="peer"}'
        values: 500000x60
      - series: 'etcd_launcher_etcd_restarts_total{job="launcher", namespace="apps", name="demo", pod="demo-0"}'
        values: 0+1x60
      - series: 'etcd_mvcc_db_total_size_in_bytes{job="launcher-member", namespace="apps", name="unlimited",
          pod="unlimited-0"}'
        values: 90x60
      - series: 'etcd_server_quota_backend_bytes{job="launcher-member", namespace="apps", name="unlimited",
          pod="unlimited-0"}'
        values: 0x60
    promql_expr_test:
      - {eval_time: 2m, expr: *firing, exp_samples: []}
      - eval_time: 9m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="EtcdRestarting", namespace="apps", name="demo", pod="demo-0"}', value: 1}
      - eval_time: 10m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="EtcdRestarting", namespace="apps", name="demo", pod="demo-0"}', value: 1}
          - {labels: '{alertname="EtcdQuotaFilling", namespace="apps", name="demo"}', value: 1}
          - {labels: '{alertname="EtcdDiskFilling", namespace="apps", name="demo", pod="demo-0"}', value: 1}
          - {labels: '{alertname="EtcdCertificateExpiring", namespace="apps", name="demo", certificate="peer"}',
             value: 1}

  - name: restarts of the whole container count too, and are forgotten
    interval: 1m
    input_series:
      - *controller
      - *leader
      - series: 'etcd_launcher_etcd_restarts_total{job="launcher", namespace="apps", name="demo", pod="demo-0"}'
        values: 0x60
      - series: 'process_start_time_seconds{job="launcher-member", namespace="apps", name="demo", pod="demo-0"}'
        values: 1 2 3 4x57
    promql_expr_test:
      - {eval_time: 2m, expr: *firing, exp_samples: []}
      - eval_time: 3m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="EtcdRestarting", namespace="apps", name="demo", pod="demo-0"}', value: 1}
      - {eval_time: 35m, expr: *firing, exp_samples: []}

  - name: hibernated clusters are quiet, whatever ails them
    interval: 1m
    input_series:
      - *controller
      - *leader
      - series: 'etcd_controller_cluster_condition{namespace="apps", name="demo",
          condition="Available", reason="Hibernated"}'
        values: 0x60
      - series: 'etcd_controller_cluster_condition{namespace="apps", name="demo",
          condition="Degraded", reason="InvalidSecret"}'
        values: 1x60
      - series: 'etcd_controller_cluster_condition{namespace="apps", name="stopping",
          condition="Available", reason="Hibernating"}'
        values: 0x60
      - series: 'etcd_controller_cluster_condition{namespace="apps", name="stopping",
          condition="Progressing", reason="Hibernating"}'
        values: 1x60
      - {series: 'up{job="launcher", namespace="apps", name="stopping", pod="stopping-0"}', values: 0x60}
      - series: 'etcd_controller_cluster_condition{namespace="apps", name="stopping",
          condition="Available", reason="QuorumLost"}'
        values: 0x60
      - series: 'etcd_launcher_has_alarm{job="launcher", namespace="apps", name="stopping", pod="stopping-0"}'
        values: 1x60
      - series: 'etcd_controller_cluster_condition{namespace="apps", name="stopping",
          condition="Degraded", reason="MemberUnhealthy"}'
        values: 1x60
      - series: 'etcd_launcher_has_quorum{job="launcher", namespace="apps", name="stopping", pod="stopping-0"}'
        values: 0x60
      - series: 'etcd_mvcc_db_total_size_in_bytes{job="launcher-member", namespace="apps", name="stopping",
          pod="stopping-0"}'
        values: 90x60
      - series: 'etcd_server_quota_backend_bytes{job="launcher-member", namespace="apps", name="stopping",
          pod="stopping-0"}'
        values: 100x60
      - series: 'etcd_launcher_volume_free_bytes{job="launcher", namespace="apps", name="stopping", pod="stopping-0"}'
        values: 10x60
      - series: 'etcd_launcher_volume_size_bytes{job="launcher", namespace="apps", name="stopping", pod="stopping-0"}'
        values: 100x60
      - series: 'etcd_launcher_certificate_expiry_timestamp_seconds{job="launcher", namespace="apps", name="stopping",
          pod="stopping-0", certificate="peer"}'
        values: 500000x60
      - series: 'etcd_launcher_etcd_restarts_total{job="launcher", namespace="apps", name="stopping", pod="stopping-0"}'
        values: 0+1x60
    promql_expr_test:
      - {eval_time: 45m, expr: *firing, exp_samples: []}

  - name: a paused cluster still serves clients, so its lost quorum pages
    interval: 1m
    input_series:
      - *controller
      - *leader
      - series: 'etcd_controller_cluster_condition{namespace="apps", name="demo",
          condition="Progressing", reason="Paused"}'
        values: 0x60
      - series: 'etcd_launcher_has_quorum{job="launcher", namespace="apps", name="demo", pod="demo-0"}'
        values: 1x40 0x20
    promql_expr_test:
      - {eval_time: 39m, expr: *firing, exp_samples: []}
      - eval_time: 45m
        expr: *firing
        exp_samples: [{labels: '{alertname="EtcdQuorumLost", namespace="apps", name="demo"}', value: 1}]

  - name: backups fail or are overdue
    interval: 1m
    input_series:
      - *controller
      - *leader
      - series: 'etcd_controller_schedule_condition{namespace="apps", name="failing",
          condition="Degraded", reason="BackupFailed"}'
        values: 1x60
      - series: 'etcd_controller_schedule_condition{namespace="apps", name="late",
          condition="Degraded", reason="Overdue"}'
        values: 1x60
      - series: 'etcd_controller_schedule_condition{namespace="apps", name="mended",
          condition="Degraded", reason="BackupFailed"}'
        values: 1x5 stale
      - series: 'etcd_controller_schedule_condition{namespace="apps", name="suspended",
          condition="Degraded", reason="AsExpected"}'
        values: 0x60
      - series: 'etcd_controller_schedule_condition{namespace="apps", name="suspended",
          condition="Ready", reason="Suspended"}'
        values: 0x60
    promql_expr_test:
      - {eval_time: 9m, expr: *firing, exp_samples: []}
      - eval_time: 10m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="EtcdBackupsFailing", namespace="apps", name="failing"}', value: 1}
          - {labels: '{alertname="EtcdBackupsFailing", namespace="apps", name="late"}', value: 1}

  - name: a recorder or a drill that fails has an alert of its own
    interval: 1m
    input_series:
      - *controller
      - *leader
      - series: 'etcd_controller_schedule_condition{namespace="apps", name="nightly",
          condition="Degraded", reason="NotRecording"}'
        values: 1x60
      - {series: 'etcd_controller_backup_failing{namespace="apps", name="nightly", part="recording"}', values: 1x60}
      - {series: 'etcd_controller_backup_failing{namespace="apps", name="nightly", part="drills"}', values: 1x60}
      - {series: 'etcd_controller_backup_failing{namespace="apps", name="brief", part="recording"}', values: 1x3 0x60}
    promql_expr_test:
      - {eval_time: 4m, expr: *firing, exp_samples: []}
      - eval_time: 10m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="EtcdRecordingBehind", namespace="apps", name="nightly"}', value: 1}
          - {labels: '{alertname="EtcdDrillFailing", namespace="apps", name="nightly"}', value: 1}

  - name: a Ready cluster that cannot be scraped has not lost its quorum
    interval: 1m
    input_series:
      - *controller
      - *leader
      - {series: 'up{job="launcher", namespace="apps", name="demo", pod="demo-0"}', values: 0x60}
      - series: 'etcd_controller_cluster_condition{namespace="apps", name="demo",
          condition="Available", reason="HasQuorum"}'
        values: 1x60
      - series: 'etcd_controller_cluster_condition{namespace="apps", name="demo", condition="Ready", reason="Ready"}'
        values: 1x60
    promql_expr_test:
      - {eval_time: 14m, expr: *firing, exp_samples: []}
      - eval_time: 15m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="EtcdScrapeFailing", namespace="apps", name="demo"}', value: 1}

  - name: one of several controllers has no leader
    interval: 1m
    input_series:
      - *controller
      - *leader
      - {series: 'up{job="launcher-controller", namespace="shop"}', values: 1x60}
      - {series: 'etcd_controller_is_leader{namespace="shop"}', values: 1x4 0x55}
      - {series: 'etcd_controller_is_leader{namespace="etcd-system", pod="standby"}', values: 0x60}
    promql_expr_test:
      - {eval_time: 9m, expr: *firing, exp_samples: []}
      - eval_time: 10m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="EtcdControllerAbsent", namespace="shop"}', value: 1}

  - name: most reconciles of one kind fail
    interval: 1m
    input_series:
      - *controller
      - *leader
      - {series: 'etcd_controller_reconciles_total{namespace="etcd-system", kind="cluster"}', values: 0+10x60}
      - {series: 'etcd_controller_reconcile_errors_total{namespace="etcd-system", kind="cluster"}', values: 0+9x60}
      - {series: 'etcd_controller_reconciles_total{namespace="etcd-system", kind="backups"}', values: 0+10x60}
      - {series: 'etcd_controller_reconcile_errors_total{namespace="etcd-system", kind="backups"}', values: 0+1x60}
    promql_expr_test:
      - {eval_time: 10m, expr: *firing, exp_samples: []}
      - eval_time: 11m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="EtcdControllerFailing", namespace="etcd-system", kind="cluster"}', value: 1}

  - name: an alert names the cluster, the figure and its runbook
    interval: 1m
    input_series:
      - {series: 'etcd_launcher_volume_free_bytes{namespace="apps", name="demo", pod="demo-0"}', values: 10x10}
      - {series: 'etcd_launcher_volume_size_bytes{namespace="apps", name="demo", pod="demo-0"}', values: 100x10}
    alert_rule_test:
      - eval_time: 10m
        alertname: EtcdDiskFilling
        exp_alerts:
          - exp_labels: {severity: warning, namespace: apps, name: demo, pod: demo-0}
            exp_annotations:
              summary: The volume of apps/demo-0 is 10% free.
              runbook: docs/monitoring.md#etcddiskfilling

  - name: an alarm that came and went while no controller acted is told for half an hour
    interval: 1m
    input_series:
      - *controller
      - *leader
      - series: 'etcd_controller_cluster_no_space_alarms_total{job="launcher-controller", namespace="apps",
          name="demo", pod="old"}'
        values: 3x8 stale
      - series: 'etcd_controller_cluster_no_space_alarms_total{job="launcher-controller", namespace="apps",
          name="demo", pod="new"}'
        values: _x10 4x50
    promql_expr_test:
      - {eval_time: 9m, expr: *firing, exp_samples: []}
      - eval_time: 10m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="EtcdWritesWereRefused", namespace="apps", name="demo"}', value: 1}
      - eval_time: 35m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="EtcdWritesWereRefused", namespace="apps", name="demo"}', value: 1}
      - {eval_time: 45m, expr: *firing, exp_samples: []}

  - name: only the member whose disk has turned slow
    interval: 1m
    input_series:
      - *controller
      - *leader
      - series: 'etcd_disk_wal_fsync_duration_seconds_bucket{job="launcher-member", namespace="apps",
          name="demo", pod="demo-0", le="0.016"}'
        values: 0+60x60
      - series: 'etcd_disk_wal_fsync_duration_seconds_bucket{job="launcher-member", namespace="apps",
          name="demo", pod="demo-0", le="0.512"}'
        values: 0+60x60
      - series: 'etcd_disk_wal_fsync_duration_seconds_bucket{job="launcher-member", namespace="apps",
          name="demo", pod="demo-0", le="+Inf"}'
        values: 0+60x60
      - series: 'etcd_disk_wal_fsync_duration_seconds_bucket{job="launcher-member", namespace="apps",
          name="demo", pod="demo-1", le="0.016"}'
        values: 0+60x10 600x49
      - series: 'etcd_disk_wal_fsync_duration_seconds_bucket{job="launcher-member", namespace="apps",
          name="demo", pod="demo-1", le="0.512"}'
        values: 0+60x60
      - series: 'etcd_disk_wal_fsync_duration_seconds_bucket{job="launcher-member", namespace="apps",
          name="demo", pod="demo-1", le="+Inf"}'
        values: 0+60x60
    promql_expr_test:
      - {eval_time: 15m, expr: *firing, exp_samples: []}
      - eval_time: 25m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="EtcdDiskSlow", namespace="apps", name="demo", pod="demo-1"}', value: 1}

  - name: three elections are no alert, and one a minute is
    interval: 1m
    input_series:
      - *controller
      - *leader
      - series: 'etcd_server_leader_changes_seen_total{job="launcher-member", namespace="apps",
          name="demo", pod="demo-0"}'
        values: 1x4 2 3 4x23 5+1x29
    promql_expr_test:
      - {eval_time: 12m, expr: *firing, exp_samples: []}
      - eval_time: 36m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="EtcdFrequentElections", namespace="apps", name="demo"}', value: 1}

  - name: data that keeps growing, and not history that is compacted each hour
    interval: 1m
    input_series:
      - {series: 'up{job="launcher-controller", namespace="etcd-system"}', values: 1x240}
      - {series: 'etcd_controller_is_leader{namespace="etcd-system"}', values: 1x240}
      - series: 'etcd_mvcc_db_total_size_in_use_in_bytes{job="launcher-member", namespace="apps",
          name="demo", pod="demo-0"}'
        values: 100x120 100+4x120
      - series: 'etcd_server_quota_backend_bytes{job="launcher-member", namespace="apps",
          name="demo", pod="demo-0"}'
        values: 1000x240
      - series: 'etcd_mvcc_db_total_size_in_use_in_bytes{job="launcher-member", namespace="apps",
          name="churn", pod="churn-0"}'
        values: 100+10x59 100+10x59 100+10x59 100+10x59
      - series: 'etcd_server_quota_backend_bytes{job="launcher-member", namespace="apps",
          name="churn", pod="churn-0"}'
        values: 1000x240
    promql_expr_test:
      - {eval_time: 50m, expr: *firing, exp_samples: []}
      - {eval_time: 110m, expr: *firing, exp_samples: []}
      - eval_time: 225m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="EtcdQuotaFullSoon", namespace="apps", name="demo"}', value: 1}

  - name: no backup for two days, with no schedule to blame
    interval: 1m
    input_series:
      - *controller
      - *leader
      - series: 'etcd_controller_cluster_backed_up_timestamp_seconds{job="launcher-controller", namespace="apps",
          name="demo"}'
        values: -172200x39 2400x20
    promql_expr_test:
      - {eval_time: 15m, expr: *firing, exp_samples: []}
      - eval_time: 25m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="EtcdBackupTooOld", namespace="apps", name="demo"}', value: 1}
      - {eval_time: 41m, expr: *firing, exp_samples: []}
