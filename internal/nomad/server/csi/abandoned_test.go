package csi_test

import (
	"fmt"
	"net/http"
	"testing"

	"github.com/hashicorp/nomad/api"

	"muster/internal/nomad/csiplugin/csitest"
	"muster/internal/nomad/server/servertest"
	"muster/internal/nomad/server/state"
	"muster/internal/store"
)

var missHeartbeat = store.NewCommand("test-miss-heartbeat", func(tx *store.Tx, id string) (struct{}, error) {
	n := *state.Nodes.Get(tx.Snapshot, id)
	n.Status = state.SilentStatus(tx.Snapshot, id)
	state.SaveNode(tx, n, "", "")
	return struct{}{}, nil
})

func silence(t *testing.T, c *servertest.Cluster, nodeID string) {
	_, err := missHeartbeat.Run(t.Context(), c.Cluster, nodeID)
	c.Must(err)
	c.Settle()
}

func TestAnUnknownAllocationKeepsItsVolumeUntilItIsGivenUp(t *testing.T) {
	t.Parallel()
	c := servertest.New(t)
	c.AddNode("a", withPlugin(0))
	register(c, csitest.Volume("db", single))
	c.Run("db", "", "disconnect { lost_after = \"1h\" }\n"+using("db", single, ""))
	first := c.Active("db")[0]
	_, err := claim(t, c, first)
	c.Must(err)
	c.AddNode("b", withPlugin(0))

	silence(t, c, first.NodeID)
	advice := fmt.Sprintf("`alloc stop %.8s`", first.ID)
	c.Do(root, "GET", "/v1/job/db/evaluations", nil).Want(http.StatusOK, advice)
	c.Do(root, "DELETE", "/v1/volume/csi/db/detach?force=true&node="+first.NodeID, nil).Want(http.StatusConflict, advice)
	if all := c.Allocs("db"); len(all) != 1 {
		t.Fatalf("the job has %d allocations", len(all))
	}

	c.Do(root, "PUT", "/v1/allocation/"+first.ID+"/stop", nil).Want(http.StatusOK)
	c.Await("a replacement", func() bool { return len(c.Allocs("db")) == 2 })
	second := c.Active("db")[0]
	_, err = claim(t, c, second)
	wantError(t, err, "is down and may still be writing")
	c.Must(c.API.CSIVolumes().Detach("db", first.NodeID, nil))
	_, err = claim(t, c, second)
	c.Must(err)
}

// The controller here never answers, so the lost writer is never cut off.
func TestAReaderDoesNotKeepALostWritersAttachment(t *testing.T) {
	t.Parallel()
	const mode = api.CSIVolumeAccessModeMultiNodeSingleWriter
	c := servertest.New(t)
	n := c.AddNode("a", withPlugin(0))
	register(c, csitest.Volume("log", mode))
	n.CSIControllerPlugins = map[string]*api.CSIInfo{csitest.PluginID: {PluginID: csitest.PluginID, ControllerInfo: &api.CSIControllerInfo{SupportsAttachDetach: true}}}
	c.Must(n.Register(t))
	c.Run("writer", "", using("log", mode, ""))
	_, err := claim(t, c, c.Active("writer")[0])
	wantError(t, err, "attached to node a")

	silence(t, c, n.ID)
	c.Must(n.Register(t))
	c.Run("reader", "", using("log", mode, "read_only = true"))
	_, err = claim(t, c, c.Active("reader")[0])
	wantError(t, err, "must first be detached from this node")
}

var markDeleting = store.NewCommand("test-mark-deleting", func(tx *store.Tx, id string) (struct{}, error) {
	v := *state.CSIVolumes.Get(tx.Snapshot, store.Key(api.DefaultNamespace, id))
	v.Deleting = true
	state.CSIVolumes.Put(tx, &v)
	return struct{}{}, nil
})

func TestStorageThatIsBeingDeletedCannotBeRegisteredAgain(t *testing.T) {
	t.Parallel()
	c := servertest.New(t)
	c.AddNode("a", withPlugin(0))
	register(c, csitest.Volume("db", single))
	_, err := markDeleting.Run(t.Context(), c.Cluster, "db")
	c.Must(err)
	alias := csitest.Volume("alias", single)
	alias.ExternalID = "db"
	_, err = c.API.CSIVolumes().Register(alias, nil)
	wantError(t, err, "being asked to delete")
}
