package config

import (
	"cmp"
	"path"
	"path/filepath"
	"slices"
	"strings"
)

func (b *nomadBuilder) checkDrivers() {
	c, plugins := &b.nomad.Client, b.nomad.Plugin
	c.Exec, c.Docker = plugins.Exec.Config, plugins.Docker.Config
	c.Docker.GC.Image = cmp.Or(c.Docker.GC.Image, c.Options.CleanupImage)
	c.Docker.GC.ImageDelay = cmp.Or(c.Docker.GC.ImageDelay, c.Options.CleanupImageDelay)
	const docker = "plugin.docker.config."
	scheme, _, _ := strings.Cut(c.Docker.Endpoint, "://")
	b.require(docker+"endpoint", c.Docker.Endpoint == "" || scheme == "unix" || scheme == "tcp", "must start with unix:// or tcp://")
	b.checkContainers(docker, c.Docker.ContainerConfig)
	b.checkPodman()
	b.require(docker+"tls.cert", (c.Docker.TLS.Cert == "") == (c.Docker.TLS.Key == ""), "and key go together")
	b.checkDevices()
	c.Exec.Chroot = c.ChrootEnv
	c.Exec.CgroupParent = c.CgroupParent
	c.Exec.Hidden = b.ownFiles()
	c.Java = c.Exec
	c.Java.AllowCaps = plugins.Java.Config.AllowCaps
	for source, target := range c.ChrootEnv {
		b.require("client.chroot_env", path.IsAbs(source) && path.Clean("/"+target) != "/", "cannot map %.200q: give an absolute path, and a target other than /", source)
	}
	for name, volume := range c.HostVolumes {
		key := "client.host_volume.path"
		if !b.isSet(key) {
			key = "client.enabled"
		}
		if !filepath.IsAbs(volume.Path) {
			b.fail(b.origin(key), "client.host_volume %.200q needs an absolute path", name)
		}
	}
}

// ownFiles lists where the agent keeps its configuration, keys and data, which no task may see.
func (b *nomadBuilder) ownFiles() (paths []string) {
	d := &b.nomad
	names := []string{b.DataDir, d.DataDir, d.Server.DataDir, b.Snapshots.Path, d.TLS.KeyFile, b.TLS.HTTPS.KeyFile, b.TLS.Cluster.KeyFile}
	names = append(names, d.Plugin.Docker.Config.TLS.Key, d.Plugin.Docker.Config.Auth.Config, d.Vault.KeyFile, d.Consul.KeyFile)
	names = append(names, d.Plugin.Podman.Config.Auth.Config, b.Snapshots.RestoreFile, b.Snapshots.RestoreIdentityFile)
	for _, name := range slices.Concat(names, b.paths) {
		if absolute, err := filepath.Abs(name); name != "" && err == nil {
			paths = append(paths, absolute)
		}
	}
	// A file's neighbours are most likely the agent's too, unless it lies in a directory such as /etc.
	for _, name := range b.paths {
		if dir, _ := filepath.Abs(filepath.Dir(name)); !isDir(name) && filepath.Dir(filepath.Dir(dir)) != filepath.Dir(dir) {
			paths = append(paths, dir)
		}
	}
	return paths
}
