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
}

func (s *ProxySettings) normalize(p *parser) {
	s.Traffic.normalize(p)
	config, ignored, err := proxyconf.Parse(s.Config)
	p.require("Config", err == nil, "Config: %v", err)
	const ownOnly = "Config.%s is not supported here: it belongs in each proxy's own registration"
	p.require("Config.bind_port", config.BindPort == 0, ownOnly, "bind_port")
	p.require("Config.local_service_address", config.LocalServiceAddress == "", ownOnly, "local_service_address")
	for _, key := range ignored {
		p.require("Config."+key, !catalog.IsEnvoyOverride(key), "Config sets %.64q, which is not supported: Muster does not configure Envoy", key)
		p.warnNoEffect("Config."+key, true, "Muster's proxy has no such setting")
	}
}
