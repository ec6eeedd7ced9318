package entry

import (
	"math"

	"muster/internal/consul/catalog"
	"muster/internal/store"
)

const byVirtualIPOnly = "a transparent proxy reaches the mesh only by virtual IPs"

// Traffic holds the fields that service-defaults and proxy-defaults share.
type Traffic struct {
	Mode             string                    `json:",omitempty"`
	TransparentProxy *catalog.TransparentProxy `json:",omitempty"`
	MutualTLSMode    string                    `json:",omitempty"`
	MeshGateway      MeshGateway
	Expose           struct {
		Checks bool                  `json:",omitempty" cbor:",omitempty" level:"2"`
		Paths  []catalog.ExposedPath `json:",omitempty" cbor:",omitempty" level:"2"`
	}
}

// MeshGateway says how to reach other datacenters.
type MeshGateway struct {
	Mode string `json:",omitempty"`
}

var gatewayModes = []string{"none", "local", "remote"}

func init() {
	store.NewFeature(store.Level2, "a mesh gateway's mode", func(g MeshGateway) bool { return g.Mode != "" && g.Mode != "none" })
}

func (t *Traffic) normalize(p *parser) {
	p.requireOneOf("Mode", &t.Mode, "direct", "transparent")
	if t.TransparentProxy != nil {
		p.requireRange("TransparentProxy.OutboundListenerPort", t.TransparentProxy.OutboundListenerPort, math.MaxUint16)
		p.warnNoEffect("TransparentProxy.DialedDirectly", t.TransparentProxy.DialedDirectly, byVirtualIPOnly)
	}
	p.requireOneOf("MutualTLSMode", &t.MutualTLSMode, "strict", "permissive")
	p.require("MutualTLSMode", t.MutualTLSMode != "permissive", "MutualTLSMode permissive is not supported: Muster's proxy always requires mutual TLS")
	t.MeshGateway.normalize(p, "MeshGateway.Mode")
	var err error
	t.Expose.Paths, err = catalog.NormalizeExposed(t.Expose.Paths)
	p.requireNoError("Expose", err)
	p.warnNoEffect("Expose.Checks", t.Expose.Checks, "an agent exposes checks only for a proxy whose own registration says so")
}

func (g *MeshGateway) normalize(p *parser, path string) {
	p.requireOneOf(path, &g.Mode, gatewayModes...)
}
