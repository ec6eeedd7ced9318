package migrate

import (
	"cmp"
	"encoding/json"
	"fmt"
	"reflect"
	"regexp"
	"slices"
	"strings"

	"muster/internal/auth/login"
	"muster/internal/cli/remoteacl"
	"muster/internal/store"
)

// A method is an auth method. Its Config is left as it came, since Muster knows only the types jwt, oidc and kubernetes.
type method struct {
	login.Method
	Config json.RawMessage
}

func (m method) parsed() (*login.Method, error) {
	err := m.ParseConfig(m.Config)
	return &m.Method, err
}

func (c *consulACL) findOwnLogin() error {
	m, err := get[method](c.target, remoteacl.Path("auth-method", login.WorkloadMethod))
	if notFound(err) {
		return nil
	}
	if err != nil {
		return fmt.Errorf("read the auth method %s: %w", login.WorkloadMethod, err)
	}
	parsed, _ := m.parsed() // the target has accepted it
	c.ownLogin = parsed.Config.SchedulerKeys
	return nil
}

func (c *consulACL) isOwnMethod(name string) bool {
	return c.ownLogin && name == login.WorkloadMethod
}

func (c *consulACL) loginSteps() []step {
	var sourceMethods, targetMethods []method
	c.methods = kind[method]{
		name: "auth method",
		key:  func(m method) string { return m.Name },
		list: func(s *side) ([]method, error) {
			all, err := getEach(s, "/v1/acl/auth-methods", func(m method) string { return remoteacl.Path("auth-method", m.Name) })
			if s == c.source {
				sourceMethods = all
			} else {
				targetMethods = all
			}
			return all, err
		},
		obstacle: func(m method) string {
			parsed, err := m.parsed()
			if m.Type != "jwt" && m.Type != "oidc" && m.Type != "kubernetes" {
				return fmt.Sprintf("Muster lacks the type %s", m.Type)
			}
			if parsed.Config.SchedulerKeys {
				return "it trusts the keys of the source's own scheduler"
			}
			if c.isOwnMethod(m.Name) {
				return "Muster's jobs log in by its own method of that name"
			}
			if parsed.HidesClientSecret() && !slices.ContainsFunc(targetMethods, func(had method) bool { return had.Name == m.Name }) {
				return hiddenSecret
			}
			return errorObstacle(err)
		},
		own: func(m method) bool { return c.isOwnMethod(m.Name) },
		compare: func(want, had method) string {
			a, _ := want.parsed()
			b, _ := had.parsed()
			if !reflect.DeepEqual(a.Kubernetes, b.Kubernetes) || differing(a.ConsulConfig(), b.ConsulConfig()) != "" {
				return "it differs in Config"
			}
			return differing(a, b)
		},
		write: func(m method, had *method) error {
			if had == nil {
				return c.target.put("/v1/acl/auth-method", m)
			}
			return c.target.put(remoteacl.Path("auth-method", m.Name), m)
		},
	}
	// A method's rules add up, and one may bring a deny. So either all of them are copied, or none, in which case the method grants nothing.
	var obstacles map[string]string
	rules := &kind[login.BindingRule]{
		name:  "binding rule",
		key:   func(b login.BindingRule) string { return b.ID },
		label: func(b login.BindingRule) string { return b.AuthMethod + "/" + b.ID },
		list: func(s *side) ([]login.BindingRule, error) {
			all, err := get[[]login.BindingRule](s, "/v1/acl/binding-rules")
			if s == c.source {
				obstacles = map[string]string{}
				for _, b := range all {
					obstacles[b.AuthMethod] = cmp.Or(obstacles[b.AuthMethod], c.ruleObstacle(b, sourceMethods))
				}
			}
			return all, err
		},
		obstacle: func(b login.BindingRule) string { return obstacles[b.AuthMethod] },
		own:      func(b login.BindingRule) bool { return c.isOwnMethod(b.AuthMethod) },
		write: func(b login.BindingRule, had *login.BindingRule) error {
			b.Stamp = store.Stamp{}
			return c.putByID("binding-rule", b.ID, had != nil, b)
		},
	}
	return []step{c.methods.step(c.migration), rules.step(c.migration)}
}

func (c *consulACL) ruleObstacle(b login.BindingRule, methods []method) string {
	at := slices.IndexFunc(methods, func(m method) bool { return m.Name == b.AuthMethod })
	if held := c.methods.dependencyObstacle(b.AuthMethod); held != "" || at < 0 {
		return cmp.Or(held, "its auth method appeared during the run: run again")
	}
	parsed, _ := methods[at].parsed()
	reason := errorObstacle(b.CheckNames(parsed))
	switch b.BindType {
	case "policy":
		reason = cmp.Or(reason, c.policies.dependencyObstacle(boundBy(b.BindName, c.policies.mismatched)...))
	case "role":
		reason = cmp.Or(reason, c.roles.dependencyObstacle(boundBy(b.BindName, c.roles.mismatched)...))
	}
	return heldTogether(b.ID, reason)
}

var claim = regexp.MustCompile(`\$\{[^}]*\}`)

// boundBy returns the keys of those names that bindName could become, whatever the claims.
func boundBy(bindName string, names map[string]string) (keys []string) {
	parts := claim.Split(bindName, -1)
	for i, part := range parts {
		parts[i] = regexp.QuoteMeta(part)
	}
	could, err := regexp.Compile("(?i)^" + strings.Join(parts, ".*") + "$")
	for key, name := range names {
		if err != nil || could.MatchString(name) {
			keys = append(keys, key)
		}
	}
	slices.Sort(keys)
	return keys
}
