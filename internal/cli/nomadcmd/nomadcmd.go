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
type Shared struct{ Snapshot, Keygen *command.Command }

// Commands returns the top-level commands.
func Commands(shared Shared) []*command.Command {
	return []*command.Command{
		jobCommand, allocCommand, nodeCommand, deploymentCommand, evalCommand, namespaceCommand, varCommand, serviceCommand, scalingCommand,
		aclCommand, serverCommand, systemCommand, operatorCommand(shared), monitorCommand, agentInfo,
		jobInit, jobValidate, jobPlan, jobRun, jobStop, jobStart, jobInspect, jobAction, allocLogs, allocExec, allocFS, anyStatus,
	}
}

// Absent maps Nomad's top-level commands that Muster lacks to their feature.
var Absent = map[string]string{
	"volume": "volumes", "plugin": "CSI plugins", "quota": "quotas", "sentinel": "Sentinel policies", "license": "licenses",
	"recommendation": "recommendations", "login": "auth methods", "setup": "set-up helpers for Consul and Vault",
	"fmt": "formatter for job files", "ui": "command that opens a browser", "windows": "Windows service",
}

// A call is one run of a command on Nomad's API, with the values of the shared flags.
type call struct {
	*command.Call
	api *api.Client

	verbose, json, detach, yes bool
	template                   string
	page                       api.QueryOptions
}

type (
	action func(*call) error
	setup  func(*command.Flags) action
)

// sharedFlags is a set of the flags that several commands have.
type sharedFlags int

const (
	verbose sharedFlags = 1 << iota
	formats             // -json and -t
	paged               // -filter, -per-page and -page-token
	detach
	confirms // -yes
	stale

	noShared sharedFlags = 0
)

func (c *call) declare(f *command.Flags, with sharedFlags) {
	if with&verbose != 0 {
		f.BoolVar(&c.verbose, "verbose", false, "Print whole IDs and more detail")
	}
	if with&formats != 0 {
		f.BoolVar(&c.json, "json", false, "Print JSON")
		f.StringVar(&c.template, "t", "", "Print through this Go `template`")
	}
	if with&paged != 0 {
		f.StringVar(&c.page.Filter, "filter", "", "List only what matches this `expression`")
		f.StringVar(&c.page.NextToken, "page-token", "", "Start the list at this `token`, which the page before gave")
		f.Func("per-page", "List at most this `number` of rows", func(text string) error {
			_, err := fmt.Sscanf(text+"\n", "%d\n", &c.page.PerPage)
			return err
		})
	}
	if with&detach != 0 {
		f.BoolVar(&c.detach, "detach", false, "Return at once instead of following the outcome")
	}
	if with&confirms != 0 {
		f.BoolVar(&c.yes, "yes", false, "Answer yes to every question")
	}
	if with&stale != 0 {
		f.BoolVar(&c.page.AllowStale, "stale", false, "Let any server answer, even one that lags behind the leader")
	}
}

// withFlags returns the Setup of a command that has the shared flags, and those that declare adds.
func withFlags(shared sharedFlags, declare setup) func(*command.Flags) command.Action {
	return func(f *command.Flags) command.Action {
		c := new(call)
		c.declare(f, shared)
		run := declare(f)
		return func(base *command.Call) error {
			if c.json && c.template != "" {
				return errors.New("use only one of -json and -t")
			}
			c.Call = base
			if base.Nomad != nil {
				c.api = base.Nomad.Client
			}
			return run(c)
		}
	}
}

// sharedOnly returns the Setup of a command that has no flags but the shared ones.
func sharedOnly(shared sharedFlags, run action) func(*command.Flags) command.Action {
	return withFlags(shared, func(*command.Flags) action { return run })
}

// enter makes the rest of the call's requests use a namespace.
func (c *call) enter(namespace string) {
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

// exclusive refuses more than one of the named flags.
func exclusive(f *command.Flags, names ...string) error {
	given := slices.DeleteFunc(names, func(name string) bool {
		return !f.Given(name) || f.Lookup(name).Value.String() == "false"
	})
	if len(given) > 1 {
		return fmt.Errorf("-%s cannot be used with -%s", given[0], given[1])
	}
	return nil
}

// needs refuses the named flags unless met is true, since they would do nothing. what says what they need.
func needs(f *command.Flags, met bool, what string, names ...string) error {
	if i := slices.IndexFunc(names, func(name string) bool { return f.Given(name) }); i >= 0 && !met {
		return fmt.Errorf("-%s needs %s", names[i], what)
	}
	return nil
}

// value returns what p points to, or the zero value.
func value[T any](p *T) T { return *cmp.Or(p, new(T)) }

// of binds the first argument of a list function, such as the name of the pool whose jobs it lists.
func of[T any](owner string, list func(string, *api.QueryOptions) ([]T, *api.QueryMeta, error)) func(*api.QueryOptions) ([]T, *api.QueryMeta, error) {
	return func(q *api.QueryOptions) ([]T, *api.QueryMeta, error) { return list(owner, q) }
}

// done prints a line if a write succeeded.
func (c *call) done(err error, format string, args ...any) error {
	if err == nil {
		c.Printf(format+"\n", args...)
	}
	return err
}
