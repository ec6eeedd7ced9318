package identity

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"sync"

	"muster/internal/acl"
	"muster/internal/api/wire"
)

const (
	serviceTemplate  = "builtin/service"
	nodeTemplate     = "builtin/node"
	workloadTemplate = "builtin/workload-identity"

	serviceKind = "service identity"

	placeholder = "{{.Name}}"
	nameSchema  = `{"type": "object", "properties": {"name": {"type": "string", "minLength": 1}}, "required": ["name"]}`
)

// A template is a built-in policy, with or without a name to fill in.
type template struct{ description, text string }

var templates = map[string]template{
	serviceTemplate: {"Register one service and its sidecar, and discover all others", `service "{{.Name}}" { policy = "write" }
service "{{.Name}}-sidecar-proxy" { policy = "write" }
service_prefix "" { policy = "read" }
node_prefix "" { policy = "read" }
`},
	nodeTemplate: {"Register one node, and read all services", `node "{{.Name}}" { policy = "write" }
service_prefix "" { policy = "read" }
`},
	"builtin/dns": {"Answer DNS queries for all nodes, services and prepared queries", `node_prefix "" { policy = "read" }
service_prefix "" { policy = "read" }
query_prefix "" { policy = "read" }
`},
	"builtin/nomad-server": {"Run a Nomad server, which manages tokens and registers services", `acl = "write"
mesh = "write"
agent_prefix "" { policy = "read" }
node_prefix "" { policy = "read" }
service_prefix "" { policy = "write" }
`},
	"builtin/nomad-client": {"Run a Nomad client, which registers services and reads keys", `agent_prefix "" { policy = "read" }
node_prefix "" { policy = "read" }
service_prefix "" { policy = "write" }
key_prefix "" { policy = "read" }
`},
	"builtin/api-gateway": {"Register one API gateway, and discover what it routes to", `mesh = "read"
node_prefix "" { policy = "read" }
service_prefix "" { policy = "read" }
service "{{.Name}}" { policy = "write" }
`},
	workloadTemplate: {"Write one workload identity; this has no effect in Muster", `identity "{{.Name}}" { policy = "write" }
`},
}

func (t template) takesName() bool { return strings.Contains(t.text, placeholder) }

// render fills name in. Every placeholder stands inside quotes.
func (t template) render(name string) string {
	quoted := acl.Quote(name)
	return strings.ReplaceAll(t.text, placeholder, quoted[1:len(quoted)-1])
}

func (u templateUse) check() error {
	t, known := templates[u.TemplateName]
	switch {
	case !known:
		return wire.BadRequest("Unknown templated policy %.300s: use one of %s",
			acl.Quote(u.TemplateName), strings.Join(slices.Sorted(maps.Keys(templates)), ", "))
	case t.takesName():
		return cmp.Or(identityNames.Check(u.kind+" name", u.TemplateVariables.Name), checkDatacenters(u.Datacenters))
	case u.TemplateVariables.Name != "":
		return wire.BadRequest("The templated policy %s takes no variables", u.TemplateName)
	}
	return checkDatacenters(u.Datacenters)
}

func (u templateUse) source() RuleSource {
	name := u.TemplateVariables.Name
	label := name
	if u.kind == templatedKind {
		label = strings.TrimSuffix(u.TemplateName+":"+name, ":")
	}
	return RuleSource{acl.Source{Kind: u.kind, Name: label}, acl.Consul, templates[u.TemplateName].render(name)}
}

// Parse reads the rules. Many tokens have a service identity of their own, so its template is parsed only once.
func (s RuleSource) Parse() (*acl.Policy, error) {
	if s.Kind == serviceKind && len(acl.Quote(s.Name)) == len(s.Name)+2 && s.Rules == templates[serviceTemplate].render(s.Name) {
		return parsedService().Renamed(s.Source, placeholder, s.Name), nil
	}
	return acl.Parse(s.Source, s.Dialect, s.Rules)
}

var parsedService = sync.OnceValue(func() *acl.Policy {
	policy, _ := acl.Parse(acl.Source{}, acl.Consul, templates[serviceTemplate].text) // the text is a constant that parses
	return policy
})
