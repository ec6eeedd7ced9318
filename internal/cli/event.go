package cli

import (
	"github.com/hashicorp/consul/api"

	"muster/internal/cli/command"
)

var eventCommand = &command.Command{
	Name:     "event",
	Args:     "[PAYLOAD]",
	Summary:  "Fire an event, for watches to act on",
	Examples: []string{"-name=deploy v2", "-name=restart -service=web -tag=blue"},
	Reach:    command.Cluster,
	Setup: func(f *command.Flags) command.Action {
		var event api.UserEvent
		f.StringVar(&event.Name, "name", "", "The event's name (required)")
		f.StringVar(&event.NodeFilter, "node", "", "Deliver only to nodes whose name matches this `regexp`")
		f.StringVar(&event.ServiceFilter, "service", "", "Deliver only to nodes with a service that matches this `regexp`")
		f.StringVar(&event.TagFilter, "tag", "", "With -service, only where one of its tags matches this `regexp`")
		return func(c *command.Call) error {
			if event.Name == "" {
				return command.Failf("Event name must be specified")
			}
			if event.TagFilter != "" && event.ServiceFilter == "" {
				return command.Failf("Cannot provide tag filter without service filter.")
			}
			event.Payload = []byte(c.Arg(0))
			id, _, err := c.API.Event().Fire(&event, nil)
			if err != nil {
				return command.Failf("Error firing event: %v", err)
			}
			c.Printf("Event ID: %s\n", id)
			return nil
		}
	},
}
