package identity

import (
	"bytes"
	"fmt"
	"net/http"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/consul/api"

	"muster/internal/acl"
	"muster/internal/api/guard"
	"muster/internal/auth/aclapi"
	"muster/internal/store"
)

func TestTheClientReadsBackWhatItWrote(t *testing.T) {
	f := start(t)
	policy := f.policy("app", `key "a" { policy = "read" }`)
	role := got(f.acl.RoleCreate(&api.ACLRole{Name: "dev", Policies: links("app", "builtin/global-read-only")}, nil))
	token := got(f.acl.TokenCreate(&api.ACLToken{
		AccessorID: uuidA, SecretID: uuidB, Description: "d", Local: true, ExpirationTTL: time.Hour, Policies: links("app", "app"), Roles: links("dev"),
		ServiceIdentities: []*api.ACLServiceIdentity{{ServiceName: "web"}}, TemplatedPolicies: []*api.ACLTemplatedPolicy{{TemplateName: "builtin/dns"}},
	}, nil))
	if token.AccessorID != uuidA || token.SecretID != uuidB || len(token.Policies) != 1 || token.ExpirationTime.Sub(token.CreateTime) != time.Hour {
		t.Errorf("created %+v", token)
	}
	for _, pair := range [][2]any{
		{policy, got(f.acl.PolicyReadByName("app", nil))},
		{role, got(f.acl.RoleReadByName("dev", nil))},
		{token, got(f.acl.TokenRead(uuidA, nil))},
		{token, got(f.Client(uuidB).ACL().TokenReadSelf(nil))},
		{GlobalReadOnlyID, got(f.acl.PolicyReadByName("builtin/global-read-only", nil)).ID},
	} {
		if !reflect.DeepEqual(pair[0], pair[1]) {
			t.Errorf("wrote %+v, read %+v", pair[0], pair[1])
		}
	}
	expanded := got(f.acl.TokenReadExpanded(uuidA, nil))
	if len(expanded.ExpandedPolicies) != 2 || len(expanded.ExpandedRoles) != 1 || expanded.AgentACLDefaultPolicy != "deny" || expanded.SecretID != uuidB {
		t.Errorf("expanded: %+v", expanded)
	}
	for _, filter := range []api.ACLTokenFilterOptions{{Policy: policy.ID}, {Role: role.ID}, {ServiceName: "web"}} {
		if listed := got(f.acl.TokenListFiltered(filter, nil)); len(listed) != 1 || listed[0].AccessorID != uuidA {
			t.Errorf("%+v lists %d tokens", filter, len(listed))
		}
	}
	clone := got(f.acl.TokenClone(uuidA, "", nil))
	if clone.SecretID == uuidB || !bytes.Equal(clone.Hash, token.Hash) || !clone.ExpirationTime.Equal(*token.ExpirationTime) {
		t.Errorf("clone: %+v", clone)
	}
	token.Description = "changed"
	if updated := got(f.acl.TokenUpdate(token, nil)); bytes.Equal(updated.Hash, token.Hash) || updated.CreateIndex != token.CreateIndex || updated.SecretID != uuidB {
		t.Errorf("updated: %+v", updated)
	}

	var saved bytes.Buffer
	if err := f.State().Encode(&saved); err != nil {
		t.Fatal(err)
	}
	before, after := must(f.service.config.consulRights(f.State(), uuidB, time.Now())), must(f.service.config.consulRights(must(store.Decode(&saved)), uuidB, time.Now()))
	if len(before.Sources) != 4 || !reflect.DeepEqual(before, after) {
		t.Errorf("a snapshot turns %+v into %+v", before, after)
	}
}

func TestSecretsNeedACLWrite(t *testing.T) {
	f := start(t)
	reader, other := f.token("builtin/global-read-only"), f.token()
	for _, path := range []string{"tokens", "token/" + other.AccessorID, "token/" + other.AccessorID + "?expanded"} {
		if body := f.Do(reader.SecretID, "GET", "/v1/acl/"+path, nil).Want(http.StatusOK, "hidden").Body; strings.Contains(body, other.SecretID) {
			t.Errorf("%s shows a secret", path)
		}
	}
	f.Do(reader.SecretID, "GET", `/v1/acl/tokens?filter=SecretID+matches+%22^root%22`, nil).Want(http.StatusOK, "[]")
	f.Do(reader.SecretID, "GET", "/v1/acl/list", nil).Want(http.StatusForbidden)
	f.Do(reader.SecretID, "PUT", "/v1/acl/destroy/"+other.SecretID, nil).Want(http.StatusForbidden)
	if request := f.Decisions.Records("")[0].Request; strings.Contains(request, other.SecretID) {
		t.Errorf("the decision log holds %q", request)
	}
}

func TestMistakesAreNamed(t *testing.T) {
	f := start(t)
	f.Do(root, "PUT", "/v1/acl/token", api.ACLToken{AccessorID: uuidA, SecretID: uuidB}).Want(http.StatusOK)
	f.Do(root, "PUT", "/v1/acl/role", `{"Name": "taken"}`).Want(http.StatusOK)
	const absentID, same = "cccccccc-1111-4111-8111-111111111111", "dddddddd-1111-4111-8111-111111111111"
	for _, c := range [][3]string{
		{"PUT policy", `{"Name": "a b"}`, "400 policy name"},
		{"PUT policy", `{"Name": "Global-Management"}`, "400 already exists"},
		{"PUT policy", `{"Name": "builtin/mine"}`, "400 reserved"},
		{"PUT policy", `{"Name": "p", "Rules": "\nkey \"a\" { policy = \"wrte\" }"}`, "400 line 2"},
		{"PUT policy", `{"Name": "p", "ID": "x"}`, "400 the ID"},
		{"PUT policy", `{"Name": "p", "Namespace": "x"}`, "400 Namespace"},
		{"PUT policy/" + GlobalManagementID, `{"Name": "global-management"}`, "400 builtin"},
		{"DELETE policy/" + GlobalReadOnlyID, "", "400 builtin"},
		{"PUT policy/" + absentID, `{"Name": "p"}`, "404 ACL not found"},
		{"GET policy/name/absent", "", "404 ACL not found"},
		{"DELETE policy/" + absentID, "", "404 Cannot find policy"},
		{"PUT role", `{"Name": "TAKEN"}`, "400 already exists"},
		{"GET role/" + absentID, "", "404 ACL not found"},
		{"DELETE role/" + absentID, "", "404 Cannot find role"},
		{"PUT token", `{"Policies": [{}]}`, "400 needs an ID or a Name"},
		{"PUT token", `{"Roles": [{"Name": "absent"}]}`, "400 No such ACL role"},
		{"PUT token", `{"Policies": [` + strings.Repeat("{},", aclapi.MaxLinks) + `{}]}`, "400 limit"},
		{"PUT token", `{"ServiceIdentities": [{"ServiceName": "a\" { policy = \"read\" } acl = \"write\" #"}]}`, "400 service identity name"},
		{"PUT token", `{"NodeIdentities": [{"NodeName": "n"}]}`, "400 datacenter"},
		{"PUT token", `{"TemplatedPolicies": [{}]}`, "400 Unknown templated policy"},
		{"PUT token", `{"TemplatedPolicies": [{"TemplateName": "builtin/node"}]}`, "400 templated policy name"},
		{"PUT token", `{"SecretID": "<hidden>"}`, "400 UUID"},
		{"PUT token", `{"SecretID": "` + uuidA + `"}`, "400 SecretID is already"},
		{"PUT token", `{"SecretID": "` + uuidB + `"}`, "400 SecretID is already"},
		{"PUT token", `{"AccessorID": "` + uuidB + `"}`, "400 AccessorID is already"},
		{"PUT token", `{"AccessorID": "` + same + `", "SecretID": "` + same + `"}`, "400 SecretID is already"},
		{"PUT token", `{"AccessorID": "` + aclapi.ReservedPrefix + `07"}`, "400 reserved"},
		{"PUT token", `{"ExpirationTTL": "-1s"}`, "400 ExpirationTTL"},
		{"PUT token", `{"ExpirationTime": "2001-01-01T00:00:00Z"}`, "400 past"},
		{"PUT token", `{"ExpirationTime": "9999-12-31T23:59:59-10:00"}`, "400 100 years"},
		{"PUT token", `{"Rules": "acl = \"write\""}`, "400 Rules"},
		{"PUT token/" + uuidA, `{"SecretID": "<hidden>"}`, "400 SecretID"},
		{"PUT token/" + uuidA, `{"Local": true}`, "400 Local"},
		{"PUT token/" + uuidA, "", "400 empty"},
		{"GET token/" + uuidB, "", "404 ACL not found"},
		{"DELETE token/" + AnonymousAccessor, "", "400 anonymous"},
		{"DELETE token/" + got(f.acl.TokenReadSelf(nil)).AccessorID, "", "400 authorization token"},
		{"GET tokens?role=a&policy=b", "", "400 can only filter by one of"},
		{"PUT create", `{"ID": "<hidden>"}`, "400 placeholder"},
		{"PUT create", `{"ID": "` + uuidA + `"}`, "400 SecretID is already"},
		{"PUT create", `{"Type": "boss"}`, "400 Type"},
		{"PUT update", `{}`, "400 ID must be set"},
		{"PUT update", `{"ID": "` + uuidB + `"}`, "400 non-legacy"},
		{"PUT destroy/anonymous", "", "400 anonymous"},
		{"GET templated-policy/name/absent", "", "404 templated policy"},
	} {
		method, path, _ := strings.Cut(c[0], " ")
		reply := f.Do(root, method, "/v1/acl/"+path, c[1])
		if fmt.Sprint(reply.Status) != c[2][:3] || !strings.Contains(reply.Body, c[2][4:]) || strings.Contains(reply.Body, uuidB) {
			t.Errorf("%s %.100s: %d %s, want %s", c[0], c[1], reply.Status, reply.Body, c[2])
		}
	}
}

func TestIdentitiesAndTemplates(t *testing.T) {
	f := start(t)
	token := got(f.acl.TokenCreate(&api.ACLToken{
		ServiceIdentities: []*api.ACLServiceIdentity{{ServiceName: "web"}, {ServiceName: "far", Datacenters: []string{"dc2"}}},
		NodeIdentities:    []*api.ACLNodeIdentity{{NodeName: "n1.example", Datacenter: "dc1"}, {NodeName: "far", Datacenter: "dc2"}},
		TemplatedPolicies: []*api.ACLTemplatedPolicy{{TemplateName: "builtin/api-gateway", TemplateVariables: &api.ACLTemplatedPolicyVariables{Name: "edge"}}},
	}, nil))
	f.holds(token.SecretID, true, acl.ServiceWrite.On("web"), acl.ServiceWrite.On("web-sidecar-proxy"), acl.NodeWrite.On("n1.example"), acl.ServiceWrite.On("edge"))
	f.holds(token.SecretID, false, acl.ServiceWrite.On("far"), acl.NodeWrite.On("far"), acl.ServiceWrite.On("web2"))

	listed := got(f.acl.TemplatedPolicyList(nil))
	if len(listed) != 7 {
		t.Errorf("%d templates", len(listed))
	}
	for name, template := range listed {
		use := &api.ACLTemplatedPolicy{TemplateName: name}
		if got(f.acl.TemplatedPolicyReadByName(name, nil)).Schema != "" {
			use.TemplateVariables = &api.ACLTemplatedPolicyVariables{Name: "x"}
		}
		rules := got(f.acl.TemplatedPolicyPreview(use, nil)).Rules
		if _, err := acl.Parse(acl.Source{}, acl.Consul, rules); err != nil || rules != strings.ReplaceAll(template.Template, "{{.Name}}", "x") {
			t.Errorf("%s gives %q: %v", name, rules, err)
		}
	}
	if warning := f.Do(root, "PUT", "/v1/acl/policy", api.ACLPolicy{Name: "p", Rules: `peering = "read"`}).Header.Get("X-Muster-Warning"); !strings.Contains(warning, "no effect") {
		t.Errorf("warning %q", warning)
	}
}

func TestAnExpiredTokenStopsAtOnceAndIsReaped(t *testing.T) {
	f := start(t)
	create := func(ttl time.Duration) *api.ACLToken {
		return got(f.acl.TokenCreate(&api.ACLToken{ExpirationTTL: ttl, Policies: links("global-management")}, nil))
	}
	short, long := create(100*time.Millisecond), create(time.Hour)
	_, _ = f.service.Resolve(t.Context(), acl.Secret(short.SecretID)) // so that it is remembered
	time.Sleep(time.Until(*short.ExpirationTime))
	f.Do(short.SecretID, "GET", "/v1/acl/tokens", nil).Want(http.StatusForbidden, "ACL not found")
	if record := f.Decisions.Records("")[0]; record.Effect != guard.UnknownToken || record.Accessor != short.AccessorID || !strings.Contains(record.Reason, "expired") {
		t.Errorf("recorded %+v", record)
	}
	f.Do(root, "GET", "/v1/acl/token/"+short.AccessorID, nil).Want(http.StatusNotFound)
	if err := f.service.reapBy(t.Context(), time.Now()); err != nil || Tokens.Get(f.State(), short.AccessorID) != nil || Tokens.Get(f.State(), long.AccessorID) == nil {
		t.Errorf("the wrong tokens were reaped: %v", err)
	}
}

func TestLegacyTokens(t *testing.T) {
	f := start(t)
	const rules = `key "app/" { policy = "write" }`
	create := func(entry api.ACLEntry) string {
		f.Do(root, "PUT", "/v1/acl/create", entry).Into(&entry)
		return entry.ID
	}
	client, manager := create(api.ACLEntry{ID: "not/a uuid", Name: "App", Rules: rules}), create(api.ACLEntry{Type: "management"})
	f.holds(client, true, acl.KeyWrite.On("app/x"))
	f.holds(client, false, acl.ACLRead.Need())
	f.holds(manager, true, acl.ACLWrite.Need())
	f.Do("", "GET", "/v1/acl/info/not/a%20uuid", nil).Want(http.StatusOK, `"Name":"App"`, `"Type":"client"`)
	f.Do("", "GET", "/v1/acl/info/absent", nil).Want(http.StatusOK, "[]")
	f.Do(manager, "GET", "/v1/acl/list", nil).Want(http.StatusOK, root, client, manager)

	var clone struct{ ID string }
	f.Do(root, "PUT", "/v1/acl/clone/not/a%20uuid", nil).Into(&clone)
	f.Do(root, "PUT", "/v1/acl/update", api.ACLEntry{ID: client}).Want(http.StatusOK)
	f.holds(client, false, acl.KeyWrite.On("app/x"))

	token := got(f.Client(clone.ID).ACL().TokenReadSelf(nil))
	f.Do(root, "GET", "/v1/acl/rules/translate/"+token.AccessorID, nil).Want(http.StatusOK, `key_prefix "app/"`)
	f.Do(root, "POST", "/v1/acl/rules/translate", rules).Want(http.StatusOK, `key_prefix "app/"`)
	got(f.acl.TokenUpdate(token, nil))
	f.holds(clone.ID, true, acl.KeyWrite.On("app/x"))
	token.Policies = links("builtin/global-read-only")
	got(f.acl.TokenUpdate(token, nil))
	f.holds(clone.ID, false, acl.KeyWrite.On("app/x"))

	for range 2 {
		f.Do(root, "PUT", "/v1/acl/destroy/"+manager, nil).Want(http.StatusOK, "true")
	}
	f.Do(manager, "GET", "/v1/acl/list", nil).Want(http.StatusForbidden, "ACL not found")
}

func TestAuthorize(t *testing.T) {
	f := start(t)
	f.policy("p", `key_prefix "a/" { policy = "write" } key "a/b" { policy = "read" } operator = "read"`)
	secret := f.token("p").SecretID
	var answers []authorization
	f.Do(secret, "POST", "/v1/internal/acl/authorize", []authorization{
		{"key", "a/", "write", false}, {"key", "a/", "write-prefix", true}, {"operator", "ignored", "read", false}, {"acl", "", "read", true},
	}).Into(&answers)
	if got := fmt.Sprint(answers); got != "[{key a/ write true} {key a/ write-prefix false} {operator ignored read true} {acl  read false}]" {
		t.Error(got)
	}
	f.Do(secret, "POST", "/v1/internal/acl/authorize", "[{}]").Want(http.StatusBadRequest, "Resource")
	f.Do(secret, "POST", "/v1/internal/acl/authorize", make([]authorization, maxAuthorizations+1)).Want(http.StatusBadRequest, "64")
}
