package nomadcmd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"os/exec"
	"sync"
	"time"

	"github.com/hashicorp/nomad/api"

	"muster/internal/cli/command"
	"muster/internal/lib/wait"
)

var varLock = &command.Command{
	Name:    "lock",
	Args:    "PATH COMMAND...",
	Summary: "Run a command while holding a variable's lock",
	Help: `If the lock is lost, the command is stopped and the exit code is 1. Otherwise
it is the command's.`,
	Examples: []string{"-ttl 30s locks/migration ./migrate.sh"},
	Reach:    command.Scheduler,
	Setup: withFlags(noShared, func(f *command.Flags) action {
		l := varLocker{shell: f.Shell()}
		f.DurationVar(&l.ttl, "ttl", 15*time.Second, "How long the lock outlives a holder that has vanished")
		f.DurationVar(&l.delay, "delay", 15*time.Second, "How long nobody may take a lock that has expired")
		f.DurationVar(&l.backoff, "backoff", time.Second, "How long to wait between attempts")
		f.UintVar(&l.retries, "max-retry", 5, "How many times to try again when the servers do not answer")
		f.BoolVar(&l.earlyReturn, "early-return", false, "If the lock is held, exit with 0 without running the command")
		return func(c *call) error { return l.run(c) }
	}),
}

// A varLocker holds the flags of var lock.
type varLocker struct {
	ttl, delay, backoff time.Duration
	retries             uint
	earlyReturn         bool
	shell               *bool
}

func (l varLocker) run(c *call) error {
	if err := checkVariablePath(c.Arg(0)); err != nil {
		return err
	}
	interrupted, stop := command.UntilInterrupted()
	defer stop()
	held, since, err := l.acquire(interrupted, c)
	if statusOf(err) == http.StatusConflict {
		c.Warnf("The lock is held by another, so the command was not run.")
		return nil
	}
	if err != nil {
		return err
	}
	ctx, lose := context.WithCancelCause(interrupted)
	var renewing sync.WaitGroup
	lock := api.Variable{Path: held.Path, Lock: &api.VariableLock{ID: held.LockID()}}
	renewing.Go(func() { lose(l.renew(ctx, c, lock, since)) })
	child := c.Child(c.Args[1:], *l.shell, "NOMAD_LOCK_HELD=true")
	child.Stdin = c.Stdin
	err = command.RunChild(ctx, child)
	lost := context.Cause(ctx)
	lose(nil)
	renewing.Wait()
	if lost != nil && interrupted.Err() == nil {
		return fmt.Errorf("the lock was lost: %w", lost)
	}
	_, _, releaseErr := c.api.Variables().ReleaseLock(&lock, nil)
	if exit, ok := errors.AsType[*exec.ExitError](err); ok && releaseErr == nil {
		return &command.Failure{Code: max(exit.ExitCode(), 1)}
	}
	return cmp.Or(releaseErr, err)
}

// acquire returns the locked variable, and a time before its TTL began.
func (l varLocker) acquire(ctx context.Context, c *call) (*api.Variable, time.Time, error) {
	var failures uint
	for {
		since := time.Now()
		held, _, err := c.api.Variables().AcquireLock(&api.Variable{
			Path: c.Arg(0),
			Lock: &api.VariableLock{TTL: l.ttl.String(), LockDelay: l.delay.String()},
		}, nil)
		if isTransient(err) && failures < l.retries {
			failures++
		} else if statusOf(err) != http.StatusConflict || l.earlyReturn {
			return held, since, err
		}
		if !wait.Sleep(ctx, l.backoff) {
			return nil, since, errors.New("interrupted while waiting for the lock")
		}
	}
}

// renew keeps the lock until ctx ends, or returns why it cannot be sure to hold it.
func (l varLocker) renew(ctx context.Context, c *call, lock api.Variable, since time.Time) error {
	for {
		withinTTL, cancel := context.WithDeadline(ctx, since.Add(l.ttl))
		wait.Sleep(withinTTL, l.ttl/4)
		began := time.Now()
		_, _, err := c.api.Variables().RenewLock(&lock, new(api.WriteOptions).WithContext(withinTTL))
		expired := withinTTL.Err() != nil
		cancel()
		if err == nil {
			since = began
		} else if expired || !isTransient(err) {
			return err
		}
	}
}
