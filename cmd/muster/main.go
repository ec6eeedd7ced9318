// Muster stands in for Consul on its own protocols, and explains every ACL refusal.
package main

import (
	"os"

	"muster/internal/agent"
	"muster/internal/cli"
	"muster/internal/workload/driver/supervisor"
)

func main() {
	supervisor.Hook()
	os.Exit(cli.Main(os.Args, agent.Main))
}
