package provider

import (
	"errors"
	"strings"

	consul "github.com/hashicorp/consul/api"

	"muster/internal/acl"
	"muster/internal/api/client"
)

type node struct {
	ID         string            `tfsdk:"id"`
	Datacenter string            `tfsdk:"datacenter"`
	Name       string            `tfsdk:"name"`
	Address    string            `tfsdk:"address"`
	Meta       map[string]string `tfsdk:"meta"`
}

var nodeKind = kind[node]{
	name:       "node",
	attributes: attributes{"id": derivedText, "datacenter": defaultedName, "name": requiredName, "address": requiredName, "meta": optionalMap},
	replacedBy: []string{"name"},
	datacenter: func(m *node) *string { return &m.Datacenter },

	complete: func(m, _, _ *node) { m.ID = m.Name },
	toRead:   func(m *node) []demand { return all(acl.NodeRead.Over(acl.AnyCase, m.Name)) },
	toWrite:  func(m, _ *node) []demand { return all(acl.NodeWrite.Over(acl.AnyCase, m.Name)) },
	toRemove: func(m *node) []demand { return all(acl.NodeWrite.Over(acl.AnyCase, m.Name)) },

	identify: func(m *node, id string) error {
		m.ID, m.Name = id, id
		return nil
	},
	read:  (*node).read,
	write: (*node).write,
	remove: func(m *node, s site) error {
		return s.put("/v1/catalog/deregister", consul.CatalogDeregistration{Node: m.Name}, nil)
	},
}

// readNode returns a node with those of its instances that the token may read.
func readNode(s site, name string) (found consul.CatalogNode, err error) {
	err = s.get("/v1/catalog/node/"+client.EscapePath(name), &found)
	if err == nil && (found.Node == nil || !strings.EqualFold(found.Node.Node, name)) { // the route also finds nodes by ID
		return consul.CatalogNode{}, errGone
	}
	return found, err
}

func (m *node) read(s site) error {
	found, err := readNode(s, m.Name)
	if err == nil {
		m.Address = found.Node.Address
		m.Meta = found.Node.Meta
	}
	return err
}

func (m *node) write(s site, _ *node) error {
	registration := consul.CatalogRegistration{Node: m.Name, Address: m.Address, NodeMeta: m.Meta}
	if found, err := readNode(s, m.Name); err == nil { // what has no attribute stays
		registration.TaggedAddresses = found.Node.TaggedAddresses
		registration.Locality = found.Node.Locality
	} else if !errors.Is(err, errGone) {
		return err
	}
	return s.put("/v1/catalog/register", registration, nil)
}
