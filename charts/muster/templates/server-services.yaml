{{- define "muster.apiPorts" -}}
{{- if include "muster.plainHTTP" (first .) }}
- {name: http, port: {{ index . 1 }}, targetPort: 8500}
{{- end }}
{{- if (first .).Values.global.tls.enabled }}
- {name: https, port: {{ index . 2 }}, targetPort: 8501}
{{- end }}
{{- end -}}
apiVersion: v1
kind: Service
metadata:
  {{- include "muster.metadata" (list . "server") | nindent 2 }}
  {{- with .Values.server.service.annotations }}
  annotations: {{- include "muster.yaml" (list $ .) | nindent 4 }}
  {{- end }}
spec:
  clusterIP: None
  # The servers find each other here, before any of them is ready.
  publishNotReadyAddresses: true
  selector:
    {{- include "muster.selector" . | nindent 4 }}
    app.kubernetes.io/component: server
  ports:
    {{- include "muster.apiPorts" (list . 8500 8501) | trim | nindent 4 }}
    - {name: server, port: 8300}
    - {name: serflan-tcp, port: 8301}
    - {name: serflan-udp, port: 8301, protocol: UDP}
{{- if .Values.dns.enabled }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "muster.metadata" (list . "dns") | nindent 2 }}
  {{- with .Values.dns.annotations }}
  annotations: {{- include "muster.yaml" (list $ .) | nindent 4 }}
  {{- end }}
spec:
  type: {{ .Values.dns.type | default "ClusterIP" }}
  {{- with .Values.dns.clusterIP }}
  clusterIP: {{ quote . }}
  {{- end }}
  selector:
    {{- include "muster.selector" . | nindent 4 }}
    app.kubernetes.io/component: server
  ports:
    - {name: dns-tcp, port: 53, targetPort: 8600}
    - {name: dns-udp, port: 53, targetPort: 8600, protocol: UDP}
{{- end }}
{{- if and .Values.ui.enabled .Values.ui.service.enabled }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "muster.metadata" (list . "ui") | nindent 2 }}
  {{- with .Values.ui.service.annotations }}
  annotations: {{- include "muster.yaml" (list $ .) | nindent 4 }}
  {{- end }}
spec:
  type: {{ .Values.ui.service.type | default "ClusterIP" }}
  selector:
    {{- include "muster.selector" . | nindent 4 }}
    app.kubernetes.io/component: server
  ports:
    {{- include "muster.apiPorts" (list . 80 443) | trim | nindent 4 }}
{{- end }}
