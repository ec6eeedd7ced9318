package provider

import (
	"errors"
	"fmt"
	"net/url"
	"reflect"

	nomad "github.com/hashicorp/nomad/api"

	"muster/internal/acl"
)

type nomadPolicy struct {
	ID          string   `tfsdk:"id"`
	Name        string   `tfsdk:"name"`
	Description string   `tfsdk:"description"`
	Rules       string   `tfsdk:"rules_hcl"`
	JobACL      []jobACL `tfsdk:"job_acl"`
}

type jobACL struct {
	Namespace string `tfsdk:"namespace"`
	JobID     string `tfsdk:"job_id"`
	Group     string `tfsdk:"group"`
	Task      string `tfsdk:"task"`
}

var nomadPolicyKind = nomadACLKind(kind[nomadPolicy]{
	name:       "nomad_acl_policy",
	attributes: attributes{"id": derivedText, "name": requiredName, "description": optionalText, "rules_hcl": requiredText},
	blocks:     blocks{"job_acl": atMostOne(attributes{"namespace": requiredName, "job_id": optionalText, "group": optionalText, "task": optionalText})},
	replacedBy: []string{"name"},

	keepSpelling: func(m, old *nomadPolicy) {
		if sameButForSpace(acl.Nomad, old.Rules, m.Rules) {
			m.Rules = old.Rules
		}
	},
	validate: func(m *nomadPolicy) ([]string, error) { return checkRules(acl.Nomad, "rules_hcl", m.Rules) },
	complete: func(m, _, _ *nomadPolicy) { m.ID = m.Name },

	identify: func(m *nomadPolicy, id string) error {
		m.ID, m.Name = id, id
		return nil
	},
	read:   (*nomadPolicy).read,
	write:  (*nomadPolicy).write,
	remove: func(m *nomadPolicy, s site) error { return s.delete(m.target()) },
})

// nomadACLKind is aclKind for Nomad's API, where it takes a management token to read too.
func nomadACLKind[M any](k kind[M]) kind[M] {
	k = aclKind(k)
	k.scheduler = true
	k.toRead = k.toRemove
	return k
}

func (m *nomadPolicy) target() string { return "/v1/acl/policy/" + url.PathEscape(m.Name) }

func (m *nomadPolicy) read(s site) error {
	var stored nomad.ACLPolicy
	if err := s.get(m.target(), &stored); err != nil {
		return err
	}
	m.Description = stored.Description
	m.Rules = stored.Rules
	m.JobACL = nil
	if stored.JobACL != nil {
		m.JobACL = []jobACL{jobACL(*stored.JobACL)}
	}
	return nil
}

func (m *nomadPolicy) sent() nomad.ACLPolicy {
	return nomad.ACLPolicy{Name: m.Name, Description: m.Description, Rules: m.Rules, JobACL: new(nomad.JobACL(only(m.JobACL)))}
}

// write does not create a policy over one that says something else, whose holders would get the new rules.
func (m *nomadPolicy) write(s site, old *nomadPolicy) error {
	if old == nil {
		other := *m
		err := other.read(s)
		if err == nil && !reflect.DeepEqual(other.sent(), m.sent()) {
			return fmt.Errorf("the policy %q exists already: import it", m.Name)
		}
		if err != nil && !errors.Is(err, errGone) {
			return err
		}
	}
	return s.put(m.target(), m.sent(), nil)
}
