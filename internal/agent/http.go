package agent

import (
	"context"
	"io/fs"

	"muster/internal/config"
	"muster/internal/listener"
)

func (a *Agent) serveHTTP(c *config.Config) error {
	settings := listener.Config{
		Addrs: c.HTTPAddrs, TLSAddrs: c.HTTPSAddrs, TLS: a.httpsSettings, Logger: a.logger.Named("http"),
		MaxConnsPerClient: c.Limits.HTTPMaxConnsPerClient, MaxHeaderBytes: c.HTTP.MaxHeaderBytes,
		BlockedPaths: c.HTTP.BlockEndpoints, WritesFrom: c.HTTP.AllowWriteHTTPFrom, Refused: a.router.TurnedAway,
	}
	for _, path := range c.HTTPSockets {
		owner := c.UnixSockets
		settings.Sockets = append(settings.Sockets, listener.Socket{Path: path, User: owner.User, Group: owner.Group, Mode: fs.FileMode(owner.Mode)})
	}
	listeners, err := listener.Open(settings)
	if err == nil {
		a.spawn(func(ctx context.Context) error { return listeners.Serve(ctx, a.router) })
	}
	return err
}
