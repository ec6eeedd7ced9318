package provider

import (
	"cmp"
	"net/url"

	nomad "github.com/hashicorp/nomad/api"

	"muster/internal/acl"
)

type namespace struct {
	ID           string            `tfsdk:"id"`
	Name         string            `tfsdk:"name"`
	Description  string            `tfsdk:"description"`
	Meta         map[string]string `tfsdk:"meta"`
	Capabilities []capabilities    `tfsdk:"capabilities"`
}

type capabilities struct {
	EnabledTaskDrivers   []string `tfsdk:"enabled_task_drivers"`
	DisabledTaskDrivers  []string `tfsdk:"disabled_task_drivers"`
	EnabledNetworkModes  []string `tfsdk:"enabled_network_modes"`
	DisabledNetworkModes []string `tfsdk:"disabled_network_modes"`
}

var namespaceKind = kind[namespace]{
	name:       "namespace",
	attributes: attributes{"id": derivedText, "name": requiredName, "description": optionalText, "meta": optionalMap},
	blocks: blocks{"capabilities": atMostOne(attributes{
		"enabled_task_drivers":   optionalList,
		"disabled_task_drivers":  optionalList,
		"enabled_network_modes":  optionalList,
		"disabled_network_modes": optionalList,
	})},
	replacedBy: []string{"name"},
	scheduler:  true,

	complete: func(m, _, _ *namespace) { m.ID = m.Name },
	toRead:   func(m *namespace) []demand { return []demand{{acl.SeeNamespace.On(m.Name)}} },
	toWrite:  func(_, _ *namespace) []demand { return all(acl.ACLWrite.Need()) },
	toRemove: func(*namespace) []demand { return all(acl.ACLWrite.Need()) },

	identify: func(m *namespace, id string) error {
		m.ID, m.Name = id, id
		return nil
	},
	read:   (*namespace).read,
	write:  (*namespace).write,
	remove: (*namespace).remove,
}

// inNamespace returns the query of a request about something in a namespace.
func inNamespace(name string) string { return "?namespace=" + url.QueryEscape(name) }

// cutNamespace splits an import ID of the form NAME@NAMESPACE, in which the namespace is optional.
func cutNamespace(id string) (name, namespace string) {
	name, namespace = cutLast(id, "@")
	return name, cmp.Or(namespace, nomad.DefaultNamespace)
}

func (m *namespace) target() string { return "/v1/namespace/" + url.PathEscape(m.Name) }

func (m *namespace) read(s site) error {
	var stored nomad.Namespace
	if err := s.get(m.target(), &stored); err != nil {
		return err
	}
	m.Description = stored.Description
	m.Meta = stored.Meta
	m.Capabilities = nil
	if stored.Capabilities != nil {
		m.Capabilities = []capabilities{capabilities(*stored.Capabilities)}
	}
	return nil
}

func (m *namespace) write(s site, _ *namespace) error {
	n := nomad.Namespace{Name: m.Name, Description: m.Description, Meta: m.Meta}
	if len(m.Capabilities) > 0 {
		n.Capabilities = new(nomad.NamespaceCapabilities(m.Capabilities[0]))
	}
	return s.put(m.target(), n, nil)
}

// remove only clears the default namespace, which cannot be deleted.
func (m *namespace) remove(s site) error {
	if m.Name == nomad.DefaultNamespace {
		return s.put(m.target(), nomad.Namespace{Name: m.Name}, nil)
	}
	return s.delete(m.target())
}
