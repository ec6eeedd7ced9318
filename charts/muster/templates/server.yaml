{{- $name := include "muster.fullname" . -}}
{{- $global := .Values.global -}}
{{- $server := .Values.server -}}
{{- $gossip := include "muster.gossipSecret" . -}}
{{- $dnsToken := and $global.acls.manageSystemACLs .Values.dns.enabled -}}
apiVersion: apps/v1
kind: StatefulSet
metadata:
  {{- include "muster.metadata" (list . "server") | nindent 2 }}
spec:
  serviceName: {{ $name }}-server
  replicas: {{ $server.replicas }}
  # No server is ready before a quorum of them runs.
  podManagementPolicy: Parallel
  updateStrategy:
    type: RollingUpdate
    rollingUpdate: {partition: {{ $server.updatePartition }}}
  selector:
    matchLabels:
      {{- include "muster.selector" . | nindent 6 }}
      app.kubernetes.io/component: server
  template:
    metadata:
      labels:
        {{- include "muster.labels" . | nindent 8 }}
        app.kubernetes.io/component: server
        {{- with $server.extraLabels }}{{ toYaml . | nindent 8 }}{{ end }}
      annotations:
        consul.hashicorp.com/connect-inject: "false"
        checksum/config: {{ include (print .Template.BasePath "/server-config.yaml") . | sha256sum }}
        {{- if $global.metrics.enableAgentMetrics }}
        prometheus.io/scrape: "true"
        prometheus.io/path: /v1/agent/metrics
        prometheus.io/param_format: prometheus
        prometheus.io/scheme: {{ ternary "https" "http" $global.tls.enabled }}
        prometheus.io/port: {{ ternary "8501" "8500" $global.tls.enabled | quote }}
        {{- end }}
        {{- with $server.annotations }}{{ include "muster.yaml" (list $ .) | nindent 8 }}{{ end }}
    spec:
      serviceAccountName: {{ $name }}-server
      automountServiceAccountToken: {{ $global.acls.manageSystemACLs }}
      enableServiceLinks: false
      {{- include "muster.pullSecrets" . | nindent 6 }}
      securityContext:
        {{- merge (dict) ($server.securityContext | default dict) (include "muster.podSecurity" . | fromYaml) | toYaml | nindent 8 }}
      {{- with $server.priorityClassName }}
      priorityClassName: {{ quote . }}
      {{- end }}
      {{- range $key := list "affinity" "tolerations" "nodeSelector" "topologySpreadConstraints" }}
      {{- with get $server $key }}
      {{ $key }}:
        {{- include "muster.yaml" (list $ .) | nindent 8 }}
      {{- end }}
      {{- end }}
      containers:
        - name: muster
          image: {{ include "muster.image" . | quote }}
          imagePullPolicy: {{ $global.imagePullPolicy }}
          command: [muster, kube, server]
          args:
            {{- if $gossip }}
            - -gossip-key-file=/etc/muster/gossip/key
            {{- end }}
            {{- if $global.tls.enabled }}
            - -watch=/etc/muster/tls/ca.crt
            - -watch=/etc/muster/tls/tls.crt
            {{- end }}
            {{- if $dnsToken }}
            - -watch=/etc/muster/dns/agent.json
            {{- end }}
            - --
            - -node=$(POD_NAME)
            - -bind=$(POD_IP)
            - -client=0.0.0.0
            - -config-file=/etc/muster/config/server.json
            {{- if $global.acls.manageSystemACLs }}
            - -config-file=/etc/muster/initial/agent.json
            {{- end }}
            {{- if $dnsToken }}
            - -config-file=/etc/muster/dns/agent.json
            {{- end }}
            {{- range $server.extraVolumes }}{{ if .load }}
            - {{ printf "-config-dir=/consul/userconfig/%s" .name | quote }}
            {{- end }}{{ end }}
            {{- if $server.extraConfig }}
            - -config-file=/etc/muster/config/extra
            {{- end }}
          env:
            {{- include "muster.versionEnv" . | nindent 12 }}
            - {name: POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
            - {name: POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
            # For the probe, and for commands run with kubectl exec.
            {{- if $global.tls.enabled }}
            - {name: CONSUL_HTTP_ADDR, value: "https://localhost:8501"}
            - {name: CONSUL_CACERT, value: /etc/muster/tls/ca.crt}
            {{- else }}
            - {name: CONSUL_HTTP_ADDR, value: "http://localhost:8500"}
            {{- end }}
            {{- range $key, $value := $server.extraEnvironmentVars }}
            - {name: {{ quote $key }}, value: {{ quote $value }}}
            {{- end }}
          ports:
            {{- if include "muster.plainHTTP" . }}
            - {name: http, containerPort: 8500}
            {{- end }}
            {{- if $global.tls.enabled }}
            - {name: https, containerPort: 8501}
            {{- end }}
            - {name: server, containerPort: 8300}
            - {name: serflan-tcp, containerPort: 8301}
            - {name: serflan-udp, containerPort: 8301, protocol: UDP}
            {{- if .Values.dns.enabled }}
            - {name: dns-tcp, containerPort: 8600}
            - {name: dns-udp, containerPort: 8600, protocol: UDP}
            {{- end }}
          readinessProbe:
            exec:
              command: [muster, kube, ready]
            periodSeconds: 5
            timeoutSeconds: 5
            failureThreshold: 3
          resources: {{ toJson $server.resources }}
          securityContext:
            {{- include "muster.containerSecurity" . | nindent 12 }}
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - {name: data, mountPath: /var/lib/muster}
            - {name: tmp, mountPath: /tmp}
            - {name: config, mountPath: /etc/muster/config, readOnly: true}
            {{- if $global.tls.enabled }}
            - {name: tls, mountPath: /etc/muster/tls, readOnly: true}
            {{- end }}
            {{- if $gossip }}
            - {name: gossip, mountPath: /etc/muster/gossip, readOnly: true}
            {{- end }}
            {{- if $global.acls.manageSystemACLs }}
            - {name: initial, mountPath: /etc/muster/initial, readOnly: true}
            {{- end }}
            {{- if $dnsToken }}
            - {name: dns, mountPath: /etc/muster/dns, readOnly: true}
            {{- end }}
            {{- range $i, $volume := $server.extraVolumes }}
            - {name: extra-{{ $i }}, mountPath: {{ printf "/consul/userconfig/%s" .name | quote }}, readOnly: true}
            {{- end }}
      # The pod waits until init has made these Secrets.
      volumes:
        - {name: tmp, emptyDir: {}}
        - {name: config, configMap: {name: {{ $name }}-server-config}}
        {{- if $global.tls.enabled }}
        - name: tls
          projected:
            defaultMode: 0440
            sources:
              - secret: {name: {{ $name }}-ca-cert, items: [{key: tls.crt, path: ca.crt}]}
              - secret: {name: {{ $name }}-server-cert, items: [{key: tls.crt, path: tls.crt}, {key: tls.key, path: tls.key}]}
        {{- end }}
        {{- if $gossip }}
        - name: gossip
          secret: {secretName: {{ dir $gossip | quote }}, defaultMode: 0440, items: [{key: {{ base $gossip | quote }}, path: key}]}
        {{- end }}
        {{- if $global.acls.manageSystemACLs }}
        - name: initial
          secret: {secretName: {{ $name }}-initial-acl-token, defaultMode: 0440}
        {{- end }}
        {{- if $dnsToken }}
        - name: dns
          secret: {secretName: {{ $name }}-dns-acl-token, defaultMode: 0440}
        {{- end }}
        {{- range $i, $volume := $server.extraVolumes }}
        - name: extra-{{ $i }}
          {{ .type }}: {{ merge (dict (ternary "secretName" "name" (eq .type "secret")) .name) (pick . "items") | toJson }}
        {{- end }}
  volumeClaimTemplates:
    - apiVersion: v1
      kind: PersistentVolumeClaim
      metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: {{ quote $server.storage }}}
        {{- with $server.storageClass }}
        storageClassName: {{ quote . }}
        {{- end }}
{{- if $server.disruptionBudget.enabled }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "muster.metadata" (list . "server") | nindent 2 }}
spec:
  maxUnavailable: {{ ternary 1 $server.disruptionBudget.maxUnavailable (kindIs "invalid" $server.disruptionBudget.maxUnavailable) }}
  selector:
    matchLabels:
      {{- include "muster.selector" . | nindent 6 }}
      app.kubernetes.io/component: server
{{- end }}
