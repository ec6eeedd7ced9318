package cli

import (
	"maps"
	"slices"

	"muster/internal/cli/command"
)

var infoCommand = &command.Command{
	Name:     "info",
	Summary:  "Print the agent's statistics",
	Examples: []string{""},
	Reach:    command.Agent,
	Setup: command.NoFlags(func(c *command.Call) error {
		var self struct{ Stats map[string]map[string]string }
		if _, err := c.API.Raw().Query("/v1/agent/self", &self, nil); err != nil {
			return command.Failf("Error querying agent: %v", err)
		}
		for _, section := range slices.Sorted(maps.Keys(self.Stats)) {
			c.Printf("%s:\n", section)
			for _, name := range slices.Sorted(maps.Keys(self.Stats[section])) {
				c.Printf("\t%s = %s\n", name, self.Stats[section][name])
			}
		}
		return nil
	}),
}
