{{- $global := .Values.global -}}
{{- $config := dict
  "server" true
  "bootstrap_expect" (int (.Values.server.bootstrapExpect | default .Values.server.replicas))
  "datacenter" $global.datacenter
  "domain" $global.domain
  "data_dir" "/var/lib/muster"
  "retry_join" (list (include "muster.serverHost" .))
  "retry_interval" "5s"
  "recursors" $global.recursors
  "log_level" (lower $global.logLevel)
  "log_json" $global.logJSON
  "ui_config" (dict "enabled" (not (empty .Values.ui.enabled)))
  "connect" (dict "enabled" .Values.server.connect)
  "ports" (dict "http" (ternary -1 8500 (empty (include "muster.plainHTTP" .))) "dns" (ternary -1 8600 (empty .Values.dns.enabled)))
-}}
{{- if $global.tls.enabled -}}
  {{- $verify := $global.tls.verify -}}
  {{- $_ := set $config.ports "https" 8501 -}}
  {{- $_ = set $config "auto_encrypt" (dict "allow_tls" $global.tls.enableAutoEncrypt) -}}
  {{- $_ = set $config "tls" (dict
    "defaults" (dict "ca_file" "/etc/muster/tls/ca.crt" "cert_file" "/etc/muster/tls/tls.crt" "key_file" "/etc/muster/tls/tls.key")
    "internal_rpc" (dict "verify_incoming" $verify "verify_outgoing" $verify "verify_server_hostname" $verify)) -}}
{{- end -}}
{{- if $global.acls.manageSystemACLs -}}
  {{- $_ := set $config "acl" (dict "enabled" true "default_policy" "deny" "down_policy" "extend-cache") -}}
{{- end -}}
{{- if $global.metrics.enableAgentMetrics -}}
  {{- $_ := set $config "telemetry" (dict "prometheus_retention_time" $global.metrics.agentMetricsRetentionTime "disable_hostname" true) -}}
{{- end -}}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "muster.metadata" (list . "server-config") | nindent 2 }}
data:
  server.json: |
    {{- toPrettyJson $config | nindent 4 }}
  {{- with .Values.server.extraConfig }}
  extra: {{ tpl . $ | quote }}
  {{- end }}
