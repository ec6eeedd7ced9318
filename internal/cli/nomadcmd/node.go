package nomadcmd

import (
	"errors"
	"fmt"
	"strings"

	"github.com/hashicorp/nomad/api"

	"muster/internal/cli/command"
)

var nodeCommand = &command.Command{
	Name:    "node",
	Summary: "Look at and manage the nodes that run tasks",
	Absent:  map[string]string{"identity": "node identity tokens", "config": "command to change a client's servers"},
	Sub: []*command.Command{
		nodeStatus, poolCommand, adoptCommand, introCommand,
		{
			Name:     "drain",
			Args:     "[NODE]",
			Summary:  "Move allocations off a node, and follow them",
			Examples: []string{"-enable -deadline 10m f4c2", "-dry-run f4c2"},
			Reach:    command.Scheduler,
			Setup:    withFlags(detach|confirms, drainNode),
		},
		{
			Name:     "eligibility",
			Args:     "[NODE]",
			Summary:  "Allow or forbid new allocations on a node",
			Examples: []string{"-disable f4c2"},
			Reach:    command.Scheduler,
			Setup: withFlags(noShared, func(f *command.Flags) action {
				self := declareSelf(f)
				enable := f.Bool("enable", false, "Allow them")
				disable := f.Bool("disable", false, "Forbid them")
				return func(c *call) error {
					if *enable == *disable {
						return errors.New("give either -enable or -disable")
					}
					id, err := c.chosenNode(*self)
					if err != nil {
						return err
					}
					_, err = c.api.Nodes().ToggleEligibility(id, *enable, nil)
					eligibility := "ineligible"
					if *enable {
						eligibility = "eligible"
					}
					return c.printSuccess(err, "Node %q scheduling eligibility set: %s for scheduling", id, eligibility)
				}
			}),
		},
		{
			Name:    "meta",
			Summary: "Read and change a node's metadata",
			Sub: []*command.Command{
				{
					Name:     "read",
					Summary:  "Print a node's metadata",
					Examples: []string{"-node-id f4c2"},
					Reach:    command.Scheduler,
					Setup: withFlags(formats, func(f *command.Flags) action {
						return onMetaNode(f, func(c *call, id string) error {
							meta, err := c.api.Nodes().Meta().Read(id, nil)
							return show(c, meta, err, describeMeta)
						})
					}),
				},
				{
					Name:     "apply",
					Args:     "[KEY=VALUE...]",
					Summary:  "Change a node's metadata, without restarting it",
					Examples: []string{"-unset spare rack=r7"},
					Reach:    command.Scheduler,
					Setup:    withFlags(noShared, applyMeta),
				},
			},
		},
	},
}

func declareSelf(f *command.Flags) *bool {
	return f.Bool("self", false, "Use the node of the agent that the command talks to")
}

// chosenNode returns the ID of the node in the first argument or, with self, of the agent's own.
func (c *call) chosenNode(self bool) (string, error) {
	if self == (c.Arg(0) != "") {
		return "", errors.New("give either a node's ID or -self")
	}
	if !self {
		return c.nodeID(c.Arg(0))
	}
	agent, err := c.api.Agent().Self()
	if err != nil {
		return "", err
	}
	if id := agent.Stats["client"]["node_id"]; id != "" {
		return id, nil
	}
	return "", errors.New("-self needs an agent that runs tasks")
}

func onMetaNode(f *command.Flags, run func(c *call, id string) error) action {
	prefix := f.String("node-id", "", "The node's `ID` (default: that of the agent)")
	return func(c *call) (err error) {
		var id string
		if *prefix != "" {
			if id, err = c.nodeID(*prefix); err != nil {
				return err
			}
		}
		return run(c, id)
	}
}

func describeMeta(c *call, meta *api.NodeMetaResponse) {
	dynamic := map[string]string{}
	for key, v := range meta.Dynamic {
		dynamic[key] = "<unset>"
		if v != nil {
			dynamic[key] = *v
		}
	}
	c.section("All Meta", meta.Meta)
	c.section("Dynamic Meta", dynamic)
	c.section("Static Meta", meta.Static)
}

func applyMeta(f *command.Flags) action {
	unset := f.String("unset", "", "Remove these `keys`, parted by commas")
	return onMetaNode(f, func(c *call, id string) error {
		changes := map[string]*string{}
		for _, key := range strings.FieldsFunc(*unset, func(r rune) bool { return r == ',' }) {
			changes[key] = nil
		}
		for _, pair := range c.Args {
			key, v, ok := strings.Cut(pair, "=")
			if !ok {
				return fmt.Errorf("%q is not KEY=VALUE", pair)
			}
			changes[key] = &v
		}
		if len(changes) == 0 {
			return errors.New("give KEY=VALUE or -unset")
		}
		_, err := c.api.Nodes().Meta().Apply(&api.NodeMetaApplyRequest{NodeID: id, Meta: changes}, nil)
		return err
	})
}
