package catalog

import (
	"cmp"

	"github.com/hashicorp/serf/coordinate"

	"muster/internal/store"
)

// A NodeCoordinate is a node's network coordinate. Distances between them estimate round-trip times.
type NodeCoordinate struct {
	Node    string
	Segment string // always empty
	Coord   *coordinate.Coordinate
}

// Coordinates is keyed by lower-case node name. Every row has the same number of dimensions, and is deleted with its node.
var Coordinates = store.NewTable("coordinates", func(p *NodeCoordinate) string { return fold(p.Node) })

// GetCoordinate returns the coordinate of the node with that name, or nil.
func GetCoordinate(s *store.Snapshot, node string) *NodeCoordinate {
	return Coordinates.Get(s, fold(node))
}

// CoordinateTopic is touched by any change to a node's coordinate.
func CoordinateTopic(node string) store.Topic { return store.Exactly(coordinateTopic(node)) }

func coordinateTopic(node string) string { return "position/" + fold(node) }

func init() {
	Nodes.OnChange("10-delete-coordinate", func(tx *store.Tx, before, after *Node) {
		// A row is authorised by its stored name, so it is also deleted when the node's name changes its letter case.
		if before != nil && (after == nil || after.Node != before.Node) && GetCoordinate(tx.Snapshot, before.Node) != nil {
			Coordinates.Delete(tx, fold(before.Node))
		}
	})
	Coordinates.OnChange("10-topics", func(tx *store.Tx, before, after *NodeCoordinate) {
		tx.Touch(coordinateTopic(cmp.Or(before, after).Node))
	})
}
