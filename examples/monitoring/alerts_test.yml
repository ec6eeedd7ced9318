# Run with `promtool test rules alerts_test.yml`. Each alert has a case in which it fires, and one in which it does not.
rule_files: [alerts.yml]

tests:
  - interval: 1m
    input_series:
      - {series: 'up{job="consul",instance="a"}', values: 0x20}
    alert_rule_test:
      - alertname: MusterAgentDown
        eval_time: 18m
        exp_alerts:
          - exp_labels: {job: "consul", instance: "a", severity: "critical"}
            exp_annotations: {summary: "The consul port of a cannot be scraped."}
  - interval: 1m
    input_series:
      - {series: 'up{job="consul",instance="a"}', values: 1x20}
    alert_rule_test:
      - alertname: MusterAgentDown
        eval_time: 18m
        exp_alerts: []

  - interval: 1m
    input_series:
      - {series: 'consul_server_isLeader{instance="a"}', values: 0x20}
      - {series: 'nomad_server_isLeader{instance="a"}', values: 0x20}
    alert_rule_test:
      - alertname: MusterNoLeader
        eval_time: 18m
        exp_alerts:
          - exp_labels: {severity: "critical"}
            exp_annotations: {summary: "No server that answers is the leader. Run `muster doctor` on one."}
  - interval: 1m
    input_series:
      - {series: 'consul_server_isLeader{instance="a"}', values: 0x20}
      - {series: 'consul_server_isLeader{instance="b"}', values: 1x20}
    alert_rule_test:
      - alertname: MusterNoLeader
        eval_time: 18m
        exp_alerts: []

  - interval: 1m
    input_series:
      - {series: 'nomad_nomad_autopilot_healthy{instance="a"}', values: 0x20}
    alert_rule_test:
      - alertname: MusterServerUnhealthy
        eval_time: 18m
        exp_alerts:
          - exp_labels: {severity: "warning"}
            exp_annotations: {summary: "A server is unhealthy. Run `muster operator autopilot state`."}
  - interval: 1m
    input_series:
      - {series: 'consul_autopilot_healthy{instance="a"}', values: 1x20}
    alert_rule_test:
      - alertname: MusterServerUnhealthy
        eval_time: 18m
        exp_alerts: []

  - interval: 1m
    input_series:
      - {series: 'muster_doctor_findings{instance="a",job="consul",check="no-tls"}', values: 1x20}
      - {series: 'muster_doctor_findings{instance="a",job="nomad",check="no-tls"}', values: 1x20}
    alert_rule_test:
      - alertname: MusterDoctorFinding
        eval_time: 18m
        exp_alerts:
          - exp_labels: {instance: "a", check: "no-tls", severity: "warning"}
            exp_annotations: {summary: "The doctor's check no-tls fails on a. Run `muster doctor`."}
  - interval: 1m
    input_series:
      - {series: 'muster_doctor_findings{instance="a",check="no-tls"}', values: 0x20}
    alert_rule_test:
      - alertname: MusterDoctorFinding
        eval_time: 18m
        exp_alerts: []

  - interval: 1m
    input_series:
      - {series: 'muster_certificate_expiry_seconds{instance="a",kind="cert_file"}', values: 86400x20}
    alert_rule_test:
      - alertname: MusterCertificateExpires
        eval_time: 18m
        exp_alerts:
          - exp_labels: {instance: "a", kind: "cert_file", severity: "warning"}
            exp_annotations: {summary: "The cert_file certificate of a ends within two weeks."}
  - interval: 1m
    input_series:
      - {series: 'muster_certificate_expiry_seconds{instance="a",kind="cert_file"}', values: 2000000x20}
      - {series: 'muster_certificate_expiry_seconds{instance="a",kind="issued"}', values: 86400x20}
    alert_rule_test:
      - alertname: MusterCertificateExpires
        eval_time: 18m
        exp_alerts: []

  - interval: 1m
    input_series:
      - {series: 'muster_certificate_expiry_seconds{instance="a",kind="issued"}', values: 3600x20}
    alert_rule_test:
      - alertname: MusterCertificateNotRenewed
        eval_time: 18m
        exp_alerts:
          - exp_labels: {instance: "a", severity: "critical"}
            exp_annotations: {summary: "The certificate of a has not renewed itself, and ends within six hours."}
  - interval: 1m
    input_series:
      - {series: 'muster_certificate_expiry_seconds{instance="a",kind="issued"}', values: 86400x20}
    alert_rule_test:
      - alertname: MusterCertificateNotRenewed
        eval_time: 18m
        exp_alerts: []

  - interval: 1m
    input_series:
      - {series: 'muster_backup_age_seconds{instance="a"}', values: 9000x20}
      - {series: 'muster_backup_interval_seconds{instance="a"}', values: 3600x20}
    alert_rule_test:
      - alertname: MusterBackupLate
        eval_time: 18m
        exp_alerts:
          - exp_labels: {severity: "warning"}
            exp_annotations: {summary: "No server has a scheduled snapshot from the last two intervals."}
  - interval: 1m
    input_series:
      - {series: 'muster_backup_age_seconds{instance="a"}', values: 9000x20}
      - {series: 'muster_backup_age_seconds{instance="b"}', values: 60x20}
      - {series: 'muster_backup_interval_seconds{instance="a"}', values: 3600x20}
    alert_rule_test:
      - alertname: MusterBackupLate
        eval_time: 18m
        exp_alerts: []

  - interval: 1m
    input_series:
      - {series: 'muster_backup_interval_seconds{instance="a"}', values: 3600x140}
    alert_rule_test:
      - alertname: MusterBackupMissing
        eval_time: 130m
        exp_alerts:
          - exp_labels: {severity: "warning"}
            exp_annotations: {summary: "Snapshots are scheduled, but no server has one."}
  - interval: 1m
    input_series:
      - {series: 'muster_backup_interval_seconds{instance="a"}', values: 3600x140}
      - {series: 'muster_backup_age_seconds{instance="b"}', values: 60x140}
    alert_rule_test:
      - alertname: MusterBackupMissing
        eval_time: 130m
        exp_alerts: []

  - interval: 1m
    input_series:
      - {series: 'muster_acl_denials_total{instance="a",job="consul",effect="refused",permission="key:read"}', values: 0+120x20}
    alert_rule_test:
      - alertname: MusterRefusals
        eval_time: 18m
        exp_alerts:
          - exp_labels: {permission: "key:read", severity: "warning"}
            exp_annotations: {summary: "More than one request a second is refused for want of key:read."}
  - interval: 1m
    input_series:
      - {series: 'muster_acl_denials_total{instance="a",job="consul",effect="refused",permission="key:read"}', values: 0+40x20}
      - {series: 'muster_acl_denials_total{instance="a",job="nomad",effect="refused",permission="key:read"}', values: 0+40x20}
    alert_rule_test:
      - alertname: MusterRefusals
        eval_time: 18m
        exp_alerts: []

  - interval: 1m
    input_series:
      - {series: 'muster_metrics_filtered_by_acls{instance="a"}', values: 1x20}
    alert_rule_test:
      - alertname: MusterMetricsIncomplete
        eval_time: 18m
        exp_alerts:
          - exp_labels: {instance: "a", severity: "warning"}
            exp_annotations: {summary: "a leaves out series: the token lacks a rule of policy.hcl, or there are too many."}
  - interval: 1m
    input_series:
      - {series: 'muster_metrics_filtered_by_acls{instance="a"}', values: 0x20}
    alert_rule_test:
      - alertname: MusterMetricsIncomplete
        eval_time: 18m
        exp_alerts: []

  - interval: 1m
    input_series:
      - {series: 'muster_scheduler_nodes{instance="a",status="down"}', values: 1x20}
    alert_rule_test:
      - alertname: MusterNodeDown
        eval_time: 18m
        exp_alerts:
          - exp_labels: {severity: "warning"}
            exp_annotations: {summary: "A node is down or disconnected. Run `muster node status`."}
  - interval: 1m
    input_series:
      - {series: 'muster_scheduler_nodes{instance="a",status="down"}', values: 0x20}
      - {series: 'muster_scheduler_nodes{instance="a",status="ready"}', values: 3x20}
    alert_rule_test:
      - alertname: MusterNodeDown
        eval_time: 18m
        exp_alerts: []

  - interval: 1m
    input_series:
      - {series: 'nomad_nomad_job_summary_queued{namespace="default",job="web",task_group="g"}', values: 1x20}
    alert_rule_test:
      - alertname: MusterJobQueued
        eval_time: 18m
        exp_alerts:
          - exp_labels: {namespace: "default", job: "web", severity: "warning"}
            exp_annotations: {summary: "Allocations of web find no place. Run `muster why job` on it."}
  - interval: 1m
    input_series:
      - {series: 'nomad_nomad_job_summary_queued{namespace="default",job="web",task_group="g"}', values: 1x3 0x17}
    alert_rule_test:
      - alertname: MusterJobQueued
        eval_time: 18m
        exp_alerts: []

  - interval: 1m
    input_series:
      - {series: 'nomad_client_allocs_restart{namespace="default",job="web",task="main",alloc_id="1"}', values: 0+1x20}
    alert_rule_test:
      - alertname: MusterTaskRestarting
        eval_time: 18m
        exp_alerts:
          - exp_labels: {namespace: "default", job: "web", task: "main", severity: "warning"}
            exp_annotations: {summary: "The task main of web keeps restarting."}
  - interval: 1m
    input_series:
      - {series: 'nomad_client_allocs_restart{namespace="default",job="web",task="main",alloc_id="1"}', values: 9x20}
    alert_rule_test:
      - alertname: MusterTaskRestarting
        eval_time: 18m
        exp_alerts: []

  - interval: 1m
    input_series:
      - {series: 'nomad_client_host_disk_used_percent{instance="a",disk="/dev/sda"}', values: 95x20}
    alert_rule_test:
      - alertname: MusterDiskFull
        eval_time: 18m
        exp_alerts:
          - exp_labels: {instance: "a", disk: "/dev/sda", severity: "warning"}
            exp_annotations: {summary: "/dev/sda of a is over 90% full."}
  - interval: 1m
    input_series:
      - {series: 'nomad_client_host_disk_used_percent{instance="a",disk="/dev/loop0"}', values: 100x20}
    alert_rule_test:
      - alertname: MusterDiskFull
        eval_time: 18m
        exp_alerts: []
