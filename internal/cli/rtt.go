package cli

import (
	"fmt"
	"slices"
	"strings"

	"github.com/hashicorp/consul/api"
	"github.com/hashicorp/serf/coordinate"

	"muster/internal/cli/command"
)

var rttCommand = &command.Command{
	Name:     "rtt",
	Args:     "NODE [OTHER]",
	Summary:  "Estimate the round-trip time between two nodes",
	Help:     "OTHER defaults to the agent's own node, which takes agent:read to learn.",
	Examples: []string{"alpha", "alpha bravo"},
	Reach:    command.Agent,
	Setup: func(f *command.Flags) command.Action {
		wan := f.Bool("wan", false, "Use the coordinates of the WAN pool, whose members are named NODE.DATACENTER")
		return func(c *command.Call) error {
			names := [2]string{c.Arg(0), c.Arg(1)}
			if names[1] == "" {
				self, err := c.API.Agent().Self()
				if err != nil {
					return command.Failf("Unable to look up agent info: %v", err)
				}
				names[1] = fmt.Sprint(self["Config"]["NodeName"])
				if *wan {
					names[1] += fmt.Sprint(".", self["Config"]["Datacenter"])
				}
			}
			c.Listing()
			network, entries, err := coordinates(c, *wan)
			if err != nil {
				return command.Failf("Error getting coordinates: %v", err)
			}
			var ends [2]*coordinate.Coordinate
			for i, name := range names {
				at := slices.IndexFunc(entries, func(e *api.CoordinateEntry) bool { return strings.EqualFold(e.Node, name) })
				if at < 0 {
					return command.Failf("Could not find a coordinate for node %q", name)
				}
				ends[i] = entries[at].Coord
			}
			c.Printf("Estimated %s <-> %s rtt: %.3f ms (using %s coordinates)\n", names[0], names[1], ends[0].DistanceTo(ends[1]).Seconds()*1000, network)
			return nil
		}
	},
}

func coordinates(c *command.Call, wan bool) (network string, entries []*api.CoordinateEntry, err error) {
	if !wan {
		entries, _, err = c.API.Coordinate().Nodes(nil)
		return "LAN", entries, err
	}
	areas, err := c.API.Coordinate().Datacenters()
	for _, area := range areas {
		for i := range area.Coordinates {
			entries = append(entries, &area.Coordinates[i])
		}
	}
	return "WAN", entries, err
}
