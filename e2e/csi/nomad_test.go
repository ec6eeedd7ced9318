//go:build clients && linux

package csi_test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"muster/internal/agent/agenttest"
	"muster/internal/nomad/csiplugin/csitest"
)

const volumeFile = `
id           = "db"
name         = "database"
type         = "csi"
plugin_id    = "disks"
capacity_min = "%dMiB"
capability {
  access_mode     = "single-node-writer"
  attachment_mode = "file-system"
}`

// The same plugin, files and commands give the same results on both.
func TestNomadsCommandLineOnNomadAndOnMuster(t *testing.T) {
	for name, startAgent := range map[string]func(*testing.T, string) agenttest.API{"Nomad": startNomad, "Muster": startMuster} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			provider, dir := csitest.New(t), shortDir(t)
			agent := startAgent(t, dir)
			defer agent.StopJobs("")
			// Each command is repeated until its output matches.
			nomad := func(command, input, pattern string) {
				t.Helper()
				var output []byte
				defer func() {
					if t.Failed() {
						t.Logf("%s", output)
					}
				}()
				agenttest.Eventually(t, "nomad "+command, func() bool {
					cmd := exec.CommandContext(t.Context(), "nomad", strings.Fields(command)...)
					cmd.Env = []string{"NOMAD_ADDR=" + agent.URL()}
					cmd.Stdin = strings.NewReader(input)
					var err error
					output, err = cmd.CombinedOutput()
					return err == nil && regexp.MustCompile(pattern).Match(output)
				})
			}
			// Nomad tells a raw_exec plugin the paths of a container, so they must be the node's too.
			nomad("job run -detach -", provider.PluginJob(fmt.Sprintf("stage_publish_base_dir = %q", filepath.Join(dir, "client/csi/monolith", csitest.PluginID))), "")
			nomad("plugin status disks", "", `(?s)Provider += test.muster.example.*Version += 1.0.0.*Controllers Healthy += 1.*Nodes Healthy += 1.*Nodes Expected += 1`)
			nomad("plugin status -verbose disks", "", `(?s)ATTACH_READONLY.*STAGE_UNSTAGE_VOLUME`)
			nomad("volume create -", fmt.Sprintf(volumeFile, 1), `Created external volume vol-\w+ with ID db`)
			v, _, err := agent.Nomad("").CSIVolumes().Info("db", nil)
			must(t, err)
			nomad("job run -detach -", csitest.WriterJob("db", "db", single, "echo $NOMAD_ALLOC_ID >> /data/trail; exec /bin/busybox sleep 600", "", ""), "")
			agenttest.Eventually(t, "the task's note", func() bool { return len(provider.Lines(v.ExternalID, "trail")) == 1 })
			allocID := provider.Lines(v.ExternalID, "trail")[0]
			nomad("volume status db", "", `(?s)Capacity += 1.0 MiB.*Schedulable += true.*Access Mode += single-node-writer.*`+allocID[:8]+`.*running`)
			nomad("volume status -verbose", "", `(?s)db +database +default +disks +true +single-node-writer.*`+v.ExternalID)
			nomad("alloc status -verbose "+allocID, "", `(?s)CSI Volumes:.*data +db +disks +test.muster.example +true +false`)
			nomad("node status -verbose -self", "", `(?s)CSI Controllers += disks.*CSI Drivers += disks.*CSI Volumes.*db +data +default +disks`)
			nomad("job stop -detach db", "", "")
			nomad("volume create -", fmt.Sprintf(volumeFile, 3), "")
			nomad("volume snapshot create db monday", "", `sna-\w+ +vol-\w+ +3.0 MiB`)
			nomad("volume snapshot list -plugin disks", "", `sna-\w+ +vol-\w+ +3.0 MiB`)
			nomad("volume delete db", "", "Successfully deleted")
			if provider.Disk(v.ExternalID).Bytes != 0 {
				t.Error("the provider still has the volume")
			}
		})
	}
}

func startMuster(t *testing.T, dir string) agenttest.API {
	return agenttest.StartNomad(t, agenttest.NomadClient, fmt.Sprintf("client { state_dir = %q, alloc_dir = %q }", dir+"/client", dir+"/alloc")).API
}

func startNomad(t *testing.T, dir string) agenttest.API {
	ports := agenttest.ReservePorts(t)
	// With chroot_env Nomad copies only busybox for each task, and not all of the machine's programs.
	must(t, os.Mkdir(dir+"/bin", 0o755))
	must(t, os.Symlink("busybox", dir+"/bin/sh"))
	config := agenttest.File(t, fmt.Sprintf(`
		data_dir = %q
		bind_addr = "127.0.0.1"
		disable_update_check = true
		advertise { http = "127.0.0.1", rpc = "127.0.0.1", serf = "127.0.0.1" }
		ports { http = %d, rpc = %d, serf = %d }
		consul { address = %q, auto_advertise = false, server_auto_join = false, client_auto_join = false }
		server { enabled = true, bootstrap_expect = 1 }
		client {
			enabled = true, network_interface = "lo", cpu_total_compute = 4000, gc_disk_usage_threshold = 100, gc_inode_usage_threshold = 100
			options { "driver.allowlist" = "raw_exec,exec", "fingerprint.denylist" = "env_aws,env_gce,env_azure,env_digitalocean,vault" }
			chroot_env { "/bin/busybox" = "/bin/busybox", %q = "/bin" }
		}
		plugin "raw_exec" { config { enabled = true } }`, dir, ports.HTTP, ports.Cluster, ports.Gossip, agenttest.Loopback(ports.Spare), dir+"/bin"))
	cmd := exec.Command("nomad", "agent", "-config", config)
	cmd.Env = []string{"PATH=/usr/bin:/bin", "DOCKER_HOST=unix://" + dir + "/no-docker.sock"}
	cmd.Stdout = agenttest.NewLog(t)
	cmd.Stderr = cmd.Stdout
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	must(t, cmd.Start())
	t.Cleanup(func() {
		_ = cmd.Process.Signal(syscall.SIGINT)
		_ = cmd.Wait()
	})
	agent := agenttest.API{T: t, Ports: ports}
	client := agent.Nomad("")
	agenttest.Eventually(t, "Nomad's node", func() bool {
		nodes, _, _ := client.Nodes().List(nil)
		return len(nodes) == 1 && nodes[0].Status == "ready"
	})
	return agent
}
