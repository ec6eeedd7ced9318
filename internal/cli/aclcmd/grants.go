package aclcmd

import (
	"errors"
	"slices"
	"strings"

	"github.com/hashicorp/consul/api"

	"muster/internal/cli/command"
)

// grants points at the lists through which a token or a role gets its rights.
type grants struct {
	policies, roles *[]*api.ACLLink
	services        *[]*api.ACLServiceIdentity
	nodes           *[]*api.ACLNodeIdentity
	templates       *[]*api.ACLTemplatedPolicy
}

func tokenGrants(t *api.ACLToken) grants {
	return grants{&t.Policies, &t.Roles, &t.ServiceIdentities, &t.NodeIdentities, &t.TemplatedPolicies}
}

func roleGrants(r *api.ACLRole) grants {
	return grants{&r.Policies, new([]*api.ACLLink), &r.ServiceIdentities, &r.NodeIdentities, &r.TemplatedPolicies}
}

func (g grants) empty() bool {
	return len(*g.policies)+len(*g.roles)+len(*g.services)+len(*g.nodes)+len(*g.templates) == 0
}

// add adds more to g. An entry takes the place of any that names the same thing.
func (g grants) add(more grants) {
	sameLink := func(a, b *api.ACLLink) bool { return a.ID != "" && a.ID == b.ID || a.Name != "" && a.Name == b.Name }
	upsert(g.policies, *more.policies, sameLink)
	upsert(g.roles, *more.roles, sameLink)
	upsert(g.services, *more.services, func(a, b *api.ACLServiceIdentity) bool { return a.ServiceName == b.ServiceName })
	upsert(g.nodes, *more.nodes, func(a, b *api.ACLNodeIdentity) bool { return *a == *b })
	upsert(g.templates, *more.templates, func(a, b *api.ACLTemplatedPolicy) bool {
		return a.TemplateName == b.TemplateName && variable(a) == variable(b)
	})
}

func upsert[T any](list *[]T, more []T, same func(a, b T) bool) {
	kept := slices.DeleteFunc(*list, func(old T) bool {
		return slices.ContainsFunc(more, func(item T) bool { return same(old, item) })
	})
	*list = append(kept, more...)
}

// declare adds the flags that fill g, apart from roles and templated policies.
func (g grants) declare(f *command.Flags, prefix, verb string) {
	declareLinks(f, g.policies, prefix, "policy", verb)
	f.Func(prefix+"service-identity", verb+" a service identity, as `name[:dc1,dc2]`; may be repeated", func(value string) error {
		name, list, _ := strings.Cut(value, ":")
		datacenters := strings.FieldsFunc(list, func(r rune) bool { return r == ',' })
		*g.services = append(*g.services, &api.ACLServiceIdentity{ServiceName: name, Datacenters: datacenters})
		return nil
	})
	f.Func(prefix+"node-identity", verb+" a node identity, as `name:datacenter`; may be repeated", func(value string) error {
		name, datacenter, ok := strings.Cut(value, ":")
		if !ok {
			return errors.New("want name:datacenter")
		}
		*g.nodes = append(*g.nodes, &api.ACLNodeIdentity{NodeName: name, Datacenter: datacenter})
		return nil
	})
}

func declareLinks(f *command.Flags, links *[]*api.ACLLink, prefix, noun, verb string) {
	f.Func(prefix+noun+"-id", verb+" the "+noun+" with this `ID`, or start of one; may be repeated", func(id string) error {
		*links = append(*links, &api.ACLLink{ID: id})
		return nil
	})
	f.Func(prefix+noun+"-name", verb+" the "+noun+" with this `name`; may be repeated", func(name string) error {
		*links = append(*links, &api.ACLLink{Name: name})
		return nil
	})
}

// resolve completes the IDs that flags gave only the start of.
func (g grants) resolve(c *command.Call) error {
	complete := func(k kind, links []*api.ACLLink) (err error) {
		for _, link := range links {
			if link.Name != "" {
				continue
			}
			if link.ID, err = k.resolve(c, link.ID, ""); err != nil {
				return err
			}
		}
		return nil
	}
	if err := complete(policies, *g.policies); err != nil {
		return err
	}
	return complete(roles, *g.roles)
}

func variable(t *api.ACLTemplatedPolicy) string {
	if t.TemplateVariables == nil {
		return ""
	}
	return t.TemplateVariables.Name
}

// templateFlags name one templated policy and its variable.
type templateFlags struct {
	name      string
	replaces  bool
	variables *api.ACLTemplatedPolicyVariables
}

// declareTemplate declares -var, and each of names as a flag that names the template.
func declareTemplate(f *command.Flags, names ...string) *templateFlags {
	t := new(templateFlags)
	for _, name := range names {
		replaces := strings.HasPrefix(name, "replace-")
		usage := "A templated policy's `name`, such as builtin/service"
		if replaces {
			usage += ", in place of those it has"
		}
		f.Func(name, usage, func(value string) error {
			if t.name != "" {
				return errors.New("one command takes one templated policy")
			}
			t.name, t.replaces = value, replaces
			return nil
		})
	}
	f.Func("var", "The templated policy's variable, as `name:VALUE`", func(pair string) error {
		key, value, ok := strings.Cut(pair, ":")
		if !ok || !strings.EqualFold(key, "name") || t.variables != nil {
			return errors.New("want name:VALUE, once: templates have no other variable")
		}
		t.variables = &api.ACLTemplatedPolicyVariables{Name: value}
		return nil
	})
	return t
}

// apply puts the templated policy, if the flags name one, into g.
func (t *templateFlags) apply(g grants) error {
	if t.name == "" {
		if t.variables != nil {
			return errors.New("-var needs a templated policy")
		}
		return nil
	}
	if t.replaces {
		*g.templates = nil
	}
	g.add(roleGrants(&api.ACLRole{TemplatedPolicies: []*api.ACLTemplatedPolicy{t.policy()}}))
	return nil
}

func (t *templateFlags) policy() *api.ACLTemplatedPolicy {
	return &api.ACLTemplatedPolicy{TemplateName: t.name, TemplateVariables: t.variables}
}
