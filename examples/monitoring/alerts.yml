# Alerts for one cluster. Both ports serve the muster_ series, so rules take the greatest or least of an instance's, and never their sum.
groups:
  - name: muster
    rules:
      - alert: MusterAgentDown
        expr: 'up{job=~"consul|nomad"} == 0'
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "The {{ $labels.job }} port of {{ $labels.instance }} cannot be scraped."

      - alert: MusterNoLeader
        expr: 'max({__name__=~"(consul|nomad)_server_isLeader"}) == 0'
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "No server that answers is the leader. Run `muster doctor` on one."

      - alert: MusterServerUnhealthy
        expr: 'min({__name__=~"(consul|nomad_nomad)_autopilot_healthy"}) == 0'
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "A server is unhealthy. Run `muster operator autopilot state`."

      - alert: MusterDoctorFinding
        expr: 'max by (instance, check) (muster_doctor_findings) > 0'
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The doctor's check {{ $labels.check }} fails on {{ $labels.instance }}. Run `muster doctor`."

      - alert: MusterCertificateExpires
        expr: 'min by (instance, kind) (muster_certificate_expiry_seconds{kind!="issued"}) < 14 * 86400'
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The {{ $labels.kind }} certificate of {{ $labels.instance }} ends within two weeks."

      - alert: MusterCertificateNotRenewed
        expr: 'min by (instance) (muster_certificate_expiry_seconds{kind="issued"}) < 6 * 3600'
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "The certificate of {{ $labels.instance }} has not renewed itself, and ends within six hours."

      - alert: MusterBackupLate
        expr: 'min(muster_backup_age_seconds) > 2 * min(muster_backup_interval_seconds)'
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "No server has a scheduled snapshot from the last two intervals."

      - alert: MusterBackupMissing
        expr: 'min(muster_backup_interval_seconds) unless min(muster_backup_age_seconds)'
        for: 2h
        labels: {severity: warning}
        annotations:
          summary: "Snapshots are scheduled, but no server has one."

      - alert: MusterRefusals
        expr: 'sum by (permission) (max without (job) (rate(muster_acl_denials_total{effect="refused"}[5m]))) > 1'
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "More than one request a second is refused for want of {{ $labels.permission }}."

      - alert: MusterMetricsIncomplete
        expr: 'max by (instance) ({__name__=~"muster_metrics_(filtered_by_acls|dropped_series)"}) > 0'
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} leaves out series: the token lacks a rule of policy.hcl, or there are too many."

      - alert: MusterNodeDown
        expr: 'sum(max by (status) (muster_scheduler_nodes{status=~"down|disconnected"})) > 0'
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "A node is down or disconnected. Run `muster node status`."

      - alert: MusterJobQueued
        expr: 'sum by (namespace, job) (nomad_nomad_job_summary_queued) > 0'
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Allocations of {{ $labels.job }} find no place. Run `muster why job` on it."

      - alert: MusterTaskRestarting
        expr: 'sum by (namespace, job, task) (increase(nomad_client_allocs_restart[10m])) > 3'
        labels: {severity: warning}
        annotations:
          summary: "The task {{ $labels.task }} of {{ $labels.job }} keeps restarting."

      - alert: MusterDiskFull
        expr: 'max by (instance, disk) (nomad_client_host_disk_used_percent{disk!~"/dev/loop.*"}) > 90'
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.disk }} of {{ $labels.instance }} is over 90% full."
