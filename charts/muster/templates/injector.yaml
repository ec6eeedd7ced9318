{{- $name := include "muster.fullname" . -}}
{{- $global := .Values.global -}}
{{- $inject := .Values.connectInject -}}
{{- if $inject.enabled }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "muster.metadata" (list . "injector") | nindent 2 }}
spec:
  replicas: {{ $inject.replicas }}
  selector:
    matchLabels:
      {{- include "muster.selector" . | nindent 6 }}
      app.kubernetes.io/component: injector
  template:
    metadata:
      labels:
        {{- include "muster.labels" . | nindent 8 }}
        app.kubernetes.io/component: injector
    spec:
      serviceAccountName: {{ $name }}-injector
      {{- include "muster.controllerPod" (list . $inject) | nindent 6 }}
      containers:
        - name: injector
          command: [muster, kube, inject]
          args:
            - -listen=0.0.0.0:8080
            - -namespace={{ .Release.Namespace }}
            - -secret={{ $name }}-injector-cert
            - -webhook={{ $name }}-{{ .Release.Namespace }}-injector
            - -default={{ not (empty $inject.default) }}
            - {{ printf "-image=%s" (include "muster.image" .) | quote }}
            - -image-pull-policy={{ $global.imagePullPolicy }}
            - -openshift={{ not (empty $global.openshift.enabled) }}
            {{- range $kind, $amounts := $inject.sidecarProxy.resources }}{{ range $resource, $amount := $amounts }}{{ if $amount }}
            - -sidecar-{{ $resource }}-{{ trimSuffix "s" $kind }}={{ kindIs "string" $amount | ternary $amount (toJson $amount) }}
            {{- end }}{{ end }}{{ end }}
            {{- if $global.acls.manageSystemACLs }}
            - -auth-method={{ $name }}-k8s-auth-method
            {{- end }}
            {{- include "muster.controllerArgs" (list . $inject) | nindent 12 }}
          ports:
            - {name: webhook, containerPort: 8080}
          readinessProbe:
            httpGet: {path: /ready, port: webhook, scheme: HTTPS}
            periodSeconds: 2
          {{- include "muster.controllerContainer" (list . $inject) | nindent 10 }}
          {{- if $global.tls.enabled }}
          volumeMounts:
            - {name: ca, mountPath: /muster/ca, readOnly: true}
      volumes:
        - {name: ca, secret: {secretName: {{ $name }}-ca-cert}}
          {{- end }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "muster.metadata" (list . "injector") | nindent 2 }}
  annotations:
    consul.hashicorp.com/service-sync: "false"
spec:
  selector:
    {{- include "muster.selector" . | nindent 4 }}
    app.kubernetes.io/component: injector
  ports:
    - {name: webhook, port: 443, targetPort: webhook}
---
# The injector fills this in, and the caBundle below. The chart names neither, so applying it again keeps both.
apiVersion: v1
kind: Secret
metadata:
  {{- include "muster.metadata" (list . "injector-cert") | nindent 2 }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: {{ $name }}-{{ .Release.Namespace }}-injector
  labels:
    {{- include "muster.labels" . | nindent 4 }}
webhooks:
  - name: inject.muster.internal
    admissionReviewVersions: [v1]
    sideEffects: None
    failurePolicy: {{ $inject.failurePolicy }}
    clientConfig:
      service: {name: {{ $name }}-injector, namespace: {{ .Release.Namespace | quote }}, path: /mutate}
    rules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE]}
    # The API server works out the rest by itself, so a pod that it leaves out never waits for the injector.
    objectSelector:
      matchExpressions:
        - {key: app.kubernetes.io/name, operator: NotIn, values: [muster]}
    matchConditions:
      - name: namespace
        expression: |-
          {{- if not (has "*" $inject.k8sAllowNamespaces) }}
          request.namespace in {{ toJson ($inject.k8sAllowNamespaces | default list) }} &&
          {{- end }}
          {{- if $global.openshift.enabled }}
          !request.namespace.startsWith("openshift-") &&
          {{- end }}
          !(request.namespace in {{ include "muster.meshDenied" . }})
      - name: annotation
        expression: |-
          has(object.metadata.annotations) && "consul.hashicorp.com/connect-inject" in object.metadata.annotations
          ? !(object.metadata.annotations["consul.hashicorp.com/connect-inject"].trim().lowerAscii() in ["false", "f", "0"])
          : {{ not (empty $inject.default) }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "muster.metadata" (list . "injector") | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "muster.metadata" (list . "injector") | nindent 2 }}
rules:
  - {apiGroups: [""], resources: [secrets], resourceNames: [{{ $name }}-injector-cert], verbs: [get, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "muster.metadata" (list . "injector") | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}-injector}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}-injector, namespace: {{ .Release.Namespace | quote }}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}-{{ .Release.Namespace }}-injector
  labels:
    {{- include "muster.labels" . | nindent 4 }}
rules:
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations]
    resourceNames: [{{ $name }}-{{ .Release.Namespace }}-injector]
    verbs: [get, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $name }}-{{ .Release.Namespace }}-injector
  labels:
    {{- include "muster.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $name }}-{{ .Release.Namespace }}-injector}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}-injector, namespace: {{ .Release.Namespace | quote }}}
{{- end }}
