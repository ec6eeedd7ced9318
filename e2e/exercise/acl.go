package exercise

import (
	"fmt"
	"net/http"
	"os"
	"regexp"

	"github.com/google/uuid"

	"muster/internal/auth/identity"
)

// ACLs writes each kind of ACL object of the Consul API, and the token with the round's secret.
func (r *Round) ACLs() {
	send, idOf := r.consul.send, r.consul.idOf
	policy := idOf("PUT /v1/acl/policy", `{"Name": "ROUND"}`)
	send("PUT /v1/acl/policy/"+policy, `{"Name": "ROUND", "Description": "reads", "Rules": "key_prefix \"ROUND/\" { policy = \"read\" }", "Datacenters": ["dc1", "dc2"]}`)
	role := idOf("PUT /v1/acl/role", `{"Name": "ROUND"}`)
	send("PUT /v1/acl/role/"+role, `{"Name": "ROUND", "Policies": [{"Name": "ROUND"}], "ServiceIdentities": [{"ServiceName": "web"}]}`)
	token := idOf("PUT /v1/acl/token", `{"SecretID": "`+r.secret+`", "Roles": [{"Name": "ROUND"}]}`)
	send("PUT /v1/acl/token/"+token, `{"Description": "reader", "Roles": [{"Name": "ROUND"}], "NodeIdentities": [{"NodeName": "db", "Datacenter": "dc1"}]}`)
	clone := idOf("PUT /v1/acl/token/"+token+"/clone", `{"Description": "clone"}`)
	send("PUT /v1/acl/token", `{"ExpirationTTL": "1h", "Local": true, "TemplatedPolicies": [{"TemplateName": "builtin/dns"}]}`)

	method := `{"Name": "ROUND", "Type": "jwt", "MaxTokenTTL": %q, "Config": {"SchedulerKeys": true, "BoundAudiences": ["ROUND"], "ClaimMappings": {"sub": "who"}}}`
	send("PUT /v1/acl/auth-method", fmt.Sprintf(method, "2h"))
	send("PUT /v1/acl/auth-method/ROUND", fmt.Sprintf(method, "1h"))
	rule := idOf("PUT /v1/acl/binding-rule", `{"AuthMethod": "ROUND", "BindType": "service", "BindName": "web"}`)
	send("PUT /v1/acl/binding-rule/"+rule, `{"AuthMethod": "ROUND", "Selector": "value.who == \"me\"", "BindType": "role", "BindName": "ROUND"}`)

	send("DELETE /v1/acl/policy/"+idOf("PUT /v1/acl/policy", `{"Name": "gone"}`), "")
	send("DELETE /v1/acl/role/"+idOf("PUT /v1/acl/role", `{"Name": "gone"}`), "")
	send("DELETE /v1/acl/token/"+idOf("PUT /v1/acl/token", `{}`), "")
	r.deleteMethod()
	r.note(Reading{}, "/v1/acl/policy/"+policy, "/v1/acl/role/"+role, "/v1/acl/token/"+token, "/v1/acl/token/"+clone,
		"/v1/acl/auth-method/ROUND", "/v1/acl/binding-rule/"+rule, "/v1/acl/roles", "/v1/acl/auth-methods")
}

// deleteMethod deletes one binding rule by itself, and another with its auth method.
func (r *Round) deleteMethod() {
	send, idOf := r.consul.send, r.consul.idOf
	const rule = `{"AuthMethod": "gone", "BindType": "service", "BindName": "gone"}`
	send("PUT /v1/acl/auth-method", `{"Name": "gone", "Type": "jwt", "Config": {"SchedulerKeys": true, "BoundAudiences": ["gone"]}}`)
	send("DELETE /v1/acl/binding-rule/"+idOf("PUT /v1/acl/binding-rule", rule), "")
	send("PUT /v1/acl/binding-rule", rule)
	send("DELETE /v1/acl/auth-method/gone", "")
}

var resetIndex = regexp.MustCompile(`reset index: (\d+)`)

// Bootstrap makes a management token through each API, by the reset file in the leader's data directory, and deletes it.
// It asks the leader, since an agent of the last release cannot say that its caller is local.
func (r *Round) Bootstrap() {
	for _, a := range []api{r.consulOf(r.leader), r.nomadOf(r.leader)} {
		refusal := a.Do("", "PUT", "/v1/acl/bootstrap", nil).Body
		index := resetIndex.FindStringSubmatch(refusal)
		if index == nil {
			r.t.Fatalf("a second bootstrap names no reset index: %s", refusal)
		}
		check(r.t, os.WriteFile(identity.ResetPath(r.leader.Config.Dir), []byte(index[1]), 0o600))
		var token struct{ AccessorID string }
		a.sendAs("", "PUT /v1/acl/bootstrap", "").Into(&token)
		a.send("DELETE /v1/acl/token/"+token.AccessorID, "")
	}
}

func (r *Round) legacyTokens() {
	send, idOf := r.consul.send, r.consul.idOf
	secret := idOf("PUT /v1/acl/create", `{"Name": "ROUND", "Type": "client"}`)
	send("PUT /v1/acl/update", `{"ID": "`+secret+`", "Name": "ROUND", "Type": "client", "Rules": "key \"old/\" { policy = \"write\" }"}`)
	send("PUT /v1/acl/destroy/"+idOf("PUT /v1/acl/clone/"+secret, ""), "")
	r.note(Reading{}, "/v1/acl/info/"+secret)
}

// imports creates objects under chosen IDs, as a migration does.
func (r *Round) imports() {
	send := r.consul.send
	id := uuid.NewString()
	send("PUT /v1/muster/import/policy/"+id, `{"Name": "imported-ROUND", "Rules": "operator = \"read\""}`)
	send("PUT /v1/muster/import/role/"+uuid.NewString(), `{"Name": "imported-ROUND", "Policies": [{"ID": "`+id+`"}]}`)
	send("PUT /v1/muster/import/binding-rule/"+uuid.NewString(), `{"AuthMethod": "ROUND", "BindType": "role", "BindName": "imported-ROUND"}`)
	send("PUT /v1/muster/import/token", fmt.Sprintf(`{"AccessorID": %q, "SecretID": %q, "Policies": [{"ID": %q}]}`, uuid.NewString(), uuid.NewString(), id))
	send("PUT /v1/muster/import/intention/"+uuid.NewString(), `{"SourceName": "web", "DestinationName": "imported-ROUND", "Action": "deny"}`)
	send("PUT /v1/query/"+uuid.NewString()+"/import", `{"Name": "imported-ROUND", "Service": {"Service": "web"}}`)
}

func (r *Round) usage() {
	var token struct{ AccessorID string }
	r.consul.sendAs(r.secret, "GET /v1/kv/ROUND/text", "")
	r.consul.Do(r.secret, "GET", "/v1/acl/token/self", nil).Want(http.StatusOK).Into(&token)
	usage := "/v1/muster/acl/usage/" + token.AccessorID
	r.consul.await(usage, "ROUND/text")
	r.note(Reading{}, usage)
}

func (r *Round) nomadACLs() {
	send, idOf := r.nomad.send, r.nomad.idOf
	send("PUT /v1/acl/policy/ROUND", `{"Name": "ROUND", "Rules": "namespace \"ROUND\" { policy = \"read\" }"}`)
	role := idOf("PUT /v1/acl/role", `{"Name": "ROUND", "Policies": [{"Name": "ROUND"}]}`)
	send("PUT /v1/acl/role/"+role, `{"ID": "`+role+`", "Name": "ROUND", "Description": "reads", "Policies": [{"Name": "ROUND"}]}`)
	token := idOf("PUT /v1/acl/token", `{"Type": "client", "Policies": ["ROUND"]}`)
	send("PUT /v1/acl/token/"+token, `{"AccessorID": "`+token+`", "Name": "ROUND", "Type": "client", "Roles": [{"Name": "ROUND"}]}`)
	send("PUT /v1/muster/import/role/"+uuid.NewString(), `{"Name": "imported-ROUND", "Policies": [{"Name": "ROUND"}]}`)
	send("PUT /v1/muster/import/token", fmt.Sprintf(`{"AccessorID": %q, "SecretID": %q, "Type": "client", "Policies": ["ROUND"]}`, uuid.NewString(), uuid.NewString()))

	var issued struct {
		OneTimeToken struct{ OneTimeSecretID string }
	}
	send("PUT /v1/acl/token/onetime", "").Into(&issued)
	r.nomad.sendAs("", "PUT /v1/acl/token/onetime/exchange", `{"OneTimeSecretID": "`+issued.OneTimeToken.OneTimeSecretID+`"}`)
	send("PUT /v1/acl/token/onetime", "") // this one stays

	send("PUT /v1/acl/policy/gone", `{"Name": "gone", "Rules": "node { policy = \"read\" }"}`)
	send("DELETE /v1/acl/token/"+idOf("PUT /v1/acl/token", `{"Type": "client", "Policies": ["gone"]}`), "")
	send("DELETE /v1/acl/role/"+idOf("PUT /v1/acl/role", `{"Name": "gone", "Policies": [{"Name": "gone"}]}`), "")
	send("DELETE /v1/acl/policy/gone", "")
	r.note(Reading{Nomad: true}, "/v1/acl/policy/ROUND", "/v1/acl/role/"+role, "/v1/acl/token/"+token, "/v1/acl/policies")
}
