package cli

import (
	"slices"

	"muster/internal/cli/command"
	"muster/internal/cli/nomadcmd"
	"muster/internal/config"
	"muster/internal/lib/version"
)

// nomadCommands returns the commands of `nomad`, without the agent's.
func nomadCommands(name string) *command.Command {
	return &command.Command{
		Name:     name,
		Summary:  "A scheduler, on Nomad's protocols",
		Examples: []string{"agent -dev", "job init", "job run example.nomad.hcl"},
		Sub:      append(schedulerCommands(), doctorCommand(command.Scheduler), nomadVersionCommand, nomadConfigCommand, tlsCommand(nomadNames), whyCommand),
		Absent:   nomadcmd.Absent,
	}
}

func schedulerCommands() []*command.Command {
	return nomadcmd.Commands(nomadcmd.Shared{Debug: debugCommand(command.Scheduler), Snapshot: snapshotCommand(command.Scheduler), Keygen: keygenCommand})
}

// nomadOnlyCommands returns the Nomad commands whose names Consul does not use. It leaves out exec, which is a Consul command too,
// although Muster lacks it.
func nomadOnlyCommands(consul *command.Command) []*command.Command {
	return slices.DeleteFunc(schedulerCommands(), func(c *command.Command) bool {
		return c.Name == "exec" || slices.ContainsFunc(consul.Sub, func(taken *command.Command) bool { return taken.Name == c.Name })
	})
}

var nomadConfigCommand = &command.Command{
	Name: "config", Summary: "Work with an agent's configuration", Examples: []string{"validate /etc/nomad.d"},
	Sub: []*command.Command{{
		Name:     "validate",
		Args:     validateCommand.Args,
		Summary:  validateCommand.Summary,
		Help:     validateCommand.Help,
		Examples: []string{"/etc/nomad.d"},
		Setup: command.NoFlags(func(c *command.Call) error {
			return validate(c, config.Nomad, agentArgs("-config", c.Args), false)
		}),
	}},
}

var nomadVersionCommand = &command.Command{
	Name:     "version",
	Summary:  "Print the version of the Nomad API that Muster serves, and Muster's own",
	Examples: []string{""},
	Setup: command.NoFlags(func(c *command.Call) error {
		c.Printf("Nomad v%s\nRevision %s\nMuster v%s\n", version.Nomad, version.Revision(), version.Muster) // scripts parse the first line
		return nil
	}),
}
