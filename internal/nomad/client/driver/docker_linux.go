package driver

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/containerd/errdefs"
	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/nomad/api"
	"github.com/moby/moby/api/types/container"
	"github.com/moby/moby/client"

	"muster/internal/nomad/client/driver/engine"
	"muster/internal/nomad/client/driver/supervisor"
	"muster/internal/nomad/jobspec"
)

// The labels by which a node knows its containers.
const (
	nodeLabel  = "muster.node"
	runLabel   = "muster.run"
	allocLabel = labelPrefix + "alloc_id"
)

// cpusetLabel holds a task's cpuset_cpus, since its container's own cpuset changes while cores are reserved.
const cpusetLabel = "muster.cpuset_cpus"

const (
	probeEvery      = 2 * time.Second
	probeTime       = 5 * time.Second // that the engine has to answer
	strayCheckEvery = 5 * time.Minute
)

// docker runs each task in a container. It fetches the image and creates the
// container; the supervisor starts it, keeps its output and removes it.
type docker struct {
	*rawExec
	kind     engineKind
	config   DockerConfig
	logger   hclog.Logger
	endpoint engine.Endpoint
	engine   *client.Client // nil if the driver is off
	images   *imageCollector
	loads    *loadedImages
	info     atomic.Pointer[api.DriverInfo]

	tiedHolders sync.Map        // the connections to the holders that end with the agent, by the IDs of their runs
	starting    sync.Map        // the IDs of the runs whose containers the supervisor may not know yet
	ctx         context.Context // ends when the driver is closed
	stop        context.CancelFunc
	work        sync.WaitGroup
}

// An engineKind is what differs between a Docker engine and a Podman service, as far as both are reached through Docker's API.
type engineKind struct {
	driver     string
	title      string // for messages
	imagesFile string // in the state directory
	// describe returns the node's attributes for an engine that answers.
	describe func(context.Context, *docker) (map[string]string, error)
}

// An unusableError says why an engine that answers cannot run tasks.
type unusableError string

func (e unusableError) Error() string { return string(e) }

func newDocker(c DockerConfig, raw *rawExec, logger hclog.Logger) *docker {
	return newEngineDriver(engineKind{jobspec.DockerDriver, "Docker engine", "docker-images.json", describeDocker}, c, raw, logger)
}

// newEngineDriver does not wait for the engine: an agent must start without one.
func newEngineDriver(kind engineKind, c DockerConfig, raw *rawExec, logger hclog.Logger) *docker {
	d := &docker{rawExec: raw, kind: kind, config: c, logger: logger, endpoint: c.endpoint(), stop: func() {}}
	d.info.Store(&api.DriverInfo{HealthDescription: "disabled", UpdateTime: time.Now()})
	if !c.Enabled {
		return d
	}
	var err error
	if d.engine, err = d.endpoint.Client(); err != nil {
		d.setInfo(&api.DriverInfo{HealthDescription: "The " + kind.title + "'s endpoint cannot be used: " + err.Error()})
		return d
	}
	d.ctx, d.stop = context.WithCancel(context.Background())
	first, cancel := context.WithTimeout(d.ctx, time.Second)
	defer cancel()
	d.probe(first)
	d.images = newImageCollector(c, kind.imagesFile, d.engine, logger)
	d.loads = newLoadedImages(c, d.engine)
	d.work.Go(func() { d.watch(d.ctx) })
	d.work.Go(func() { d.images.run(d.ctx) })
	return d
}

func (c DockerConfig) endpoint() engine.Endpoint {
	e := engine.Endpoint{Host: cmp.Or(c.Endpoint, os.Getenv(client.EnvOverrideHost), client.DefaultDockerHost), CA: c.TLS.CA, Cert: c.TLS.Cert, Key: c.TLS.Key}
	if dir := os.Getenv(client.EnvOverrideCertPath); dir != "" && c.Endpoint == "" && e == (engine.Endpoint{Host: e.Host}) {
		e.CA = filepath.Join(dir, "ca.pem")
		e.Cert = filepath.Join(dir, "cert.pem")
		e.Key = filepath.Join(dir, "key.pem")
	}
	for _, file := range []*string{&e.CA, &e.Cert, &e.Key} { // the supervisor has another working directory
		if absolute, err := filepath.Abs(*file); *file != "" && err == nil {
			*file = absolute
		}
	}
	return e
}

func (d *docker) Info() *api.DriverInfo        { return d.info.Load() }
func (d *docker) Isolated() bool               { return true }
func (d *docker) Inherited() map[string]string { return map[string]string{} }

func (d *docker) Close() {
	d.disconnect()
	d.rawExec.Close()
	for _, holder := range d.tiedHolders.Range {
		_ = holder.(io.Closer).Close()
	}
}

// disconnect ends the driver's own work with the engine.
func (d *docker) disconnect() {
	d.stop()
	d.work.Wait()
	if d.engine != nil {
		_ = d.engine.Close()
	}
}

// watch probes the engine, and removes stray containers regularly and whenever the engine comes back.
func (d *docker) watch(ctx context.Context) {
	var cleanedAt time.Time
	for {
		if !d.Info().Healthy {
			cleanedAt = time.Time{}
		} else if dangling := d.config.GC.Dangling; *cmp.Or(dangling.Enabled, new(true)) && time.Since(cleanedAt) > cmp.Or(dangling.Period, strayCheckEvery) {
			if err := d.removeStrayContainers(ctx); err != nil && ctx.Err() == nil {
				d.logger.Warn("containers that belong to no task could not be removed", "error", err)
			}
			cleanedAt = time.Now()
		}
		select {
		case <-time.After(probeEvery):
			d.probe(ctx)
		case <-ctx.Done():
			return
		}
	}
}

func (d *docker) probe(ctx context.Context) {
	limited, cancel := context.WithTimeout(ctx, probeTime)
	defer cancel()
	was := d.Info()
	_, err := d.engine.Ping(limited, client.PingOptions{NegotiateAPIVersion: true, ForceNegotiate: !was.Healthy})
	if err == nil && was.Healthy || errors.Is(ctx.Err(), context.Canceled) {
		return
	}
	var attributes map[string]string
	if err == nil {
		attributes, err = d.kind.describe(limited, d)
	}
	if err != nil {
		why := "No " + d.kind.title + " answers at " + d.endpoint.Host
		if unusable, ok := errors.AsType[unusableError](err); ok {
			why = string(unusable)
		}
		d.setInfo(&api.DriverInfo{Detected: was.Detected, Attributes: was.Attributes, HealthDescription: why})
		d.logger.Trace("the engine did not answer", "error", err)
		return
	}
	attributes["driver."+d.kind.driver] = "true"
	d.addSettings(attributes)
	d.setInfo(&api.DriverInfo{Detected: true, Healthy: true, HealthDescription: "Healthy", Attributes: attributes})
}

func describeDocker(ctx context.Context, d *docker) (map[string]string, error) {
	about, err := d.engine.Info(ctx, client.InfoOptions{})
	if err != nil {
		return nil, err
	}
	attributes := map[string]string{
		"driver.docker.version": about.Info.ServerVersion, "driver.docker.os_type": about.Info.OSType,
		"driver.docker.runtimes": strings.Join(slices.Sorted(maps.Keys(about.Info.Runtimes)), ","),
	}
	// An engine may run without its default bridge.
	if bridge, err := d.engine.NetworkInspect(ctx, "bridge", client.NetworkInspectOptions{}); err == nil {
		for _, subnet := range bridge.Network.IPAM.Config {
			if subnet.Gateway.Is4() {
				attributes["driver.docker.bridge_ip"] = subnet.Gateway.String()
			}
		}
	}
	return attributes, nil
}

func (d *docker) setInfo(info *api.DriverInfo) {
	if was := d.Info(); was.HealthDescription != info.HealthDescription {
		info.UpdateTime = time.Now()
		d.info.Store(info)
		if was.Healthy {
			d.logger.Warn("the "+d.kind.title+" has stopped answering", "endpoint", d.endpoint.Host)
		}
	}
}

// removeStrayContainers removes this node's containers that belong to no run, which an agent leaves behind if it dies during a start.
func (d *docker) removeStrayContainers(ctx context.Context) error {
	limited, cancel := context.WithTimeout(ctx, engine.CallTime)
	defer cancel()
	ours, err := d.engine.ContainerList(limited, client.ContainerListOptions{All: true, Filters: client.Filters{}.Add("label", nodeLabel+"="+d.config.NodeID)})
	for _, c := range ours.Items {
		if _, starting := d.starting.Load(c.Labels[runLabel]); starting {
			continue
		}
		kept := d.keepsContainers() && c.State == container.StateExited
		switch dangling := d.config.GC.Dangling; {
		case kept, d.belongsToRun(c.ID, c.Labels), dangling.CreationGrace > 0 && time.Since(time.Unix(c.Created, 0)) < dangling.CreationGrace:
		case dangling.DryRun:
			d.logger.Info("a container belongs to no task, and stays because of dry_run", "container", c.Names)
		default:
			d.logger.Info("removing a container that belongs to no task", "container", c.Names)
			err = errors.Join(err, engine.Remove(ctx, d.engine, c.ID))
		}
	}
	return err
}

// keepsContainers reports whether a task's container stays after its end.
func (d *docker) keepsContainers() bool { return !*cmp.Or(d.config.GC.Container, new(true)) }

// belongsToRun reports whether a container is that of a run, or the holder of one that is not over.
func (d *docker) belongsToRun(id string, labels map[string]string) bool {
	run := d.supervisor.Find(labels[runLabel])
	if run == nil || run.Run.Container == nil {
		return false
	}
	select {
	case <-run.Done():
		return run.Run.Container.ID == id
	default:
		return run.Run.Container.ID == id || labels[holderLabel] != ""
	}
}

func (d *docker) Start(ctx context.Context, t Task) (Process, error) {
	if p := d.Recover(t.ID); p != nil {
		return p, nil
	} else if d.engine == nil {
		return nil, errors.New(d.Info().HealthDescription)
	}
	config, err := jobspec.DecodeDocker(t.Config)
	if err != nil {
		return nil, err
	}
	if config.Runtime, err = containerRuntime(t, config, d.config.NVIDIARuntime); err != nil {
		return nil, err
	}
	request, err := d.createRequest(t, config)
	if err != nil {
		return nil, err
	}
	if err := d.checkNetwork(ctx, config.NetworkMode); err != nil {
		return nil, err
	}
	release := d.images.hold(config.Image)
	defer release()
	image, err := d.fetchImage(ctx, t, config)
	if err != nil {
		return nil, err
	}
	d.starting.Store(t.ID, nil)
	defer d.starting.Delete(t.ID)
	if t.Network.Namespace == "" {
		return d.launch(ctx, t, request, image)
	}
	var p Process
	if err = d.joinNetwork(ctx, t, &request); err != nil {
		err = markTransient(fmt.Errorf("join the allocation's network: %w", err))
	} else {
		p, err = d.launch(ctx, t, request, image)
	}
	if err != nil {
		d.removeHolder(t.ID)
	}
	return p, err
}

// launch creates a container of the image with that ID, and has the supervisor start it.
func (d *docker) launch(ctx context.Context, t Task, request client.ContainerCreateOptions, image string) (Process, error) {
	id, err := d.createFrom(ctx, t, request, image)
	if err != nil {
		return nil, markTransient(fmt.Errorf("create the container: %w", err))
	}
	return d.startContainer(ctx, t, id, request.Config.Tty)
}

// startContainer has the supervisor start a container that has been created.
func (d *docker) startContainer(ctx context.Context, t Task, id string, terminal bool) (Process, error) {
	t.Logs.Disabled = t.Logs.Disabled || d.config.DisableLogCollection
	made := &engine.Container{Endpoint: d.endpoint, ID: id, Terminal: terminal, Podman: d.kind.driver == jobspec.PodmanDriver, Keep: d.keepsContainers()}
	run, err := d.supervise(ctx, t, supervisor.Spec{ID: t.ID, Container: made}, "SIGTERM")
	if _, refused := errors.AsType[*launchError](err); refused { // the engine gives a missing command and a busy port the same status
		err = fmt.Errorf("%w: start the container: %w", ErrTransient, err)
	}
	if err != nil {
		_ = engine.Remove(ctx, d.engine, id) // or else removeStrayContainers does
		return nil, err
	}
	return d.process(run), nil
}

// createFrom creates a container of the image with that ID. The request's name for the image, which `docker ps`
// and log shippers show, is used only if it stands for that image at the moment of creation.
func (d *docker) createFrom(ctx context.Context, t Task, request client.ContainerCreateOptions, image string) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, engine.CallTime)
	defer cancel()
	if named, err := d.engine.ImageInspect(ctx, request.Config.Image); err == nil && named.ID == image {
		id, err := d.create(ctx, t, request)
		if err != nil {
			return "", err
		}
		made, err := d.engine.ContainerInspect(ctx, id, client.ContainerInspectOptions{})
		if err != nil || made.Container.Image == image {
			return id, err
		}
	}
	request.Config.Image = image
	return d.create(ctx, t, request)
}

// create first removes a container of an earlier run that has the same name.
func (d *docker) create(ctx context.Context, t Task, request client.ContainerCreateOptions) (string, error) {
	if old, err := d.engine.ContainerInspect(ctx, request.Name, client.ContainerInspectOptions{}); err == nil && old.Container.Config.Labels[nodeLabel] == d.config.NodeID {
		if err := engine.Remove(ctx, d.engine, old.Container.ID); err != nil {
			return "", err
		}
	}
	made, err := d.createContainer(ctx, request)
	for _, warning := range made.Warnings {
		t.EmitEvent(warning)
	}
	return made.ID, err
}

// markTransient marks an error of the engine as transient, unless the engine says that the request is invalid.
func markTransient(err error) error {
	if errdefs.IsInvalidArgument(err) {
		return err
	}
	return fmt.Errorf("%w: %w", ErrTransient, err)
}

func (d *docker) Recover(id string) Process {
	if run := d.supervisor.Find(id); run != nil && run.Run.Container != nil {
		return d.process(run)
	}
	return nil
}
