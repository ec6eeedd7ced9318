//go:build kube

package kube_test

import (
	"encoding/json"
	"os"
	"os/exec"
	"strings"
	"testing"

	"muster/internal/lib/version"
)

func render(values string) (string, error) {
	cmd := exec.Command("helm", "template", "test", chart, "--values", "-")
	cmd.Stdin = strings.NewReader(values)
	out, err := cmd.CombinedOutput()
	return string(out), err
}

func TestValuesThatWouldDoNothingAreRefusedByName(t *testing.T) {
	for values, name := range map[string]string{
		`consul: {global: {acls: {manageSystemACLs: true}}}`:                                            "'consul'",
		`global: {acls: {manageSystemAcls: true}}`:                                                      "manageSystemAcls",
		`global: {tls: {enabled: "true"}}`:                                                              "/global/tls/enabled",
		`client: {enabled: true}`:                                                                       "/client/enabled",
		`ui: {ingress: {enabled: true}}`:                                                                "/ui/ingress/enabled",
		`global: {imageK8S: "consul-k8s:0.48"}`:                                                         "global.imageK8S",
		`global: {tls: {enableAutoEncrypt: true}}`:                                                      "global.tls.enableAutoEncrypt",
		`global: {acls: {bootstrapToken: {secretName: a}}}`:                                             "global.acls.bootstrapToken",
		`global: {tls: {enabled: true, caCert: {secretName: a}}}`:                                       "global.tls.caKey",
		`global: {gossipEncryption: {autoGenerate: true, secretName: a}}`:                               "global.gossipEncryption",
		`connectInject: {aclBindingRuleSelector: serviceaccount.uid==a}`:                                "connectInject.aclBindingRuleSelector",
		`global: {acls: {manageSystemACLs: true}, gossipEncryption: {autoGenerate: false}}`:             "needs a gossip key or verified TLS",
		`global: {sharedServiceNames: {db: shop}}`:                                                      "/global/sharedServiceNames/db",
		`{global: {sharedServiceNames: {db: [a]}}, connectInject: {enabled: false}}`:                    "global.sharedServiceNames",
		`terminatingGateways: {enabled: true}`:                                                          "/terminatingGateways/enabled",
		`ingressGateways: {defaults: {consulNamespace: shop}}`:                                          "consulNamespace",
		`ingressGateways: {defaults: {name: a}}`:                                                        "/ingressGateways/defaults",
		`ingressGateways: {gateways: [{name: a, initCopyConsulContainer: {}}]}`:                         "initCopyConsulContainer",
		`{ingressGateways: {enabled: true}, connectInject: {enabled: false}}`:                           "needs connectInject.enabled",
		`ingressGateways: {enabled: true, gateways: [{name: a}, {name: a}]}`:                            `the name "a"`,
		`ingressGateways: {enabled: true, gateways: [{name: sync}]}`:                                    `the name "sync"`,
		`ingressGateways: {enabled: true, defaults: {service: {ports: [{port: 21000}]}}}`:               "service.ports",
		`ingressGateways: {enabled: true, defaults: {service: {ports: [{port: 80, nodePort: 30080}]}}}`: "nodePort",
		`server: {replicas: 3, bootstrapExpect: 1}`:                                                     "server.bootstrapExpect",
	} {
		if out, err := render(values); err == nil || !strings.Contains(out, name) {
			t.Errorf("%s gave %v, and no %s in:\n%.300s", values, err, name, out)
		}
	}
}

func TestFamiliarValuesAreRendered(t *testing.T) {
	out, err := render(`
global: {enabled: true, image: "mine:1", imageK8S: "mine:1", imagePullSecrets: [{name: pull}], metrics: {enabled: true, enableAgentMetrics: true}}
client: {enabled: false}
server:
  enabled: "-"
  storageClass: fast
  tolerations: "- {key: dedicated, operator: Exists}"
  nodeSelector: {disk: ssd}
  annotations: 'team: {{ .Release.Name }}-ops'
  securityContext: {runAsUser: 1000680000}
  disruptionBudget: {maxUnavailable: 0}
ui: {enabled: true, service: {type: LoadBalancer}}`)
	if err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	for _, want := range []string{
		`image: "mine:1"`, `[{"name":"pull"}]`, `storageClassName: "fast"`, "key: dedicated", "disk: ssd", "team: test-ops", "runAsUser: 1000680000",
		"maxUnavailable: 0", "type: LoadBalancer", "prometheus_retention_time", `MUSTER_CHART_VERSION, value: "` + version.Muster + `"`,
	} {
		if !strings.Contains(out, want) {
			t.Errorf("the chart does not render %s", want)
		}
	}
}

func TestAGatewaysValuesReplaceTheDefaults(t *testing.T) {
	out, err := render(`
ingressGateways:
  enabled: true
  defaults: {replicas: 7, annotations: "team: {{ .Release.Name }}", topologySpreadConstraints: "- {maxSkew: 3}"}
  gateways:
    - name: plain
    - name: idle
      replicas: 0
      annotations: {tier: edge}
      resources: {limits: {memory: 77Mi}}
      serviceAccount: {annotations: "role: lb"}
      service: {type: NodePort, ports: [{port: 443, nodePort: 30443}], annotations: {lb: inner}, additionalSpec: "externalTrafficPolicy: Local"}`)
	if err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	for want, count := range map[string]int{
		"replicas: 7": 1, "replicas: 0": 1, `{"team":"test"}`: 1, `{"team":"test","tier":"edge"}`: 1, "maxSkew: 3": 2, `{"limits":{"memory":"77Mi"}}`: 1,
		`{"role":"lb"}`: 1, "port: 443, nodePort: 30443": 1, "containerPort: 8443": 1, `{"lb":"inner"}`: 1, "externalTrafficPolicy: Local": 1, "ip_unprivileged_port_start": 1,
	} {
		if got := strings.Count(out, want); got != count {
			t.Errorf("the chart renders %s %d times, want %d", want, got, count)
		}
	}
}

type schema struct {
	Properties, Definitions map[string]schema
	Items                   *schema
	AdditionalProperties    json.RawMessage
}

func TestTheSchemaIsClosedAtEveryLevel(t *testing.T) {
	text, err := os.ReadFile(chart + "/values.schema.json")
	var root schema
	if err != nil || json.Unmarshal(text, &root) != nil || root.Properties == nil {
		t.Fatalf("no schema: %v", err)
	}
	var walk func(path string, s schema)
	walk = func(path string, s schema) {
		if s.Properties != nil && string(s.AdditionalProperties) != "false" {
			t.Errorf("%s takes unknown keys", path)
		}
		if s.Items != nil {
			walk(path+"[]", *s.Items)
		}
		for _, children := range []map[string]schema{s.Properties, s.Definitions} {
			for name, child := range children {
				walk(path+"."+name, child)
			}
		}
	}
	walk("values", root)
}
