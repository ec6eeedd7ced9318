package client

import (
	"context"
	"errors"
	"fmt"

	"github.com/hashicorp/nomad/api"

	"muster/internal/nomad/client/allocdir"
	"muster/internal/nomad/client/driver"
	"muster/internal/nomad/jobspec"
)

// A taskDirHook builds the task's directory and mounts a tmpfs for its secrets. It removes the secrets at the end.
type taskDirHook struct {
	noopHook
	task *taskRunner
}

// A secretsWriter is a hook that writes a file only once, and may write it into the secrets directory.
type secretsWriter interface {
	// secretsLost is called, with the allocation's lock held, when that directory has been replaced by an empty one.
	secretsLost() error
}

// restore replaces a tmpfs that went with a restart of the machine. It leaves a running task alone,
// unless that is a container, which counts as running while its engine is away.
func (h *taskDirHook) restore() error {
	t := h.task
	if !t.Tmpfs || t.hasLiveProcess() && !jobspec.InContainer(t.driver) || t.alloc.ended() || t.alloc.Ending && !t.alive() {
		return nil
	}
	tmpfs, same, err := h.mountSecrets(t.spec())
	if err == nil && !same {
		t.Tmpfs = tmpfs
		err = h.announceSecretsLost()
	}
	if err != nil {
		return fmt.Errorf("make the secrets directory again: %w", err)
	}
	return nil
}

func (h *taskDirHook) prestart(_ context.Context, scope *hookScope) error {
	t := h.task
	if !t.alloc.holds(func() bool { return t.Built }) {
		tmpfs, err := h.build()
		t.alloc.update(func() {
			t.Built = err == nil
			t.Tmpfs = tmpfs
			t.record(event(api.TaskSetup, api.TaskBuildingTaskDir, "message", api.TaskBuildingTaskDir))
		})
		if err != nil {
			return err
		}
	}
	return h.shareSecretsWithEngine(scope)
}

func (h *taskDirHook) poststop(context.Context) {
	t := h.task
	if err := t.dir(nil).Wipe(); err != nil {
		t.alloc.client.logger.Warn("a task's secrets could not be removed", "alloc", t.alloc.id, "task", t.name, "error", err)
	}
}

// build makes the directory, and reports whether its secrets directory is a tmpfs.
func (h *taskDirHook) build() (tmpfs bool, err error) {
	spec := h.task.currentSpec()
	dir, err := h.task.ownedDir(spec)
	if err != nil {
		return false, err
	}
	if err := dir.Build(); err != nil {
		return false, err
	}
	tmpfs, _, err = h.mountSecrets(spec)
	return tmpfs, err
}

// secretsSize returns the bytes that a task's secrets directory may hold. Nomad's default of 1 MB would
// fail jobs that ran while the directory was on the disk. A tmpfs takes memory only for what is in it.
func secretsSize(spec *api.Task) int64 {
	if asked := jobspec.SecretsMB(spec); asked > 0 {
		return asked << 20
	}
	return int64(*spec.Resources.MemoryMB) << 20
}

// mountSecrets gives the task its tmpfs, unless it has one. It reports whether the
// secrets directory is a tmpfs now, and whether that tmpfs was there before.
func (h *taskDirHook) mountSecrets(spec *api.Task) (tmpfs, same bool, err error) {
	fresh, err := h.task.dir(nil).MountSecrets(secretsSize(spec))
	switch {
	case errors.Is(err, allocdir.ErrNoTmpfs):
		return false, false, h.keepSecretsOnDisk(err)
	case fresh && h.task.alloc.client.mountsHidden:
		return false, false, h.keepSecretsOnDisk(errors.New("the agent has a mount namespace of its own, which the next agent would not share"))
	}
	return err == nil, !fresh, err
}

func (h *taskDirHook) keepSecretsOnDisk(why error) error {
	t := h.task
	c := t.alloc.client
	c.warnSecretsOnDisk.Do(func() { c.logger.Warn("tasks' secrets are kept on the disk", "driver", t.driver, "reason", why) })
	return t.dir(nil).UnmountSecrets()
}

// shareSecretsWithEngine moves the secrets directory to the disk if the driver's
// engine would not see the tmpfs. An engine that is away counts against the restart policy.
func (h *taskDirHook) shareSecretsWithEngine(scope *hookScope) error {
	t := h.task
	a := t.alloc
	remote, ok := a.client.drivers[t.driver].(driver.Remote)
	if !ok || !a.holds(func() bool { return t.Tmpfs }) {
		return nil
	}
	shared, err := remote.SharesDir(a.dir.Path(t.name, allocdir.Secrets))
	if err != nil {
		return driverFailure(err)
	}
	if shared {
		return nil
	}
	scope.stopLaterHooks() // so that they write the identities and templates again
	err = h.keepSecretsOnDisk(errors.New("the driver's engine may not see the agent's mounts"))
	if err == nil {
		a.update(func() {
			t.Tmpfs = false
			err = h.announceSecretsLost()
		})
	}
	if err != nil {
		return fmt.Errorf("move the secrets directory to the disk: %w", err)
	}
	return nil
}

// announceSecretsLost needs the allocation's lock.
func (h *taskDirHook) announceSecretsLost() (err error) {
	for _, other := range h.task.hooks.hooks {
		if writer, ok := other.(secretsWriter); ok {
			err = errors.Join(err, writer.secretsLost())
		}
	}
	return err
}

// dir returns the task's directory. Files that are written to it belong to owner or, if that is nil, to the agent's user.
func (t *taskRunner) dir(owner *driver.User) allocdir.Task {
	dir := allocdir.Task{
		Alloc: t.alloc.dir, Name: t.name, UID: -1, GID: -1,
		Confined: jobspec.Confined(t.driver), AnyUser: jobspec.InContainer(t.driver),
	}
	if owner != nil {
		dir.UID, dir.GID = owner.UID, owner.GID
	}
	return dir
}

// ownedDir returns the task's directory, for writing files that belong to the task's user.
func (t *taskRunner) ownedDir(spec *api.Task) (allocdir.Task, error) {
	user, err := t.user(spec)
	return t.dir(user), err
}
