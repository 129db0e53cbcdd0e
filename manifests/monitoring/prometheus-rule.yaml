# Generated from rules.yaml by `make manifests`. Do not edit.
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: etcd-launcher
  namespace: etcd-system
spec:
  groups:
    - name: etcd-launcher
      rules:
        # No alert about a cluster fires while it is in here.
        - record: etcd_controller:cluster_resting
          expr: |
            group by (namespace, name) (etcd_controller_cluster_condition{reason=~"Hibernating|Hibernated"})

        # The launchers tell without the controller, and the controller tells when there are no pods to ask.
        - alert: EtcdQuorumLost
          expr: |
            (
              max by (namespace, name) (etcd_launcher_has_quorum) == 0
              or (
                max by (namespace, name) (up{job="launcher"}) == 0
                unless on (namespace, name) etcd_controller_cluster_condition{condition="Available"} == 1
              )
              or group by (namespace, name) (
                etcd_controller_cluster_condition{condition="Available", reason=~"QuorumLost|DataLost"}
              )
            )
            unless on (namespace, name)
              etcd_controller_cluster_condition{condition="Available", reason=~"Creating|Starting|AwaitingDeletion"}
            unless on (namespace, name) etcd_controller:cluster_resting
          for: 45s
          labels: {severity: critical}
          annotations:
            summary: "{{ $labels.namespace }}/{{ $labels.name }} has no quorum, and serves no client."
            runbook: docs/monitoring.md#etcdquorumlost

        - alert: EtcdWritesRefused
          expr: |
            max by (namespace, name) (etcd_launcher_has_alarm) == 1
            unless on (namespace, name) etcd_controller:cluster_resting
          for: 5m
          labels: {severity: critical}
          annotations:
            summary: "{{ $labels.namespace }}/{{ $labels.name }} refuses writes, under an alarm that has not cleared."
            runbook: docs/monitoring.md#etcdwritesrefused

        # The count goes on in another series when another replica of the controller takes over.
        - alert: EtcdWritesWereRefused
          expr: |
            increase((max by (namespace, name) (etcd_controller_cluster_no_space_alarms_total))[30m:15s]) > 0
            unless on (namespace, name) etcd_controller:cluster_resting
          labels: {severity: warning}
          annotations:
            summary: "{{ $labels.namespace }}/{{ $labels.name }} ran out of space in the last half hour."
            runbook: docs/monitoring.md#etcdwriteswererefused

        # The controller knows which absences are planned, so the launchers count only where it says nothing.
        - alert: EtcdMemberDown
          expr: |
            (
              max by (namespace, name) (
                etcd_controller_cluster_condition{condition="Degraded", reason="MemberUnhealthy"}
              ) == 1
              or (
                min by (namespace, name) (etcd_launcher_has_quorum or up{job="launcher"}) == 0
                and on (namespace, name) etcd_launcher_has_quorum == 1
                unless on (namespace, name) etcd_controller_cluster_condition
              )
            )
            unless on (namespace, name) etcd_controller:cluster_resting
          for: 5m
          labels: {severity: warning}
          annotations:
            summary: "A member of {{ $labels.namespace }}/{{ $labels.name }} is down."
            runbook: docs/monitoring.md#etcdmemberdown

        - alert: EtcdDegraded
          expr: |
            max by (namespace, name) (
              etcd_controller_cluster_condition{condition="Degraded", reason!~"QuorumLost|DataLost|Alarm|MemberUnhealthy"}
            ) == 1
            unless on (namespace, name) etcd_controller:cluster_resting
          for: 10m
          labels: {severity: warning}
          annotations:
            summary: "{{ $labels.namespace }}/{{ $labels.name }} has a fault that it cannot mend itself."
            runbook: docs/monitoring.md#etcddegraded

        # A CA rotation lasts as long as its overlap. A degraded cluster has its alert already.
        - alert: EtcdProgressStuck
          expr: |
            max by (namespace, name) (
              etcd_controller_cluster_condition{condition="Progressing", reason!="RotatingCA"}
            ) == 1
            unless on (namespace, name) etcd_controller_cluster_condition{condition="Degraded"} == 1
            unless on (namespace, name) etcd_controller:cluster_resting
          for: 30m
          labels: {severity: warning}
          annotations:
            summary: "A change to {{ $labels.namespace }}/{{ $labels.name }} has been under way for half an hour."
            runbook: docs/monitoring.md#etcdprogressstuck

        # The launcher's count starts over with its container, and an etcd that never starts has no start time.
        - alert: EtcdRestarting
          expr: |
            max by (namespace, name, pod) (
              increase(etcd_launcher_etcd_restarts_total[30m])
              or changes(process_start_time_seconds{job="launcher-member"}[30m])
            ) >= 3
            unless on (namespace, name) etcd_controller:cluster_resting
          labels: {severity: warning}
          annotations:
            summary: "etcd keeps restarting in {{ $labels.namespace }}/{{ $labels.pod }}."
            runbook: docs/monitoring.md#etcdrestarting

        # Upkeep defragments at 80%, so what stays above that is not waste.
        - alert: EtcdQuotaFilling
          expr: |
            max by (namespace, name) (
              etcd_mvcc_db_total_size_in_bytes{job="launcher-member"}
              / (etcd_server_quota_backend_bytes{job="launcher-member"} > 0)
            ) > 0.85
            unless on (namespace, name) etcd_controller:cluster_resting
          for: 10m
          labels: {severity: warning}
          annotations:
            summary: "{{ $labels.namespace }}/{{ $labels.name }} has used {{ $value | humanizePercentage }} of its quota."
            runbook: docs/monitoring.md#etcdquotafilling

        # History is compacted each hour, so the hour's lowest size must have grown too.
        - alert: EtcdQuotaFullSoon
          expr: |
            group by (namespace, name) (
              predict_linear(etcd_mvcc_db_total_size_in_use_in_bytes{job="launcher-member"}[2h], 4 * 3600)
                > (etcd_server_quota_backend_bytes{job="launcher-member"} > 0)
              and min_over_time(etcd_mvcc_db_total_size_in_use_in_bytes{job="launcher-member"}[1h])
                > min_over_time(etcd_mvcc_db_total_size_in_use_in_bytes{job="launcher-member"}[1h] offset 1h)
            )
            unless on (namespace, name) etcd_controller:cluster_resting
          for: 10m
          labels: {severity: warning}
          annotations:
            summary: "At its present rate, {{ $labels.namespace }}/{{ $labels.name }} fills its quota within 4 hours."
            runbook: docs/monitoring.md#etcdquotafullsoon

        - alert: EtcdDiskSlow
          expr: |
            group by (namespace, name, pod) (
              histogram_quantile(0.99, rate(etcd_disk_wal_fsync_duration_seconds_bucket{job="launcher-member"}[5m]))
                > 0.1
              or histogram_quantile(
                0.99, rate(etcd_disk_backend_commit_duration_seconds_bucket{job="launcher-member"}[5m])
              ) > 0.25
            )
            unless on (namespace, name) etcd_controller:cluster_resting
          for: 10m
          labels: {severity: warning}
          annotations:
            summary: "The disk of {{ $labels.namespace }}/{{ $labels.pod }} is too slow for etcd."
            runbook: docs/monitoring.md#etcddiskslow

        # A rollout or a defragmentation makes one change, and a member that restarts sees one.
        - alert: EtcdFrequentElections
          expr: |
            max by (namespace, name) (increase(etcd_server_leader_changes_seen_total{job="launcher-member"}[15m])) > 4
            unless on (namespace, name) etcd_controller:cluster_resting
          labels: {severity: warning}
          annotations:
            summary: "The leader of {{ $labels.namespace }}/{{ $labels.name }} keeps changing."
            runbook: docs/monitoring.md#etcdfrequentelections

        - alert: EtcdDiskFilling
          expr: |
            min by (namespace, name, pod) (etcd_launcher_volume_free_bytes / etcd_launcher_volume_size_bytes) < 0.15
            unless on (namespace, name) etcd_controller:cluster_resting
          for: 10m
          labels: {severity: warning}
          annotations:
            summary: "The volume of {{ $labels.namespace }}/{{ $labels.pod }} is {{ $value | humanizePercentage }} free."
            runbook: docs/monitoring.md#etcddiskfilling

        - alert: EtcdCertificateExpiring
          expr: |
            min by (namespace, name, certificate) (etcd_launcher_certificate_expiry_timestamp_seconds) - time()
              < 7 * 86400
            unless on (namespace, name) etcd_controller:cluster_resting
          for: 10m
          labels: {severity: warning}
          annotations:
            summary: "The {{ $labels.certificate }} certificate of {{ $labels.namespace }}/{{ $labels.name }}
              has less than a week left."
            runbook: docs/monitoring.md#etcdcertificateexpiring

        - alert: EtcdBackupsFailing
          expr: |
            max by (namespace, name) (
              etcd_controller_schedule_condition{condition="Degraded", reason!~"NotRecording|DrillFailed"}
            ) == 1
          for: 10m
          labels: {severity: warning}
          annotations:
            summary: "The backups of the schedule {{ $labels.namespace }}/{{ $labels.name }} fail or are overdue."
            runbook: docs/monitoring.md#etcdbackupsfailing

        - alert: EtcdBackupTooOld
          expr: |
            time() - max by (namespace, name) (etcd_controller_cluster_backed_up_timestamp_seconds) > 2 * 86400
            unless on (namespace, name) etcd_controller:cluster_resting
          for: 10m
          labels: {severity: warning}
          annotations:
            summary: "{{ $labels.namespace }}/{{ $labels.name }} has had no good backup for two days."
            runbook: docs/monitoring.md#etcdbackuptooold

        - alert: EtcdRecordingBehind
          expr: |
            max by (namespace, name) (etcd_controller_backup_failing{part="recording"}) == 1
          for: 5m
          labels: {severity: warning}
          annotations:
            summary: "The continuous backup of the schedule {{ $labels.namespace }}/{{ $labels.name }} has stopped."
            runbook: docs/monitoring.md#etcdrecordingbehind

        - alert: EtcdDrillFailing
          expr: |
            max by (namespace, name) (etcd_controller_backup_failing{part="drills"}) == 1
          for: 10m
          labels: {severity: warning}
          annotations:
            summary: "The backups of the schedule {{ $labels.namespace }}/{{ $labels.name }} have failed their drill."
            runbook: docs/monitoring.md#etcddrillfailing

        - alert: EtcdScrapeFailing
          expr: |
            min by (namespace, name) (up{job=~"launcher|launcher-member"}) == 0
            and on (namespace, name) etcd_controller_cluster_condition{condition="Ready"} == 1
          for: 15m
          labels: {severity: warning}
          annotations:
            summary: "{{ $labels.namespace }}/{{ $labels.name }} is Ready, but Prometheus cannot read its metrics."
            runbook: docs/monitoring.md#etcdscrapefailing

        - alert: EtcdControllerAbsent
          expr: |
            (
              group by (namespace) (up{job="launcher-controller"})
              unless on (namespace) etcd_controller_is_leader == 1
            )
            or absent(group(up{job="launcher-controller"}))
          for: 5m
          labels: {severity: warning}
          annotations:
            summary: No replica of the controller is acting.
            runbook: docs/monitoring.md#etcdcontrollerabsent

        - alert: EtcdControllerFailing
          expr: |
            sum by (namespace, kind) (rate(etcd_controller_reconcile_errors_total[10m]))
            / sum by (namespace, kind) (rate(etcd_controller_reconciles_total[10m]))
            > 0.5
          for: 10m
          labels: {severity: warning}
          annotations:
            summary: "Most {{ $labels.kind }} reconciles of the controller in {{ $labels.namespace }} fail."
            runbook: docs/monitoring.md#etcdcontrollerfailing
