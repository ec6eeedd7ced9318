package route

import (
	"muster/internal/cluster"
	"muster/internal/lib/listener"
)

// privilegedHeader says that the client of the agent which passes a request on was Privileged.
const privilegedHeader = "X-Muster-Privileged"

// Privileged reports whether the client is on its agent's machine, or showed it a verified
// certificate. An agent that says so of its client is believed only if it has authenticated.
func (r *Request) Privileged() bool {
	if r.origin == nil {
		return listener.Privileged(r.Request)
	}
	return r.Header.Get(privilegedHeader) != "" && (cluster.Authenticated(r.Context()) || r.fromIntroducedNode())
}

func (r *Request) fromIntroducedNode() bool {
	config := r.router.config
	return config.NodesIntroduced && config.AdmitNode(config.Server.Store().Snapshot(), r.origin.agent, r.origin.secret) == nil
}
