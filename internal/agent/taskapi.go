package agent

import (
	"context"
	"net/http"

	"muster/internal/acl"
	"muster/internal/nomad/client/taskapi"
	"muster/internal/ops/why"
)

// serveTaskAPI lets the client's tasks reach the Nomad API. Every route must be in its table by now.
func (a *Agent) serveTaskAPI(nomadPort *port) {
	settings := taskapi.Config{
		API: why.Confine(nomadPort.router, func(*http.Request) bool { return false }), Port: nomadPort.settings,
		Authenticate: func(ctx context.Context, secret acl.Secret) error {
			return a.auth.identity.AuthenticateNomad(ctx, a.nomad.link, secret)
		},
	}
	a.background(func(ctx context.Context) { a.nomad.taskAPI.Run(ctx, settings) })
}
