package provider

import (
	"cmp"
	"reflect"
	"slices"
	"strings"

	"github.com/google/uuid"
	consul "github.com/hashicorp/consul/api"
)

// grants are what a role or a token holds.
type grants struct {
	Policies  []string          `tfsdk:"policies"`
	Services  []serviceIdentity `tfsdk:"service_identities"`
	Nodes     []nodeIdentity    `tfsdk:"node_identities"`
	Templates []templatedPolicy `tfsdk:"templated_policies"`
}

type serviceIdentity struct {
	ServiceName string   `tfsdk:"service_name"`
	Datacenters []string `tfsdk:"datacenters"`
}

type nodeIdentity struct {
	NodeName   string `tfsdk:"node_name"`
	Datacenter string `tfsdk:"datacenter"`
}

type templatedPolicy struct {
	Name        string              `tfsdk:"template_name"`
	Variables   []templateVariables `tfsdk:"template_variables"`
	Datacenters []string            `tfsdk:"datacenters"`
}

type templateVariables struct {
	Name string `tfsdk:"name"`
}

var grantBlocks = blocks{
	"service_identities": setOf(attributes{"service_name": requiredName, "datacenters": optionalSet}, nil),
	"node_identities":    setOf(attributes{"node_name": requiredName, "datacenter": requiredName}, nil),
	"templated_policies": setOf(attributes{"template_name": requiredName, "datacenters": optionalSet},
		blocks{"template_variables": atMostOne(attributes{"name": requiredName})}),
}

// sentGrants are grants as the API has them.
type sentGrants struct {
	Policies          []consul.ACLLink
	ServiceIdentities []serviceIdentity
	NodeIdentities    []nodeIdentity
	TemplatedPolicies []consul.ACLTemplatedPolicy
}

func (g grants) sent() sentGrants {
	sent := sentGrants{Policies: links(g.Policies), ServiceIdentities: g.Services, NodeIdentities: g.Nodes}
	for _, t := range g.Templates {
		policy := consul.ACLTemplatedPolicy{TemplateName: t.Name, Datacenters: t.Datacenters}
		if name := only(t.Variables).Name; name != "" {
			policy.TemplateVariables = &consul.ACLTemplatedPolicyVariables{Name: name}
		}
		sent.TemplatedPolicies = append(sent.TemplatedPolicies, policy)
	}
	return sent
}

// update sets g to what is stored. A policy that g did not name is written as spell says, by its ID or by its name.
func (g *grants) update(stored sentGrants, spell func(consul.ACLLink) string) {
	next := grants{Policies: spellLinks(stored.Policies, g.Policies, spell), Nodes: distinct(stored.NodeIdentities)}
	for _, id := range stored.ServiceIdentities {
		next.Services = append(next.Services, serviceIdentity{id.ServiceName, distinct(id.Datacenters)})
	}
	for _, policy := range stored.TemplatedPolicies {
		t := templatedPolicy{Name: policy.TemplateName, Datacenters: distinct(policy.Datacenters)}
		if name := cmp.Or(policy.TemplateVariables, new(consul.ACLTemplatedPolicyVariables)).Name; name != "" {
			t.Variables = []templateVariables{{name}}
		}
		next.Templates = append(next.Templates, t)
	}
	next.Services = distinct(next.Services)
	next.Templates = distinct(next.Templates)
	*g = next
}

func isUUID(text string) bool { return len(text) == 36 && uuid.Validate(text) == nil }

// links takes each text for an ID if it looks like one, and otherwise for a name.
func links(texts []string) (found []consul.ACLLink) {
	for _, text := range texts {
		if isUUID(text) {
			found = append(found, consul.ACLLink{ID: text})
		} else {
			found = append(found, consul.ACLLink{Name: text})
		}
	}
	return found
}

func byID(link consul.ACLLink) string   { return link.ID }
func byName(link consul.ACLLink) string { return link.Name }

// spellLinks returns each stored link as an ID or a name: as it is written in was or, if it is not there, as spell says.
func spellLinks(stored []consul.ACLLink, was []string, spell func(consul.ACLLink) string) (texts []string) {
	for _, link := range stored {
		spellings := slices.DeleteFunc(slices.Clone(was), func(text string) bool { return text != link.ID && !strings.EqualFold(text, link.Name) })
		if len(spellings) == 0 {
			spellings = []string{spell(link)}
		}
		texts = append(texts, spellings...)
	}
	return texts
}

// distinct makes a list, in which the server allows repeats, fit for a set.
func distinct[T any](list []T) (set []T) {
	for _, item := range list {
		if !slices.ContainsFunc(set, func(other T) bool { return reflect.DeepEqual(item, other) }) {
			set = append(set, item)
		}
	}
	return set
}
