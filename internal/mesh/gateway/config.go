// Package gateway works out, from the config entries, what each gateway is to do, and serves that to its proxies.
package gateway

import (
	"time"

	"muster/internal/lib/proxyconf"
	"muster/internal/mesh/chain"
	"muster/internal/mesh/entry"
	"muster/internal/mesh/match"
)

// ConfigPath is where a gateway's Config is served. Its kind and name follow.
const ConfigPath = "/v1/muster/gateway/"

// A Config is all that one gateway needs besides its services' chains and instances.
type Config struct {
	Listeners []Listener `json:",omitempty"` // of an ingress or API gateway
	Services  []Service  `json:",omitempty"` // of a terminating or mesh gateway
	// Faults say what the gateway does not serve, and why.
	Faults []string `json:",omitempty"`
}

// A Service is one that callers in the mesh ask for by its server name, or by that of a subset.
type Service struct {
	entry.LinkedService
	Subsets map[string]chain.Subset `json:",omitempty"`
}

// A Listener is a port for callers outside the mesh. One for tcp has a single host, rule and backend.
type Listener struct {
	Port         int
	Protocol     string
	TLS          *TLS `json:",omitempty"`
	MaxHeadersKB int  `json:",omitempty"`
	Hosts        []Host
}

// TLS holds a listener's certificates.
type TLS struct {
	entry.TLSVersions
	// SignedHosts are the names in a certificate that the gateway gets from the mesh's CA.
	SignedHosts []string         `json:",omitempty"`
	Pairs       []KeyPair        `json:",omitempty"`
	Files       []entry.KeyFiles `json:",omitempty"`
}

// A KeyPair is in PEM. Its key is a plain string, because it is meant to be sent.
type KeyPair struct{ Certificate, PrivateKey string }

// A Host holds rules for some names. In a name, a * at the start or the end stands for any text.
type Host struct {
	Names []string
	Rules []Rule
}

// A Rule divides among its backends the requests that meet any of its matches.
type Rule struct {
	Matches  []*match.HTTP
	Backends []Backend
}

// A Backend is a service's chain, and what is done to a request before it goes there.
type Backend struct {
	Service                         string
	Weight                          int
	Limits                          proxyconf.Limits      `json:",omitzero"`
	Rewrite                         string                `json:",omitempty"`
	Retries                         *chain.Retries        `json:",omitempty"`
	RequestTimeout, IdleTimeout     time.Duration         `json:",omitempty"`
	RequestHeaders, ResponseHeaders []chain.HeaderChanges `json:",omitempty"`
}

var everyRequest = []*match.HTTP{{PathPrefix: "/"}}

// only returns a host whose requests all go to one backend.
func only(b Backend, names ...string) Host {
	b.Weight = 1
	return Host{names, []Rule{{everyRequest, []Backend{b}}}}
}
