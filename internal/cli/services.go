package cli

import (
	"errors"
	"fmt"
	"net"
	"slices"
	"strconv"

	"github.com/hashicorp/consul/api"

	"muster/internal/cli/command"
	"muster/internal/config"
	"muster/internal/consul/check"
	"muster/internal/consul/local"
)

var servicesCommand = &command.Command{
	Name: "services", Summary: "Register services with the agent, and remove them",
	Examples: []string{"register web.hcl", "deregister -id=web"},
	Sub: []*command.Command{{
		Name:     "register",
		Args:     "[FILE...]",
		Summary:  "Register services with the agent",
		Help:     "Give one service by options, or files or directories with service blocks in\nHCL or JSON, as in the agent's configuration.",
		Examples: []string{"-name=web -port=8080 -tag=blue", "web.hcl db.json"},
		Reach:    command.Cluster,
		Setup:    servicesRegister,
	}, {
		Name:     "deregister",
		Args:     "[FILE...]",
		Summary:  "Remove services from the agent",
		Help:     "Give -id, or the files that the services were registered from.",
		Examples: []string{"-id=web", "web.hcl"},
		Reach:    command.Cluster,
		Setup:    servicesDeregister,
	}},
}

func servicesRegister(f *command.Flags) command.Action {
	var given registration
	f.StringVar(&given.Name, "name", "", "The service's name")
	f.StringVar(&given.ID, "id", "", "The instance's `ID` (default: the name)")
	f.StringVar(&given.Address, "address", "", "The instance's address (default: the node's)")
	f.IntVar(&given.Port, "port", 0, "The instance's port")
	f.StringVar(&given.SocketPath, "socket", "", "The `path` of its Unix socket, in place of an address and port")
	f.StringVar((*string)(&given.Kind), "kind", "", "The kind of proxy or gateway that it is")
	tags := f.List("tag", "A `tag`")
	meta := f.Map("meta", "Metadata")
	addresses := f.Map("tagged-address", "Another address, such as wan=198.51.100.1:80")
	return func(c *command.Call) (err error) {
		services := []registration{given}
		switch {
		case len(c.Args) > 0 && f.Given("name", "id", "address", "port", "socket", "kind", "tag", "meta", "tagged-address"):
			return errors.New("give either files or options that describe a service, not both")
		case len(c.Args) > 0:
			services, err = loadServices(c)
		case given.Name == "":
			return errors.New("give -name or a file")
		default:
			services[0].Tags = *tags
			services[0].Meta = meta
			services[0].TaggedAddresses, err = parseAddresses(addresses)
		}
		if err != nil {
			return err
		}
		for _, service := range services {
			if _, err := c.API.Raw().Write("/v1/agent/service/register", service, nil, nil); err != nil {
				return command.Failf("Error registering service %q: %v", service.Name, err)
			}
			c.Printf("Registered service: %s\n", service.Name)
		}
		return nil
	}
}

// parseAddresses reads addresses whose port is optional.
func parseAddresses(texts map[string]string) (map[string]api.ServiceAddress, error) {
	addresses := map[string]api.ServiceAddress{}
	for tag, text := range texts {
		address := api.ServiceAddress{Address: text}
		if host, port, err := net.SplitHostPort(text); err == nil {
			number, err := strconv.ParseUint(port, 10, 16)
			if err != nil {
				return nil, fmt.Errorf("-tagged-address %s: %q is not a port", tag, port)
			}
			address = api.ServiceAddress{Address: host, Port: int(number)}
		}
		addresses[tag] = address
	}
	return addresses, nil
}

func servicesDeregister(f *command.Flags) command.Action {
	var given registration
	f.StringVar(&given.ID, "id", "", "The instance's `ID`")
	return func(c *command.Call) (err error) {
		services := []registration{given}
		if (given.ID == "") == (len(c.Args) == 0) {
			return errors.New("give either -id or files")
		}
		if given.ID == "" {
			if services, err = loadServices(c); err != nil {
				return err
			}
		}
		for _, service := range services {
			if err := c.API.Agent().ServiceDeregister(service.ID); err != nil {
				return command.Failf("Error deregistering service %q: %v", service.ID, err)
			}
			c.Printf("Deregistered service: %s\n", service.ID)
		}
		return nil
	}
}

func holdsToken(d *local.Definition) bool {
	return d.Token != "" || slices.ContainsFunc(d.Checks, func(c check.Definition) bool { return c.Token != "" })
}

func loadServices(c *command.Call) ([]registration, error) {
	definitions, warnings, err := config.LoadServices(c.Args)
	printWarnings(c, warnings)
	if err != nil {
		return nil, err
	}
	if len(definitions) == 0 {
		return nil, errors.New("the files define no service")
	}
	var services []registration
	for _, d := range definitions {
		if slices.ContainsFunc(d.Parts(), holdsToken) {
			c.Warnf("Warning: service %q: the token in its definition is ignored, and this command's is used", d.ID)
		}
		services = append(services, newRegistration(d))
	}
	return services, nil
}
