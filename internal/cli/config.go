package cli

import (
	"crypto/rand"
	"encoding/base64"

	"muster/internal/cli/command"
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
