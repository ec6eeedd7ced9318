package proxy

import (
	"context"
	"net/http"
	"net/netip"
	"time"

	"github.com/hashicorp/consul/api"

	"muster/internal/api/client"
)

const heartbeatInterval = 10 * time.Second

// keepRegistered keeps a static proxy registered while it listens, and deregisters it when ctx ends.
func (p *Proxy) keepRegistered(ctx, abort context.Context) {
	static := p.config.Static
	service := static.Proxy.DestinationServiceName
	id := service + "-proxy"
	if p.config.RegisterID != "" {
		id += "-" + p.config.RegisterID
	}
	registration := api.AgentServiceRegistration{
		Kind: api.ServiceKindConnectProxy, ID: id, Port: static.Port, Proxy: &api.AgentServiceConnectProxyConfig{DestinationServiceName: service},
		Check: &api.AgentServiceCheck{CheckID: id + "-ttl", Name: "proxy heartbeat", TTL: (3 * heartbeatInterval).String(), Status: api.HealthPassing},
	}
	if address, _ := netip.ParseAddr(static.Address); !address.IsUnspecified() {
		registration.Address = static.Address
	}
	put := func(ctx context.Context, path string, body any) error {
		_, err := p.agent.callWithTimeout(ctx, request{method: http.MethodPut, path: "/v1/agent/" + path, body: body}, nil)
		return err
	}
	register := func() (err error) {
		// Consul's name first; a token that may write only the service may still register its sidecar.
		for _, suffix := range []string{"-proxy", sidecarSuffix} {
			registration.Name = service + suffix
			// Calling it off could let it land after the deregistration.
			if err = put(abort, "service/register", registration); client.Status(err) != http.StatusForbidden {
				break
			}
		}
		return err
	}
	registered := false
	var pause time.Duration
	for ; ctx.Err() == nil; sleep(ctx, pause) {
		if !p.listening.Load() {
			pause = firstRetry
		} else if registered && put(ctx, "check/pass/"+registration.Check.CheckID, nil) == nil || ctx.Err() != nil {
			pause = heartbeatInterval
		} else if err := register(); err != nil {
			pause = lastRetry
			p.log.warn("cannot register the proxy, and will keep trying", "error", err)
		} else {
			pause, registered = lastRetry, true // a check that was there keeps its status until a heartbeat
			p.log.Info("registered the proxy", "id", id, "name", registration.Name)
		}
	}
	if !registered {
		return
	}
	if err := put(abort, "service/deregister/"+id, nil); err != nil {
		p.log.Warn("cannot deregister the proxy", "id", id, "error", err)
	}
}
