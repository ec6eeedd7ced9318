package cli

import (
	"cmp"
	"maps"
	"slices"
	"strconv"

	"github.com/hashicorp/consul/api"

	"muster/internal/cli/command"
)

var autopilotCommand = &command.Command{
	Name: "autopilot", Summary: "See and set how servers are promoted and cleaned up",
	Examples: []string{"state"},
	Sub: []*command.Command{{
		Name:     "get-config",
		Summary:  "Show autopilot's settings",
		Examples: []string{""},
		Reach:    command.Cluster,
		Setup:    command.NoFlags(getAutopilot),
	}, {
		Name:     "set-config",
		Summary:  "Change some of autopilot's settings",
		Examples: []string{"-min-quorum 3", "-cleanup-dead-servers=false"},
		Reach:    command.Cluster,
		Setup:    setAutopilot,
	}, {
		Name:     "state",
		Summary:  "Show each server's health, and how many may fail",
		Examples: []string{"", "-format json"},
		Reach:    command.Cluster,
		Setup:    autopilotState,
	}},
}

func getAutopilot(c *command.Call) error {
	s, err := c.API.Operator().AutopilotGetConfiguration(c.Query())
	if err != nil {
		return command.Failf("Error querying Autopilot configuration: %v", err)
	}
	c.Printf("CleanupDeadServers = %v\nLastContactThreshold = %v\nMaxTrailingLogs = %v\nMinQuorum = %v\nServerStabilizationTime = %v\n",
		s.CleanupDeadServers, s.LastContactThreshold, s.MaxTrailingLogs, s.MinQuorum, s.ServerStabilizationTime)
	c.Printf("RedundancyZoneTag = %q\nDisableUpgradeMigration = %v\nUpgradeVersionTag = %q\n", s.RedundancyZoneTag, s.DisableUpgradeMigration, s.UpgradeVersionTag)
	return nil
}

func setAutopilot(f *command.Flags) command.Action {
	cleanUp := f.Bool("cleanup-dead-servers", false, "Remove servers that have failed")
	contact := f.Duration("last-contact-threshold", 0, "How long a healthy server may go without hearing from the leader")
	trailing := f.Uint64("max-trailing-logs", 0, "How many Raft entries a healthy server may lag by")
	quorum := f.Uint("min-quorum", 0, "The number of voters below which clean-up never goes")
	stable := f.Duration("server-stabilization-time", 0, "How long a new server must be healthy before it votes")
	return func(c *command.Call) error {
		s, err := c.API.Operator().AutopilotGetConfiguration(nil)
		if err != nil {
			return command.Failf("Error querying Autopilot configuration: %v", err)
		}
		if f.Given("cleanup-dead-servers") {
			s.CleanupDeadServers = *cleanUp
		}
		if f.Given("last-contact-threshold") {
			s.LastContactThreshold = api.NewReadableDuration(*contact)
		}
		if f.Given("max-trailing-logs") {
			s.MaxTrailingLogs = *trailing
		}
		if f.Given("min-quorum") {
			s.MinQuorum = *quorum
		}
		if f.Given("server-stabilization-time") {
			s.ServerStabilizationTime = api.NewReadableDuration(*stable)
		}
		stored, err := c.API.Operator().AutopilotCASConfiguration(s, nil)
		if err != nil {
			return command.Failf("Error setting Autopilot configuration: %v", err)
		}
		if !stored {
			return command.Failf("The configuration was changed by someone else meanwhile: try again")
		}
		c.Printf("Configuration updated!\n")
		return nil
	}
}

func autopilotState(f *command.Flags) command.Action {
	asJSON := f.Format()
	return func(c *command.Call) error {
		state, err := c.API.Operator().AutopilotState(c.Query())
		if err != nil {
			return command.Failf("Error querying Autopilot state: %v", err)
		}
		if *asJSON {
			return c.JSON(state)
		}
		c.Table(1, [][]string{
			{"Healthy:", strconv.FormatBool(state.Healthy)}, {"Failure Tolerance:", strconv.Itoa(state.FailureTolerance)}, {"Leader:", state.Leader},
		})
		rows := [][]string{{"Node", "ID", "Address", "Status", "Gossip", "Healthy", "LastContact", "LastTerm", "LastIndex"}}
		byName := func(a, b api.AutopilotServer) int { return cmp.Compare(a.Name, b.Name) }
		for _, s := range slices.SortedFunc(maps.Values(state.Servers), byName) {
			contact := s.LastContact.String()
			if s.LastContact.Duration() < 0 {
				contact = "never"
			}
			rows = append(rows, []string{
				cmp.Or(s.Name, "(unknown)"), s.ID, s.Address, string(s.Status), s.NodeStatus, strconv.FormatBool(s.Healthy),
				contact, strconv.FormatUint(s.LastTerm, 10), strconv.FormatUint(s.LastIndex, 10),
			})
		}
		c.Printf("\n")
		c.Table(2, rows)
		return nil
	}
}
