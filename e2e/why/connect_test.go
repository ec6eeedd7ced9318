package why_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/hashicorp/consul/api"

	"muster/internal/agent/agenttest"
	"muster/internal/config"
)

// connectService is a registration whose sidecar passes its check, with an upstream to each of upstreams.
func connectService(name string, upstreams ...string) string {
	var blocks []string
	for i, upstream := range upstreams {
		blocks = append(blocks, fmt.Sprintf(`{"DestinationName": %q, "LocalBindPort": %d}`, upstream, 9000+i))
	}
	return connectWithProxy(name, `"Upstreams": [`+strings.Join(blocks, ", ")+"]")
}

func connectWithProxy(name, proxy string) string {
	return fmt.Sprintf(`{"Name": %q, "Port": 80, "Connect": {"SidecarService": {"Check": {"TTL": "1h", "Status": "passing"}, "Proxy": {%s}}}}`, name, proxy)
}

func connectIntention(a agenttest.API, source, destination, action string) {
	a.T.Helper()
	servicePut(a, "/v1/connect/intentions/exact?source="+source+"&destination="+destination, `{"Action": "`+action+`"}`)
}

func TestConnectFaults(t *testing.T) {
	t.Parallel()
	server := agenttest.Start(t, agenttest.Deny)
	s, c := server.API, serviceClientAgent(t, server, "").API
	write := func(entry string) { t.Helper(); servicePut(s, "/v1/config", entry) }
	drop := func(entry string) {
		t.Helper()
		s.Do(agenttest.Root, "DELETE", "/v1/config/"+entry, nil).Want(http.StatusOK)
	}
	const link = "connect/web/db"

	// Every cause comes at once, and goes when its fix is followed.
	serviceRegister(c, connectService("web", "bd", "cache"))
	serviceRegister(s, `{"Name": "db", "Port": 80}`)
	serviceWant(c, link, "intention-denies no-sidecar no-upstream", `the nearest of those is "bd"`, "fix: muster intention create -allow web db", "-sidecar-for db")
	serviceRegister(c, connectService("web", "db"))
	serviceRegister(s, connectService("db"))
	connectIntention(s, "web", "db", "allow")
	serviceWant(c, link, "")
	serviceWant(s, link+"?stale", "")

	serviceWant(c, "connect/web/dc", "no-upstream unknown-name", `the nearest name is "db"`)
	serviceWant(c, "connect/wbe/db", "intention-denies unknown-name", `the nearest name is "web"`)
	serviceWant(c, "connect/web/d%20b", "mesh-name")
	serviceWant(c, "connect/web/db-sidecar-proxy", "gateway-role no-upstream")
	serviceRegister(c, connectService("web", "DB"))
	serviceWant(c, link, "no-upstream", `"DB"`)
	serviceWant(c, "connect/web/DB", "letter-case", `registered as "db"`)
	serviceRegister(c, connectWithProxy("web", `"Mode": "transparent"`))
	serviceWant(c, link, "")
	serviceRegister(c, connectWithProxy("web", `"Upstreams": [{"DestinationName": "db", "LocalBindPort": 9000, "Config": {"protocol": "grpc"}}]`))
	serviceWant(c, link, "protocol-mismatch", "speaks grpc", "set to tcp")
	serviceRegister(c, connectWithProxy("web", `"Upstreams": [{"DestinationName": "db", "LocalBindPort": 9000, "Datacenter": "dc9"}]`))
	serviceWant(c, link, "empty-route", "in dc9", "known datacenters are: dc1")
	serviceRegister(c, connectService("web", "db"))

	// The source's proxy asks for the destination's instances with a token that may read no node.
	const rules = `service "web" { policy = "write" }  service_prefix "" { policy = "read" }`
	c.Do(s.Token("web", rules), "GET", "/v1/health/connect/db", nil).Want(http.StatusOK)
	serviceWant(c, link, "proxy-token", `node "alpha" { policy = "read" }`)
	var policy api.ACLPolicy
	s.Do(agenttest.Root, "GET", "/v1/acl/policy/name/web", nil).Into(&policy)
	policy.Rules = rules + `  node "alpha" { policy = "read" }`
	s.Do(agenttest.Root, "PUT", "/v1/acl/policy/"+policy.ID, policy).Want(http.StatusOK)
	serviceWant(c, link, "")

	connectIntention(s, "web", "db", "deny")
	serviceWant(c, link, "intention-denies", "web => db (deny)", "muster intention create -allow -replace web db")
	drop("service-intentions/db")
	connectIntention(s, "*", "db", "deny")
	serviceWant(c, link, "intention-denies", "* => db (deny)", "muster intention create -allow web db")
	connectIntention(s, "web", "db", "allow")

	// A sidecar that nobody has started, and a service whose failure the sidecar's alias check repeats.
	serviceRegister(s, fmt.Sprintf(`{"Name": "cache", "Port": 80, "Check": {"TTL": "1h"}, "Connect": {"SidecarService": {"Port": %d}}}`, agenttest.ReservePorts(t).Spare))
	serviceRegister(c, connectService("web", "db", "cache", "shop", "legacy"))
	connectIntention(s, "web", "*", "allow")
	s.Do(s.Token("nothing", ""), "GET", "/v1/agent/connect/ca/leaf/cache", nil).Want(http.StatusForbidden)
	serviceWant(c, "connect/web/cache", "check-critical sidecar-down", "muster connect proxy -proxy-id cache-sidecar-proxy", "GET /v1/agent/connect/ca/leaf/cache")

	write(`{"Kind": "service-resolver", "Name": "db", "DefaultSubset": "v2", "Subsets": {"v2": {"Filter": "Service.Meta.version == v2"}}}`)
	serviceWant(c, link, "empty-route", `the subset "v2"`, "Service.Meta.version == v2")
	drop("service-resolver/db")
	write(`{"Kind": "service-resolver", "Name": "shop", "Redirect": {"Service": "db"}}`)
	serviceWant(c, "connect/web/shop", "", `"shop" leads to "db"`)
	drop("service-resolver/shop")
	serviceRegister(s, strings.Replace(connectService("shop"), `"Port": 80, `, "", 1))
	serviceWant(c, "connect/web/shop", "no-local-port")

	write(`{"Kind": "proxy-defaults", "Name": "global", "Config": {"protocol": "http"}}`)
	write(`{"Kind": "service-splitter", "Name": "db", "Splits": [{"Weight": 90}, {"Weight": 10, "Service": "db-next"}]}`)
	serviceWant(c, link, "empty-route unknown-name", "10% in the service-splitter")
	drop("service-splitter/db")
	permission := func(action string) {
		write(`{"Kind": "service-intentions", "Name": "db", "Sources": [{"Name": "web", "Permissions": [{"Action": "` + action + `", "HTTP": {"PathPrefix": "/v1"}}]}]}`)
	}
	permission("deny")
	serviceWant(c, link, "intention-denies", "none of its permissions")
	permission("allow")
	serviceWant(c, link, "", "decided by the 1 permission")
	serviceRegister(s, connectWithProxy("db", `"Config": {"protocol": "tcp"}`))
	serviceWant(c, link, "protocol-mismatch protocol-mismatch", "refuses every connection")
	write(`{"Kind": "jwt-provider", "Name": "idp", "Issuer": "idp", "JSONWebKeySet": {"Remote": {"URI": "https://127.0.0.1:1/keys"}}}`)
	write(`{"Kind": "service-intentions", "Name": "db", "JWT": {"Providers": [{"Name": "idp"}]}, "Sources": [{"Name": "web", "Action": "allow"}]}`)
	serviceWant(c, link, "protocol-mismatch protocol-mismatch", "refuses every connection")
	serviceRegister(s, connectService("db"))
	serviceWant(c, link, "", "no valid JWT")
	drop("service-intentions/db")

	const passing = `"Port": 8443, "Check": {"TTL": "1h", "Status": "passing"}}`
	serviceRegister(s, `{"Name": "edge", "Kind": "ingress-gateway", `+passing)
	connectIntention(s, "edge", "db", "allow")
	serviceWant(c, "connect/edge/db", "gateway-route", "there is no ingress-gateway entry")
	write(`{"Kind": "ingress-gateway", "Name": "edge", "Listeners": [{"Port": 8080, "Protocol": "http", "Services": [{"Name": "db"}]}]}`)
	serviceWant(c, "connect/edge/db", "")

	serviceRegister(s, `{"Name": "door", "Kind": "api-gateway", `+passing)
	connectIntention(s, "door", "db", "allow")
	write(`{"Kind": "api-gateway", "Name": "door", "Listeners": [{"Name": "web", "Port": 8081, "Protocol": "http"}]}`)
	serviceWant(c, "connect/door/db", "gateway-route", "http-route")
	write(`{"Kind": "http-route", "Name": "db", "Parents": [{"Name": "door"}], "Rules": [{"Services": [{"Name": "db"}]}]}`)
	serviceWant(c, "connect/door/db", "")

	serviceRegister(s, `{"Name": "legacy", "Port": 80}`)
	serviceRegister(s, `{"Name": "egress", "Kind": "terminating-gateway", `+passing)
	write(`{"Kind": "terminating-gateway", "Name": "egress", "Services": [{"Name": "legacy"}]}`)
	serviceWant(c, "connect/web/legacy", "")
	servicePut(s, "/v1/agent/check/fail/service:egress", "")
	serviceWant(c, "connect/web/legacy", "sidecar-down", `"egress"`)

	serviceRegister(s, `{"Name": "native", "Port": 80, "Connect": {"Native": true}}`)
	connectIntention(s, "native", "db", "allow")
	serviceWant(c, "connect/native/db", "", "needs no upstream")
}

func TestConnectWithTheMeshOff(t *testing.T) {
	t.Parallel()
	server := agenttest.Start(t, agenttest.Deny, `connect { enabled = false }`)
	serviceWant(server.API, "connect/web/db", "mesh-disabled", "on the agent alpha")
	serviceWant(serviceClientAgent(t, server, "").API, "connect/web/db", "mesh-disabled", "on the servers")
}

func TestConnectWithoutACA(t *testing.T) {
	t.Parallel()
	ports := agenttest.ReservePorts(t)
	alone := agenttest.RunAs(t, config.Consul, ports, "-server", "-bootstrap", "-data-dir", t.TempDir(), "-hcl", ports.HCL(), "-hcl", ports.WAN("dc2"))
	alone.AwaitLeader()
	serviceWant(alone.API, "connect/web/db", "ca-cannot-sign unknown-name unknown-name", "has no CA")
}

func TestConnectToAnotherDatacenter(t *testing.T) {
	t.Parallel()
	dc1, dc2 := agenttest.Federate(t)
	serviceRegister(dc1.API, connectWithProxy("web", `"Upstreams": [{"DestinationName": "db", "LocalBindPort": 9000, "Datacenter": "dc2", "MeshGateway": {"Mode": "remote"}}]`))
	connectIntention(dc1.API, "web", "db", "allow")
	serviceWant(dc1.API, "connect/web/db", "empty-route no-mesh-gateway", `"db" in dc2`)
	serviceRegister(dc2.API, connectService("db"))
	serviceRegister(dc2.API, `{"Name": "gateway", "Kind": "mesh-gateway", "Port": 8443}`)
	serviceWant(dc1.API, "connect/web/db", "")
	serviceWant(dc1.API, "service/db", "unknown-name")
	serviceWant(dc1.API, "service/db?dc=dc2", "", "DNS was left out")
}
