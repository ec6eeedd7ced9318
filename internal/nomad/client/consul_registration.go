package client

import (
	"cmp"
	"maps"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	consul "github.com/hashicorp/consul/api"
	"github.com/hashicorp/nomad/api"

	"muster/internal/nomad/client/taskenv"
	"muster/internal/nomad/jobspec"
	"muster/internal/nomad/nodeapi"
)

// This file turns a job's service into what Consul is told.

const (
	checkPrefix   = "_nomad-check-"
	sidecarSuffix = "-sidecar-proxy"
	// sidecarInterval is how long a proxy that has begun to listen may go unused.
	sidecarInterval = 2 * time.Second
	// scriptSlack lets a script's last result stand while the agent restarts.
	scriptSlack = 30 * time.Second
)

// inConsul makes the check one that Consul runs. A script check becomes a TTL check, to which the client reports.
func (spec *checkSpec) inConsul(c api.ServiceCheck, env taskenv.Env) {
	d := &consul.AgentServiceCheck{
		Name: spec.Name, Notes: c.Notes, Status: c.InitialStatus, Interval: c.Interval.String(), Timeout: c.Timeout.String(),
		TLSSkipVerify: c.TLSSkipVerify, TLSServerName: env.Expand(c.TLSServerName),
		SuccessBeforePassing: c.SuccessBeforePassing, FailuresBeforeWarning: c.FailuresBeforeWarning, FailuresBeforeCritical: c.FailuresBeforeCritical,
	}
	switch address := spec.Probe.Address; c.Type {
	case "http":
		h := spec.Probe.HTTP
		d.HTTP = (&url.URL{Scheme: cmp.Or(h.Protocol, "http"), Host: address}).String() + "/" + strings.TrimPrefix(h.Path, "/")
		d.Method = strings.ToUpper(cmp.Or(h.Method, http.MethodGet))
		d.Header = h.Header
		d.Body = h.Body
	case "tcp":
		d.TCP = address
	case "grpc":
		d.GRPC = strings.TrimSuffix(address+"/"+env.Expand(c.GRPCService), "/")
		d.GRPCUseTLS = c.GRPCUseTLS
	case "script":
		d.Interval = ""
		d.Timeout = ""
		d.TTL = (c.Interval + c.Timeout + scriptSlack).String()
		spec.Script = append([]string{c.Command}, c.Args...)
	}
	spec.Consul = d
	spec.PassesWarning = c.OnUpdate == api.OnUpdateIgnoreWarn
	spec.ExcusesWarning = c.CheckRestart != nil && c.CheckRestart.IgnoreWarnings
}

func definitions(checks []checkSpec) (all consul.AgentServiceChecks) {
	for _, c := range checks {
		d := *c.Consul
		d.CheckID = checkPrefix + c.id()
		if !slices.ContainsFunc(all, func(other *consul.AgentServiceCheck) bool { return other.CheckID == d.CheckID }) {
			all = append(all, &d)
		}
	}
	return all
}

// registration describes an instance with its checks, and returns those checks together with its sidecar's.
func (a *allocRunner) registration(s *api.Service, in nodeapi.ServiceInstance, checks []checkSpec, env taskenv.Env) (*consul.AgentServiceRegistration, []checkSpec, error) {
	meta := s.Meta
	if a.canary() && s.CanaryMeta != nil {
		meta = s.CanaryMeta
	}
	r := &consul.AgentServiceRegistration{
		ID: in.ID, Name: in.Name, Tags: in.Tags, Address: in.Address, Port: in.Port, EnableTagOverride: s.EnableTagOverride,
		Meta: expandMeta(meta, env), Checks: definitions(checks), TaggedAddresses: map[string]consul.ServiceAddress{},
	}
	for tag, written := range s.TaggedAddresses {
		address := consul.ServiceAddress{Address: env.Expand(written), Port: in.Port}
		if host, port, err := net.SplitHostPort(address.Address); err == nil {
			address.Address = host
			if port != "" {
				if address.Port, err = strconv.Atoi(port); err != nil {
					return nil, nil, err
				}
			}
		}
		r.TaggedAddresses[tag] = address
	}
	if w := s.Weights; w != nil {
		r.Weights = &consul.AgentWeights{Passing: w.Passing, Warning: w.Warning}
	}
	if s.Connect == nil {
		return r, checks, nil
	}
	if jobspec.Gateway(s) != nil {
		a.makeGateway(r, s, env)
		return r, checks, nil
	}
	r.Connect = &consul.AgentServiceConnect{Native: s.Connect.Native}
	if jobspec.Sidecar(s) == nil {
		return r, checks, nil
	}
	sidecar, own, err := a.sidecar(s, r, env)
	r.Connect.SidecarService = sidecar
	return r, append(checks, own...), err
}

func expandMeta(meta map[string]string, env taskenv.Env) map[string]string {
	expanded := map[string]string{"external-source": "nomad"} // by which tools recognise a job's services
	for key, value := range meta {
		expanded[env.Expand(key)] = env.Expand(value)
	}
	return expanded
}

func (a *allocRunner) sidecar(s *api.Service, of *consul.AgentServiceRegistration, env taskenv.Env) (r *consul.AgentServiceRegistration, checks []checkSpec, err error) {
	block := jobspec.Sidecar(s)
	given := cmp.Or(block.Proxy, new(api.ConsulProxy))
	r = &consul.AgentServiceRegistration{Tags: env.ExpandAll(block.Tags), Weights: of.Weights, Proxy: &consul.AgentServiceConnectProxyConfig{
		LocalServiceAddress: env.Expand(given.LocalServiceAddress), LocalServicePort: given.LocalServicePort, Config: env.ExpandConfig(given.Config),
	}}
	if block.Meta != nil {
		r.Meta = expandMeta(block.Meta, env)
	}
	if err := a.addSidecarEndpoints(r, s, env); err != nil {
		return nil, nil, err
	}
	if jobspec.IsTransparent(s) {
		a.makeTransparent(r.Proxy)
	}
	for _, path := range jobspec.ExposedPaths(s) {
		r.Proxy.Expose.Paths = append(r.Proxy.Expose.Paths, consul.ExposePath{
			Path: env.Expand(path.Path), Protocol: path.Protocol, ListenerPort: a.listeningPort(path.ListenerPort),
			LocalPathPort: cmp.Or(path.LocalPathPort, r.Proxy.LocalServicePort, of.Port),
		})
	}
	ports := taskenv.UpstreamPorts(a.assignment)
	for _, u := range given.Upstreams {
		r.Proxy.Upstreams = append(r.Proxy.Upstreams, consul.Upstream{
			DestinationType: consul.UpstreamDestType(u.DestinationType), DestinationName: u.DestinationName, Datacenter: u.Datacenter,
			LocalBindAddress: u.LocalBindAddress, LocalBindPort: ports[u], Config: env.ExpandConfig(u.Config),
			MeshGateway: consul.MeshGatewayConfig{Mode: consul.MeshGatewayMode(cmp.Or(u.MeshGateway, new(api.ConsulMeshGateway)).Mode)},
		})
	}
	if !block.DisableDefaultTCPCheck {
		const name = "Connect Sidecar Listening"
		checks = []checkSpec{{
			Name: name, Service: of.Name, Instance: of.ID + sidecarSuffix, Interval: sidecarInterval,
			Consul: &consul.AgentServiceCheck{Name: name, TCP: net.JoinHostPort(r.Address, strconv.Itoa(r.Port)), Interval: sidecarInterval.String()},
		}}
	}
	r.Checks = append(definitions(checks), &consul.AgentServiceCheck{Name: "Connect Sidecar Aliasing " + of.ID, AliasService: of.ID})
	return r, checks, nil
}

// addSidecarEndpoints says where a sidecar is reached. In the allocation's own
// network it listens on other addresses than that, and finds its service on the inner port.
func (a *allocRunner) addSidecarEndpoints(r *consul.AgentServiceRegistration, s *api.Service, env taskenv.Env) error {
	mode := s.AddressMode
	if mode == jobspec.AddressAuto {
		mode = jobspec.AddressHost
	}
	public, err := a.endpoint(mode, nil, jobspec.ProxyPort(s))
	r.Address = public.address
	r.Port = public.port
	if err != nil || !jobspec.HasOwnNetwork(a.group()) {
		return err
	}
	own, _ := a.port(nil, jobspec.ProxyPort(s)) // endpoint has found it
	service, err := a.port(a.task(s.TaskName), env.Expand(s.PortLabel))
	r.Proxy.LocalServicePort = cmp.Or(r.Proxy.LocalServicePort, service.To)
	config := map[string]any{"bind_address": "0.0.0.0", "bind_port": own.To}
	maps.Copy(config, r.Proxy.Config)
	r.Proxy.Config = config
	return err
}
