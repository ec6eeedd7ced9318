//go:build linux

package client_test

import (
	"fmt"
	"slices"
	"testing"

	"github.com/hashicorp/nomad/api"

	"muster/internal/agent/agenttest"
)

func TestAPromotionAlwaysLeavesAnInstanceUnderTheMainTags(t *testing.T) {
	t.Parallel()
	s, c := startBoth(t)
	live := map[string]func() int{
		"consul": func() int {
			passing, _, err := c.Client(agenttest.Root).Health().Service("consul-web", "live", true, nil)
			must(t, err)
			return len(passing)
		},
		"nomad": func() int {
			all, _, err := s.nomad.Services().Get("nomad-web", nil)
			must(t, err)
			return len(slices.DeleteFunc(all, func(r *api.ServiceRegistration) bool { return !slices.Contains(r.Tags, "live") }))
		},
	}
	checks := map[string]string{"consul": "check {\ntype = \"script\"\ncommand = \"/bin/true\"\ninterval = \"1m\"\ntimeout = \"5s\"\n}"}
	for provider, count := range live {
		for version := range uint64(3) {
			s.submit(provider, service, "update {\ncanary = 1\nmin_healthy_time = \"10ms\"\n}", sh("t", fmt.Sprint(idle, version), fmt.Sprintf(
				"service {\nname = \"%s-web\"\nprovider = %[1]q\ntags = [\"live\"]\ncanary_tags = [\"trial\"]\n%s\n}", provider, checks[provider])))
			canary := s.await(provider, "healthy", func(a *api.Allocation) bool { return *a.Job.Version == version && isHealthy(a) })
			if version == 0 {
				s.eventually("the first instance", func() bool { return count() == 1 })
				continue
			}
			_, _, err := s.nomad.Deployments().PromoteAll(canary.DeploymentID, nil)
			must(t, err)
			s.eventually("the old allocation to end", func() bool {
				for range 20 {
					wantEqual(t, provider+" has an instance under the main tags", count() > 0, true)
				}
				summary, _, err := s.nomad.Jobs().Summary(provider, nil)
				return err == nil && summary.Summary["g"].Complete == int(version)
			})
		}
	}
}
