//go:build linux && clients

package client_test

import (
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"os/exec"
	"testing"
	"time"

	consul "github.com/hashicorp/consul/api"
	"github.com/hashicorp/nomad/api"

	"muster/internal/agent/agenttest"
	"muster/internal/nomad/jobspec"
)

func gatewayService(name, blocks string) string {
	return fmt.Sprintf("service {\nname = %q\nconnect {\ngateway {\n%s\n}\n}\n}\n", name, blocks)
}

func listener(port int, service string) string {
	return fmt.Sprintf("listener {\nport = %d\nservice { name = %q }\n}\n", port, service)
}

func allow(c agenttest.API, source, destination string) {
	c.Do(agenttest.Root, "PUT", "/v1/config", consul.ServiceIntentionsConfigEntry{
		Kind: consul.ServiceIntentions, Name: destination, Sources: []*consul.SourceIntention{{Name: source, Action: consul.IntentionActionAllow}},
	}).Want(200)
}

// trySubmit submits a job of one group, and returns its warnings or its error.
func (s *site) trySubmit(token, name, group string) string {
	s.Helper()
	job, err := jobspec.Parse(jobspec.Input{Source: fmt.Appendf(nil, "job %q {\ngroup \"g\" {\n%s\n}\n}\n", name, group)})
	must(s.T, err)
	reply, _, err := s.nomad.Jobs().Register(job, &api.WriteOptions{AuthToken: token})
	if err != nil {
		return err.Error()
	}
	return reply.Warnings
}

func TestNetworkGateways(t *testing.T) {
	if agenttest.RunIsolated(t, machines) {
		return
	}
	s, c := startMesh(t)
	s.submit("web", service, bridge(), meshService("web", ""), sh("t", serve+"127.0.0.1:8080"))
	web := s.reaches("web", "running")
	allow(c, "edge", "web")
	allow(c, "edge", "legacy")

	const rules = `namespace "default" { policy = "write" }
		service "edge" { policy = "write" }
		service_prefix "" { policy = "read" }
		node_prefix "" { policy = "read" }`
	edge := bridge(`port "web" { to = 80 }`, `port "legacy" { to = 81 }`) + gatewayService("edge", "ingress {\n"+listener(80, "web")+listener(81, "legacy")+"}")
	wantIn(t, s.trySubmit(c.Token("team", rules), "edge", edge), "403", "mesh:write", "written as a config entry")
	c.Do(agenttest.Root, "GET", "/v1/config/ingress-gateway/edge", nil).Want(404)
	twice := gatewayService("edge", "ingress {\n"+listener(8080, "web")+listener(8080, "web")+"}")
	wantIn(t, s.trySubmit(agenttest.Root, "edge", twice), "400", "two listeners have the Port 8080")
	s.get("/v1/job/edge").Want(404)
	wantEqual(t, "the warnings", s.trySubmit(c.Token("mesh", rules+"\nmesh = \"write\""), "edge", edge), "")
	ingress := s.reaches("edge", "running")
	s.eventually("an answer through the ingress gateway", func() bool { return fetchFrom("far", nodeIP, portLabelled(ingress, "web")) == web.ID })

	// The linked service runs on the other machine, with no proxy.
	s.holds(web, "t/local/index.html", web.ID+"\n")
	must(t, exec.Command("ip", "netns", "exec", "far", "busybox", "httpd", "-p", "80", "-h", s.path(web, "t/local")).Run())
	c.Do(agenttest.Root, "PUT", "/v1/catalog/register", consul.CatalogRegistration{
		Node: "far", Address: farIP, Service: &consul.AgentService{Service: "legacy", Port: 80},
	}).Want(200)
	exit := bridge() + gatewayService("exit", "proxy { connect_timeout = \"2s\" }\nterminating {\nservice { name = \"legacy\" }\n}")
	wantIn(t, s.trySubmit(agenttest.Root, "unbound", "count = 0\n"+exit), `will not serve "legacy"`, "binding-rule create")
	c.Do(agenttest.Root, "PUT", "/v1/acl/binding-rule", consul.ACLBindingRule{
		AuthMethod: "nomad-workloads", BindType: consul.BindingRuleBindTypeService, BindName: "legacy", Selector: `value.nomad_service == "exit"`,
	}).Want(200)
	wantEqual(t, "the warnings", s.trySubmit(agenttest.Root, "exit", exit), "")
	s.eventually("an answer through both gateways", func() bool { return fetchFrom("far", nodeIP, portLabelled(ingress, "legacy")) == web.ID })

	// A mesh gateway in host mode passes a connection on by its server name, so the caller sees the service's certificate.
	s.submit("border", service, gatewayService("border", "mesh {}"))
	border := s.listed(c, "border", 1)[0].Service
	wantEqual(t, "the kind", border.Kind, consul.ServiceKindMeshGateway)
	roots, _, err := c.Client(agenttest.Root).Agent().ConnectCARoots(nil)
	must(t, err)
	s.eventually("the service's certificate through the mesh gateway", func() bool {
		return servedAs(fmt.Sprint(border.Address, ":", border.Port), "web.default.dc1.internal."+roots.TrustDomain) == "/ns/default/dc/dc1/svc/web"
	})
}

// servedAs returns the path of the identity that answers a TLS handshake, or "".
func servedAs(address, serverName string) (path string) {
	see := func(state tls.ConnectionState) error {
		path = state.PeerCertificates[0].URIs[0].Path
		return errors.New("the certificate is all that is wanted")
	}
	_, _ = tls.DialWithDialer(&net.Dialer{Timeout: time.Second}, "tcp", address, &tls.Config{ServerName: serverName, InsecureSkipVerify: true, VerifyConnection: see})
	return path
}

func TestNetworkAGatewaysEntryInASeparateConsulNeedsAManagementToken(t *testing.T) {
	if agenttest.RunIsolated(t, machines) {
		return
	}
	registry := agenttest.Start(t, agenttest.Deny)
	scheduler := agenttest.StartNomad(t, agenttest.NomadACL, fmt.Sprintf("consul { address = %q, token = %q }", registry.URL(), agenttest.Root))
	scheduler.BootstrapNomad()
	s := &site{T: t, nomad: scheduler.Nomad("")}
	edge := gatewayService("edge", "ingress {\n"+listener(8080, "web")+"}")
	team := scheduler.NomadToken("team", `namespace "default" { policy = "write" }`)
	wantIn(t, s.trySubmit(team, "edge", edge), "403", "management token")
	registry.Do(agenttest.Root, "GET", "/v1/config/ingress-gateway/edge", nil).Want(404)
	wantEqual(t, "the warnings", s.trySubmit(agenttest.Root, "edge", edge), "")
	entry := func() string { return registry.Do(agenttest.Root, "GET", "/v1/config/ingress-gateway/edge", nil).Body }
	wantIn(t, entry(), `"Port":8080`)

	// A revert writes the entry too, and so takes the same right.
	s.trySubmit(agenttest.Root, "edge", gatewayService("edge", "ingress {\n"+listener(9090, "web")+"}"))
	revert := api.JobRevertRequest{JobID: "edge", JobVersion: 0}
	scheduler.Do(team, "PUT", "/v1/job/edge/revert", revert).Want(403)
	wantIn(t, entry(), `"Port":9090`)
	scheduler.Do(agenttest.Root, "PUT", "/v1/job/edge/revert", revert).Want(200)
	wantIn(t, entry(), `"Port":8080`)
}
