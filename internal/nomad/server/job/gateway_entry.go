package job

import (
	consulapi "github.com/hashicorp/consul/api"
	"github.com/hashicorp/nomad/api"

	"muster/internal/nomad/jobspec"
)

// gatewayEntries returns the config entries of a prepared job's ingress and terminating gateways.
// A job that is stopped has none.
func gatewayEntries(spec *api.Job) (entries []consulapi.ConfigEntry) {
	if *spec.Stop {
		return nil
	}
	for s := range jobspec.Gateways(spec) {
		if g := jobspec.Gateway(s); g.Ingress != nil {
			entries = append(entries, ingressEntry(s.Name, g.Ingress))
		} else if g.Terminating != nil {
			entries = append(entries, terminatingEntry(s.Name, g.Terminating))
		}
	}
	return entries
}

func ingressEntry(name string, block *api.ConsulIngressConfigEntry) consulapi.ConfigEntry {
	entry := &consulapi.IngressGatewayConfigEntry{Kind: consulapi.IngressGateway, Name: name}
	if tls := block.TLS; tls != nil {
		entry.TLS = consulapi.GatewayTLSConfig{Enabled: tls.Enabled, TLSMinVersion: tls.TLSMinVersion, TLSMaxVersion: tls.TLSMaxVersion}
	}
	for _, l := range block.Listeners {
		listener := consulapi.IngressListener{Port: l.Port, Protocol: l.Protocol}
		for _, s := range l.Services {
			listener.Services = append(listener.Services, consulapi.IngressService{
				Name: s.Name, Hosts: s.Hosts,
				RequestHeaders: (*consulapi.HTTPHeaderModifiers)(s.RequestHeaders), ResponseHeaders: (*consulapi.HTTPHeaderModifiers)(s.ResponseHeaders),
				MaxConnections: s.MaxConnections, MaxPendingRequests: s.MaxPendingRequests, MaxConcurrentRequests: s.MaxConcurrentRequests,
			})
		}
		entry.Listeners = append(entry.Listeners, listener)
	}
	return entry
}

func terminatingEntry(name string, block *api.ConsulTerminatingConfigEntry) consulapi.ConfigEntry {
	entry := &consulapi.TerminatingGatewayConfigEntry{Kind: consulapi.TerminatingGateway, Name: name}
	for _, s := range block.Services {
		entry.Services = append(entry.Services, consulapi.LinkedService{Name: s.Name, CAFile: s.CAFile, CertFile: s.CertFile, KeyFile: s.KeyFile, SNI: s.SNI})
	}
	return entry
}
