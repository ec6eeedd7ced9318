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
// usual is the signal that asks the task to stop, if it names none.
func (d *rawExec) supervise(ctx context.Context, t Task, spec supervisor.Spec, usual string) (_ *supervisor.Process, err error) {
	if !t.Logs.Disabled {
		spec.Logs = &supervisor.Logs{Root: filepath.Join(t.AllocDir, "alloc"), Dir: "logs", Name: t.Name, MaxFiles: t.Logs.MaxFiles, MaxBytes: t.Logs.MaxBytes}
	}
	if t.KillSignal != "" {
		usual = t.KillSignal
	}
	if t.Tied {
		if spec.Farewell, err = signalNamed(usual); err != nil {
			return nil, err
		}
	}
	p, err := d.supervisor.Start(spec)
	if err != nil {
		for _, passing := range []error{supervisor.ErrUnreachable, unix.EAGAIN, unix.ENOMEM, unix.ETXTBSY, unix.EMFILE, unix.ENFILE, unix.ENOSPC} {
			if errors.Is(err, passing) {
				return nil, fmt.Errorf("%w: %w", ErrTransient, err)
			}
		}
		return nil, err
	}
	select {
	case <-p.Launched():
	case <-ctx.Done():
		return p, nil // it is a run, which the caller stops or leaves to the next agent
	}
	if p.Fault() == "" {
		return p, nil
	}
	select {
	case <-p.Done():
		return nil, errors.Join(&launchFault{p.Fault()}, p.Forget()) // the next attempt has the same ID
	case <-ctx.Done():
		return p, nil
	}
}

// A launchFault is why a sandbox or a container never became its task.
type launchFault struct{ text string }

func (f *launchFault) Error() string { return f.text }
