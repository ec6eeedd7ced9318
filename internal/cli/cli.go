// Package cli is the command line. Its commands are clients of the HTTP API.
package cli

import (
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"muster/internal/cli/aclcmd"
	"muster/internal/cli/clustercmd"
	"muster/internal/cli/command"
	"muster/internal/cli/kubecmd"
	"muster/internal/cli/migrate"
	"muster/internal/config"
)

// Main runs the command that argv names and returns its exit code. The caller
// supplies the agent's entry point, so that no command can import the server.
func Main(argv []string, agent func(program config.Program, args []string, stdout, stderr io.Writer) int) int {
	terminal := command.Terminal{Stdin: os.Stdin, Stdout: os.Stdout, Stderr: os.Stderr}
	if err := kubecmd.CheckVersion(); err != nil {
		terminal.Report(err)
		return 1
	}
	program := strings.TrimSuffix(filepath.Base(argv[0]), ".exe")
	args := slices.Clone(argv[1:])
	withAgent := func(root *command.Command, p config.Program) *command.Command {
		run := func(args []string, stdout, stderr io.Writer) int { return agent(p, args, stdout, stderr) }
		root.Sub = append(root.Sub, &command.Command{Name: "agent", Summary: "Run an agent", Main: run, MainFlags: p.Flags})
		return root
	}
	var root *command.Command
	switch p := config.Program(program); {
	case p == config.Nomad:
		root = withAgent(nomadCommands(program), p)
	case p == config.Consul:
		root = withAgent(commands(program), p)
	case len(args) > 0 && args[0] == "nomad":
		root = withAgent(nomadCommands(program+" nomad"), config.Nomad)
		args = args[1:]
	default:
		root = withAgent(commands(program), config.Muster)
		root.Summary = "Service discovery, a key-value store, a service mesh and a scheduler, on Consul's and Nomad's protocols"
		root.Sub = append(root.Sub, nomadOnlyCommands(root)...)
		runAgent := func(args []string, stdout, stderr io.Writer) int { return agent(config.Muster, args, stdout, stderr) }
		root.Sub = append(root.Sub, kubecmd.Command(runAgent), clustercmd.Command)
		root.Sub = append(root.Sub, withAgent(nomadCommands("nomad"), config.Nomad)) // for help and completion
	}
	if root.Complete(terminal.Stdout) {
		return 0
	}
	if len(args) > 0 {
		switch option := strings.Replace(args[0], "--", "-", 1); option {
		case "-v", "-version":
			args[0] = "version"
		case "-autocomplete-install", "-autocomplete-uninstall":
			if err := setCompletion(terminal, program, option == "-autocomplete-install"); err != nil {
				terminal.Report(err)
				return 1
			}
			return 0
		}
	}
	return root.Run(args, terminal)
}

// commands returns the commands of `consul`, without the agent's.
func commands(program string) *command.Command {
	return &command.Command{
		Name:     program,
		Summary:  "Service discovery, health checks and a key-value store, on Consul's protocols",
		Help:     "-autocomplete-install sets up completion in bash, zsh and fish, and\n-autocomplete-uninstall removes it.",
		Examples: []string{"agent -dev", "kv put app/port 8080", "kv put -help"},
		Sub: []*command.Command{
			aclcmd.Command, catalogCommand, connectCommand, debugCommand(command.Either), doctorCommand(command.Either), entryCommand, eventCommand,
			forceLeaveCommand, infoCommand, intentionCommand, joinCommand, keygenCommand, keyringCommand, kvCommand,
			leaveCommand, lockCommand, aclcmd.Login, aclcmd.Logout, maintCommand, membersCommand, migrate.Command,
			monitorCommand, operatorCommand, reloadCommand, rttCommand, servicesCommand, snapshotCommand(command.Cluster),
			tlsCommand(consulNames), validateCommand, versionCommand, watchCommand, whyCommand,
		},
	}
}
