// Package doctor_test gives real agents each fault, and then its remedy.
package doctor_test

import (
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/consul/api"

	"muster/internal/agent/agenttest"
	"muster/internal/auth/doctor"
	"muster/internal/lib/tlsconf"
	"muster/internal/lib/tlsconf/tlstest"
)

const (
	root = agenttest.Root
	deny = `acl { enabled = true, default_policy = "deny" }`
)

func join(t *testing.T, server *agenttest.Agent, name string, hcl ...string) *agenttest.Agent {
	args := []string{"-node", name, "-data-dir", t.TempDir(), "-retry-join", agenttest.Loopback(server.Ports.Gossip)}
	for _, fragment := range hcl {
		args = append(args, "-hcl", fragment)
	}
	return agenttest.Run(t, args...)
}

// await returns the first result that fits.
func await(a agenttest.API, what string, fits func(doctor.Result) bool) (result doctor.Result) {
	a.T.Helper()
	var last string
	defer func() {
		if a.T.Failed() {
			a.T.Log("the last result:", last)
		}
	}()
	agenttest.Eventually(a.T, what, func() bool {
		last, result = a.Do(root, "GET", doctor.Path, nil).Body, doctor.Result{}
		return json.Unmarshal([]byte(last), &result) == nil && fits(result)
	})
	return result
}

func matching(list []doctor.Finding, check doctor.Check, agents string, fragments ...string) int {
	return slices.IndexFunc(list, func(f doctor.Finding) bool {
		return f.Check == check && strings.Join(f.Agents, " ") == agents &&
			!slices.ContainsFunc(fragments, func(fragment string) bool { return !strings.Contains(f.Problem+"\n"+f.Remedy, fragment) })
	})
}

// finds waits for a finding on exactly those agents that holds every fragment.
func finds(a agenttest.API, check doctor.Check, agents string, fragments ...string) doctor.Finding {
	a.T.Helper()
	result := await(a, fmt.Sprint(check, " on ", agents, fragments), func(r doctor.Result) bool { return matching(r.Findings, check, agents, fragments...) >= 0 })
	return result.Findings[matching(result.Findings, check, agents, fragments...)]
}

// passes waits until everything has been checked, and those checks find nothing.
func passes(a agenttest.API, checks ...doctor.Check) doctor.Result {
	a.T.Helper()
	return await(a, fmt.Sprint(checks, " to pass"), func(r doctor.Result) bool {
		return len(r.Unchecked) == 0 && !slices.ContainsFunc(r.Findings, func(f doctor.Finding) bool { return slices.Contains(checks, f.Check) })
	})
}

func fill(a *agenttest.Agent, slot, secret string) {
	a.Do(root, "PUT", "/v1/agent/token/"+slot, api.AgentToken{Token: secret}).Want(200)
}

func TestADevAgentIsClean(t *testing.T) {
	t.Parallel()
	consul, nomad := agenttest.StartBoth(t, "", "")
	for _, side := range []agenttest.API{consul.API, nomad} {
		if result := passes(side, doctor.Checks...); len(result.Examined) != 1 || len(result.Notes) != 1 {
			t.Errorf("want one agent, and a note that ACLs are off: %+v", result)
		}
	}
	consul.Do("", "GET", doctor.Path+"?dc=other", nil).Want(400, "No path to datacenter")
	nomad.Do("", "GET", doctor.Path+"?region=other", nil).Want(400, "No path to region")
}

func TestItNeedsBothPermissions(t *testing.T) {
	t.Parallel()
	server := agenttest.Start(t, agenttest.Deny)
	client := join(t, server, "beta", deny)
	finds(server.API, doctor.DNSToken, "alpha beta")
	for _, path := range []string{doctor.Path, doctor.Path + "/reports", doctor.Path + "/reports?local"} {
		name := fmt.Sprint("p", len(path))
		client.Do("", "GET", path, nil).Want(403)
		client.Do(server.Token(name+"a", `acl = "read"`), "GET", path, nil).Want(403, "operator:read")
		client.Do(server.Token(name+"o", `operator = "read"`), "GET", path, nil).Want(403, "acl:read")
		client.Do(server.Token(name, `acl = "read", operator = "read"`), "GET", path, nil).Want(200, "beta")
	}
}

func TestDNSAndDeadTokens(t *testing.T) {
	t.Parallel()
	server := agenttest.Start(t, agenttest.Deny, `ports { dns = -1 }`)
	beta, gamma := join(t, server, "beta", deny), join(t, server, "gamma", deny)
	finds(server.API, doctor.DNSToken, "beta gamma", "the anonymous token, which may read no service and no node", "builtin/dns")

	fill(beta, "default", server.Token("half", `service_prefix "" { policy = "read" }`))
	finds(gamma.API, doctor.DNSToken, "beta", "default slot", "may read no node.")

	var token api.ACLToken
	server.Do(root, "PUT", "/v1/acl/token", `{"TemplatedPolicies": [{"TemplateName": "builtin/dns"}]}`).Into(&token)
	fill(beta, "dns", token.SecretID)
	fill(gamma, "dns", token.SecretID)
	passes(server.API, doctor.DNSToken, doctor.DeadToken, doctor.DefaultToken)

	server.Do(root, "DELETE", "/v1/acl/token/"+token.AccessorID, nil).Want(200)
	finds(server.API, doctor.DNSToken, "beta gamma", "dns slot, which does not work")
	finds(server.API, doctor.DeadToken, "beta gamma", "no token has that secret", "set-agent-token dns")
	if body := beta.Do(root, "GET", doctor.Path+"/reports", nil).Want(200).Body; strings.Contains(body, token.SecretID) {
		t.Errorf("a secret is in %s", body)
	}
	fill(beta, "dns", "")
	gamma.Do(root, "PUT", "/v1/agent/leave", nil).Want(200)
	if result := passes(server.API, doctor.DeadToken); !slices.Equal(result.Examined, []string{"alpha", "beta"}) {
		t.Errorf("examined %q after gamma left", result.Examined)
	}
}

func TestAStuckRegistration(t *testing.T) {
	t.Parallel()
	server := agenttest.Start(t, agenttest.Deny)
	client := join(t, server, "beta", deny, `service { name = "web", check { ttl = "1h" } }, check { name = "disk", ttl = "1h" }`)
	const webRule, nodeRule = `service "web" { policy = "write" }`, `node "beta" { policy = "write" }`
	found := finds(server.API, doctor.StuckRegistration, "beta", `service "web" to the catalog`, "anonymous token", webRule)
	server.Do(root, "GET", "/v1/muster/decision/"+found.Decision, nil).Want(200, "SYNC service web")
	finds(server.API, doctor.StuckRegistration, "beta", `check "disk"`, nodeRule)
	if body := server.Do(root, "GET", doctor.Path, nil).Body; strings.Contains(body, "service:web") {
		t.Errorf("a refused service's check is listed too: %s", body)
	}

	fill(client, "config_file_service_registration", server.Token("no-web", `service "web" { policy = "deny" }`))
	finds(server.API, doctor.StuckRegistration, "beta", "its token lacks", `policy "no-web" line 1`)
	fill(client, "config_file_service_registration", server.Token("both", webRule+"\n"+nodeRule))
	passes(server.API, doctor.StuckRegistration)
}

func TestADefaultTokenThatWrites(t *testing.T) {
	t.Parallel()
	server := agenttest.Start(t, agenttest.Deny)
	client := join(t, server, "beta", deny, `acl { tokens { default = "`+root+`" } }`)
	finds(server.API, doctor.DefaultToken, "beta", "may do anything", "acl.tokens.default")
	fill(client, "default", server.Token("app", `key_prefix "app/" { policy = "write" }`))
	finds(server.API, doctor.DefaultToken, "beta", `has key:write by policy "app" line 1, key_prefix "app/"`, "set-agent-token default")
	fill(client, "default", server.Token("reader", `key_prefix "" { policy = "read" }`))
	passes(server.API, doctor.DefaultToken)

	server.Do(root, "PUT", "/v1/acl/token/00000000-0000-0000-0000-000000000002", `{"Policies": [{"Name": "app"}]}`).Want(200)
	finds(client.API, doctor.DefaultToken, "alpha", "the anonymous token, which has key:write")

	open := agenttest.Start(t, strings.Replace(agenttest.Deny, "deny", "allow", 1))
	finds(open.API, doctor.DefaultToken, "alpha", "service:write", `default_policy = "deny"`)
}

func TestTheSchedulersAgents(t *testing.T) {
	t.Parallel()
	server := agenttest.StartNomad(t, agenttest.NomadACL, `name = "s"`)
	server.BootstrapNomad()
	client := agenttest.RunNomad(t, agenttest.NomadACL, agenttest.NomadClient, agenttest.ServedBy(server.API), `name = "c"`)
	finds(server.API, doctor.NoTLS, "s.global", "tls.rpc")
	finds(client.API, doctor.NoTLS, "s.global", "server.encrypt")
	client.Do(server.NomadToken("operator", `operator { policy = "write" }`), "GET", doctor.Path, nil).Want(403, "management token")

	for rules, want := range map[string]string{
		`namespace "prod-*" { capabilities = ["submit-job"] }`:                        `nomad.namespace:submit-job, by policy "anonymous" line 1, namespace "prod-*"`,
		`namespace "a" { capabilities = ["register-job"] }`:                           "nomad.namespace:register-job",
		`namespace "b-*" { variables { path "app/*" { capabilities = ["write"] } } }`: "nomad.variables:write",
		`node { policy = "write" }`:                                                   "nomad.node:write",
	} {
		server.NomadToken("anonymous", rules)
		finds(client.API, doctor.DefaultToken, "s.global", want)
	}
	server.NomadToken("anonymous", `namespace "*" { policy = "read" }`)
	passes(client.API, doctor.DefaultToken)
}

func secured(files tlsconf.Files) string {
	return fmt.Sprintf(`ca_file = %q, cert_file = %q, key_file = %q, verify_incoming = true, verify_server_hostname = true`, files.CAFile, files.CertFile, files.KeyFile)
}

const encrypt = `encrypt = "AAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA="`

func TestTLS(t *testing.T) {
	t.Parallel()
	plain := agenttest.Start(t, agenttest.Deny)
	finds(plain.API, doctor.NoTLS, "alpha", "cluster port", "verify_incoming")
	finds(plain.API, doctor.NoTLS, "alpha", "gossip", "keygen")

	ca := tlstest.NewCA(t)
	server := agenttest.Start(t, agenttest.Deny, encrypt, secured(ca.Issue(tlstest.ServerName)), `auto_encrypt { allow_tls = true }`)
	join(t, server, "beta", deny, encrypt, fmt.Sprintf(`ca_file = %q, auto_encrypt { tls = true }, acl { tokens { agent = %q } }`, ca.File, root))
	finds(server.API, doctor.DNSToken, "alpha beta")
	passes(server.API, doctor.NoTLS, doctor.Certificate) // though beta's certificate has only three days
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func TestCertificates(t *testing.T) {
	t.Parallel()
	write := func(file string, parts ...[]byte) {
		if err := os.WriteFile(file, slices.Concat(parts...), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	ca, soon := tlstest.NewCA(t), time.Now().AddDate(0, 0, 29)
	server := agenttest.Start(t, secured(ca.Issue(tlstest.ServerName)), `connect { ca_config { root_cert_ttl = "600h" } }`)

	files := ca.Issue("client.dc1.consul")
	files.CAFile = agenttest.File(t, "")
	reissue := func(until time.Time) {
		issued := must(tlsconf.Issue(must(tlsconf.ReadPair(ca.File, ca.KeyFile)), tlsconf.Request{Names: []string{"client.dc1.consul"}, Until: until}))
		write(files.CertFile, issued.Cert)
		write(files.KeyFile, issued.Key)
	}
	reissue(soon)
	write(files.CAFile, must(os.ReadFile(ca.File)), must(tlsconf.NewCA(soon, nil)).Cert)
	client := join(t, server, "beta", secured(files))
	finds(server.API, doctor.Certificate, "beta", `The certificate "client.dc1.consul"`, files.CertFile, soon.UTC().Format(time.DateOnly))
	finds(server.API, doctor.Certificate, "beta", "The CA", files.CAFile)
	finds(client.API, doctor.Certificate, "alpha", "mesh CA")

	reissue(time.Now().AddDate(0, 0, 31))
	write(files.CAFile, must(os.ReadFile(ca.File)))
	client.Do("", "PUT", "/v1/agent/reload", nil).Want(200)
	server.Do("", "PUT", "/v1/connect/ca/configuration", `{"Provider": "consul", "Config": {"RootCertTTL": "8760h", "PrivateKeyType": "ec", "PrivateKeyBits": 384}}`).Want(200)
	passes(server.API, doctor.Checks...)
}
