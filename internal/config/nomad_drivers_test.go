package config

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"muster/internal/nomad/client"
)

func TestDriverSettings(t *testing.T) {
	c, warnings := mustLoadNomad(t, `
		client { host_volume "certs" { path = "/srv/certs", read_only = true } }
		plugin "exec" { config { allow_caps = [], default_pid_mode = "private" } }
		plugin "docker" { config { allow_caps = ["CAP_CHOWN", "kill"], volumes { enabled = true }, auth { config = "/keys/docker.json" } } }`, "-dev")
	own := c.Scheduler.Client
	equal(t, "a warning about them", strings.Contains(warnings, "plugin") || strings.Contains(warnings, "volume"), false)
	equal(t, "volumes", own.HostVolumes, map[string]client.HostVolume{"certs": {Path: "/srv/certs", ReadOnly: true}})
	equal(t, "an empty list is not the default", own.Exec.AllowCaps != nil && len(*own.Exec.AllowCaps) == 0, true)
	equal(t, "docker", fmt.Sprint(*own.Docker.AllowCaps, own.Docker.Volumes.Enabled), "[1 32] true")
	equal(t, "the logins are hidden", slices.Contains(own.Exec.Hidden, "/keys/docker.json"), true)

	for text, want := range map[string]string{
		`client { host_volume "a" { path = "srv" } }`:             `line 1: client.host_volume "a" needs an absolute path`,
		`client { chroot_env { "bin" = "/bin" } }`:                `line 1: client.chroot_env cannot map "bin"`,
		`plugin "exec" { config { allow_caps = ["flying"] } }`:    "line 1: plugin.exec.config.allow_caps: expected a Linux capability",
		`plugin "docker" { config { endpoint = "ssh://a" } }`:     "line 1: plugin.docker.config.endpoint must start with",
		`plugin "docker" { config { auth { helper = "/ecr" } } }`: "auth.helper must be the NAME",
		`plugin "docker" { config { allow_privilege = true } }`:   `the nearest known key is "plugin.docker.config.allow_privileged"`,
	} {
		path := t.TempDir() + "/a.hcl"
		if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		if _, _, err := Nomad.Load([]string{"-dev", "-config", path}); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%s\n got %v\nwant %s", text, err, want)
		}
	}
}
