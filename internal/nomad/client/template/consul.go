package template

import (
	"cmp"
	"errors"
	"fmt"
	"net/url"
	"regexp"
	"slices"
	"strings"
	text "text/template"

	"github.com/hashicorp/consul-template/dependency"
	"github.com/hashicorp/consul/api"

	"muster/internal/acl"
)

// This file holds the functions that read from Consul. They take and return what the library's do.
// No list is nil, which toJSON would render as null.

func (x *execution) consulFunctions() text.FuncMap {
	inRoot := func(p *dependency.KeyPair) bool { return p.Key != "" && !strings.Contains(p.Key, "/") }
	isLeaf := func(p *dependency.KeyPair) bool { return p.Key != "" && !strings.HasSuffix(p.Key, "/") }
	return text.FuncMap{
		"key": func(name string) (string, error) {
			value, _, err := x.key("key", name, true)
			return value, err
		},
		"keyExists": func(name string) (bool, error) {
			_, exists, err := x.key("keyExists", name, false)
			return exists, err
		},
		"keyOrDefault": func(name, fallback string) (string, error) {
			value, _, err := x.key("keyOrDefault", name, false)
			return cmp.Or(value, fallback), err
		},
		"ls": x.keys("ls", inRoot), "safeLs": x.keys("safeLs", inRoot), "tree": x.keys("tree", isLeaf), "safeTree": x.keys("safeTree", isLeaf),
		"service": x.instances("service"), "connect": x.instances("connect"), "services": x.catalog, "nodes": x.nodes, "node": x.node,
		"datacenters": x.datacenters,
		"caRoots": func() ([]*api.CARoot, error) {
			var list api.CARootList
			err := x.get(query{call: "caRoots", consul: true}, "/v1/agent/connect/ca/roots", nil, &list)
			return append([]*api.CARoot{}, list.Roots...), err
		},
		"caLeaf": func(service string) (leaf *api.LeafCert, err error) {
			if err = x.get(query{call: fmt.Sprintf("caLeaf %q", service), consul: true, needed: true}, "/v1/agent/connect/ca/leaf/"+service, nil, &leaf); leaf != nil {
				x.secrets = append(x.secrets, leaf.PrivateKeyPEM)
			}
			return leaf, err
		},
	}
}

// parseConsul is parse for the parameters that select a datacenter and an order.
func parseConsul(pattern *regexp.Regexp, argument string) (map[string]string, url.Values, error) {
	parts, err := split(pattern, argument)
	if err == nil && parts["query"] != "" {
		err = errors.New("Muster lacks Consul's namespaces, partitions and peers")
	}
	parameters := url.Values{}
	for _, name := range []string{"dc", "near", "tag"} {
		if parts[name] != "" {
			parameters.Set(name, parts[name])
		}
	}
	return parts, parameters, err
}

func (x *execution) key(function, name string, needed bool) (value string, exists bool, err error) {
	if name == "" {
		return "", false, nil
	}
	parts, parameters, err := parseConsul(dependency.KVGetQueryRe, name)
	if err != nil {
		return "", false, err
	}
	var found []api.KVPair
	q := query{call: fmt.Sprintf("%s %q", function, name), consul: true, needed: needed, keyName: parts["key"], datacenter: parts["dc"]}
	if err := x.get(q, "/v1/kv/"+q.keyName, parameters, &found); len(found) == 0 {
		return "", false, err
	}
	x.secrets = append(x.secrets, string(found[0].Value))
	return string(found[0].Value), true, nil
}

// keys makes a function that lists a prefix. A safe one keeps the file as it is while the list is empty.
func (x *execution) keys(function string, keep func(*dependency.KeyPair) bool) func(string) ([]*dependency.KeyPair, error) {
	return func(prefix string) (all []*dependency.KeyPair, _ error) {
		all = []*dependency.KeyPair{}
		if prefix == "" {
			return all, nil
		}
		parts, parameters, err := parseConsul(dependency.KVListQueryRe, prefix)
		if err != nil {
			return nil, err
		}
		parameters.Set("recurse", "")
		var found []api.KVPair
		call := fmt.Sprintf("%s %q", function, prefix)
		path := strings.TrimLeft(parts["prefix"], "/")
		q := query{call: call, consul: true}.at("/v1/kv/"+path, parameters)
		err = x.decode(q, &found)
		for _, p := range found {
			pair := &dependency.KeyPair{
				Path: p.Key, Key: strings.TrimLeft(strings.TrimPrefix(p.Key, path), "/"), Value: string(p.Value),
				CreateIndex: p.CreateIndex, ModifyIndex: p.ModifyIndex, LockIndex: p.LockIndex, Flags: p.Flags, Session: p.Session,
			}
			if keep(pair) {
				all = append(all, pair)
				x.secrets = append(x.secrets, pair.Value)
				x.sample(q, acl.KeyRead.On(p.Key))
			}
		}
		x.listed(q, acl.KeyRead.Over(acl.Stem, strings.TrimLeft(strings.TrimSuffix(path, "/")+"/", "/")))
		if err == nil && len(all) == 0 && strings.HasPrefix(function, "safe") {
			x.miss(call)
		}
		return all, err
	}
}

func sorted(tags []string) dependency.ServiceTags {
	return append([]string{}, slices.Sorted(slices.Values(tags))...)
}

// instances makes the function that has the name of its route.
func (x *execution) instances(route string) func(...string) ([]*dependency.HealthService, error) {
	return func(arguments ...string) (all []*dependency.HealthService, _ error) {
		argument := strings.Join(arguments, "|")
		all = []*dependency.HealthService{}
		if argument == "" {
			return all, nil
		}
		parts, parameters, err := parseConsul(dependency.HealthServiceQueryRe, argument)
		if err != nil {
			return nil, err
		}
		wanted := strings.FieldsFunc(cmp.Or(parts["filter"], api.HealthPassing), func(r rune) bool { return r == ',' })
		for _, status := range wanted {
			if !slices.Contains([]string{api.HealthAny, api.HealthPassing, api.HealthWarning, api.HealthCritical, api.HealthMaint}, status) {
				return nil, fmt.Errorf("invalid filter: %q", status)
			}
		}
		var found []api.ServiceEntry
		q := query{call: fmt.Sprintf("%s %q", route, argument), consul: true}.at("/v1/health/"+route+"/"+parts["name"], parameters)
		err = x.decode(q, &found)
		for _, e := range found {
			n, s := e.Node, e.Service
			status := e.Checks.AggregatedStatus()
			if slices.Contains(wanted, status) || slices.Contains(wanted, api.HealthAny) {
				all = append(all, &dependency.HealthService{
					Node: n.Node, NodeID: n.ID, NodeAddress: n.Address, NodeTaggedAddresses: n.TaggedAddresses, NodeMeta: n.Meta,
					ID: s.ID, Name: s.Service, Address: cmp.Or(s.Address, n.Address), Port: s.Port, Tags: sorted(s.Tags), Weights: s.Weights,
					ServiceMeta: s.Meta, ServiceTaggedAddresses: s.TaggedAddresses, Status: status, Checks: append(api.HealthChecks{}, e.Checks...),
				})
				x.sample(q, instanceNeeds(route, e)...)
			}
		}
		x.listed(q, acl.ServiceRead.On(parts["name"]).AsSidecar(), acl.NodeRead.Over(acl.Stem, ""))
		if parts["near"] == "" {
			slices.SortFunc(all, func(a, b *dependency.HealthService) int {
				return cmp.Or(cmp.Compare(a.Node, b.Node), cmp.Compare(a.ID, b.ID))
			})
		}
		return all, err
	}
}

// instanceNeeds returns what it takes to find an instance through a route.
func instanceNeeds(route string, e api.ServiceEntry) []acl.Need {
	needs := []acl.Need{acl.ServiceRead.On(e.Service.Service).AsSidecar(), acl.NodeRead.On(e.Node.Node)}
	if route == "connect" && e.Service.Kind == api.ServiceKindConnectProxy && e.Service.Proxy != nil {
		needs = append(needs, acl.ServiceRead.On(e.Service.Proxy.DestinationServiceName))
	}
	return needs
}

// datacenters leaves out those that do not answer, if its argument is true.
func (x *execution) datacenters(ignoreFailing ...bool) ([]string, error) {
	if len(ignoreFailing) > 1 {
		return nil, fmt.Errorf("it takes at most one argument, not %d", len(ignoreFailing))
	}
	var all []string
	err := x.get(query{call: "datacenters", consul: true, answering: slices.Contains(ignoreFailing, true)}, "/v1/catalog/datacenters", nil, &all)
	return sorted(all), err
}

func (x *execution) catalog(arguments ...string) (all []*dependency.CatalogSnippet, _ error) {
	_, parameters, err := parseConsul(dependency.CatalogServicesQueryRe, strings.Join(arguments, ""))
	if err != nil {
		return nil, err
	}
	var found map[string][]string
	q := query{call: "services", consul: true}.at("/v1/catalog/services", parameters)
	err = x.decode(q, &found)
	all = []*dependency.CatalogSnippet{}
	for name, tags := range found {
		all = append(all, &dependency.CatalogSnippet{Name: name, Tags: sorted(tags)})
	}
	slices.SortFunc(all, func(a, b *dependency.CatalogSnippet) int { return cmp.Compare(a.Name, b.Name) })
	if len(all) > 0 {
		x.sample(q, acl.ServiceRead.On(all[0].Name).AsSidecar())
	}
	x.listed(q, acl.ServiceRead.Over(acl.Stem, ""))
	return all, err
}

func (x *execution) nodes(arguments ...string) (all []*dependency.Node, _ error) {
	_, parameters, err := parseConsul(dependency.CatalogNodesQueryRe, strings.Join(arguments, ""))
	if err != nil {
		return nil, err
	}
	q := query{call: "nodes", consul: true}.at("/v1/catalog/nodes", parameters)
	if err = x.decode(q, &all); len(all) > 0 {
		x.sample(q, acl.NodeRead.On(all[0].Node))
	}
	x.listed(q, acl.NodeRead.Over(acl.Stem, ""))
	return append([]*dependency.Node{}, all...), err
}

// node reads the agent's own node if it is given no name.
func (x *execution) node(arguments ...string) (*dependency.CatalogNode, error) {
	own, _ := x.set.Env.Lookup("attr.unique.consul.name")
	argument := cmp.Or(strings.Join(arguments, ""), own)
	parts, parameters, err := parseConsul(dependency.CatalogNodeQueryRe, argument)
	if err != nil {
		return nil, err
	}
	var found struct {
		Node     *dependency.Node
		Services map[string]*dependency.CatalogNodeService
	}
	q := query{call: fmt.Sprintf("node %q", argument), consul: true}.at("/v1/catalog/node/"+parts["name"], parameters)
	err = x.decode(q, &found)
	node := &dependency.CatalogNode{Node: found.Node, Services: []*dependency.CatalogNodeService{}}
	for _, s := range found.Services {
		s.Tags = sorted(s.Tags)
		node.Services = append(node.Services, s)
	}
	slices.SortFunc(node.Services, func(a, b *dependency.CatalogNodeService) int {
		return cmp.Or(cmp.Compare(a.Service, b.Service), cmp.Compare(a.ID, b.ID))
	})
	if len(node.Services) > 0 {
		x.sample(q, acl.NodeRead.On(node.Node.Node), acl.ServiceRead.On(node.Services[0].Service).AsSidecar())
	}
	x.listed(q, acl.NodeRead.On(parts["name"]), acl.ServiceRead.Over(acl.Stem, ""))
	if node.Node != nil { // so that a node without services is kept too
		x.sample(q, acl.NodeRead.On(node.Node.Node))
	}
	return node, err
}
