//go:build kube

package kube_test

import (
	"crypto/ed25519"
	"encoding/base64"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"

	"github.com/hashicorp/consul/api"

	"muster/internal/agent/agenttest"
	"muster/internal/kube/kubetest"
)

const gatewayValues = secure + ",global.metrics.enabled=true,syncCatalog.enabled=true,syncCatalog.default=false,syncCatalog.k8sAllowNamespaces={OWN}"

// fetch returns the status and the body of a request for the service db.
func fetch(address, path string) string {
	request, _ := http.NewRequest(http.MethodGet, "http://"+address+path, nil)
	request.Host = "db.ingress.consul"
	request.Close = true
	reply, err := http.DefaultClient.Do(request)
	if err != nil {
		return err.Error()
	}
	defer reply.Body.Close()
	body, _ := io.ReadAll(reply.Body)
	return fmt.Sprint(reply.StatusCode, " ", string(body))
}

func (m *mesh) awaitReply(address, path, want string) {
	m.Helper()
	var last string
	defer func() {
		if m.Failed() {
			m.Logf("the last reply is %.500s", last)
		}
	}()
	m.eventually(want+" from "+address+path, func() bool {
		last = fetch(address, path)
		return strings.Contains(last, want)
	})
}

func (m *mesh) writeEntry(text string) {
	m.Helper()
	e, err := api.DecodeConfigEntryFromJSON([]byte(text))
	m.must(err)
	_, _, err = m.api.ConfigEntries().Set(e, nil)
	m.must(err)
}

func (m *mesh) runApp(name string, port int, annotations ...string) *kubetest.Pod {
	m.node.Create(m.T, m.in("serviceaccounts"), fmt.Sprintf(`{"metadata": {"name": %q}}`, name))
	m.node.Create(m.T, m.in("pods"), string(appPod(name, name, port, append(annotations, "connect-inject", "true")...)))
	pod := m.node.Admit(m.T, m.apps, name)
	pod.Start("muster-proxy")
	pod.SetReady(true)
	return pod
}

// ingressGateway follows a gateway and two sidecars that carry HTTP, with TLS and default-deny ACLs.
func ingressGateway(r *release) {
	r.helm("install", gatewayValues, "ingressGateways.enabled=true,ingressGateways.gateways[0].name=edge",
		"ingressGateways.defaults.service.ports[0].port=8080,ingressGateways.defaults.service.ports[1].port=80,ingressGateways.defaults.terminationGracePeriodSeconds=4")
	r.up(1)
	r.wantSettled()
	m := &mesh{release: r, api: r.admin(), apps: r.namespace}
	m.sync = m.start("sync")
	m.aimAt(m.start("injector").IP + ":8080")
	m.eventually("the injector", func() bool {
		err := m.admit(appPod("web", "default", 8080, "connect-inject", "true"), nil)
		return err != nil && strings.Contains(err.Error(), "stands for no service")
	})

	ports := agenttest.ReservePorts(m.T)
	app, err := net.Listen("tcp", agenttest.Loopback(ports.HTTP))
	m.must(err)
	server := &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { _, _ = io.WriteString(w, "db got "+r.URL.Path) })}
	go func() { _ = server.Serve(app) }()
	defer server.Close()
	public, _, _ := ed25519.GenerateKey(nil)
	keys := fmt.Appendf(nil, `{"keys": [{"kty": "OKP", "crv": "Ed25519", "x": %q}]}`, base64.RawURLEncoding.EncodeToString(public))
	m.writeEntry(`{"Kind": "service-defaults", "Name": "db", "Protocol": "http"}`)
	m.writeEntry(`{"Kind": "service-router", "Name": "db", "Routes": [{"Match": {"HTTP": {"PathPrefix": "/old/"}}, "Destination": {"PrefixRewrite": "/new/"}}]}`)
	m.writeEntry(`{"Kind": "service-intentions", "Name": "db", "Sources": [{"Name": "web", "Action": "allow"},
		{"Name": "edge", "Permissions": [{"Action": "allow", "HTTP": {"PathPrefix": "/new/"}}]}]}`)
	m.writeEntry(`{"Kind": "ingress-gateway", "Name": "edge", "Listeners": [{"Port": 8080, "Protocol": "http", "Services": [{"Name": "db"}]}]}`)
	m.db = m.runApp("db", ports.HTTP)
	m.web = m.runApp("web", 8080, "connect-service-upstreams", fmt.Sprint("db:", ports.HTTPS), "enable-metrics", "true")
	gateway := m.start("edge")
	others := []string{webRow, webProxyRow, dbRow, dbProxyRow}
	m.awaitRows(append(others, "edge=critical")...)
	gateway.SetReady(true)
	m.awaitRows(append(others, "edge=passing")...)

	m.awaitReply(gateway.IP+":8080", "/old/a", "200 db got /new/a")
	m.awaitReply(gateway.IP+":8080", "/admin", "403")
	m.awaitReply(agenttest.Loopback(ports.HTTPS), "/old/b", "200 db got /new/b")
	m.awaitReply(gateway.IP+":20200", "/metrics", "200 # HELP")
	m.awaitReply(m.web.IP+":20200", "/metrics", "200 # HELP")
	if port := m.kubectl("", "get", "pod", "web", "-o", `jsonpath={.metadata.annotations.prometheus\.io/port}`); port != "20200" {
		m.Errorf("Prometheus is pointed at the port %q", port)
	}
	probe, err := net.Dial("tcp", gateway.IP+":21000")
	m.must(err)
	probe.Close()
	found, _, err := m.api.Health().Ingress("db", true, nil)
	if m.must(err); len(found) != 1 || found[0].Service.Kind != api.ServiceKindIngressGateway || found[0].Service.Address != gateway.IP {
		m.Errorf("the gateways of db are %+v", found)
	}

	m.writeEntry(fmt.Sprintf(`{"Kind": "jwt-provider", "Name": "idp", "JSONWebKeySet": {"Local": {"JWKS": %q}}}`, base64.StdEncoding.EncodeToString(keys)))
	m.writeEntry(`{"Kind": "service-intentions", "Name": "db", "JWT": {"Providers": [{"Name": "idp"}]}, "Sources": [{"Name": "web", "Action": "allow"}]}`)
	m.eventually("db to ask for a token", func() bool {
		return !strings.HasPrefix(fetch(agenttest.Loopback(ports.HTTPS), "/"), "200") && strings.Contains(m.proxyLog(m.db), "the request has no token")
	})

	m.aGatewayHasOnlyItsOwnName()
	m.awaitRows(append(others, "edge=passing")...)
	if code := gateway.Containers["ingress-gateway"].Stop(); code != 0 || m.tokenWhere(isGateways) != "" {
		m.Errorf("the gateway ended with %d, or left its token", code)
	}
	gateway.Delete()
	m.awaitRows(others...)

	m.aimAtService()
	r.helm("upgrade", gatewayValues, "ingressGateways.enabled=true,ingressGateways.gateways[0].name=web")
	r.wantExit(r.startCron(), 0, "Deleted policy consul-edge", "Deleted a pod's token for web")
	if len(m.tokens("web")) != 0 || len(m.tokens("db")) != 1 {
		m.Error("want only web to lose its token to the new gateway of its name")
	}
}

func isGateways(t *api.ACLTokenListEntry) bool {
	return len(t.Policies) == 1 && t.Policies[0].Name == "consul-edge"
}

// tokenWhere returns the secret of a token that matches, or "".
func (m *mesh) tokenWhere(matches func(*api.ACLTokenListEntry) bool) string {
	all, _, err := m.api.ACL().TokenList(nil)
	m.must(err)
	for _, token := range all {
		if matches(token) {
			return token.SecretID
		}
	}
	return ""
}

func (m *mesh) aGatewayHasOnlyItsOwnName() {
	own := m.client(m.tokenWhere(isGateways))
	for service, allowed := range map[string]bool{"edge": true, "db": false, "edge-sidecar-proxy": false} {
		if _, _, err := own.Agent().ConnectCALeaf(service, nil); (err == nil) != allowed {
			m.Errorf("the gateway's token asks for the certificate of %s, and gets %v", service, err)
		}
	}
	rival := m.runApp("edge", 8080)
	m.addService("edge", "web")
	m.kubectl("", "annotate", "service", "edge", "consul.hashicorp.com/service-sync=true")
	m.eventually("the rivals to be refused", func() bool {
		return strings.Contains(m.proxyLog(rival), "cannot log in") && strings.Count(m.sync.Containers["sync"].Output(), "is an ingress gateway's") >= 2
	})
	if len(m.tokens("edge")) != 0 {
		m.Error("another pod logged in under the gateway's name")
	}
}
