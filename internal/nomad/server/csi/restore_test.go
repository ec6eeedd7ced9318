package csi_test

import (
	"bytes"
	"net/http"
	"testing"

	"github.com/hashicorp/nomad/api"

	"muster/internal/nomad/csiplugin/csitest"
	"muster/internal/nomad/nodeapi"
	"muster/internal/nomad/server/servertest"
	"muster/internal/store"
)

func restore(t *testing.T, c *servertest.Cluster) {
	var saved bytes.Buffer
	c.Must(c.State().Encode(&saved))
	restored, err := store.Decode(&saved)
	c.Must(err)
	c.Must(c.Cluster.Restore(t.Context(), restored))
}

func TestAMountThatIsReportedAfterARestoreKeepsOthersOutAndGetsNoSecret(t *testing.T) {
	t.Parallel()
	c := servertest.New(t)
	c.AddNode("a", withPlugin(0))
	register(c, csitest.Volume("db", single))
	c.Run("db", "", using("db", single, ""))
	a := c.Active("db")[0]
	_, err := claim(t, c, a)
	c.Must(err)
	b := c.AddNode("b", withPlugin(0)).Link
	silent := c.AddNode("silent", withPlugin(0))
	later := nodeapi.CSIMount{
		CSIClaimRef: nodeapi.CSIClaimRef{AllocID: "later", Name: "data"}, PluginID: csitest.PluginID, ExternalID: "db",
		Usage: nodeapi.CSIUsage{AccessMode: single, AttachmentMode: api.CSIVolumeAttachmentModeFilesystem},
	}
	report := func() { c.Must(nodeapi.ReportCSIMounts(t.Context(), b, []nodeapi.CSIMount{later})) }
	release := func() error {
		return nodeapi.ReleaseCSIVolume(t.Context(), b, nodeapi.CSIRelease{CSIClaimRef: later.CSIClaimRef})
	}

	restore(t, c)
	c.Must(nodeapi.ReportCSIMounts(t.Context(), c.Nodes["a"].Link, []nodeapi.CSIMount{}))
	wantError(t, release(), "has yet to report its mounts")
	report()
	_, err = claim(t, c, a)
	wantError(t, err, "allocation later has it: the allocation is stopping on node b")
	_, err = nodeapi.ClaimCSIVolume(t.Context(), b, later.CSIClaimRef)
	wantError(t, err, "not meant to run on this node")

	c.Must(release())
	report() // which counts only once
	_, err = claim(t, c, a)
	wantError(t, err, "node silent has yet to report")
	lose(c, silent.ID)
	_, err = claim(t, c, a)
	c.Must(err)
}

func TestAVolumeIsNotDeletedUntilItsNodesHaveReportedAfterARestore(t *testing.T) {
	t.Parallel()
	c := servertest.New(t)
	c.AddNode("a", withPlugin(0))
	register(c, csitest.Volume("db", single))
	restore(t, c)
	c.Do(root, "DELETE", "/v1/volume/csi/db/delete", nil).Want(http.StatusConflict, "node a has yet to report")
}
