package ca

import (
	"fmt"
	"net/url"

	"muster/internal/api/wire"
	"muster/internal/consul/catalog"
	"muster/internal/lib/pattern"
)

// An Identity is what a certificate of the mesh names: a service, or a client agent's node.
type Identity struct {
	TrustDomain, Datacenter string
	Service, Node           string // one of the two
}

// URI returns the identity's SPIFFE ID.
func (id Identity) URI() *url.URL {
	uri := &url.URL{Scheme: "spiffe", Host: id.TrustDomain, Path: "/ns/default/dc/" + id.Datacenter + "/svc/" + id.Service}
	if id.Node != "" { // a node's name may hold anything
		uri.Path = agentPath(id.Datacenter) + id.Node
		uri.RawPath = agentPath(id.Datacenter) + url.PathEscape(id.Node)
	}
	return uri
}

func agentPath(datacenter string) string { return "/agent/client/dc/" + datacenter + "/id/" }

const segment = catalog.MeshNamePattern

var serviceURI = pattern.New(`^spiffe://(` + segment + `)/ns/default/dc/(` + segment + `)/svc/(` + segment + `)$`)

// CheckServiceName refuses a name that cannot stand in a SPIFFE ID.
func CheckServiceName(name string) error {
	if !catalog.IsMeshName(name) {
		return wire.BadRequest("Invalid service name %.300q: in the mesh a name is 1 to 256 letters, digits, dots, dashes and underscores", name)
	}
	return nil
}

// ParseService reads the SPIFFE ID of a service.
func ParseService(uri string) (Identity, error) {
	parts := serviceURI().FindStringSubmatch(uri)
	if parts == nil || CheckServiceName(parts[3]) != nil {
		return Identity{}, fmt.Errorf("%.400q is not of the form spiffe://TRUST-DOMAIN/ns/default/dc/DATACENTER/svc/SERVICE", uri)
	}
	return Identity{TrustDomain: parts[1], Datacenter: parts[2], Service: parts[3]}, nil
}
