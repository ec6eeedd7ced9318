{{- /* Values that contradict each other, or that would do nothing. This file renders no object. */ -}}
{{- $global := .Values.global -}}
{{- $image := include "muster.image" . -}}
{{- range $key := list "imageK8S" "imageConsulDataplane" -}}
  {{- if and (get $global $key) (ne (get $global $key) $image) -}}
    {{- fail (printf "global.%s is %q, but global.image is %q: Muster has one image, so remove the first or make them agree" $key (get $global $key) $image) -}}
  {{- end -}}
{{- end -}}

{{- $tls := $global.tls -}}
{{- range $key, $value := dict "enableAutoEncrypt" $tls.enableAutoEncrypt "serverAdditionalDNSSANs" $tls.serverAdditionalDNSSANs "serverAdditionalIPSANs" $tls.serverAdditionalIPSANs "caCert" $tls.caCert.secretName -}}
  {{- if and $value (not $tls.enabled) }}{{ fail (printf "global.tls.%s needs global.tls.enabled" $key) }}{{ end -}}
{{- end -}}
{{- if ne (empty $tls.caCert.secretName) (empty $tls.caKey.secretName) -}}
  {{- fail "global.tls.caCert and global.tls.caKey go together: the servers' certificate is signed with that key" -}}
{{- end -}}
{{- range $key, $secret := dict "tls.caCert" $tls.caCert "tls.caKey" $tls.caKey "gossipEncryption" $global.gossipEncryption -}}
  {{- if and $secret.secretKey (not $secret.secretName) }}{{ fail (printf "global.%s.secretKey needs secretName" $key) }}{{ end -}}
{{- end -}}
{{- if and $global.gossipEncryption.autoGenerate $global.gossipEncryption.secretName -}}
  {{- fail "global.gossipEncryption takes autoGenerate or secretName, not both" -}}
{{- end -}}
{{- if and $global.acls.manageSystemACLs (not (include "muster.gossipSecret" .)) (not (and $tls.enabled $tls.verify)) -}}
  {{- fail (include "muster.unguarded" .) -}}
{{- end -}}
{{- if and (or $global.acls.bootstrapToken.secretName $global.acls.bootstrapToken.secretKey) (not $global.acls.manageSystemACLs) -}}
  {{- fail "global.acls.bootstrapToken needs global.acls.manageSystemACLs" -}}
{{- end -}}
{{- if and (not $global.acls.manageSystemACLs) (not (has (.Values.connectInject.aclBindingRuleSelector | default "") (list "" "serviceaccount.name!=default"))) -}}
  {{- fail "connectInject.aclBindingRuleSelector needs global.acls.manageSystemACLs: without it, any pod may be any service" -}}
{{- end -}}
{{- if and $global.sharedServiceNames (not .Values.connectInject.enabled) (not .Values.syncCatalog.enabled) -}}
  {{- fail "global.sharedServiceNames needs connectInject.enabled or syncCatalog.enabled" -}}
{{- end -}}
{{- if and $global.metrics.enableAgentMetrics (not $global.metrics.enabled) -}}
  {{- fail "global.metrics.enableAgentMetrics needs global.metrics.enabled" -}}
{{- end -}}

{{- $server := .Values.server -}}
{{- $expect := int ($server.bootstrapExpect | default $server.replicas) -}}
{{- if or (gt $expect (int $server.replicas)) (le (mul $expect 2) (int $server.replicas)) -}}
  {{- fail "server.bootstrapExpect must be more than half of server.replicas and at most all of them, so that exactly one cluster forms" -}}
{{- end -}}
{{- if and $global.openshift.enabled (omit ($server.securityContext | default dict) "runAsNonRoot") -}}
  {{- fail "server.securityContext fixes an ID, which global.openshift.enabled leaves to the platform" -}}
{{- end -}}
{{- if and (not $server.connect) (or .Values.connectInject.enabled $tls.enableAutoEncrypt) -}}
  {{- fail "connectInject.enabled and global.tls.enableAutoEncrypt need server.connect" -}}
{{- end -}}

{{- if (.Values.ingressGateways).enabled -}}
  {{- if not .Values.connectInject.enabled }}{{ fail "ingressGateways.enabled needs connectInject.enabled" }}{{ end -}}
  {{- if not .Values.ingressGateways.gateways }}{{ fail "ingressGateways.enabled needs at least one of ingressGateways.gateways" }}{{ end -}}
  {{- $taken := list "consul" "default" "server" "ui" "dns" "init" "injector" "sync" -}}
  {{- range .Values.ingressGateways.gateways -}}
    {{- if or (has .name $taken) (hasSuffix "-sidecar-proxy" .name) -}}
      {{- fail (printf "ingressGateways.gateways: the name %q is another gateway's, or kept for another use" .name) -}}
    {{- end -}}
    {{- if gt (len (print (include "muster.fullname" $) "-" .name)) 63 -}}
      {{- fail (printf "ingressGateways.gateways: with the release's prefix, the name %q is over 63 characters" .name) -}}
    {{- end -}}
    {{- $gateway := .name -}}
    {{- range $shared, $_ := $global.sharedServiceNames -}}
      {{- if eq (lower $shared) $gateway }}{{ fail (printf "global.sharedServiceNames cannot share %q, which is an ingress gateway's name" $gateway) }}{{ end -}}
    {{- end -}}
    {{- $taken = append $taken .name -}}
  {{- end -}}
{{- end -}}
