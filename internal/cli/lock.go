package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path"
	"strings"
	"time"

	"github.com/hashicorp/consul/api"

	"muster/internal/cli/command"
)

var lockCommand = &command.Command{
	Name:    "lock",
	Args:    "PREFIX COMMAND...",
	Summary: "Run a command while holding a lock or semaphore",
	Help: `COMMAND runs with CONSUL_LOCK_HELD=true. If the lock is lost, or this program
is interrupted, COMMAND gets SIGTERM, and SIGKILL 5 seconds later. The token
needs key:write under PREFIX and session:write on the agent's node.`,
	Examples: []string{"jobs/nightly ./backup.sh", "-n=3 -timeout=1m -child-exit-code jobs/workers ./work.sh"},
	Reach:    command.Cluster,
	Setup: func(f *command.Flags) command.Action {
		var l locker
		f.IntVar(&l.limit, "n", 1, "How many may hold it at once; all must give the same number")
		f.StringVar(&l.name, "name", "", "The session's name")
		f.DurationVar(&l.timeout, "timeout", 0, "Give up after waiting this long (default: wait for ever)")
		f.DurationVar(&l.timeout, "try", 0, "The old name of -timeout")
		f.IntVar(&l.retries, "monitor-retry", 3, "How many server errors in a row to bear before the lock counts as lost")
		f.BoolVar(&l.childExitCode, "child-exit-code", false, "Exit with 2 if COMMAND fails")
		f.BoolVar(&l.passStdin, "pass-stdin", false, "Give COMMAND standard input")
		f.BoolVar(&l.verbose, "verbose", false, "Print each step")
		shell := f.Shell()
		return func(c *command.Call) error {
			l.Call = c
			l.prefix = strings.TrimPrefix(c.Arg(0), "/")
			l.shell = *shell
			if l.limit < 1 || l.timeout < 0 || l.retries < 0 {
				return errors.New("-n must be at least 1, and -timeout and -monitor-retry cannot be negative")
			}
			return l.run()
		}
	},
}

const monitorRetryTime = time.Second

var errLockLost = errors.New("lock lost")

// A locker is one run of the lock command.
type locker struct {
	*command.Call
	prefix, name                             string
	limit, retries                           int
	timeout                                  time.Duration
	childExitCode, passStdin, verbose, shell bool
}

// A distributedLock is a lock, or one place in a semaphore.
type distributedLock struct {
	acquire          func(stop <-chan struct{}) (lost <-chan struct{}, err error)
	release, destroy func() error
}

func (l *locker) step(format string, args ...any) {
	if l.verbose {
		l.Printf(format+"\n", args...)
	}
}

func (l *locker) run() error {
	interrupted, stop := command.UntilInterrupted()
	defer stop()
	ctx, cancel := context.WithCancelCause(interrupted)
	defer cancel(nil)

	session, endSession, err := l.openSession(cancel)
	if err != nil {
		return command.Failf("Lock acquisition failed: create session: %v", err)
	}
	defer endSession()
	held, err := l.newLock(session)
	if err != nil {
		return command.Failf("Lock setup failed: %v", err)
	}
	l.step("Attempting lock acquisition")
	lost, err := held.await(ctx)
	if err != nil {
		return command.Failf("Lock acquisition failed: %v", err)
	}
	go func() {
		<-lost
		cancel(errLockLost)
	}()

	l.step("Starting handler")
	child := l.Child(l.Args[1:], l.shell, "CONSUL_LOCK_HELD=true")
	if l.passStdin {
		child.Stdin = l.Stdin
	}
	childErr := command.RunChild(ctx, child)
	if cause := context.Cause(ctx); errors.Is(cause, errLockLost) {
		_ = held.release() // The lock is still held if only the watch on it failed. Otherwise ending the session frees it.
		return command.Failf("Stopped the handler: %v", cause)
	}
	if childErr != nil {
		l.Report(command.Failf("Error running handler: %v", childErr))
	}
	l.step("Child terminated, releasing lock")
	if err := l.releaseAndCleanUp(held); err != nil {
		return err
	}
	if childErr != nil && l.childExitCode {
		return &command.Failure{Code: 2}
	}
	return nil
}

// openSession creates a session and renews it until end is called. The official library would create one by itself, but the
// program could exit before the library had destroyed it.
func (l *locker) openSession(expired context.CancelCauseFunc) (id string, end func(), err error) {
	// The command line is left out of the name: it may hold a secret.
	entry := &api.SessionEntry{Name: cmp.Or(l.name, fmt.Sprintf("Consul lock at '%s'", l.prefix)), TTL: api.DefaultLockSessionTTL}
	if l.limit > 1 {
		entry.Behavior = api.SessionBehaviorDelete // or each contender that gave up would leave its key
	}
	if id, _, err = l.API.Session().Create(entry, nil); err != nil {
		return "", nil, err
	}
	done := make(chan struct{})
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		if err := l.API.Session().RenewPeriodic(entry.TTL, id, nil, done); err != nil {
			expired(fmt.Errorf("%w: renew session: %w", errLockLost, err))
		}
	}()
	return id, func() {
		close(done)
		select {
		case <-ended:
		case <-time.After(command.KillGrace): // the agent does not answer; the session will expire
		}
	}, nil
}

// newLock returns a lock or, for a limit above one, a semaphore. It does not acquire it yet.
func (l *locker) newLock(session string) (distributedLock, error) {
	if l.limit == 1 {
		key := path.Join(l.prefix, api.DefaultSemaphoreKey)
		l.step("Setting up lock at path: %s", key)
		lock, err := l.API.LockOpts(&api.LockOptions{
			Key:              key,
			Session:          session,
			MonitorRetries:   l.retries,
			MonitorRetryTime: monitorRetryTime,
			LockWaitTime:     l.timeout,
			LockTryOnce:      l.timeout > 0,
		})
		return distributedLock{acquire: lock.Lock, release: lock.Unlock, destroy: lock.Destroy}, err
	}
	l.step("Setting up semaphore (limit %d) at prefix: %s", l.limit, l.prefix)
	semaphore, err := l.API.SemaphoreOpts(&api.SemaphoreOptions{
		Prefix:            l.prefix,
		Limit:             l.limit,
		Session:           session,
		MonitorRetries:    l.retries,
		MonitorRetryTime:  monitorRetryTime,
		SemaphoreWaitTime: l.timeout,
		SemaphoreTryOnce:  l.timeout > 0,
	})
	return distributedLock{acquire: semaphore.Acquire, release: semaphore.Release, destroy: semaphore.Destroy}, err
}

// await acquires the lock. It returns as soon as ctx ends, which the API client
// would notice only between two blocking queries.
func (s distributedLock) await(ctx context.Context) (<-chan struct{}, error) {
	var lost <-chan struct{}
	result := make(chan error, 1)
	go func() {
		var err error
		lost, err = s.acquire(ctx.Done())
		if err == nil && lost == nil {
			err = cmp.Or(context.Cause(ctx), errors.New("timeout"))
		}
		result <- err
	}()
	select {
	case err := <-result:
		return lost, err
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
}

// releaseAndCleanUp releases the lock, and deletes its key unless someone else has taken it.
func (l *locker) releaseAndCleanUp(s distributedLock) error {
	if err := s.release(); err != nil {
		return command.Failf("Lock release failed: %v", err)
	}
	err := s.destroy()
	switch {
	case err == nil:
		l.step("Cleanup succeeded")
	case errors.Is(err, api.ErrLockInUse), errors.Is(err, api.ErrSemaphoreInUse):
		l.step("Cleanup aborted, lock in use")
	default:
		return command.Failf("Lock cleanup failed: %v", err)
	}
	return nil
}
