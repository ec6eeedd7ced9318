package cli

import (
	"crypto/rand"
	"encoding/base64"
	"slices"

	"muster/internal/cli/command"
	"muster/internal/config"
)

var reloadCommand = &command.Command{
	Name:     "reload",
	Summary:  "Make the agent read its configuration again",
	Examples: []string{""},
	Reach:    command.Agent,
	Setup: command.NoFlags(func(c *command.Call) error {
		if err := c.API.Agent().Reload(); err != nil {
			return command.Failf("Error reloading: %v", err)
		}
		c.Printf("Configuration reload triggered\n")
		return nil
	}),
}

var keygenCommand = &command.Command{
	Name:     "keygen",
	Summary:  "Print a new key for the encrypt setting",
	Examples: []string{""},
	Setup: command.NoFlags(func(c *command.Call) error {
		key := make([]byte, 32)
		rand.Read(key)
		c.Printf("%s\n", base64.StdEncoding.EncodeToString(key))
		return nil
	}),
}

var validateCommand = &command.Command{
	Name:    "validate",
	Args:    "FILE_OR_DIRECTORY...",
	Summary: "Check a configuration without starting an agent",
	Help: "Give every file that the agent would get, since they are checked as a whole.\n" +
		"The agent's flags may follow them, after --.\n" +
		"Run it on the agent's machine: its addresses and its data directory count too.",
	Examples: []string{"/etc/consul.d", "-scheduler-config /etc/nomad.d /etc/consul.d"},
	Setup: func(f *command.Flags) command.Action {
		format := f.String("config-format", "", "Read every file as `hcl|json`, whatever its extension")
		quiet := f.Bool("quiet", false, "Print nothing if it is valid")
		var scheduler []string
		f.Func("scheduler-config", "Nomad's configuration at this `path`, for an agent with both APIs; may be repeated", func(path string) error {
			scheduler = append(scheduler, path)
			return nil
		})
		return func(c *command.Call) error {
			args := slices.Concat([]string{"-config-format", *format}, flagged("-scheduler-config", scheduler), agentArgs("-config-file", c.Args))
			return validate(c, config.Muster, args, *quiet)
		}
	},
}

// agentArgs puts flag before each path, and keeps what follows -- as it is.
func agentArgs(flag string, args []string) []string {
	if i := slices.Index(args, "--"); i >= 0 {
		return append(flagged(flag, args[:i]), args[i+1:]...)
	}
	return flagged(flag, args)
}

func flagged(flag string, values []string) (args []string) {
	for _, value := range values {
		args = append(args, flag, value)
	}
	return args
}

func validate(c *command.Call, p config.Program, args []string, quiet bool) error {
	loaded, warnings, err := p.Load(args)
	if !quiet {
		printWarnings(c, warnings)
	}
	if err != nil {
		return command.Failf("Config validation failed: %v", err)
	}
	if quiet {
		return nil
	}
	for _, notice := range loaded.Notices {
		c.Warnf("Note: %s", notice)
	}
	c.Printf("Configuration is valid!\n")
	return nil
}

func printWarnings(c *command.Call, warnings []config.Warning) {
	for _, warning := range warnings {
		c.Warnf("Warning: %s", warning.String())
	}
}
