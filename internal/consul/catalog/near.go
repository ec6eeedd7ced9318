package catalog

import (
	"cmp"
	"math"
	"slices"
	"time"

	"github.com/hashicorp/serf/coordinate"

	"muster/internal/acl"
	"muster/internal/api/route"
	"muster/internal/store"
)

// A NodeCoordinate is a node's network coordinate. Distances between them estimate round-trip times.
type NodeCoordinate struct {
	Node    string
	Segment string // always empty
	Coord   *coordinate.Coordinate
}

// Coordinates is keyed by lower-case node name. Every row has the same number of dimensions, and goes with its node.
var Coordinates = store.NewTable("coordinates", func(p *NodeCoordinate) string { return fold(p.Node) })

// GetCoordinate returns the position of the node with that name, or nil.
func GetCoordinate(s *store.Snapshot, node string) *NodeCoordinate {
	return Coordinates.Get(s, fold(node))
}

// CoordinateTopic is touched by any change to a node's position.
func CoordinateTopic(node string) store.Topic { return store.Exactly(positionTopic(node)) }

func positionTopic(node string) string { return "position/" + fold(node) }

func init() {
	Nodes.OnChange("10-delete-coordinate", func(tx *store.Tx, before, after *Node) {
		// A row is authorised by its stored name, so it does not outlive that spelling.
		if before != nil && (after == nil || after.Node != before.Node) && GetCoordinate(tx.Snapshot, before.Node) != nil {
			Coordinates.Delete(tx, fold(before.Node))
		}
	})
	Coordinates.OnChange("10-topics", func(tx *store.Tx, before, after *NodeCoordinate) { tx.Touch(positionTopic(cmp.Or(before, after).Node)) })
}

// ThisAgent stands for the agent that was asked, as a node to sort by.
const ThisAgent = "_agent"

// SortNear puts the rows on the node named near first, and the others in order
// of distance from it. Those without a position come last, in the order that
// they had. A near node that may does not let the caller read has no position.
func SortNear[R any](s *store.Snapshot, rows []R, node func(R) string, near string, may func(acl.Need) bool) {
	if near == "" {
		return
	}
	origin := GetCoordinate(s, near)
	if origin != nil && !may(acl.NodeRead.OnStored(origin.Node)) {
		origin = nil
	}
	distances := map[string]time.Duration{}
	for _, row := range rows {
		name := node(row)
		switch position := GetCoordinate(s, name); {
		case fold(name) == fold(near):
			distances[name] = math.MinInt64
		case origin == nil || position == nil:
			distances[name] = math.MaxInt64
		default:
			distances[name] = origin.Coord.DistanceTo(position.Coord)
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

// NodeName returns the name of the instance's node.
func (i Instance) NodeName() string { return i.Node.Node }

func nodeOfCheck(c *Check) string { return c.Node }

// withNear returns routes whose handlers call filterNear, each after its variant for
// ?near. That one shares no reply: its order follows from more than its URL and topic.
func withNear(routes []route.Route) (both []route.Route) {
	for _, plain := range routes {
		plain.Repeats = narrowing
		sorted := plain
		sorted.Pattern, sorted.Doc, sorted.Shared = plain.Pattern+"?near", plain.Doc+", nearest first", false
		both = append(both, sorted, plain)
	}
	return both
}
