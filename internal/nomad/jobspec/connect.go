package jobspec

import (
	"cmp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/hashicorp/nomad/api"
)

// ProxyDriver runs Muster's own proxy. Its tasks are made from sidecar_service and gateway blocks, and never taken from a job.
const ProxyDriver = "connect-proxy"

const (
	proxyKind   = "connect-proxy:"
	nativeKind  = "connect-native:"
	proxyPrefix = "connect-proxy-"
)

// ServiceID is the ID of a service's instance. Its scope is a task's name, or GroupScope.
func ServiceID(allocID, scope, name, port string) string {
	return servicePrefix + allocID + "-" + scope + "-" + name + "-" + port
}

const servicePrefix = "_nomad-task-"

// AllocOfService returns the ID of the allocation in an ID that ServiceID made, or in the ID of that service's sidecar.
func AllocOfService(serviceID string) (allocID string, ok bool) {
	const uuidLength = 36
	rest, ok := strings.CutPrefix(serviceID, servicePrefix)
	if !ok || len(rest) < uuidLength {
		return "", false
	}
	return rest[:uuidLength], true
}

// GroupScope is the scope of a group's own services.
func GroupScope(group string) string { return "group-" + group }

// ProxyPort returns the label of the port that a service's sidecar listens on.
func ProxyPort(s *api.Service) string {
	return cmp.Or(s.Connect.SidecarService.Port, proxyPrefix+s.Name)
}

// Sidecar returns a service's sidecar_service block, or nil.
func Sidecar(s *api.Service) *api.ConsulSidecarService { return value(s.Connect).SidecarService }

// proxyOf returns the proxy block of a service's sidecar, which may be empty.
func proxyOf(s *api.Service) api.ConsulProxy { return value(value(Sidecar(s)).Proxy) }

// ProxiedService returns the name of the service whose sidecar or gateway a task is.
func ProxiedService(task *api.Task) (string, bool) {
	for _, kind := range gatewayKinds {
		if name, ok := strings.CutPrefix(task.Kind, kind.taskKind()); ok {
			return name, true
		}
	}
	return strings.CutPrefix(task.Kind, proxyKind)
}

// NativeService returns the service for which a task is Connect-native, or nil.
func NativeService(group *api.TaskGroup, task string) *api.Service {
	for s := range Services(group) {
		if value(s.Connect).Native && (s.TaskName == task || s.TaskName == "" && len(ownTasks(group)) == 1) {
			return s
		}
	}
	return nil
}

func isProxy(task *api.Task) bool {
	_, is := ProxiedService(task)
	return is
}

func ownTasks(group *api.TaskGroup) []*api.Task {
	return slices.DeleteFunc(slices.Clone(group.Tasks), isProxy)
}

// connectSettings returns the Connect settings that a group's tasks are given when they start.
func connectSettings(group *api.TaskGroup) (known []string) {
	for s := range Services(group) {
		if value(s.Connect).Native {
			known = append(known, s.Name, s.TaskName)
		}
		for _, u := range Upstreams(s) {
			known = append(known, u.LocalBindAddress, u.DestinationName, u.Datacenter, strconv.Itoa(u.LocalBindPort))
		}
	}
	return append(known, transparentSettings(group))
}

// fillSidecars adds the tasks and ports of the sidecars, in place of any that it or Nomad has added before.
func fillSidecars(job *api.Job, group *api.TaskGroup) {
	group.Tasks = ownTasks(group)
	added := func(port api.Port) bool {
		chosen := slices.ContainsFunc(group.Services, func(s *api.Service) bool { return value(Sidecar(s)).Port == port.Label })
		return !chosen && slices.ContainsFunc([]string{proxyPrefix, upstreamPrefix, exposePrefix}, func(prefix string) bool { return strings.HasPrefix(port.Label, prefix) })
	}
	for _, network := range group.Networks {
		network.ReservedPorts = slices.DeleteFunc(network.ReservedPorts, added)
		network.DynamicPorts = slices.DeleteFunc(network.DynamicPorts, added)
	}
	for _, s := range group.Services {
		if Sidecar(s) == nil {
			continue
		}
		if group.Networks == nil {
			group.Networks = []*api.NetworkResource{{}}
		}
		ports := &group.Networks[0].DynamicPorts // fillPorts moves the static ones to ReservedPorts
		if Sidecar(s).Port == "" {
			*ports = append(*ports, api.Port{Label: ProxyPort(s)})
		}
		*ports = append(*ports, fillExpose(s)...)
		for _, u := range Upstreams(s) {
			if !HasOwnNetwork(group) {
				*ports = append(*ports, api.Port{Label: UpstreamPort(u), Value: u.LocalBindPort})
			}
		}
		task := proxyTask(s, proxyPrefix+s.Name)
		task.Kind = proxyKind + s.Name
		task.Config = map[string]any{"sidecar_for": groupServiceID(group, s)}
		task.Lifecycle = &api.TaskLifecycle{Hook: api.TaskLifecycleHookPrestart, Sidecar: true}
		task.Canonicalize(group, job)
		group.Tasks = append(group.Tasks, task)
	}
}

// groupServiceID is the ID of a group's service, for the node to interpolate.
func groupServiceID(group *api.TaskGroup, s *api.Service) string {
	return ServiceID("${NOMAD_ALLOC_ID}", GroupScope(*group.Name), s.Name, s.PortLabel)
}

// proxyTask returns what the tasks of a sidecar and a gateway have in common.
func proxyTask(s *api.Service, defaultName string) *api.Task {
	given := value(s.Connect.SidecarTask)
	return &api.Task{
		Name: cmp.Or(given.Name, defaultName), Driver: ProxyDriver,
		Resources: new(*cmp.Or(given.Resources, &api.Resources{CPU: new(100), MemoryMB: new(64)})),
		LogConfig: new(*cmp.Or(given.LogConfig, &api.LogConfig{MaxFiles: new(2), MaxFileSizeMB: new(2)})),
		Meta:      given.Meta, KillSignal: given.KillSignal, KillTimeout: cmp.Or(given.KillTimeout, new(5*time.Second)), ShutdownDelay: value(given.ShutdownDelay),
	}
}

// warnOfOtherProxies warns of the tasks that fillSidecars will drop and did not make.
func (p checker) warnOfOtherProxies(job *api.Job) {
	for _, group := range job.TaskGroups {
		for _, task := range group.Tasks {
			if isProxy(task) && task.Driver != ProxyDriver {
				p.in("group", value(group.Name), "task", task.Name).warn("the task is ignored: a sidecar_service or a gateway gets Muster's own proxy")
			}
		}
	}
}

func (p checker) kind(task *api.Task) {
	if strings.HasPrefix(task.Kind, nativeKind) {
		task.Kind = "" // Nomad derives it from the service block
	}
	p.need(task.Kind == "" || isProxy(task), "kind", "%q is not a kind of task", task.Kind)
}

// connect checks the connect blocks of a group, once it has its sidecars' tasks and ports.
func (p checker) connect(group *api.TaskGroup) {
	listeners := map[string]string{}
	exposing := nameSet{}
	check := func(at checker, s *api.Service, ofTask bool) {
		c := s.Connect
		at = at.in("connect")
		switch {
		case c == nil:
		case countTrue(c.Native, c.SidecarService != nil, c.Gateway != nil) != 1:
			at.fail("it needs exactly one of native, sidecar_service and gateway")
		case c.Native:
			at.need(c.SidecarTask == nil, "sidecar_task", "needs sidecar_service or gateway")
			at.need(s.TaskName != "" || len(ownTasks(group)) == 1, "native", "needs the service's task, as the group has several")
		case ofTask && c.Gateway != nil:
			at.need(false, "gateway", "belongs to a service of the group, not of a task")
		case c.Gateway != nil:
			at.in("gateway").gateway(group, s)
			at.in("sidecar_task").sidecarTask(c.SidecarTask)
		case ofTask:
			at.need(false, "sidecar_service", "belongs to a service of the group, not of a task")
		default:
			at.in("sidecar_service").sidecar(group, s, listeners)
			at.in("sidecar_service", "proxy", "expose").expose(group, s, exposing)
			at.in("sidecar_task").sidecarTask(c.SidecarTask)
		}
	}
	for i, s := range group.Services {
		check(p.nth("service", i), s, false)
	}
	for _, task := range group.Tasks {
		for i, s := range task.Services {
			check(p.in("task", task.Name).nth("service", i), s, true)
		}
	}
}

func (p checker) sidecar(group *api.TaskGroup, s *api.Service, listeners map[string]string) {
	if interpolation.MatchString(s.Name) {
		p.fail("a service with a sidecar needs a name that is known when the job is submitted")
	}
	own := func(port api.Port) bool { return port.Label == ProxyPort(s) }
	p.need(slices.ContainsFunc(portsOf(group.Networks[0]), own),
		"port", "%q is not a port of the group's network block", ProxyPort(s))
	p.consulMeta("meta", Sidecar(s).Meta)
	proxy := value(Sidecar(s).Proxy)
	p = p.in("proxy")
	within(p, "local_service_port", proxy.LocalServicePort, 0, 65535, "")
	p.proxyConfig(proxy.Config, readProxyKey)
	p.upstreams(group, s, listeners)
	if IsTransparent(s) {
		p.in("transparent_proxy").transparent(group, s)
	}
}
