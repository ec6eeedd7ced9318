package client

import (
	"context"
	"slices"
	"time"

	"github.com/hashicorp/nomad/api"

	"muster/internal/nomad/client/artifact"
	"muster/internal/nomad/client/taskenv"
	"muster/internal/nomad/jobspec"
)

// download gets the artifacts that the task has not got yet, and reports whether
// it may go on. A failure counts against its restart policy.
func (t *taskRunner) download(ctx context.Context) bool {
	a := t.alloc
	spec := t.currentSpec()
	var missing []int
	var env taskenv.Env
	a.locked(func() {
		missing = slices.Clone(t.LostArtifacts)
		env = a.env(spec, nil, nil)
		for i := t.Downloaded; i < len(spec.Artifacts); i++ {
			missing = append(missing, i)
		}
	})
	if len(missing) == 0 {
		return true
	}
	t.emit(event(api.TaskDownloadingArtifacts, "Client is downloading artifacts"))
	wanted, release := t.whileWanted(ctx)
	defer release()
	for _, i := range missing {
		err := t.fetch(wanted, spec, spec.Artifacts[i], env)
		if ctx.Err() != nil {
			return false
		}
		a.update(func() {
			if err == nil {
				t.Downloaded = max(t.Downloaded, i+1)
				t.LostArtifacts = slices.DeleteFunc(t.LostArtifacts, func(lost int) bool { return lost == i })
			} else if !t.mustStop() {
				failure := event(api.TaskArtifactDownloadFailed, err.Error(), "download_error", err.Error())
				failure.DownloadError = failure.DisplayMessage
				t.record(failure)
				t.applyRestartPolicy(time.Now())
			}
		})
		if err != nil {
			return false
		}
	}
	return true
}

func (t *taskRunner) fetch(ctx context.Context, spec *api.Task, block *api.TaskArtifact, env taskenv.Env) error {
	wanted, err := jobspec.ReadArtifact(block, env.Expand)
	if err != nil {
		return err
	}
	owner, err := t.user(spec)
	if err != nil {
		return err
	} else if !block.Chown {
		owner = nil
	}
	return artifact.Fetcher{Limits: t.alloc.client.config.Artifact, Dir: t.dir(owner), Insecure: *block.GetterInsecure}.Fetch(ctx, wanted)
}
