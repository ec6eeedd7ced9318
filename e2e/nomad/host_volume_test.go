//go:build linux

package nomad_test

import (
	"context"
	"fmt"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/hashicorp/nomad/api"

	"muster/internal/agent/agenttest"
	"muster/internal/nomad/server/servertest"
)

// listingPlugin notes each operation beside itself. It fails while a file named broken is there.
const listingPlugin = `#!/bin/sh
[ "$1" = fingerprint ] && exec echo '{"version": "1.2.3"}'
echo "$1 $DHV_VOLUME_NAME $DHV_NAMESPACE $DHV_CAPACITY_MIN_BYTES $DHV_PARAMETERS $HOME" >>"$DHV_PLUGIN_DIR/log"
[ -e "$DHV_PLUGIN_DIR/broken" ] && echo '{"error": "no such volume group"}' && exit 1
[ "$1" = delete ] && exec rmdir "$DHV_CREATED_PATH"
[ "$DHV_VOLUME_NAME" = chatty ] && exec head -c 100000 /dev/zero
[ "$DHV_VOLUME_NAME" = nosy ] && exec echo "{\"path\": \"$DHV_PLUGIN_DIR\"}"
mkdir -p "$DHV_VOLUMES_DIR/$DHV_VOLUME_ID"
echo "{\"path\": \"$DHV_VOLUMES_DIR/$DHV_VOLUME_ID\", \"bytes\": $DHV_CAPACITY_MIN_BYTES}"
`

// A storage is a server with ACLs, and a client that has a plugin.
type storage struct {
	*agenttest.Agent
	t            *testing.T
	client       *agenttest.Agent
	dir, plugins string // the client's
}

func startStorage(t *testing.T) *storage {
	s := &storage{Agent: agenttest.StartNomad(t, agenttest.NomadACL), t: t, dir: t.TempDir(), plugins: t.TempDir()}
	s.BootstrapNomad()
	s.must(os.WriteFile(filepath.Join(s.plugins, "listing"), []byte(listingPlugin), 0o700))
	s.startClient()
	s.await("/v1/nodes", `"Status":"ready"`)
	return s
}

func (s *storage) startClient() {
	s.client = agenttest.RunNomad(s.t, agenttest.NomadACL, agenttest.NomadClient, agenttest.ServedBy(s.API),
		fmt.Sprintf("client { state_dir = %q, alloc_dir = %q, host_volumes_dir = %q, host_volume_plugin_dir = %q }",
			s.dir+"/state", s.dir+"/alloc", s.dir+"/volumes", s.plugins))
}

func (s *storage) must(err error) {
	s.t.Helper()
	if err != nil {
		s.t.Fatal(err)
	}
}

func (s *storage) await(path, fragment string) {
	s.t.Helper()
	agenttest.Eventually(s.t, fragment+" in "+path, func() bool { return strings.Contains(s.Do(root, "GET", path, nil).Body, fragment) })
}

func (s *storage) create(v api.HostVolume) *api.HostVolume {
	s.t.Helper()
	reply, _, err := s.client.Nomad(root).HostVolumes().Create(&api.HostVolumeCreateRequest{Volume: &v}, nil)
	s.must(err)
	return reply.Volume
}

func volumeBody(v api.HostVolume) api.HostVolumeCreateRequest {
	return api.HostVolumeCreateRequest{Volume: &v}
}

func isThere(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

const createVolume, registerVolume = "/v1/volume/host/create", "/v1/volume/host/register"

func TestHostVolumePlugins(t *testing.T) {
	s := startStorage(t)
	made := s.create(api.HostVolume{Name: "plain", Parameters: map[string]string{"mode": "0751"}})
	if info, err := os.Stat(made.HostPath); err != nil || info.Mode() != fs.ModeDir|0o751 || made.State != api.HostVolumeStateReady {
		t.Fatalf("mkdir made %+v: %v, %v", made, info, err)
	}
	v := s.create(api.HostVolume{Name: "db", PluginID: "listing", RequestedCapacityMinBytes: 10, Parameters: map[string]string{"a": "b"}})
	for want, bad := range map[string]api.HostVolume{
		"has a host volume of that name": {Name: "db"},
		"missing host volume plugin":     {Name: "x", PluginID: "absent"},
		"${meta.rack} = a":               {Name: "x", Constraints: []*api.Constraint{api.NewConstraint("${meta.rack}", "=", "a")}},
		"nonexistent namespace":          {Name: "x", Namespace: "absent"},
		"cannot be less than":            {ID: v.ID, RequestedCapacityMaxBytes: 5},
	} {
		s.Do(root, "PUT", createVolume, volumeBody(bad)).Want(http.StatusBadRequest, want)
	}
	for want, bad := range map[string]api.HostVolume{
		"no parameter": {Name: "x", Parameters: map[string]string{"owner": "me"}}, "printed more than": {Name: "chatty", PluginID: "listing"},
		"own files": {Name: "nosy", PluginID: "listing"},
	} {
		s.Do(root, "PUT", createVolume, volumeBody(bad)).Want(http.StatusUnprocessableEntity, want)
	}
	if all, _, err := s.Nomad(root).HostVolumes().List(nil, nil); len(all) != 2 {
		t.Fatalf("failed volumes are listed: %v, %v", all, err)
	}
	if grown := s.create(api.HostVolume{ID: v.ID, RequestedCapacityMinBytes: 20}); grown.CapacityBytes != 20 {
		t.Errorf("after an update: %+v", grown)
	}

	// A new agent restores what the plugin can, and does not replace a lost directory by an empty one.
	s.client.Close()
	broken := filepath.Join(s.plugins, "broken")
	s.must(os.WriteFile(broken, nil, 0o600))
	s.must(os.Remove(made.HostPath))
	s.startClient()
	s.await("/v1/volume/host/"+v.ID, "no such volume group")
	s.await("/v1/volume/host/"+made.ID, `"State":"unavailable"`)
	s.Do(root, "DELETE", "/v1/volume/host/"+v.ID, nil).Want(http.StatusUnprocessableEntity, "no such volume group")
	s.must(os.Remove(broken))
	s.Do(root, "DELETE", "/v1/volume/host/"+v.ID, nil).Want(http.StatusOK)
	log, _ := os.ReadFile(filepath.Join(s.plugins, "log"))
	if !strings.HasPrefix(string(log), "create db default 10 {\"a\":\"b\"} \n") || isThere(v.HostPath) || isThere(made.HostPath) {
		t.Errorf("the directories are there: %v, %v; the plugin ran as\n%s", isThere(v.HostPath), isThere(made.HostPath), log)
	}
}

func TestHostVolumesKeepToTheirRights(t *testing.T) {
	s := startStorage(t)
	s.Do(root, "PUT", "/v1/namespace/bank", "{}").Want(http.StatusOK)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	writer := s.NomadToken("writer", `namespace "default" { policy = "write" }`)
	events, err := s.Nomad(writer).EventStream().Stream(ctx, map[api.Topic][]string{"HostVolume": {"*"}}, 0, &api.QueryOptions{Namespace: "*"})
	s.must(err)
	theirs := s.create(api.HostVolume{Name: "ledger", Namespace: "bank"})
	s.Do(writer, "PUT", createVolume, volumeBody(api.HostVolume{Name: "ours"})).Want(http.StatusOK)
	if first := <-events; first.Err != nil || first.Events[0].FilterKeys[1] != "ours" {
		t.Errorf("the first event is %+v", first)
	}
	s.Do(writer, "PUT", createVolume, volumeBody(api.HostVolume{Name: "x", Namespace: "bank"})).Want(http.StatusForbidden, "host-volume-create")
	s.Do(writer, "PUT", createVolume, volumeBody(api.HostVolume{ID: theirs.ID})).Want(http.StatusNotFound)
	s.Do(writer, "GET", "/v1/volume/host/"+theirs.ID, nil).Want(http.StatusNotFound)
	s.Do(writer, "DELETE", "/v1/volume/host/"+theirs.ID, nil).Want(http.StatusForbidden, "host-volume-delete")
	s.Do(root, "PUT", "/v1/search/fuzzy?namespace=*", `{"Text": "ledg", "Context": "host_volumes"}`).Want(http.StatusOK, theirs.ID)
	if listed := s.Do(writer, "GET", "/v1/volumes?type=host&namespace=*", nil).Body; strings.Contains(listed, "ledger") || !strings.Contains(listed, "ours") {
		t.Errorf("the list is %s", listed)
	}

	admin := s.NomadToken("admin", `namespace "default" { capabilities = ["host-volume-write"] }`)
	own := t.TempDir()
	s.must(os.Symlink(s.dir+"/state", own+"/link"))
	at := func(name, path string) any {
		return volumeBody(api.HostVolume{Name: name, NodeID: theirs.NodeID, HostPath: path})
	}
	s.Do(writer, "PUT", registerVolume, at("x", own)).Want(http.StatusForbidden, "host-volume-register")
	for _, path := range []string{"/", s.dir, s.dir + "/alloc", own + "/link", s.plugins, theirs.HostPath, "/proc/self"} {
		s.Do(admin, "PUT", registerVolume, at("x", path)).Want(http.StatusUnprocessableEntity, "own files")
	}
	var registered api.HostVolumeRegisterResponse
	s.Do(admin, "PUT", registerVolume, at("x", own)).Into(&registered)
	s.Do(admin, "PUT", registerVolume, at("y", own)).Want(http.StatusUnprocessableEntity, "another dynamic host volume")
	s.Do(writer, "PUT", createVolume, volumeBody(api.HostVolume{ID: registered.Volume.ID})).Want(http.StatusBadRequest, "the way that it was made")
	s.Do(admin, "DELETE", "/v1/volume/host/"+registered.Volume.ID, nil).Want(http.StatusOK)

	// Only an order deletes data.
	s.Do(root, "DELETE", "/v1/namespace/bank", nil).Want(http.StatusBadRequest, "still has dynamic host volumes")
	s.client.Close()
	s.Do(root, "PUT", "/v1/node/"+theirs.NodeID+"/purge", nil).Want(http.StatusOK)
	path := "/v1/volume/host/" + theirs.ID + "?namespace=bank"
	s.Do(root, "GET", path, nil).Want(http.StatusOK, "purged")
	s.Do(root, "DELETE", path, nil).Want(http.StatusConflict, "force")
	s.Do(root, "DELETE", path+"&force=true", nil).Want(http.StatusOK)
	s.startClient()
	s.await("/v1/volumes?type=host", `"State":"ready"`)
	if !isThere(theirs.HostPath) || !isThere(own) {
		t.Errorf("the forgotten volume is there: %v; the registered one: %v", isThere(theirs.HostPath), isThere(own))
	}
}

// writerJob notes its version in a ledger at its start, and "stop" a second after it is told to stop.
func writerJob(t *testing.T, ledger, version string) *api.Job {
	script := fmt.Sprintf("trap 'sleep 1; echo stop >>%s; exit' TERM INT; echo %s >>%[1]s; while sleep 0.1; do :; done", ledger, version)
	return servertest.Job(t, "db", "", fmt.Sprintf(`volume "data" {
		type   = "host"
		source = "data"
		sticky = true
	}
	task "main" {
		driver = "raw_exec"
		config {
			command = "/bin/sh"
			args    = ["-c", %q]
		}
	}`, script))
}

func awaitLedger(t *testing.T, ledger, want string) {
	t.Helper()
	agenttest.Eventually(t, want, func() bool {
		text, _ := os.ReadFile(ledger)
		return string(text) == want
	})
}

func TestAJobWaitsForItsSingleWriterVolume(t *testing.T) {
	s := startStorage(t)
	t.Cleanup(func() { s.StopJobs(root) })
	ledger := filepath.Join(t.TempDir(), "ledger")
	run := func(version string) {
		s.Do(root, "PUT", "/v1/jobs", api.JobRegisterRequest{Job: writerJob(t, ledger, version)}).Want(http.StatusOK)
	}
	run("one")
	s.await("/v1/job/db/evaluations", `missing host volume \"data\"`)
	v := s.create(api.HostVolume{Name: "data", RequestedCapabilities: []*api.HostVolumeCapability{{AccessMode: "single-node-single-writer", AttachmentMode: "file-system"}}})
	awaitLedger(t, ledger, "one\n")
	s.Do(root, "DELETE", "/v1/volume/host/"+v.ID+"?force=true", nil).Want(http.StatusConflict, "in use")
	run("two")
	awaitLedger(t, ledger, "one\nstop\ntwo\n")
	s.await("/v1/job/db/allocations", "single-writer host volume to stop")
	claims, _, err := s.Nomad(root).TaskGroupHostVolumeClaims().List(&api.TaskGroupHostVolumeClaimsListRequest{JobID: "db"}, nil)
	if err != nil || len(claims) != 1 || claims[0].VolumeID != v.ID {
		t.Fatalf("the claims are %v, %v", claims, err)
	}
	_, err = s.Nomad(root).TaskGroupHostVolumeClaims().Delete(claims[0].ID, nil)
	s.must(err)
	s.await("/v1/volumes/claims", "[]")
}

func TestARestoreGivesASingleWriterVolumeNoSecondWriter(t *testing.T) {
	s := startStorage(t)
	t.Cleanup(func() { s.StopJobs(root) })
	s.create(api.HostVolume{Name: "data", RequestedCapabilities: []*api.HostVolumeCapability{{AccessMode: "single-node-single-writer", AttachmentMode: "file-system"}}})
	ledger := filepath.Join(t.TempDir(), "ledger")
	run := func(version, want string) {
		s.Do(root, "PUT", "/v1/jobs", api.JobRegisterRequest{Job: writerJob(t, ledger, version)}).Want(http.StatusOK)
		awaitLedger(t, ledger, want)
	}
	run("one", "one\n")
	saved := s.Do(root, "GET", "/v1/operator/snapshot", nil).Want(http.StatusOK).Body
	first, _, err := s.Nomad(root).Jobs().Allocations("db", false, nil)
	s.must(err)
	run("two", "one\nstop\ntwo\n")
	// Once its node has collected it, the first allocation starts again there, before the second is told to stop.
	agenttest.Eventually(t, "the first allocation to be collected", func() bool {
		return s.Do(root, "PUT", "/v1/client/allocation/"+first[0].ID+"/gc", nil).Status == http.StatusOK
	})
	s.Do(root, "PUT", "/v1/operator/snapshot", saved).Want(http.StatusOK)
	awaitLedger(t, ledger, "one\nstop\ntwo\nstop\none\n")
}
