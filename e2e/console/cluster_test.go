//go:build browser

package console_test

import (
	"flag"
	"fmt"
	"net/http"
	"net/url"
	"testing"

	consul "github.com/hashicorp/consul/api"

	"muster/internal/agent/agenttest"
)

const root = agenttest.Root

func TestMain(m *testing.M) {
	_ = flag.Set("test.parallel", "4") // these tests mostly wait for a page; the command line can still change it
	agenttest.Main(m)
}

func register(a agenttest.API, node, service, status, output string) {
	put(a, "/v1/catalog/register", consul.CatalogRegistration{
		Node: node, Address: "192.0.2.1", Service: &consul.AgentService{Service: service, Port: 80, Tags: []string{output}},
		Check: &consul.AgentCheck{CheckID: service, ServiceID: service, Name: "probe", Status: status, Output: output},
	})
}

func TestNamesAndValuesStayText(t *testing.T) {
	t.Parallel()
	const markup = `<img src=x onerror=alert(1)>"'#?%41`
	a := start(t, agenttest.Deny)
	loseLeader(a.API)
	register(a.API, markup, markup, "critical", markup)
	name := url.PathEscape(markup)
	put(a.API, "/v1/kv/"+name, markup)
	put(a.API, "/v1/acl/policy", consul.ACLPolicy{Name: "odd", Description: markup, Rules: "# " + markup})
	put(a.API, "/v1/acl/token", consul.ACLToken{Description: markup})
	a.Do("", "PUT", "/v1/kv/"+name, "").Want(http.StatusForbidden)
	b := browse(t, a.API)
	b.signIn(root)
	for address, selector := range map[string]string{
		"": panel("Failing checks"), "services": "td a", "services/" + name: "td pre", "nodes/" + name: "td a", "keys": "td a",
		"key/" + name: "textarea", "policies": "td", "policies/consul/odd": "textarea", "tokens": "td a",
	} {
		b.open(address)
		b.sees(selector, markup)
		if n := eval[int](b, `return document.querySelectorAll('main img').length`); n != 0 {
			t.Errorf("#/%s has %d images", address, n)
		}
	}
	b.open("denials")
	b.sees(panel("Across the cluster, live"), "onerror=alert(1)>")
	b.open("services/%E0")
	b.sees("h1", "No such page")
}

func TestTenThousandInstancesDrawOneSheetAndWorkByKeyboard(t *testing.T) {
	t.Parallel()
	a := start(t)
	for node := range 100 {
		name := fmt.Sprintf("node-%02d", node)
		ops := consul.TxnOps{{Node: &consul.NodeTxnOp{Verb: consul.NodeSet, Node: consul.Node{Node: name, Address: "192.0.2.1"}}}}
		for i := range 100 {
			instance := consul.AgentService{ID: fmt.Sprintf("web-%02d%02d", node, i), Service: "web"}
			ops = append(ops, &consul.TxnOp{Service: &consul.ServiceTxnOp{Verb: consul.ServiceSet, Node: name, Service: instance}})
		}
		put(a.API, "/v1/txn", ops)
	}
	b := browse(t, a.API)
	b.open("services")
	b.sees(panel("In the catalog"), "10,000 passing")
	b.press("/web")
	b.sees(panel("In the catalog"), "!consul")
	b.press(tab + enter)
	b.sees(panel("Instances"), "1–25 of 10,000 instances")
	if n := eval[int](b, `return document.querySelectorAll('*').length`); n > 1000 {
		t.Errorf("the page has %d elements", n)
	}
	b.press(tab + "web-4217")
	b.sees(panel("Instances"), "node-42", "!node-00")
	b.must("POST", "/refresh", object{}, nil) // the address holds the filter
	b.sees(panel("Instances"), "node-42", "!node-00")
}

func TestThemesAndANarrowWindow(t *testing.T) {
	t.Parallel()
	a := start(t, agenttest.Deny)
	register(a.API, "a-node-with-a-rather-long-name.eu-west-1.example.com", "billing", "critical", "connection refused")
	b := browse(t, a.API)
	b.signIn(root)
	backgrounds := map[string]bool{}
	for _, theme := range []string{"light", "dark"} {
		b.act("//option[@value='"+theme+"']", "click", object{})
		b.sees("html[data-theme="+theme+"] h1", "Overview")
		backgrounds[eval[string](b, `return getComputedStyle(document.body).backgroundColor`)] = true
	}
	if len(backgrounds) != 2 {
		t.Errorf("the backgrounds are %v", backgrounds)
	}
	b.resize(360)
	for address, title := range map[string]string{"": "Overview", "services/billing": "billing", "nodes": "Nodes", "ask": "Who can?", "policies/consul/global-management": "global-management"} {
		b.open(address)
		b.sees("h1", title)
		b.sees("main", "!Loading")
		if width := eval[int](b, `return document.documentElement.scrollWidth`); width > 360 {
			t.Errorf("#/%s is %d pixels wide", address, width)
		}
	}
}
