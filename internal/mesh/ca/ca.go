package ca

import (
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/hashicorp/go-hclog"

	"muster/internal/acl"
	"muster/internal/api/link"
	"muster/internal/api/route"
	"muster/internal/api/wire"
	"muster/internal/cluster"
	"muster/internal/lib/hcltree"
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
	// Primary returns the way to the primary datacenter, and is nil there. Token is what to ask it with.
	Primary func() (*link.Link, error)
	Token   func() acl.Secret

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
	return WhenEnabled(ca.Enabled, list, forAgent, route.Route{
		Pattern: "GET /v1/connect/ca/configuration", Doc: "Read the CA's settings, without its key",
		Needs: []acl.Need{acl.OperatorRead.Need()}, Handle: readSettings,
	}, route.Route{
		Pattern: "PUT /v1/connect/ca/configuration", Doc: "Replace the CA's settings, and its root if they call for another (`?rotate`)",
		Needs: []acl.Need{acl.OperatorWrite.Need()}, Runs: route.InPrimary, Handle: ca.writeSettings,
	}, route.Route{
		Pattern: "PUT " + signServicePath + "{service}", Doc: "Sign a service's certificate request",
		Needs: []acl.Need{acl.ServiceWrite.Over(acl.AnyCase, "{service}")}, MaxBody: maxRequestBytes, Handle: ca.signService,
	}, route.Route{
		Pattern: "PUT " + signDatacenterPath, Doc: "Sign a secondary datacenter's intermediate certificate",
		Needs: []acl.Need{acl.ACLWrite.Need()}, Runs: route.InPrimary, MaxBody: maxRequestBytes, Handle: ca.signDatacenter,
	}, route.Route{
		Pattern: "PUT " + signAgentPath, Doc: "Sign the sending client agent's certificate request",
		Checks: []acl.Permission{acl.NodeWrite}, MaxBody: maxRequestBytes, Handle: ca.signAgent,
	})
}

// WhenEnabled returns routes as they are, or answering ErrDisabled.
func WhenEnabled(enabled bool, routes ...route.Route) []route.Route {
	for i := 0; !enabled && i < len(routes); i++ {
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

func readSettings(r *route.Request) (any, error) {
	row := storedSettings(r.State)
	return struct {
		Provider string
		Config   settingsReply
		store.Stamp
	}{provider, row.Settings.reply(), row.Stamp}, nil
}

// A Configuration is the body that sets the CA's settings.
type Configuration struct {
	Provider                 string
	Config                   Settings
	ForceWithoutCrossSigning bool
}

// Keys that Consul's own replies hold, and that are safe to ignore: in silence, and with a warning.
var (
	echoedKeys  = []string{"createindex", "modifyindex", "state"}
	ignoredKeys = []string{"config.intermediatecertttl", "config.rotationperiod", "config.csrmaxconcurrent", "config.skipvalidate", "config.clusterid"}
)

// ParseConfiguration reads JSON or HCL, with keys in CamelCase or snake_case.
func ParseConfiguration(text []byte) (c Configuration, warnings []string, err error) {
	tree, err := hcltree.Parse(text)
	if err != nil {
		return c, nil, err
	}
	var unknown error
	err = hcltree.Decoder{Nanoseconds: true, Unknown: func(path string, member hcltree.Field, known []string) {
		switch key := hcltree.Fold(path); {
		case member.Value.IsZero(), slices.Contains(echoedKeys, key), unknown != nil:
		case slices.Contains(ignoredKeys, key):
			warnings = append(warnings, member.Name+" is ignored: Muster's CA has no such setting")
		default:
			unknown = hcltree.Errorf(member.Line, "unknown key %.100q; the nearest known key is %q", member.Name, hcltree.Nearest(member.Name, known))
		}
	}}.Decode(tree, &c)
	switch {
	case err != nil:
		return c, nil, err
	case !strings.EqualFold(c.Provider, provider):
		return c, nil, wire.BadRequest("the Provider %.64q is not supported: Muster has the built-in CA only, whose name is %q", c.Provider, provider)
	case unknown != nil:
		return c, nil, unknown
	}
	return c, warnings, c.Config.Normalize()
}

func (ca *CA) writeSettings(r *route.Request) (any, error) {
	always, err := r.Bool("rotate")
	if err != nil {
		return nil, err
	}
	body, err := r.Document()
	if err != nil {
		return nil, err
	}
	asked, warnings, err := ParseConfiguration(body)
	var c change
	if err == nil {
		c, err = ca.plan(r.State, asked.Config, rotation{always, asked.ForceWithoutCrossSigning}, time.Now())
	}
	if err != nil {
		return nil, wire.BadRequest("Invalid CA configuration: %v", err)
	}
	if c.Root != nil && roots.Len(r.State) >= maxRoots {
		return nil, wire.Conflict("The mesh trusts %d roots already: an old one goes when its last leaf has expired", maxRoots)
	}
	for _, warning := range warnings {
		r.Warn(warning)
	}
	if _, err = configure.Run(r.Context(), r, c); err == nil && c.Root != nil {
		ca.Logger.Info("rotated the mesh's root", "old", c.Against, "new", c.Root.ID, "accessor", r.Caller.Accessor)
	}
	return nil, err
}
