// Package nomadcmd holds the commands that talk to Nomad's API.
package nomadcmd

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/hashicorp/nomad/api"
	"golang.org/x/term"

	"muster/internal/cli/command"
)

// Shared holds the commands that Consul's command line has too, for a place under operator.
type Shared struct{ Snapshot, Debug, Keygen *command.Command }

// Commands returns the top-level commands.
func Commands(shared Shared) []*command.Command {
	return []*command.Command{
		jobCommand, allocCommand, nodeCommand, deploymentCommand, evalCommand, namespaceCommand, varCommand, volumeCommand, pluginCommand, serviceCommand,
		scalingCommand, aclCommand, serverCommand, systemCommand, operatorCommand(shared), monitorCommand, agentInfo, setupCommand, loginCommand,
		jobInit, jobValidate, jobPlan, jobRun, jobStop, jobStart, jobInspect, jobAction, allocLogs, allocExec, allocFS, anyStatus,
	}
}

// Absent maps Nomad's top-level commands that Muster lacks to their feature.
var Absent = map[string]string{
	"quota": "quotas", "sentinel": "Sentinel policies", "license": "licenses",
	"recommendation": "recommendations",
	"fmt":            "formatter for job files", "ui": "command that opens a browser", "windows": "Windows service",
}

// A call is one run of a command on Nomad's API, with the values of the shared flags.
type call struct {
	*command.Call
	api *api.Client

	verbose, json, detach, yes bool
	template                   string
	page                       api.QueryOptions
}

// useNamespace makes the rest of the call's requests use a namespace.
func (c *call) useNamespace(namespace string) {
	c.api.SetNamespace(namespace)
	c.Nomad.Sockets.SetNamespace(namespace)
}

func (c *call) everyNamespace() bool { return c.Nomad.Config.Namespace == api.AllNamespacesNamespace }

// file reads the text of a file, or of standard input for "-".
func (c *call) file(path string) (string, error) {
	return c.Document(source(path))
}

// source turns a path into an argument of Data and Document.
func source(path string) string {
	if path == "-" {
		return path
	}
	return "@" + path
}

// confirm asks a question, unless -yes has answered it. Without an answer it fails.
func (c *call) confirm(format string, args ...any) error {
	if c.yes {
		return nil
	}
	c.Warnf(format+" [y/N]", args...)
	var answer string
	if _, err := fmt.Fscanln(c.Stdin, &answer); err != nil || !slices.Contains([]string{"y", "yes"}, strings.ToLower(answer)) {
		return command.Failf("Not confirmed, so nothing more was done. -yes confirms without asking.")
	}
	return nil
}

// terminalOf returns the descriptor of a stream that is a terminal.
func terminalOf(stream any) (fd int, ok bool) {
	file, ok := stream.(*os.File)
	if !ok {
		return 0, false
	}
	return int(file.Fd()), term.IsTerminal(int(file.Fd()))
}

// statusOf returns the HTTP status of an error that is the agent's answer, or 0.
func statusOf(err error) int {
	reply, _ := errors.AsType[api.UnexpectedResponseError](err)
	return reply.StatusCode()
}

// value returns what p points to, or the zero value.
func value[T any](p *T) T { return *cmp.Or(p, new(T)) }

// of binds the first argument of a list function, such as the name of the pool whose jobs it lists.
func of[T any](owner string, list func(string, *api.QueryOptions) ([]T, *api.QueryMeta, error)) func(*api.QueryOptions) ([]T, *api.QueryMeta, error) {
	return func(q *api.QueryOptions) ([]T, *api.QueryMeta, error) { return list(owner, q) }
}

// printSuccess prints a line if err, the outcome of a write, is nil. It returns err.
func (c *call) printSuccess(err error, format string, args ...any) error {
	if err == nil {
		c.Printf(format+"\n", args...)
	}
	return err
}
