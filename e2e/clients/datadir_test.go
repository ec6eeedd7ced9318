//go:build clients

package clients_test

import (
	"crypto/sha256"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"muster/internal/agent"
	"muster/internal/agent/agenttest"
	"muster/internal/config"
)

// contents describes every file and directory under dir.
func contents(t *testing.T, dir string) map[string]string {
	all := map[string]string{}
	err := filepath.Walk(dir, func(path string, info fs.FileInfo, err error) error {
		var data []byte
		if err == nil && info.Mode().IsRegular() {
			data, err = os.ReadFile(path)
		}
		if err == nil {
			all[path] = fmt.Sprint(info.Mode(), info.ModTime(), sha256.Sum256(data))
		}
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	return all
}

func TestAnAgentLeavesARealDataDirectoryAlone(t *testing.T) {
	const nomadClient = `client {
			enabled = true
			network_interface = "lo"
			options = { "fingerprint.denylist" = "env_aws,env_gce,env_azure,env_digitalocean,vault", "driver.allowlist" = "raw_exec" }
		}
		plugin "docker" { config { endpoint = "unix:///nonexistent" } }`
	for name, role := range map[string]string{"consul server": "server = true", "consul client": "", "nomad server": agenttest.NomadServer, "nomad client": nomadClient} {
		t.Run(name, func(t *testing.T) {
			ports, dir := agenttest.ReservePorts(t), t.TempDir()
			program, _, _ := strings.Cut(name, " ")
			argv := []string{"consul", "agent", "-data-dir", dir, "-hcl", consulSettings(ports) + "\n" + role}
			if program == "nomad" {
				argv = []string{"nomad", "agent", "-config", write(t, "nomad.hcl", nomadSettings(ports, dir)+role)}
			}
			stop := runReference(t, argv...)
			agenttest.Eventually(t, name, func() bool { return get("http://"+agenttest.Loopback(ports.HTTP)+"/v1/agent/self") != "no connection" })
			stop()
			before := contents(t, dir)
			logs := fmt.Sprintf("\nlog_file = %q\n", filepath.Join(dir, "muster.log"))
			asConsul := []string{"-data-dir", dir, "-hcl", ports.HCL() + logs}
			asNomad := func(role string) []string {
				return []string{"-config", write(t, "muster.hcl", nomadSettings(ports, dir)+role+logs)}
			}
			for _, c := range []struct {
				config.Program
				args []string
			}{
				{config.Consul, asConsul}, {config.Muster, append([]string{"-server"}, asConsul...)},
				{config.Nomad, asNomad(agenttest.NomadServer)}, {config.Nomad, asNomad(agenttest.NomadClient)},
			} {
				a, err := agent.Start(c.Program, c.args, io.Discard)
				if err == nil {
					t.Fatalf("%s started; closing it: %v", c.Program, a.Close())
				} else if !strings.Contains(err.Error(), "`muster migrate "+program+"`") {
					t.Errorf("%s: %v", c.Program, err)
				}
			}
			if !maps.Equal(before, contents(t, dir)) {
				t.Error("the directory has changed")
			}
		})
	}
}
