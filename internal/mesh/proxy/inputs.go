package proxy

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"reflect"
	"slices"
	"strings"

	"github.com/hashicorp/consul/api"

	"muster/internal/api/client"
	"muster/internal/lib/proxyconf"
	"muster/internal/lib/wait"
)

// inputs are the agent's latest answers. Each is nil until the first arrives.
type inputs struct {
	registration *api.AgentService
	trust        *trustBundle
	global       *proxyconf.Config
	mesh         *meshVersions
	// These two belong to the registration's destination.
	leaf    *leaf
	service *api.ServiceConfigEntry
}

type meshVersions struct{ incoming, outgoing versions }

func (in *inputs) complete() bool {
	return in.registration != nil && in.trust != nil && in.global != nil && in.mesh != nil && in.leaf != nil && in.service != nil
}

// update hands a change of the inputs to the goroutine in Run, which owns them.
func (p *Proxy) update(ctx context.Context, change func(*inputs)) error {
	guarded := func(in *inputs) {
		if ctx.Err() == nil { // a watch that was replaced must change nothing more
			change(in)
		}
	}
	select {
	case p.changes <- guarded:
	case <-ctx.Done():
	}
	return nil
}

// followMesh watches what is the same for every service.
func (p *Proxy) followMesh(ctx context.Context) {
	var last rootList
	start(ctx, p, watch[rootList]{what: "the mesh's roots", path: "/v1/agent/connect/ca/roots", handle: func(list rootList, _ http.Header) error {
		t, err := newTrustBundle(list)
		if err != nil || reflect.DeepEqual(list, last) {
			return err
		}
		last = list
		return p.update(ctx, func(in *inputs) { in.trust = t })
	}})
	start(ctx, p, entryWatch(api.ProxyDefaults, api.ProxyConfigGlobal, func(entry struct{ Config json.RawMessage }) error {
		config, _, err := proxyconf.Parse(entry.Config)
		if err != nil {
			return err
		}
		return p.update(ctx, func(in *inputs) { in.global = &config })
	}))
	start(ctx, p, entryWatch(api.MeshConfig, api.MeshConfigMesh, func(entry struct{ TLS api.MeshTLSConfig }) error {
		incoming, badIncoming := parseVersions(entry.TLS.Incoming)
		outgoing, badOutgoing := parseVersions(entry.TLS.Outgoing)
		if err := errors.Join(badIncoming, badOutgoing); err != nil {
			return err
		}
		return p.update(ctx, func(in *inputs) { in.mesh = &meshVersions{incoming, outgoing} })
	}))
}

// followService watches the intentions, the certificate and the defaults of the service that the proxy stands for.
func (p *Proxy) followService(ctx context.Context, service string) {
	p.followIntentions(ctx, service)
	var last string
	start(ctx, p, watch[api.LeafCert]{
		what: fmt.Sprintf("the certificate of %q", service), path: "/v1/agent/connect/ca/leaf/" + service,
		handle: func(issued api.LeafCert, _ http.Header) error {
			l, err := newLeaf(issued, service)
			if err != nil || issued.CertPEM == last {
				return err
			}
			last = issued.CertPEM
			p.log.Info("got a certificate", "service", service, "serial", issued.SerialNumber, "expires", l.cert.Leaf.NotAfter)
			return p.update(ctx, func(in *inputs) { in.leaf = l })
		},
	})
	start(ctx, p, entryWatch(api.ServiceDefaults, service, func(entry api.ServiceConfigEntry) error {
		return p.update(ctx, func(in *inputs) { in.service = &entry })
	}))
}

func start[T any](ctx context.Context, p *Proxy, w watch[T]) {
	p.workers.Go(func() { w.follow(ctx, p) })
}

// entryWatch watches a config entry. One that is absent, or of a kind that the agent does not know, sets nothing.
func entryWatch[T any](kind, name string, handle func(T) error) watch[T] {
	return watch[T]{
		what: fmt.Sprintf("the %s entry %q", kind, name), path: "/v1/config/" + kind + "/" + name, query: url.Values{"stale": {""}, "cached": {""}},
		absent: func(err error) bool {
			status := client.Status(err)
			return status == http.StatusNotFound || status == http.StatusNotImplemented || strings.Contains(err.Error(), "invalid config entry kind")
		},
		handle: func(entry T, _ http.Header) error { return handle(entry) },
	}
}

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
			if registration.Kind != api.ServiceKindConnectProxy || registration.Proxy == nil {
				return fmt.Errorf("%q is not a proxy; to run its sidecar, use -sidecar-for", id)
			}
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
