{{/* The namespaces whose pods are never injected, as JSON. */}}
{{- define "muster.meshDenied" -}}
{{- concat (list "kube-system" "kube-public") (.Values.connectInject.k8sDenyNamespaces | default list) | uniq | toJson -}}
{{- end -}}

{{/* What the injector's and the sync's pods have in common. Each takes (list . SECTION), a section of the values. */}}
{{- define "muster.controllerPod" -}}
{{- $ := first . -}}
{{- $section := last . -}}
enableServiceLinks: false
{{ include "muster.pullSecrets" $ }}
securityContext:
  {{- include "muster.podSecurity" $ | nindent 2 }}
{{- with $section.priorityClassName }}
priorityClassName: {{ quote . }}
{{- end }}
{{- range $key := list "affinity" "tolerations" "nodeSelector" }}
{{- with get $section $key }}
{{ $key }}:
  {{- include "muster.yaml" (list $ .) | nindent 2 }}
{{- end }}
{{- end }}
{{- end -}}

{{- define "muster.controllerArgs" -}}
{{- $ := first . -}}
- -server-url={{ include "muster.serverURL" $ }}
{{- if $.Values.global.tls.enabled }}
- -ca-file=/muster/ca/tls.crt
{{- end }}
- -log-level={{ (last .).logLevel | default $.Values.global.logLevel }}
- -log-json={{ not (empty $.Values.global.logJSON) }}
{{- end -}}

{{- define "muster.controllerContainer" -}}
{{- $ := first . -}}
image: {{ include "muster.image" $ | quote }}
imagePullPolicy: {{ $.Values.global.imagePullPolicy }}
env:
  {{- include "muster.versionEnv" $ | nindent 2 }}
resources: {{ (last .).resources | default dict | toJson }}
securityContext:
  {{- include "muster.containerSecurity" $ | nindent 2 }}
terminationMessagePolicy: FallbackToLogsOnError
{{- end -}}
