{{- $name := include "muster.fullname" . -}}
{{- $global := .Values.global -}}
{{- $sync := .Values.syncCatalog -}}
{{- if or $sync.enabled .Values.connectInject.enabled }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "muster.metadata" (list . "sync") | nindent 2 }}
spec:
  replicas: 1
  # Two with different settings would undo each other's work.
  strategy: {type: Recreate}
  selector:
    matchLabels:
      {{- include "muster.selector" . | nindent 6 }}
      app.kubernetes.io/component: sync
  template:
    metadata:
      labels:
        {{- include "muster.labels" . | nindent 8 }}
        app.kubernetes.io/component: sync
    spec:
      serviceAccountName: {{ $name }}-sync
      {{- include "muster.controllerPod" (list . $sync) | nindent 6 }}
      containers:
        - name: sync
          command: [muster, kube, sync]
          args:
            - -node={{ $sync.consulNodeName }}
            {{- if $sync.enabled }}
            - -default={{ not (empty $sync.default) }}
            - -namespace-suffix={{ not (empty $sync.addK8SNamespaceSuffix) }}
            {{- range $sync.k8sAllowNamespaces }}
            - -services-in={{ . }}
            {{- end }}
            {{- range $sync.k8sDenyNamespaces }}
            - -no-services-in={{ . }}
            {{- end }}
            {{- end }}
            {{- if .Values.connectInject.enabled }}
            {{- range .Values.connectInject.k8sAllowNamespaces }}
            - -mesh-in={{ . }}
            {{- end }}
            {{- range include "muster.meshDenied" . | fromJsonArray }}
            - -no-mesh-in={{ . }}
            {{- end }}
            {{- end }}
            {{- if (.Values.ingressGateways).enabled }}
            - -gateway-namespace={{ .Release.Namespace }}
            {{- range .Values.ingressGateways.gateways }}
            - -ingress-gateway={{ .name }}={{ $name }}-{{ .name }}
            {{- end }}
            {{- end }}
            {{- range $service, $namespaces := $global.sharedServiceNames }}
            - {{ printf "-share=%s=%s" $service (join "," $namespaces) | quote }}
            {{- end }}
            {{- if $global.acls.manageSystemACLs }}
            - -auth-method={{ $name }}-k8s-component-auth-method
            - -bearer-token-file=/muster/login/token
            {{- end }}
            {{- include "muster.controllerArgs" (list . $sync) | nindent 12 }}
          {{- include "muster.controllerContainer" (list . $sync) | nindent 10 }}
          volumeMounts:
            {{- if $global.tls.enabled }}
            - {name: ca, mountPath: /muster/ca, readOnly: true}
            {{- end }}
            {{- if $global.acls.manageSystemACLs }}
            - {name: login, mountPath: /muster/login, readOnly: true}
            {{- end }}
      volumes:
        {{- if $global.tls.enabled }}
        - {name: ca, secret: {secretName: {{ $name }}-ca-cert}}
        {{- end }}
        {{- if $global.acls.manageSystemACLs }}
        - name: login
          projected:
            sources:
              - serviceAccountToken: {path: token, audience: muster, expirationSeconds: 3600}
        {{- end }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "muster.metadata" (list . "sync") | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}-{{ .Release.Namespace }}-sync
  labels:
    {{- include "muster.labels" . | nindent 4 }}
rules:
  - {apiGroups: [""], resources: [pods{{ if $sync.enabled }}, services{{ end }}], verbs: [list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $name }}-{{ .Release.Namespace }}-sync
  labels:
    {{- include "muster.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $name }}-{{ .Release.Namespace }}-sync}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}-sync, namespace: {{ .Release.Namespace | quote }}}
{{- end }}
