package csi_test

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/nomad/api"

	"muster/internal/nomad/csiplugin/csitest"
	"muster/internal/nomad/nodeapi"
	"muster/internal/nomad/server/servertest"
)

func TestEventsFollowAVolumeAndShowNoSecret(t *testing.T) {
	t.Parallel()
	c := servertest.New(t)
	n := c.AddNode("a", withPlugin(0))
	c.Do(root, "PUT", "/v1/namespace/prod", "{}").Want(http.StatusOK)
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	reader := c.NomadClient(c.Token("namespace \"default\" { capabilities = [\"csi-read-volume\"] }\nnamespace \"prod\" { capabilities = [\"list-jobs\"] }"))
	frames, err := reader.EventStream().Stream(ctx, map[api.Topic][]string{"CSIVolume": {csitest.PluginID}}, 0, &api.QueryOptions{Namespace: "*"})
	c.Must(err)

	theirs := csitest.Volume("theirs", single)
	theirs.Namespace = "prod"
	register(c, theirs)
	v := csitest.Volume("db", single)
	v.Secrets = api.CSISecrets{"password": "hunter2"}
	v.MountOptions = &api.CSIMountOptions{MountFlags: []string{"pass=hunter2"}}
	register(c, v)
	c.Run("db", "", using("db", single, ""))
	a := c.Active("db")[0]
	_, err = claim(t, c, a)
	c.Must(err)
	c.Do(root, "DELETE", "/v1/job/db", nil).Want(http.StatusOK)
	c.Settle()
	c.Must(nodeapi.ReleaseCSIVolume(ctx, n.Link, nodeapi.CSIRelease{CSIClaimRef: refOf(a)}))
	c.Must(c.API.CSIVolumes().Deregister("db", false, nil))

	var seen []string
	for frame := range frames {
		c.Must(frame.Err)
		for _, e := range frame.Events {
			text, err := json.Marshal(e.Payload["Volume"])
			c.Must(err)
			var shown api.CSIVolume
			c.Must(json.Unmarshal(text, &shown))
			seen = append(seen, fmt.Sprintf("%s %s %d", e.Type, shown.ID, len(shown.WriteAllocs)))
			if strings.Contains(string(text), "hunter2") {
				t.Errorf("a secret is in %s", text)
			}
		}
		if len(seen) >= 4 {
			break
		}
	}
	if got := strings.Join(seen, ", "); got != "CSIVolumeRegistered db 0, CSIVolumeClaim db 1, CSIVolumeClaim db 0, CSIVolumeDeregistered db 0" {
		t.Errorf("the events, each with its writers, are %s", got)
	}
}
