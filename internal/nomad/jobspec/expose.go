package jobspec

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/hashicorp/nomad/api"

	"muster/internal/store"
)

// This file covers the paths that a sidecar serves to callers outside the mesh.

const (
	exposePrefix    = "connect-expose-"
	grpcHealthPath  = "/grpc.health.v1.Health/Check"
	maxExposedPaths = 256 // of one sidecar, as at registration
)

func init() {
	store.NewFeature(store.Level2, "a check's expose", func(c api.ServiceCheck) bool { return c.Expose })
	store.NewFeature(store.Level2, "a proxy's expose block", func(p api.ConsulProxy) bool { return p.Expose != nil })
}

// CheckPort returns the port of a service's check with that index, or "" if it is the service's.
func CheckPort(s *api.Service, i int) string {
	if c := s.Checks[i]; c.PortLabel != "" || !c.Expose {
		return c.PortLabel
	}
	return fmt.Sprintf("%s%s-%d", exposePrefix, s.Name, i+1)
}

// ExposedPaths returns the paths of a sidecar's expose block, and those of its service's
// exposed checks. A check's has no LocalPathPort: it leads to where the sidecar finds the service.
func ExposedPaths(s *api.Service) (paths []api.ConsulExposePath) {
	for _, path := range writtenPaths(s) {
		paths = append(paths, *path)
	}
	for i, c := range s.Checks {
		if !c.Expose {
			continue
		}
		bare, _, _ := strings.Cut(c.Path, "?")
		path := api.ConsulExposePath{Path: "/" + strings.TrimPrefix(bare, "/"), Protocol: "http", ListenerPort: CheckPort(s, i)}
		if c.Type == "grpc" {
			path.Path = grpcHealthPath
			path.Protocol = "http2"
		}
		// A job that Nomad has stored has its checks' paths in the block too.
		same := func(other api.ConsulExposePath) bool {
			return other.ListenerPort == path.ListenerPort && other.Path == path.Path
		}
		if !slices.ContainsFunc(paths, same) {
			paths = append(paths, path)
		}
	}
	return paths
}

func writtenPaths(s *api.Service) []*api.ConsulExposePath { return value(proxyOf(s).Expose).Paths }

// fillExpose moves the older fields of an expose block to the present ones, and returns the ports that the exposed checks need.
func fillExpose(s *api.Service) (ports []api.Port) {
	if proxy := Sidecar(s).Proxy; proxy != nil {
		block := value(cmp.Or(proxy.Expose, proxy.ExposeConfig))
		if block.Paths == nil {
			for _, path := range block.Path {
				block.Paths = append(block.Paths, new(value(path))) // scan does not look for a null here
			}
		}
		proxy.Expose = nil
		proxy.ExposeConfig = nil
		if block.Paths != nil {
			proxy.Expose = &api.ConsulExposeConfig{Paths: block.Paths}
		}
	}
	for i, c := range s.Checks {
		if c.Expose && c.PortLabel == "" {
			ports = append(ports, api.Port{Label: CheckPort(s, i)})
		}
	}
	return ports
}

func (p checker) exposedCheck(s *api.Service, c api.ServiceCheck) {
	p.need(Sidecar(s) != nil, "expose", "needs a service of the group with a sidecar_service")
	p.need(c.Type == "http" || c.Type == "grpc", "expose", "is for http and grpc checks, not %q", c.Type)
	p.need(c.Protocol != "https" && !c.GRPCUseTLS, "expose", "does not go with TLS: the sidecar serves the path in plain text")
	p.need(s.PortLabel != "" || proxyOf(s).LocalServicePort != 0, "expose", "needs the service's port, to which the sidecar passes the check")
}

// expose checks what a sidecar exposes. listeners holds the ports on which the group's sidecars have exposed a path so far.
func (p checker) expose(group *api.TaskGroup, s *api.Service, listeners nameSet) {
	for i, path := range writtenPaths(s) {
		at := p.nth("path", i)
		at.need(strings.HasPrefix(path.Path, "/") && !strings.Contains(path.Path, "?"), "path", "must start with a slash and have no query, unlike %q", path.Path)
		at.oneOf("protocol", cmp.Or(strings.ToLower(path.Protocol), "http"), "http", "http2")
		within(at, "local_path_port", path.LocalPathPort, 1, 65535, "")
	}
	paths := ExposedPaths(s)
	if len(paths) > maxExposedPaths {
		p.fail("a sidecar may expose at most %d paths and checks", maxExposedPaths)
		return
	}
	for _, path := range paths {
		label := path.ListenerPort
		_, known := groupPort(group, label)
		local := cmp.Or(path.LocalPathPort, proxyOf(s).LocalServicePort)
		isLocal := local == 0 && label == s.PortLabel || cmp.Or(local, innerPort(group, s.PortLabel), -1) == innerPort(group, label)
		switch {
		case !known:
			p.fail("%q is exposed on %q, which is not a port of the group's network block", path.Path, label)
		case listeners[label] || label == ProxyPort(s) || isLocal:
			p.fail("%q is exposed on the port %q, which is in use: each path needs a port of its own, and a check gets one if it names none", path.Path, label)
		}
		listeners[label] = true
	}
}

// groupPort finds a port of a group's network block by its label.
func groupPort(group *api.TaskGroup, label string) (api.Port, bool) {
	network := Network(group)
	for _, port := range portsOf(&network) {
		if port.Label == label {
			return port, true
		}
	}
	return api.Port{}, false
}

// innerPort returns the number that a label or a number stands for in the group's network, or 0 if only the node knows it.
func innerPort(group *api.TaskGroup, label string) int {
	port, known := groupPort(group, label)
	switch {
	case !known:
		return PortNumber(label)
	case HasOwnNetwork(group) && port.To > 0:
		return port.To
	}
	return port.Value
}
