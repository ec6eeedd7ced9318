package entry

import (
	"strings"

	"muster/internal/consul/catalog"
)

// Why a field that is stored has no effect.
const (
	onlyTCP        = "Muster's proxy carries every protocol as TCP"
	notTransparent = "Muster's proxy takes only the traffic that is sent to its ports"
)

// Traffic holds the fields that service-defaults and proxy-defaults share. None of them changes what Muster's proxy does.
type Traffic struct {
	Mode             string                    `json:",omitempty"`
	TransparentProxy *catalog.TransparentProxy `json:",omitempty"`
	MutualTLSMode    string                    `json:",omitempty"`
	MeshGateway      MeshGateway
	Expose           struct{}
}

// MeshGateway says how to reach other datacenters.
type MeshGateway struct {
	Mode string `json:",omitempty"`
}

func (t *Traffic) normalize(p *parser) {
	p.requireOneOf("Mode", &t.Mode, "direct", "transparent")
	p.warnNoEffect("Mode", t.Mode == "transparent", notTransparent)
	p.warnNoEffect("TransparentProxy", t.TransparentProxy != nil && *t.TransparentProxy != catalog.TransparentProxy{}, notTransparent)
	p.requireOneOf("MutualTLSMode", &t.MutualTLSMode, "strict", "permissive")
	p.require("MutualTLSMode", t.MutualTLSMode != "permissive", "MutualTLSMode permissive is not supported: Muster's proxy always requires mutual TLS")
	t.MeshGateway.normalize(p, "MeshGateway.Mode")
}

func (g *MeshGateway) normalize(p *parser, path string) {
	g.Mode = strings.ToLower(g.Mode)
	p.require(path, g.Mode == "" || g.Mode == "none", "%s is not supported, except as none: Muster has no gateways", path)
}
