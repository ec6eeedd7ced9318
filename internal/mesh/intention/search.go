package intention

import (
	"muster/internal/acl"
	"muster/internal/api/route"
	"muster/internal/mesh/entry"
	"muster/internal/ops/search"
)

// SearchSource finds intentions by their ends, descriptions and actions.
var SearchSource = search.Source{Kind: "intentions", Filters: []acl.Permission{acl.IntentionRead}, Find: searchIntentions}

func searchIntentions(r *route.Request, s *search.Search) {
	for _, e := range entry.ServiceIntentions.All(r.State) {
		for _, source := range e.Sources() {
			if !r.Allows(entry.ReadNeed(source.Name)) && !r.Allows(entry.ReadNeed(e.Name)) {
				continue
			}
			s.Name(source.Name, " → ", e.Name)
			s.Text(source.Description)
			s.State(string(source.Action))
			s.EndRow(func() search.Result {
				result := search.Result{Name: source.Name + " → " + e.Name, ID: source.Name, Parent: e.Name}
				if source.Action != "" {
					result.States = []string{string(source.Action)}
				}
				return result
			})
		}
	}
}
