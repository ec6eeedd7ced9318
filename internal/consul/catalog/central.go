package catalog

import (
	"muster/internal/api/route"
	"muster/internal/store"
)

// CentralConfig gives the catalog's routes the settings of the mesh's config entries, for ?merge-central-config.
// Package mesh/entry, which imports this one, sets it in init.
var CentralConfig struct {
	// Merge returns a copy of a proxy's registration, with the central settings in the fields that it leaves unset.
	Merge func(*route.Request, *Proxy) *Proxy
	// Topics are touched by every change to the settings.
	Topics []store.Topic
}

const mergeFlag = "merge-central-config"

// withCentralConfig returns s or, if s is a proxy and the request has ?merge-central-config, a copy with the central settings.
func withCentralConfig(r *route.Request, s *Service) *Service {
	if s.Kind != ProxyKind || !r.Query.Has(mergeFlag) {
		return s
	}
	s = new(*s)
	s.Proxy = CentralConfig.Merge(r, s.Proxy)
	return s
}

// watchCentral is the AlsoWatch of the routes that call withCentralConfig.
func watchCentral(r *route.Request) []store.Topic {
	if r.Query.Has(mergeFlag) {
		return CentralConfig.Topics
	}
	return nil
}
