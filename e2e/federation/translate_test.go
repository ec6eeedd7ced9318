package federation_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/hashicorp/consul/api"
	"github.com/miekg/dns"

	"muster/internal/agent/agenttest"
)

func TestTranslateWANAddrs(t *testing.T) {
	t.Parallel()
	const translating = "translate_wan_addrs = true"
	one, two := agenttest.ReservePorts(t), agenttest.ReservePorts(t)
	dc1 := server(t, one, "dc1", "alpha", nil, "-bootstrap", "-hcl", translating)
	dc2 := server(t, two, "dc2", "alpha", []agenttest.Ports{one}, "-bootstrap")
	dc1.AwaitLeader()
	dc2.AwaitLeader()
	web, plain := client(t, dc1, "dc1", "-hcl", translating), client(t, dc1, "dc1", "-node", "plain")
	agenttest.Eventually(t, "dc2", func() bool { return web.Do("", "GET", "/v1/catalog/nodes?dc=dc2", nil).Status == http.StatusOK })
	for _, a := range []*agenttest.Agent{dc1, dc2} {
		for _, service := range []*api.AgentService{
			{Service: "db", Port: 5432},
			{Service: "api", Address: "10.0.0.2", Port: 80, TaggedAddresses: map[string]api.ServiceAddress{"wan": {Address: "192.0.2.2", Port: 8080}},
				Connect: &api.AgentServiceConnect{Native: true}},
			{Service: "four", Address: "10.0.0.4", Port: 82, TaggedAddresses: map[string]api.ServiceAddress{"wan_ipv4": {Address: "192.0.2.4", Port: 8080}}},
			{Service: "inner", Address: "10.0.0.3", Port: 81},
		} {
			a.Do("", "PUT", "/v1/catalog/register", api.CatalogRegistration{
				Node: "host", Address: "10.0.0.1", TaggedAddresses: map[string]string{"wan": "192.0.2.1", "wan_ipv6": "2001:db8::1"}, Service: service,
			}).Want(http.StatusOK)
		}
	}
	dc2.Do("", "PUT", "/v1/catalog/register", api.CatalogRegistration{Node: "host", SkipNodeUpdate: true, Service: &api.AgentService{Service: "far"}}).Want(http.StatusOK)
	for name, service := range map[string]string{"near": "db", "over": "far"} {
		dc1.Do("", "POST", "/v1/query", api.PreparedQueryDefinition{Name: name, Service: api.ServiceQuery{
			Service: service, Failover: api.QueryFailoverOptions{Datacenters: []string{"dc2"}},
		}}).Want(http.StatusOK)
	}

	const lan, wan = `"Address":"10.0.0.1"`, `"Address":"192.0.2.1"`
	for _, a := range []*agenttest.Agent{dc1, web} {
		for _, path := range []string{
			"catalog/nodes?", "catalog/nodes?near=host", "catalog/node/host?", "catalog/node-services/host?", "catalog/service/api?", "catalog/connect/api?",
			"health/service/api?", "health/service/api?cached", "health/service/api?index=1", "health/connect/api?",
		} {
			far := a.Do("", "GET", "/v1/"+path+"&dc=DC2", nil).Want(http.StatusOK)
			has(t, path+far.Body+far.Header.Get("X-Consul-Translate-Addresses"), wan, "true")
			if !strings.Contains(path, "nodes") && (strings.Contains(far.Body, `Address":"10.0.0.2"`) || strings.Contains(far.Body, `Port":80,`)) {
				t.Errorf("%s has the instance's LAN address: %s", path, far.Body)
			}
			has(t, path+a.Do("", "GET", "/v1/"+path+"&dc=dc1", nil).Body, lan)
		}
		entries, meta, err := a.Client("").Health().Service("api", "", false, &api.QueryOptions{Datacenter: "dc2"})
		if err != nil {
			t.Fatal(err)
		}
		has(t, fmt.Sprint(entries[0].Node.Address, " ", entries[0].Service.Address, " ", entries[0].Service.Port, meta.AddressTranslationEnabled), "192.0.2.1 192.0.2.2 8080 true")
		has(t, a.Do("", "GET", "/v1/catalog/service/inner?dc=dc2&pretty", nil).Body, `"ServiceAddress": "10.0.0.3"`, `"Address": "192.0.2.1"`)
		has(t, a.Do("", "GET", "/v1/catalog/node/absent?dc=dc2", nil).Want(http.StatusOK).Body, "null")
		has(t, a.Do("", "GET", "/v1/query/near/execute", nil).Body, lan)
		has(t, a.Do("", "GET", "/v1/query/over/execute", nil).Body, wan, `"Failovers":1`)

		has(t, dig(t, a, "db.service.consul.", dns.TypeA), "10.0.0.1")
		has(t, dig(t, a, "near.query.consul.", dns.TypeA), "10.0.0.1")
		has(t, dig(t, a, "db.service.dc2.consul.", dns.TypeA), "192.0.2.1")
		has(t, dig(t, a, "host.node.dc2.consul.", dns.TypeANY), "192.0.2.1", "2001:db8::1")
		has(t, dig(t, a, "over.query.consul.", dns.TypeA), "192.0.2.1")
		has(t, dig(t, a, "api.service.dc2.consul.", dns.TypeSRV), "8080 c0000202.addr.dc2.consul.", "192.0.2.2")
		has(t, a.Do("", "GET", "/v1/catalog/service/four?dc=dc2", nil).Body, `"ServiceAddress":"192.0.2.4"`, `"ServicePort":82`)
		has(t, dig(t, a, "four.service.dc2.consul.", dns.TypeA), "192.0.2.4")
		has(t, dig(t, a, "inner.service.dc2.consul.", dns.TypeA), "10.0.0.3")
	}

	// The setting is that of the agent that is asked, not of the server that passes its request on.
	untranslated := plain.Do("", "GET", "/v1/catalog/nodes?dc=dc2", nil)
	has(t, untranslated.Body+fmt.Sprint(untranslated.Header["X-Consul-Translate-Addresses"]), lan, "][]")
	has(t, plain.Do("", "GET", "/v1/query/over/execute", nil).Body, lan)
	has(t, dig(t, plain, "db.service.dc2.consul.", dns.TypeA), "10.0.0.1")
}
