package catalog

import (
	"muster/internal/api/route"
	"muster/internal/store"
)

// CentralConfig is the mesh's central settings. The package that keeps them sets it, in init.
var CentralConfig struct {
	// Merge returns a copy of a proxy's description, with what the settings say where it says nothing.
	Merge func(*route.Request, *Proxy) *Proxy
	// Topics are touched by every change to the settings.
	Topics []store.Topic
}

const mergeFlag = "merge-central-config"

// merged returns s as the request asks for it.
func merged(r *route.Request, s *Service) *Service {
	if s.Kind != ProxyKind || !r.Query.Has(mergeFlag) {
		return s
	}
	s = new(*s)
	s.Proxy = CentralConfig.Merge(r, s.Proxy)
	return s
}

// watchCentral is the AlsoWatch of the routes that call merged.
func watchCentral(r *route.Request) []store.Topic {
	if r.Query.Has(mergeFlag) {
		return CentralConfig.Topics
	}
	return nil
}
