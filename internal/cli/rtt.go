package cli

import (
	"slices"
	"strings"

	"github.com/hashicorp/consul/api"
	"github.com/hashicorp/serf/coordinate"

	"muster/internal/cli/command"
)

var rttCommand = &command.Command{
	Name: "rtt", Args: "NODE [OTHER]", Summary: "Estimate the round-trip time between two nodes",
	Help:     "OTHER defaults to the agent's own node, which takes agent:read to learn.",
	Examples: []string{"alpha", "alpha bravo"},
	Reach:    command.Agent,
	Setup: func(f *command.Flags) command.Action {
		wan := f.Bool("wan", false, "Use the coordinates of the WAN pool")
		return func(c *command.Call) (err error) {
			if *wan {
				return command.Failf("There is no WAN pool: Muster serves one datacenter")
			}
			names := [2]string{c.Arg(0), c.Arg(1)}
			if names[1] == "" {
				if names[1], err = c.API.Agent().NodeName(); err != nil {
					return command.Failf("Unable to look up agent info: %v", err)
				}
			}
			c.Listing()
			entries, _, err := c.API.Coordinate().Nodes(nil)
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
			c.Printf("Estimated %s <-> %s rtt: %.3f ms (using LAN coordinates)\n", names[0], names[1], ends[0].DistanceTo(ends[1]).Seconds()*1000)
			return nil
		}
	},
}
