package catalog

import (
	"cmp"
	"strings"

	"muster/internal/acl"
	"muster/internal/store"
)

// IsSidecar reports whether s is a proxy that is named for its destination, and so is authorised by it.
func (s *Service) IsSidecar() bool {
	destination, named := strings.CutSuffix(s.Service, acl.SidecarSuffix)
	return named && s.Kind == ProxyKind && destination == s.Proxy.DestinationServiceName
}

// Need returns what it takes to read or write a stored instance and its checks.
// Every route must use it, rather than a need on the stored name, so that sidecars are treated alike everywhere.
func (s *Service) Need(permission acl.Permission) acl.Need {
	need := permission.OnStored(s.Service)
	need.Sidecar = s.IsSidecar()
	return need
}

// WriteNeeds returns what it takes to register s in place of the instance with its ID,
// which may be nil. The agent's routes, the catalog's and transactions all use it.
func (s *Service) WriteNeeds(replaced *Service) []acl.Need {
	own := acl.ServiceWrite.Over(acl.AnyCase, s.Service)
	own.Sidecar = s.IsSidecar()
	needs := []acl.Need{own}
	if s.Kind == ProxyKind { // it will be handed that service's traffic
		needs = append(needs, acl.ServiceWrite.Over(acl.AnyCase, s.Proxy.DestinationServiceName))
	}
	if replaced == nil {
		return needs
	}
	if replaced.Kind == ProxyKind && replaced.destination() != s.destination() {
		needs = append(needs, acl.ServiceWrite.OnStored(replaced.destination()))
	}
	if replaced.Service != s.Service {
		needs = append(needs, replaced.Need(acl.ServiceWrite))
	} else if s.IsSidecar() && !replaced.IsSidecar() { // the replaced instance only has a sidecar's name, and belongs to somebody else
		needs = append(needs, acl.Need{Permission: acl.ServiceWrite, Name: replaced.Service, Scope: acl.AnyCase, Stored: true})
	}
	return needs
}

// OwnerNeed returns the need for access to the instance or node that a stored check belongs to.
func (c *Check) OwnerNeed(s *store.Snapshot, access acl.Access) acl.Need {
	permission := acl.ServiceRead
	switch {
	case c.ServiceID == "":
		return acl.Node.To(access).OnStored(c.Node)
	case access == acl.Write:
		permission = acl.ServiceWrite
	}
	if strings.HasSuffix(c.ServiceName, acl.SidecarSuffix) { // only a sidecar's check needs the look-up
		return GetService(s, c.Node, c.ServiceID).Need(permission)
	}
	return permission.OnStored(c.ServiceName)
}

// ReadNeeds returns what it takes to see a stored check in the catalog.
func (c *Check) ReadNeeds(s *store.Snapshot) []acl.Need {
	if c.ServiceID == "" {
		return []acl.Need{acl.NodeRead.OnStored(c.Node)}
	}
	return []acl.Need{acl.NodeRead.OnStored(c.Node), c.OwnerNeed(s, acl.Read)}
}

// ReadNeeds returns what it takes to see the instance.
func (i Instance) ReadNeeds() (node, service acl.Need) {
	return acl.NodeRead.OnStored(i.Node.Node), i.Service.Need(acl.ServiceRead)
}

// DestinationNeed returns what it takes, beside ReadNeeds, to find the instance by the service whose mesh traffic it takes.
func (i Instance) DestinationNeed() acl.Need {
	return acl.ServiceRead.OnStored(cmp.Or(i.linked, i.Service.destination()))
}

// WriteNeeds returns what it takes to store c: write on its node or instance, and on that of
// the check that it replaces. with is an instance that is being registered, and authorised,
// along with c; it may be nil.
func (c *Check) WriteNeeds(s *store.Snapshot, with *Service) []acl.Need {
	var needs []acl.Need
	if c.ServiceID == "" {
		needs = append(needs, NodeWriteNeed(s, c.Node))
	} else if owner := GetService(s, c.Node, c.ServiceID); owner != nil && (with == nil || with.ID != owner.ID) {
		needs = append(needs, owner.Need(acl.ServiceWrite))
	}
	if replaced := GetCheck(s, c.Node, c.CheckID); replaced != nil && replaced.ServiceID != c.ServiceID {
		needs = append(needs, replaced.OwnerNeed(s, acl.Write))
	}
	return needs
}

// NodeWriteNeed returns the need to write the node with that name. The catalog ignores the letter case of
// node names, and ACL rules do not. So if the node is stored in another letter case, the need is on that spelling.
func NodeWriteNeed(s *store.Snapshot, name string) acl.Need {
	if node := GetNode(s, name); node != nil && node.Node != name {
		return acl.NodeWrite.OnStored(node.Node)
	}
	return acl.NodeWrite.Over(acl.AnyCase, name)
}

// WriteNeeds returns what it takes to store n: write on it, and on any node that it replaces.
func (n *Node) WriteNeeds(s *store.Snapshot) []acl.Need {
	needs := []acl.Need{acl.NodeWrite.Over(acl.AnyCase, n.Node)}
	for _, replaced := range []*Node{GetNode(s, n.Node), nodesByID.First(s, fold(n.ID))} {
		if replaced != nil && replaced.Node != n.Node {
			needs = append(needs, acl.NodeWrite.OnStored(replaced.Node))
		}
	}
	return needs
}
