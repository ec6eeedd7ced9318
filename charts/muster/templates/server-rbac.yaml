{{- $name := include "muster.fullname" . -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "muster.metadata" (list . "server") | nindent 2 }}
  {{- with .Values.server.serviceAccount.annotations }}
  annotations: {{- include "muster.yaml" (list $ .) | nindent 4 }}
  {{- end }}
{{- if .Values.global.acls.manageSystemACLs }}
---
# For the auth methods: check a pod's token, and see the pod go.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ .Release.Namespace }}:{{ $name }}-server
  labels:
    {{- include "muster.labels" . | nindent 4 }}
rules:
  - {apiGroups: [authentication.k8s.io], resources: [tokenreviews], verbs: [create]}
  - {apiGroups: [""], resources: [pods], verbs: [list, watch]}
  - {apiGroups: [""], resources: [serviceaccounts], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ .Release.Namespace }}:{{ $name }}-server
  labels:
    {{- include "muster.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "{{ .Release.Namespace }}:{{ $name }}-server"}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}-server, namespace: {{ .Release.Namespace | quote }}}
{{- end }}
