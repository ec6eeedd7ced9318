package nomadcmd

import (
	"context"
	"errors"
	"io"
	"strings"
	"sync"
	"time"

	"github.com/hashicorp/nomad/api"
	"golang.org/x/term"

	"muster/internal/cli/command"
)

var allocExec = &command.Command{
	Name:     "exec",
	Args:     "ALLOCATION COMMAND...",
	Summary:  "Run a command in a task's environment, and exit with its code",
	Examples: []string{"-task app 8ba8 /bin/sh"},
	Reach:    command.Scheduler,
	Setup: withFlags(noShared, func(f *command.Flags) action {
		which := declareAllocFlags(f)
		task := declareTask(f)
		session := declareSession(f)
		return func(c *call) error {
			a, err := which.alloc(c)
			if err != nil {
				return err
			}
			name, err := taskOf(a, *task)
			if err != nil {
				return err
			}
			return session.run(c, func(ctx context.Context, tty bool, stdin io.Reader, sizes <-chan api.TerminalSize) (int, error) {
				return c.Nomad.Sockets.Allocations().Exec(ctx, a, name, tty, c.Args[1:], stdin, c.Stdout, c.Stderr, sizes, nil)
			})
		}
	}),
}

var jobAction = &command.Command{
	Name:     "action",
	Args:     "ACTION",
	Summary:  "Run an action that a job's task defines, and exit with its code",
	Examples: []string{"-job shop -group web -task app flush"},
	Reach:    command.Scheduler,
	Setup: withFlags(noShared, func(f *command.Flags) action {
		job := f.String("job", "", "The job's `ID`")
		allocID := f.String("alloc", "", "The allocation's `ID` (default: one at random)")
		group := f.String("group", "", "Without -alloc, use an allocation of this `group`")
		task := declareTask(f)
		session := declareSession(f)
		return func(c *call) (err error) {
			var a *api.Allocation
			switch {
			case *job == "":
				err = errors.New("-job is required")
			case *allocID != "":
				a, err = c.alloc(*allocID)
			default:
				a, err = c.allocOfJob(*job, *group)
			}
			if err != nil {
				return err
			}
			if !strings.HasPrefix(a.JobID, *job) {
				return errors.New("the allocation is of another job")
			}
			name, err := taskOf(a, *task)
			if err != nil {
				return err
			}
			return session.run(c, func(ctx context.Context, tty bool, stdin io.Reader, sizes <-chan api.TerminalSize) (int, error) {
				return c.Nomad.Sockets.Jobs().ActionExec(ctx, a, a.JobID, name, tty, nil, c.Arg(0), stdin, c.Stdout, c.Stderr, sizes, nil)
			})
		}
	}),
}

// A session holds the flags that say how a remote command is tied to the user's terminal.
type session struct {
	flags      *command.Flags
	stdin, tty *bool
	escape     *string
}

func declareSession(f *command.Flags) session {
	return session{
		flags:  f,
		stdin:  f.Bool("i", true, "Pass standard input on"),
		tty:    f.Bool("t", false, "Give the command a terminal (default: if input and output are one)"),
		escape: f.String("e", "~", "On a terminal, this `character` and a dot at the start of a line end the session; or none"),
	}
}

func (s session) run(c *call, exec func(ctx context.Context, tty bool, stdin io.Reader, sizes <-chan api.TerminalSize) (int, error)) error {
	in, inIsTerminal := terminalOf(c.Stdin)
	out, outIsTerminal := terminalOf(c.Stdout)
	tty := *s.tty || !s.flags.Given("t") && *s.stdin && inIsTerminal && outIsTerminal
	if tty && !*s.stdin {
		return errors.New("-t needs -i")
	}
	if len(*s.escape) != 1 && *s.escape != "none" {
		return errors.New("-e must be one character, or none")
	}
	ctx, stop := command.UntilInterrupted()
	var watching sync.WaitGroup
	defer watching.Wait()
	defer stop()
	stdin := c.Stdin
	sizes := make(chan api.TerminalSize)
	if !*s.stdin {
		stdin = strings.NewReader("")
	}
	if tty && inIsTerminal {
		before, err := term.MakeRaw(in)
		if err != nil {
			return err
		}
		defer func() { _ = term.Restore(in, before) }() // nothing more could be done for the terminal
		if *s.escape != "none" {
			stdin = &escaper{Reader: stdin, sequence: "\r" + *s.escape + ".", seen: 1, leave: stop}
		}
	}
	if tty && outIsTerminal {
		watching.Go(func() { watchSize(ctx, out, sizes) })
	}
	code, err := exec(ctx, tty, stdin, sizes)
	if ctx.Err() != nil {
		return command.Failf("The session was ended before its command.")
	}
	if err == nil && code != 0 {
		return &command.Failure{Code: code}
	}
	return err
}

// watchSize sends the terminal's size, and each change of it. It polls, since Windows has no signal for that.
func watchSize(ctx context.Context, fd int, sizes chan<- api.TerminalSize) {
	var sent api.TerminalSize
	for ctx.Err() == nil {
		var now api.TerminalSize
		var changed chan<- api.TerminalSize
		now.Width, now.Height, _ = term.GetSize(fd)
		if now != sent {
			changed = sizes
		}
		select {
		case changed <- now:
			sent = now
		case <-time.After(250 * time.Millisecond):
		case <-ctx.Done():
		}
	}
}

// An escaper calls leave once the user has typed the sequence.
type escaper struct {
	io.Reader
	sequence string
	seen     int // how many bytes of the sequence the input ends with
	leave    func()
}

func (e *escaper) Read(p []byte) (int, error) {
	n, err := e.Reader.Read(p)
	for _, key := range p[:n] {
		if key != e.sequence[e.seen] {
			e.seen = 0
		}
		if key == e.sequence[e.seen] {
			e.seen++
		}
		if e.seen == len(e.sequence) {
			e.seen = 0
			e.leave()
			return 0, io.EOF
		}
	}
	return n, err
}
