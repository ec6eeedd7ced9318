package catalog

import (
	"crypto/sha256"
	"encoding/binary"
	"net/netip"
	"slices"

	"muster/internal/store"
)

// VirtualRange holds the addresses by which a transparent proxy's application names services. No network routes it.
var VirtualRange = netip.MustParsePrefix("240.0.0.0/4")

// A VirtualIP is the address of a service in the mesh. It follows from the service's name, unless another service has that one.
type VirtualIP struct {
	Service, Address string
	Manual           []string `json:",omitempty" cbor:",omitempty"` // further addresses, which an operator has assigned
	// Configured says that a config entry routes the name, so that it needs no instance.
	Configured bool `json:"-" cbor:"Configured,omitempty"`
}

// VirtualIPs has a row for each service that has been registered in the mesh, or routed, since feature level 2.
var VirtualIPs = store.NewTable("virtual-ips", func(v *VirtualIP) string { return fold(v.Service) }).Since(store.Level2)

var virtualIPsByAddress = store.NewIndex(VirtualIPs, func(v *VirtualIP) []string { return append([]string{v.Address}, v.Manual...) })

func init() {
	Services.OnChangeSince(store.Level2, "30-virtual-ip", func(tx *store.Tx, before, after *Service) {
		for _, service := range present(before, after) {
			if name := service.destination(); name != "" {
				SetConfigured(tx, name, virtualIPOf(tx.Snapshot, name).Configured)
			}
		}
	})
}

// virtualIPOf returns a service's row, or the one that it would get.
func virtualIPOf(s *store.Snapshot, service string) VirtualIP {
	if stored := VirtualIPs.Get(s, fold(service)); stored != nil {
		return *stored
	}
	const size = 1<<28 - 2 // without the first address and the broadcast address
	digest := sha256.Sum256([]byte(fold(service)))
	for n := binary.BigEndian.Uint32(digest[:]); ; n++ {
		var octets [4]byte
		binary.BigEndian.PutUint32(octets[:], 240<<24+1+n%size)
		if address := netip.AddrFrom4(octets).String(); virtualIPsByAddress.First(s, address) == nil {
			return VirtualIP{Service: service, Address: address}
		}
	}
}

// SetConfigured says whether a config entry routes a service, and gives or takes the service's row accordingly.
func SetConfigured(tx *store.Tx, service string, configured bool) {
	v := virtualIPOf(tx.Snapshot, service)
	v.Configured = configured
	if service == fold(service) { // DNS has no letter case, so of several spellings this one counts
		v.Service = service
	}
	saveVirtualIP(tx, v)
}

func saveVirtualIP(tx *store.Tx, v VirtualIP) {
	old := VirtualIPs.Get(tx.Snapshot, fold(v.Service))
	switch {
	case !v.Configured && len(v.Manual) == 0 && !InMesh(tx.Snapshot, v.Service):
		VirtualIPs.Delete(tx, fold(v.Service))
	case old == nil || old.Service != v.Service || old.Configured != v.Configured || !slices.Equal(old.Manual, v.Manual):
		VirtualIPs.Put(tx, &v)
	}
}

// FindVirtualIP returns a service's addresses, or nil if the mesh does not reach it.
func FindVirtualIP(s *store.Snapshot, service string) *VirtualIP {
	if stored := VirtualIPs.Get(s, fold(service)); stored != nil {
		return stored
	}
	if first := servicesByDestination.First(s, fold(service)); first != nil {
		return new(virtualIPOf(s, first.destination()))
	}
	if links, _ := GatewayLinks(s, TerminatingKind, service); len(links) > 0 {
		return new(virtualIPOf(s, service))
	}
	return nil
}

// A VirtualIPAssignment replaces a service's manual addresses, and takes them from any other service.
type VirtualIPAssignment struct {
	Service    string
	ManualVIPs []string
}

// An AssignResult says whether the service has a virtual IP, and which services have lost an address.
type AssignResult struct {
	Found  bool
	Losers []string
}

// AssignVirtualIPs applies an assignment of valid addresses.
var AssignVirtualIPs = store.NewCommand("virtual-ip.assign", func(tx *store.Tx, a VirtualIPAssignment) (result AssignResult, _ error) {
	found := FindVirtualIP(tx.Snapshot, a.Service)
	if found == nil {
		return result, nil
	}
	result.Found = true
	for _, address := range a.ManualVIPs {
		holder := virtualIPsByAddress.First(tx.Snapshot, address)
		if holder == nil || holder.Address == found.Address {
			continue
		}
		rest := *holder
		rest.Manual = slices.DeleteFunc(slices.Clone(rest.Manual), func(other string) bool { return slices.Contains(a.ManualVIPs, other) })
		saveVirtualIP(tx, rest)
		result.Losers = append(result.Losers, holder.Service)
	}
	next := *found
	next.Manual = a.ManualVIPs
	saveVirtualIP(tx, next)
	return result, nil
}).Since(store.Level2)
