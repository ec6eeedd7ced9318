# Scrapes a cluster that `muster cluster init` made. Beside this file go:
#   token        a token with the rules of policy.hcl
#   ca.pem       a copy of /var/lib/muster/cluster/ca.pem
#   targets.yml  the address of each machine
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - alerts.yml

# Both jobs honour the agent's labels, because Nomad's series name their Nomad job in the label `job`.
scrape_configs:
  - job_name: consul
    scheme: https
    metrics_path: /v1/agent/metrics
    params: {format: [prometheus]}
    authorization: {credentials_file: token}
    tls_config: {ca_file: ca.pem}
    honor_labels: true
    file_sd_configs:
      - files: [targets.yml]
    relabel_configs:
      - {source_labels: [__address__], target_label: instance}
      - {source_labels: [__address__], target_label: __address__, replacement: "$1:8501"}

  - job_name: nomad
    scheme: https
    metrics_path: /v1/metrics
    params: {format: [prometheus]}
    authorization: {credentials_file: token}
    tls_config: {ca_file: ca.pem}
    honor_labels: true
    file_sd_configs:
      - files: [targets.yml]
    relabel_configs:
      - {source_labels: [__address__], target_label: instance}
      - {source_labels: [__address__], target_label: __address__, replacement: "$1:4646"}
    metric_relabel_configs:
      # The other job has these already.
      - {source_labels: [__name__], regex: "(consul|go|process)_.*", action: drop}
