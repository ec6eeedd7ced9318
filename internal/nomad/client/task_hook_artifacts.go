package client

import (
	"context"
	"fmt"
	"slices"

	"github.com/hashicorp/nomad/api"

	"muster/internal/nomad/client/artifact"
	"muster/internal/nomad/client/driver"
	"muster/internal/nomad/client/taskenv"
	"muster/internal/nomad/jobspec"
)

// An artifactsHook downloads each of the task's artifacts once. A failure counts against the restart policy.
type artifactsHook struct {
	noopHook
	task *taskRunner
}

func (h *artifactsHook) prestart(ctx context.Context, _ *hookScope) error {
	t := h.task
	var spec *api.Task
	var missing []int
	var env taskenv.Env
	t.alloc.locked(func() {
		spec = t.spec()
		missing = slices.Clone(t.LostArtifacts)
		for i := t.Downloaded; i < len(spec.Artifacts); i++ {
			missing = append(missing, i)
		}
		if len(missing) > 0 {
			env = t.env()
		}
	})
	if len(missing) == 0 {
		return nil
	}
	t.emit(event(api.TaskDownloadingArtifacts, "Client is downloading artifacts"))
	for _, i := range missing {
		if err := h.download(ctx, spec, spec.Artifacts[i], env); err != nil {
			e := event(api.TaskArtifactDownloadFailed, err.Error(), "download_error", err.Error())
			e.DownloadError = e.DisplayMessage
			return startError{event: e, recoverable: true}
		}
		t.alloc.update(func() {
			t.Downloaded = max(t.Downloaded, i+1)
			t.LostArtifacts = slices.DeleteFunc(t.LostArtifacts, func(lost int) bool { return lost == i })
		})
	}
	return nil
}

// secretsLost has the next prestart download the artifacts that were in the secrets directory.
func (h *artifactsHook) secretsLost() error {
	t := h.task
	env := t.env()
	for i, block := range t.spec().Artifacts[:t.Downloaded] {
		wanted, err := jobspec.ReadArtifact(block, env.Expand)
		if err == nil && t.dir(nil).InSecrets(wanted.Destination) && !slices.Contains(t.LostArtifacts, i) {
			t.LostArtifacts = append(t.LostArtifacts, i)
		}
	}
	return nil
}

func (h *artifactsHook) download(ctx context.Context, spec *api.Task, block *api.TaskArtifact, env taskenv.Env) error {
	t := h.task
	wanted, err := jobspec.ReadArtifact(block, env.Expand)
	if err != nil {
		return err
	}
	owner, err := t.user(spec)
	if err != nil {
		return err
	}
	if !block.Chown {
		owner = nil
	} else if jobspec.InContainer(t.driver) {
		if owner, err = driver.ContainerUser(spec.User); err != nil {
			return fmt.Errorf("chown: %w", err)
		}
	}
	fetcher := artifact.Fetcher{Settings: t.alloc.client.config.Artifact, Dir: t.dir(owner), Insecure: *block.GetterInsecure}
	return fetcher.Fetch(ctx, wanted)
}
