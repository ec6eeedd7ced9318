//go:build clients && linux

package csi_test

import (
	"fmt"
	"net/http"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/nomad/api"

	"muster/internal/nomad/csiplugin/csitest"
)

func TestAVolumeFollowsItsAllocationThroughAForcedDrain(t *testing.T) {
	s := start(t)
	disk := s.create(csitest.Volume("db", single))
	// The old task writes once more while it stops, so its successor must wait for that.
	script := "trap 'sleep 0.5; echo $NOMAD_ALLOC_ID >> /data/trail; exit' TERM INT; echo $NOMAD_ALLOC_ID >> /data/trail; while :; do sleep 0.05; done"
	s.run(csitest.WriterJob("db", "db", single, script, "", ""))
	first := s.trail(disk, 1)[0]

	s.run(csitest.WriterJob("rival", "db", single, note, "", ""))
	s.await("/v1/job/rival/evaluations", "CSI volume db has exhausted its available claims: db.g[0] has it")
	s.stop("rival")
	wantError(t, s.nomad.CSIVolumes().DeleteOpts(&api.CSIVolumeDeleteRequest{ExternalVolumeID: "db"}, nil), "it is in use on node "+first.NodeName)
	wantError(t, s.nomad.CSIVolumes().Deregister("db", true, nil), "in use")
	wantError(t, s.nomad.CSIVolumes().Detach("db", first.NodeID, nil), "in use")

	_, err := s.nomad.Nodes().UpdateDrain(first.NodeID, &api.DrainSpec{Deadline: -1}, false, nil)
	must(t, err)
	trail := s.trail(disk, 3)
	if trail[1].ID != first.ID || trail[2].NodeID == first.NodeID {
		t.Fatalf("the writers were %s, %s and %s on %s", first.ID, trail[1].ID, trail[2].ID, trail[2].NodeName)
	}
	s.stop("db")
	s.awaitFree("db")
	must(t, s.nomad.CSIVolumes().DeleteOpts(&api.CSIVolumeDeleteRequest{ExternalVolumeID: "db"}, nil))
	if s.Disk(disk).Bytes != 0 {
		t.Error("the provider still has the volume")
	}
}

func TestEachAllocationGetsItsOwnVolumeInItsZone(t *testing.T) {
	s := start(t, "-max-volumes", "1")
	s.run(csitest.WriterJob("db", "db", single, note, "count = 3", "per_alloc = true"))
	s.await("/v1/job/db/evaluations", "missing CSI Volume db[0]")
	for index, zone := range map[int]string{1: "a", 2: "b"} {
		v := csitest.Volume(fmt.Sprintf("db[%d]", index), single)
		v.RequestedTopologies = &api.CSITopologyRequest{Required: []*api.CSITopology{{Segments: map[string]string{"zone": zone}}}}
		if a := s.trail(s.create(v), 1)[0]; a.NodeName != zone || a.Name != fmt.Sprintf("db.g[%d]", index) {
			t.Errorf("volume %s in zone %s went to %s on %s", v.ID, zone, a.Name, a.NodeName)
		}
	}
	s.create(csitest.Volume("db[0]", single))
	s.server.Do("", "PUT", "/v1/job/db/evaluate", nil).Want(http.StatusOK)
	s.await("/v1/job/db/evaluations", "has the maximum number of volumes on the client, 1")
}

func TestWritersShareAVolumeAndReadersCannotWrite(t *testing.T) {
	s := start(t)
	disk := s.create(csitest.Volume("files", multi))
	onA := "constraint {\nattribute = \"${node.unique.name}\"\nvalue = \"a\"\n}"
	s.run(csitest.WriterJob("one", "files", multi, note, onA, ""))
	s.run(csitest.WriterJob("many", "files", multi, note, "count = 3", ""))
	s.trail(disk, 4)
	const try = "touch /data/x 2>/dev/null && exit 1; exit 42"
	s.run(csitest.WriterJob("reader", "files", multi, try, onA, "read_only = true"))
	s.run(csitest.WriterJob("flagged", "files", multi, try, onA, `mount_options { mount_flags = ["ro"] }`))
	for _, job := range []string{"reader", "flagged"} {
		s.await("/v1/job/"+job+"/allocations", `"ExitCode":42`)
		s.stop(job)
	}
	s.stop("many")
	s.eventually("one claim", func() bool { return len(s.volume("files").Claims) == 1 })
	last, _, err := s.nomad.Allocations().Info(s.volume("files").Claims[0].AllocID, nil)
	must(t, err)
	must(t, s.nomad.Allocations().Restart(last, "", nil))
	s.trail(disk, 5) // so the others have left it attached and staged
	s.stop("one")
	s.awaitFree("files")
}

func TestSecretsSnapshotsAndExpansion(t *testing.T) {
	s := start(t, "-password", "hunter2")
	volumes := s.nomad.CSIVolumes()
	secrets := api.CSISecrets{"password": "hunter2"}
	v := csitest.Volume("db", single)
	v.Secrets = api.CSISecrets{"password": "hunter3"}
	_, _, err := volumes.Create(v, nil)
	wantError(t, err, `the password "<hidden>" is wrong`)
	v.Secrets = secrets
	v.MountOptions = &api.CSIMountOptions{MountFlags: []string{"pass=hunter2"}}
	v.RequestedCapacityMin = 1 << 20
	disk := s.create(v)
	s.run(csitest.WriterJob("db", "db", single, note, "", ""))
	s.trail(disk, 1)

	// What a reply shows can be sent back, although it lacks the secrets.
	shown := s.volume("db").CSIVolume
	shown.RequestedCapacityMin = 5 << 20
	_, err = volumes.Register(shown, nil)
	must(t, err)
	s.eventually("the file system to grow", func() bool { return s.Disk(disk).NodeBytes == 5<<20 })
	shown.RequestedCapacityMin = 0
	shown.RequestedCapacityMax = 2 << 20
	_, err = volumes.Register(shown, nil)
	wantError(t, err, "cannot shrink")

	made, _, err := volumes.CreateSnapshot(&api.CSISnapshot{SourceVolumeID: "db", Name: "monday"}, nil)
	must(t, err)
	snapshot := made.Snapshots[0]
	restored, cloned := csitest.Volume("restored", single), csitest.Volume("cloned", single)
	restored.SnapshotID, cloned.CloneID = snapshot.ID, disk
	for _, copied := range []*api.CSIVolume{restored, cloned} {
		copied.Secrets = secrets
		s.trail(s.create(copied), 1)
	}
	twin := csitest.Volume("twin", single)
	twin.Name, twin.Secrets = "db", secrets
	_, _, err = volumes.Create(twin, nil)
	wantError(t, err, "choose another name")
	external, _, err := volumes.ListExternal(csitest.PluginID, &api.QueryOptions{PerPage: 2})
	if must(t, err); len(external.Volumes) != 2 || external.NextToken == "" {
		t.Errorf("the first page of three volumes is %+v", external)
	}
	for _, want := range []int{1, 0} {
		listed, _, err := volumes.ListSnapshotsOpts(&api.CSISnapshotListRequest{PluginID: csitest.PluginID, Secrets: secrets})
		if must(t, err); len(listed.Snapshots) != want {
			t.Errorf("there are %d snapshots, want %d", len(listed.Snapshots), want)
		}
		snapshot.Secrets = secrets
		must(t, volumes.DeleteSnapshot(snapshot, nil))
	}
	seen := s.server.Do("", "GET", "/v1/volume/csi/db", nil).Body + s.server.Log.String() + s.clients["a"].Log.String() + s.clients["b"].Log.String()
	if strings.Contains(seen, "hunter") {
		t.Errorf("a secret is in: %s", seen)
	}
}

func TestAStuckClaimSaysWhyAndEndsWhenThePluginIsMended(t *testing.T) {
	s := start(t)
	disk := s.create(csitest.Volume("db", single))
	attach, stage := s.Fail("ControllerPublishVolume", "no slot"), s.Fail("NodeStageVolume", "no device")
	s.run(csitest.WriterJob("db", "db", single, note, "", ""))
	s.await("/v1/volume/csi/db", "could not be attached")
	s.await("/v1/job/db/allocations", "no slot")
	attach()
	s.await("/v1/job/db/allocations", "no device")
	stage()
	first := s.trail(disk, 1)[0]

	unmount, detach := s.Fail("NodeUnpublishVolume", "busy"), s.Fail("ControllerUnpublishVolume", "rate limit")
	_, err := s.nomad.Allocations().Stop(first, nil)
	must(t, err)
	s.await("/v1/volume/csi/db", "busy. Once it is unmounted by hand, run `volume detach db "+first.NodeID)
	s.await("/v1/job/db/allocations", "could not unmount it")
	// The node and the leader each carry on from their records.
	for _, agent := range []string{"a", "b"} {
		s.clients[agent].Kill()
		s.clients[agent].Start()
	}
	unmount()
	s.await("/v1/volume/csi/db", "rate limit. If the provider has detached it, run `volume detach -force db "+first.NodeID)
	s.server.Kill()
	s.server.Start()
	s.server.AwaitLeader()
	s.trail(disk, 1)
	detach()
	s.trail(disk, 2)
}

func TestATaskNeverStartsOnAMountThatHasGone(t *testing.T) {
	s := start(t)
	disk := s.create(csitest.Volume("db", single))
	s.run(csitest.WriterJob("db", "db", single, note, "", ""))
	first := s.trail(disk, 1)[0]
	agent := s.clients[first.NodeName]

	// With the servers away, a restarted agent keeps the task and its volume.
	s.server.Kill()
	agent.Kill()
	agent.Start()
	direct := agent.Nomad("")
	s.eventually("a restart", func() bool { return direct.Allocations().Restart(first, "", nil) == nil })
	s.eventually("a second note", func() bool { return len(s.Lines(disk, "trail")) == 2 })
	s.server.Start()
	s.server.AwaitLeader()

	unmountAll(t, filepath.Join(s.dir, first.NodeName, "csi")) // as a restart of the machine does
	s.eventually("a restart", func() bool { return s.nomad.Allocations().Restart(first, "", nil) == nil })
	s.trail(disk, 3)
	s.stop("db")
	s.awaitFree("db")
}

func TestAPluginThatStaysUnhealthyIsRestarted(t *testing.T) {
	s := start(t)
	mend := s.Fail("Probe", "no credentials")
	s.run(strings.Replace(s.PluginJob(fmt.Sprintf("health_timeout = %q", 300*time.Millisecond)), `type = "system"`, "type = \"system\"\nupdate { max_parallel = 0 }", 1))
	s.await("/v1/job/plugin/allocations", "not healthy within its health_timeout, 300ms: Probe: Internal: no credentials")
	s.awaitPlugins(0)
	_, _, err := s.nomad.CSIVolumes().Create(csitest.Volume("db", single), nil)
	wantError(t, err, "has no healthy controller")
	mend()
	s.awaitPlugins(2)
	s.create(csitest.Volume("db", single))
}
