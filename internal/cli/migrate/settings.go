package migrate

import (
	"cmp"
	"fmt"
	"net/http"

	"github.com/hashicorp/nomad/api"

	"muster/internal/api/client"
	"muster/internal/nomad/server/settings"
)

// schedulerSettings copies the scheduler's configuration. PauseEvalBroker and RejectJobRegistration, which an operator sets for
// a cut-over, stay as each side has them.
func schedulerSettings(m *migration) *kind[api.SchedulerConfiguration] {
	const path = "/v1/operator/scheduler/configuration"
	running := func(c api.SchedulerConfiguration) api.SchedulerConfiguration {
		c.PauseEvalBroker = false
		c.RejectJobRegistration = false
		c.SchedulerAlgorithm = cmp.Or(c.SchedulerAlgorithm, settings.DefaultRow.SchedulerAlgorithm)
		return c
	}
	return &kind[api.SchedulerConfiguration]{
		name: "settings",
		key:  func(api.SchedulerConfiguration) string { return "scheduler" },
		list: func(s *side) ([]api.SchedulerConfiguration, error) {
			reply, err := get[struct{ SchedulerConfig api.SchedulerConfiguration }](s, path)
			if c := reply.SchedulerConfig; s == m.source && (c.PauseEvalBroker || c.RejectJobRegistration) {
				m.note("the source's PauseEvalBroker and RejectJobRegistration are not copied: they would halt the target")
			}
			return []api.SchedulerConfiguration{reply.SchedulerConfig}, err
		},
		compare: func(want, had api.SchedulerConfiguration) string { return differing(running(want), running(had)) },
		isDefault: func(_, had api.SchedulerConfiguration) bool {
			return differing(running(had), settings.DefaultRow) == ""
		},
		write: func(want api.SchedulerConfiguration, had *api.SchedulerConfiguration) error {
			want.PauseEvalBroker = had.PauseEvalBroker
			want.RejectJobRegistration = had.RejectJobRegistration
			return m.target.put(path, want)
		},
	}
}

type autopilotSettings struct {
	CleanupDeadServers                            bool
	LastContactThreshold, ServerStabilizationTime string
	MaxTrailingLogs, MinQuorum                    uint64
}

// autopilot notes the settings that differ. They are not copied, since they depend on the target's own servers and network.
func (m *migration) autopilot() error {
	if m.writing {
		return nil
	}
	var sides []autopilotSettings
	for _, s := range []*side{m.source, m.target} {
		one, err := get[autopilotSettings](s, "/v1/operator/autopilot/configuration")
		if client.Status(err) == http.StatusForbidden {
			m.note("autopilot's settings are not copied, and were not compared: the %s's token lacks operator:read", s.name)
			return nil
		}
		if err != nil {
			return fmt.Errorf("read autopilot's settings: %w", err)
		}
		sides = append(sides, one)
	}
	if fields := differing(sides[0], sides[1]); fields != "" {
		m.note("autopilot's settings are not copied, and differ in %s: see operator autopilot get-config and set-config", fields)
	}
	return nil
}
