package jobspec

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/hashicorp/nomad/api"

	"muster/internal/store"
)

func TestContainerSettingsAreChecked(t *testing.T) {
	const image, data = "image = \"a:1\"\n", `volume "v" { source = "data" }`
	mount := func(more string) string {
		return "volume_mount {\nvolume = \"v\"\ndestination = \"/v\"\n" + more + "\n}"
	}
	const bidirectional = `propagation_mode = "bidirectional"`
	for _, c := range []struct{ driver, volume, config, task, want string }{
		{"podman", "", `image = "docker://redis"
			entrypoint = "/start"
			userns = "keep-id:uid=200,gid=210"
			network_mode = "slirp4netns"
			logging = { driver = "journald", options = [{ tag = "x" }] }
			volumes = ["/srv:/srv:ro,noexec,Z", "${meta.dir}:/x"]
			tmpfs = ["/run", "/tmp:size=10m,mode=1777"]
			devices = ["/dev/net/tun", "/dev/a:/dev/b:rw", "/dev/c:r", "nvidia.com/gpu=all"]
			memory_swap = -1
			shm_size = "1g"
			oom_score_adj = "-1000"
			systemd = true
			auth { tls_verify = false }`, "", "<nil>"},
		{"podman", "", `image = "oci-archive:${NOMAD_TASK_DIR}/a.tar"`, "", "<nil>"},
		{"podman", "", image + "static_ips = [\"192.0.2.1\"]\nstatic_mac = \"02:00:00:00:00:01\"", "", "<nil>"},
		{"podman", "", "", "", "image must name an image"},
		{"podman", "", `image = "oci-archive:https://example.com/a.tar"`, "", "fetch it with an artifact block"},
		{"podman", "", image + `work_dir = "/"`, "", `podman has no setting "work_dir"`},
		{"podman", "", image + `network_mode = "task:app"`, "", "must name another podman task of the group"},
		{"podman", "", image + `userns = "auto:uidmapping=0:0:1"`, "", "userns must be auto"},
		{"podman", "", image + `volumes = ["a:/b:O"]`, "", `has the option "O"`},
		{"podman", "", image + `tmpfs = ["/a:rshared"]`, "", `has the option "rshared"`},
		{"podman", "", image + `devices = ["tun"]`, "", `devices has "tun"`},
		{"podman", "", image + `memory_swap = "much"`, "", "memory_swap must be a size"},
		{"podman", "", image + `security_opt = ["flying"]`, "", "security_opt must be"},
		{"podman", "", image + `logging { driver = "passthrough" }`, "", `"passthrough"`},
		{"podman", "", image + "network_mode = \"host\"\nipv4_address = \"192.0.2.1\"", "", "for a task with addresses of its own"},
		{"podman", data, image, mount(bidirectional + "\nselinux_label = \"Z\""), "<nil>"},
		{"podman", data, image, mount(`selinux_label = "ro"`), "selinux_label must be"},
		{"docker", "volume \"v\" {\nsource = \"data\"\nread_only = true\n}", image, mount(bidirectional), "cannot be read_only"},
		{"docker", "", image + "memory_hard_limit = 512\ncpuset_cpus = \"0-1\"\nstorage_opt { size = \"1G\" }\noom_score_adj = 5\nvolume_driver = \"local\"\nvolumes = [\"a:/b:z\"]", "", "<nil>"},
		{"docker", "", image + `cpuset_cpus = "first"`, "", "cpuset_cpus must be a list of cores"},
		{"docker", "", image + `cpuset_cpus = "0"`, "resources { cores = 1 }", "does not go with resources.cores"},
		{"docker", "", `image = "sha256:3f"`, "", "at least 12 digits"},
		{"podman", "", `image = "docker://sha256:3f0"`, "", "at least 12 digits"},
		{"docker", "", `image = "sha256:0123456789ab"`, "", "<nil>"},
		{"docker", "", image + `oom_score_adj = 1001`, "", "must be from -1000 to 1000"},
	} {
		if _, err := parseAndPrepare(t, driverJob(c.driver, c.volume, c.config, c.task)); !strings.Contains(fmt.Sprint(err), c.want) {
			t.Errorf("%+v\ngot %v", c, err)
		}
	}
}

func TestPodmanImages(t *testing.T) {
	for image, want := range map[string]string{
		"docker://quay.io/a/b:1":       "quay.io/a/b:1 { }",
		"oci-archive:local/a.tar":      " {local/a.tar }",
		"oci-archive:///srv/a.tar":     " {/srv/a.tar }",
		"docker-archive://srv/a.tar":   " {/srv/a.tar }",
		"docker-archive:/a.tar:app:v1": " {/a.tar app:v1}",
	} {
		c, err := DecodePodman(map[string]any{"image": image})
		if got := fmt.Sprint(c.Image, " ", c.Archive); got != want || err != nil {
			t.Errorf("%s gave %q, %v; want %q", image, got, err, want)
		}
	}
}

func TestContainerSettingsThatNeedAnUpgradedNode(t *testing.T) {
	docker := func(key string, value any) *api.Task {
		return &api.Task{Driver: DockerDriver, Config: map[string]any{key: value}}
	}
	mounting := func(m api.VolumeMount) *api.Task { return &api.Task{VolumeMounts: []*api.VolumeMount{&m}} }
	for _, task := range []*api.Task{
		{Driver: PodmanDriver}, docker("memory_hard_limit", 1.0), docker("volume_driver", "a"), docker("cpuset_cpus", "0"), docker("oom_score_adj", 1),
		docker("storage_opt", []any{map[string]any{"size": "1G"}}), docker("volumes", []any{"a:/b:ro,Z"}),
		mounting(api.VolumeMount{PropagationMode: new("bidirectional")}), mounting(api.VolumeMount{SELinuxLabel: new("z")}),
	} {
		if len(store.FeaturesOf(task)) != 1 {
			t.Errorf("%+v needs %v", task, store.FeaturesOf(task))
		}
	}
	if got := store.FeaturesOf(docker("memory_hard_limit", 0.0)); len(got) > 0 {
		t.Errorf("a setting that is zero needs %v", got)
	}
}

func TestASidecarTasksConfig(t *testing.T) {
	var got report
	checker{report: &got}.sidecarTask(&api.SidecarTask{Driver: "docker", Config: map[string]any{"image": "envoy", "memory_hard_limit": 1, "args": []any{"-l"}}})
	if text := fmt.Sprint(got.faults); len(got.faults) != 1 || !strings.Contains(text, "args is not supported") {
		t.Errorf("the faults are %v", text)
	}
	if text := fmt.Sprint(got.warnings); len(got.warnings) != 3 || !strings.Contains(text, "image is ignored") {
		t.Errorf("the warnings are %v", text)
	}
}

func FuzzPodmanConfig(f *testing.F) {
	f.Add(`{"image": "oci-archive://a:b", "devices": ["/a:/b:r", ":"], "tmpfs": ["/a:ro"], "static_ips": ["::1"], "logging": {"options": [{"a": 1}]}}`)
	f.Fuzz(func(t *testing.T, text string) {
		var config map[string]any
		if json.Unmarshal([]byte(text), &config) != nil {
			return
		}
		if c, err := DecodePodman(config); err == nil && (c.Image == "") == (c.Archive.Path == "") {
			t.Error("a podman task has no image, or two")
		}
	})
}
