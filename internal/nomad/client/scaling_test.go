//go:build linux

package client_test

import (
	"testing"

	"github.com/hashicorp/nomad/api"
)

func TestATaskRunsOnWhileItsScalingPolicyChanges(t *testing.T) {
	t.Parallel()
	s := start(t)
	scaled := func(most string) string {
		return sh("main", tellPID, "scaling \"cpu\" {\nenabled = true\nmax = "+most+"\npolicy {}\n}")
	}
	s.submit("j", service, scaled("500"))
	first := s.reaches("j", "running")
	pid := s.pids(first, "main/local/pid", 1)[0]
	s.submit("j", service, scaled("600"))
	updated := s.await("j", "updated", func(a *api.Allocation) bool { return *a.Job.Version == 1 })
	wantEqual(t, "the allocation", updated.ID, first.ID)
	wantEqual(t, "the task runs", alive(pid), true)

	listed, _, err := s.nomad.Scaling().ListPolicies(nil)
	must(t, err)
	wantEqual(t, "policies", len(listed), 1)
	policy, _, err := s.nomad.Scaling().GetPolicy(listed[0].ID, nil)
	must(t, err)
	wantEqual(t, "its max", *policy.Max, 600)
}
