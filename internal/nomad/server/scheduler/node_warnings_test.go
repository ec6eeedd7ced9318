package scheduler

import (
	"fmt"
	"strings"
	"testing"

	"github.com/hashicorp/nomad/api"

	"muster/internal/nomad/jobspec"
	"muster/internal/nomad/server/state"
)

func TestNodeWarnings(t *testing.T) {
	engines := func(n *api.Node) {
		for _, driver := range []string{"docker", "podman"} {
			n.Drivers[driver] = &api.DriverInfo{Detected: true, Healthy: true}
			n.Attributes["driver."+driver+".allow_caps"] = "chown,kill"
		}
		n.Attributes["driver.docker.allow_runtimes"] = "runc"
	}
	container := func(driver string, config ...string) string {
		return block(`task "main"`, fmt.Sprintf("driver = %q", driver), block("config", append(config, `image = "shop"`)...))
	}
	strict := node("strict", engines)
	lax := node("lax", engines, attribute("driver.docker.privileged.enabled", "true"), attribute("driver.docker.volumes.enabled", "true"), attribute(jobspec.VaultAttribute, "true"))
	older := node("older", engines, func(n *api.Node) { delete(n.Attributes, "driver.docker.allow_caps") })
	privileged := container("docker", "privileged = true")
	vault := strings.Replace(small, "config {", block("vault")+"config {", 1)
	for name, c := range map[string]struct {
		nodes       []state.Node
		group, want string
	}{
		"plain":                 {nodes(strict), container("docker", `volumes = ["local/a:/a", "../alloc:/b"]`, `cap_add = ["chown"]`, `runtime = "runc"`), ""},
		"privileged":            {nodes(strict), privileged, `allows privileged. Remove it from the task, or set allow_privileged = true in a client's plugin "docker"`},
		"one node allows it":    {nodes(strict, lax), privileged, ""},
		"but is ruled out":      {nodes(strict, lax), on("strict") + privileged, "allow_privileged"},
		"no node at all":        {nodes(node("bare")), privileged, ""},
		"host's processes":      {nodes(strict), container("docker", `pid_mode = "host"`), `pid_mode "host"`},
		"host's network":        {nodes(strict), container("docker", `network_mode = "host"`), "allow_host_network"},
		"host's path":           {nodes(strict), container("docker", `volumes = ["/etc:/etc"]`), `mounting "/etc"`},
		"a path upwards":        {nodes(strict), container("docker", `volumes = ["../../x:/x"]`), "volumes.enabled"},
		"a variable":            {nodes(strict), container("docker", `volumes = ["/${meta.dir}:/x"]`, `runtime = "${meta.runtime}"`), ""},
		"capability":            {nodes(lax), container("docker", `cap_add = ["CAP_NET_ADMIN"]`), `add "net_admin" to allow_caps`},
		"runtime":               {nodes(lax), container("docker", `runtime = "runsc"`), `add "runsc" to allow_runtimes`},
		"an older node":         {nodes(older), container("docker", `cap_add = ["net_admin"]`, `network_mode = "host"`), ""},
		"podman has its own":    {nodes(lax), container("podman", "privileged = true"), `plugin "podman"`},
		"podman's user mapping": {nodes(strict), container("podman", `userns = "auto"`), ""},
		"Vault":                 {nodes(strict, lax), vault, ""},
		"no Vault":              {nodes(strict, lax), on("strict") + vault, "no node that suits it has Vault"},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			f.submit("shop", "", c.group)
			for _, n := range c.nodes {
				apply(f, putNode, n)
			}
			s := f.store.Snapshot()
			got := newClusterView(s, schedulableNodes(s), f.now, [32]byte{}).nodeWarnings(state.GetJob(s, shop).Current(s).Spec)
			if c.want == "" && len(got) > 0 || c.want != "" && (len(got) != 1 || !strings.Contains(got[0], c.want)) {
				t.Errorf("got %q, want %q", got, c.want)
			}
		})
	}
}
