package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"github.com/hashicorp/nomad/api"

	"muster/internal/nomad/client/driver"
	"muster/internal/nomad/jobspec"
	"muster/internal/nomad/nodeapi"
)

// This file finds the address and the port of a service or a check, by its address_mode.

// errNoAddressYet holds a service back until its container has an address.
var errNoAddressYet = errors.New("the task has no address yet")

// A containerAddress is where a container is on a network of the engine. The journal stores it.
type containerAddress struct {
	IP string // empty on the host's network
	// Advertised says when a service in auto mode gets IP.
	Advertised advertising `json:",omitempty"`
}

type advertising string

const (
	always        advertising = "always"
	ifUnpublished advertising = "unpublished" // other machines reach a published port, and not a bridge of the engine
)

// findAddress asks the driver where a run is. It returns nil for a task whose services cannot need that.
func (t *taskRunner) findAddress(p driver.Process) (*containerAddress, error) {
	a := t.alloc
	var config map[string]any
	a.locked(func() {
		if t.hasContainerNetwork() && len(slices.Collect(jobspec.Services(a.group()))) > 0 {
			config = a.env(t.spec(), nil, t.rendered).ExpandConfig(t.spec().Config)
		}
	})
	if config == nil {
		return nil, nil
	}
	found, err := p.Network()
	if err != nil {
		return nil, err
	}
	asked, _ := jobspec.DecodeContainer(t.driver, config) // the driver has accepted it
	ip := cmp.Or(found.IPv4, found.IPv6)
	if asked.AdvertiseIPv6 {
		ip = cmp.Or(found.IPv6, found.IPv4)
	}
	if ip == (netip.Addr{}) {
		return &containerAddress{}, nil
	}
	address := &containerAddress{IP: ip.String()}
	if found.Routed || asked.AdvertiseIPv6 || asked.Addresses.IPv4.IsValid() || asked.Addresses.IPv6.IsValid() {
		address.Advertised = always
	} else if found.Named {
		address.Advertised = ifUnpublished
	}
	return address, nil
}

// awaitAddress finds the address of a run that lacks one: the engine was away, or an update has given the group its first service.
func (t *taskRunner) awaitAddress(ctx context.Context, p driver.Process) {
	a := t.alloc
	lacking := func() bool {
		return t.Container == nil && t.hasContainerNetwork() && len(slices.Collect(jobspec.Services(a.group()))) > 0
	}
	if !a.await(ctx, lacking) {
		return
	}
	retry(ctx, func() error {
		address, err := t.findAddress(p)
		if err == nil {
			a.update(func() { t.Container = address })
		}
		return err
	}, func(error) {})
}

// The methods below need the allocation's lock.

// hasContainerNetwork reports whether the engine gives the task its network.
func (t *taskRunner) hasContainerNetwork() bool {
	return jobspec.InContainer(t.driver) && !jobspec.JoinsGroupNetwork(t.alloc.group(), t.spec())
}

// An endpoint is where a service or a check is reached.
type endpoint struct {
	address string
	port    int
}

// port finds a port by its label or number. task is nil for the group. A number stands for itself, inside and outside.
func (a *allocRunner) port(task *taskRunner, label string) (api.PortMapping, error) {
	var name string
	if task != nil {
		name = task.name
	}
	if port, ok := a.assignment.Port(name, label); ok {
		port.To = cmp.Or(port.To, port.Value)
		return port, nil
	}
	number := jobspec.PortNumber(label)
	if number == 0 && label != "" && label != "0" {
		return api.PortMapping{}, fmt.Errorf("%q is not a port of the group's network block", label)
	}
	return api.PortMapping{Value: number, To: number, HostIP: nodeapi.Address(a.client.node.current.Load(), nodeapi.DefaultNetwork)}, nil
}

// listeningPort returns where a proxy listens for a port of the group, or a number, that jobspec has checked.
func (a *allocRunner) listeningPort(label string) int {
	port, _ := a.port(nil, label)
	if jobspec.HasOwnNetwork(a.group()) {
		return port.To
	}
	return port.Value
}

// endpoint finds a port in a mode other than auto. What runs on the node's network has the node's address in every mode.
func (a *allocRunner) endpoint(mode string, task *taskRunner, label string) (endpoint, error) {
	port, err := a.port(task, label)
	onHost := endpoint{port.HostIP, port.Value}
	switch {
	case err != nil || mode == jobspec.AddressHost:
		return onHost, err
	case mode == jobspec.AddressDriver && task != nil && task.hasContainerNetwork():
		if task.Container == nil || !task.running() {
			return onHost, errNoAddressYet
		} else if task.Container.IP == "" {
			return onHost, nil
		}
		return endpoint{task.Container.IP, port.To}, nil
	case !jobspec.HasOwnNetwork(a.group()):
		return onHost, nil
	case a.Network == nil:
		return onHost, errNoAddressYet
	}
	address := a.Network.Address
	if mode == jobspec.AddressAllocIPv6 {
		address = a.Network.AddressIPv6
	}
	if address == "" {
		return onHost, fmt.Errorf("the allocation has no address for address_mode %q; a bridge gets IPv6 from client.bridge_network_subnet_ipv6", mode)
	}
	return endpoint{address, port.To}, nil
}

// serviceMode returns the mode that a service's address_mode stands for. ofTask says that the service is in the task's own block.
func (a *allocRunner) serviceMode(s *api.Service, task *taskRunner, ofTask bool, label string) string {
	if s.AddressMode != jobspec.AddressAuto {
		return s.AddressMode
	}
	if !ofTask || task.Container == nil || s.Address != "" {
		return jobspec.AddressHost
	}
	switch task.Container.Advertised {
	case always:
		return jobspec.AddressDriver
	case ifUnpublished:
		if !slices.Contains(jobspec.PublishedPorts(task.spec(), jobspec.Ports(a.group())), label) {
			return jobspec.AddressDriver
		}
	}
	return jobspec.AddressHost
}

// checkMode returns the mode of a check that names none. As in Nomad that is host,
// unless nothing on the host can have the port, which is given as a number.
func (a *allocRunner) checkMode(serviceMode, label string) string {
	number := jobspec.PortNumber(label)
	mapped := slices.ContainsFunc(a.assignment.AllocatedResources.Shared.Ports, func(p api.PortMapping) bool { return p.Value == number || p.Label == label })
	switch {
	case number == 0 || mapped:
		return jobspec.AddressHost
	case serviceMode == jobspec.AddressHost && a.Network != nil && a.Network.Address != "":
		return jobspec.AddressAlloc
	}
	return serviceMode
}
