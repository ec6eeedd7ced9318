package catalog

import (
	"cmp"
	"encoding/json"
	"reflect"
	"strings"

	"muster/internal/api/wire"
	"muster/internal/store"
)

// A ServiceKind says what an instance is. It is empty for an ordinary service.
type ServiceKind string

// ProxyKind marks an instance that stands in front of another service.
const ProxyKind ServiceKind = "connect-proxy"

func init() { store.Enum(store.Level1, ProxyKind) }

// Proxy describes a mesh proxy, to the program that runs it and to those who
// discover it. The catalog keeps the description and acts only on DestinationServiceName.
type Proxy struct {
	DestinationServiceName string            `json:",omitempty" key:"destination_service_name"`
	DestinationServiceID   string            `json:",omitempty" key:"destination_service_id"`
	LocalServiceAddress    string            `json:",omitempty" key:"local_service_address"`
	LocalServicePort       int               `json:",omitempty" key:"local_service_port"`
	LocalServiceSocketPath string            `json:",omitempty" key:"local_service_socket_path"`
	Mode                   string            `json:",omitempty"`
	TransparentProxy       *TransparentProxy `json:",omitempty" key:"transparent_proxy"`
	Config                 json.RawMessage   `json:",omitempty" bexpr:"-"`
	Upstreams              []Upstream        `json:",omitempty"`
	MeshGateway            MeshGateway       `json:",omitzero" cbor:",omitzero" key:"mesh_gateway"`
	Expose                 *Expose           `json:",omitempty" cbor:"Exposed,omitempty" level:"2"`

	// UnusedExpose is always nil. It holds the place of a field in format version 1.
	UnusedExpose *struct {
		Checks bool
		Paths  []json.RawMessage
	} `json:"-" cbor:"Expose,omitempty" key:"-" bexpr:"-"`

	// Normalize refuses these.
	EnvoyExtensions   []json.RawMessage       `json:",omitempty" bexpr:"-" key:"envoy_extensions"`
	LocalServicePorts []Port                  `json:",omitempty" bexpr:"-" key:"local_service_ports"`
	AccessLogs        *struct{ Enabled bool } `json:",omitempty" bexpr:"-" key:"access_logs"`
}

// TransparentProxy holds the settings of a proxy that traffic is redirected to.
type TransparentProxy struct {
	OutboundListenerPort int  `json:",omitempty" key:"outbound_listener_port"`
	DialedDirectly       bool `json:",omitempty" key:"dialed_directly"`
}

// MeshGateway says how traffic reaches another datacenter.
type MeshGateway struct {
	Mode string `json:",omitempty"`
}

// An Upstream is a service that a proxy lets its own service reach.
type Upstream struct {
	DestinationType      string          `json:",omitempty" key:"destination_type"`
	DestinationName      string          `key:"destination_name"`
	DestinationNamespace string          `json:",omitempty" key:"destination_namespace"`
	DestinationPartition string          `json:",omitempty" key:"destination_partition"`
	DestinationPeer      string          `json:",omitempty" key:"destination_peer"`
	DestinationPort      string          `json:",omitempty" key:"destination_port"`
	Datacenter           string          `json:",omitempty"`
	LocalBindAddress     string          `json:",omitempty" key:"local_bind_address"`
	LocalBindPort        int             `json:",omitempty" key:"local_bind_port"`
	LocalBindSocketPath  string          `json:",omitempty" key:"local_bind_socket_path"`
	LocalBindSocketMode  string          `json:",omitempty" key:"local_bind_socket_mode"`
	Config               json.RawMessage `json:",omitempty" bexpr:"-"`
	MeshGateway          MeshGateway     `json:",omitzero" cbor:",omitzero" key:"mesh_gateway"`
}

// Connect says how an instance takes part in the mesh.
type Connect struct {
	Native         bool      `json:",omitempty"`
	SidecarService *struct{} `json:",omitempty" bexpr:"-"` // Normalize refuses it: only an agent makes sidecars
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
	if s.Kind != ProxyKind {
		return ""
	}
	return s.Proxy.DestinationServiceName
}

func (s *Service) normalizeMesh() error {
	s.Proxy = new(*cmp.Or(s.Proxy, noProxy))
	p := s.Proxy
	if err := p.normalizeExpose(); err != nil {
		return wire.BadRequest("Service %.200q has a Proxy.Expose that is not valid: %v", s.Service, err)
	}
	if p.AccessLogs != nil && !p.AccessLogs.Enabled {
		p.AccessLogs = nil
	}
	if len(p.Upstreams) == 0 { // or it would differ from itself once it has been through JSON
		p.Upstreams = nil
	}
	isProxy := s.Kind == ProxyKind
	switch {
	case s.Kind != "" && !isProxy && !s.Kind.IsGateway():
		return wire.BadRequest("Service %.200q has the Kind %.64q, which is neither %s nor one of %s", s.Service, s.Kind, ProxyKind, GatewayKinds)
	case s.Connect.SidecarService != nil:
		return wire.BadRequest("Service %.200q sets Connect.SidecarService, which only an agent takes: use /v1/agent/service/register", s.Service)
	case p.AccessLogs != nil:
		return wire.BadRequest("Service %.200q sets Proxy.AccessLogs: set that in proxy-defaults, or give the proxy -access-log", s.Service)
	case p.envoyField() != "":
		return wire.BadRequest("Service %.200q sets Proxy.%s: Muster does not configure Envoy", s.Service, p.envoyField())
	case isProxy != (p.DestinationServiceName != ""):
		return wire.BadRequest("The Kind %s and Proxy.DestinationServiceName go together", ProxyKind)
	case s.Kind != "" && s.Connect.Native:
		return wire.BadRequest("A proxy cannot also be Connect.Native")
	case s.Kind.IsGateway() && (len(p.Upstreams) > 0 || p.Expose != nil || p.LocalServicePort != 0 || p.LocalServiceSocketPath != ""):
		return wire.BadRequest("A gateway has no upstreams, exposed paths or local service: its config entry says where its traffic goes")
	case s.Kind.IsGateway():
		*p = Proxy{Config: p.Config, MeshGateway: p.MeshGateway}
	case !isProxy:
		*p = Proxy{}
	}
	p.EnvoyExtensions = nil
	p.LocalServicePorts = nil
	return ValidateName("destination service name", p.DestinationServiceName)
}

func (p *Proxy) normalizeExpose() error {
	given := cmp.Or(p.Expose, new(Expose))
	paths, err := NormalizeExposed(given.Paths)
	p.Expose = nil // clients send an empty one
	if given.Checks || len(paths) > 0 {
		p.Expose = &Expose{given.Checks, paths}
	}
	return err
}

// envoyField returns the name of a field that is set and that only Envoy could honour.
func (p *Proxy) envoyField() string {
	switch {
	case len(p.EnvoyExtensions) > 0:
		return "EnvoyExtensions"
	case len(p.LocalServicePorts) > 0:
		return "LocalServicePorts"
	}
	return ""
}

// IsEnvoyOverride reports whether a key of a proxy's Config is one of Envoy's escape
// hatches. They can hold the filters that keep traffic out, so ignoring one is not harmless.
func IsEnvoyOverride(key string) bool {
	key = strings.ToLower(key)
	return strings.HasPrefix(key, "envoy_") && strings.HasSuffix(key, "_json")
}

func (s *Service) sameMesh(other *Service) bool {
	return s.Kind == other.Kind && s.Connect == other.Connect && (s.Kind == "" || reflect.DeepEqual(s.Proxy, other.Proxy))
}
