package nomadcmd

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/hashicorp/nomad/api"

	"muster/internal/cli/command"
)

func drainNode(f *command.Flags) action {
	self := declareSelf(f)
	spec := new(api.DrainSpec)
	enable := f.Bool("enable", false, "Start a drain")
	disable := f.Bool("disable", false, "Cancel the drain")
	monitor := f.Bool("monitor", false, "Follow a drain that has begun")
	dryRun := f.Bool("dry-run", false, "Change nothing, and say what would have nowhere to go; exit with 2 if anything would")
	f.DurationVar(&spec.Deadline, "deadline", time.Hour, "Stop whatever is left after this `duration`")
	force := f.Bool("force", false, "Stop everything at once")
	unlimited := f.Bool("no-deadline", false, "Wait however long it takes")
	f.BoolVar(&spec.IgnoreSystemJobs, "ignore-system", false, "Leave system jobs running")
	ineligible := f.Bool("keep-ineligible", false, "With -disable, keep new allocations off the node")
	message := f.String("m", "", "A `message` to record with the drain")
	meta := f.Map("meta", "Metadata to record with the drain")
	return func(c *call) error {
		err := errors.Join(
			exclusive(f, "enable", "disable", "monitor"),
			exclusive(f, "deadline", "force", "no-deadline"),
			exclusive(f, "monitor", "detach"),
			exclusive(f, "dry-run", "disable", "monitor"),
			needs(f, *enable || *dryRun, "-enable", "deadline", "force", "no-deadline", "ignore-system"),
			needs(f, *disable, "-disable", "keep-ineligible"),
			needs(f, !*monitor, "-enable or -disable", "m", "meta"),
		)
		switch {
		case err != nil:
			return err
		case !*enable && !*disable && !*monitor && !*dryRun:
			return errors.New("give -enable, -disable, -monitor or -dry-run")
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
		}
		if *monitor {
			return c.followDrain(id)
		}
		if *dryRun {
			for _, name := range []string{"deadline", "force", "no-deadline", "m", "meta", "detach"} {
				if f.Given(name) {
					c.Warnf("-%s has no effect on a dry run", name)
				}
			}
			return c.planDrain(id, spec.IgnoreSystemJobs)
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
			return c.printSuccess(err, "Node %q drain strategy unset", id)
		}
		if err != nil {
			return err
		}
		c.Printf("Node %q drain strategy set\n", id)
		if c.detach {
			return nil
		}
		return c.followDrain(id)
	}
}

// followDrain reports on a node's allocations until the drain is over and the allocations that it stopped have ended.
func (c *call) followDrain(id string) error {
	c.step("Monitoring node %q; Ctrl-C leaves the drain running", c.id(id))
	var node *api.Node
	changes := changeLog{}
	err := follow(c.Warnf, func(q *api.QueryOptions) (meta *api.QueryMeta, done bool, err error) {
		if node, meta, err = c.api.Nodes().Info(id, q); err != nil {
			return nil, false, err
		}
		allocs, _, err := c.api.Nodes().Allocations(id, nil)
		done = node.DrainStrategy == nil
		for _, a := range allocs {
			state := a.ClientStatus
			switch {
			case a.ClientTerminalStatus() && changes[a.ID] == "":
				continue
			case a.ClientTerminalStatus():
			case a.ServerTerminalStatus() || a.DesiredTransition.ShouldMigrate():
				state = "draining"
				done = done && node.Status != api.NodeStatusReady
			}
			changes.print(c, a.ID, "Alloc %q (%s) is %s", c.id(a.ID), a.Name, state)
		}
		return meta, done, err
	})
	if err != nil {
		return err
	}
	if node.LastDrain == nil {
		return errors.New("the node has never been drained")
	}
	if node.LastDrain.Status != api.DrainStatusComplete {
		return fmt.Errorf("the drain was %s", node.LastDrain.Status)
	}
	c.step("Drain complete for node %s", id)
	return nil
}
