package catalog

import (
	"strings"

	"muster/internal/acl"
	"muster/internal/store"
)

// IsSidecar reports whether s is a proxy that is named for its destination, and so is authorised by it.
func (s *Service) IsSidecar() bool {
	fronted, named := strings.CutSuffix(s.Service, acl.SidecarSuffix)
	return named && s.Kind == ProxyKind && fronted == s.Proxy.DestinationServiceName
}

// Need returns what it takes to read or write a stored instance and its checks.
// Every route asks here, and none about the stored name directly.
func (s *Service) Need(permission acl.Permission) acl.Need {
	need := permission.OnStored(s.Service)
	need.Sidecar = s.IsSidecar()
	return need
}

// WriteNeeds returns what it takes to register s over the instance with its ID,
// which may be nil. The agent, the catalog and transactions all ask here.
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
	} else if s.IsSidecar() && !replaced.IsSidecar() { // it merely holds the sidecar's name, and is somebody else's
		needs = append(needs, acl.Need{Permission: acl.ServiceWrite, Name: replaced.Service, Scope: acl.AnyCase, Stored: true})
	}
	return needs
}

// OwnerNeed returns access to the instance or node that a stored check belongs to.
func (c *Check) OwnerNeed(s *store.Snapshot, access acl.Access) acl.Need {
	permission := acl.ServiceRead
	switch {
	case c.ServiceID == "":
		return acl.Node.To(access).OnStored(c.Node)
	case access == acl.Write:
		permission = acl.ServiceWrite
	}
	if strings.HasSuffix(c.ServiceName, acl.SidecarSuffix) { // most checks are spared the look-up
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
	return acl.ServiceRead.OnStored(i.Service.destination())
}
