//go:build browser

package console_test

import (
	"fmt"
	"strings"
	"testing"

	consul "github.com/hashicorp/consul/api"
)

const (
	longNode = "ip-10-120-33-201.eu-west-1.compute.internal"
	longName = "payments-reconciliation-worker-eu"
)

func TestTheFilterFindsAnInstancesIDAndAnyTag(t *testing.T) {
	t.Parallel()
	a := start(t)
	tags := strings.Fields("a b c d e f g h i j k l m n o p seventeenth")
	put(a.API, "/v1/catalog/register", consul.CatalogRegistration{Node: "n1", Address: "192.0.2.1", Service: &consul.AgentService{Service: "shop", ID: "i-42", Tags: tags}})
	b := browse(t, a.API)
	b.open("services")
	for _, word := range []string{"i-42", "seventeenth"} {
		b.fill("Filter services", word)
		b.sees(panel("In the catalog"), "shop", "has "+word, "!consul")
	}
	b.fits("services")
	b.fill("Filter services", "absent")
	b.sees(panel("In the catalog"), "None of the 2 services matches")
}

func TestMaintenanceAndWhyAreShown(t *testing.T) {
	t.Parallel()
	a := start(t)
	put(a.API, "/v1/agent/service/register", `{"Name": "shop", "Port": 80}`)
	b := browse(t, a.API)
	b.open("services/shop")
	b.sees("main", "passing", "!Why", "!Routes and splits")
	put(a.API, "/v1/agent/service/maintenance/shop?enable=true&reason=new+schema", nil)
	b.sees(panel("Instances"), "maintenance", "new schema")
	b.sees("header + "+panel("Why"), "maintenance")
	b.fits("service-why")
	put(a.API, "/v1/agent/maintenance?enable=true&reason=new+kernel", nil)
	b.open("nodes/alpha")
	b.sees(panel("Instances"), "new schema")
	b.sees(panel("The node's own checks"), "new kernel")
	b.sees("header + "+panel("Why"), "new kernel")
	b.fits("node-why")
	b.open("services/absent")
	b.sees("main", "Why", "No instance of this service")
	b.fits("service-absent")
}

func TestNamesStayWholeAndOutputCanBeReached(t *testing.T) {
	t.Parallel()
	a := start(t)
	output := "Get \"http://10.120.33.201:28080/health\": dial tcp 10.120.33.201:28080: connect: connection refused " + strings.Repeat("x", 200)
	put(a.API, "/v1/catalog/register", consul.CatalogRegistration{
		Node: longNode, Address: "2001:db8:85a3::8a2e:370:7334",
		Service: &consul.AgentService{Service: longName, ID: longName + "-7f9c", Port: 28080, Tags: []string{"traefik.enable=true", "version-2027-01"}},
		Check:   &consul.AgentCheck{CheckID: "http", ServiceID: longName + "-7f9c", Name: "HTTP health", Status: "critical", Output: output},
	})
	b := browse(t, a.API)
	for i, address := range []string{"services", "nodes", "services/" + longName, "nodes/" + longNode} {
		b.open(address)
		b.sees("td", "critical")
		b.sees("main", "!Loading")
		b.resize(1280)
		broken := eval[[]string](b, `return [...document.querySelectorAll('td :is(a, code, .name, .chip)')].filter(e => {
			const range = document.createRange();
			range.selectNodeContents(e);
			return range.getClientRects().length > 1;
		}).map(e => e.textContent)`)
		if scrolls := eval[bool](b, `return [...document.querySelectorAll('.scroll')].some(e => e.scrollWidth > e.clientWidth)`); scrolls || len(broken) > 0 {
			t.Errorf("#/%s breaks %q, or scrolls sideways: %v", address, broken, scrolls)
		}
		b.fits(fmt.Sprint("long-names-", i))
		if !strings.Contains(address, "/") {
			continue
		}
		for _, width := range []int{831, 360} {
			b.resize(width)
			b.sees("td pre", "connection refused")
			if !eval[bool](b, `const box = document.querySelector('td pre').getBoundingClientRect(); return box.width > 200 && box.right <= innerWidth`) {
				t.Errorf("#/%s hides the output at %d pixels", address, width)
			}
		}
	}
}

func TestAServicesRoutesAndSplitsAreDrawn(t *testing.T) {
	t.Parallel()
	a := start(t)
	register(a.API, "n1", "shop", "passing", "v1")
	for _, entry := range []string{
		`{"Kind": "proxy-defaults", "Name": "global", "Config": {"protocol": "http"}}`,
		`{"Kind": "service-resolver", "Name": "admin", "Redirect": {"Service": "` + longName + `"}}`,
		`{"Kind": "service-resolver", "Name": "shop", "Failover": {"v1": {"Datacenters": ["dc2", "dc3"]}},
		  "Subsets": {"v1": {"Filter": "Service.Meta.version == 1"}, "v2": {"Filter": "Service.Meta.version == 2", "OnlyPassing": true}}}`,
		`{"Kind": "service-splitter", "Name": "shop", "Splits": [{"Weight": 87.5, "ServiceSubset": "v1"}, {"Weight": 12.5, "ServiceSubset": "v2"}]}`,
		`{"Kind": "service-router", "Name": "shop", "Routes": [{"Destination": {"Service": "admin", "PrefixRewrite": "/", "NumRetries": 2, "RequestTimeout": "5s"},
		  "Match": {"HTTP": {"PathPrefix": "/admin", "Methods": ["GET"], "Header": [{"Name": "x-debug", "Exact": "1", "Invert": true}]}}}]}`,
	} {
		put(a.API, "/v1/config", entry)
	}
	b := browse(t, a.API)
	b.open("services/shop")
	b.sees("[aria-label=Routes] > li:first-child > *", "path starts with /admin", "method is GET", "header x-debug is not 1", "2 retries", "timeout 5s", longName, "redirected from admin")
	b.sees("[aria-label=Routes] > li:last-child > *", "any other request", "!redirected")
	b.sees("[aria-label=Splits] > li:first-child > *", "87.5%", "shop, subset v1", "Service.Meta.version == 1", "If none is healthy", "in dc3")
	b.sees("[aria-label=Splits] > li:last-child > *", "12.5%", "subset v2", "only those that pass", "!If none")
	b.fits("chain")
}
