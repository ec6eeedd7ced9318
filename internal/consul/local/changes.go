package local

import (
	"maps"
	"slices"

	"muster/internal/consul/catalog"
)

// maxSelectionQuery is the longest query string that names changed entries. A pass with more reads all the node's entries.
const maxSelectionQuery = 8 << 10

// changes are the IDs of the entries that were added, changed or removed since the last pass began.
type changes struct{ services, checks map[string]bool }

func newChanges() changes { return changes{map[string]bool{}, map[string]bool{}} }

func (c changes) addCheck(chk *checkEntry) {
	c.checks[chk.ID] = true
	if chk.ServiceID != "" {
		c.services[chk.ServiceID] = true
	}
}

// query returns the query string that selects the changed entries, or nothing if there are too many.
func (c changes) query() string {
	selection := catalog.Selection{Services: slices.Collect(maps.Keys(c.services)), Checks: slices.Collect(maps.Keys(c.checks))}
	if query := selection.Query(); len(query) <= maxSelectionQuery {
		return "?" + query
	}
	return ""
}

// syncCheck asks for a pass that covers chk. It needs r.mu.
func (r *Registry) syncCheck(chk *checkEntry) {
	r.progress.changes.addCheck(chk)
	r.requestSync()
}

// noteChanges records the entries in which next differs from the current ones, and those
// that are to be tried again. It also wakes the alias checks that follow them. It needs r.mu.
func (r *Registry) noteChanges(next *entries) {
	for _, side := range []*entries{r.entries, next} {
		for id, s := range side.services {
			if !s.sync.settled || r.services[id] != next.services[id] {
				r.progress.changes.services[id] = true
				r.wakeAliases(id)
			}
		}
		for id, chk := range side.checks {
			if !chk.sync.settled || r.checks[id] != next.checks[id] {
				r.progress.changes.addCheck(chk)
				r.wakeAliases(chk.ServiceID)
			}
		}
	}
}
