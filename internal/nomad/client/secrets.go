package client

import (
	"errors"
	"fmt"
	"path"
	"slices"

	"github.com/hashicorp/nomad/api"

	"muster/internal/nomad/client/allocdir"
	"muster/internal/nomad/client/driver"
	"muster/internal/nomad/client/taskenv"
	"muster/internal/nomad/jobspec"
)

// secretsSize returns the bytes that a task's secrets directory may hold. Nomad's default of 1 MB would
// fail jobs that ran while it was on the disk. A tmpfs takes memory only for what is in it.
func secretsSize(spec *api.Task) int64 {
	if asked := jobspec.SecretsMB(spec); asked > 0 {
		return asked << 20
	}
	return int64(*spec.Resources.MemoryMB) << 20
}

// mountSecrets gives a task its tmpfs, unless it has one. It reports whether the directory is a tmpfs now,
// and whether it is the one that was there before.
func (t *taskRunner) mountSecrets(spec *api.Task) (tmpfs, same bool, err error) {
	fresh, err := t.dir(nil).MountSecrets(secretsSize(spec))
	switch {
	case errors.Is(err, allocdir.ErrNoTmpfs):
		return false, false, t.keepSecretsOnDisk(err)
	case fresh && t.alloc.client.mountsHidden:
		return false, false, t.keepSecretsOnDisk(errors.New("the agent has a mount namespace of its own, which the next agent would not share"))
	}
	return err == nil, !fresh, err
}

func (t *taskRunner) keepSecretsOnDisk(why error) error {
	r := t.alloc.client
	r.warnSecretsOnDisk.Do(func() { r.logger.Warn("tasks' secrets are kept on the disk", "driver", t.driver, "reason", why) })
	return t.dir(nil).UnmountSecrets()
}

// remountSecrets replaces a tmpfs that went with the machine's restart. It is for a task that is not running,
// before the runner starts. The task's feed then writes its identities and templates again.
func (t *taskRunner) remountSecrets() {
	a := t.alloc
	spec := t.spec()
	if !t.Tmpfs || a.ended() {
		return
	}
	tmpfs, same, err := t.mountSecrets(spec)
	if err == nil && !same {
		t.Tmpfs = tmpfs
		err = t.restock(spec, a.env(spec, nil, nil))
	}
	if err != nil {
		t.fail(setupFailure(fmt.Errorf("make the secrets directory again: %w", err)))
	}
}

// confirmSecrets moves the secrets directory to the disk if the driver's engine would not see the tmpfs. It is called
// before each run, and reports whether that may go on. An engine that is away counts against the restart policy.
func (t *taskRunner) confirmSecrets() bool {
	a := t.alloc
	remote, ok := a.client.drivers[t.driver].(driver.Remote)
	if !ok || !a.holds(func() bool { return t.Tmpfs }) {
		return true
	}
	seen, err := remote.SharesDir(a.dir.Path(t.name, allocdir.Secrets))
	if err != nil {
		a.update(func() { t.failToStart(err) })
		return false
	} else if seen {
		return true
	}
	t.stopFeed() // the next one writes the identities and templates again
	err = t.keepSecretsOnDisk(errors.New("the driver's engine may not see the agent's mounts"))
	a.update(func() {
		if err == nil {
			t.Tmpfs = false
			err = t.restock(t.spec(), a.env(t.spec(), nil, nil))
		}
		if err != nil {
			t.fail(setupFailure(fmt.Errorf("move the secrets directory to the disk: %w", err)))
		}
	})
	return err == nil
}

// restock sees to the files in the secrets directory that are otherwise written only once.
func (t *taskRunner) restock(spec *api.Task, env taskenv.Env) error {
	dir := t.dir(nil)
	for i, block := range spec.Artifacts[:t.Downloaded] {
		wanted, err := jobspec.ReadArtifact(block, env.Expand)
		if err == nil && dir.InSecrets(wanted.Destination) && !slices.Contains(t.LostArtifacts, i) {
			t.LostArtifacts = append(t.LostArtifacts, i)
		}
	}
	if payload := t.alloc.assignment.Job.Payload; spec.DispatchPayload != nil && dir.InSecrets(payloadFile(spec, env)) {
		return t.writePayload(spec, env, payload)
	}
	return nil
}

func payloadFile(spec *api.Task, env taskenv.Env) string {
	return path.Join(allocdir.Local, env.Expand(spec.DispatchPayload.File))
}

func (t *taskRunner) writePayload(spec *api.Task, env taskenv.Env, payload []byte) error {
	if spec.DispatchPayload == nil || len(payload) == 0 {
		return nil
	}
	user, err := t.user(spec)
	if err != nil {
		return err
	}
	return t.dir(user).Write(payloadFile(spec, env), payload, 0o644)
}
