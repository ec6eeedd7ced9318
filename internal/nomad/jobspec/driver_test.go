package jobspec

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"
)

// driverJob is a job whose volume block starts on line 3, whose config is on line 8, and whose further task settings are on line 10.
func driverJob(driver, volume, config, task string) []byte {
	return fmt.Appendf(nil, `job "shop" {
		group "web" {
			%s
			network { mode = "host" }
			task "app" {
				driver = %q
				config {
					%s
				}
				%s
			}
		}
	}`, volume, driver, config, task)
}

func TestExecConfigsAndVolumesAreChecked(t *testing.T) {
	const command, data = `command = "x"`, `volume "v" { source = "data" }`
	mount := func(more string) string {
		return "volume_mount {\nvolume = \"v\"\ndestination = \"/v\"\n" + more + "\n}"
	}
	for _, c := range []struct{ driver, volume, config, task, want string }{
		{"exec", data, command + "\npid_mode = \"private\"\ncap_add = [\"CAP_SYS_TIME\", \"${meta.cap}\"]", mount(`propagation_mode = "host-to-task"`), "<nil>"},
		{"exec", "", "", "", `j:7: group "web", task "app", config: command is missing`},
		{"exec", "", `pid_mode = "host"`, "", `j:8: group "web", task "app", config: pid_mode is not supported`},
		{"exec", "", `ipc_mode = "host"`, "", "ipc_mode is not supported"},
		{"exec", "", `cap_add = ["flying"]`, "", `cap_add has "flying", which is not a Linux capability`},
		{"exec", "", `cap_drop = "all"`, "", "cap_drop must be a list"},
		{"exec", "", `work_dir = "local"`, "", "work_dir must be an absolute path"},
		{"exec", "", `comand = "x"`, "", `exec has no setting "comand"; did you mean "command"?`},
		{"exec", `volume "v" { type = "nfs" }`, command, "", `j:3: group "web", volume "v": type must be`},
		{"exec", `volume "v" { access_mode = "multi-node-reader-only" }`, command, "", `j:3: group "web", volume "v": access_mode must be one of`},
		{"exec", "volume \"v\" {\nper_alloc = true\nsticky = true\n}", command, "", "per_alloc cannot be used with sticky"},
		{"exec", `volume "v" { access_mode = "single-node-reader-only" }`, command, "", "needs read_only = true"},
		{"exec", `volume "v" { source = "${meta.disk}" }`, command, "", "with no run-time value"},
		{"exec", "", command, mount(""), `j:11: group "web", task "app", volume_mount 1: volume must name a volume block`},
		{"exec", data, command, mount("") + "\n" + mount(""), `volume_mount 2: destination "/v" is also another`},
		{"exec", data, command, `volume_mount { volume = "v" }`, "destination must be a path other than /"},
		{"exec", data, command, mount(`propagation_mode = "bidirectional"`), `"bidirectional" is not supported`},
		{"exec", data, command, mount(`selinux_label = "z"`), "selinux_label is not supported"},
		{"raw_exec", data, command, mount(""), `j:10: group "web", task "app", volume_mount 1: volume_mount is not supported under raw_exec`},
	} {
		if _, err := parseAndPrepare(t, driverJob(c.driver, c.volume, c.config, c.task)); !strings.Contains(fmt.Sprint(err), c.want) {
			t.Errorf("%+v\ngot %v", c, err)
		}
	}
	_, err := parseAndPrepare(t, []byte(`{"ID": "j", "TaskGroups": [{"Name": "g", "Volumes": {"v": null}}]}`))
	if !strings.Contains(fmt.Sprint(err), "null") {
		t.Errorf("a null volume gave %v", err)
	}
}

func FuzzDriverConfigs(f *testing.F) {
	f.Add(`{"command": "x", "args": [1, null], "cap_add": ["all"]}`)
	f.Add(`{"image": "a:1", "volumes": ["a:/b:ro", ":"], "mount": [{"type": "tmpfs", "target": "/t", "tmpfs_options": {"size": 1}}], "ulimit": {"nofile": "1:2"}, "auth": [null]}`)
	f.Fuzz(func(t *testing.T, text string) {
		var config map[string]any
		if json.Unmarshal([]byte(text), &config) != nil {
			return
		}
		if c, err := DecodeExec(config); err == nil && c.Command == "" {
			t.Error("an exec task has no command")
		}
		c, err := DecodeDocker(config)
		if err == nil && c.Image == "" {
			t.Error("a docker task has no image")
		}
		for _, m := range c.Mounts {
			if !strings.HasPrefix(m.Target, "/") || m.Type != "bind" && m.Type != "volume" && m.Type != "tmpfs" {
				t.Errorf("it passed the mount %+v", m)
			}
		}
	})
}

func TestDockerConfigsAreChecked(t *testing.T) {
	const image = "image = \"redis:7\"\n"
	for config, want := range map[string]string{
		`image = "https://registry.example/app@sha256:` + strings.Repeat("a", 64) + `"`:                                "<nil>",
		"image = \"${meta.image}\"\nshm_size = \"${meta.shm}\"\nvolumes = [\"${meta.volume}\"]\nstorage_opt { a = 1 }": "<nil>",
		image + "labels = { \"a.b\" = 1 }\nlabels_ = 1":                                                                `j:10: group "web", task "app", config: docker has no setting "labels_"; did you mean "labels"?`,
		"":                             "image must name an image",
		`image = "Redis"`:              `j:8: group "web", task "app", config: image must name an image`,
		image + `ports = ["http"]`:     `ports names "http", which is not a port`,
		image + `privileged = "very"`:  "privileged must be true or false",
		image + `shm_size = -1`:        "shm_size must be at least 0",
		image + `isolation = "hyperv"`: `j:9: group "web", task "app", config: isolation is not supported`,
		image + "pids_limit = -1\nvolumes = [\"a:/b:ro,delegated\"]":             "<nil>",
		image + `pids_limit = -2`:                                                "pids_limit must be at least -1",
		image + `volumes = ["local"]`:                                            "is not like",
		image + `volumes = ["a:/b:U"]`:                                           `the option "U", which is not supported`,
		image + `load = "../../../x.tar"`:                                        "escapes the allocation",
		image + `dns_servers = ["dns"]`:                                          "not an IP address",
		image + `ulimit { files = 1 }`:                                           "ulimit has a fault",
		image + "auth {}\nauth {}":                                               "auth may be given only once",
		image + `auth = "ci:hunter2"`:                                            "auth must be a block",
		image + "auth {\npasword = \"hunter2\"\n}":                               `j:10: group "web", task "app", config, auth: auth has no setting "pasword"`,
		image + "mount {\ntype = \"npipe\"\ntarget = \"/x\"\n}":                  "type must be one of bind, volume, tmpfs",
		image + "mount {\ntarget = \"/x\"\ntmpfs_options { size = 1 }\n}":        `tmpfs_options needs type = "tmpfs"`,
		image + `devices = [{ host_path = "/dev/x", cgroup_permissions = "x" }]`: "may hold only r, w and m",
	} {
		if _, err := parseAndPrepare(t, driverJob("docker", "", config, "")); !strings.Contains(fmt.Sprint(err), want) || strings.Contains(fmt.Sprint(err), "hunter2") {
			t.Errorf("%s\n got %v\nwant %s", config, err, want)
		}
	}
}
