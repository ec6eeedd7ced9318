// Package cli is the command line. Its commands are clients of the HTTP API.
package cli

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"muster/internal/cli/command"
)

// Main runs the command that argv names and returns its exit code. The caller
// supplies the agent's entry point, so that no command can import the server.
func Main(argv []string, agent func(args []string, stdout, stderr io.Writer) int) int {
	program, args := strings.TrimSuffix(filepath.Base(argv[0]), ".exe"), argv[1:]
	if program == "nomad" {
		fmt.Fprintln(os.Stderr, "This build of Muster has no scheduler, so it cannot stand in for Nomad.")
		return 1
	}
	root := &command.Command{Name: program, Sub: []*command.Command{
		catalogCommand, eventCommand, forceLeaveCommand, infoCommand, joinCommand, keygenCommand, kvCommand, leaveCommand,
		lockCommand, maintCommand, membersCommand, monitorCommand, operatorCommand, reloadCommand, versionCommand, watchCommand,
	}}
	if agent != nil {
		root.Sub = append(root.Sub, &command.Command{Name: "agent", Summary: "Run an agent", Main: agent})
	}
	if len(args) > 0 && slices.Contains([]string{"-v", "-version", "--version"}, args[0]) {
		args = append([]string{"version"}, args[1:]...)
	}
	return root.Run(args, command.Terminal{Stdin: os.Stdin, Stdout: os.Stdout, Stderr: os.Stderr})
}
