package nomadcmd

import (
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"

	"github.com/hashicorp/nomad/api"

	"muster/internal/cli/command"
)

var serverCommand = &command.Command{
	Name:    "server",
	Summary: "List the servers, and add or remove one",
	Sub: []*command.Command{
		{
			Name:     "members",
			Summary:  "List the servers",
			Examples: []string{""},
			Reach:    command.Scheduler,
			Setup:    sharedOnly(verbose|formats, listMembers),
		},
		{
			Name:     "join",
			Args:     "ADDRESS...",
			Summary:  "Have this server join others",
			Examples: []string{"10.0.0.2:4648"},
			Reach:    command.Scheduler,
			Setup: sharedOnly(noShared, func(c *call) error {
				joined, err := c.api.Agent().Join(c.Args...)
				return c.printSuccess(err, "Joined %d servers successfully", joined)
			}),
		},
		{
			Name:     "force-leave",
			Args:     "NAME",
			Summary:  "Mark a failed server as having left",
			Examples: []string{"beta.global"},
			Reach:    command.Scheduler,
			Setup: withFlags(noShared, func(f *command.Flags) action {
				prune := f.Bool("prune", false, "Remove it from the list of members at once")
				return func(c *call) error {
					return c.api.Agent().ForceLeaveWithOptions(c.Arg(0), api.ForceLeaveOpts{Prune: *prune})
				}
			}),
		},
	},
}

func listMembers(c *call) error {
	reply, err := c.api.Agent().Members()
	if err != nil {
		return err
	}
	slices.SortFunc(reply.Members, func(a, b *api.AgentMember) int { return strings.Compare(a.Name, b.Name) })
	if c.formatted() {
		return c.format(reply.Members)
	}
	leader, err := c.api.Status().Leader()
	view[*api.AgentMember]{
		empty:  "No servers found",
		header: "Name|Address|Port|Status|Leader|Raft Version|Build|Datacenter|Region",
		row: func(m *api.AgentMember) row {
			leads := leader == net.JoinHostPort(cmp.Or(m.Tags["rpc_addr"], m.Addr), m.Tags["port"])
			return row{m.Name, m.Addr, m.Port, m.Status, leads, m.Tags["raft_vsn"], m.Tags["build"], m.Tags["dc"], m.Tags["region"]}
		},
	}.with(c.verbose, 9, "Tags", func(m *api.AgentMember) any {
		var pairs []string
		for key, v := range sorted(m.Tags) {
			pairs = append(pairs, key+"="+v)
		}
		return pairs
	}).print(c, reply.Members)
	if err != nil {
		return fmt.Errorf("find the leader: %w", err)
	}
	return nil
}

var systemCommand = &command.Command{
	Name:    "system",
	Summary: "Run the servers' housekeeping now",
	Sub: []*command.Command{
		{
			Name:     "gc",
			Summary:  "Collect finished jobs, evaluations, allocations and nodes",
			Examples: []string{""},
			Reach:    command.Scheduler,
			Setup:    sharedOnly(noShared, func(c *call) error { return c.api.System().GarbageCollect() }),
		},
		{
			Name:    "reconcile",
			Summary: "Count again",
			Sub: []*command.Command{
				{
					Name:     "summaries",
					Summary:  "Count every job's allocations again",
					Examples: []string{""},
					Reach:    command.Scheduler,
					Setup:    sharedOnly(noShared, func(c *call) error { return c.api.System().ReconcileSummaries() }),
				},
			},
		},
	},
}

var agentInfo = &command.Command{
	Name:     "agent-info",
	Summary:  "Print the agent's statistics",
	Examples: []string{""},
	Reach:    command.Scheduler,
	Setup: sharedOnly(formats, func(c *call) error {
		self, err := c.api.Agent().Self()
		return show(c, self, err, func(c *call, self *api.AgentSelf) {
			for section, stats := range sorted(self.Stats) {
				c.Printf("%s\n", section)
				for name, v := range sorted(stats) {
					c.Printf("  %s = %s\n", name, v)
				}
			}
		})
	}),
}

var monitorCommand = &command.Command{
	Name:     "monitor",
	Summary:  "Follow the agent's log",
	Examples: []string{"-log-level debug"},
	Reach:    command.Scheduler,
	Setup: withFlags(noShared, func(f *command.Flags) action {
		level := f.String("log-level", "info", "The lowest `level` to show: trace, debug, info, warn or error")
		asJSON := f.Bool("json", false, "Print each entry as JSON")
		node := f.String("node-id", "", "Follow the log of the node with this `ID` instead")
		return func(c *call) (err error) {
			ctx, stop := command.UntilInterrupted()
			defer stop()
			query := api.QueryOptions{Params: map[string]string{"log_level": *level, "log_json": strconv.FormatBool(*asJSON), "plain": "true"}}
			if *node != "" {
				if query.Params["node_id"], err = c.nodeID(*node); err != nil {
					return err
				}
			}
			log, err := c.api.Raw().Response("/v1/agent/monitor", query.WithContext(ctx))
			if err != nil {
				return err
			}
			defer log.Close()
			const maxLine = 16 << 20
			lines := bufio.NewScanner(log)
			lines.Buffer(nil, maxLine)
			for lines.Scan() {
				c.Text(lines.Text())
			}
			if ctx.Err() == nil {
				return errors.Join(errors.New("the agent ended the log stream"), lines.Err())
			}
			return nil
		}
	}),
}
