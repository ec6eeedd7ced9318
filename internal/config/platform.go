package config

import "runtime"

// system is the one that the agent runs on. Tests pose as others.
var system = runtime.GOOS

// checkSystem refuses the settings that would do nothing here.
func (b *builder) checkSystem() {
	b.require("user", b.User == "" || system == "linux", "is not supported on %s", system)
	if system != "windows" {
		return
	}
	b.require("enable_syslog", !b.EnableSyslog, "is not supported: Windows has no syslog; use log_file")
	for _, key := range []string{"unix_sockets.user", "unix_sockets.group", "unix_sockets.mode"} {
		b.require(key, !b.isSet(key), "is not supported on Windows: restrict the socket's directory instead")
	}
}

// chooseRoles gives a -dev agent every role that it can have here, and refuses a client that could run nothing.
func (b *nomadBuilder) chooseRoles() {
	d, runsTasks := &b.nomad, system == "linux"
	b.require("client.enabled", runsTasks || !d.Client.Enabled, "is not supported on %s: the exec, java, raw_exec, docker and podman drivers need Linux", system)
	if b.Dev {
		d.Server.Enabled, d.Client.Enabled = true, runsTasks
		if !runsTasks {
			b.warn(origin{}, "-dev starts no scheduler client on %s, so no job will be placed: the exec, java, raw_exec, docker and podman drivers need Linux", system)
		}
	}
	b.require("server.enabled", d.Server.Enabled || d.Client.Enabled, "or client.enabled must be true, unless the agent runs with -dev")
}
