package proxy

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"slices"

	"github.com/hashicorp/consul/api"

	"muster/internal/api/client"
	"muster/internal/lib/wait"
)

// followRegistration watches the proxy's own registration. If that is removed, the proxy
// goes on with the last one, since a service is deregistered before it is stopped.
func (p *Proxy) followRegistration(ctx context.Context) {
	retries := wait.NewBackoff(firstRetry, lastRetry)
	for ctx.Err() == nil {
		id, err := p.findRegistration(ctx)
		if err == nil {
			p.registrationWatch(ctx, id, retries.Reset).follow(ctx, p)
		} else if ctx.Err() == nil {
			p.log.warn("cannot find the proxy's registration, and will keep trying", "error", err)
		}
		retries.Sleep(ctx)
	}
}

// registrationWatch returns the watch of the proxy with that ID, which ends when the agent
// no longer has the ID. It calls found after each answer that is a proxy's registration.
func (p *Proxy) registrationWatch(ctx context.Context, id string, found func()) watch[api.AgentService] {
	return watch[api.AgentService]{
		what: "the proxy's registration", path: "/v1/agent/service/" + id,
		handle: func(registration api.AgentService, _ http.Header) error {
			switch wanted := p.config.Gateway; {
			case registration.Kind == "":
				return fmt.Errorf("%q is not a proxy; to run its sidecar, use -sidecar-for", id)
			case wanted != "" && registration.Kind != wanted:
				return fmt.Errorf("%q is registered as %s, and not as %s", id, registration.Kind, wanted)
			}
			registration.Proxy = cmp.Or(registration.Proxy, new(api.AgentServiceConnectProxyConfig))
			found()
			return p.update(ctx, func(in *inputs) { in.registration = &registration })
		},
		failed: func(err error) bool { return client.Status(err) == http.StatusNotFound },
	}
}

// findRegistration returns the proxy's ID.
func (p *Proxy) findRegistration(ctx context.Context) (string, error) {
	parentID := p.config.SidecarFor
	if parentID == "" {
		return p.config.ProxyID, nil
	}
	var services map[string]api.AgentService
	header, err := p.agent.callWithTimeout(ctx, request{path: "/v1/agent/services"}, &services)
	if err != nil {
		return "", err
	}
	parent, visible := services[parentID]
	var found []string
	for id, s := range services {
		// Anybody's proxy can name any ID, but only this service's owners can name the service.
		if s.Proxy != nil && s.Proxy.DestinationServiceID == parentID && (!visible || s.Proxy.DestinationServiceName == parent.Service) {
			found = append(found, id)
		}
	}
	slices.Sort(found)
	switch defaultID := parentID + sidecarSuffix; {
	case slices.Contains(found, defaultID):
		return defaultID, nil
	case len(found) == 1:
		return found[0], nil
	case len(found) > 1:
		return "", fmt.Errorf("the proxies %q all stand for %q: pick one with -proxy-id", found, parentID)
	}
	if visible {
		err = fmt.Errorf("the service with the ID %q has no sidecar: register it with connect { sidecar_service {} }", parentID)
		parentID += sidecarSuffix
	} else {
		err = fmt.Errorf("the agent has no service with the ID %q; -sidecar-for takes an ID, not a name", parentID)
	}
	if p.agent.hiddenNote(header) != "" { // asking for it by ID brings the refusal's explanation
		_, refusal := p.agent.callWithTimeout(ctx, request{path: "/v1/agent/service/" + parentID}, nil)
		if client.Status(refusal) == http.StatusForbidden {
			return "", fmt.Errorf("the proxy's token may not read %q, and needs write on the service's name: %w", parentID, refusal)
		}
	}
	return "", err
}
