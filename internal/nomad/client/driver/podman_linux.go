package driver

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/nomad/api"
	"github.com/moby/moby/client"

	"muster/internal/lib/wait"
	"muster/internal/nomad/client/driver/engine"
	"muster/internal/nomad/jobspec"
)

// joinTime is how long a task waits for the task whose network or IPC namespace it joins.
const joinTime = 30 * time.Second

// podman runs each task in a container of one of the node's Podman services. A service speaks Docker's API
// too, so a docker driver for each does all but fetch the image and create the container.
type podman struct {
	*docker  // of the default socket, or else the first; it can follow the runs of any
	settings PodmanConfig
	services map[string]*docker // by the name of the socket
}

func newPodman(c PodmanConfig, raw *rawExec, logger hclog.Logger) *podman {
	p := &podman{settings: c, services: map[string]*docker{}}
	for _, socket := range c.AllSockets() {
		config := DockerConfig{ContainerConfig: c.ContainerConfig, Endpoint: socket.Path}
		images := "podman-images-" + shortHash(socket.Path) + ".json"
		d := newEngineDriver(engineKind{jobspec.PodmanDriver, "Podman service", images, describePodman}, config, raw, logger)
		p.services[socket.Name] = d
		if p.docker == nil || socket.Name == DefaultSocket {
			p.docker = d
		}
	}
	return p
}

const rootlessAttribute = "driver.podman.rootless"

func describePodman(ctx context.Context, d *docker) (map[string]string, error) {
	var about struct {
		Host struct {
			CgroupVersion string
			Security      struct{ Rootless bool }
		}
		Version struct{ Version string }
	}
	if err := (engine.LibpodCall{Method: http.MethodGet, Path: "/info"}).Do(ctx, d.engine, &about); err != nil {
		return nil, err
	}
	major, _, _ := strings.Cut(about.Version.Version, ".")
	if number, _ := strconv.Atoi(major); number < 4 {
		return nil, unusableError(fmt.Sprintf("Podman %.32s is too old: Muster needs 4.0 or later", about.Version.Version))
	}
	if about.Host.Security.Rootless && about.Host.CgroupVersion == "v1" {
		return nil, unusableError("A rootless Podman cannot limit its containers under cgroups v1")
	}
	return map[string]string{
		"driver.podman.version": about.Version.Version, "driver.podman.cgroupVersion": about.Host.CgroupVersion,
		rootlessAttribute: strconv.FormatBool(about.Host.Security.Rootless),
	}, nil
}

// Info is that of the default service or, while that is away, of any that answers.
func (p *podman) Info() *api.DriverInfo {
	info := p.docker.Info()
	for _, name := range slices.Sorted(maps.Keys(p.services)) {
		if other := p.services[name].Info(); !info.Healthy && other.Healthy {
			return other
		}
	}
	return info
}

func (p *podman) Close() {
	for _, d := range p.services {
		d.disconnect()
	}
	p.rawExec.Close()
}

// SharesDir implements Remote, for all the services that answer.
func (p *podman) SharesDir(dir string) (bool, error) {
	var away []error
	for _, d := range p.services {
		if shared, err := d.SharesDir(dir); err != nil {
			away = append(away, err)
		} else if !shared {
			return false, nil
		}
	}
	if len(away) == len(p.services) {
		return false, errors.Join(away...)
	}
	return true, nil
}

func (p *podman) Recover(id string) Process {
	run := p.supervisor.Find(id)
	if run == nil || run.Run.Container == nil {
		return nil
	}
	for _, d := range p.services {
		if d.endpoint == run.Run.Container.Endpoint {
			return d.process(run)
		}
	}
	return p.process(run)
}

func (p *podman) Start(ctx context.Context, t Task) (Process, error) {
	if run := p.Recover(t.ID); run != nil {
		return run, nil
	}
	config, err := jobspec.DecodePodman(t.Config)
	if err != nil {
		return nil, err
	}
	d := p.docker
	if config.Socket != "" {
		d = p.services[config.Socket]
	}
	if d == nil {
		return nil, fmt.Errorf("the client's plugin \"podman\" has no socket named %q", config.Socket)
	} else if d.engine == nil {
		return nil, errors.New(d.Info().HealthDescription)
	} else if info := d.Info(); !info.Healthy {
		return nil, fmt.Errorf("%w: %s", ErrTransient, info.HealthDescription)
	}
	s := podmanService{d, p.settings}
	spec, err := s.spec(t, config)
	if err != nil {
		return nil, err
	}
	release, err := s.fetchImage(ctx, t, config, &spec)
	if err != nil {
		return nil, err
	}
	defer release()
	if err := errors.Join(s.join(ctx, t, &spec.NetNS), s.join(ctx, t, &spec.IpcNS)); err != nil {
		return nil, err
	}
	d.starting.Store(t.ID, nil)
	defer d.starting.Delete(t.ID)
	id, err := s.create(ctx, t, spec)
	if err != nil {
		return nil, markTransient(fmt.Errorf("create the container: %w", err))
	}
	return d.startContainer(ctx, t, id, spec.Terminal)
}

// A podmanService is one of the services, with the plugin's settings.
type podmanService struct {
	*docker
	settings PodmanConfig
}

// join turns a namespace of another task of the allocation into that of its container, once that runs.
func (s podmanService) join(ctx context.Context, t Task, n *podmanNamespace) error {
	if n.Mode != "task" {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, joinTime)
	defer cancel()
	name := containerName(Task{Name: n.Value, AllocDir: t.AllocDir})
	for pause := wait.NewBackoff(50*time.Millisecond, time.Second); ; {
		seen, err := s.engine.ContainerInspect(ctx, name, client.ContainerInspectOptions{})
		if c := seen.Container; err == nil && c.State.Running && c.Config.Labels[allocLabel] == filepath.Base(t.AllocDir) {
			*n = podmanNamespace{Mode: "container", Value: c.ID}
			return nil
		}
		if !pause.Sleep(ctx) {
			return fmt.Errorf("%w: the task %q, whose namespace this one joins, is not running", ErrTransient, n.Value)
		}
	}
}

// create first removes a container of an earlier run that has the same name. Those that have joined its
// namespaces go with it, so their tasks restart and join the new one.
func (s podmanService) create(ctx context.Context, t Task, spec podmanSpec) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, engine.CallTime)
	defer cancel()
	if old, err := s.engine.ContainerInspect(ctx, spec.Name, client.ContainerInspectOptions{}); err == nil && old.Container.Config.Labels[nodeLabel] == s.config.NodeID {
		remove := engine.LibpodCall{Method: http.MethodDelete, Path: "/containers/" + old.Container.ID + "?force=true&depend=true&v=true&volumes=true&timeout=0"}
		if err := engine.UnlessGone(remove.Do(ctx, s.engine, nil)); err != nil {
			return "", err
		}
	}
	call, err := engine.LibpodPost("/containers/create", spec)
	if err != nil {
		return "", err
	}
	var made struct {
		ID       string
		Warnings []string
	}
	err = call.Do(ctx, s.engine, &made)
	for _, warning := range made.Warnings {
		t.EmitEvent(warning)
	}
	return made.ID, err
}

// removeEnded removes the ended containers of a run's allocation. Podman keeps one for as long as another has joined its namespaces.
func (d *docker) removeEnded(runID string) {
	if d.engine == nil || d.keepsContainers() {
		return
	}
	ctx, cancel := context.WithTimeout(d.ctx, engine.CallTime)
	defer cancel()
	allocID, _, _ := strings.Cut(runID, "/")
	filters := client.Filters{}.Add("label", nodeLabel+"="+d.config.NodeID, allocLabel+"="+allocID)
	found, _ := d.engine.ContainerList(ctx, client.ContainerListOptions{All: true, Filters: filters})
	for _, c := range found.Items { // the newest come first, so those that joined go before the one that they joined
		if _, starting := d.starting.Load(c.Labels[runLabel]); !starting && d.isOver(c.Labels[runLabel]) {
			_ = engine.Remove(ctx, d.engine, c.ID) // or else removeStrayContainers does
		}
	}
}

func (d *docker) isOver(runID string) bool {
	run := d.supervisor.Find(runID)
	if run == nil {
		return true
	}
	select {
	case <-run.Done():
		return true
	default:
		return false
	}
}
