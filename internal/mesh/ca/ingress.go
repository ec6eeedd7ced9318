package ca

import (
	"net"
	"strings"

	"muster/internal/api/route"
	"muster/internal/api/wire"
)

// SignIngressPath is where an ingress gateway, whose name follows, gets the certificate that it shows to callers outside the mesh.
const SignIngressPath = "/v1/muster/ca/sign/ingress/"

// hostNames are what a certificate names beside its URI.
type hostNames struct {
	dns []string
	ips []net.IP
}

// signIngress takes the host names from the gateway's config entry, and none from the request.
func (ca *CA) signIngress(r *route.Request) (any, error) {
	name := r.PathValue("service")
	if err := CheckServiceName(name); err != nil {
		return nil, err
	}
	hosts := ca.IngressHosts(r.State, name, ca.Datacenter)
	if len(hosts) == 0 {
		return nil, wire.NotFound("There is no ingress-gateway entry named %q that has TLS enabled", name)
	}
	var names hostNames
	for _, host := range hosts {
		for _, datacenter := range r.Datacenters() {
			if passesForServer(host, datacenter) { // under auto_encrypt, agents trust this CA
				return nil, wire.BadRequest("The ingress-gateway entry %q has the host %q, which would pass for a server's name", name, host)
			}
		}
		if ip := net.ParseIP(host); ip != nil {
			names.ips = append(names.ips, ip)
		} else {
			names.dns = append(names.dns, host)
		}
	}
	return ca.sign(r, Identity{Service: name}, names)
}

// passesForServer takes a host name in lower case.
func passesForServer(host, datacenter string) bool {
	return strings.HasPrefix(host, "server."+datacenter+".") || strings.HasPrefix(host, "*."+datacenter+".")
}
