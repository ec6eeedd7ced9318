{{- define "muster.initJob" -}}
{{- $name := include "muster.fullname" . -}}
{{- $global := .Values.global -}}
backoffLimit: 10
ttlSecondsAfterFinished: 86400
template:
  metadata:
    labels:
      {{- include "muster.labels" . | nindent 6 }}
      app.kubernetes.io/component: init
    annotations:
      consul.hashicorp.com/connect-inject: "false"
  spec:
    restartPolicy: Never
    serviceAccountName: {{ $name }}-init
    enableServiceLinks: false
    {{- include "muster.pullSecrets" . | nindent 4 }}
    securityContext:
      {{- include "muster.podSecurity" . | nindent 6 }}
    {{- range $key := list "tolerations" "nodeSelector" }}
    {{- with get $.Values.server $key }}
    {{ $key }}:
      {{- include "muster.yaml" (list $ .) | nindent 6 }}
    {{- end }}
    {{- end }}
    containers:
      - name: init
        image: {{ include "muster.image" . | quote }}
        imagePullPolicy: {{ $global.imagePullPolicy }}
        command: [muster, kube, init]
        args:
          - -name={{ $name }}
          - -namespace={{ .Release.Namespace }}
          - -server-url={{ include "muster.serverURL" . }}
          - -replicas={{ .Values.server.replicas }}
          {{- with $global.tls }}{{ if .enabled }}
          - -san=server.{{ $global.datacenter }}.{{ trimSuffix "." $global.domain }}
          - -san=localhost
          - -san=127.0.0.1
          {{- range $service := list "server" "ui" }}{{ range list "" ".%s" ".%s.svc" ".%s.svc.cluster.local" }}
          - -san={{ $name }}-{{ $service }}{{ replace "%s" $.Release.Namespace . }}
          {{- end }}{{ end }}
          - -san=*.{{ include "muster.serverHost" $ }}
          {{- range concat .serverAdditionalDNSSANs .serverAdditionalIPSANs }}
          - {{ printf "-san=%s" . | quote }}
          {{- end }}
          {{- if .caCert.secretName }}
          - -ca-cert={{ .caCert.secretName }}/{{ .caCert.secretKey | default "tls.crt" }}
          - -ca-key={{ .caKey.secretName }}/{{ .caKey.secretKey | default "tls.key" }}
          {{- end }}
          {{- end }}{{ end }}
          {{- if include "muster.makesGossipKey" . }}
          - -gossip-key={{ include "muster.gossipSecret" . }}
          {{- end }}
          {{- if $global.acls.manageSystemACLs }}
          - -bootstrap-token={{ include "muster.tokenSecret" . }}
          - -mesh={{ not (empty .Values.connectInject.enabled) }}
          - {{ printf "-selector=%s" (include "muster.loginSelector" .) | quote }}
          - -dns={{ not (empty .Values.dns.enabled) }}
          {{- if (.Values.ingressGateways).enabled }}{{ range .Values.ingressGateways.gateways }}
          - -ingress-gateway={{ .name }}
          {{- end }}{{ end }}
          {{- end }}
        env:
          {{- include "muster.versionEnv" . | nindent 10 }}
          - {name: POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
          - {name: POD_UID, valueFrom: {fieldRef: {fieldPath: metadata.uid}}}
        resources:
          requests: {cpu: 50m, memory: 50Mi}
          limits: {cpu: 500m, memory: 150Mi}
        securityContext:
          {{- include "muster.containerSecurity" . | nindent 10 }}
        terminationMessagePolicy: FallbackToLogsOnError
{{- end -}}

{{- $name := include "muster.fullname" . -}}
{{- $global := .Values.global -}}
{{- /* The Secrets that init may change, and those that it may only read. */ -}}
{{- $own := list -}}
{{- $given := list -}}
{{- if $global.tls.enabled -}}
  {{- $own = list (print $name "-ca-cert") (print $name "-ca-key") (print $name "-server-cert") -}}
  {{- $given = list $global.tls.caCert.secretName $global.tls.caKey.secretName | compact | uniq -}}
{{- end -}}
{{- if include "muster.makesGossipKey" . }}{{ $own = append $own (include "muster.gossipSecret" . | dir) }}{{ end -}}
{{- if $global.acls.manageSystemACLs }}{{ $own = concat $own (list (include "muster.tokenSecret" . | dir) (print $name "-initial-acl-token") (print $name "-dns-acl-token")) }}{{ end -}}

{{- if $own }}
{{- $job := include "muster.initJob" . }}
# A Job cannot be changed, so each release and each change of it gets another name.
apiVersion: batch/v1
kind: Job
metadata:
  {{- include "muster.metadata" (list . (printf "init-%s" (print .Release.Revision $job | sha256sum | trunc 8))) | nindent 2 }}
spec:
  {{- $job | nindent 2 }}
---
# The same again every hour, to renew the certificate and to finish whatever the Job could not.
apiVersion: batch/v1
kind: CronJob
metadata:
  {{- include "muster.metadata" (list . "init") | nindent 2 }}
spec:
  schedule: "17 * * * *"
  concurrencyPolicy: Replace
  successfulJobsHistoryLimit: 1
  failedJobsHistoryLimit: 1
  jobTemplate:
    spec:
      {{- $job | nindent 6 }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "muster.metadata" (list . "init") | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "muster.metadata" (list . "init") | nindent 2 }}
rules:
  # Kubernetes cannot limit "create" to names.
  - {apiGroups: [""], resources: [secrets, events], verbs: [create]}
  - {apiGroups: [""], resources: [secrets], resourceNames: {{ toJson $own }}, verbs: [get, patch]}
  {{- with $given }}
  - {apiGroups: [""], resources: [secrets], resourceNames: {{ toJson . }}, verbs: [get]}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "muster.metadata" (list . "init") | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}-init}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}-init, namespace: {{ .Release.Namespace | quote }}}
{{- end }}
