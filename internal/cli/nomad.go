package cli

import (
	"slices"

	"muster/internal/cli/command"
	"muster/internal/cli/nomadcmd"
	"muster/internal/version"
)

// nomadCommands returns the commands of `nomad`, without the agent's.
func nomadCommands(name string) *command.Command {
	return &command.Command{
		Name: name, Summary: "A scheduler, on Nomad's protocols",
		Examples: []string{"agent -dev", "job init", "job run example.nomad.hcl"},
		Sub:      append(nomadcmd.Commands(), nomadVersionCommand),
		Absent:   nomadcmd.Absent,
	}
}

// unclashing returns those of Nomad's commands whose names are not Consul's, even of a command that Muster lacks.
func unclashing(consul *command.Command) []*command.Command {
	return slices.DeleteFunc(nomadcmd.Commands(), func(c *command.Command) bool {
		return c.Name == "exec" || slices.ContainsFunc(consul.Sub, func(taken *command.Command) bool { return taken.Name == c.Name })
	})
}

var nomadVersionCommand = &command.Command{
	Name: "version", Summary: "Print the version of the Nomad API that Muster serves, and Muster's own",
	Examples: []string{""},
	Setup: command.NoFlags(func(c *command.Call) error {
		c.Printf("Nomad v%s\nRevision %s\nMuster v%s\n", version.Nomad, version.Revision(), version.Muster) // scripts parse the first line
		return nil
	}),
}
