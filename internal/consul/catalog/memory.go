package catalog

import (
	"maps"
	"reflect"
	"slices"

	"muster/internal/store"
)

// Few instances are proxies and few checks have a definition, yet those fields would be half of each row's memory.
// So all the other rows point to these empty values. A row that is neither normalized nor stored may have nil instead.
var (
	noProxy = new(Proxy)
	// NoDefinition is the Definition of a check that has none. Nobody may modify it.
	NoDefinition = new(Definition)
)

// IsZero keeps an empty Proxy out of the Raft log and snapshots.
func (p *Proxy) IsZero() bool { return p == nil || p == noProxy || reflect.ValueOf(*p).IsZero() }

// IsZero keeps an empty Definition out of the Raft log and snapshots.
func (d *Definition) IsZero() bool {
	return d == nil || d == NoDefinition || reflect.ValueOf(*d).IsZero()
}

func init() {
	Services.Intern(func(s *store.Snapshot, row *Service) {
		if row.Proxy.IsZero() {
			row.Proxy = noProxy
		}
		// The instances of a service mostly have the same tags and metadata, so they share one copy.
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
