// Package local holds the services and checks that are registered with this
// agent, runs the checks, and keeps the catalog in step with them.
package local

import (
	"cmp"
	"fmt"
	"reflect"
	"slices"

	"muster/internal/acl"
	"muster/internal/api/wire"
	"muster/internal/consul/catalog"
	"muster/internal/consul/check"
)

// A Definition is a service as a config file or a request gives it.
type Definition struct {
	ID                string
	Name              string
	Tags              []string
	Address           string
	SocketPath        string                     `key:"socket_path"`
	TaggedAddresses   map[string]catalog.Address `key:"tagged_addresses"`
	Meta              map[string]string
	Port              int
	Ports             []catalog.Port
	Weights           catalog.Weights
	EnableTagOverride bool `key:"enable_tag_override"`
	Locality          *catalog.Locality
	Token             acl.Secret
	Check             []check.Definition // Normalize moves it to the front of Checks
	Checks            []check.Definition

	Kind    catalog.ServiceKind
	Proxy   catalog.Proxy
	Connect struct {
		Native         bool
		SidecarService *Definition `key:"sidecar_service"`
	}
	check.Scope
}

// Normalize fills in defaults, the IDs of checks among them, and refuses a service that cannot be registered.
func (d *Definition) Normalize() error {
	if err := d.normalize(); err != nil {
		return err
	}
	if d.Kind == catalog.ProxyKind && d.Port == 0 {
		return wire.BadRequest("Port must be set for a Connect proxy")
	}
	return d.normalizeSidecar()
}

func (d *Definition) normalize() error {
	instance := d.instance()
	if err := cmp.Or(instance.Normalize(), d.Validate()); err != nil {
		return err
	}
	d.ID, d.Tags, d.Meta, d.Weights = instance.ID, instance.Tags, instance.Meta, instance.Weights
	if d.Kind == "" && (len(d.Proxy.Upstreams) > 0 || d.Proxy.Config != nil) {
		return wire.BadRequest("Service %q sets Proxy but is no proxy: move it into Connect.SidecarService", d.ID)
	}
	d.Proxy = *instance.Proxy
	if err := normalizeProxy(&d.Proxy); err != nil {
		return wire.BadRequest("Invalid proxy %q: %v", d.ID, err)
	}
	if d.ID == catalog.ServerService {
		return wire.BadRequest("The service ID %q belongs to the servers' own entry", d.ID)
	}
	// Some clients send "Check": {} for none.
	d.Check, d.Checks = nil, slices.DeleteFunc(slices.Concat(d.Check, d.Checks), func(c check.Definition) bool { return reflect.ValueOf(c).IsZero() })
	if len(d.Checks) > maxServiceChecks {
		return wire.BadRequest("Service %q has %d checks, limit %d", d.ID, len(d.Checks), maxServiceChecks)
	}
	for i := range d.Checks {
		c := &d.Checks[i]
		usual := "service:" + d.ID
		if len(d.Checks) > 1 {
			usual += fmt.Sprint(":", i+1)
		}
		c.ID, c.Name = cmp.Or(c.CheckID, c.ID, usual), cmp.Or(c.Name, fmt.Sprintf("Service '%s' check", d.Name))
		c.ServiceID, c.Token = d.ID, cmp.Or(c.Token, d.Token)
		if err := c.Normalize(); err != nil {
			return err
		}
		if slices.ContainsFunc(d.Checks[:i], func(other check.Definition) bool { return other.ID == c.ID }) {
			return wire.BadRequest("Service %q has two checks with the ID %q", d.ID, c.ID)
		}
	}
	return nil
}

func (d *Definition) instance() *catalog.Service {
	return &catalog.Service{
		ID: d.ID, Service: d.Name, Tags: d.Tags, Address: d.Address, SocketPath: d.SocketPath,
		TaggedAddresses: d.TaggedAddresses, Meta: d.Meta, Port: d.Port, Ports: d.Ports, Weights: d.Weights,
		EnableTagOverride: d.EnableTagOverride, Locality: d.Locality,
		Kind: d.Kind, Proxy: new(d.Proxy), Connect: catalog.Connect{Native: d.Connect.Native},
	}
}
