package driver

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"

	"golang.org/x/sys/unix"

	"muster/internal/nomad/client/driver/supervisor"
)

// supervise has the supervisor run spec with t's logs, and returns once the task itself has started.
// killSignal asks the task to stop, unless the task names a signal of its own.
func (d *rawExec) supervise(ctx context.Context, t Task, spec supervisor.Spec, killSignal string) (_ *supervisor.Process, err error) {
	if !t.Logs.Disabled {
		spec.Logs = &supervisor.Logs{Root: filepath.Join(t.AllocDir, "alloc"), Dir: "logs", Name: t.Name, MaxFiles: t.Logs.MaxFiles, MaxBytes: t.Logs.MaxBytes}
	}
	if t.KillSignal != "" {
		killSignal = t.KillSignal
	}
	if t.StopWithAgent {
		if spec.Farewell, err = signalNamed(killSignal); err != nil {
			return nil, err
		}
	}
	p, err := d.supervisor.Start(spec)
	if err != nil {
		for _, transient := range []error{supervisor.ErrUnreachable, unix.EAGAIN, unix.ENOMEM, unix.ETXTBSY, unix.EMFILE, unix.ENFILE, unix.ENOSPC} {
			if errors.Is(err, transient) {
				return nil, fmt.Errorf("%w: %w", ErrTransient, err)
			}
		}
		return nil, err
	}
	select {
	case <-p.Launched():
	case <-ctx.Done():
		return p, nil // the run exists, and the caller stops it or leaves it to the next agent
	}
	if p.Fault() == "" {
		return p, nil
	}
	select {
	case <-p.Done():
		return nil, errors.Join(&launchError{p.Fault()}, p.Forget()) // the next attempt has the same ID
	case <-ctx.Done():
		return p, nil
	}
}

// A launchError says why a sandbox or a container could not start its task.
type launchError struct{ text string }

func (f *launchError) Error() string { return f.text }
