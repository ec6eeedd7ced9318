package config

import (
	"cmp"
	"slices"
	"strings"

	"muster/internal/nomad/client/driver"
	"muster/internal/nomad/jobspec"
)

// checkContainers checks the settings that docker and podman both have. plugin is the path of their block.
func (b *nomadBuilder) checkContainers(plugin string, c driver.ContainerConfig) {
	label := c.Volumes.SELinuxLabel
	b.require(plugin+"pids_limit", c.PidsLimit >= -1, "must be a count, or 0 or -1 for no limit")
	b.require(plugin+"gc.image_delay", c.GC.ImageDelay == nil || *c.GC.ImageDelay >= 0, "cannot be negative")
	b.require(plugin+"oom_score_adj", -jobspec.MaxOOMScoreAdj <= c.OOMScoreAdj && c.OOMScoreAdj <= jobspec.MaxOOMScoreAdj, "must be from -1000 to 1000")
	b.require(plugin+"volumes.selinuxlabel", label == "" || slices.Contains(jobspec.SELinuxLabels, label), "must be z or Z")
	b.require(plugin+"auth.helper", !strings.Contains(c.Auth.Helper, "/"), "must be the NAME of a program docker-credential-NAME on the agent's PATH")
}

func (b *nomadBuilder) checkPodman() {
	const podman = "plugin.podman.config."
	c := b.nomad.Plugin.Podman.Config
	b.nomad.Client.Podman = c
	b.checkContainers(podman, c.ContainerConfig)
	isSocket := func(path string) bool { return strings.HasPrefix(path, "unix:/") || strings.HasPrefix(path, "/") }
	b.require(podman+"socket_path", c.SocketPath == "" || isSocket(c.SocketPath), "must start with unix://")
	b.require(podman+"socket_path", c.SocketPath == "" || len(c.Sockets) == 0, "does not go with socket blocks")
	names, paths := map[string]bool{}, map[string]bool{}
	for i, socket := range c.AllSockets()[:len(c.Sockets)] {
		b.require(podman+"socket", isSocket(c.Sockets[i].Path), "needs a socket_path that starts with unix://")
		b.require(podman+"socket", !names[socket.Name] && !paths[socket.Path], "%.200q has the name or the path of another", socket.Name)
		names[socket.Name] = true
		paths[socket.Path] = true
	}
	b.require(podman+"logging.driver", slices.Contains(jobspec.PodmanLogDrivers, cmp.Or(c.Logging.Driver, "nomad")), "must be one of %s", strings.Join(jobspec.PodmanLogDrivers, ", "))
	for name := range c.Logging.Options {
		if name != "tag" {
			b.warn(b.origin(podman+"logging.options"), "%slogging.options %.200q is ignored: of Podman's options, only tag applies", podman, name)
		}
	}
	mode := c.Networking.DefaultRootlessMode
	b.require(podman+"networking.default_rootless_mode", slices.Contains([]string{"", "slirp4netns", "pasta", "bridge", "none"}, mode), "must be slirp4netns, pasta, bridge or none")
}
