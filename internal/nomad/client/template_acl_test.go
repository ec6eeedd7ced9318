//go:build linux

package client_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	consul "github.com/hashicorp/consul/api"
	"github.com/hashicorp/nomad/api"

	"muster/internal/agent/agenttest"
)

const backends = `{{ range service "web" }}{{ .Node }} {{ end }}{{ range ls "lb" }}{{ .Key }} {{ end }}.`

// A catalog is a Consul API that holds what backends reads.
type catalog struct{ agenttest.API }

func (c catalog) add(node string) {
	c.Do(agenttest.Root, "PUT", "/v1/catalog/register", consul.CatalogRegistration{Node: node, Address: "10.0.0.1", Service: &consul.AgentService{Service: "web"}}).Want(http.StatusOK)
}

func (c catalog) remove(node string) {
	c.Do(agenttest.Root, "PUT", "/v1/catalog/deregister", consul.CatalogDeregistration{Node: node}).Want(http.StatusOK)
}

func (c catalog) key(method, name string) {
	c.Do(agenttest.Root, method, "/v1/kv/"+name, "v").Want(http.StatusOK)
}

func (c catalog) setRules(t *testing.T, name, rules string) {
	acls := c.Client(agenttest.Root).ACL()
	policy, _, err := acls.PolicyReadByName(name, nil)
	must(t, err)
	policy.Rules = rules
	_, _, err = acls.PolicyUpdate(policy, nil)
	must(t, err)
}

func TestASubmitterWithoutRightsDoesNotEmptyATemplate(t *testing.T) {
	t.Parallel()
	s, discovery := startBoth(t)
	c := catalog{discovery}
	c.add("a")
	c.key("PUT", "lb/x")
	submit := func(token string) {
		s.nomad = s.server.Nomad(token)
		s.submit("lb", service, sh("t", note("$(cat local/out)")+idle, "consul {}", template("local/out", backends)))
	}
	submit(agenttest.Root)
	a := s.reaches("lb", "running")
	s.holds(a, notes, "a x .\n")

	submit(c.Token("ci", `namespace "default" { policy = "write" }`))
	c.add("b")
	wantIn(t, eventLog(s.awaitEvent("lb", "t", `Refused: service "web"`), "t"), "local/out is kept", `to allow: service "web"`, `policy "ci"`, `to allow: node_prefix ""`)
	must(t, s.server.Nomad(agenttest.Root).Allocations().Restart(a, "t", nil))
	s.holds(a, notes, "a x .\na x .\n")

	submit(agenttest.Root)
	s.holds(a, notes, "a x .\na x .\na b x .\n")
}

func TestANarrowTokensListIsEmptyOnlyWhenItsEntriesHaveGone(t *testing.T) {
	t.Parallel()
	const others = `service "web" { policy = "read" } node "idle" { policy = "read" } key "lb/absent" { policy = "read" } `
	const node, keys = `node "a" { policy = "read" } `, `key_prefix "lb/" { policy = "read" } `
	for _, anonymous := range []bool{false, true} {
		t.Run(fmt.Sprint("anonymous=", anonymous), func(t *testing.T) {
			t.Parallel()
			c := catalog{agenttest.Start(t, agenttest.Deny).API}
			token := c.Token("narrow", others+node+keys)
			if anonymous {
				token = ""
				c.Do(agenttest.Root, "PUT", "/v1/acl/token/00000000-0000-0000-0000-000000000002", consul.ACLToken{Policies: []*consul.ACLLink{{Name: "narrow"}}}).Want(http.StatusOK)
			}
			c.add("a")
			c.add("hidden")
			c.key("PUT", "lb/x")
			s, dirs := newSite(t)
			server := agenttest.StartNomad(t)
			client := agenttest.NewNomadProcess(t, agenttest.NomadClient, dirs, agenttest.ServedBy(server.API),
				fmt.Sprintf("consul { address = %q, token = %q }\nclient { template { use_client_consul_token = true } }", c.URL(), token))
			client.Start()
			s.nomad = server.Nomad("")
			s.submit("lb", service, sh("t", idle, template("local/out", backends, `change_mode = "noop"`)))
			a := s.reaches("lb", "running")
			s.holds(a, "t/local/out", "a x .")

			c.setRules(t, "narrow", others+node)
			c.key("PUT", "lb/y")
			wantIn(t, eventLog(s.awaitEvent("lb", "t", `Refused: ls "lb"`), "t"), `to allow: key_prefix "lb/"`)
			client.Kill()
			c.setRules(t, "narrow", others+keys)
			client.Start()
			s.awaitEvent("lb", "t", `Refused: service "web"`)
			wantEqual(t, "the file", s.read(a, "t/local/out"), "a x .")

			c.setRules(t, "narrow", others+node+keys)
			s.holds(a, "t/local/out", "a x y .")
			c.remove("a")
			c.key("DELETE", "lb/?recurse")
			s.holds(a, "t/local/out", ".")
		})
	}
}

func TestAListOfVariablesThatACLsEmptyKeepsItsFile(t *testing.T) {
	t.Parallel()
	s := start(t, agenttest.NomadACL)
	grant := func(path string) {
		rules := fmt.Sprintf(`namespace "default" { variables { path %q { capabilities = ["read"] } } }`, path)
		s.put("/v1/acl/policy/p", api.ACLPolicy{Name: "p", Rules: rules, JobACL: &api.JobACL{Namespace: "default", JobID: "j"}}).Want(http.StatusOK)
	}
	grant("team/*")
	s.setVariable("team/a", "")
	s.submit("j", service, once, sh("t", idle, template("local/out", `{{ (index (nomadVarList "team") 0).Path }}`)))
	a := s.reaches("j", "running")
	grant("team/other")
	s.setVariable("team/0", "")
	told := eventLog(s.awaitEvent("j", "t", `Refused: nomadVarList "team"`), "t")
	wantIn(t, told, "to allow: ")
	wantEqual(t, "the template failed", strings.Contains(told, "Template failed"), false)
	wantEqual(t, "the file", s.read(a, "t/local/out"), "team/a")
	grant("team/*")
	s.holds(a, "t/local/out", "team/0")

	s.stop("j")
	s.ends("j", "complete")
	s.submit("j", service, sh("t", idle, template("local/out", `{{ len (nomadVarList "team") }}`)))
	a = s.await("j", "replaced", func(next *api.Allocation) bool { return next.ID != a.ID })
	s.holds(a, "t/local/out", "2")
	for _, path := range []string{"team/0", "team/a"} {
		s.server.Do(agenttest.Root, "DELETE", "/v1/var/"+path, nil)
	}
	s.holds(a, "t/local/out", "0")
}
