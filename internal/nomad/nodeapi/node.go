package nodeapi

import (
	"time"

	"muster/internal/lib/tlsconf"
)

// The paths on which a node registers and heartbeats.
const (
	RegistrationPath = "/v1/muster/node/registration"
	HeartbeatPath    = "/v1/muster/node/heartbeat"
)

// HoldingParameter is the query parameter by which a registering node says that it
// has allocations. Only its own cluster may then register it.
const HoldingParameter = "holding"

// A HeartbeatReply is the reply to a registration or a heartbeat.
type HeartbeatReply struct {
	TTL     time.Duration
	Servers []string      // the addresses of the servers' cluster ports
	Pins    []tlsconf.Pin `json:",omitempty"` // the keys that the servers show on those ports
	Peers   []string      `json:",omitempty"` // their IDs in Raft
	// Ineligible says that the node is given no new allocations. It serves only the node's metrics.
	Ineligible bool `json:",omitempty"`
	// Crowded says that the servers have at least CrowdedNodes nodes, which are then to ping them less often.
	Crowded bool `json:",omitempty"`
}

// CrowdedNodes is the number of nodes that ping a server a thousand times a second at the usual rate.
const CrowdedNodes = 1000

// A node states its agent's version, and the highest feature level that it knows, in these attributes.
const (
	VersionAttribute = "muster.version"
	LevelAttribute   = "muster.feature_level"
)

// GitAttribute is "true" or "false", and says whether a node can fetch artifacts from git.
const GitAttribute = "muster.git"

// FaultAttribute says why a node cannot start tasks, while that lasts. Its drivers are then unhealthy too.
const FaultAttribute = "unique.muster.fault"

// An Introduction is what an introduction token says, under the names that Nomad documents.
type Introduction struct {
	Name string `json:"nomad_node_name,omitempty"` // empty for any
	Pool string `json:"nomad_node_pool"`
	// Pins recognise the servers, so that the node shows the token to no other.
	Pins []tlsconf.Pin `json:"muster_server_pins,omitempty"`
}
