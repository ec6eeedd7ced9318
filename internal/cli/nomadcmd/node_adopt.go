package nomadcmd

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"muster/internal/cli/command"
	"muster/internal/nomad/server/node"
)

var adoptCommand = &command.Command{
	Name:    "adopt",
	Args:    "[NODE...]",
	Summary: "Move nodes that run another cluster's tasks into this cluster",
	Help: `A node with tasks takes no orders from servers that do not know it, such as
empty ones before a restore. With no NODE, this lists those that wait. An
adopted node stops its tasks, and keeps their data until it is collected.`,
	Examples: []string{"f4c2"},
	Reach:    command.Scheduler,
	Setup: withFlags(confirms, func(f *command.Flags) action {
		all := f.Bool("all", false, "Adopt every node that waits")
		return func(c *call) error {
			if *all && len(c.Args) > 0 {
				return errors.New("give either nodes or -all")
			}
			var waiting []node.Waiting
			if _, err := c.api.Raw().Query(node.WaitingPath, &waiting, nil); err != nil {
				return err
			}
			if !*all && len(c.Args) == 0 {
				listWaiting(c, waiting)
				return nil
			}
			chosen := waiting
			if !*all {
				var err error
				if chosen, err = pickWaiting(waiting, c.Args); err != nil {
					return err
				}
			}
			listWaiting(c, chosen)
			if len(chosen) == 0 {
				return nil
			}
			if err := c.confirm("Stop every task on these %d nodes, and move them into this cluster?", len(chosen)); err != nil {
				return err
			}
			for _, n := range chosen {
				if _, err := c.api.Raw().Write(node.WaitingPath+"/"+n.ID+"/adopt", nil, nil, nil); err != nil {
					return err
				}
				c.Printf("Node %q adopted\n", n.ID)
			}
			return nil
		}
	}),
}

func listWaiting(c *call, nodes []node.Waiting) {
	if len(nodes) == 0 {
		c.Printf("No node waits to be adopted\n")
		return
	}
	var rows []row
	for _, n := range nodes {
		rows = append(rows, row{n.ID, n.Name, n.Datacenter})
	}
	c.table("ID|Name|DC", rows)
}

// pickWaiting returns the one node that each prefix of an ID names.
func pickWaiting(waiting []node.Waiting, prefixes []string) (chosen []node.Waiting, _ error) {
	for _, prefix := range prefixes {
		matches := slices.DeleteFunc(slices.Clone(waiting), func(n node.Waiting) bool {
			return prefix == "" || !strings.HasPrefix(n.ID, strings.ToLower(prefix))
		})
		if len(matches) != 1 {
			return nil, fmt.Errorf("%d waiting nodes have an ID that starts with %q", len(matches), prefix)
		}
		if !slices.Contains(chosen, matches[0]) {
			chosen = append(chosen, matches[0])
		}
	}
	return chosen, nil
}
