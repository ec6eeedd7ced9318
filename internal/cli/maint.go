package cli

import (
	"maps"
	"slices"
	"strings"

	"github.com/hashicorp/consul/api"

	"muster/internal/cli/command"
)

var maintCommand = &command.Command{
	Name:     "maint",
	Summary:  "Take a node or service out of discovery for maintenance",
	Help:     "Without options, lists what is in maintenance on this agent.",
	Examples: []string{`-enable -reason="new disk"`, "-disable -service=web-1", ""},
	Reach:    command.Agent,
	Setup: func(f *command.Flags) command.Action {
		enable := f.Bool("enable", false, "Begin maintenance")
		disable := f.Bool("disable", false, "End maintenance")
		reason := f.String("reason", "", "With -enable, why")
		service := f.String("service", "", "Act on the service with this `ID`, not on the node")
		return func(c *command.Call) (err error) {
			agent := c.API.Agent()
			switch {
			case *enable && *disable:
				return command.Failf("Only one of -enable or -disable may be provided")
			case !*enable && *reason != "":
				return command.Failf("Reason may only be provided with -enable")
			case *enable && *service == "":
				err = agent.EnableNodeMaintenance(*reason)
			case *enable:
				err = agent.EnableServiceMaintenance(*service, *reason)
			case *disable && *service == "":
				err = agent.DisableNodeMaintenance()
			case *disable:
				err = agent.DisableServiceMaintenance(*service)
			case *service != "":
				return command.Failf("Service requires either -enable or -disable")
			default:
				return listMaintenance(c)
			}
			if err != nil {
				return command.Failf("Error changing maintenance mode: %v", err)
			}
			state := "disabled"
			if *enable {
				state = "enabled"
			}
			if *service == "" {
				c.Printf("Node maintenance is now %s\n", state)
			} else {
				c.Printf("Service maintenance is now %s for \"%s\"\n", state, *service)
			}
			return nil
		}
	},
}

func listMaintenance(c *command.Call) error {
	c.Listing()
	checks, err := c.API.Agent().Checks()
	if err != nil {
		return command.Failf("Error getting checks: %v", err)
	}
	for _, id := range slices.Sorted(maps.Keys(checks)) {
		if check := checks[id]; id == api.NodeMaint {
			c.Printf("Node:\n  Name:   %s\n  Reason: %s\n\n", check.Node, check.Notes)
		} else if strings.HasPrefix(id, api.ServiceMaintPrefix) {
			c.Printf("Service:\n  ID:     %s\n  Reason: %s\n\n", check.ServiceID, check.Notes)
		}
	}
	return nil
}
