package catalog

import (
	"cmp"
	"maps"
	"math"
	"net/netip"
	"slices"
	"strings"

	"muster/internal/api/wire"
	"muster/internal/store"
)

// A Service is one instance of a service, on one node.
type Service struct {
	Node string `json:"-" cbor:"Node" bexpr:"-"`

	Kind              ServiceKind `json:",omitempty"`
	ID                string
	Service           string `key:"service,name"`
	Tags              []string
	Address           string
	SocketPath        string             `json:",omitempty"`
	TaggedAddresses   map[string]Address `json:",omitempty"`
	Meta              map[string]string
	Port              int
	Ports             []Port `json:",omitempty"`
	Weights           Weights
	EnableTagOverride bool
	Proxy             *Proxy `cbor:",omitzero"`
	Connect           Connect
	Locality          *Locality `json:",omitempty"`
	store.Stamp
}

// An Address is another way to reach an instance.
type Address struct {
	Address string
	Port    int
}

// A Port is one of an instance's named ports.
type Port struct {
	Name    string
	Port    int
	Default bool
}

// Weights are an instance's share of traffic in SRV records, by its health.
type Weights struct{ Passing, Warning int }

// Services is keyed by node and ID. Other packages only read it and hook onto it.
var Services = store.NewTable("services", func(s *Service) string { return store.Key(fold(s.Node), s.ID) })

var servicesByName = store.NewIndex(Services, func(s *Service) []string { return []string{fold(s.Service)} })

// GetService returns an instance, or nil.
func GetService(s *store.Snapshot, node, id string) *Service {
	return Services.Get(s, store.Key(fold(node), id))
}

// ServicesOn returns a node's instances by ID.
func ServicesOn(s *store.Snapshot, node string) []*Service {
	return slices.Collect(Services.Scan(s, store.Key(fold(node), "")))
}

// HasTag reports whether the instance has tag, in any letter case.
func (s *Service) HasTag(tag string) bool {
	return slices.ContainsFunc(s.Tags, func(have string) bool { return strings.EqualFold(have, tag) })
}

// HasMeta reports whether the instance has all those metadata pairs.
func (s *Service) HasMeta(pairs map[string]string) bool { return hasPairs(s.Meta, pairs) }

// DefaultPort returns Port or, for an instance with named ports, the default one.
func (s *Service) DefaultPort() int {
	for _, port := range s.Ports {
		if port.Default {
			return port.Port
		}
	}
	return s.Port
}

// Normalize fills in defaults, and refuses an instance that cannot be stored.
func (s *Service) Normalize() error {
	s.ID = cmp.Or(s.ID, s.Service)
	if s.Tags == nil {
		s.Tags = []string{}
	}
	if s.Weights == (Weights{}) {
		s.Weights = Weights{1, 1}
	}
	if len(s.Meta) == 0 {
		s.Meta = nil
	}
	address, _ := netip.ParseAddr(strings.Trim(s.Address, "[]"))
	switch {
	case s.Service == "":
		return wire.BadRequest("Missing service name")
	case address.IsUnspecified():
		return wire.BadRequest("Invalid service address %q: nobody can connect to it", s.Address)
	case s.SocketPath != "" && (s.Address != "" || s.Port != 0):
		return wire.BadRequest("A service has either a SocketPath or an Address and Port")
	case s.Weights.Passing < 1 || s.Weights.Warning < 0 || max(s.Weights.Passing, s.Weights.Warning) > math.MaxUint16:
		return wire.BadRequest("Invalid Weights: Passing must be from 1, and Warning from 0, to %d", math.MaxUint16)
	}
	err := cmp.Or(ValidateName("service name", s.Service), ValidateName("service ID", s.ID),
		ValidateName("service address", s.Address), ValidateMeta("service", s.Meta), s.validatePorts())
	if err != nil {
		return err
	}
	return s.normalizeMesh()
}

func (s *Service) validatePorts() error {
	numbers := []int{s.Port}
	defaults := 0
	names := map[string]bool{}
	for _, address := range s.TaggedAddresses {
		numbers = append(numbers, address.Port)
	}
	for _, port := range s.Ports {
		if port.Name == "" || names[fold(port.Name)] || port.Port == 0 {
			return wire.BadRequest("Each of Ports needs a number and a name of its own")
		}
		if port.Default {
			defaults++
		}
		numbers = append(numbers, port.Port)
		names[fold(port.Name)] = true
	}
	switch {
	case slices.Min(numbers) < 0 || slices.Max(numbers) > math.MaxUint16:
		return wire.BadRequest("Invalid service port: it must be from 0 to %d", math.MaxUint16)
	case len(s.Ports) > 0 && defaults != 1:
		return wire.BadRequest("Exactly one of Ports must be the default")
	case len(s.Ports) > 0 && s.Port != 0 && s.Port != s.DefaultPort():
		return wire.BadRequest("A service has either a Port or Ports")
	}
	return nil
}

// Same reports whether two normalized instances differ in nothing but node and stamp.
func (s *Service) Same(other *Service) bool {
	return other != nil && s.sameMesh(other) && s.ID == other.ID && s.Service == other.Service && slices.Equal(s.Tags, other.Tags) &&
		s.Address == other.Address && s.SocketPath == other.SocketPath && maps.Equal(s.TaggedAddresses, other.TaggedAddresses) &&
		maps.Equal(s.Meta, other.Meta) && s.Port == other.Port && slices.Equal(s.Ports, other.Ports) && s.Weights == other.Weights &&
		s.EnableTagOverride == other.EnableTagOverride && sameLocality(s.Locality, other.Locality)
}

// PutService stores a normalized instance on a node and returns its row.
func PutService(tx *store.Tx, node string, s Service) (*Service, error) {
	host := GetNode(tx.Snapshot, node)
	if host == nil {
		return nil, wire.BadRequest("Missing node registration: there is no node %q", node)
	}
	stored := GetService(tx.Snapshot, node, s.ID)
	if s.Same(stored) {
		return stored, nil
	}
	s.Node = host.Node
	s.Stamp = store.Stamp{}
	if stored != nil {
		s.Stamp = stored.Stamp
	}
	s.Stamp = s.Next(tx)
	Services.Put(tx, &s)
	for _, check := range checksOf(tx.Snapshot, node, s.ID) { // a check's row repeats its service's name and tags
		if _, err := PutCheck(tx, *check); err != nil {
			return nil, err
		}
	}
	return &s, nil
}

// DeleteService removes an instance with its checks.
func DeleteService(tx *store.Tx, node, id string) {
	if GetService(tx.Snapshot, node, id) == nil {
		return
	}
	for _, check := range checksOf(tx.Snapshot, node, id) {
		DeleteCheck(tx, node, check.CheckID)
	}
	Services.Delete(tx, store.Key(fold(node), id))
}
