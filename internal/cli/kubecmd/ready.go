package kubecmd

import (
	"errors"
	"fmt"
	"net"
	"os"

	"muster/internal/cli/command"
)

var readyCommand = &command.Command{
	Name:     "ready",
	Summary:  "Succeed if this pod's server votes in a cluster that has a leader",
	Help:     "It is the servers' readiness probe, so an upgrade stops one server only when the\nlast is back in the quorum. POD_IP is the server's address.",
	Examples: []string{""},
	Reach:    command.Agent,
	Setup: command.NoFlags(func(c *command.Call) error {
		leader, err := c.API.Status().Leader()
		if err != nil {
			return err
		}
		if leader == "" {
			return errors.New("the cluster has no leader")
		}
		voters, err := c.API.Status().Peers()
		if err != nil {
			return err
		}
		own := os.Getenv("POD_IP")
		for _, voter := range voters {
			if host, _, _ := net.SplitHostPort(voter); host == own {
				return nil
			}
		}
		return fmt.Errorf("no voter has the address %q yet", own)
	}),
}
