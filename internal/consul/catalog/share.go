package catalog

import (
	"maps"
	"reflect"
	"slices"

	"muster/internal/store"
)

// Few instances are proxies and few checks have a definition, yet those would be half of each
// row. All the others point here. A row that is neither normalized nor stored may have nil.
var (
	noProxy = new(Proxy)
	// NoDefinition is that of a check with none. Nobody may modify it.
	NoDefinition = new(Definition)
)

// IsZero keeps an empty one out of storage.
func (p *Proxy) IsZero() bool { return p == nil || p == noProxy || reflect.ValueOf(*p).IsZero() }

// IsZero keeps an empty one out of storage.
func (d *Definition) IsZero() bool {
	return d == nil || d == NoDefinition || reflect.ValueOf(*d).IsZero()
}

func init() {
	Services.Intern(func(s *store.Snapshot, row *Service) {
		if row.Proxy.IsZero() {
			row.Proxy = noProxy
		}
		// The instances of a service mostly agree on these.
		if sibling := servicesByName.First(s, fold(row.Service)); sibling != nil {
			if len(row.Tags) > 0 && slices.Equal(row.Tags, sibling.Tags) {
				row.Tags = sibling.Tags
			}
			if len(row.Meta) > 0 && maps.Equal(row.Meta, sibling.Meta) {
				row.Meta = sibling.Meta
			}
		}
	})
	Checks.Intern(func(_ *store.Snapshot, row *Check) {
		if row.Definition.IsZero() {
			row.Definition = NoDefinition
		}
	})
}
