package driver

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"strconv"

	"github.com/hashicorp/nomad/api"
	"github.com/moby/moby/api/types/container"
	"github.com/moby/moby/api/types/network"
	"github.com/moby/moby/client"
	"github.com/moby/moby/client/pkg/versions"

	"muster/internal/nomad/jobspec"
)

// addNetwork adds a task's DNS settings to its request and, unless it joins its allocation's network, its ports and addresses.
func addNetwork(request *client.ContainerCreateOptions, t Task, c jobspec.Docker) error {
	host := request.HostConfig
	host.ExtraHosts = c.ExtraHosts
	host.DNS = c.DNSServers
	host.DNSSearch = c.DNSSearch
	host.DNSOptions = c.DNSOptions
	host.NetworkMode = container.NetworkMode(c.NetworkMode)
	if !host.NetworkMode.IsContainer() { // which has the other container's
		addGroupDNS(host, t.Network)
	}
	if t.Network.Namespace != "" {
		return nil
	}
	ports, err := portBindings(t, slices.Concat(c.Ports, t.Published))
	if err != nil {
		return err
	}
	if !host.NetworkMode.IsHost() && !host.NetworkMode.IsContainer() { // where a task listens on the host's ports itself
		host.PortBindings = ports
		for port := range ports {
			request.Config.ExposedPorts[port] = struct{}{}
		}
	}
	own := c.Addresses
	endpoint := &network.EndpointSettings{Aliases: c.NetworkAliases, MacAddress: network.HardwareAddr(own.MAC)}
	if own.IPv4.IsValid() || own.IPv6.IsValid() {
		endpoint.IPAMConfig = &network.EndpointIPAMConfig{IPv4Address: own.IPv4, IPv6Address: own.IPv6}
	}
	if len(endpoint.Aliases) > 0 || own.MAC != nil || endpoint.IPAMConfig != nil {
		request.NetworkingConfig = &network.NetworkingConfig{EndpointsConfig: map[string]*network.EndpointSettings{cmp.Or(c.NetworkMode, "bridge"): endpoint}}
	}
	return nil
}

// addGroupDNS fills in the DNS settings that the task's own config leaves out.
func addGroupDNS(host *container.HostConfig, n Network) {
	if len(host.DNS) == 0 {
		for _, server := range n.DNS.Servers {
			if address, err := netip.ParseAddr(server); err == nil {
				host.DNS = append(host.DNS, address)
			}
		}
	}
	if len(host.DNSSearch) == 0 {
		host.DNSSearch = n.DNS.Searches
	}
	if len(host.DNSOptions) == 0 {
		host.DNSOptions = n.DNS.Options
	}
}

// portBindings maps the ports with those labels into the container, for TCP and UDP.
func portBindings(t Task, labels []string) (network.PortMap, error) {
	ports := network.PortMap{}
	for _, label := range slices.Compact(slices.Sorted(slices.Values(labels))) {
		i := slices.IndexFunc(t.Ports, func(p api.PortMapping) bool { return p.Label == label })
		if i < 0 {
			return nil, fmt.Errorf("ports names %q, which is not a port of the group's network block", label)
		}
		given := t.Ports[i]
		address, err := netip.ParseAddr(given.HostIP)
		if err != nil {
			return nil, fmt.Errorf("port %q: %w", label, err)
		}
		for _, protocol := range []network.IPProtocol{network.TCP, network.UDP} {
			port, _ := network.PortFrom(uint16(cmp.Or(given.To, given.Value)), protocol)
			ports[port] = append(ports[port], network.PortBinding{HostIP: address, HostPort: strconv.Itoa(given.Value)})
		}
	}
	return ports, nil
}

// createContainer is the client's ContainerCreate, which also gets a MAC address to an engine before API 1.44.
// Those ignore an endpoint's, and read a field that the client no longer has.
func (d *docker) createContainer(ctx context.Context, request client.ContainerCreateOptions) (made client.ContainerCreateResult, _ error) {
	var mac string
	for _, endpoint := range cmp.Or(request.NetworkingConfig, new(network.NetworkingConfig)).EndpointsConfig {
		mac = endpoint.MacAddress.String()
	}
	version := d.engine.ClientVersion()
	if mac == "" || !versions.LessThan(version, "1.44") {
		return d.engine.ContainerCreate(ctx, request)
	}
	body, err := json.Marshal(struct {
		container.CreateRequest
		MacAddress string
	}{container.CreateRequest{Config: request.Config, HostConfig: request.HostConfig, NetworkingConfig: request.NetworkingConfig}, mac})
	if err != nil {
		return made, err
	}
	post, err := http.NewRequestWithContext(ctx, http.MethodPost, "http://docker/v"+version+"/containers/create?name="+request.Name, bytes.NewReader(body))
	if err != nil {
		return made, err
	}
	post.Header.Set("Content-Type", "application/json")
	dial := func(ctx context.Context, _, _ string) (net.Conn, error) { return d.engine.Dialer()(ctx) }
	reply, err := (&http.Transport{DialContext: dial, DisableKeepAlives: true}).RoundTrip(post)
	if err != nil {
		return made, err
	}
	defer reply.Body.Close()
	var answer struct {
		container.CreateResponse
		Message string
	}
	if err := json.NewDecoder(io.LimitReader(reply.Body, 1<<20)).Decode(&answer); err != nil {
		return made, err
	}
	if reply.StatusCode != http.StatusCreated {
		return made, fmt.Errorf("the engine answered: %s", answer.Message)
	}
	return client.ContainerCreateResult{ID: answer.ID, Warnings: answer.Warnings}, nil
}

// Network asks the engine.
func (p *containerProcess) Network() (found RunNetwork, err error) {
	err = p.callEngine(func(ctx context.Context, c *client.Client) error {
		seen, err := c.ContainerInspect(ctx, p.container.ID, client.ContainerInspectOptions{})
		if err != nil || seen.Container.State == nil || seen.Container.NetworkSettings == nil {
			return err
		}
		found.Namespace = namespaceOf(seen.Container.State.Pid)
		networks := seen.Container.NetworkSettings.Networks
		for _, name := range slices.Sorted(maps.Keys(networks)) {
			endpoint := networks[name]
			if !endpoint.IPAddress.IsValid() && !endpoint.GlobalIPv6Address.IsValid() {
				continue
			}
			found.IPv4 = endpoint.IPAddress
			found.IPv6 = endpoint.GlobalIPv6Address
			if name == network.NetworkBridge || p.container.Podman && name == "podman" { // the default network
				return nil
			}
			about, err := c.NetworkInspect(ctx, endpoint.NetworkID, client.NetworkInspectOptions{})
			found.Named = true
			found.Routed = about.Network.Driver != network.NetworkBridge
			return err
		}
		return nil
	})
	return found, err
}
