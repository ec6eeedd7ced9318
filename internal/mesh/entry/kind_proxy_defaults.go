package entry

import (
	"cmp"
	"encoding/json"

	"muster/internal/consul/catalog"
	"muster/internal/lib/proxyconf"
	"muster/internal/store"
)

// ProxyDefaults is the kind that holds the settings of all proxies. Its one entry is named "global".
const ProxyDefaults Kind = "proxy-defaults"

func init() {
	register(kindSpec{
		name:     ProxyDefaults,
		level:    store.Level1,
		order:    2,
		initBody: func(e *Entry) { e.Proxy = new(ProxySettings) },
		document: documentFunc[proxyDocument](func(e *Entry) proxyDocument { return proxyDocument{&e.Header, e.Proxy} }),
		normalize: func(p *parser, e *Entry) {
			e.Name = cmp.Or(e.Name, "global")
			p.requireOneOf("Name", &e.Name, "global")
			e.Proxy.normalize(p)
		},
		readNeeds: meshWideReadNeeds,
		writeNeed: meshWideWriteNeed,
	})
}

type proxyDocument struct {
	*Header
	*ProxySettings
}

// ProxySettings is the body of the proxy-defaults entry.
type ProxySettings struct {
	Config json.RawMessage `json:",omitempty"` // free in form; proxyconf reads it
	Traffic
	AccessLogs *AccessLogs `json:",omitempty" cbor:",omitempty" level:"2"`
}

// AccessLogs says where proxies write a line for each request or connection.
type AccessLogs struct {
	Enabled bool `json:",omitempty"`
	// DisableListenerLogs leaves out the connections that fail in their handshake.
	DisableListenerLogs bool   `json:",omitempty"`
	Type                string `json:",omitempty"`
	Path                string `json:",omitempty"`
	JSONFormat          string `json:",omitempty"`
	TextFormat          string `json:",omitempty"`
}

func (a *AccessLogs) normalize(p *parser) {
	p.requireOneOf("AccessLogs.Type", &a.Type, "stdout", "stderr", "file")
	p.require("AccessLogs", (a.Type == "file") == (a.Path != ""), "in AccessLogs, the Type file and a Path go together")
	p.warnNoEffect("AccessLogs.JSONFormat", a.JSONFormat != "", ownFormat)
	p.warnNoEffect("AccessLogs.TextFormat", a.TextFormat != "", ownFormat)
}

const ownFormat = "Muster's proxy writes fields of its own, in JSON"

func (s *ProxySettings) normalize(p *parser) {
	s.Traffic.normalize(p)
	if s.AccessLogs != nil && *s.AccessLogs == (AccessLogs{}) { // clients send an empty one
		s.AccessLogs = nil
	} else if s.AccessLogs != nil {
		s.AccessLogs.normalize(p)
	}
	config, ignored, err := proxyconf.Parse(s.Config)
	p.require("Config", err == nil, "Config: %v", err)
	const ownOnly = "Config.%s is not supported here: it belongs in each proxy's own registration"
	p.require("Config.bind_port", config.BindPort == 0, ownOnly, "bind_port")
	p.require("Config.local_service_address", config.LocalServiceAddress == "", ownOnly, "local_service_address")
	for _, key := range ignored {
		p.require("Config."+key, !catalog.IsEnvoyOverride(key), "Config sets %.64q, which is not supported: Muster does not configure Envoy", key)
		p.warnNoEffect("Config."+key, true, "Muster's proxy has no such setting or value")
	}
}
