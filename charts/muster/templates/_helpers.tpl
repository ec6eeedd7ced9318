{{/* The prefix of every name. 40 characters leave room for the suffixes of a StatefulSet and a CronJob. */}}
{{- define "muster.fullname" -}}
{{- .Values.fullnameOverride | default .Values.global.name | default (printf "%s-muster" .Release.Name | replace "." "-") | trunc 40 | trimSuffix "-" -}}
{{- end -}}

{{/* The labels that never change. A selector adds app.kubernetes.io/component to them. */}}
{{- define "muster.selector" -}}
app.kubernetes.io/name: muster
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{- define "muster.labels" -}}
{{ include "muster.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end -}}

{{/* An object's name, namespace and labels. Takes (list . SUFFIX). */}}
{{- define "muster.metadata" -}}
{{- $ := first . -}}
name: {{ include "muster.fullname" $ }}-{{ last . }}
namespace: {{ $.Release.Namespace | quote }}
labels:
  {{- include "muster.labels" $ | nindent 2 }}
{{- end -}}

{{/* The image's reference, unquoted. */}}
{{- define "muster.image" -}}
{{- .Values.global.image | default (printf "muster:%s" .Chart.AppVersion) -}}
{{- end -}}

{{/* A pod's imagePullSecrets, with the key. */}}
{{- define "muster.pullSecrets" -}}
imagePullSecrets: {{ .Values.global.imagePullSecrets | default list | toJson }}
{{- end -}}

{{/* What goes under a pod's securityContext. */}}
{{- define "muster.podSecurity" -}}
runAsNonRoot: true
seccompProfile: {type: RuntimeDefault}
{{- if not .Values.global.openshift.enabled }}
runAsUser: 100
runAsGroup: 1000
fsGroup: 1000
{{- end }}
{{- end -}}

{{/* What goes under a container's securityContext. */}}
{{- define "muster.containerSecurity" -}}
allowPrivilegeEscalation: false
readOnlyRootFilesystem: true
capabilities: {drop: [ALL]}
{{- end -}}

{{/* An item of env. A binary of another version stops when it sees it. */}}
{{- define "muster.versionEnv" -}}
- {name: MUSTER_CHART_VERSION, value: {{ .Chart.AppVersion | quote }}}
{{- end -}}

{{- define "muster.serverHost" -}}
{{ include "muster.fullname" . }}-server.{{ .Release.Namespace }}.svc
{{- end -}}

{{- define "muster.serverURL" -}}
{{- printf (ternary "https://%s:8501" "http://%s:8500" .Values.global.tls.enabled) (include "muster.serverHost" .) -}}
{{- end -}}

{{/* "true" if port 8500 is open. */}}
{{- define "muster.plainHTTP" -}}
{{- if not (and .Values.global.tls.enabled .Values.global.tls.httpsOnly) }}true{{ end -}}
{{- end -}}

{{/*
"true" if init makes and keeps the gossip key. Where the values do not say, a release that has such a key keeps it, and
a first install with ACLs gets one. The key itself is never rendered, so no render can change it.
*/}}
{{- define "muster.makesGossipKey" -}}
{{- $gossip := .Values.global.gossipEncryption -}}
{{- $name := include "muster.fullname" . -}}
{{- $secret := print $name "-gossip-encryption-key" -}}
{{- if kindIs "bool" $gossip.autoGenerate -}}
  {{- if $gossip.autoGenerate }}true{{ end -}}
{{- else if not $gossip.secretName -}}
  {{- $servers := lookup "apps/v1" "StatefulSet" .Release.Namespace (print $name "-server") -}}
  {{- if $servers -}}
    {{- range $servers.spec.template.spec.volumes -}}
      {{- if and (eq .name "gossip") (eq (dig "secret" "secretName" "" .) $secret) }}true{{ end -}}
    {{- end -}}
  {{- else if .Release.IsInstall -}}
    {{- if .Values.global.acls.manageSystemACLs }}true{{ end -}}
  {{- else if lookup "v1" "Secret" .Release.Namespace $secret -}}
    true
  {{- end -}}
{{- end -}}
{{- end -}}

{{/* The Secrets that hold the gossip key and the management token, as NAME/KEY. Empty if there is none. */}}
{{- define "muster.gossipSecret" -}}
{{- $gossip := .Values.global.gossipEncryption -}}
{{- if include "muster.makesGossipKey" . }}{{ include "muster.fullname" . }}-gossip-encryption-key/key
{{- else if $gossip.secretName }}{{ $gossip.secretName }}/{{ $gossip.secretKey | default "key" }}
{{- end -}}
{{- end -}}

{{- define "muster.tokenSecret" -}}
{{- $acls := .Values.global.acls -}}
{{- if $acls.manageSystemACLs -}}
{{ $acls.bootstrapToken.secretName | default (printf "%s-bootstrap-acl-token" (include "muster.fullname" .)) }}/{{ $acls.bootstrapToken.secretKey | default "token" }}
{{- end -}}
{{- end -}}

{{/* A value that is YAML, or a string that holds a template of YAML. Takes (list . VALUE). */}}
{{- define "muster.yaml" -}}
{{- if kindIs "string" (last .) }}{{ tpl (last .) (first .) | trim }}{{ else }}{{ toYaml (last .) }}{{ end -}}
{{- end -}}

{{/* Why ACLs with neither a gossip key nor verified TLS are refused, and the ways on. */}}
{{- define "muster.unguarded" -}}
global.acls.manageSystemACLs needs a gossip key or verified TLS: without either, whoever reaches the servers' cluster port gets round ACLs, so they do not start.

If the servers do not run yet, or have a key that the chart made, set global.gossipEncryption.autoGenerate=true.
If they have a key of yours, name its Secret in global.gossipEncryption.secretName.

To add a key to running servers, with a short outage:
  1. Upgrade with global.gossipEncryption.autoGenerate=true.
  2. kubectl -n {{ .Release.Namespace }} delete pod -l app.kubernetes.io/instance={{ .Release.Name }},app.kubernetes.io/component=server

Or without one, in three upgrades. After each, wait for: kubectl -n {{ .Release.Namespace }} rollout status statefulset/{{ include "muster.fullname" . }}-server
  1. Set global.gossipEncryption.autoGenerate=true, and in server.extraConfig both encrypt_verify_incoming and encrypt_verify_outgoing to false.
  2. Remove encrypt_verify_outgoing.
  3. Remove encrypt_verify_incoming.

Agents outside the chart need the key too. It will be in the Secret {{ include "muster.fullname" . }}-gossip-encryption-key.
{{- end -}}

{{/* The service accounts that may log in as services. One in a namespace outside the mesh could otherwise claim a name. */}}
{{- define "muster.loginSelector" -}}
{{- $inject := .Values.connectInject -}}
{{- $terms := list -}}
{{- if not (has "*" $inject.k8sAllowNamespaces) -}}
  {{- $terms = append $terms (printf "serviceaccount.namespace matches \"^(%s)$\"" (join "|" $inject.k8sAllowNamespaces)) -}}
{{- end -}}
{{- with $inject.k8sDenyNamespaces -}}
  {{- $terms = append $terms (printf "serviceaccount.namespace not matches \"^(%s)$\"" (join "|" .)) -}}
{{- end -}}
{{- with $inject.aclBindingRuleSelector | default "" | trim -}}
  {{- $terms = append $terms (ternary . (printf "(%s)" .) (empty $terms)) -}}
{{- end -}}
{{- join " and " $terms -}}
{{- end -}}
