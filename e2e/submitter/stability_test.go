//go:build linux

package submitter_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	nomad "github.com/hashicorp/nomad/api"

	"muster/internal/agent/agenttest"
	"muster/internal/api/route/routetest"
)

func (s *site) mark(secret, id string, version uint64, stable bool) routetest.Response {
	s.Helper()
	return s.nomad.Do(secret, "PUT", "/v1/job/"+id+"/stable", nomad.JobStabilityRequest{JobID: id, JobVersion: version, Stable: stable})
}

// steer waits for the deployment of a version, and sends it an order.
func (s *site) steer(secret, order, id string, version uint64, body string) routetest.Response {
	s.Helper()
	var deployment *nomad.Deployment
	agenttest.Eventually(s.T, "the deployment", func() bool {
		deployment, _, _ = s.nomad.Nomad(root).Jobs().LatestDeployment(id, nil)
		return deployment != nil && deployment.JobVersion == version
	})
	return s.nomad.Do(secret, "PUT", "/v1/deployment/"+order+"/"+deployment.ID, body)
}

// slowRelease returns a job whose allocations do not become healthy by themselves in a test's time.
func slowRelease(id, healthCheck, name string) string {
	update := fmt.Sprintf("update {\nauto_revert = true\nhealth_check = %q\nmin_healthy_time = \"4m\"\n}", healthCheck)
	return job(id, update, "", fmt.Sprintf("env { release = %q }", name))
}

func TestMarkingStabilityCannotChooseAVersionWithMoreRights(t *testing.T) {
	t.Parallel()
	s := start(t, agenttest.Deny, agenttest.NomadClient)
	deployer, team := s.nomad.NomadToken("deploy", deploys), s.nomad.NomadToken("team", deploys+readsShop)
	for version, submitter := range []string{root, team, root} {
		s.run(submitter, slowRelease("web", "manual", fmt.Sprint(version)))
	}
	s.mark(deployer, "web", 0, true).Want(http.StatusForbidden, "bring back version 0", "to allow")
	s.mark(team, "web", 2, true).Want(http.StatusForbidden)
	s.mark(deployer, "web", 1, true).Want(http.StatusForbidden)
	s.mark(s.nomad.NomadToken("wider", deploys+readsShop+readsCard), "web", 1, true).Want(http.StatusOK)
	s.mark(deployer, "web", 1, false).Want(http.StatusOK) // nothing takes its place
	s.mark(team, "web", 1, true).Want(http.StatusOK)
	s.mark(root, "web", 0, true).Want(http.StatusOK)
	s.mark(root, "web", 2, true).Want(http.StatusOK)
	s.mark(team, "web", 1, false).Want(http.StatusForbidden, "bring back version 0")
	s.mark(deployer, "web", 2, false).Want(http.StatusForbidden, "bring back version 1")
	s.mark(team, "web", 2, false).Want(http.StatusOK)

	s.run(root, strings.Replace(slowRelease("plain", "manual", ""), "consul {}", "", 1))
	s.mark(deployer, "plain", 0, true).Want(http.StatusOK) // it has no use for Consul rights

	// The revert itself is an ordinary one, and keeps the rights of the version that comes back.
	s.run(deployer, slowRelease("web", "manual", "bad"))
	s.steer(deployer, "fail", "web", 3, "{}").Want(http.StatusOK, `"RevertedJobVersion":1`)
	s.reads(s.taskToken("web", 4), port)
}

func TestOverridingHealthIsLikeMarkingStable(t *testing.T) {
	t.Parallel()
	s := start(t, agenttest.Deny, agenttest.NomadClient)
	deployer := s.nomad.NomadToken("deploy", deploys)
	setHealth := func(secret, id, health string) routetest.Response {
		return s.steer(secret, "allocation-health", id, 0, fmt.Sprintf(`{"%sAllocationIDs": [%q]}`, health, s.allocs(id, 0, 1)[0]))
	}
	s.run(root, slowRelease("checked", "task_states", ""))
	setHealth(deployer, "checked", "Healthy").Want(http.StatusForbidden, "bring back version 0")
	setHealth(deployer, "checked", "Unhealthy").Want(http.StatusOK)
	s.run(root, slowRelease("manual", "manual", ""))
	setHealth(deployer, "manual", "Healthy").Want(http.StatusOK)
	s.run(deployer, slowRelease("own", "task_states", ""))
	setHealth(deployer, "own", "Healthy").Want(http.StatusOK)
}
