package runner

import (
	"errors"
	"fmt"
	"path"
	"slices"

	"github.com/hashicorp/nomad/api"

	"muster/internal/workload/driver"
	"muster/internal/workload/jobspec"
	"muster/internal/workload/runner/allocdir"
	"muster/internal/workload/runner/taskenv"
)

// minSecretsMB has room for the largest template and its replacement, and as much again.
const minSecretsMB = 4 * allocdir.MaxFile >> 20

// secretsSize returns the bytes that a task's secrets directory may hold. Nomad's default of 1 MB would
// fail jobs that ran while it was on the disk. A tmpfs takes memory only for what is in it.
func secretsSize(spec *api.Task) int64 {
	if asked := jobspec.SecretsMB(spec); asked > 0 {
		return asked << 20
	}
	return max(int64(*spec.Resources.MemoryMB), minSecretsMB) << 20
}

// mountSecrets gives a task that has not run yet its tmpfs, and reports whether it has one.
func (t *task) mountSecrets(spec *api.Task) (bool, error) {
	r, dir := t.a.r, t.dir(nil)
	onDisk := func(why error) (bool, error) {
		r.toldOfDisk.Do(func() { r.logger.Warn("tasks' secrets are kept on the disk", "driver", t.driver, "reason", why) })
		return false, dir.UnmountSecrets()
	}
	if r.mountsHidden {
		return onDisk(errors.New("the agent has a mount namespace of its own, which the next agent would not share"))
	}
	if _, err := dir.MountSecrets(secretsSize(spec)); errors.Is(err, allocdir.ErrNoTmpfs) {
		return onDisk(err)
	} else if err != nil {
		return false, err
	}
	if remote, ok := r.drivers[t.driver].(driver.Remote); ok && !remote.Sees(t.a.dir.Path(t.name, allocdir.Secrets)) {
		return onDisk(errors.New("the driver's engine may not see the agent's mounts"))
	}
	return true, nil
}

// remountSecrets replaces a tmpfs that went with the machine's restart. It is for a task that is not running,
// before the runner starts. The task's feed then writes its identities and templates again.
func (t *task) remountSecrets() {
	a, spec := t.a, t.spec()
	if !t.Tmpfs || a.ended() {
		return
	}
	fresh, err := t.dir(nil).MountSecrets(secretsSize(spec))
	if errors.Is(err, allocdir.ErrNoTmpfs) {
		a.r.logger.Warn("a task's secrets are now kept on the disk", "alloc", a.id, "task", t.name, "reason", err)
		fresh, t.Tmpfs, err = true, false, nil
	}
	if err == nil && fresh {
		err = t.restock(spec, a.env(spec, nil, nil))
	}
	if err != nil {
		t.fail(setupFailure(fmt.Errorf("make the secrets directory again: %w", err)))
	}
}

// restock sees to the files in the secrets directory that are otherwise written only once.
func (t *task) restock(spec *api.Task, env taskenv.Env) error {
	dir := t.dir(nil)
	for i, block := range spec.Artifacts[:t.Downloaded] {
		wanted, err := jobspec.ReadArtifact(block, env.Expand)
		if err == nil && dir.InSecrets(wanted.Destination) && !slices.Contains(t.LostArtifacts, i) {
			t.LostArtifacts = append(t.LostArtifacts, i)
		}
	}
	if payload := t.a.want.Job.Payload; spec.DispatchPayload != nil && dir.InSecrets(payloadFile(spec, env)) {
		return t.writePayload(spec, env, payload)
	}
	return nil
}

func payloadFile(spec *api.Task, env taskenv.Env) string {
	return path.Join(allocdir.Local, env.Expand(spec.DispatchPayload.File))
}

func (t *task) writePayload(spec *api.Task, env taskenv.Env, payload []byte) error {
	if spec.DispatchPayload == nil || len(payload) == 0 {
		return nil
	}
	user, err := t.user(spec)
	if err != nil {
		return err
	}
	return t.dir(user).Write(payloadFile(spec, env), payload, 0o644)
}
