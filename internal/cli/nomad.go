package cli

import (
	"muster/internal/cli/command"
	"muster/internal/version"
)

// nomadCommands returns the commands of `nomad`, without the agent's.
func nomadCommands(name string) *command.Command {
	return &command.Command{
		Name: name, Summary: "A scheduler, on Nomad's protocols",
		Examples: []string{"agent -dev", "version"},
		Sub:      []*command.Command{nomadVersionCommand},
	}
}

var nomadVersionCommand = &command.Command{
	Name: "version", Summary: "Print the version of the Nomad API that Muster serves, and Muster's own",
	Examples: []string{""},
	Setup: command.NoFlags(func(c *command.Call) error {
		c.Printf("Nomad v%s\nRevision %s\nMuster v%s\n", version.Nomad, version.Revision(), version.Muster) // scripts parse the first line
		return nil
	}),
}
