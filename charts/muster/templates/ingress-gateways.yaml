{{- $name := include "muster.fullname" . -}}
{{- $global := .Values.global -}}
{{- $metrics := and $global.metrics.enabled $global.metrics.enableGatewayMetrics -}}
{{- $all := .Values.ingressGateways -}}
{{- if ($all).enabled }}
{{- range $own := $all.gateways }}
{{- /* A gateway's own value replaces the default, even if it is 0 or empty. Annotations add to the defaults'. */ -}}
{{- $gateway := deepCopy $all.defaults -}}
{{- $service := deepCopy ($all.defaults.service | default dict) -}}
{{- range $key, $value := $own }}{{ if not (kindIs "invalid" $value) }}{{ $_ := set $gateway $key $value }}{{ end }}{{ end -}}
{{- range $key, $value := $own.service }}{{ if not (kindIs "invalid" $value) }}{{ $_ := set $service $key $value }}{{ end }}{{ end -}}
{{- $podNotes := include "muster.annotations" (list $ $all.defaults.annotations $own.annotations) | fromJson -}}
{{- $serviceNotes := include "muster.annotations" (list $ ($all.defaults.service).annotations ($own.service).annotations) | fromJson -}}
{{- $accountNotes := include "muster.annotations" (list $ ($all.defaults.serviceAccount).annotations ($own.serviceAccount).annotations) | fromJson -}}
{{- $type := $service.type | default "ClusterIP" -}}
{{- $lowPort := false -}}
{{- if not $service.ports }}{{ fail (printf "ingressGateways: service.ports of %s is empty" $own.name) }}{{ end -}}
{{- range $service.ports -}}
  {{- if lt (int .port) 1024 }}{{ $lowPort = true }}{{ end -}}
  {{- if or (eq (int .port) 21000) (and $metrics (eq (int .port) 20200)) -}}
    {{- fail (printf "ingressGateways: service.ports of %s has %d, which the gateway uses for its probe or its metrics" $own.name (int .port)) -}}
  {{- end -}}
  {{- if and .nodePort (eq $type "ClusterIP") -}}
    {{- fail (printf "ingressGateways: a nodePort of %s needs the service.type NodePort or LoadBalancer" $own.name) -}}
  {{- end -}}
{{- end -}}
{{- range $key, $_ := $podNotes -}}
  {{- if and (hasPrefix "consul.hashicorp.com/" $key) (not (regexMatch "/service-(tags$|meta-)" $key)) -}}
    {{- fail (printf "ingressGateways: the annotation %s of %s has no effect on a gateway" $key $own.name) -}}
  {{- end -}}
{{- end -}}
{{- if $metrics }}{{ $podNotes = merge $podNotes (dict "prometheus.io/scrape" "true" "prometheus.io/port" "20200" "prometheus.io/path" "/metrics") }}{{ end }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "muster.metadata" (list $ $own.name) | nindent 2 }}
spec:
  replicas: {{ $gateway.replicas }}
  selector:
    matchLabels:
      {{- include "muster.gatewaySelector" (list $ $own.name) | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "muster.labels" $ | nindent 8 }}
        app.kubernetes.io/component: ingress-gateway
        ingress-gateway-name: {{ $name }}-{{ $own.name }}
      annotations: {{ toJson $podNotes }}
    spec:
      serviceAccountName: {{ $name }}-{{ $own.name }}
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: {{ int $gateway.terminationGracePeriodSeconds }}
      {{- include "muster.controllerPod" (list $ (merge (dict "lowPort" $lowPort) $gateway)) | nindent 6 }}
      containers:
        - name: ingress-gateway
          command: [muster, kube, ingress-gateway]
          args:
            - -service={{ $own.name }}
            - -grace-period={{ int $gateway.terminationGracePeriodSeconds }}s
            {{- if $metrics }}
            - -metrics-port=20200
            {{- end }}
            {{- if $global.acls.manageSystemACLs }}
            - -auth-method={{ $name }}-k8s-component-auth-method
            - -bearer-token-file=/muster/login/token
            {{- end }}
            {{- include "muster.controllerArgs" (list $ $all) | nindent 12 }}
          ports:
            - {name: gateway-health, containerPort: 21000}
            {{- range $i, $_ := $service.ports }}
            - {name: gateway-{{ $i }}, containerPort: {{ .port }}}
            {{- end }}
          readinessProbe:
            tcpSocket: {port: 21000}
            periodSeconds: 2
          {{- include "muster.controllerContainer" (list $ (merge (dict "podIP" true) $gateway)) | nindent 10 }}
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
kind: Service
metadata:
  {{- include "muster.metadata" (list $ $own.name) | nindent 2 }}
  annotations: {{ toJson $serviceNotes }}
spec:
  type: {{ $type }}
  selector:
    {{- include "muster.gatewaySelector" (list $ $own.name) | nindent 4 }}
  ports:
    {{- range $i, $_ := $service.ports }}
    - {name: gateway-{{ $i }}, port: {{ .port }}{{ with .nodePort }}, nodePort: {{ . }}{{ end }}}
    {{- end }}
  {{- with $service.additionalSpec }}
  {{- include "muster.yaml" (list $ .) | nindent 2 }}
  {{- end }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "muster.metadata" (list $ $own.name) | nindent 2 }}
  annotations: {{ toJson $accountNotes }}
{{- end }}
{{- end }}
