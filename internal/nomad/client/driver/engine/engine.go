// Package engine reaches a Docker engine or a Podman service, and follows one container from its start to its removal.
package engine

import (
	"context"
	"errors"
	"io"
	"time"

	"github.com/containerd/errdefs"
	"github.com/moby/moby/api/pkg/stdcopy"
	"github.com/moby/moby/api/types/container"
	"github.com/moby/moby/client"

	"muster/internal/lib/wait"
)

const (
	// CallTime bounds a request that moves no image.
	CallTime = 2 * time.Minute
	// drainTime is how long output is awaited after a container's end.
	drainTime  = 5 * time.Second
	retryEvery = time.Second
)

// An Endpoint is where an engine listens, with the files for TLS if it needs that.
type Endpoint struct{ Host, CA, Cert, Key string }

// Client returns a client, which connects when it is first used. Close it.
func (e Endpoint) Client() (*client.Client, error) {
	options := []client.Opt{client.WithHost(e.Host)}
	if e.CA != "" || e.Cert != "" || e.Key != "" {
		options = append(options, client.WithTLSClientConfig(e.CA, e.Cert, e.Key))
	}
	return client.New(options...)
}

// A Container identifies a container that has been created.
type Container struct {
	Endpoint Endpoint
	ID       string
	Terminal bool // its output is one stream
	Podman   bool `json:",omitempty"` // the engine is a Podman service
	Keep     bool `json:",omitempty"` // it stays after its end
}

// An Outcome is how a container ended.
type Outcome struct {
	Code        int
	OutOfMemory bool
	Lost        bool // it was removed or never started, so Code means nothing
}

// A Watch starts a container, copies its output and waits for its end.
type Watch struct {
	Container
	engine         *client.Client
	stdout, stderr io.Writer // nil if the output is not wanted

	stream *client.ContainerAttachResult // nil while it is not attached
	copied chan struct{}
	memory *oomWatch // nil unless the engine may not report a lack of memory itself
}

// Watch returns a Watch for c. Close it.
func (c Container) Watch(stdout, stderr io.Writer) (*Watch, error) {
	engine, err := c.Endpoint.Client()
	return &Watch{Container: c, engine: engine, stdout: stdout, stderr: stderr}, err
}

// Start starts the container. It attaches first, so that no output is missed.
func (w *Watch) Start() error {
	ctx, cancel := context.WithTimeout(context.Background(), CallTime)
	defer cancel()
	if w.Podman {
		if err := w.prepare(ctx); err != nil {
			return err
		}
	}
	if err := w.attach(); err != nil {
		return err
	}
	_, err := w.engine.ContainerStart(ctx, w.ID, client.ContainerStartOptions{})
	return err
}

func (w *Watch) attach() error {
	if w.stream != nil || w.stdout == nil {
		return nil
	}
	stream, err := w.engine.ContainerAttach(context.Background(), w.ID, client.ContainerAttachOptions{Stream: true, Stdout: true, Stderr: true})
	if err != nil {
		return err
	}
	w.stream = &stream
	w.copied = make(chan struct{})
	go func(copied chan struct{}) {
		defer close(copied)
		Copy(w.stdout, w.stderr, stream.Reader, w.Terminal)
	}(w.copied)
	return nil
}

// Copy passes on an attached stream until it ends.
func Copy(stdout, stderr io.Writer, stream io.Reader, terminal bool) {
	if terminal {
		_, _ = io.Copy(stdout, stream)
	} else {
		_, _ = stdcopy.StdCopy(stdout, stderr, stream)
	}
}

func (w *Watch) detach(drainFor time.Duration) {
	if w.stream != nil {
		_ = w.stream.Conn.SetReadDeadline(time.Now().Add(drainFor))
		<-w.copied
		w.stream.Close()
		w.stream = nil
	}
}

// Wait returns once the engine says that the container has ended. An engine that
// is away may have left it running, so Wait keeps asking until the engine is back.
func (w *Watch) Wait() Outcome {
	for ; ; time.Sleep(retryEvery) {
		w.watchMemory()
		outcome, err := w.outcome()
		if errors.Is(err, errRunning) && w.attach() == nil {
			waiting := w.engine.ContainerWait(context.Background(), w.ID, client.ContainerWaitOptions{Condition: container.WaitConditionNotRunning})
			select {
			case <-waiting.Result:
			case <-waiting.Error:
			}
			outcome, err = w.outcome()
		}
		w.detach(drainTime)
		if err == nil {
			ranOut := w.memory.end()
			outcome.OutOfMemory = outcome.OutOfMemory || ranOut
			return outcome
		}
	}
}

var errRunning = errors.New("the container is running")

func (w *Watch) outcome() (Outcome, error) {
	ctx, cancel := context.WithTimeout(context.Background(), CallTime)
	defer cancel()
	seen, err := w.engine.ContainerInspect(ctx, w.ID, client.ContainerInspectOptions{})
	switch state := seen.Container.State; {
	case errdefs.IsNotFound(err):
		return Outcome{Lost: true}, nil
	case err != nil:
		return Outcome{}, err
	case state == nil || state.Running:
		return Outcome{}, errRunning
	default:
		return Outcome{Code: state.ExitCode, OutOfMemory: state.OOMKilled, Lost: state.Status == container.StateCreated}, nil
	}
}

// Close removes the container, unless it is to be kept. If that fails, it is left for the agent's next removal of stray containers.
func (w *Watch) Close() {
	w.detach(0)
	if !w.Keep {
		_ = Remove(context.Background(), w.engine, w.ID)
	}
	_ = w.engine.Close()
}

// Kill sends the container's first process a signal, given by name or number.
func (c Container) Kill(signal string) error {
	engine, err := c.Endpoint.Client()
	if err != nil {
		return err
	}
	defer engine.Close()
	ctx, cancel := context.WithTimeout(context.Background(), CallTime)
	defer cancel()
	_, err = engine.ContainerKill(ctx, c.ID, client.ContainerKillOptions{Signal: signal})
	return UnlessGone(err)
}

// UnlessGone drops the error of a request about a container that is no longer there.
func UnlessGone(err error) error {
	if errdefs.IsNotFound(err) {
		return nil
	}
	return err
}

// Remove kills and removes a container, with its anonymous volumes, if it is there.
// It waits for a removal that is under way, so that the name is free afterwards.
func Remove(ctx context.Context, engine *client.Client, id string) error {
	ctx, cancel := context.WithTimeout(ctx, CallTime)
	defer cancel()
	pause := wait.NewBackoff(10*time.Millisecond, time.Second)
	for {
		_, err := engine.ContainerRemove(ctx, id, client.ContainerRemoveOptions{Force: true, RemoveVolumes: true})
		if !errdefs.IsConflict(err) || !pause.Sleep(ctx) {
			return UnlessGone(err)
		}
	}
}
