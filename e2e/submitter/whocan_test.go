//go:build linux

package submitter_test

import (
	"net/http"
	"slices"
	"strings"
	"testing"

	consul "github.com/hashicorp/consul/api"
	nomad "github.com/hashicorp/nomad/api"

	"muster/internal/acl"
	"muster/internal/agent/agenttest"
	"muster/internal/auth/usage"
)

// whoCan returns the grantee with that accessor, or the zero one.
func (s *site) whoCan(need acl.Need, accessor string) usage.Grantee {
	s.Helper()
	var grantees []usage.Grantee
	s.consul.Do(root, "PUT", usage.Prefix+"who-can", need).Into(&grantees)
	if i := slices.IndexFunc(grantees, func(g usage.Grantee) bool { return g.AccessorID == accessor }); i >= 0 {
		return grantees[i]
	}
	return usage.Grantee{}
}

func (s *site) cannot(need acl.Need, accessor string) {
	s.Helper()
	if g := s.whoCan(need, accessor); g.AccessorID != "" {
		s.Errorf("%s is listed: %s", need, g.Because)
	}
}

func (s *site) canByJob(need acl.Need, accessor, namespace string, fragments ...string) {
	s.Helper()
	g := s.whoCan(need, accessor)
	if g.JobNamespace != namespace || slices.ContainsFunc(fragments, func(f string) bool { return !strings.Contains(g.Because, f) }) {
		s.Errorf("%s: got %+v, want a job in %q and %q", need, g, namespace, fragments)
	}
}

func TestWhoCanNamesRolesAndCountsRegisterJob(t *testing.T) {
	t.Parallel()
	s := start(t, agenttest.Deny, noTasks)
	s.setPolicy("ci", `namespace "default" { capabilities = ["register-job"] }`)
	s.setPolicy("stops", `namespace "default" { capabilities = ["deregister-job"] }`)
	token := nomad.ACLToken{Type: "client"}
	for name, policy := range map[string]string{"builders": "ci", "janitors": "stops"} {
		s.nomad.Do(root, "PUT", "/v1/acl/role", nomad.ACLRole{Name: name, Policies: []*nomad.ACLRolePolicyLink{{Name: policy}}}).Want(http.StatusOK)
		token.Roles = append(token.Roles, &nomad.ACLTokenRoleLink{Name: name})
	}
	s.nomad.Do(root, "PUT", "/v1/acl/token", &token).Into(&token)
	s.run(token.SecretID, job("web", "", "", ""))
	if g := s.whoCan(acl.SubmitJob.On("default"), token.AccessorID); !slices.Equal(g.Roles, []string{"builders"}) || !strings.Contains(g.Because, "register-job") {
		t.Errorf("got %+v", g)
	}
	s.cannot(acl.SubmitJob.On("other"), token.AccessorID)
	s.cannot(acl.SubmitJob.On("default"), s.accessor(s.nomad.NomadToken("stopper", `namespace "default" { capabilities = ["deregister-job"] }`)))
}

func TestWhoCanShowsWhatAJobWouldGet(t *testing.T) {
	t.Parallel()
	s := start(t, agenttest.Deny, agenttest.NomadClient)
	for _, name := range []string{"prod", "ci"} {
		s.nomad.Do(root, "PUT", "/v1/namespace", nomad.Namespace{Name: name}).Want(http.StatusOK)
	}
	submitter := func(namespace string) string {
		return s.accessor(s.nomad.NomadToken(namespace, `namespace "`+namespace+`" { capabilities = ["submit-job"] }`))
	}
	prod, ci := submitter("prod"), submitter("ci")
	readCard := acl.KeyRead.On(card)
	s.cannot(readCard, prod)
	s.cannot(acl.ServiceWrite.On("billing"), prod)
	manager := s.accessor(s.nomad.NomadToken("manager", `acl = "write"`))
	s.canByJob(readCard, manager, "ci", "any limit", `policy "nomad-tasks"`)
	s.canByJob(acl.ServiceWrite.On("billing"), manager, "ci", "any limit")
	s.cannot(acl.KeyWrite.On(card), manager)

	s.consul.Token("cards", readsCard)
	s.consul.Do(root, "PUT", "/v1/acl/role", consul.ACLRole{Name: "tasks-prod", Policies: []*consul.ACLRolePolicyLink{{Name: "cards"}}}).Want(http.StatusOK)
	rule := s.bind(`"nomad_service" not in value`, consul.BindingRuleBindTypeRole, "tasks-${value.nomad_namespace}")
	s.bind(`value.nomad_namespace == "prod" and value.nomad_service != "vault"`, consul.BindingRuleBindTypeService, "${value.nomad_service}")
	s.canByJob(readCard, prod, "prod", rule, `role "tasks-prod"`, `policy "cards"`)
	s.canByJob(acl.ServiceWrite.On("billing"), prod, "prod", "binding rule")
	s.cannot(acl.ServiceWrite.On("vault"), prod)
	s.cannot(acl.KeyRead.On(port), prod)
	s.cannot(readCard, ci)

	variable := func(path string) acl.Need {
		return acl.Need{Permission: acl.NomadVariables.To(acl.Read), Name: "prod", Path: path}
	}
	s.canByJob(variable("nomad/jobs/db"), prod, "prod", "its own identity")
	s.cannot(variable("elsewhere"), prod)
	s.cannot(variable("nomad/jobs/db"), ci)

	// A job in ci may now submit one in prod.
	bound := nomad.ACLPolicy{Name: "ship", Rules: `namespace "prod" { policy = "write" }`, JobACL: &nomad.JobACL{Namespace: "ci", JobID: "ship"}}
	s.nomad.Do(root, "PUT", "/v1/acl/policy/ship", bound).Want(http.StatusOK)
	s.canByJob(acl.ReadLogs.On("prod"), ci, "ci", "the tasks of ci/ship")
	s.canByJob(readCard, ci, "ci", "the tasks of ci/ship", rule)

	// A running task's token is listed for what its limit leaves it.
	s.run(s.nomad.NomadToken("team", deploys+readsShop), job("web", "", "", ""))
	task := s.login(s.allocs("web", 0, 1)[0], "task").AccessorID
	s.cannot(readCard, task)
	if s.whoCan(acl.KeyRead.On(port), task).AccessorID == "" {
		t.Error("the task's token is not listed for a key that it reads")
	}
}

func TestWhoCanFollowsTheNomadAPIsBindingRules(t *testing.T) {
	t.Parallel()
	s := start(t, agenttest.Deny, noTasks)
	s.setPolicy("submits", `namespace "default" { capabilities = ["submit-job"] }`)
	s.setPolicy("job-drainer", `node { policy = "write" }`)
	token := nomad.ACLToken{Type: "client", Policies: []string{"submits"}}
	s.nomad.Do(root, "PUT", "/v1/acl/token", &token).Into(&token)
	s.nomad.Do(root, "PUT", "/v1/acl/auth-method", `{"Name": "tasks", "Type": "JWT", "TokenLocality": "local", "MaxTokenTTL": "1h",
		"Config": {"JWKSURL": "http://127.0.0.1:1/keys", "ClaimMappings": {"nomad_job_id": "job"}}}`).Want(http.StatusOK)
	s.cannot(acl.NomadNodeWrite.Need(), token.AccessorID)
	rule := nomad.ACLBindingRule{AuthMethod: "tasks", BindType: "policy", BindName: "job-${value.job}"}
	s.nomad.Do(root, "PUT", "/v1/acl/binding-rule", rule).Into(&rule)
	s.canByJob(acl.NomadNodeWrite.Need(), token.AccessorID, "default", rule.ID)

	s.cannot(acl.NomadOperatorWrite.Need(), token.AccessorID)
	s.nomad.Do(root, "PUT", "/v1/acl/binding-rule", `{"AuthMethod": "tasks", "BindType": "management"}`).Into(&rule)
	s.canByJob(acl.NomadOperatorWrite.Need(), token.AccessorID, "default", rule.ID)
}
