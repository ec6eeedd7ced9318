package config

import (
	"fmt"
	"os"
	"strings"
	"testing"
)

func TestPodmanSettings(t *testing.T) {
	c, warnings := mustLoadNomad(t, `plugin "nomad-driver-podman" {
		config {
			socket { socket_path = "unix://run/user/1000/podman/podman.sock" }
			socket {
				name = "app"
				socket_path = "unix:///run/app.sock"
			}
			volumes { selinuxlabel = "z" }
			logging { type = "journald" }
			recover_stopped = false
		}
	}`, "-dev")
	podman := c.Scheduler.Client.Podman
	equal(t, "a warning about them", strings.Contains(warnings, "plugin"), false)
	equal(t, "sockets", fmt.Sprint(podman.AllSockets()), "[{default unix:///run/user/1000/podman/podman.sock} {app unix:///run/app.sock}]")
	equal(t, "the rest", fmt.Sprint(podman.Volumes, podman.Logging.Driver), "{false z}journald")

	for text, want := range map[string]string{
		`socket_path = "ssh://a"`:                                          "socket_path must start with unix://",
		"socket_path = \"/a\"\nsocket { socket_path = \"/b\" }":            "does not go with socket blocks",
		"socket { socket_path = \"/a\" }\nsocket { socket_path = \"/b\" }": `"default" has the name or the path of another`,
		`socket { name = "a" }`:                                            "needs a socket_path",
		`volumes { selinuxlabel = "rw" }`:                                  "must be z or Z",
		`logging { driver = "syslog" }`:                                    "must be one of nomad, journald",
	} {
		path := t.TempDir() + "/a.hcl"
		if err := os.WriteFile(path, []byte("plugin \"podman\" {\nconfig {\n"+text+"\n}\n}"), 0o600); err != nil {
			t.Fatal(err)
		}
		if _, _, err := Nomad.Load([]string{"-dev", "-config", path}); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%s\n got %v\nwant %s", text, err, want)
		}
	}
}
