package cli

import (
	"maps"
	"slices"
	"strings"

	"github.com/hashicorp/consul/api"

	"muster/internal/cli/command"
)

var catalogCommand = &command.Command{
	Name: "catalog", Summary: "List datacenters, nodes and services",
	Examples: []string{"nodes", "services -tags"},
	Sub: []*command.Command{{
		Name:     "datacenters",
		Summary:  "List the known datacenters",
		Examples: []string{""},
		Reach:    command.Cluster,
		Setup:    command.NoFlags(catalogDatacenters),
	}, {
		Name:     "nodes",
		Summary:  "List nodes",
		Examples: []string{"-service=web", "-detailed -node-meta=rack=r1", `-filter='Meta.rack != "r1"'`},
		Reach:    command.Cluster,
		Setup:    catalogNodes,
	}, {
		Name:     "services",
		Summary:  "List services",
		Examples: []string{"-tags", "-node=alpha"},
		Reach:    command.Cluster,
		Setup:    catalogServices,
	}},
}

func catalogDatacenters(c *command.Call) error {
	names, err := c.API.Catalog().Datacenters()
	if err != nil {
		return command.Failf("Error listing datacenters: %v", err)
	}
	for _, name := range names {
		c.Printf("%s\n", name)
	}
	return nil
}

func catalogNodes(f *command.Flags) command.Action {
	detailed := f.Bool("detailed", false, "Print whole IDs, tagged addresses and metadata")
	filter := f.String("filter", "", "List only nodes that match this `expression`")
	near := f.String("near", "", "Sort by distance from this `node`; _agent means the agent's own")
	meta := f.Map("node-meta", "List only nodes with this metadata")
	service := f.String("service", "", "List only nodes that run the service with this `name`")
	return func(c *command.Call) error {
		c.Listing()
		query := c.Query()
		query.Filter = *filter
		query.Near = *near
		query.NodeMeta = meta
		nodes, err := listNodes(c.API.Catalog(), *service, query)
		if err != nil {
			return command.Failf("Error listing nodes: %v", err)
		}
		if len(nodes) == 0 {
			c.Warnf("No nodes match the given query.")
			return nil
		}
		rows := [][]string{{"Node", "ID", "Address", "DC"}}
		if *detailed {
			rows[0] = append(rows[0], "TaggedAddresses", "Meta")
		}
		for _, node := range nodes {
			if *detailed {
				rows = append(rows, []string{node.Node, node.ID, node.Address, node.Datacenter, joinPairs(node.TaggedAddresses, ", "), joinPairs(node.Meta, ", ")})
			} else {
				shortID, _, _ := strings.Cut(node.ID, "-")
				rows = append(rows, []string{node.Node, shortID, node.Address, node.Datacenter})
			}
		}
		c.Table(2, rows)
		return nil
	}
}

// listNodes lists all nodes, or the node of each instance of a service.
func listNodes(catalog *api.Catalog, service string, query *api.QueryOptions) (nodes []*api.Node, err error) {
	if service == "" {
		nodes, _, err = catalog.Nodes(query)
		return nodes, err
	}
	instances, _, err := catalog.Service(service, "", query)
	for _, i := range instances {
		nodes = append(nodes, &api.Node{
			ID:              i.ID,
			Node:            i.Node,
			Address:         i.Address,
			Datacenter:      i.Datacenter,
			TaggedAddresses: i.TaggedAddresses,
			Meta:            i.NodeMeta,
		})
	}
	return nodes, err
}

func joinPairs(pairs map[string]string, separator string) string {
	var parts []string
	for _, key := range slices.Sorted(maps.Keys(pairs)) {
		parts = append(parts, key+"="+pairs[key])
	}
	return strings.Join(parts, separator)
}

func catalogServices(f *command.Flags) command.Action {
	node := f.String("node", "", "List only the services of the node with this `name` or ID")
	meta := f.Map("node-meta", "List only services on nodes with this metadata")
	showTags := f.Bool("tags", false, "Print each service's tags")
	return func(c *command.Call) error {
		c.Listing()
		query := c.Query()
		query.NodeMeta = meta
		tags, err := listServices(c.API.Catalog(), *node, query)
		if err != nil {
			return command.Failf("Error listing services: %v", err)
		}
		if len(tags) == 0 {
			c.Warnf("No services match the given query.")
		}
		var rows [][]string
		for _, name := range slices.Sorted(maps.Keys(tags)) {
			row := []string{name}
			if *showTags {
				slices.Sort(tags[name])
				row = append(row, strings.Join(slices.Compact(tags[name]), ","))
			}
			rows = append(rows, row)
		}
		c.Table(6, rows)
		return nil
	}
}

// listServices returns the tags of all services, or of one node's, by name.
func listServices(catalog *api.Catalog, nodeName string, query *api.QueryOptions) (tags map[string][]string, err error) {
	if nodeName == "" {
		tags, _, err = catalog.Services(query)
		return tags, err
	}
	node, _, err := catalog.Node(nodeName, query)
	if node == nil {
		return nil, err
	}
	for key, value := range query.NodeMeta { // this route ignores ?node-meta
		if node.Node.Meta[key] != value {
			return nil, nil
		}
	}
	tags = map[string][]string{}
	for _, service := range node.Services {
		tags[service.Service] = append(tags[service.Service], service.Tags...)
	}
	return tags, nil
}
