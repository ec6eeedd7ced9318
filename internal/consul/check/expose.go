package check

import (
	"cmp"
	"net"
	"net/url"
	"strconv"
	"strings"

	"muster/internal/consul/catalog"
)

// ExposedPath returns what a proxy must serve for the check, without its ListenerPort. Only a check in plain HTTP or gRPC has that.
func (d *Definition) ExposedPath() (catalog.ExposedPath, bool) {
	path := catalog.ExposedPath{ParsedFromCheck: true}
	var port string
	if target, err := url.Parse(d.HTTP); err == nil && target.Scheme == "http" {
		path.Protocol = "http"
		path.Path = cmp.Or(target.EscapedPath(), "/")
		port = cmp.Or(target.Port(), "80")
	} else if d.GRPC != "" && !d.GRPCUseTLS {
		path.Protocol = "http2"
		path.Path = "/grpc.health.v1.Health/Check"
		address, _, _ := strings.Cut(d.GRPC, "/")
		_, port, _ = net.SplitHostPort(address)
	}
	path.LocalPathPort, _ = strconv.Atoi(port)
	return path, path.LocalPathPort != 0
}

// at returns a check that has an ExposedPath as it is made through a proxy's address, or d if that is "".
func (d *Definition) at(address string) *Definition {
	if address == "" {
		return d
	}
	moved := *d
	if d.GRPC != "" {
		_, service, _ := strings.Cut(d.GRPC, "/")
		moved.GRPC = strings.TrimSuffix(address+"/"+service, "/")
		return &moved
	}
	target, _ := url.Parse(d.HTTP)
	target.Host = address
	moved.HTTP = target.String()
	return &moved
}
