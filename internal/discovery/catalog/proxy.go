package catalog

import (
	"encoding/json"
	"reflect"

	"muster/internal/route"
	"muster/internal/store"
)

// ProxyKind marks an instance that stands in front of another service.
const ProxyKind = "connect-proxy"

// Proxy describes a mesh proxy to those who discover it. The catalog keeps the
// description and acts only on DestinationServiceName.
type Proxy struct {
	DestinationServiceName string            `json:",omitempty"`
	DestinationServiceID   string            `json:",omitempty"`
	LocalServiceAddress    string            `json:",omitempty"`
	LocalServicePort       int               `json:",omitempty"`
	LocalServiceSocketPath string            `json:",omitempty"`
	Mode                   string            `json:",omitempty"`
	TransparentProxy       *TransparentProxy `json:",omitempty"`
	Config                 json.RawMessage   `json:",omitempty" bexpr:"-"`
	Upstreams              []Upstream        `json:",omitempty"`

	// Normalize refuses these.
	Expose *struct {
		Checks bool
		Paths  []struct{}
	} `json:",omitempty" bexpr:"-"`
	EnvoyExtensions []struct{} `json:",omitempty" bexpr:"-"`
}

// TransparentProxy holds the settings of a proxy that traffic is redirected to.
type TransparentProxy struct {
	OutboundListenerPort int  `json:",omitempty"`
	DialedDirectly       bool `json:",omitempty"`
}

// An Upstream is a service that a proxy offers to its own.
type Upstream struct {
	DestinationType     string `json:",omitempty"`
	DestinationName     string
	Datacenter          string          `json:",omitempty"`
	LocalBindAddress    string          `json:",omitempty"`
	LocalBindPort       int             `json:",omitempty"`
	LocalBindSocketPath string          `json:",omitempty"`
	Config              json.RawMessage `json:",omitempty" bexpr:"-"`
}

// Connect says how an instance takes part in the mesh.
type Connect struct {
	Native         bool      `json:",omitempty"`
	SidecarService *struct{} `json:",omitempty" bexpr:"-"` // Normalize refuses it
}

var servicesByDestination = store.NewIndex(Services, func(s *Service) []string {
	if name := s.destination(); name != "" {
		return []string{fold(name)}
	}
	return nil
})

// destination returns the service that mesh traffic to s reaches, if any.
func (s *Service) destination() string {
	if s.Connect.Native {
		return s.Service
	}
	return s.Proxy.DestinationServiceName
}

func (s *Service) normalizeMesh() error {
	p := &s.Proxy
	if p.Expose != nil && !p.Expose.Checks && len(p.Expose.Paths) == 0 { // clients send an empty one
		p.Expose = nil
	}
	isProxy := s.Kind == ProxyKind
	switch {
	case s.Kind != "" && !isProxy:
		return route.BadRequest("Service %.200q has the Kind %.64q: Muster supports no gateways", s.Service, s.Kind)
	case s.Connect.SidecarService != nil:
		return route.BadRequest("Service %.200q sets Connect.SidecarService: Muster runs no mesh proxies", s.Service)
	case p.Expose != nil || len(p.EnvoyExtensions) > 0:
		return route.BadRequest("Service %.200q sets Proxy.Expose or Proxy.EnvoyExtensions: Muster does not configure Envoy", s.Service)
	case isProxy != (p.DestinationServiceName != ""):
		return route.BadRequest("The Kind %s and Proxy.DestinationServiceName go together", ProxyKind)
	case isProxy && s.Connect.Native:
		return route.BadRequest("A proxy cannot also be Connect.Native")
	case !isProxy:
		*p = Proxy{}
	}
	return ValidateName("destination service name", p.DestinationServiceName)
}

func (s *Service) sameMesh(other *Service) bool {
	return s.Kind == other.Kind && s.Connect == other.Connect && (s.Kind == "" || reflect.DeepEqual(s.Proxy, other.Proxy))
}
