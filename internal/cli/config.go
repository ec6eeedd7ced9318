package cli

import (
	"crypto/rand"
	"encoding/base64"

	"muster/internal/cli/command"
	"muster/internal/config"
)

var reloadCommand = &command.Command{
	Name: "reload", Summary: "Make the agent read its configuration again",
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
	Name: "keygen", Summary: "Print a new key for the encrypt setting",
	Examples: []string{""},
	Setup: command.NoFlags(func(c *command.Call) error {
		key := make([]byte, 32)
		rand.Read(key)
		c.Printf("%s\n", base64.StdEncoding.EncodeToString(key))
		return nil
	}),
}

var validateCommand = &command.Command{
	Name: "validate", Args: "FILE_OR_DIRECTORY...", Summary: "Check a configuration without starting an agent",
	Help:     "Give every file that the agent would get, since they are checked as a whole.",
	Examples: []string{"/etc/consul.d"},
	Setup: func(f *command.Flags) command.Action {
		format := f.String("config-format", "", "Read every file as `hcl|json`, whatever its extension")
		quiet := f.Bool("quiet", false, "Print nothing if it is valid")
		return func(c *command.Call) error {
			warnings, err := config.Validate(c.Args, *format)
			if !*quiet {
				printWarnings(c, warnings)
			}
			if err != nil {
				return command.Failf("Config validation failed: %v", err)
			}
			if !*quiet {
				c.Printf("Configuration is valid!\n")
			}
			return nil
		}
	},
}

func printWarnings(c *command.Call, warnings []config.Warning) {
	for _, warning := range warnings {
		c.Warnf("Warning: %s", warning.String())
	}
}
