package csi_test

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/nomad/api"

	"muster/internal/api/route/routetest"
	"muster/internal/nomad/csiplugin/csitest"
	"muster/internal/nomad/nodeapi"
	"muster/internal/nomad/server/servertest"
	"muster/internal/nomad/server/state"
	"muster/internal/store"
)

const (
	root   = routetest.Root
	single = api.CSIVolumeAccessModeSingleNodeWriter
	multi  = api.CSIVolumeAccessModeMultiNodeMultiWriter
)

// withPlugin gives a node a plugin that has no controller, as those for file servers often do.
func withPlugin(maxVolumes int64) func(*api.Node) {
	return func(n *api.Node) {
		n.Attributes[nodeapi.LevelAttribute] = store.MaxLevel.String()
		n.CSINodePlugins = map[string]*api.CSIInfo{csitest.PluginID: {PluginID: csitest.PluginID, Healthy: true, NodeInfo: &api.CSINodeInfo{ID: n.Name, MaxVolumes: maxVolumes}}}
	}
}

func using(source string, mode api.CSIVolumeAccessMode, more string) string {
	return fmt.Sprintf("volume \"data\" {\ntype = \"csi\"\nsource = %q\naccess_mode = %q\nattachment_mode = \"file-system\"\n%s\n}", source, mode, more) + servertest.Task(10, 10, "1")
}

func register(c *servertest.Cluster, v *api.CSIVolume) {
	_, err := c.API.CSIVolumes().Register(v, nil)
	c.Must(err)
}

func refOf(a *state.Alloc) nodeapi.CSIClaimRef {
	return nodeapi.CSIClaimRef{AllocID: a.ID, Name: "data"}
}

func claim(t *testing.T, c *servertest.Cluster, a *state.Alloc) (nodeapi.CSIGrant, error) {
	return nodeapi.ClaimCSIVolume(t.Context(), c.Nodes[a.NodeName].Link, refOf(a))
}

func detail(c *servertest.Cluster, id string) (v nodeapi.CSIVolumeDetail) {
	c.Do(root, "GET", "/v1/volume/csi/"+id, nil).Want(http.StatusOK).Into(&v)
	return v
}

func lose(c *servertest.Cluster, nodeID string) {
	c.Do(root, "PUT", "/v1/node/"+nodeID+"/purge", nil).Want(http.StatusOK)
	c.Settle()
}

func TestAWriterOnALostNodeKeepsItsVolumeUntilAnOperatorSaysOtherwise(t *testing.T) {
	t.Parallel()
	c := servertest.New(t)
	c.AddNode("a", withPlugin(0))
	c.AddNode("b", withPlugin(0))
	register(c, csitest.Volume("db[0]", single))
	c.Run("db", "", using("db", single, "per_alloc = true"))
	first := c.Active("db")[0]
	_, err := claim(t, c, first)
	c.Must(err)

	lose(c, first.NodeID)
	second := c.Active("db")[0]
	advice := "Once the machine is off, run `volume detach 'db[0]' " + first.NodeID + "`"
	_, err = claim(t, c, second)
	wantError(t, err, advice)
	c.Do(root, "GET", "/v1/volume/csi/db[0]", nil).Want(http.StatusOK, advice)
	c.Do(root, "PUT", "/v1/system/gc", nil).Want(http.StatusOK)
	c.Do(root, "DELETE", "/v1/volume/csi/db[0]", nil).Want(http.StatusConflict, advice)
	c.Do(root, "DELETE", "/v1/volume/csi/db[0]/detach?node=", nil).Want(http.StatusNotFound)

	c.Must(c.API.CSIVolumes().Detach("db[0]", first.NodeID, nil))
	_, err = claim(t, c, second)
	c.Must(err)
}

func TestANodeReachesOnlyItsOwnClaims(t *testing.T) {
	t.Parallel()
	c := servertest.New(t)
	c.AddNode("a", withPlugin(0))
	v := csitest.Volume("db", single)
	v.Secrets = api.CSISecrets{"password": "hunter2"}
	v.MountOptions = &api.CSIMountOptions{FSType: "xfs", MountFlags: []string{"noatime"}}
	register(c, v)
	c.Run("db", "", using("db", single, `mount_options { mount_flags = ["sync"] }`))
	a := c.Active("db")[0]
	other := c.AddNode("b", withPlugin(0)).Link
	for range 2 { // before and after the claim exists
		_, err := nodeapi.ClaimCSIVolume(t.Context(), other, refOf(a))
		wantError(t, err, "not meant to run on this node")
		grant, err := claim(t, c, a)
		if c.Must(err); fmt.Sprint(grant.Secrets, grant.MountOptions) != "map[password:hunter2] {xfs [sync]}" {
			t.Errorf("the grant is %+v", grant)
		}
	}
	c.Must(nodeapi.ReleaseCSIVolume(t.Context(), other, nodeapi.CSIRelease{CSIClaimRef: refOf(a)}))
	if len(detail(c, "db").Claims) != 1 {
		t.Error("another node has released the claim")
	}
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	_, err := nodeapi.OfferCSIController(ctx, c.Nodes["a"].Link, csitest.PluginID, a.ID)
	wantError(t, err, "no such allocation of that controller")
}

func TestPermissions(t *testing.T) {
	t.Parallel()
	c := servertest.New(t)
	c.AddNode("a", withPlugin(0))
	c.Do(root, "PUT", "/v1/namespace/prod", `{"Name": "prod"}`).Want(http.StatusOK)
	theirs := csitest.Volume("theirs", single)
	theirs.Namespace, theirs.ExternalID = "prod", "vol-1"
	register(c, theirs)
	c.Do(root, "DELETE", "/v1/namespace/prod", nil).Want(http.StatusBadRequest, "still has CSI volumes")
	plugin := func(namespace string) api.JobRegisterRequest {
		task := "task \"p\" {\ndriver = \"raw_exec\"\nconfig { command = \"true\" }\ncsi_plugin {\nid = \"shared\"\ntype = \"node\"\n}\n}"
		return api.JobRegisterRequest{Job: servertest.Job(t, "p", fmt.Sprintf("namespace = %q", namespace), task)}
	}
	c.Do(root, "PUT", "/v1/jobs", plugin("prod")).Want(http.StatusOK)
	user := api.JobRegisterRequest{Job: servertest.Job(t, "db", "", using("db", single, ""))}
	volume := func(externalID string) api.CSIVolumeRegisterRequest {
		v := csitest.Volume("db", single)
		v.ExternalID = externalID
		return api.CSIVolumeRegisterRequest{Volumes: []*api.CSIVolume{v}}
	}
	const write, pluginRead = `namespace "default" { policy = "write" }`, "\nplugin { policy = \"read\" }"
	for _, tt := range []struct {
		rules, method, path string
		body                any
		status              int
		fragment            string
	}{
		{`namespace "default" { capabilities = ["submit-job"] }` + pluginRead, "PUT", "jobs", user, 403, "csi-mount-volume"},
		{write, "PUT", "jobs", user, 403, "plugin"},
		{write, "PUT", "job/db/plan", user, 403, "plugin"},
		{write + pluginRead, "PUT", "jobs", user, 200, ""},
		{write + pluginRead, "PUT", "jobs", plugin("default"), 403, "csi-register-plugin"},
		{`namespace "default" { capabilities = ["submit-job", "csi-register-plugin"] }`, "PUT", "jobs", plugin("default"), 403, "csi-register-plugin"},
		{`namespace "*" { capabilities = ["submit-job", "csi-register-plugin"] }`, "PUT", "jobs", plugin("default"), 200, ""},
		{write, "PUT", "volume/csi/db", volume("vol-2"), 403, "plugin"},
		{write + pluginRead, "PUT", "volume/csi/db", volume("vol-1"), 403, "registered in that namespace"},
		{write + pluginRead, "PUT", "volume/csi/db", volume("vol-2"), 200, ""},
		{`namespace "default" { capabilities = ["list-jobs"] }`, "GET", "volumes?type=csi&namespace=*", nil, 200, `[{"ID":"db"`},
		{`namespace "default" { capabilities = ["list-jobs"] }`, "GET", "volume/csi/db", nil, 403, "csi-read-volume"},
		{`namespace "default" { capabilities = ["csi-read-volume"] }`, "GET", "volume/csi/db", nil, 200, `"Allocations":[]`},
		{write, "GET", "volume/csi/db", nil, 200, `"Allocations":[{`},
		{write, "GET", "volume/csi/theirs?namespace=prod", nil, 403, ""},
		{`namespace "default" { capabilities = ["csi-mount-volume"] }` + pluginRead, "DELETE", "volume/csi/db/detach?force=true&node=x", nil, 403, "csi-write-volume"},
		{`plugin { policy = "list" }`, "GET", "plugins?type=csi", nil, 200, `"ID":"shared"`},
		{`plugin { policy = "list" }`, "GET", "plugin/csi/shared", nil, 403, "plugin"},
		{`plugin { policy = "list" }`, "PUT", "search", `{"Context": "plugins", "Prefix": "d"}`, 200, `["disks"]`},
	} {
		c.Settle()
		if strings.HasPrefix(tt.fragment, `"Allocations"`) { // Settle does not wait for a blocked evaluation to be tried again
			c.Await("the volume's user", func() bool { return len(c.Active("db")) > 0 })
		}
		reply := c.Do(c.Token(tt.rules), tt.method, "/v1/"+tt.path, tt.body).Want(tt.status, tt.fragment)
		if strings.Contains(reply.Body, "vol-1") {
			t.Errorf("%s shows the other namespace's volume: %s", tt.path, reply.Body)
		}
	}
}

func TestBadVolumesAreRefused(t *testing.T) {
	t.Parallel()
	c := servertest.New(t)
	c.AddNode("a", withPlugin(0))
	register(c, csitest.Volume("old", multi))
	c.Run("j", "", using("old", multi, ""))
	_, err := claim(t, c, c.Active("j")[0])
	c.Must(err)
	for fragment, change := range map[string]func(*api.CSIVolume){
		"at least one capability": func(v *api.CSIVolume) { v.RequestedCapabilities = nil },
		"needs an access_mode":    func(v *api.CSIVolume) { v.RequestedCapabilities[0].AccessMode = "all" },
		"no CSI plugin named":     func(v *api.CSIVolume) { v.PluginID = "other" },
		"nonexistent namespace":   func(v *api.CSIVolume) { v.Namespace = "other" },
		"above capacity_max":      func(v *api.CSIVolume) { v.RequestedCapacityMin, v.RequestedCapacityMax = 2, 1 },
		"only one of":             func(v *api.CSIVolume) { v.SnapshotID, v.CloneID = "a", "b" },
		"printable":               func(v *api.CSIVolume) { v.ExternalID = "a\x00b" },
		"bytes each":              func(v *api.CSIVolume) { v.Secrets = api.CSISecrets{"k": strings.Repeat("x", 70_000)} },
		"needs segments": func(v *api.CSIVolume) {
			v.RequestedTopologies = &api.CSITopologyRequest{Required: []*api.CSITopology{{}}}
		},
		"external_id cannot be changed": func(v *api.CSIVolume) { v.ID, v.ExternalID = "old", "other" },
		"that capability must stay":     func(v *api.CSIVolume) { v.ID = "old" },
	} {
		v := csitest.Volume("new", single)
		change(v)
		_, err := c.API.CSIVolumes().Register(v, nil)
		wantError(t, err, fragment)
	}
	_, _, err = c.API.CSIVolumes().Create(csitest.Volume("new", single), nil)
	wantError(t, err, "has no healthy controller")
	register(c, csitest.Volume("new", single))
	if why := c.Run("wide", "", using("new", multi, "")).FailedTGAllocs["web"].ConstraintFiltered; why["CSI volume new has no capability for multi-node-multi-writer as a file-system"] == 0 {
		t.Errorf("a job that asks for more than the volume can do is filtered for %v", why)
	}
	c.Must(c.API.CSIVolumes().Deregister("new", false, nil))
	c.Do(root, "GET", "/v1/volume/csi/new", nil).Want(http.StatusNotFound)
}

func wantError(t *testing.T, err error, fragment string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), fragment) {
		t.Errorf("got %v, want an error with %q", err, fragment)
	}
}
