package client

import (
	"context"
	"maps"
	"net/http"
	"time"

	"muster/internal/nomad/client/consul"
)

// consulPoll is the time between looks at what kind of Consul agent the node has.
const consulPoll = 15 * time.Second

// Consul is how the node's jobs use its Consul agent.
type Consul struct {
	Agent *consul.Agent
	// The Token of the settings is for the services that have no identity and, with use_client_consul_token, for such templates.
	ConsulSettings
	// Own is set if Agent is this agent's other half, where a workload's tokens end with it by themselves.
	Own *OwnConsul
}

// OwnConsul is what the Consul half tells and does for the client without a token.
type OwnConsul struct {
	consul.Facts
	Remove func(ctx context.Context, serviceID string) error
}

// findConsul describes the Consul agent in the node's attributes, and reports whether to look again.
// They stay while it is away, or the node's jobs would move at each of its restarts.
func (r *Runner) findConsul(ctx context.Context) bool {
	c := r.config.Consul
	if c.Own != nil {
		r.self.addAttributes(c.Own.Attributes())
		return false
	}
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	switch facts, err := c.Agent.Describe(ctx, c.Token); {
	case consul.Status(err) == http.StatusForbidden: // workloads may still log in
		r.logger.Warn("consul.token may not read the Consul agent, so the node's attributes lack its version", "reason", err)
		r.self.addAttributes(consul.Facts{Version: "unknown"}.Attributes())
		return false
	case err != nil || facts.Version == "":
		r.logger.Debug("found no Consul agent", "error", err)
	default:
		r.self.addAttributes(facts.Attributes())
	}
	return true
}

func (r *Runner) followConsul(ctx context.Context) {
	for pause := firstPause; sleep(ctx, pause) && r.findConsul(ctx); pause = min(2*pause, consulPoll) {
	}
}

func (s *self) addAttributes(more map[string]string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	n := *s.node.Load()
	known := n.Attributes
	n.Attributes = maps.Clone(known)
	if maps.Copy(n.Attributes, more); !maps.Equal(n.Attributes, known) {
		s.publish(n)
	}
}
