package ca

import (
	"net/http"

	"github.com/hashicorp/go-hclog"

	"muster/internal/acl"
	"muster/internal/api/link"
	"muster/internal/api/route"
	"muster/internal/api/wire"
	"muster/internal/cluster"
	"muster/internal/store"
)

const (
	rootsPath = "/v1/connect/ca/roots"
	provider  = "consul" // Consul's name for the built-in CA
)

// Refusals of an agent whose mesh is off, or has no CA.
var (
	ErrDisabled = wire.BadRequest("Connect must be enabled in order to use this endpoint")
	errNoCA     = wire.Errorf(http.StatusInternalServerError, "The mesh has no CA: the leader's log says why")
)

// A CA is the servers' side of the certificate authority.
type CA struct {
	Server      *cluster.Server
	Enabled     bool
	Datacenter  string
	ClusterID   string   // names the trust domain of a new CA; random if empty
	Initial     Settings // of a new CA; normalized
	SignsAgents bool     // auto_encrypt.allow_tls
	Logger      hclog.Logger
	// Primary returns the link to the primary datacenter, and is nil in the primary. Token returns the token for calls on that link.
	Primary func() (*link.Link, error)
	Token   func() acl.Secret
	// IngressHosts returns the host names for the certificate of an ingress gateway.
	IngressHosts func(s *store.Snapshot, gateway, datacenter string) []string

	limiter signingLimiter
}

// Routes returns the CA's routes.
func (ca *CA) Routes() []route.Route {
	list := route.Route{
		Pattern: "GET " + rootsPath, Doc: "List the mesh's root certificates (`?pem`)",
		Public: "certificates are public, and a proxy needs them before it has an identity",
		Watch:  route.Watching(roots.Topic()), Shared: true, Cache: route.CacheRefreshed, Handle: listRoots,
	}
	forAgent := list
	forAgent.Pattern = "GET /v1/agent/connect/ca/roots"
	forAgent.Cache = route.CacheAlways
	routes := WhenEnabled(ca.Enabled, list, forAgent, route.Route{
		Pattern: "GET /v1/connect/ca/configuration", Doc: "Read the CA's settings, without its key",
		Needs: []acl.Need{acl.OperatorRead.Need()}, Handle: readSettings,
	}, route.Route{
		Pattern: "PUT /v1/connect/ca/configuration", Doc: "Replace the CA's settings, and its root if they call for another (`?rotate`)",
		Needs: []acl.Need{acl.OperatorWrite.Need()}, Runs: route.InPrimary, Handle: ca.writeSettings,
	}, route.Route{
		Pattern: "PUT " + signServicePath + "{service}", Doc: "Sign a service's certificate request",
		Needs: []acl.Need{acl.ServiceWrite.Over(acl.AnyCase, "{service}")}, MaxBody: maxRequestBytes, Handle: ca.signService,
	}, route.Route{
		Pattern: "PUT " + SignIngressPath + "{service}", Doc: "Sign an ingress gateway's certificate request, for the hosts in its config entry",
		Needs: []acl.Need{acl.ServiceWrite.Over(acl.AnyCase, "{service}")}, MaxBody: maxRequestBytes, Handle: ca.signIngress,
	}, route.Route{
		Pattern: "PUT " + signDatacenterPath, Doc: "Sign a secondary datacenter's intermediate certificate",
		Needs: []acl.Need{acl.ACLWrite.Need()}, Runs: route.InPrimary, MaxBody: maxRequestBytes, Handle: ca.signDatacenter,
	}, route.Route{
		Pattern: "PUT " + signAgentPath, Doc: "Sign the sending client agent's certificate request",
		Checks: []acl.Permission{acl.NodeWrite}, MaxBody: maxRequestBytes, Handle: ca.signAgent,
	})
	return append(routes, ca.statusRoute())
}

// WhenEnabled returns the routes unchanged if the mesh is enabled. Otherwise it makes each answer ErrDisabled.
func WhenEnabled(enabled bool, routes ...route.Route) []route.Route {
	if enabled {
		return routes
	}
	for i := range routes {
		routes[i].Handle = func(*route.Request) (any, error) { return nil, ErrDisabled }
	}
	return routes
}

// A RootList is the roots as the API gives them.
type RootList struct {
	ActiveRootID, TrustDomain string
	Roots                     []*Root
}

func listRoots(r *route.Request) (any, error) {
	asPEM, err := r.Bool("pem")
	active := activeRoot(r.State)
	if active == nil {
		return nil, errNoCA
	}
	list := RootList{active.ID, trustDomain(active.ExternalTrustDomain), newestFirst(r.State)}
	if !asPEM {
		return list, err
	}
	var bundle []byte
	for _, root := range list.Roots {
		bundle = append(bundle, root.RootCert...)
	}
	return route.Reply{ContentType: "application/pem-certificate-chain", Body: bundle}, err
}
