package nomadcmd

import (
	"errors"
	"fmt"
	"strings"
	"time"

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
			Examples: []string{"-enable -deadline 10m f4c2"},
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
				self, enable, disable := declareSelf(f), f.Bool("enable", false, "Allow them"), f.Bool("disable", false, "Forbid them")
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
					return c.done(err, "Node %q scheduling eligibility set: %s for scheduling", id, eligibility)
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
	} else if !self {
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
		if dynamic[key] = "<unset>"; v != nil {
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

func drainNode(f *command.Flags) action {
	self, spec := declareSelf(f), new(api.DrainSpec)
	enable, disable := f.Bool("enable", false, "Start a drain"), f.Bool("disable", false, "Cancel the drain")
	monitor := f.Bool("monitor", false, "Follow a drain that has begun")
	f.DurationVar(&spec.Deadline, "deadline", time.Hour, "Stop whatever is left after this `duration`")
	force, unlimited := f.Bool("force", false, "Stop everything at once"), f.Bool("no-deadline", false, "Wait however long it takes")
	f.BoolVar(&spec.IgnoreSystemJobs, "ignore-system", false, "Leave system jobs running")
	ineligible := f.Bool("keep-ineligible", false, "With -disable, keep new allocations off the node")
	message, meta := f.String("m", "", "A `message` to record with the drain"), f.Map("meta", "Metadata to record with the drain")
	return func(c *call) error {
		err := errors.Join(exclusive(f, "enable", "disable", "monitor"), exclusive(f, "deadline", "force", "no-deadline"), exclusive(f, "monitor", "detach"),
			needs(f, *enable, "-enable", "deadline", "force", "no-deadline", "ignore-system"), needs(f, *disable, "-disable", "keep-ineligible"),
			needs(f, !*monitor, "-enable or -disable", "m", "meta"))
		switch {
		case err != nil:
			return err
		case !*enable && !*disable && !*monitor:
			return errors.New("give -enable, -disable or -monitor")
		case spec.Deadline <= 0:
			return errors.New("-deadline must be positive")
		case *force:
			spec.Deadline = -time.Second
		case *unlimited:
			spec.Deadline = 0
		case *disable:
			spec = nil
		}
		id, err := c.chosenNode(*self)
		if err != nil {
			return err
		} else if *monitor {
			return c.followDrain(id)
		}
		if !*self && !strings.EqualFold(id, c.Arg(0)) {
			if err := c.confirm("Change the drain of node %q?", id); err != nil {
				return err
			}
		}
		if *message != "" {
			meta["message"] = *message
		}
		_, err = c.api.Nodes().UpdateDrainOpts(id, &api.DrainOptions{DrainSpec: spec, MarkEligible: *disable && !*ineligible, Meta: meta}, nil)
		if *disable {
			return c.done(err, "Node %q drain strategy unset", id)
		} else if err := c.done(err, "Node %q drain strategy set", id); err != nil || c.detach {
			return err
		}
		return c.followDrain(id)
	}
}

// followDrain reports on a node's allocations until the drain is over and the allocations that it stopped have ended.
func (c *call) followDrain(id string) error {
	c.step("Monitoring node %q; Ctrl-C leaves the drain running", c.id(id))
	var node *api.Node
	told := news{}
	err := follow(c.Warnf, func(q *api.QueryOptions) (meta *api.QueryMeta, done bool, err error) {
		if node, meta, err = c.api.Nodes().Info(id, q); err != nil {
			return nil, false, err
		}
		allocs, _, err := c.api.Nodes().Allocations(id, nil)
		done = node.DrainStrategy == nil
		for _, a := range allocs {
			state := a.ClientStatus
			switch {
			case a.ClientTerminalStatus() && told[a.ID] == "":
				continue
			case a.ClientTerminalStatus():
			case a.ServerTerminalStatus() || a.DesiredTransition.ShouldMigrate():
				state, done = "draining", done && node.Status != api.NodeStatusReady
			}
			told.tell(c, a.ID, "Alloc %q (%s) is %s", c.id(a.ID), a.Name, state)
		}
		return meta, done, err
	})
	if err != nil {
		return err
	} else if node.LastDrain == nil {
		return errors.New("the node has never been drained")
	} else if node.LastDrain.Status != api.DrainStatusComplete {
		return fmt.Errorf("the drain was %s", node.LastDrain.Status)
	}
	c.step("Drain complete for node %s", id)
	return nil
}
