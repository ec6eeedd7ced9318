package migrate

import (
	"crypto/ed25519"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"testing"

	"github.com/hashicorp/consul/api"

	"muster/internal/agent/agenttest"
	"muster/internal/api/wire"
	"muster/internal/cli/command"
)

const (
	root   = agenttest.Root
	noMesh = `connect { enabled = false }`
)

// expect runs a migration into target, and requires its exit code and some of its words.
func expect(t *testing.T, code int, from string, target *agenttest.Agent, options string, fragments ...string) {
	t.Helper()
	kind, address := "consul", "-http-addr"
	if options, ok := strings.CutPrefix(options, "nomad"); ok {
		kind, address = "nomad"+options, "-address"
	} else {
		kind += " " + options
	}
	var out strings.Builder
	args := append(strings.Fields(kind), "-from", from, "-from-token-file", agenttest.File(t, root), address, target.URL(), "-token", root)
	got := Command.Run(args, command.Terminal{Stdout: &out, Stderr: &out})
	if got != code || strings.Contains(out.String(), root) {
		t.Fatalf("exit code %d, want %d and no secret:\n%s", got, code, &out)
	}
	for _, fragment := range fragments {
		if !strings.Contains(out.String(), fragment) {
			t.Errorf("no %q in\n%s", fragment, &out)
		}
	}
}

func put(a *agenttest.Agent, path string, body any) {
	a.T.Helper()
	a.Do(root, "PUT", "/v1/"+path, body).Want(http.StatusOK)
}

// front stands before an agent, and answers the paths of canned itself.
func front(a *agenttest.Agent, canned map[string]string) http.Handler {
	address, _ := url.Parse(a.URL())
	proxy := httputil.NewSingleHostReverseProxy(address)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if body, ok := canned[r.URL.Path]; ok {
			_, _ = io.WriteString(w, body)
		} else {
			proxy.ServeHTTP(w, r)
		}
	})
}

func TestWhatDiffersIsKeptUnlessOverwrittenAndNothingIsDeleted(t *testing.T) {
	source := agenttest.Start(t, agenttest.Deny, noMesh)
	target := agenttest.Start(t, agenttest.Deny, noMesh, `limits { txn_max_req_len = 2000 }`)
	for i := range 40 {
		put(source, fmt.Sprint("kv/app/", i), strings.Repeat("v", 100*i))
	}
	reader := source.Token("reader", `key_prefix "app/" { policy = "read" }`)
	put(source, "acl/create", api.ACLEntry{ID: "legacy", Rules: `key "app/" { policy = "read" }`})
	put(source, "acl/create", api.ACLEntry{ID: "manager", Type: "management"})
	expect(t, 2, source.URL(), target, "-dry-run", "Nothing was written")
	target.Do(root, "GET", "/v1/kv/?keys", nil).Want(http.StatusOK, "[]")
	expect(t, 0, source.URL(), target, "", "Both sides are equal")
	for _, secret := range []string{reader, "legacy", "manager"} {
		target.Do(secret, "GET", "/v1/kv/app/39?raw", nil).Want(http.StatusOK, strings.Repeat("v", 3900))
	}

	put(source, "kv/app/1", "newer")
	put(source, "acl/update", api.ACLEntry{ID: "legacy", Rules: `key "other/" { policy = "read" }`})
	expect(t, 2, source.URL(), target, "", `differs: key "app/1"`, "in Rules; the target's is kept")
	expect(t, 2, source.URL(), target, "-overwrite -dry-run", "would replace")
	target.Do("legacy", "GET", "/v1/kv/app/1?raw", nil).Want(http.StatusOK, "vvv")
	expect(t, 0, source.URL(), target, "-overwrite")
	target.Do(root, "GET", "/v1/kv/app/1?raw", nil).Want(http.StatusOK, "newer")
	target.Do("legacy", "GET", "/v1/kv/app/1", nil).Want(http.StatusForbidden)

	source.Do(root, "DELETE", "/v1/kv/app/2", nil).Want(http.StatusOK)
	expect(t, 2, source.URL(), target, "-overwrite", `only in target: key "app/2"`)
	target.Do(root, "GET", "/v1/kv/app/2", nil).Want(http.StatusOK)
}

func TestNoLoginOrTokenLosesADeny(t *testing.T) {
	source, target := agenttest.Start(t, agenttest.Deny, noMesh), agenttest.Start(t, agenttest.Deny, noMesh, `datacenter = "dc2"`)
	key, _ := x509.MarshalPKIXPublicKey(ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize)).Public())
	put(source, "acl/policy", api.ACLPolicy{Name: "wide", Rules: `key_prefix "" { policy = "read" }`})
	put(source, "acl/policy", api.ACLPolicy{Name: "fence-a", Rules: `key "x" { policy = "deny" }`, Datacenters: []string{"dc1"}})
	put(source, "acl/token", `{"Description": "fenced", "Policies": [{"Name": "wide"}, {"Name": "fence-a"}]}`)
	for name, policies := range map[string][]string{"plain": {"wide"}, "fenced": {"wide", "fence-${value.team}"}} {
		put(source, "acl/auth-method", api.ACLAuthMethod{Name: name, Type: "jwt", Config: map[string]any{
			"JWTValidationPubKeys": []string{string(pem.EncodeToMemory(&pem.Block{Type: "PUBLIC KEY", Bytes: key}))},
			"JWTSupportedAlgs":     []string{"EdDSA"}, "ClaimMappings": map[string]string{"team": "team"}, "ClockSkewLeeway": "5s",
		}})
		for _, policy := range policies {
			put(source, "acl/binding-rule", api.ACLBindingRule{AuthMethod: name, BindType: "policy", BindName: policy, Selector: `value.team != "x"`})
		}
	}
	expect(t, 2, source.URL(), target, "", `fenced": it depends on policy "fence-a"`, `not carried: binding rule "fenced/`, "only one of the datacenters")
	rules, _, _ := target.Client(root).ACL().BindingRuleList("", nil)
	originals, _, _ := source.Client(root).ACL().BindingRuleList("plain", nil)
	if tokens := target.Do(root, "GET", "/v1/acl/tokens", nil).Body; len(rules) != 1 || rules[0].ID != originals[0].ID || strings.Contains(tokens, "fenced") {
		t.Errorf("the target has the rules %+v and the tokens %s", rules, tokens)
	}
	target.Do(root, "GET", "/v1/acl/auth-method/plain", nil).Want(http.StatusOK, "EdDSA", "5s")
	target.Do(root, "PUT", "/v1/muster/import/policy/"+rules[0].ID, `{"Name": "twin"}`).Want(http.StatusConflict)
	target.Do(root, "PUT", "/v1/muster/import/policy/00000000-0000-0000-0000-000000000001", `{"Name": "twin"}`).Want(http.StatusBadRequest)
}

func TestAnIntentionWithAnUnknownConditionArrivesAsADeny(t *testing.T) {
	source, target := agenttest.Start(t), agenttest.Start(t)
	server := httptest.NewTLSServer(front(source, map[string]string{"/v1/connect/intentions": `[
		{"SourceName": "web", "DestinationName": "db", "Permissions": [{"Action": "allow", "HTTP": {"PathPrefix": "/admin", "Moon": "full"}}]},
		{"SourceName": "api", "SourcePeer": "far", "DestinationName": "db", "Action": "allow"}]`}))
	defer server.Close()
	authority := agenttest.File(t, string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})))
	expect(t, 1, server.URL, target, "", "certificate")
	expect(t, 2, server.Listener.Addr().String(), target, "-from-ca-file "+authority, `intention's rules "web => db": unknown key "Moon"`, `intention "api => db in far"`)
	if all, _, _ := target.Client("").Connect().Intentions(nil); len(all) != 1 || all[0].Action != api.IntentionActionDeny {
		t.Errorf("the target has %v", all)
	}
}

func TestUnsafeMigrationsDoNotBegin(t *testing.T) {
	source := agenttest.Start(t, agenttest.Deny)
	expect(t, 1, source.URL(), agenttest.Start(t), "", "enable ACLs in the target")
	lax := agenttest.Start(t, strings.Replace(agenttest.Deny, `"deny"`, `"allow"`, 1))
	expect(t, 1, source.URL(), lax, "", "every token would gain rights")
	expect(t, 1, "", lax, "", "-from needs")
	expect(t, 1, source.URL(), lax, "-from-ca-file x", "no effect with http://")

	put(lax, "kv/a", "1")
	cut := httptest.NewServer(front(lax, map[string]string{"/v1/kv/": `["a"`}))
	defer cut.Close()
	expect(t, 1, cut.URL, source, "", "list the keys")

	from, err := (&sourceFlags{address: lax.URL()}).open(command.Terminal{}, wire.Consul)
	if err != nil {
		t.Fatal(err)
	} else if err := from.put("/v1/kv/b", 1); err == nil || !strings.Contains(err.Error(), "only reads") {
		t.Errorf("a write to the source: %v", err)
	}
	lax.Do(root, "GET", "/v1/kv/b", nil).Want(http.StatusNotFound)
}

func TestASchedulerWithoutACLsIsCopied(t *testing.T) {
	source, target := agenttest.StartNomad(t), agenttest.StartNomad(t)
	put(source, "namespace/prod", `{"Name": "prod"}`)
	put(source, "var/a/b?namespace=prod", `{"Items": {"k": "v"}}`)
	job := func(count int) {
		put(source, "jobs?namespace=prod", fmt.Sprintf(`{"Job": {"ID": "web", "TaskGroups": [{"Name": "g", "Count": %d,
			"Tasks": [{"Name": "t", "Driver": "raw_exec", "Config": {"command": "/bin/true"}}]}]}}`, count))
	}
	job(1)
	expect(t, 1, source.URL(), target, "nomad -namespace prod", "every namespace")
	expect(t, 0, source.URL(), target, "nomad", "jobs arrive stopped")
	target.Do("", "GET", "/v1/job/web?namespace=prod", nil).Want(http.StatusOK, `"Stop":true`)
	expect(t, 0, source.URL(), target, "nomad -start-jobs")
	job(2)
	expect(t, 2, source.URL(), target, "nomad", `differs: job "prod/web"`)
	expect(t, 0, source.URL(), target, "nomad -overwrite")
	target.Do("", "GET", "/v1/job/web?namespace=prod", nil).Want(http.StatusOK, `"Stop":false`, `"Count":2`)
}

func TestTheSchedulersSettingsAreCarriedAndAutopilotsNoted(t *testing.T) {
	const path = "operator/scheduler/configuration"
	source, target := agenttest.StartNomad(t), agenttest.StartNomad(t)
	put(source, path, `{"SchedulerAlgorithm": "spread", "MemoryOversubscriptionEnabled": true, "RejectJobRegistration": true}`)
	put(source, "operator/autopilot/configuration", `{"LastContactThreshold": "1s", "ServerStabilizationTime": "10s", "MaxTrailingLogs": 250, "MinQuorum": 3}`)
	expect(t, 0, source.URL(), target, "nomad", "RejectJobRegistration are not copied", "autopilot's settings are not copied", "MinQuorum")
	target.Do("", "GET", "/v1/"+path, nil).Want(http.StatusOK, `"spread"`, `"MemoryOversubscriptionEnabled":true`, `"RejectJobRegistration":false`)
	put(source, path, `{"SchedulerAlgorithm": "binpack", "MemoryOversubscriptionEnabled": true}`)
	expect(t, 2, source.URL(), target, "nomad", `differs: settings "scheduler": in SchedulerAlgorithm`)
}

func TestMustersOwnWorkloadLoginIsNeitherListedNorReplaced(t *testing.T) {
	source := agenttest.Start(t, agenttest.Deny, noMesh)
	target, _ := agenttest.StartBoth(t, agenttest.Deny+"\n"+noMesh, agenttest.NomadACL)
	const method = "/v1/acl/auth-method/nomad-workloads"
	agenttest.Eventually(t, "the method", func() bool { return target.Do(root, "GET", method, nil).Status == http.StatusOK })
	expect(t, 0, source.URL(), target, "", "Both sides are equal")
	put(source, "acl/auth-method", api.ACLAuthMethod{Name: "nomad-workloads", Type: "jwt", Config: map[string]any{"JWKSURL": "http://127.0.0.1:1/keys"}})
	expect(t, 2, source.URL(), target, "-overwrite", `not carried: auth method "nomad-workloads"`)
	target.Do(root, "GET", method, nil).Want(http.StatusOK, "SchedulerKeys")
}

func TestRulesThatTheSourceIgnoresDoNotComeToLife(t *testing.T) {
	source, target := agenttest.Start(t, agenttest.Deny, noMesh), agenttest.Start(t, agenttest.Deny, noMesh)
	put(source, "acl/policy", api.ACLPolicy{Name: "team", Rules: `key "a" { policy = "read" } namespace "*" { policy = "write" }`})
	behind := front(source, nil)
	likeConsul := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if strings.HasPrefix(r.URL.Path, "/v1/muster/") {
			http.NotFound(w, r)
		} else {
			behind.ServeHTTP(w, r)
		}
	}))
	defer likeConsul.Close()
	expect(t, 2, likeConsul.URL, target, "", `policy "team"`, "namespace rules are not supported")
	target.Do(root, "GET", "/v1/acl/policy/name/team", nil).Want(http.StatusNotFound)

	expect(t, 0, source.URL(), target, "")
	target.Do(root, "GET", "/v1/acl/policy/name/team", nil).Want(http.StatusOK, "namespace")
}
