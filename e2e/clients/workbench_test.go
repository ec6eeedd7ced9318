//go:build clients

package clients_test

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"
	"testing"

	"muster/internal/agent/agenttest"
	"muster/internal/cli/command"
	"muster/internal/cli/workbench"
)

// A probe is a question for the workbench, and a request that a real server refuses just when the answer is no.
type probe struct{ question, method, path, body string }

// A reference is a real Consul or Nomad, with tokens whose rules were drawn at random.
type reference struct {
	agenttest.API
	*rand.Rand
	flag   string // that names its address
	tokens []struct{ AccessorID, SecretID string }
	made   int
}

func pick(r *rand.Rand, words ...string) string { return words[r.IntN(len(words))] }

func (r *reference) acl(args ...string) (out string, code int) {
	var printed strings.Builder
	commands := command.Command{Name: "acl", Sub: workbench.Commands(command.Either)}
	code = commands.Run(slices.Insert(args, 1, r.flag, r.URL(), "-token", root), command.Terminal{Stdout: &printed, Stderr: &printed})
	return printed.String(), code
}

func (r *reference) name() string {
	r.made++
	return fmt.Sprint("made-", r.made)
}

func (r *reference) addToken(body any) {
	r.tokens = slices.Grow(r.tokens, 1)[:len(r.tokens)+1]
	r.Do(root, "PUT", "/v1/acl/token", body).Into(&r.tokens[len(r.tokens)-1])
}

// compare holds test, who-can and explain against what the server does.
func (r *reference) compare(t *testing.T, probes []probe) {
	var suite string
	can, answers := map[string][]string{}, map[bool]int{}
	for _, token := range r.tokens {
		lists := map[bool][]string{true: {}, false: {}}
		for _, p := range probes {
			reply := r.Do(token.SecretID, p.method, p.path, p.body)
			allowed := reply.Status != http.StatusForbidden && !strings.Contains(reply.Body, "Permission denied")
			if lists[allowed], answers[allowed] = append(lists[allowed], p.question), answers[allowed]+1; allowed {
				can[p.question] = append(can[p.question], token.AccessorID)
			}
		}
		allow, _ := json.Marshal(lists[true])
		deny, _ := json.Marshal(lists[false])
		suite += fmt.Sprintf("test %q {\naccessor = %[1]q\nallow = %s\ndeny = %s\n}\n", token.AccessorID, allow, deny)
	}
	if out, code := r.acl("test", write(t, "suite.hcl", suite)); code != 0 || min(answers[true], answers[false]) < len(r.tokens)*len(probes)/10 {
		t.Fatalf("%v\n%s", answers, out)
	}
	for range 5 {
		question := probes[r.IntN(len(probes))].question
		out, _ := r.acl(append([]string{"who-can"}, strings.Fields(question)...)...)
		for _, token := range r.tokens {
			want := slices.Contains(can[question], token.AccessorID)
			if why, code := r.acl("explain", "-accessor", token.AccessorID, question); strings.Contains(out, token.AccessorID) != want || (code == 0) != want {
				t.Errorf("%s for %s: want %v, but who-can says\n%s\nand explain\n%s", question, token.AccessorID, want, out, why)
			}
		}
	}
}

func (r *reference) consulRules(suffixes ...string) (rules string) {
	for range 2 + r.IntN(10) {
		kind, level := pick(r.Rand, "key", "key", "service", "service", "node", "event", "operator", "acl"), pick(r.Rand, "read", "write", "write", "deny")
		if kind == "operator" || kind == "acl" {
			if !strings.Contains(rules, kind) {
				rules += fmt.Sprintf("%s = %q\n", kind, level)
			}
			continue
		}
		intentions := ""
		if kind == "service" && r.IntN(3) == 0 {
			intentions = fmt.Sprintf(", intentions = %q", pick(r.Rand, "read", "write", "deny"))
		}
		rules += fmt.Sprintf("%s%s %q { policy = %q%s }\n", kind, pick(r.Rand, suffixes...), pick(r.Rand, "", "a", "ab", "abc", "b"), level, intentions)
	}
	return rules
}

func TestTheWorkbenchPredictsARealConsul(t *testing.T) {
	probes := []probe{
		{"operator:read", "GET", "/v1/operator/raft/configuration", ""}, {"operator:write", "DELETE", "/v1/operator/raft/peer?id=absent", ""},
		{"acl:read", "GET", "/v1/acl/policies", ""}, {"acl:write", "PUT", "/v1/acl/policy", "{}"},
	}
	for _, name := range []string{"a", "ab", "abc", "abcd", "b", "c", "a-sidecar-proxy"} {
		probes = append(probes, []probe{
			{"key:read " + name, "GET", "/v1/kv/" + name, ""},
			{"key:write " + name, "PUT", "/v1/kv/" + name, ""},
			{"DELETE /v1/kv/" + name + "?recurse", "DELETE", "/v1/kv/" + name + "?recurse", ""},
			{"service:read " + name, "GET", "/v1/connect/intentions/check?source=x&destination=" + name, ""},
			{"service:write " + name, "PUT", "/v1/agent/service/register", `{"Name": "` + name + `"}`},
			{"intention:read " + name, "GET", "/v1/connect/intentions/match?by=destination&name=" + name, ""},
			{"intention:write " + name, "POST", "/v1/connect/intentions", `{"SourceName": "x", "Action": "allow", "DestinationName": "` + name + `"}`},
			{"node:write " + name, "PUT", "/v1/catalog/deregister", `{"Node": "` + name + `"}`},
			{"event:write " + name, "PUT", "/v1/event/fire/" + name, ""},
		}...)
	}
	for seed, policy := range []string{"deny", "allow"} {
		t.Run(policy, func(t *testing.T) {
			ports := agenttest.ReservePorts(t)
			background(t, "consul", "agent", "-dev", "-log-level=err", "-hcl", fmt.Sprintf(`disable_update_check = true
				limits { http_max_conns_per_client = 5000 }
				ports { http = %d, serf_lan = %d, server = %d, dns = -1, grpc = -1, serf_wan = -1 }
				acl { enabled = true, default_policy = %q, tokens { master = %q, agent = %[5]q } }`, ports.HTTP, ports.Gossip, ports.Cluster, policy, root))
			r := &reference{API: agenttest.API{T: t, Ports: ports}, Rand: rand.New(rand.NewPCG(uint64(seed), 6)), flag: "-http-addr"}
			agenttest.Eventually(t, "Consul's ACLs", func() bool { return strings.Contains(get(r.URL()+"/v1/acl/policies?token="+root), "global-management") })
			// Consul 1.7 changes a cached policy when it merges it with another, so no two tokens share one.
			policies := func() (links []map[string]string) {
				for range 1 + r.IntN(2) {
					links = append(links, map[string]string{"Name": r.name()})
					r.Do(root, "PUT", "/v1/acl/policy", map[string]any{
						"Name": links[len(links)-1]["Name"], "Rules": "# " + r.name() + "\n" + r.consulRules("", "_prefix"),
						"Datacenters": [][]string{nil, nil, {"dc1"}, {"dc2"}}[r.IntN(4)],
					}).Want(http.StatusOK)
				}
				return links
			}
			for i := range 30 {
				token := map[string]any{"Policies": policies()}
				if role := map[string]any{"Name": r.name()}; i%3 == 0 {
					role["Policies"] = policies()
					r.Do(root, "PUT", "/v1/acl/role", role).Want(http.StatusOK)
					token["Roles"] = []any{map[string]any{"Name": role["Name"]}}
				}
				r.addToken(token)
			}
			r.addToken(`{"ServiceIdentities": [{"ServiceName": "a"}, {"ServiceName": "b", "Datacenters": ["dc2"]}]}`)
			for range 8 {
				var legacy struct{ ID string }
				r.Do(root, "PUT", "/v1/acl/create", map[string]string{"Type": "client", "Rules": r.consulRules("")}).Into(&legacy)
				r.addToken("{}")
				last := &r.tokens[len(r.tokens)-1]
				agenttest.Eventually(t, "the legacy token's accessor", func() bool {
					r.Do(legacy.ID, "GET", "/v1/acl/token/self", nil).Into(last)
					return last.AccessorID != ""
				})
			}
			r.compare(t, probes)
			r.Do(root, "PUT", "/v1/acl/policy", map[string]string{"Name": "slip", "Rules": `service "" { policy = "read" }`}).Want(http.StatusOK)
			r.lintAndDiff(t, `service_prefix "" { policy = "read" }`, map[string]string{"deny": "+ gains service:read", "allow": "- loses service:write"}[policy])
		})
	}
}

func (r *reference) lintAndDiff(t *testing.T, mended, change string) {
	if out, code := r.acl("lint"); code != 2 || !strings.Contains(out, "slip:1: exact-name") {
		t.Errorf("lint: %d\n%s", code, out)
	}
	if out, code := r.acl("diff", "-policy", "slip", write(t, "mended.hcl", mended)); code != 2 || !strings.Contains(out, change) {
		t.Errorf("diff: %d\n%s", code, out)
	}
	if out, code := r.acl("learn"); code != 1 || !strings.Contains(out, "keeps no record") {
		t.Errorf("learn: %d\n%s", code, out)
	}
}

func (r *reference) nomadRules() (rules string) {
	some := func(words ...string) []byte {
		list, _ := json.Marshal(slices.Compact([]string{pick(r.Rand, words...), pick(r.Rand, words...)}))
		return list
	}
	names, paths := []string{"*", "a*", "*b", "ab*", "a*c", "a", "abc", "b"}, []string{"*", "x*", "*y", "x/y*", "x/y/z*", "x/y"}
	for _, i := range r.Perm(len(names))[:1+r.IntN(3)] {
		body := pick(r.Rand, `policy = "read"`, `policy = "write"`, `policy = "scale"`, `policy = "deny"`,
			"capabilities = "+string(some("list-jobs", "read-job", "submit-job", "dispatch-job", "deny")))
		if r.IntN(3) > 0 {
			body += "\nvariables {\n"
			for _, j := range r.Perm(len(paths))[:1+r.IntN(2)] {
				body += fmt.Sprintf("path %q { capabilities = %s }\n", paths[j], some("read", "write", "destroy", "read", "write", "deny"))
			}
			body += "}"
		}
		rules += fmt.Sprintf("namespace %q {\n%s\n}\n", names[i], body)
	}
	for _, kind := range []string{"node", "agent", "operator", `node_pool "a*"`, `node_pool "ab"`} {
		if r.IntN(2) == 0 {
			rules += fmt.Sprintf("%s { policy = %q }\n", kind, pick(r.Rand, "read", "write", "deny"))
		}
	}
	return rules
}

func TestTheWorkbenchPredictsARealNomad(t *testing.T) {
	ports := agenttest.ReservePorts(t)
	// A server alone fingerprints nothing. Its Consul is a port of this test's, where nobody listens.
	background(t, "nomad", "agent", "-config", write(t, "nomad.hcl", fmt.Sprintf(`
		data_dir = %q
		log_level = "error"
		bind_addr = "127.0.0.1"
		disable_update_check = true
		advertise { http = "127.0.0.1", rpc = "127.0.0.1", serf = "127.0.0.1" }
		ports { http = %d, rpc = %d, serf = %d }
		consul { address = %q, auto_advertise = false, server_auto_join = false, client_auto_join = false }
		limits { http_max_conns_per_client = 5000 }
		server { enabled = true, bootstrap_expect = 1 }
		acl { enabled = true }`, t.TempDir(), ports.HTTP, ports.Cluster, ports.Gossip, agenttest.Loopback(ports.Spare))))
	r := &reference{API: agenttest.API{T: t, Ports: ports}, Rand: rand.New(rand.NewPCG(4, 6)), flag: "-address"}
	agenttest.Eventually(t, "Nomad's keyring", func() bool { return strings.Contains(get(r.URL()+"/.well-known/jwks.json"), "kid") })
	r.BootstrapNomad()
	probes := []probe{
		{"nomad.node:read", "GET", "/v1/nodes", ""}, {"nomad.node:write", "PUT", "/v1/node/" + root + "/evaluate", ""},
		{"nomad.agent:read", "GET", "/v1/agent/self", ""}, {"nomad.operator:read", "GET", "/v1/operator/scheduler/configuration", ""},
		{"GET /v1/acl/tokens", "GET", "/v1/acl/tokens", ""},
	}
	for _, name := range []string{"a", "ab", "abc", "b", "c"} {
		r.Do(root, "PUT", "/v1/namespace/"+name, map[string]string{"Name": name}).Want(http.StatusOK)
		in := "?namespace=" + name
		probes = append(probes, []probe{
			{"nomad.namespace:list-jobs " + name, "GET", "/v1/jobs" + in, ""},
			{"GET /v1/job/x" + in, "GET", "/v1/job/x" + in, ""},
			{"nomad.namespace:submit-job " + name, "PUT", "/v1/job/x/evaluate" + in, `{"JobID": "x"}`},
			{"nomad.namespace:dispatch-job " + name, "PUT", "/v1/job/x/dispatch" + in, `{"JobID": "x"}`},
			{"GET /v1/job/x/scale" + in, "GET", "/v1/job/x/scale" + in, ""},
			{"nomad.node_pool:read " + name, "GET", "/v1/node/pool/" + name, ""},
		}...)
		for _, path := range []string{"x/y", "x/y/z", "w"} {
			probes = append(probes, []probe{
				{"nomad.variables:read " + name + " " + path, "GET", "/v1/var/" + path + in, ""},
				{"nomad.variables:write " + name + " " + path, "PUT", "/v1/var/" + path + in, `{"Items": {"a": "b"}}`},
				{"nomad.variables:destroy " + name + " " + path, "DELETE", "/v1/var/" + path + in, ""},
			}...)
		}
	}
	policy := func() string {
		name := r.name()
		r.Do(root, "PUT", "/v1/acl/policy/"+name, map[string]string{"Name": name, "Rules": r.nomadRules()}).Want(http.StatusOK)
		return name
	}
	for i := range 40 {
		token := map[string]any{"Type": "client", "Policies": []string{policy(), "absent"}}
		if role := r.name(); i%2 == 0 {
			r.Do(root, "PUT", "/v1/acl/role", map[string]any{"Name": role, "Policies": []any{map[string]string{"Name": policy()}}}).Want(http.StatusOK)
			token["Roles"] = []any{map[string]string{"Name": role}}
		}
		r.addToken(token)
	}
	r.addToken(`{"Type": "management"}`)
	r.compare(t, probes)
	r.Do(root, "PUT", "/v1/acl/policy/slip", map[string]string{"Name": "slip", "Rules": `namespace "prod-" { policy = "read" }`}).Want(http.StatusOK)
	r.lintAndDiff(t, `namespace "prod-*" { policy = "read" }`, "+ gains nomad.namespace:")
}
