// Package kubecmd holds the commands that the Helm chart's pods run, and those for the owners of service names.
package kubecmd

import (
	"fmt"
	"io"
	"os"

	"muster/internal/cli/command"
	"muster/internal/lib/version"
)

// Command returns the group. agent is the agent's entry point.
func Command(agent func(args []string, stdout, stderr io.Writer) int) *command.Command {
	return &command.Command{
		Name:     "kube",
		Summary:  "Run in Kubernetes, and manage its service names",
		Examples: []string{"init -help"},
		Sub:      []*command.Command{initCommand, readyCommand, serverCommand(agent), injectCommand, syncCommand, proxyCommand, gatewayCommand, namesCommand, releaseCommand},
	}
}

// CheckVersion refuses to run in a pod of another version's chart, whose flags and permissions may not fit.
func CheckVersion() error {
	if chart := os.Getenv("MUSTER_CHART_VERSION"); chart != "" && chart != version.Muster {
		return fmt.Errorf("the Helm chart is for Muster %.40s, but the image holds Muster %s: change global.image or the chart so that they agree", chart, version.Muster)
	}
	return nil
}
