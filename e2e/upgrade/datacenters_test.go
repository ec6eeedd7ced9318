//go:build release

package upgrade_test

import (
	"fmt"
	"net/http"
	"slices"
	"testing"

	"github.com/google/uuid"

	"muster/e2e/exercise"
	"muster/internal/agent/agenttest"
	"muster/internal/store"
)

func TestTwoDatacenters(t *testing.T) {
	t.Parallel()
	release := agenttest.Release(t)
	t.Run("old primary", func(t *testing.T) { testReplication(t, release, thisBuild) })
	t.Run("new primary", func(t *testing.T) { testReplication(t, thisBuild, release) })
}

func testReplication(t *testing.T, primary, secondary string) {
	// The primary begins as the release, since a cluster that never knew an old agent refuses one.
	release := agenttest.Release(t)
	c := startCluster(t, 1, release, release)
	dc1 := c.servers[0]
	dc2 := exercise.NewAgent(t, exercise.Config{Datacenter: "dc2", Node: "abroad", Servers: 1})
	dc2.Config.Consul = dc2.Ports.WAN("dc2", dc1.Ports) + "\n" + agenttest.DenyAbroad
	dc2.Run(secondary)
	dc2.AwaitAPIs()
	dc2.AwaitCopy()
	if primary != release {
		c.restart(dc1, primary)
		c.client.Run(primary)
		c.client.AwaitAPIs()
		dc2.AwaitCopy()
	}
	for _, s := range []*exercise.Agent{dc1, dc2} {
		want := releaseLevel
		if s.Binary == thisBuild {
			want = store.MaxLevel
		}
		what := fmt.Sprintf("%s to be at feature level %d", s.Config.Datacenter, want)
		agenttest.Eventually(t, what, func() bool { return levelOf(s) == want })
	}

	secret := uuid.NewString()
	home := exercise.NewRound(t, "shared", secret, dc1, c.client)
	home.OldSecondary = secondary == release
	home.All()
	home.Expire()
	abroad := exercise.NewRound(t, "shared", secret, dc2, dc2)
	abroad.Secondary()
	for _, path := range []string{"/v1/acl/policies", "/v1/acl/roles", "/v1/connect/intentions", "/v1/config/service-defaults"} {
		agenttest.Eventually(t, "the same rows at "+path, func() bool { return sameNames(dc1, dc2, path) })
	}

	// Each datacenter passes requests on to the other.
	dc1.Do(secret, "GET", "/v1/kv/shared/text?raw&dc=dc2", nil).Want(http.StatusOK, "grüße")
	dc2.Do(root, "PUT", "/v1/acl/policy", `{"Name": "from-abroad"}`).Want(http.StatusOK)
	dc1.Do(root, "GET", "/v1/acl/policy/name/from-abroad", nil).Want(http.StatusOK)

	var token struct{ AccessorID string }
	dc2.Do(secret, "GET", "/v1/acl/token/self", nil).Into(&token)
	dc1.Do(root, "DELETE", "/v1/acl/token/"+token.AccessorID, nil).Want(http.StatusOK)
	agenttest.Eventually(t, "the revocation to reach the secondary", func() bool {
		return dc2.Do(secret, "GET", "/v1/kv/shared/text", nil).Status == http.StatusForbidden
	})
	dc2.AwaitCopy()
}

// sameNames reports whether two datacenters list the same things at path. Their indexes differ.
func sameNames(dc1, dc2 *exercise.Agent, path string) bool {
	type row struct{ ID, Name, Hash, SourceName, DestinationName, Action, Protocol string }
	var ours, theirs []row
	dc1.Do(root, "GET", path, nil).Into(&ours)
	dc2.Do(root, "GET", path, nil).Into(&theirs)
	return len(ours) > 0 && slices.Equal(ours, theirs)
}
