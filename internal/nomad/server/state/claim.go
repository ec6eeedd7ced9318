package state

import (
	"iter"
	"slices"

	"github.com/hashicorp/nomad/api"

	"muster/internal/nomad/jobspec"
	"muster/internal/nomad/nodeapi"
)

// A Claim names one thing on a node that an allocation holds for itself, as opposed to an
// amount of a resource, which is a nodeapi.Load. The planner and Apply both refuse an allocation
// whose claim is in its node's Usage. Claims are ports, cores and devices; the stored names are those of ports.
type Claim struct {
	// Scope is what the number belongs to. For a port, it is the IP address, and for a core it is coreScope.
	// A device has no number, and a Scope of its own.
	Scope  string `cbor:"IP"`
	Number int
}

// PortClaim returns the claim on a port of one of a node's addresses.
func PortClaim(ip string, port int) Claim { return Claim{Scope: ip, Number: port} }

// Claims yields what the allocation holds on its node, each claim with the label that the job gives it. Only a port has one.
func (a *Alloc) Claims() iter.Seq2[string, Claim] {
	return func(yield func(string, Claim) bool) {
		for _, port := range a.Ports {
			if !yield(port.Label, PortClaim(port.HostIP, port.Value)) {
				return
			}
		}
		for _, core := range a.Cores {
			if !yield("", Claim{Scope: coreScope, Number: int(core)}) {
				return
			}
		}
		for _, device := range a.Devices {
			if !yield("", device.Claim()) {
				return
			}
		}
	}
}

// Holds reports whether an allocation on the node holds a claim.
func (u *Usage) Holds(c Claim) bool { return slices.Contains(u.Claims, c) }

// Fits reports whether a node with this usage and that capacity can take a new allocation of group.
func (u *Usage) Fits(a *Alloc, group *api.TaskGroup, capacity nodeapi.Load) bool {
	if u.Load.Plus(a.Load).Exceeds(capacity) != "" {
		return false
	}
	for label, claim := range a.Claims() {
		if u.Holds(claim) && !sharesClaim(group, label) {
			return false
		}
	}
	return true
}

// sharesClaim reports whether a group may take the claim with that label although
// another allocation holds it, as it may a static port with ignore_collision.
func sharesClaim(group *api.TaskGroup, label string) bool {
	return slices.ContainsFunc(jobspec.Ports(group), func(port jobspec.Port) bool { return port.Key() == label && port.IgnoreCollision })
}
