package catalog

import (
	"cmp"
	"math"
	"slices"
	"time"

	"muster/internal/acl"
	"muster/internal/api/route"
	"muster/internal/store"
)

// ThisAgent is the value of ?near that stands for the node of the agent that was asked.
const ThisAgent = "_agent"

// SortNear puts the rows on the node named near first, and the others in order of distance
// from that node. Rows whose node has no coordinate come last, in the order that they had.
// If allows says that the caller may not read the near node, that node counts as having no coordinate.
func SortNear[R any](s *store.Snapshot, rows []R, node func(R) string, near string, allows func(acl.Need) bool) {
	if near == "" {
		return
	}
	origin := GetCoordinate(s, near)
	if origin != nil && !allows(acl.NodeRead.OnStored(origin.Node)) {
		origin = nil
	}
	distances := map[string]time.Duration{}
	for _, row := range rows {
		name := node(row)
		switch coord := GetCoordinate(s, name); {
		case fold(name) == fold(near):
			distances[name] = math.MinInt64
		case origin == nil || coord == nil:
			distances[name] = math.MaxInt64
		default:
			distances[name] = origin.Coord.DistanceTo(coord.Coord)
		}
	}
	slices.SortStableFunc(rows, func(a, b R) int { return cmp.Compare(distances[node(a)], distances[node(b)]) })
}

// filterNear applies ?near and ?filter.
func filterNear[R any](r *route.Request, rows []R, node func(R) string) ([]R, error) {
	near := r.Query.Get("near")
	if near == ThisAgent {
		near = r.AgentName()
	}
	SortNear(r.State, rows, node, near, r.Allows)
	return route.Filter(r, rows)
}

func nodeOfCheck(c *Check) string { return c.Node }

// withNear adds, before each of the routes, a variant for ?near. Their handlers must call filterNear.
// The variant's reply is not Shared, since its order depends on more than the URL and the topic.
func withNear(routes []route.Route) (both []route.Route) {
	for _, plain := range routes {
		plain.Repeats = repeatable
		sorted := plain
		sorted.Pattern += "?near"
		sorted.Doc += ", nearest first"
		sorted.Shared = false
		both = append(both, sorted, plain)
	}
	return both
}
