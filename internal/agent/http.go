package agent

import (
	"context"
	"io/fs"
	"net/http"

	"muster/internal/api/route"
	"muster/internal/api/wire"
	"muster/internal/config"
	"muster/internal/lib/listener"
	"muster/internal/nomad/client"
	"muster/internal/nomad/nodeapi"
	"muster/internal/ops/why"
	"muster/internal/ui"
)

// A port is how one API is served.
type port struct {
	api      wire.API
	router   *route.Router
	settings listener.Config
	console  bool
}

func (a *Agent) consulPort(c *config.Config) *port {
	if c.NomadOnly {
		return nil
	}
	settings := listener.Config{
		Addrs: c.HTTPAddrs, TLSAddrs: c.HTTPSAddrs, TLS: a.tls.forHTTPS, Logger: a.logger.Named("http"),
		MaxConnsPerClient: c.Limits.HTTPMaxConnsPerClient, MaxConnsFromHost: c.Limits.HTTPMaxConnsFromHost,
		MaxHeaderBytes: c.HTTP.MaxHeaderBytes, Headers: headersOf(c.HTTP.ResponseHeaders),
		BlockedPaths: c.HTTP.BlockEndpoints, WritesFrom: c.HTTP.AllowWriteHTTPFrom, Refused: a.router.AuditRejected,
	}
	for _, path := range c.HTTPSockets {
		owner := c.UnixSockets
		settings.Sockets = append(settings.Sockets, listener.Socket{Path: path, User: owner.User, Group: owner.Group, Mode: fs.FileMode(owner.Mode)})
	}
	return &port{wire.Consul, a.router, settings, c.UI.Enabled}
}

func (a *Agent) nomadPort(c *config.Config) *port {
	s := c.Scheduler
	if s == nil {
		return nil
	}
	settings := listener.Config{
		Addrs: s.HTTPAddrs, TLS: a.tls.forHTTPS, Logger: a.logger.Named("http"), MaxConnsPerClient: s.HTTPMaxConnsPerClient,
		Headers: headersOf(s.ResponseHeaders), WritesFrom: s.WritesFrom, WritesOnGET: client.WritesOnGET, Refused: a.nomad.router.AuditRejected,
	}
	if s.HTTPS {
		settings.Addrs = s.PlainAddrs
		settings.TLSAddrs = s.HTTPAddrs
	}
	return &port{wire.Nomad, a.nomad.router, settings, s.Console}
}

func headersOf(pairs map[string]string) http.Header {
	headers := http.Header{}
	for name, value := range pairs {
		headers.Set(name, value)
	}
	return headers
}

// serveHTTP opens the port of each API that the agent has. A client also answers the requests that servers relay to its node.
func (a *Agent) serveHTTP(c *config.Config) error {
	consulPort := a.consulPort(c)
	nomadPort := a.nomadPort(c)
	if consulPort != nil {
		if err := a.serve(consulPort, nomadPort, c.ACL.Enabled); err != nil {
			return err
		}
	}
	if nomadPort == nil {
		return nil
	}
	if err := a.serve(nomadPort, consulPort, c.ACL.Enabled); err != nil {
		return err
	}
	if c.Scheduler.Client.Enabled {
		a.serveTaskAPI(nomadPort)
		a.background(func(ctx context.Context) {
			nodeapi.ServeRelayed(ctx, a.nomad.link, a.nomad.router, a.nomad.client.SendDisk, a.logger.Named("client"))
		})
	}
	return nil
}

// serve opens one port. The console there shows the other, if that exists and has its own console on.
func (a *Agent) serve(own, other *port, acls bool) error {
	var across ui.Port
	if other != nil {
		s := other.settings
		across = ui.Port{API: other.api, Handler: s.Restrict(other.router), Plain: s.Addrs, Secure: s.TLSAddrs}
	}
	handler := why.Confine(own.router, func(r *http.Request) bool { return other != nil && across.Admits(r, acls) })
	if own.console {
		console := &ui.Console{API: own.api, Next: handler, Headers: own.settings.Headers}
		if other != nil && other.console {
			console.Bridge = ui.NewBridge(across, acls)
		}
		handler = console
	}
	listeners, err := listener.Open(own.settings)
	if err == nil {
		a.essential(func(ctx context.Context) error { return listeners.Serve(ctx, handler) })
	}
	return err
}
