package cli

import (
	"cmp"
	"fmt"
	"net"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/hashicorp/consul/api"
	"github.com/hashicorp/serf/serf"

	"muster/internal/cli/command"
)

var membersCommand = &command.Command{
	Name:     "members",
	Summary:  "List the members of the cluster",
	Help:     "Exits with 2 if no member matches.",
	Examples: []string{"", "-status='failed|left'", "-detailed"},
	Reach:    command.Agent,
	Setup: func(f *command.Flags) command.Action {
		var options api.MembersOpts
		detailed := f.Bool("detailed", false, "Print each member's tags")
		status := f.String("status", "", "List only members whose status matches this `regexp`")
		f.BoolVar(&options.WAN, "wan", false, "List the servers of the WAN pool")
		f.StringVar(&options.Filter, "filter", "", "List only members that match this `expression`")
		f.StringVar(&options.Segment, "segment", "", "List only the network segment with this `name`")
		return func(c *command.Call) error {
			wanted, err := regexp.Compile(*status)
			if err != nil {
				return fmt.Errorf("-status: %w", err)
			}
			c.Listing()
			members, err := c.API.Agent().MembersOpts(options)
			if err != nil {
				return command.Failf("Error retrieving members: %v", err)
			}
			members = slices.DeleteFunc(members, func(m *api.AgentMember) bool { return !wanted.MatchString(memberStatus(m)) })
			if len(members) == 0 {
				return &command.Failure{Code: 2}
			}
			c.Table(2, memberRows(members, *detailed))
			return nil
		}
	},
}

func memberStatus(m *api.AgentMember) string {
	if status := serf.MemberStatus(m.Status); status >= serf.StatusNone && status <= serf.StatusFailed {
		return status.String() // String panics on any other status.
	}
	return "unknown"
}

// memberRows lists servers before clients, each by name.
func memberRows(members []*api.AgentMember, detailed bool) [][]string {
	slices.SortFunc(members, func(a, b *api.AgentMember) int {
		return cmp.Or(cmp.Compare(a.Tags["role"], b.Tags["role"]), cmp.Compare(a.Name, b.Name))
	})
	rows := [][]string{{"Node", "Address", "Status", "Type", "Build", "Protocol", "DC", "Partition", "Segment"}}
	if detailed {
		rows[0] = []string{"Node", "Address", "Status", "Tags"}
	}
	for _, m := range members {
		row := []string{m.Name, net.JoinHostPort(m.Addr, strconv.Itoa(int(m.Port))), memberStatus(m)}
		if detailed {
			rows = append(rows, append(row, joinPairs(m.Tags, ",")))
			continue
		}
		kind := "client"
		segment := cmp.Or(m.Tags["segment"], "<default>")
		if m.IsConsulServer() {
			kind, segment = "server", "<all>"
		}
		build, _, _ := strings.Cut(m.Tags["build"], ":")
		rows = append(rows, append(row, kind, build, m.Tags["vsn"], m.Tags["dc"], "default", segment))
	}
	return rows
}

var joinCommand = &command.Command{
	Name:     "join",
	Args:     "ADDRESS...",
	Summary:  "Make the agent join a cluster",
	Help:     "Succeeds if any of the addresses could be joined.",
	Examples: []string{"10.0.0.1 10.0.0.2:8301"},
	Reach:    command.Agent,
	Setup: func(f *command.Flags) command.Action {
		wan := f.Bool("wan", false, "Join the WAN pool")
		return func(c *command.Call) error {
			joined := 0
			for _, address := range c.Args {
				if err := c.API.Agent().Join(address, *wan); err != nil {
					c.Report(command.Failf("Error joining address '%s': %v", address, err))
				} else {
					joined++
				}
			}
			if joined == 0 {
				return command.Failf("Failed to join any nodes.")
			}
			c.Printf("Successfully joined cluster by contacting %d nodes.\n", joined)
			return nil
		}
	},
}

var leaveCommand = &command.Command{
	Name:     "leave",
	Summary:  "Make the agent leave the cluster and stop",
	Examples: []string{""},
	Reach:    command.Agent,
	Setup: command.NoFlags(func(c *command.Call) error {
		if err := c.API.Agent().Leave(); err != nil {
			return command.Failf("Error leaving: %v", err)
		}
		c.Printf("Graceful leave complete\n")
		return nil
	}),
}

var forceLeaveCommand = &command.Command{
	Name:     "force-leave",
	Args:     "NODE",
	Summary:  "Mark a failed member as having left",
	Examples: []string{"alpha", "-prune alpha"},
	Reach:    command.Agent,
	Setup: func(f *command.Flags) command.Action {
		var options api.ForceLeaveOpts
		f.BoolVar(&options.Prune, "prune", false, "Remove it from the list of members too")
		f.BoolVar(&options.WAN, "wan", false, "Act on the WAN pool")
		return func(c *command.Call) error {
			if err := c.API.Agent().ForceLeaveOpts(c.Arg(0), options); err != nil {
				return command.Failf("Error force leaving: %v", err)
			}
			return nil
		}
	},
}
