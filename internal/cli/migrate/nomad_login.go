package migrate

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"muster/internal/api/wire"
	"muster/internal/auth/login"
	"muster/internal/cli/remoteacl"
)

// A nomadMethod is an auth method of the Nomad API. Its Config is left as it came.
type nomadMethod struct {
	Name, Type, TokenLocality, TokenNameFormat string
	MaxTokenTTL                                wire.Duration
	Default                                    bool
	Config                                     json.RawMessage
	MadeThroughConsul                          bool `json:",omitempty"`
}

func (m nomadMethod) parsed() (*login.Method, error) {
	parsed := &login.Method{Type: login.MethodType(strings.ToLower(m.Type))}
	return parsed, parsed.ParseNomadConfig(m.Config)
}

type nomadRule struct{ ID, Description, AuthMethod, Selector, BindType, BindName string }

// hiddenSecret is the obstacle of an OIDC method that the target lacks.
const hiddenSecret = "the source does not show its OIDCClientSecret: create the method in the target, and run again for its binding rules"

func (n *nomadACL) loginSteps() []step {
	listed := map[*side][]nomadMethod{}
	find := func(s *side, name string) int {
		return slices.IndexFunc(listed[s], func(m nomadMethod) bool { return m.Name == name })
	}
	methods := &kind[nomadMethod]{
		name: "auth method",
		key:  func(m nomadMethod) string { return m.Name },
		list: func(s *side) (_ []nomadMethod, err error) {
			listed[s], err = getEach(s, "/v1/acl/auth-methods", func(m nomadMethod) string { return remoteacl.Path("auth-method", m.Name) })
			return listed[s], err
		},
		obstacle: func(m nomadMethod) string {
			parsed, err := m.parsed()
			isNew := find(n.target, m.Name) < 0
			switch {
			case isNew && m.MadeThroughConsul:
				return "it belongs to the Consul API: migrate that first"
			case isNew && parsed.HidesClientSecret():
				return hiddenSecret
			case err == nil && parsed.OIDC == nil && len(parsed.Config.BoundAudiences) == 0:
				n.note("the auth method %s has no BoundAudiences, so Muster refuses a JWT that has an aud", m.Name)
			}
			return errorObstacle(err)
		},
		own:     func(m nomadMethod) bool { return m.MadeThroughConsul },
		compare: func(want, had nomadMethod) string { return differing(want.comparable(), had.comparable()) },
		write:   func(m nomadMethod, _ *nomadMethod) error { return n.target.put("/v1/acl/auth-method", m) },
	}
	ruleObstacle := func(b nomadRule) string {
		at := find(n.source, b.AuthMethod)
		if held := methods.dependencyObstacle(b.AuthMethod); held != "" || at < 0 {
			return cmp.Or(held, "the source has no auth method of that name")
		}
		return n.ruleObstacle(b, listed[n.source][at])
	}
	var obstacles map[string]string // by auth method, whose rules are copied together
	rules := &kind[nomadRule]{
		name:  "binding rule",
		key:   func(b nomadRule) string { return b.ID },
		label: func(b nomadRule) string { return b.AuthMethod + "/" + b.ID },
		list: func(s *side) ([]nomadRule, error) {
			all, err := getEach(s, "/v1/acl/binding-rules", func(b nomadRule) string { return remoteacl.Path("binding-rule", b.ID) })
			if s == n.source {
				obstacles = map[string]string{}
				for _, b := range all {
					obstacles[b.AuthMethod] = cmp.Or(obstacles[b.AuthMethod], ruleObstacle(b))
				}
			}
			return all, err
		},
		obstacle: func(b nomadRule) string { return obstacles[b.AuthMethod] },
		write:    func(b nomadRule, had *nomadRule) error { return n.putByID("binding-rule", b.ID, had != nil, b) },
	}
	return []step{methods.step(n.migration), rules.step(n.migration)}
}

// comparable returns the method with its Config as Muster shows it. PKCE is left out, since Muster always uses it.
func (m nomadMethod) comparable() nomadMethod {
	parsed, _ := m.parsed() // an error is an obstacle, which is reported
	config := parsed.NomadReply().Config
	config.OIDCEnablePKCE = nil
	m.Config, _ = json.Marshal(config)
	return m
}

func (n *nomadACL) ruleObstacle(b nomadRule, m nomadMethod) string {
	parsed, _ := m.parsed()
	rule := login.BindingRule{Selector: b.Selector, BindName: b.BindName}
	reason := errorObstacle(rule.CheckNames(parsed))
	switch b.BindType {
	case "policy":
		reason = cmp.Or(reason, n.policies.dependencyObstacle(boundBy(b.BindName, n.policies.mismatched)...))
	case "role":
		reason = cmp.Or(reason, n.roles.dependencyObstacle(boundBy(b.BindName, n.roles.mismatched)...))
	}
	return heldTogether(b.ID, reason)
}

// heldTogether returns the obstacle of all the rules of a method, if one of them has a reason not to be copied.
func heldTogether(ruleID, reason string) string {
	if reason == "" {
		return ""
	}
	return fmt.Sprintf("a method's rules are carried together, and rule %s cannot be: %s", ruleID, reason)
}
