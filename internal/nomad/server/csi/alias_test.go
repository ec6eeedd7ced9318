package csi_test

import (
	"strings"
	"testing"

	"github.com/hashicorp/nomad/api"

	"muster/internal/nomad/csiplugin/csitest"
	"muster/internal/nomad/server/servertest"
)

func TestVolumesWithOneExternalIDAreWarnedOfAndHaveOneWriter(t *testing.T) {
	t.Parallel()
	c := servertest.New(t)
	c.AddNode("a", withPlugin(0))
	register(c, csitest.Volume("db", single))
	alias := csitest.Volume("alias", single)
	alias.ExternalID = "db"
	reply, _, err := c.API.CSIVolumes().RegisterOpts(&api.CSIVolumeRegisterRequest{Volumes: []*api.CSIVolume{alias}}, nil)
	if c.Must(err); !strings.Contains(reply.Warnings, "another volume has this external_id") {
		t.Errorf("the warnings are %q", reply.Warnings)
	}

	c.Run("first", "", using("db", single, ""))
	_, err = claim(t, c, c.Active("first")[0])
	c.Must(err)
	c.Run("second", "", using("alias", single, ""))
	_, err = claim(t, c, c.Active("second")[0])
	wantError(t, err, `volume "db" has the same external ID`)
}
