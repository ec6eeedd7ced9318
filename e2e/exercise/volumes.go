package exercise

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"

	nomad "github.com/hashicorp/nomad/api"

	"muster/internal/agent/agenttest"
	"muster/internal/nomad/csiplugin/csitest"
)

const inStoragePool = `node_pool = "storage"`

// A storageGuest is a Nomad client in the pool "storage".
type storageGuest struct {
	*agenttest.Process
	dir, nodeID string
}

// startStorageGuest returns nil without feature level 2.
func (r *Round) startStorageGuest(name string) *storageGuest {
	if !r.hasLevel2() {
		return nil
	}
	// The servers store paths in this directory, so unlike the test's own it says nothing of the test.
	dir, err := os.MkdirTemp("", "storage")
	check(r.t, err)
	r.t.Cleanup(func() { check(r.t, os.RemoveAll(dir)) })
	g := &storageGuest{dir: dir}
	g.Process = agenttest.NewNomadProcess(r.t, schedulerClient, agenttest.NomadACL, agenttest.ServedBy(r.leader.API),
		fmt.Sprintf("name = %q, leave_on_interrupt = true", r.fill(name)),
		fmt.Sprintf(`client { %s, host_volumes_dir = %q, drain_on_shutdown { deadline = "1s" } }`, inStoragePool, filepath.Join(dir, "volumes")))
	g.Start()
	r.nomad.await("/v1/nodes", name)
	var nodes []nomad.NodeListStub
	r.nomad.send("GET /v1/node/pool/storage/nodes", "").Into(&nodes)
	g.nodeID = nodes[0].ID
	return g
}

func (r *Round) purgeGuest(g *storageGuest) {
	g.Kill()
	r.nomad.send("PUT /v1/node/"+g.nodeID+"/purge", "")
}

// runPlugin runs a CSI plugin that is named for the round, as the job "plugin".
func (r *Round) runPlugin(g *storageGuest) csitest.Provider {
	provider := csitest.New(r.t)
	link := filepath.Join(g.dir, "provider")
	check(r.t, os.Symlink(provider.Dir, link))
	own := strings.NewReplacer(provider.Dir, link, `"`+csitest.PluginID+`"`, `"ROUND"`, `type = "system"`, "type = \"system\"\n"+inStoragePool)
	r.register("PUT /v1/jobs", own.Replace(provider.PluginJob("")))
	r.nomad.await("/v1/plugin/csi/ROUND", `"ControllersHealthy":1`)
	return provider
}

// withCSINode calls restore while a node runs a CSI plugin, and waits for that node to report its mounts.
func (r *Round) withCSINode(restore func()) {
	g := r.startStorageGuest("reporting-ROUND")
	if g == nil {
		restore()
		return
	}
	r.runPlugin(g)
	restore()
	agenttest.Eventually(r.t, "the node to report its mounts", func() bool {
		return len(r.find(StateOf(r.leader.API).Tables["csi-unreported-nodes"], "ID", g.nodeID)) == 0
	})
	r.purge("plugin")
	r.purgeGuest(g)
}

// volumes leaves a host volume and a CSI volume, each with a claim, on a node that has been purged. It needs feature level 2.
func (r *Round) volumes() {
	g := r.startStorageGuest("storage-ROUND")
	if g == nil {
		return
	}
	g.Signal(os.Interrupt)
	g.Wait()
	g.Start()
	r.nomad.await("/v1/node/"+g.nodeID, "its agent is back after drain_on_shutdown")

	r.hostVolumes(g.dir, g.nodeID)
	r.csiVolumes(r.runPlugin(g), g.nodeID)
	r.purgeGuest(g)
	r.nomad.await("/v1/volume/csi/ROUND", "no healthy controller")
	r.note(Reading{Nomad: true}, "/v1/volumes/claims", "/v1/volumes?type=host", "/v1/volumes?type=csi", "/v1/volume/csi/ROUND")
}

// hostVolumes leaves a volume with a claim on it, and a job whose disk has migrated.
func (r *Round) hostVolumes(dir, node string) {
	const create = "PUT /v1/volume/host/create"
	send := r.nomad.send
	var reply nomad.HostVolumeCreateResponse
	send(create, `{"Volume": {"Name": "ROUND", "NodePool": "storage", "Constraints": [{"LTarget": "${node.unique.name}", "RTarget": "storage-ROUND"}]}}`).Into(&reply)
	send(create, fmt.Sprintf(`{"Volume": {"ID": %q, "Parameters": {"mode": "0755"}}}`, reply.Volume.ID))
	registered := filepath.Join(dir, "registered")
	check(r.t, os.Mkdir(registered, 0o700))
	send("PUT /v1/volume/host/register", fmt.Sprintf(`{"Volume": {"Name": "gone", "NodeID": %q, "HostPath": %q}}`, node, registered)).Into(&reply)
	send("DELETE /v1/volume/host/"+reply.Volume.ID, "")

	job := r.fill("stored-ROUND")
	source := strings.Replace(sleeper(job, inStoragePool), "restart {", `ephemeral_disk { migrate = true }
    volume "data" {
      source = "ROUND"
      sticky = true
    }
    restart {`, 1)
	r.register("PUT /v1/jobs", source)
	r.awaitRunning(job, 0)
	var claims []nomad.TaskGroupHostVolumeClaim
	send("GET /v1/volumes/claims?job_id="+job, "").Into(&claims)
	send("DELETE /v1/volumes/claim/"+claims[0].ID, "")
	r.register("PUT /v1/jobs", strings.Replace(source, `"600"`, `"601"`, 1))
	r.awaitRunning(job, 1)
	send("DELETE /v1/job/"+job, "")
	r.awaitEnded("/v1/job/" + job + "/allocations")
}

// csiVolumes leaves a volume whose claim cannot end, since its plugin has stopped. Nothing is mounted, which would need root.
func (r *Round) csiVolumes(provider csitest.Provider, node string) {
	send := r.nomad.send
	provider.Fail("NodeStageVolume", "no device")

	body := func(id, externalID string) string {
		v := csitest.Volume(id, nomad.CSIVolumeAccessModeSingleNodeWriter)
		v.PluginID = r.name
		v.ExternalID = externalID
		v.Secrets = nomad.CSISecrets{"user": r.name}
		return r.json(nomad.CSIVolumeCreateRequest{Volumes: []*nomad.CSIVolume{v}})
	}
	var made nomad.CSIVolumeCreateResponse
	send("PUT /v1/volume/csi/gone/create", body("gone", "")).Into(&made)
	send("DELETE /v1/volume/csi/gone", "")
	send("PUT /v1/volume/csi/gone", body("gone", made.Volumes[0].ExternalID))
	var taken nomad.CSISnapshotCreateResponse
	send("PUT /v1/volumes/snapshot", `{"Snapshots": [{"SourceVolumeID": "gone", "Name": "gone"}]}`).Into(&taken)
	send("DELETE /v1/volumes/snapshot?plugin_id=ROUND&snapshot_id="+taken.Snapshots[0].ID, "")
	send("DELETE /v1/volume/csi/gone/delete", "")

	send("PUT /v1/volume/csi/ROUND/create", body(r.name, ""))
	provider.Fail("ControllerUnpublishVolume", "busy")
	for _, forced := range []bool{true, false} {
		r.register("PUT /v1/jobs", strings.Replace(sleeper("mounting", inStoragePool), "restart {", `volume "data" {
      type            = "csi"
      source          = "ROUND"
      access_mode     = "single-node-writer"
      attachment_mode = "file-system"
    }
    restart {`, 1))
		r.nomad.await("/v1/volume/csi/ROUND", `"State":"attached"`)
		send("DELETE /v1/job/mounting", "")
		r.nomad.await("/v1/volume/csi/ROUND", "busy")
		if forced {
			send("DELETE /v1/volume/csi/ROUND/detach?force=true&node="+node, "")
		}
	}
	r.purge("mounting")
	r.purge("plugin")
}
