// Package clustercmd is `muster cluster`, which makes a secured cluster and manages its machines.
package clustercmd

import (
	"context"
	"time"

	"muster/internal/api/client"
	"muster/internal/cli/command"
)

// Command is `muster cluster`.
var Command = &command.Command{
	Name:    "cluster",
	Summary: "Make a secured cluster, and add or remove its machines",
	Help: "Run init on the first server. For each further machine, run invite in the cluster,\n" +
		"and the command that it prints on that machine. Start the agent after init or join.",
	Examples: []string{"init", "invite -server", "status"},
	Sub:      []*command.Command{initCommand, inviteCommand, joinCommand, invitationsCommand, revokeCommand, statusCommand, evictCommand, rotateCommand},
}

// call makes a request of the agent, and decodes the reply into out.
func call(c *command.Call, request client.Request, out any) error {
	agent, err := c.Endpoint(false)
	if err != nil {
		return err
	}
	_, err = agent.Call(context.Background(), request, out)
	return err
}

func formatTime(t time.Time) string { return t.UTC().Format(time.RFC3339) }
