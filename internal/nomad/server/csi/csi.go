// Package csi serves CSI volumes and plugins, and decides which allocation may mount a volume.
//
// An allocation's node asks for a claim before it mounts a volume, and releases it once the tasks have ended
// and the volume is unmounted (claim.go). No claim is granted while another excludes it, so a single-writer volume
// never has two writers. The leader has the plugin's controller attach and detach the volume in between (attach.go).
//
// A node that is down releases nothing, and may still be writing. Its claim ends when the controller has
// detached the volume from it or, if the plugin cannot do that, on an operator's order (abandoned.go).
// After a snapshot restore the nodes report the claims that it lacks (restore.go).
//
// No agent dials a node. Each controller's node holds a tunnel open to the leader, which calls the plugin through it (controller.go).
package csi

import (
	"slices"

	"github.com/hashicorp/go-hclog"

	"muster/internal/api/route"
	"muster/internal/cluster"
	"muster/internal/lib/wait"
	"muster/internal/nomad/server/state"
)

// A Service is one agent's routes and leader tasks for CSI.
type Service struct {
	server      *cluster.Server // nil on a client agent
	logger      hclog.Logger
	controllers controllers
	changing    wait.Locks[state.CSIRef] // one request at a time changes a volume
	naming      wait.Locks[providerName] // one at a time creates a volume of a name, or two would get the same data; taken after changing
}

// New returns a Service that no controller has called yet.
func New(server *cluster.Server, logger hclog.Logger) *Service {
	return &Service{server: server, logger: logger, controllers: controllers{server: server, byPlugin: map[string][]*controller{}}}
}

// Routes returns the routes of volumes, snapshots and plugins, and those that nodes call.
func (svc *Service) Routes() []route.Route {
	return slices.Concat(svc.volumeRoutes(), svc.providerRoutes(), pluginRoutes(), svc.nodeRoutes())
}
