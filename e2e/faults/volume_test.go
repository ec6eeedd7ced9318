//go:build faults && linux

package faults_test

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/hashicorp/nomad/api"
	"github.com/moby/sys/mountinfo"

	"muster/internal/agent/agenttest"
	"muster/internal/nomad/csiplugin/csitest"
	"muster/internal/nomad/jobspec"
)

// A storageSite is three servers and two nodes with a CSI plugin. One task writes its allocation's ID to a single-writer volume, over and over.
type storageSite struct {
	csitest.Provider
	t       *testing.T
	servers []*agenttest.Process
	nodes   map[string]*agenttest.Process
	at      agenttest.API // a server that stays
	disk    string        // the volume's external ID
	first   *api.Allocation
}

func startStorageSite(t *testing.T, flags ...string) *storageSite {
	s := &storageSite{Provider: csitest.New(t), t: t, nodes: map[string]*agenttest.Process{}}
	dir, err := os.MkdirTemp("", "muster-volumes-")
	check(t, err)
	check(t, os.Chmod(dir, 0o711))
	t.Cleanup(func() {
		mounts, _ := mountinfo.GetMounts(mountinfo.PrefixFilter(dir))
		for _, m := range slices.Backward(mounts) {
			_ = syscall.Unmount(m.Mountpoint, syscall.MNT_DETACH)
		}
		check(t, os.RemoveAll(dir))
	})
	var addresses []string
	for i := range 3 {
		settings := fmt.Sprintf(`name = "server-%d"
			server { enabled = true, bootstrap_expect = 3, raft_multiplier = 1, min_heartbeat_ttl = "1s", heartbeat_grace = "3s", failover_heartbeat_ttl = "5s" }`, i)
		if i > 0 {
			settings += fmt.Sprintf("\nserver { server_join { retry_join = [%q], retry_interval = \"200ms\" } }", agenttest.Loopback(s.servers[0].Ports.Gossip))
		}
		s.servers = append(s.servers, agenttest.NewNomadProcess(t, settings))
		s.servers[i].Start()
		addresses = append(addresses, fmt.Sprintf("%q", agenttest.Loopback(s.servers[i].Ports.Cluster)))
	}
	s.at = s.servers[0].API
	s.at.AwaitLeader()
	for _, name := range []string{"a", "b"} {
		own := fmt.Sprintf("name = %q\nclient { servers = [%s], state_dir = %q, alloc_dir = %q }", name, strings.Join(addresses, ","), filepath.Join(dir, name), filepath.Join(dir, name+"-alloc"))
		s.nodes[name] = agenttest.NewNomadProcess(t, agenttest.NomadClient, own)
		s.nodes[name].Start()
	}
	t.Cleanup(func() {
		for _, n := range s.nodes {
			n.Signal(syscall.SIGCONT)
		}
		s.at.StopJobs("")
	})
	s.run(s.PluginJob("", flags...))
	s.await("/v1/plugin/csi/"+csitest.PluginID, `"NodesHealthy":2`)
	const mode = api.CSIVolumeAccessModeSingleNodeWriter
	made, _, err := s.at.Nomad("").CSIVolumes().Create(csitest.Volume("db", mode), nil)
	check(t, err)
	s.disk = made[0].ExternalID
	s.run(csitest.WriterJob("db", "db", mode, "while :; do echo $NOMAD_ALLOC_ID >> /data/trail; sleep 0.02; done", "", ""))
	s.first, _, err = s.at.Nomad("").Allocations().Info(s.awaitWriters(1)[0], nil)
	check(t, err)
	return s
}

func (s *storageSite) run(source string) {
	job, err := jobspec.Parse(jobspec.Input{Source: []byte(source)})
	check(s.t, err)
	_, _, err = s.at.Nomad("").Jobs().Register(job, nil)
	check(s.t, err)
}

func (s *storageSite) await(path, fragment string) {
	s.t.Helper()
	agenttest.Eventually(s.t, fragment+" in "+path, func() bool { return strings.Contains(s.at.Do("", "GET", path, nil).Body, fragment) })
}

// awaitWriters waits until the nth writer has written for a while, and fails if two have ever taken turns.
func (s *storageSite) awaitWriters(n int) (writers []string) {
	s.t.Helper()
	agenttest.Eventually(s.t, fmt.Sprint("writer ", n), func() bool {
		lines := s.Lines(s.disk, "trail")
		writers = slices.Compact(slices.Clone(lines))
		return len(writers) > n || len(writers) == n && len(lines)-slices.Index(lines, writers[n-1]) > 25
	})
	if len(writers) != n {
		s.t.Fatalf("the volume was written by %v in turn, want %d writers", writers, n)
	}
	return writers
}

func (s *storageSite) killLeader() {
	leader := s.at.Do("", "GET", "/v1/status/leader", nil).Want(http.StatusOK).Body
	for _, server := range s.servers {
		if strings.Contains(leader, agenttest.Loopback(server.Ports.Cluster)) {
			server.Kill()
		} else {
			s.at = server.API
		}
	}
}

func TestAVolumeIsTakenFromALostNodeBeforeAnotherWrites(t *testing.T) {
	s := startStorageSite(t)
	mend := s.Fail("ControllerUnpublishVolume", "try later")
	s.nodes[s.first.NodeName].Signal(syscall.SIGSTOP) // its task goes on writing
	s.await("/v1/job/db/allocations", "could not be detached from node "+s.first.NodeName)
	s.killLeader()
	s.await("/v1/volume/csi/db", "try later")
	s.awaitWriters(1)

	mend()
	s.awaitWriters(2)
	// The node comes back, and must not take the volume from the new writer as it tidies up.
	s.nodes[s.first.NodeName].Signal(syscall.SIGCONT)
	s.await("/v1/allocation/"+s.first.ID, `"State":"dead"`)
	s.awaitWriters(2)
	if attached := s.Disk(s.disk).Attached; len(attached) != 1 {
		t.Errorf("the volume is attached to %v", attached)
	}
}

func TestAVolumeThatCannotBeTakenFromALostNodeWaitsForIt(t *testing.T) {
	s := startStorageSite(t, "-attach=false")
	s.nodes[s.first.NodeName].Kill() // its task goes on writing
	s.await("/v1/job/db/allocations", "is down and may still be writing")
	s.killLeader()
	s.await("/v1/volume/csi/db", "run `volume detach db "+s.first.NodeID+"`")
	s.awaitWriters(1)

	s.nodes[s.first.NodeName].Start()
	s.awaitWriters(2)
}
