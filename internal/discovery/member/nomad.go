package member

import (
	"muster/internal/cluster"
	"muster/internal/route"
)

// NomadRoutes returns the scheduler API's routes about servers.
func NomadRoutes(server *cluster.Server, pool *cluster.Pool) []route.Route {
	return api{server, pool}.statusRoutes()
}
