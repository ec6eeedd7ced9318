// Muster stands in for Consul on its own protocols, and explains every ACL refusal.
package main

import (
	"os"

	"muster/internal/agent"
	"muster/internal/cli"
	"muster/internal/nomad/client/driver"
	"muster/internal/nomad/client/driver/supervisor"
)

func main() {
	supervisor.RunIfInvoked()
	argv, _ := driver.ProxyArgs(os.Args)
	os.Exit(cli.Main(argv, agent.Main))
}
