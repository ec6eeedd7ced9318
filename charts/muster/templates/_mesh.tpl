{{/* The namespaces whose pods are never injected, as JSON. */}}
{{- define "muster.meshDenied" -}}
{{- concat (list "kube-system" "kube-public") (.Values.connectInject.k8sDenyNamespaces | default list) | uniq | toJson -}}
{{- end -}}

{{/* What the pods of the injector, the sync and the gateways have in common. Each takes (list . SECTION), a section of the values. */}}
{{- define "muster.controllerPod" -}}
{{- $ := first . -}}
{{- $section := last . -}}
enableServiceLinks: false
{{ include "muster.pullSecrets" $ }}
securityContext:
  {{- include "muster.podSecurity" $ | nindent 2 }}
  {{- if $section.lowPort }}
  sysctls: [{name: net.ipv4.ip_unprivileged_port_start, value: "0"}]
  {{- end }}
{{- with $section.priorityClassName }}
priorityClassName: {{ quote . }}
{{- end }}
{{- range $key := list "affinity" "tolerations" "topologySpreadConstraints" "nodeSelector" }}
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
  {{- if (last .).podIP }}
  - {name: POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
  {{- end }}
resources: {{ (last .).resources | default dict | toJson }}
securityContext:
  {{- include "muster.containerSecurity" $ | nindent 2 }}
terminationMessagePolicy: FallbackToLogsOnError
{{- end -}}

{{/* What selects one ingress gateway's pods. Takes (list . NAME). */}}
{{- define "muster.gatewaySelector" -}}
{{ include "muster.selector" (first .) }}
app.kubernetes.io/component: ingress-gateway
ingress-gateway-name: {{ include "muster.fullname" (first .) }}-{{ last . }}
{{- end -}}

{{/* Several values of annotations as one JSON object, in which the later win. Takes (list . VALUE...). */}}
{{- define "muster.annotations" -}}
{{- $ := first . -}}
{{- $all := dict -}}
{{- range rest . | compact -}}
  {{- $some := include "muster.yaml" (list $ .) | fromYaml -}}
  {{- with $some.Error }}{{ fail (printf "ingressGateways: annotations are not a map in YAML: %s" .) }}{{ end -}}
  {{- range $key, $value := $some }}{{ $_ := set $all $key (toString $value) }}{{ end -}}
{{- end -}}
{{- toJson $all -}}
{{- end -}}
