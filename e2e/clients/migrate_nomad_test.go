//go:build clients

package clients_test

import (
	"fmt"
	"maps"
	"net/http"
	"strings"
	"testing"
	"time"

	nomad "github.com/hashicorp/nomad/api"

	"muster/internal/agent/agenttest"
)

func TestMigratingARealNomadStartsNothingUntilAsked(t *testing.T) {
	ports := agenttest.ReservePorts(t)
	runReference(t, "nomad", "agent", "-config", write(t, "nomad.hcl", nomadSettings(ports, t.TempDir())+agenttest.NomadServer+"\n"+agenttest.NomadACL))
	old, target := agenttest.API{T: t, Ports: ports}, agenttest.StartNomad(t, agenttest.NomadACL)
	agenttest.Eventually(t, "Nomad's keyring", func() bool { return strings.Contains(get(old.URL()+"/.well-known/jwks.json"), "kid") })
	target.BootstrapNomad()
	m := newMove(t, "nomad", old, target.API)
	put := func(path string, body any) (answer made) {
		t.Helper()
		if reply := old.Do(oldRoot, "PUT", "/v1/"+path, body).Want(http.StatusOK); strings.HasPrefix(reply.Body, "{") {
			reply.Into(&answer)
		}
		if answer.SecretID != "" {
			m.secrets = append(m.secrets, answer.SecretID)
		}
		return answer
	}
	old.Do("", "PUT", "/v1/acl/bootstrap", nomad.BootstrapRequest{BootstrapSecret: oldRoot}).Want(http.StatusOK)
	put("namespace/prod", `{"Name": "prod", "Description": "live", "Meta": {"a": "b"}}`)
	put("namespace/default", `{"Name": "default", "Description": "ours"}`)
	put("node/pool/gpu", `{"Name": "gpu", "Meta": {"a": "b"}}`)
	put("var/app/db?namespace=prod", `{"Items": {"password": "hunter2"}}`)
	put("var/app/leader?lock-acquire", `{"Items": {"who": "me"}, "Lock": {"TTL": "10m", "LockDelay": "15s"}}`)
	m.secrets = append(m.secrets, "hunter2")
	for name, rules := range map[string]string{
		"anonymous": `node { policy = "read" }`,
		"wide":      `namespace "*" { policy = "read" }`,
		"vars":      `namespace "prod" { variables { path "app/*" { capabilities = ["read"] } } }`,
		"fence":     `namespace "prod" { policy = "deny" }`,
		"clash":     `namespace "prod" { policy = "deny" }`,
	} {
		put("acl/policy/"+name, nomad.ACLPolicy{Name: name, Rules: rules})
	}
	put("acl/policy/bound", nomad.ACLPolicy{Name: "bound", Rules: `namespace "prod" { policy = "deny" }`, JobACL: &nomad.JobACL{Namespace: "prod", JobID: "guarded"}})
	for _, name := range []string{"clash", "bound"} {
		target.Do(root, "PUT", "/v1/acl/policy/"+name, nomad.ACLPolicy{Name: name, Rules: `node { policy = "read" }`}).Want(http.StatusOK)
	}
	role := put("acl/role", `{"Name": "team", "Policies": [{"Name": "wide"}, {"Name": "fence"}]}`)
	expiring := put("acl/token", `{"Type": "client", "Policies": ["vars", "absent"], "ExpirationTTL": "1h", "Global": true}`)
	carried := []string{"", oldRoot, expiring.SecretID, put("acl/token", `{"Type": "management"}`).SecretID, put("acl/token", `{"Type": "client", "Roles": [{"Name": "team"}]}`).SecretID}
	withheld := put("acl/token", `{"Name": "fenced", "Type": "client", "Policies": ["wide", "clash"]}`).SecretID

	jwt := nomad.ACLAuthMethodConfig{JWKSURL: "http://127.0.0.1:1/keys", BoundAudiences: []string{"ci"}, ClockSkewLeeway: time.Second}
	oidc := nomad.ACLAuthMethodConfig{OIDCDiscoveryURL: "http://127.0.0.1:1", OIDCClientID: "nomad", OIDCClientSecret: "hunter2"}
	methods := map[string]*nomad.ACLAuthMethod{"ci": {Type: "JWT", Config: &jwt}, "sso": {Type: "OIDC", Config: &oidc}, "okta": {Type: "OIDC", Config: &oidc}}
	rules := map[string]string{}
	for name, method := range methods {
		method.Name, method.TokenLocality, method.MaxTokenTTL = name, "local", time.Hour
		put("acl/auth-method", method)
		rules[name] = put("acl/binding-rule", nomad.ACLBindingRule{AuthMethod: name, BindType: "role", BindName: "team"}).ID
	}
	target.Do(root, "PUT", "/v1/acl/auth-method", methods["sso"]).Want(http.StatusOK) // by hand, since Nomad hides the secret

	const task = "task \"t\" {\ndriver = \"raw_exec\"\nconfig { command = \"/bin/true\" }\n}\n"
	for id, body := range map[string]string{
		"web": `node_pool = "gpu"` + "\ngroup \"g\" {\ncount = 2\nscaling {\nmax = 5\n}\nnetwork {\nport \"http\" {}\n}\nservice {\nname = \"web\"\nport = \"http\"\n" +
			"check {\ntype = \"tcp\"\ninterval = \"5s\"\ntimeout = \"1s\"\n}\n}\n" + task + "}",
		"nightly":  "type = \"batch\"\nperiodic { crons = [\"0 0 29 2 *\"] }\n" + task,
		"resize":   "type = \"batch\"\nparameterized {}\n" + task,
		"retired":  task,
		"guarded":  task,
		"bridged":  "group \"g\" {\nnetwork { mode = \"cni/x\" }\n" + task + "}",
		"overlaid": "group \"g\" {\nnetwork { mode = \"overlay\" }\n" + task + "}",
		"qemu":     "task \"t\" {\ndriver = \"qemu\"\nconfig { image_path = \"x\" }\n}",
	} {
		text := fmt.Sprintf("# kept\njob %q {\nnamespace = \"prod\"\n%s\n}\n", id, body)
		job, err := old.Nomad(oldRoot).Jobs().ParseHCL(text, false)
		if err != nil {
			t.Fatal(id, err)
		}
		put("jobs", nomad.JobRegisterRequest{Job: job, Submission: &nomad.JobSubmission{Source: text, Format: "hcl2"}})
	}
	put("job/resize/dispatch?namespace=prod", `{"JobID": "resize"}`)
	old.Do(oldRoot, "DELETE", "/v1/job/retired?namespace=prod", nil).Want(http.StatusOK)
	stopped := func(want map[string]bool) {
		t.Helper()
		var stubs []nomad.JobListStub
		target.Do(root, "GET", "/v1/jobs?namespace=*", nil).Into(&stubs)
		got := map[string]bool{}
		for _, stub := range stubs {
			got[stub.ID] = stub.Stop
		}
		if !maps.Equal(got, want) {
			t.Errorf("stopped: %v, want %v", got, want)
		}
	}

	m.token = expiring.SecretID
	m.run(1).says("needs a management token")
	m.token = oldRoot
	lasting := []string{"not carried: job: prod/overlaid", "not carried: lock: default/app/leader",
		"not carried: auth method: okta", "not carried: binding rule: okta/" + rules["okta"]}
	left := append([]string{"differs: policy: clash", "differs: policy: bound", "not carried: token: fenced", "not carried: job: prod/guarded"}, lasting...)
	m.to = relay(t, target.API, func(r *http.Request) bool { return r.Method == http.MethodGet })
	m.run(2, "-dry-run").finds(left...)
	m.to = relay(t, target.API, func(r *http.Request) bool {
		return r.Method == http.MethodGet || !strings.HasPrefix(r.URL.Path, "/v1/var/")
	})
	m.run(1).says("reach the target")
	m.to = target.URL()
	m.run(2).finds(left...).says("job prod/qemu: ", "launched are skipped: 1")
	if again := m.run(2).finds(left...); again.writes() != 0 {
		t.Errorf("the second run wrote:\n%s", again.text)
	}
	stopped(map[string]bool{"web": true, "nightly": true, "resize": true, "retired": true, "qemu": true, "bridged": true})
	target.Do(root, "GET", "/v1/acl/auth-method/ci", nil).Want(http.StatusOK, `"ClockSkewLeeway":"1s"`)
	target.Do(root, "GET", "/v1/acl/binding-rules", nil).Want(http.StatusOK, rules["ci"], rules["sso"])
	target.Do(root, "PUT", "/v1/job/nightly/periodic/force?namespace=prod", nil).Want(http.StatusBadRequest, "stopped")
	target.Do(root, "GET", "/v1/job/web/submission?namespace=prod&version=0", nil).Want(http.StatusOK, "# kept")
	target.Do(withheld, "GET", "/v1/jobs?namespace=prod", nil).Want(http.StatusForbidden)
	target.Do(expiring.SecretID, "GET", "/v1/var/app/db?namespace=prod", nil).Want(http.StatusOK, "hunter2")
	was, _, _ := old.Nomad(expiring.SecretID).ACLTokens().Self(nil)
	is, _, _ := target.Nomad(expiring.SecretID).ACLTokens().Self(nil)
	if is.AccessorID != was.AccessorID || !is.Global || !is.ExpirationTime.Equal(*was.ExpirationTime) {
		t.Errorf("the token %+v became %+v", was, is)
	}

	m.run(2, "-overwrite", "-start-jobs").finds(lasting...)
	m.run(2, "-overwrite").finds(lasting...)
	stopped(map[string]bool{"web": false, "nightly": false, "resize": false, "guarded": false, "qemu": false, "bridged": false, "retired": true})
	sameAnswers(t, old, target.API, append(carried, withheld), "GET /v1/jobs", "GET /v1/jobs?namespace=prod", "GET /v1/var/app/db?namespace=prod",
		"GET /v1/nodes", "GET /v1/acl/tokens", "GET /v1/acl/role/"+role.ID)
}
