// Package command runs a tree of commands: it parses flags, gives help,
// connects to the agent and reports what went wrong.
package command

import (
	"cmp"
	"errors"
	"flag"
	"fmt"
	"io"
	"slices"
	"strings"

	"muster/internal/lib/hcltree"
)

// A Command has exactly one of Sub, Setup and Main.
type Command struct {
	Name string
	// Args shows the arguments in help and decides how many are accepted:
	// "KEY [DATA]" takes one or two, "ADDRESS..." one or more.
	Args    string
	Summary string
	Help    string
	// Each of Examples is what follows the command's name. A group may leave them to its first sub-command.
	Examples []string
	Reach    Reach

	Sub   []*Command
	Setup func(*Flags) Action                               // declares flags, and does nothing else
	Main  func(args []string, stdout, stderr io.Writer) int // parses its own flags

	// Absent maps the names of commands that Muster lacks to their feature.
	Absent map[string]string
	// ErrorCode, if set, is the exit code of every error but a Failure.
	ErrorCode int

	MainFlags func() *flag.FlagSet // the flags of Main, for completion
}

// An Action is what a command does once its flags are parsed.
type Action func(*Call) error

// NoFlags is the Setup of a command without flags of its own.
func NoFlags(action Action) func(*Flags) Action {
	return func(*Flags) Action { return action }
}

// A Call is one run of a command.
type Call struct {
	Terminal
	*Client              // set when the command's Reach is Agent or Cluster
	Nomad   *NomadClient // set when it is Scheduler
	Program string       // the name that the program was started as
	Args    []string

	// These are set when it is Either.
	connect    func(aboutNomad bool) error
	connectAll func() error
}

// Arg returns the argument at position i, or "" if there are fewer.
func (c *Call) Arg(i int) string {
	if i < len(c.Args) {
		return c.Args[i]
	}
	return ""
}

// A Failure ends a command with a message, printed as it is, and an exit code.
// Any other error is printed after "Error: " and exits with 1.
type Failure struct {
	Code    int
	Message string
}

func (f *Failure) Error() string { return f.Message }

// Failf returns a Failure with exit code 1.
func Failf(format string, args ...any) error {
	return &Failure{Code: 1, Message: fmt.Sprintf(format, args...)}
}

// Exit codes, as in Consul.
const (
	exitError          = 1
	exitUnknownCommand = 127
)

// Run finds the command that args name under the root c, runs it, and returns the exit code.
func (c *Command) Run(args []string, t Terminal) int {
	path := c.Name
	unknown := exitUnknownCommand // Consul uses this code only at the top level.
	for c.Sub != nil {
		if len(args) == 0 {
			c.printHelp(t.Stderr, path)
			return unknown
		}
		if slices.Contains([]string{"-h", "-help", "--help", "help"}, args[0]) {
			if len(args) > 1 { // "help kv get" means "kv -help get", and so "kv get -help"
				args = append([]string{args[1], "-help"}, args[2:]...)
				continue
			}
			c.printHelp(t.Stdout, path)
			return 0
		}
		var names []string
		for _, sub := range c.Sub {
			names = append(names, sub.Name)
		}
		i := slices.Index(names, args[0])
		if feature, ok := c.Absent[args[0]]; ok {
			t.Report(Failf("Muster has no %s, so \"%s %s\" is not available.", feature, path, args[0]))
			return exitError
		}
		if i < 0 {
			t.Report(Failf("Unknown command %q. Did you mean %q?\nRun \"%s -help\" for the list.", args[0], hcltree.Nearest(args[0], names), path))
			return unknown
		}
		c = c.Sub[i]
		path += " " + args[0]
		args = args[1:]
		unknown = exitError
	}
	if c.Main != nil {
		return c.Main(args, t.Stdout, t.Stderr)
	}
	err := c.call(path, args, t)
	if err == nil {
		return 0
	}
	t.Report(err)
	if failure, ok := errors.AsType[*Failure](err); ok {
		return failure.Code
	}
	return cmp.Or(c.ErrorCode, exitError)
}

func (c *Command) call(path string, args []string, t Terminal) error {
	flags := newFlags()
	action := c.Setup(flags)
	connect := c.Reach.declare(flags)
	err := flags.parse(args)
	if errors.Is(err, flag.ErrHelp) {
		c.printHelp(t.Stdout, path)
		return nil
	}
	if err == nil {
		err = c.checkArgs(flags.Args())
	}
	if err != nil {
		return fmt.Errorf("%w\nUsage: %s\nRun \"%s -help\" for more", err, c.usage(path), path)
	}
	call := &Call{Terminal: t, Args: flags.Args()}
	call.Program, _, _ = strings.Cut(path, " ")
	if err := connect(call); err != nil {
		return err
	}
	return action(call)
}

// checkArgs compares the number of arguments with Args. Its errors do not repeat the arguments, since one may be a secret.
func (c *Command) checkArgs(args []string) error {
	most := len(strings.Fields(c.Args))
	least := most - strings.Count(c.Args, "[")
	switch {
	case len(args) < least:
		return fmt.Errorf("missing %s argument", strings.TrimSuffix(strings.Fields(c.Args)[len(args)], "..."))
	case len(args) <= most || strings.Contains(c.Args, "..."):
		return nil
	case slices.ContainsFunc(args, func(arg string) bool { return len(arg) > 1 && arg[0] == '-' }):
		return errors.New("too many arguments: options go before them")
	}
	return fmt.Errorf("too many arguments (expected at most %d, got %d)", most, len(args))
}
