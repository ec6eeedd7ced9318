package migrate

import (
	"errors"
	"fmt"
	"net/http"
	"strings"

	"github.com/hashicorp/consul/api"

	"muster/internal/acl"
	"muster/internal/api/client"
	"muster/internal/cli/remoteacl"
)

// An aclStatus is what one side's Consul API says of its ACLs and of the migration's token.
type aclStatus struct {
	datacenter    string
	acls          bool
	defaultPolicy string // empty if the agent does not tell
	token         remoteacl.Token
	reader        *remoteacl.Consul
}

func planConsul(m *migration) ([]step, error) {
	version, err := get[struct{ MusterVersion string }](m.target, "/v1/agent/version")
	if err != nil && !notFound(err) {
		return nil, err
	}
	if version.MusterVersion == "" {
		return nil, errForeignTarget
	}
	everywhere := func(p acl.Permission) acl.Need { return p.Over(acl.Tree, "") }
	from, err := m.source.checkToken(acl.ACLWrite.Need(), everywhere(acl.KeyRead), everywhere(acl.NodeRead), everywhere(acl.ServiceRead),
		everywhere(acl.IntentionRead), everywhere(acl.SessionRead), everywhere(acl.EventRead), acl.MeshRead.Need())
	if err != nil {
		return nil, err
	}
	to, err := m.target.checkToken(acl.ACLWrite.Need(), everywhere(acl.KeyWrite), everywhere(acl.NodeWrite), everywhere(acl.ServiceWrite),
		everywhere(acl.IntentionWrite), everywhere(acl.QueryWrite), acl.MeshWrite.Need())
	switch {
	case err != nil:
		return nil, err
	case from.acls && !to.acls:
		return nil, errOpenTarget
	case from.acls && from.defaultPolicy != "allow" && to.defaultPolicy == "allow":
		return nil, errors.New("the target allows by default, and the source does not, or does not say so without agent:read: " +
			"every token would gain rights. Set acl.default_policy = \"deny\" in the target")
	case from.defaultPolicy == "allow" && to.defaultPolicy == "deny":
		m.note("the source allows by default and the target denies: what no rule or intention covers will be refused")
	}
	if from.datacenter != to.datacenter {
		m.note("the source's datacenter is %s and the target's %s: DNS names and ?dc= must change with it", from.datacenter, to.datacenter)
	}
	var steps []step
	if from.acls {
		steps = (&consulACL{migration: m, from: from, to: to}).steps()
	}
	steps = append(steps, m.keys, meshStep(m), queries(m).step(m))
	steps = append(steps, catalogSteps(m)...)
	events := reportUncopied(m, "event", "/v1/event/list", "events live only in the agents' gossip", func(e api.UserEvent) string { return e.Name })
	return append(steps, events, m.reportCA, m.autopilot), nil
}

// checkToken returns an error if the migration's token lacks any of needs. An old Consul shortens lists without a sign, so the
// token's rules are evaluated here.
func (s *side) checkToken(needs ...acl.Need) (at aclStatus, _ error) {
	reader := &remoteacl.Consul{Get: s.getJSON}
	at.reader = reader
	if err := reader.ReadDatacenter(); err != nil {
		return at, fmt.Errorf("find the datacenter: %w", err)
	}
	at.datacenter = reader.Datacenter
	token, err := reader.Token("")
	if client.Status(err) == http.StatusUnauthorized && strings.Contains(err.Error(), "ACL support disabled") {
		at.defaultPolicy = "allow"
		return at, nil
	}
	if err != nil {
		return at, s.explainTokenError(err)
	}
	at.token = token
	at.acls = true
	_, _ = reader.AllowsByDefault() // The caller copes with a default policy that the agent does not tell.
	at.defaultPolicy = reader.DefaultPolicy
	reader.Foreign = s.isForeign()
	rules, err := s.rulesOf(reader, token)
	if client.Status(err) == http.StatusForbidden {
		return at, fmt.Errorf("the %s's token lacks acl:write, without which secrets are hidden: use a management token", s.name)
	}
	if err != nil {
		return at, fmt.Errorf("judge the rules of the %s's token: %w", s.name, err)
	}
	rights := acl.Compile(at.defaultPolicy == "allow", rules...)
	var lacks string
	for _, need := range needs {
		if !rights.Allows(need) {
			why := rights.Explain(need)
			lacks += fmt.Sprintf("\nlacks %s\n  because: %s\n  to allow: %s", need.Permission, why.Because, why.Fix)
			if where := why.Fix.Where(); where != "" {
				lacks += "\n  add to: " + where
			}
		}
	}
	if lacks != "" {
		return at, fmt.Errorf("the %s's token does not reach everything, so data would be missed. Use a management token, or mend this one:%s", s.name, lacks)
	}
	return at, nil
}

// rulesOf returns the parsed rules that a token holds.
func (s *side) rulesOf(reader *remoteacl.Consul, t remoteacl.Token) (rules []*acl.Policy, _ error) {
	if err := s.upgradeLegacyManagement([]*remoteacl.Token{&t}); err != nil {
		return nil, err
	}
	sources, _, err := reader.Sources(t)
	if err != nil {
		return nil, err
	}
	for _, source := range sources {
		parsed, err := acl.Parse(source.Source, source.Dialect, source.Rules)
		rules = append(rules, parsed)
		if err != nil {
			return nil, fmt.Errorf("%s %q: %w", source.Kind, source.Name, err)
		}
	}
	return rules, nil
}

// reportCA reports that the mesh's CA is not carried, unless the target has been given the same root.
func (m *migration) reportCA() error {
	if m.writing {
		return nil
	}
	var active [2]string
	for i, s := range []*side{m.source, m.target} {
		list, err := get[api.CARootList](s, "/v1/connect/ca/roots")
		if err != nil && client.Status(err) == 0 { // with the mesh off, there is an error status or no root
			return fmt.Errorf("read the CA's roots: %w", err)
		}
		for _, root := range list.Roots {
			if root.Active {
				active[i] = strings.TrimSpace(root.RootCertPEM)
			}
		}
	}
	if active[0] != "" && active[0] != active[1] {
		m.addFinding("CA", "the mesh's root", notCarried, "its key is not read; the target signs with its own, so old and new proxies do not trust each other")
	}
	return nil
}
