package check

import (
	"context"
	"fmt"
	"io"
	"time"

	"github.com/moby/moby/api/pkg/stdcopy"
	"github.com/moby/moby/client"

	"muster/internal/lib/pattern"
	"muster/internal/lib/wait"
)

var containerName = pattern.New(`^[a-zA-Z0-9][a-zA-Z0-9_.-]{0,254}$`)

// runInContainer is runScript in a container. The engine has no request that ends a command, so one that times out goes on.
func (d *Definition) runInContainer(ctx context.Context, outputSize int) Result {
	output := &Output{limit: outputSize}
	code, err := d.execute(ctx, output)
	switch {
	case err != nil && ctx.Err() != nil:
		return timedOut(output.String())
	case err != nil:
		return Failure("Docker exec in %s: %v", d.DockerContainerID, err)
	}
	return exited(code, output.String(), fmt.Errorf("exit status %d", code))
}

func (d *Definition) execute(ctx context.Context, output io.Writer) (code int, err error) {
	engine, err := client.New(client.FromEnv)
	if err != nil {
		return 0, err
	}
	defer engine.Close()
	made, err := engine.ExecCreate(ctx, d.DockerContainerID, client.ExecCreateOptions{Cmd: d.ContainerArgs, AttachStdout: true, AttachStderr: true})
	if err != nil {
		return 0, err
	}
	stream, err := engine.ExecAttach(ctx, made.ID, client.ExecAttachOptions{})
	if err != nil {
		return 0, err
	}
	defer stream.Close()
	stop := context.AfterFunc(ctx, stream.Close)
	defer stop()
	if _, err := stdcopy.StdCopy(output, output, stream.Reader); err != nil {
		return 0, err
	}
	for poll := wait.NewBackoff(time.Millisecond, time.Second); ; poll.Sleep(ctx) {
		seen, err := engine.ExecInspect(ctx, made.ID, client.ExecInspectOptions{})
		if err != nil || !seen.Running {
			return seen.ExitCode, err
		}
	}
}
