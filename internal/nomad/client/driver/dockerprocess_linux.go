package driver

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io"
	"strconv"
	"time"

	"github.com/hashicorp/nomad/api"
	"github.com/moby/moby/api/types/container"
	"github.com/moby/moby/client"

	"muster/internal/lib/wait"
	"muster/internal/nomad/client/driver/engine"
	"muster/internal/nomad/client/driver/supervisor"
)

// A containerProcess is a run of a docker or podman task. It stays with the engine that it was created on.
type containerProcess struct {
	*rawProcess
	container engine.Container
	meter     usageMeter
	driver    *docker
}

func (d *docker) process(run *supervisor.Process) *containerProcess {
	return &containerProcess{rawProcess: &rawProcess{run: run, logger: d.logger}, container: run.Run.Container.Container, driver: d}
}

func (p *containerProcess) Forget() {
	if p.container.Podman {
		p.driver.removeEnded(p.run.ID)
	} else {
		p.driver.removeHolder(p.run.ID)
	}
	p.rawProcess.Forget()
}

// callEngine makes one short request of the container's engine.
func (p *containerProcess) callEngine(request func(context.Context, *client.Client) error) error {
	c, err := p.container.Endpoint.Client()
	if err != nil {
		return err
	}
	defer c.Close()
	ctx, cancel := context.WithTimeout(context.Background(), probeTime)
	defer cancel()
	return request(ctx, c)
}

// Signal takes an empty name to mean the image's STOPSIGNAL, or else SIGTERM.
func (p *containerProcess) Signal(name string) error {
	number, err := signalNamed(name)
	if err != nil {
		return err
	}
	return p.callEngine(func(ctx context.Context, c *client.Client) error {
		seen, err := c.ContainerInspect(ctx, p.container.ID, client.ContainerInspectOptions{})
		if err != nil || !seen.Container.State.Running {
			return engine.UnlessGone(err)
		}
		signal := strconv.Itoa(int(number))
		if name == "" {
			signal = cmp.Or(seen.Container.Config.StopSignal, "SIGTERM")
		}
		_, err = c.ContainerKill(ctx, p.container.ID, client.ContainerKillOptions{Signal: signal})
		return engine.UnlessGone(err)
	})
}

func (p *containerProcess) Usage() *api.TaskResourceUsage {
	return p.meter.measure(p.Started(), func() (r cgroupSample, _ error) {
		var stats container.StatsResponse
		err := p.callEngine(func(ctx context.Context, c *client.Client) error {
			reply, err := c.ContainerStats(ctx, p.container.ID, client.ContainerStatsOptions{})
			if err != nil {
				return err
			}
			defer reply.Body.Close()
			return json.NewDecoder(reply.Body).Decode(&stats)
		})
		cpu := stats.CPUStats
		r.readMemory(stats.MemoryStats.Usage, stats.MemoryStats.Stats)
		r.user = time.Duration(cpu.CPUUsage.UsageInUsermode)
		r.system = time.Duration(cpu.CPUUsage.UsageInKernelmode)
		r.throttledPeriods = cpu.ThrottlingData.ThrottledPeriods
		r.throttledTime = cpu.ThrottlingData.ThrottledTime
		return r, err
	})
}

// Exec cannot end a command, for which the engine has no request. When ctx ends, the command's input and output are closed.
func (d *docker) Exec(ctx context.Context, t Task, c Command) (int, error) {
	run := d.supervisor.Find(t.ID)
	if run == nil || run.Run.Container == nil {
		return 0, errors.New("the task has ended")
	}
	host, err := run.Run.Container.Endpoint.Client()
	if err != nil {
		return 0, err
	}
	defer host.Close()
	terminal := c.Terminal != nil
	made, err := host.ExecCreate(ctx, run.Run.Container.ID, client.ExecCreateOptions{
		Cmd: c.Args, TTY: terminal, AttachStdin: c.Stdin != nil, AttachStdout: true, AttachStderr: true,
	})
	if err != nil {
		return 0, err
	}
	stream, err := host.ExecAttach(ctx, made.ID, client.ExecAttachOptions{TTY: terminal})
	if err != nil {
		return 0, err
	}
	session, end := context.WithCancel(ctx)
	defer end()
	context.AfterFunc(session, stream.Close)
	go func() {
		for {
			select {
			case size := <-c.Terminal:
				_, _ = host.ExecResize(session, made.ID, client.ExecResizeOptions{Height: uint(size.Height), Width: uint(size.Width)})
			case <-session.Done():
				return
			}
		}
	}()
	if c.Stdin != nil {
		go func() {
			_, _ = io.Copy(stream.Conn, c.Stdin)
			if terminal {
				_, _ = io.WriteString(stream.Conn, endOfInput) // the engine would take a half-close for the end of the output too
			} else {
				_ = stream.CloseWrite()
			}
		}()
	}
	engine.Copy(c.Stdout, c.Stderr, stream.Reader, terminal)
	poll := wait.NewBackoff(time.Millisecond, time.Second)
	for {
		seen, err := host.ExecInspect(ctx, made.ID, client.ExecInspectOptions{})
		if err != nil || !seen.Running {
			return seen.ExitCode, cmp.Or(ctx.Err(), err)
		}
		poll.Sleep(ctx)
	}
}
