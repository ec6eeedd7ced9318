package client

import (
	"context"
	"net/http"
	"time"

	"muster/internal/lib/wait"
	"muster/internal/nomad/client/consul"
)

// consulFingerprintEvery is the time between two fingerprints of the node's Consul agent.
const consulFingerprintEvery = 15 * time.Second

// Consul is how the node's jobs use its Consul agent.
type Consul struct {
	Agent *consul.Agent
	// ForTasks, if set, carries the requests of users' programs in place of Agent, so that none passes for the agent's own.
	ForTasks *consul.Agent
	// The Token of the settings is for the services that have no identity and, with use_client_consul_token, for such templates.
	ConsulSettings
	// Own is set if Agent is the Consul API of this same agent. There a workload's tokens end with the workload, without a logout.
	Own *OwnConsul
}

// OwnConsul is what this agent's own Consul API offers the client without a token.
type OwnConsul struct {
	consul.Facts
	Remove func(ctx context.Context, serviceID string) error
}

// fingerprintConsul describes the Consul agent in the node's attributes, and reports whether to look again.
// The attributes stay while that agent is away, or the node's jobs would move at each of its restarts.
func (c *Client) fingerprintConsul(ctx context.Context) bool {
	cfg := c.config.Consul
	if cfg.Own != nil {
		c.node.addAttributes(cfg.Own.Attributes())
		return false
	}
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	facts, err := cfg.Agent.Describe(ctx, cfg.Token)
	switch {
	case consul.Status(err) == http.StatusForbidden: // workloads may still log in
		c.logger.Warn("consul.token may not read the Consul agent, so the node's attributes lack its version", "reason", err)
		c.node.addAttributes(consul.Facts{Version: "unknown"}.Attributes())
		return false
	case err != nil || facts.Version == "":
		c.logger.Debug("found no Consul agent", "error", err)
	default:
		c.node.addAttributes(facts.Attributes())
	}
	return true
}

func (c *Client) watchConsul(ctx context.Context) {
	backoff := wait.NewBackoff(firstPause, consulFingerprintEvery)
	for backoff.Sleep(ctx) {
		mayChange := c.fingerprintConsul(ctx)
		if !mayChange {
			return
		}
	}
}
