package usage_test

import (
	"net/http"
	"testing"

	"muster/internal/acl"
	"muster/internal/acl/analysis"
	"muster/internal/agent/agenttest"
	"muster/internal/auth/usage"
)

func TestAReviewChangesNothingAndNamesGainsLossesAndFaults(t *testing.T) {
	a := agenttest.Start(t, agenttest.Deny)
	secret := a.Token("app", `key_prefix "app/" { policy = "read" }`)
	review := func(name, rules string) (r usage.Review) {
		a.Do(root, "PUT", usage.Prefix+"review", usage.Proposal{Dialect: acl.Consul, Name: name, Rules: rules}).Into(&r)
		return r
	}
	if r := review("app", `key "app/" { policy = "write" }`); len(r.Findings) != 1 || len(r.Changes) != 2 || r.Changes[0].Gained == r.Changes[1].Gained {
		t.Errorf("an exact rule in place of a prefix: %+v", r)
	}
	if r := review("app", "\ufeff# the same\r\nkey_prefix \"app/\" {\r\n policy = \"read\"\r\n}"); r.Invalid != nil || len(r.Changes) != 0 {
		t.Errorf("the same rules, saved otherwise: %+v", r)
	}
	if r := review("", `keyring = "read"`); len(r.Changes) != 1 || !r.Changes[0].Gained {
		t.Errorf("a new policy: %+v", r)
	}
	if r := review("app", "\nkey \"a\" { policy = \"reed\" }"); r.Invalid == nil || r.Invalid.Line != 2 {
		t.Errorf("a faulty rule: %+v", r)
	}
	a.Do(root, "PUT", usage.Prefix+"review", `{"Dialect": "other"}`).Want(http.StatusBadRequest, "Dialect")
	a.Do(secret, "GET", "/v1/kv/app/x", nil).Want(http.StatusNotFound)
}

func TestACitedRuleIsFoundAfterItsPolicyChanges(t *testing.T) {
	a := agenttest.Start(t, agenttest.Deny)
	const rule = `key_prefix "app/" { policy = "read" }`
	var self usage.Self
	a.Do(a.Token("app", rule), "GET", usage.Prefix+"self", nil).Into(&self)
	var evaluation analysis.Evaluation
	a.Do(root, "PUT", usage.Prefix+"can/"+self.AccessorID, acl.KeyWrite.On("app/port")).Into(&evaluation)
	if evaluation.Allowed || evaluation.Line != 1 {
		t.Fatalf("evaluation: %+v", evaluation)
	}
	a.Do(root, "PUT", usage.Prefix+"can/none", acl.KeyWrite.On("a")).Want(http.StatusNotFound)

	policy, _, err := a.Client(root).ACL().PolicyReadByName("app", nil)
	if err != nil {
		t.Fatal(err)
	}
	quoted := usage.CitedRule{AccessorID: self.AccessorID, Citation: evaluation.Citation}
	for rules, line := range map[string]int{"# moved\n\n" + rule: 3, `key_prefix "app/" { policy = "write" }`: 0} {
		policy.Rules = rules
		a.Do(root, "PUT", "/v1/acl/policy/"+policy.ID, policy).Want(http.StatusOK)
		var place usage.RuleLocation
		if a.Do(root, "PUT", usage.Prefix+"locate", quoted).Into(&place); place.Line != line || place.Rules != rules {
			t.Errorf("in %q: %+v, want line %d", rules, place, line)
		}
	}
	a.Do(root, "DELETE", "/v1/acl/policy/"+policy.ID, nil).Want(http.StatusOK)
	a.Do(root, "PUT", usage.Prefix+"locate", quoted).Want(http.StatusNotFound)
}

func TestANameOnAPermissionWithoutNamesIsRefused(t *testing.T) {
	a := agenttest.Start(t, agenttest.Deny)
	for _, need := range []acl.Need{acl.ACLRead.On("x"), acl.ACLRead.Over(acl.Tree, "")} {
		a.Do(root, "PUT", usage.Prefix+"check", []acl.Need{need}).Want(http.StatusBadRequest, "not granted by name")
	}
}
