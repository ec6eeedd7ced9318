package jobspec

import (
	"fmt"
	"strings"
	"testing"

	"github.com/hashicorp/nomad/api"

	"muster/internal/store"
)

func TestDockerSettingsThatNeedAnUpgradedNode(t *testing.T) {
	for _, c := range []struct {
		key   string
		value any
		needs bool
	}{
		{"pids_limit", -1, true}, {"pids_limit", -1.0, true}, {"pids_limit", 10, false},
		{"volumes", []any{"a:/b", "${meta.dir}:/c:ro,cached"}, true}, {"volumes", []any{"cached:/cached:ro"}, false},
		{"security_opt", []any{"seccomp=local/p.json"}, true}, {"security_opt", []any{"seccomp=unconfined", "seccomp={}"}, false},
		{"volumes", map[string]any{}, false}, {"volumes", []any{nil}, false},
	} {
		task := &api.Task{Driver: DockerDriver, Config: map[string]any{c.key: c.value}}
		if got := store.FeaturesOf(task); len(got) > 0 != c.needs {
			t.Errorf("%s = %v needs %v", c.key, c.value, got)
		}
	}
}

func TestMeshSettingsThatNeedAnUpgradedNode(t *testing.T) {
	for feature, service := range map[string]string{
		"a check's expose":           exposedCheck(`type = "grpc"`) + proxied(""),
		"a gateway block":            gatewayOf("mesh {}"),
		"a transparent_proxy block":  transparentOf(""),
		"an upstream's mesh_gateway": proxied("upstreams {\ndestination_name = \"db\"\nmesh_gateway { mode = \"local\" }\n}"),
		"a proxy's expose block":     proxied("expose {\npath {\npath = \"/\"\nlocal_path_port = 80\nlistener_port = \"p\"\n}\n}") + "\n}\nnetwork {\nport \"p\" {}",
	} {
		if got := fmt.Sprint(store.FeaturesOf(preparedTwice(t, service))); !strings.Contains(got, feature) {
			t.Errorf("%s is not among %s", feature, got)
		}
	}
}
