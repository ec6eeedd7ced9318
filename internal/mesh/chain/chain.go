// Package chain compiles a service's router, splitter and resolver entries into its discovery chain:
// the graph that takes a request from the service's name to some instances. It does no I/O, and knows no proxy.
package chain

import (
	"fmt"
	"strings"
)

// The types of Node.
const (
	RouterNode   = "router"
	SplitterNode = "splitter"
	ResolverNode = "resolver"
)

// TCP is the protocol of a service that names none.
const TCP = "tcp"

// IsHTTP reports whether a protocol's traffic is made of HTTP requests.
func IsHTTP(protocol string) bool { return protocol == "http" || IsHTTP2(protocol) }

// IsHTTP2 reports whether a service with that protocol is spoken to in HTTP/2.
func IsHTTP2(protocol string) bool { return protocol == "http2" || protocol == "grpc" }

// A Chain is a compiled discovery chain, in the form of Consul's API. A router leads to splitters and resolvers, and a splitter to resolvers.
type Chain struct {
	ServiceName, Namespace, Partition, Datacenter string
	// CustomizationHash differs between chains of one service that overrides have changed.
	CustomizationHash string `json:",omitempty"`
	Default           bool   `json:",omitempty"` // no router, splitter or resolver entry bears on it
	Protocol          string
	ServiceMeta       map[string]string `json:",omitempty"`
	StartNode         string
	Nodes             map[string]*Node
	Targets           map[string]*Target
}

// A Node is a step of a chain. Only the field of its Type is set.
type Node struct {
	Type, Name   string
	Routes       []NodeRoute   `json:",omitempty"`
	Splits       []NodeSplit   `json:",omitempty"`
	Resolver     *NodeResolver `json:",omitempty"`
	LoadBalancer *LoadBalancer `json:",omitempty"`
}

// A NodeRoute is a route and the node that it leads to. The last of a router's matches every request.
type NodeRoute struct {
	Definition Route
	NextNode   string
}

// A NodeSplit is a split and the node that it leads to.
type NodeSplit struct {
	Definition Split
	Weight     float32
	NextNode   string
}

// A NodeResolver names a target, and those to use when that has no healthy instance.
type NodeResolver struct {
	Default        bool     `json:",omitempty"` // the service has no resolver entry
	ConnectTimeout Duration `json:",omitempty"`
	RequestTimeout Duration `json:",omitempty"`
	Target         string
	Failover       *NodeFailover `json:",omitempty"`
}

// A NodeFailover lists targets in order.
type NodeFailover struct{ Targets []string }

// MeshGateway says how another datacenter is reached.
type MeshGateway struct {
	Mode string `json:",omitempty"`
}

// A Target is the instances of one subset of a service in one datacenter.
type Target struct {
	ID, Service                      string
	ServiceSubset                    string `json:",omitempty"`
	Namespace, Partition, Datacenter string
	MeshGateway                      MeshGateway
	Subset                           Subset
	ConnectTimeout                   Duration
	// SNI is the server name by which gateways know the target.
	SNI, Name string
}

const scope = "default"

// ServerName returns the SNI of a target.
func ServerName(r Reference, trustDomain string) string {
	return strings.TrimPrefix(r.ServiceSubset+"."+r.Service, ".") + DatacenterSuffix(r.Datacenter, trustDomain)
}

// DatacenterSuffix is how the server names of a datacenter's targets end.
func DatacenterSuffix(datacenter, trustDomain string) string {
	return fmt.Sprintf(".%s.%s.internal.%s", scope, datacenter, trustDomain)
}
