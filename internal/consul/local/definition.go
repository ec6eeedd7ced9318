// Package local holds the services and checks that are registered with this
// agent, runs the checks, and keeps the catalog in step with them.
//
// An "entry" is one such service or check. A write (write.go) changes a clone of the entries,
// which Registry.commit saves (disk.go) and makes current. That starts the new checks (checks.go)
// and wakes the anti-entropy sync (sync.go), which compares the entries with the catalog.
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
	if err := instance.Normalize(); err != nil {
		return err
	}
	if err := d.Validate(); err != nil {
		return err
	}
	d.ID = instance.ID
	d.Tags = instance.Tags
	d.Meta = instance.Meta
	d.Weights = instance.Weights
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
	return d.normalizeChecks()
}

// normalizeChecks moves Check into Checks, and gives each check its ID, name, service and token.
func (d *Definition) normalizeChecks() error {
	isEmpty := func(c check.Definition) bool { return reflect.ValueOf(c).IsZero() } // some clients send "Check": {} for none
	d.Checks = slices.DeleteFunc(slices.Concat(d.Check, d.Checks), isEmpty)
	d.Check = nil
	if len(d.Checks) > maxServiceChecks {
		return wire.BadRequest("Service %q has %d checks, limit %d", d.ID, len(d.Checks), maxServiceChecks)
	}
	for i := range d.Checks {
		c := &d.Checks[i]
		defaultID := "service:" + d.ID
		if len(d.Checks) > 1 {
			defaultID += fmt.Sprint(":", i+1)
		}
		c.ID = cmp.Or(c.CheckID, c.ID, defaultID)
		c.Name = cmp.Or(c.Name, fmt.Sprintf("Service '%s' check", d.Name))
		c.ServiceID = d.ID
		c.Token = cmp.Or(c.Token, d.Token)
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
