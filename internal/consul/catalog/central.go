package catalog

import (
	"muster/internal/api/route"
	"muster/internal/store"
)

// CentralConfig gives the catalog's routes the settings of the mesh's config entries, for ?merge-central-config.
// The zero value has no settings.
type CentralConfig struct {
	// Merge returns a copy of a proxy's registration, with the central settings in the fields that it leaves unset.
	Merge func(*route.Request, *Proxy) *Proxy
	// Topics are touched by every change to the settings.
	Topics []store.Topic
}

const mergeFlag = "merge-central-config"

// apply returns s or, if s is a proxy and the request has ?merge-central-config, a copy with the central settings.
func (c CentralConfig) apply(r *route.Request, s *Service) *Service {
	if s.Kind != ProxyKind || c.Merge == nil || !r.Query.Has(mergeFlag) {
		return s
	}
	s = new(*s)
	s.Proxy = c.Merge(r, s.Proxy)
	return s
}

// watch is the AlsoWatch of the routes that call apply.
func (c CentralConfig) watch(r *route.Request) []store.Topic {
	if r.Query.Has(mergeFlag) {
		return c.Topics
	}
	return nil
}
