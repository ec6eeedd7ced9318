package proxy

import (
	"cmp"
	"context"
	"net/http"
	"net/netip"
	"time"

	"github.com/hashicorp/consul/api"

	"muster/internal/api/client"
	"muster/internal/lib/wait"
)

const heartbeatInterval = 10 * time.Second

// keepRegistered keeps a static proxy registered while it listens, and deregisters it when ctx ends.
func (p *Proxy) keepRegistered(ctx, abort context.Context) {
	static := p.config.Static
	service := static.Proxy.DestinationServiceName
	id := cmp.Or(static.ID, service+"-proxy")
	// Consul's name comes first; a token that may write only the service may still register its sidecar.
	names := []string{service + "-proxy", service + sidecarSuffix}
	if p.config.RegisterID != "" {
		id += "-" + p.config.RegisterID
	}
	registration := api.AgentServiceRegistration{
		Kind: static.Kind, ID: id, Port: static.Port, TaggedAddresses: static.TaggedAddresses, Proxy: &api.AgentServiceConnectProxyConfig{DestinationServiceName: service},
		Check: &api.AgentServiceCheck{CheckID: id + "-ttl", Name: "proxy heartbeat", TTL: (3 * heartbeatInterval).String(), Status: api.HealthPassing},
	}
	if static.Kind != api.ServiceKindConnectProxy {
		names = []string{static.Service}
		registration.Proxy = static.Proxy
	}
	if p.config.DeregisterAfter > 0 {
		registration.Check.DeregisterCriticalServiceAfter = p.config.DeregisterAfter.String()
	}
	if address, _ := netip.ParseAddr(static.Address); !address.IsUnspecified() {
		registration.Address = static.Address
	}
	put := func(ctx context.Context, path string, body any) error {
		_, err := p.agent.callWithTimeout(ctx, request{method: http.MethodPut, path: "/v1/agent/" + path, body: body}, nil)
		return err
	}
	register := func() (err error) {
		for _, name := range names {
			registration.Name = name
			// This call outlasts ctx. If it were cancelled, the agent might apply it after the deregistration.
			err = put(abort, "service/register", registration)
			if client.Status(err) != http.StatusForbidden {
				break
			}
		}
		return err
	}
	registered := false
	// renew sends a heartbeat or, failing that, registers. It returns the pause until the next renewal.
	renew := func() time.Duration {
		if !p.listening.Load() {
			return firstRetry
		}
		if registered {
			if err := put(ctx, "check/pass/"+registration.Check.CheckID, nil); err == nil {
				return heartbeatInterval
			}
		}
		if ctx.Err() != nil {
			return 0
		}
		if err := register(); err != nil {
			p.log.warn("cannot register the proxy, and will keep trying", "error", err)
			return lastRetry
		}
		registered = true
		p.log.Info("registered the proxy", "id", id, "name", registration.Name)
		return lastRetry // soon, since a check that already existed keeps its old status until a heartbeat
	}
	for ctx.Err() == nil {
		pause := renew()
		wait.Sleep(ctx, pause)
	}
	if !registered {
		return
	}
	if err := put(abort, "service/deregister/"+id, nil); err != nil {
		p.log.Warn("cannot deregister the proxy", "id", id, "error", err)
	}
}
