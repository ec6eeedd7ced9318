//go:build clients && linux

// Package csi_test runs a real CSI plugin on whole agents. It needs root, and keeps its mounts in a namespace of its own.
package csi_test

import (
	"fmt"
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
	"muster/internal/nomad/nodeapi"
)

func TestMain(m *testing.M) { agenttest.MainIsolated(m, "") }

const (
	single = api.CSIVolumeAccessModeSingleNodeWriter
	multi  = api.CSIVolumeAccessModeMultiNodeMultiWriter
	// note has a task leave its allocation's ID in the volume.
	note = "echo $NOMAD_ALLOC_ID >> /data/trail; exec sleep 600"
)

// A site is a server and two clients, a and b, that run the plugin. Their names are also their zones.
type site struct {
	*testing.T
	csitest.Provider
	server  *agenttest.Process
	clients map[string]*agenttest.Process
	dir     string
	nomad   *api.Client
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// shortDir returns a directory that tasks of any user can enter. What is mounted in it is detached before it is removed.
func shortDir(t *testing.T) string {
	dir, err := os.MkdirTemp("", "muster-csi-")
	must(t, err)
	must(t, os.Chmod(dir, 0o711))
	t.Cleanup(func() {
		unmountAll(t, dir)
		must(t, os.RemoveAll(dir))
	})
	return dir
}

func mountsUnder(t *testing.T, dir string) []*mountinfo.Info {
	all, err := mountinfo.GetMounts(mountinfo.PrefixFilter(dir))
	must(t, err)
	return all
}

func unmountAll(t *testing.T, dir string) {
	for _, m := range slices.Backward(mountsUnder(t, dir)) {
		_ = syscall.Unmount(strings.TrimSuffix(m.Mountpoint, "//deleted"), syscall.MNT_DETACH)
	}
}

func start(t *testing.T, flags ...string) *site {
	t.Parallel()
	s := &site{T: t, Provider: csitest.New(t), clients: map[string]*agenttest.Process{}, dir: shortDir(t)}
	s.server = agenttest.NewNomadProcess(t, agenttest.NomadServer)
	s.server.Start()
	s.server.AwaitLeader()
	s.nomad = s.server.Nomad("")
	for _, name := range []string{"a", "b"} {
		own := fmt.Sprintf("name = %q\nclient { state_dir = %q, alloc_dir = %q }", name, filepath.Join(s.dir, name), filepath.Join(s.dir, name+"-alloc"))
		s.clients[name] = agenttest.NewNomadProcess(t, agenttest.NomadClient, agenttest.ServedBy(s.server.API), own)
		s.clients[name].Start()
	}
	t.Cleanup(func() { s.server.StopJobs("") })
	s.run(s.PluginJob("", append(flags, "-zone", "${node.unique.name}")...))
	s.awaitPlugins(2)
	return s
}

func (s *site) eventually(what string, condition func() bool) {
	s.Helper()
	agenttest.Eventually(s.T, what, condition)
}

func (s *site) awaitPlugins(healthy int) {
	s.Helper()
	s.eventually(fmt.Sprint(healthy, " healthy plugins"), func() bool {
		p, _, err := s.nomad.CSIPlugins().Info(csitest.PluginID, nil)
		return err == nil && p.NodesHealthy == healthy && p.ControllersHealthy == healthy
	})
}

func (s *site) run(source string) {
	s.Helper()
	job, err := jobspec.Parse(jobspec.Input{Source: []byte(source)})
	must(s.T, err)
	_, _, err = s.nomad.Jobs().Register(job, nil)
	must(s.T, err)
}

func (s *site) stop(job string) {
	s.Helper()
	_, _, err := s.nomad.Jobs().Deregister(job, false, nil)
	must(s.T, err)
}

func (s *site) create(v *api.CSIVolume) (externalID string) {
	s.Helper()
	made, _, err := s.nomad.CSIVolumes().Create(v, nil)
	must(s.T, err)
	return made[0].ExternalID
}

func (s *site) volume(id string) (v nodeapi.CSIVolumeDetail) {
	s.Helper()
	s.server.Do("", "GET", "/v1/volume/csi/"+id, nil).Want(200).Into(&v)
	return v
}

// await waits until the reply at a path holds a text.
func (s *site) await(path, fragment string) {
	s.Helper()
	var body string
	defer func() {
		if s.Failed() {
			s.Logf("%s: %s", path, body)
		}
	}()
	s.eventually(fragment+" in "+path, func() bool {
		body = s.server.Do("", "GET", path, nil).Body
		return strings.Contains(body, fragment)
	})
}

// trail waits until n runs of tasks have left their note in a volume, and returns their allocations.
func (s *site) trail(externalID string, n int) (allocs []*api.Allocation) {
	s.Helper()
	defer func() {
		if s.Failed() {
			s.Log(s.server.Do("", "GET", "/v1/allocations", nil).Body)
		}
	}()
	s.eventually(fmt.Sprint(n, " notes"), func() bool { return len(s.Lines(externalID, "trail")) == n })
	for _, id := range s.Lines(externalID, "trail") {
		a, _, err := s.nomad.Allocations().Info(id, nil)
		must(s.T, err)
		allocs = append(allocs, a)
	}
	return allocs
}

// awaitFree waits until a volume has no claim and no attachment, and no node has anything mounted.
func (s *site) awaitFree(id string) {
	s.Helper()
	s.await("/v1/volume/csi/"+id, `"Claims":[]`)
	if attached := s.Disk(s.volume(id).ExternalID).Attached; len(attached) > 0 {
		s.Errorf("the volume is still attached to %v", attached)
	}
	for name := range s.clients {
		if left := mountsUnder(s.T, filepath.Join(s.dir, name, "csi")); len(left) > 0 {
			s.Errorf("%s is still mounted", left[0].Mountpoint)
		}
	}
}

func wantError(t *testing.T, err error, fragment string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), fragment) {
		t.Fatalf("got %v, want an error with %q", err, fragment)
	}
}
