package chain

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"
	"time"

	"muster/internal/mesh/match"
)

const (
	// DefaultConnectTimeout holds where no resolver sets one.
	DefaultConnectTimeout = Duration(5 * time.Second)

	maxTargets = 1024 // of one chain
	maxSplits  = 4096 // of one chain, once splitters within splitters are written out
	maxDepth   = 16   // redirects in a row, or splitters within splitters
)

// A Service is all that the config entries say of one service's chain.
type Service struct {
	Router      *Router
	Splitter    *Splitter
	Resolver    *Resolver
	Protocol    string // never empty
	MeshGateway string
	Meta        map[string]string
}

// A Request says which chain to compile.
type Request struct {
	Service, Datacenter, TrustDomain string
	Overrides
}

// Overrides are a caller's own settings, which come before the entries'.
type Overrides struct {
	OverrideMeshGateway    MeshGateway
	OverrideProtocol       string
	OverrideConnectTimeout Duration
}

type compiler struct {
	Request
	lookup func(name string) Service
	chain  *Chain
	splits int
}

// Compile returns a service's chain. Its errors name the entries that are in conflict.
func Compile(r Request, lookup func(name string) Service) (*Chain, error) {
	own := lookup(r.Service)
	c := &compiler{Request: r, lookup: lookup, chain: &Chain{
		ServiceName: r.Service, Namespace: scope, Partition: scope, Datacenter: r.Datacenter, Protocol: own.Protocol, ServiceMeta: own.Meta,
		Default: own.Router == nil && own.Splitter == nil && own.Resolver == nil, Nodes: map[string]*Node{}, Targets: map[string]*Target{},
	}}
	var err error
	c.chain.StartNode, err = c.start(own)
	if err != nil {
		return nil, err
	}
	c.chain.Protocol = cmp.Or(r.OverrideProtocol, own.Protocol)
	if r.Overrides != (Overrides{}) {
		c.chain.CustomizationHash = fmt.Sprintf("%.4x", sha256.Sum256(fmt.Append(nil, r.Overrides)))
	}
	return c.chain, nil
}

func (c *compiler) start(own Service) (string, error) {
	self := Reference{Service: c.Service, Datacenter: c.Datacenter}
	switch {
	case own.Router != nil && !IsHTTP(own.Protocol):
		return "", needsHTTP("service-router", c.Service, own.Protocol)
	case own.Splitter != nil && !IsHTTP(own.Protocol):
		return "", needsHTTP("service-splitter", c.Service, own.Protocol)
	case c.OverrideProtocol != "" && IsHTTP(own.Protocol) != IsHTTP(c.OverrideProtocol):
		return c.resolverNode(self, "")
	case own.Router != nil:
		return c.routerNode(own.Router, self)
	}
	return c.nextNode(self, "")
}

func needsHTTP(kind, name, protocol string) error {
	return fmt.Errorf("%s needs the protocol http, http2 or grpc, and that of %q is %s: set Protocol in its service-defaults", entryName(kind, name), name, protocol)
}

func entryName(kind, name string) string { return fmt.Sprintf("%s %q", kind, name) }

func (c *compiler) add(node *Node) string {
	key := node.Type + ":" + node.Name
	c.chain.Nodes[key] = node
	return key
}

func scoped(name string) string { return name + "." + scope + "." + scope }

func (c *compiler) routerNode(router *Router, self Reference) (string, error) {
	node := &Node{Type: RouterNode, Name: scoped(self.Service)}
	rest := Route{Match: &RouteMatch{&match.HTTP{PathPrefix: "/"}}, Destination: &Destination{Service: self.Service}}
	for _, route := range append(slices.Clip(router.Routes), rest) {
		d := cmp.Or(route.Destination, new(Destination))
		next, err := c.nextNode(Reference{Service: d.Service, ServiceSubset: d.ServiceSubset}.from(self), entryName("service-router", self.Service))
		if err != nil {
			return "", err
		}
		node.Routes = append(node.Routes, NodeRoute{route, next})
	}
	return c.add(node), nil
}

// nextNode returns the splitter or, failing that, the resolver of r. by is the entry that names r.
func (c *compiler) nextNode(r Reference, by string) (string, error) {
	if r.ServiceSubset != "" || c.lookup(r.Service).Splitter == nil {
		return c.resolverNode(r, by)
	}
	node := &Node{Type: SplitterNode, Name: scoped(r.Service)}
	if key := SplitterNode + ":" + node.Name; c.chain.Nodes[key] != nil {
		return key, nil
	}
	if err := c.checkProtocol(r.Service, by); err != nil {
		return "", err
	}
	err := c.addSplits(node, Split{Weight: 100}, []string{r.Service})
	return c.add(node), err
}

// addSplits adds to node the splits of the last service in path, which has the share outer.
func (c *compiler) addSplits(node *Node, outer Split, path []string) error {
	service := path[len(path)-1]
	by := entryName("service-splitter", service)
	for _, split := range c.lookup(service).Splitter.Splits {
		c.splits++
		if c.splits > maxSplits || len(path) > maxDepth {
			return fmt.Errorf("%s takes the chain over its limit of %d splits, in splitters %d deep", by, maxSplits, maxDepth)
		}
		split.Service = cmp.Or(split.Service, service)
		split.Weight = split.Weight * outer.Weight / 100
		split.RequestHeaders = outer.RequestHeaders.then(split.RequestHeaders)
		split.ResponseHeaders = outer.ResponseHeaders.then(split.ResponseHeaders)
		if err := c.addSplit(node, split, path, by); err != nil {
			return err
		}
	}
	return nil
}

func (c *compiler) addSplit(node *Node, split Split, path []string, by string) error {
	if split.ServiceSubset != "" || split.Service == path[len(path)-1] || c.lookup(split.Service).Splitter == nil {
		next, err := c.resolverNode(Reference{split.Service, split.ServiceSubset, c.Datacenter}, by)
		node.Splits = append(node.Splits, NodeSplit{split, split.Weight, next})
		return err
	}
	longer := append(slices.Clip(path), split.Service)
	if slices.Contains(path, split.Service) {
		return fmt.Errorf("%s closes a circle of splitters: %s", by, strings.Join(longer, " -> "))
	}
	if err := c.checkProtocol(split.Service, by); err != nil {
		return err
	}
	return c.addSplits(node, split, longer)
}

func (c *compiler) checkProtocol(service, by string) error {
	if protocol := c.lookup(service).Protocol; protocol != c.chain.Protocol {
		return fmt.Errorf("%s leads to %q, whose protocol is %s, while that of %q is %s: give both the same in their service-defaults",
			by, service, protocol, c.Service, c.chain.Protocol)
	}
	return nil
}

// resolve follows redirects and default subsets, and returns the target that r comes to, with its service's resolver.
func (c *compiler) resolve(r Reference, by string) (*Target, *Resolver, error) {
	var path []string
	for {
		if err := c.checkProtocol(r.Service, by); err != nil {
			return nil, nil, err
		}
		resolver := cmp.Or(c.lookup(r.Service).Resolver, new(Resolver))
		if resolver.Redirect == nil || resolver.Redirect.from(r) == r {
			target, err := c.target(r, resolver, by)
			return target, resolver, err
		}
		by = entryName("service-resolver", r.Service)
		path = append(path, r.Service)
		if len(path) > maxDepth {
			return nil, nil, fmt.Errorf("%s is part of a circle of redirects, or of over %d in a row: %s", by, maxDepth, strings.Join(path[:4], " -> "))
		}
		r = resolver.Redirect.from(r)
	}
}

func (c *compiler) target(r Reference, resolver *Resolver, by string) (*Target, error) {
	r.ServiceSubset = cmp.Or(r.ServiceSubset, resolver.DefaultSubset)
	subset, defined := resolver.Subsets[r.ServiceSubset]
	if r.ServiceSubset != "" && !defined {
		return nil, fmt.Errorf("%s names the subset %q, which %s does not define", by, r.ServiceSubset, entryName("service-resolver", r.Service))
	}
	name := ServerName(r, c.TrustDomain)
	t := &Target{
		ID: strings.TrimPrefix(r.ServiceSubset+"."+scoped(r.Service), ".") + "." + r.Datacenter, SNI: name, Name: name,
		Service: r.Service, ServiceSubset: r.ServiceSubset, Namespace: scope, Partition: scope, Datacenter: r.Datacenter, Subset: subset,
		MeshGateway:    MeshGateway{cmp.Or(c.OverrideMeshGateway.Mode, c.lookup(r.Service).MeshGateway)},
		ConnectTimeout: cmp.Or(c.OverrideConnectTimeout, resolver.ConnectTimeout, DefaultConnectTimeout),
	}
	if other := c.chain.Targets[t.ID]; other != nil && other.Service != t.Service {
		return nil, fmt.Errorf("%s leads to the target %s, which could be of %q or of %q", by, t.ID, t.Service, other.Service)
	}
	c.chain.Targets[t.ID] = t
	if len(c.chain.Targets) > maxTargets {
		return nil, fmt.Errorf("%s takes the chain over its limit of %d targets", by, maxTargets)
	}
	return t, nil
}

func (c *compiler) resolverNode(r Reference, by string) (string, error) {
	target, resolver, err := c.resolve(r, by)
	if err != nil {
		return "", err
	}
	if key := ResolverNode + ":" + target.ID; c.chain.Nodes[key] != nil {
		return key, nil
	}
	node := &Node{Type: ResolverNode, Name: target.ID, LoadBalancer: resolver.LoadBalancer, Resolver: &NodeResolver{
		Default: c.lookup(target.Service).Resolver == nil, ConnectTimeout: target.ConnectTimeout, RequestTimeout: resolver.RequestTimeout, Target: target.ID,
	}}
	node.Resolver.Failover, err = c.failover(target, resolver)
	return c.add(node), err
}

// failover returns the other targets for a primary one, or nil. Their own failovers do not count.
func (c *compiler) failover(primary *Target, resolver *Resolver) (*NodeFailover, error) {
	failover, found := resolver.Failover[primary.ServiceSubset]
	if !found {
		failover, found = resolver.Failover["*"]
	}
	if !found {
		return nil, nil
	}
	var targets []string
	for _, r := range failover.References() {
		target, _, err := c.resolve(r.from(Reference{primary.Service, primary.ServiceSubset, primary.Datacenter}), entryName("service-resolver", primary.Service))
		if err != nil {
			return nil, err
		}
		if target.ID != primary.ID && !slices.Contains(targets, target.ID) {
			targets = append(targets, target.ID)
		}
	}
	if targets == nil {
		return nil, nil
	}
	return &NodeFailover{targets}, nil
}
