package provider

import (
	"fmt"
	"net/url"

	nomad "github.com/hashicorp/nomad/api"

	"muster/internal/acl"
)

// A nodePool is the muster_node_pool resource, and also the body of its requests.
type nodePool struct {
	ID          string            `tfsdk:"id" json:"-"`
	Name        string            `tfsdk:"name"`
	Description string            `tfsdk:"description"`
	Meta        map[string]string `tfsdk:"meta"`
}

// A pool may be created over an existing one, since a node that names a pool creates it.
var nodePoolKind = kind[nodePool]{
	name:       "node_pool",
	attributes: attributes{"id": derivedText, "name": requiredName, "description": optionalText, "meta": optionalMap},
	replacedBy: []string{"name"},
	scheduler:  true,

	validate: func(m *nodePool) ([]string, error) {
		if m.Name == nomad.NodePoolAll || m.Name == nomad.NodePoolDefault {
			return nil, fmt.Errorf("the node pool %q is built in, and cannot be changed", m.Name)
		}
		return nil, nil
	},
	complete: func(m, _, _ *nodePool) { m.ID = m.Name },
	toRead:   func(m *nodePool) []demand { return all(acl.NodePoolRead.On(m.Name)) },
	toWrite:  func(m, _ *nodePool) []demand { return all(acl.NodePoolWrite.On(m.Name)) },
	toRemove: func(m *nodePool) []demand { return all(acl.NodePoolDelete.On(m.Name)) },

	identify: func(m *nodePool, id string) error {
		m.ID, m.Name = id, id
		return nil
	},
	read: func(m *nodePool, s site) error {
		*m = nodePool{ID: m.ID, Name: m.Name}
		return s.get(m.target(), m)
	},
	write:  func(m *nodePool, s site, _ *nodePool) error { return s.put(m.target(), m, nil) },
	remove: func(m *nodePool, s site) error { return s.delete(m.target()) },
}

func (m *nodePool) target() string { return "/v1/node/pool/" + url.PathEscape(m.Name) }
