//go:build linux

package client_test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/hashicorp/nomad/api"
	"golang.org/x/sys/unix"

	"muster/internal/agent/agenttest"
)

// withFakeGPUs starts a client whose nvidia-smi prints testdata/nvidia-smi.xml, and fails while the returned file exists.
func withFakeGPUs(t *testing.T, hcl ...string) (s *site, broken string) {
	bin := t.TempDir()
	broken = filepath.Join(bin, "broken")
	report, err := filepath.Abs("testdata/nvidia-smi.xml")
	must(t, err)
	script := fmt.Sprintf("#!/bin/sh\nif [ -e %q ] || [ \"$*\" != '-q -x' ]; then echo 'GPU is lost'; exit 15; fi\ncat %q\n", broken, report)
	must(t, os.WriteFile(filepath.Join(bin, "nvidia-smi"), []byte(script), 0o700))
	const plugin = "plugin \"nomad-device-nvidia\" {\nconfig {\nignored_gpu_ids = [\"GPU-ignored\"]\nfingerprint_period = \"1s\"\n}\n}"
	s, dirs := newSite(t)
	server := agenttest.StartNomad(t)
	client := agenttest.NewNomadProcess(t, append(hcl, agenttest.NomadClient, dirs, plugin, agenttest.ServedBy(server.API))...)
	client.Adjust = func(cmd *exec.Cmd) { cmd.Env = append(cmd.Env, "PATH="+bin+":"+os.Getenv("PATH")) }
	client.Start()
	s.server, s.client, s.nomad = server.API, client.API, server.Nomad("")
	return s, broken
}

func (s *site) devices(a *api.Allocation) []*api.NodeDeviceResource {
	n, _, err := s.nomad.Nodes().Info(a.NodeID, nil)
	must(s.T, err)
	return n.NodeResources.Devices
}

func TestAGPUGoesToOneTaskAtATime(t *testing.T) {
	t.Parallel()
	s, broken := withFakeGPUs(t)
	const (
		large = "resources {\ndevice \"nvidia/gpu\" {\nconstraint {\nattribute = \"$${device.attr.memory}\"\noperator = \">=\"\nvalue = \"20 GiB\"\n}\n}\n}"
		tell  = "echo $NVIDIA_VISIBLE_DEVICES; "
		out   = "alloc/logs/main.stdout.0"
	)
	s.submit("first", service, sh("main", "trap '' INT; "+tell+"until [ -e local/end ]; do sleep 0.05; done",
		large, `kill_timeout = "30s"`, `env { NVIDIA_VISIBLE_DEVICES = "all" }`))
	first := s.reaches("first", "running")
	s.holds(first, out, "GPU-large\n")
	groups := s.devices(first)
	wantEqual(t, "the A100s", len(groups[1].Instances), 1)
	wantEqual(t, "the T4", fmt.Sprint(groups[0].ID(), groups[0].Attributes), "nvidia/gpu/Tesla T4map[bar1:256 MiB cores_clock:1590 MHz display_state:Disabled "+
		"driver_version:550.54.15 memory:15360 MiB memory_clock:5001 MHz pci_bandwidth:15760 MB/s persistence_mode:Enabled power:70 W]")

	s.submit("second", service, sh("main", tell+idle, large))
	s.stop("first")
	s.awaitEvent("second", "main", "Waiting for stopping allocations")
	must(t, os.WriteFile(s.path(first, "main/local/end"), nil, 0o600))
	s.holds(s.reaches("second", "running"), out, "GPU-large\n")

	must(t, os.WriteFile(broken, nil, 0o600))
	s.eventually("the GPUs to be unhealthy", func() bool { return !s.devices(first)[0].Instances[0].Healthy })
	wantIn(t, s.devices(first)[0].Instances[0].HealthDescription, "GPU is lost")
	s.submit("third", service, sh("main", tell+idle, "resources {\ndevice \"gpu\" {}\n}"))
	must(t, os.Remove(broken))
	s.holds(s.reaches("third", "running"), out, "GPU-small\n")
}

const oneCard = "resources {\ndevice \"acme/fpga\" {}\n}"

// twoCards makes two device nodes that read as zeros. It returns their directory, and the setting that offers them.
func twoCards(t *testing.T) (dir, setting string) {
	dir, err := os.MkdirTemp("/dev", "muster-test-")
	if err != nil {
		t.Skip("device nodes cannot be made: ", err)
	}
	t.Cleanup(func() { must(t, os.RemoveAll(dir)) })
	setting = "client {\ndevice \"acme/fpga/X1.5\" {\nattributes { memory = \"4 GiB\", ecc = false }\nenv { ACME_MODE = \"fast\" }\n"
	for _, id := range []string{"a", "b"} {
		name := filepath.Join(dir, id)
		if err := unix.Mknod(name, unix.S_IFCHR, int(unix.Mkdev(1, 5))); err != nil {
			t.Skip("device nodes cannot be made: ", err)
		}
		must(t, os.Chmod(name, 0o666))
		setting += fmt.Sprintf("instance %[1]q {\npaths = [%q]\nenv { ACME_CARDS = %[1]q }\n}\n", id, name)
	}
	return dir, setting + "}\n}"
}

// tellCards prints a task's variables, the cards that it sees, and how much it could read of them.
func tellCards(dir string) string {
	return fmt.Sprintf("echo $ACME_MODE $ACME_CARDS $(ls %[1]s) $(head -c 3 %[1]s/* | wc -c); ", dir)
}

func TestAnExecTaskSeesOnlyItsOwnDevices(t *testing.T) {
	needsSandboxes(t)
	dir, setting := twoCards(t)
	s := start(t, setting)
	s.submit("j", service, execTask("main", tellCards(dir)+idle, oneCard))
	a := s.reaches("j", "running")
	s.holds(a, "alloc/logs/main.stdout.0", "fast a a 3\n")
	wantEqual(t, "attributes", fmt.Sprint(s.devices(a)[0].ID(), s.devices(a)[0].Attributes), "acme/fpga/X1.5map[ecc:false memory:4 GiB]")
	must(t, os.Remove(filepath.Join(dir, "b")))
	s.eventually("the missing card to be unhealthy", func() bool { return !s.devices(a)[0].Instances[1].Healthy })
}
