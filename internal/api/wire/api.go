// Package wire holds what both ends of an HTTP request agree on: errors and their statuses,
// header names, how parameters and bodies are read, and where Consul's API and Nomad's differ.
// It serves nothing and sends nothing, so store commands and the CLI may use it too.
package wire

import "muster/internal/acl"

// An API is one of the two protocols. The zero API is Consul's.
type API uint8

// The APIs.
const (
	Consul API = iota
	Nomad
)

// Name returns "Consul" or "Nomad".
func (api API) Name() string { return [...]string{Consul: "Consul", Nomad: "Nomad"}[api] }

// A Dialect is all that differs between the two APIs outside their routes.
type Dialect struct {
	// These headers are spelt in canonical form, so that they can index an http.Header.
	TokenHeader, IndexHeader, KnownLeaderHeader, LastContactHeader string
	// FilteredHeader is set in a reply from which ACLs may have removed rows.
	FilteredHeader string
	// TokenParameter is the query parameter that may carry the token, if there is one.
	TokenParameter string
	// ClusterPortName tells a server which API a forwarded request belongs to. It is empty for Consul's.
	ClusterPortName string

	// HasDefaultToken says that a request without a token runs as the one in its agent's default slot.
	HasDefaultToken bool
	// HasNamespaces says that ?namespace selects one. Otherwise any namespace, partition or peer is refused.
	HasNamespaces bool
	// Federates says that ?dc sends a request to another datacenter. Otherwise ?region must name this one.
	Federates bool
	// PostIsPut says that the two methods mean the same.
	PostIsPut bool
	// WritesHaveIndex says that the reply to a write carries IndexHeader too.
	WritesHaveIndex bool

	// SlashedIDPrefix begins the paths whose next wildcard may hold unescaped slashes.
	// The IDs of child jobs have one, and clients do not always escape it.
	SlashedIDPrefix string
	// NewlineInNames allows that one control character in a path. A job's ID may hold it.
	NewlineInNames bool
	// EmptyMeansOn says that "?name=" turns a switch on. Otherwise it is off, since an unset shell variable leaves it.
	EmptyMeansOn bool
	// Switches are the parameters that any empty value turns on, and that handlers
	// and patterns test by their presence. One that is given as false is taken out of the query.
	Switches []string
	// Aliases maps a parameter's other spelling to its usual one.
	Aliases map[string]string
	// CachedParameters are all that the routes with ?cached read. A request with any
	// other, such as a counter that defeats caches, is not answered from the cache.
	CachedParameters []string

	// UnknownToken, if set, replaces "ACL not found" in the 403 for a secret that belongs to no token. Clients match its first line.
	UnknownToken string
	// DecisionReader describes a token that may read any decision.
	DecisionReader string
	// managementOnly is the resource that no rule grants, if there is one.
	managementOnly acl.Resource
}

var dialects = [...]Dialect{
	Consul: {
		TokenHeader:       "X-Consul-Token",
		IndexHeader:       "X-Consul-Index",
		KnownLeaderHeader: "X-Consul-Knownleader",
		LastContactHeader: "X-Consul-Lastcontact",
		FilteredHeader:    FilteredHeader,
		TokenParameter:    "token",
		HasDefaultToken:   true,
		Federates:         true,
		EmptyMeansOn:      true,
		Switches:          []string{"recurse", "keys", "raw", "stale", "consistent", "cached", "merge-central-config", "pretty", "redact", "local"},
		Aliases:           map[string]string{"datacenter": "dc"},
		CachedParameters: []string{
			"cached", "stale", "index", "wait", "token", "dc", "ns", "partition", "pretty",
			"by", "connect", "filter", "limit", "merge-central-config", "name", "near", "node-meta", "passing", "pem", "tag",
		},
		DecisionReader: "a token with acl:read",
	},
	Nomad: {
		TokenHeader:       "X-Nomad-Token",
		IndexHeader:       "X-Nomad-Index",
		KnownLeaderHeader: "X-Nomad-Knownleader",
		LastContactHeader: "X-Nomad-Lastcontact",
		FilteredHeader:    NomadFilteredHeader,
		ClusterPortName:   "nomad",
		HasNamespaces:     true,
		PostIsPut:         true,
		WritesHaveIndex:   true,
		SlashedIDPrefix:   "/v1/job/",
		NewlineInNames:    true,
		Switches:          []string{"lock-acquire", "lock-renew", "lock-release", "stale", "consistent", "pretty", "redact", "local"},
		UnknownToken:      "Permission denied\nbecause: the token is unknown or has expired",
		DecisionReader:    "a management token",
		managementOnly:    acl.ACL,
	},
}

// Dialect returns the API's dialect, which the caller must not change.
func (api API) Dialect() *Dialect { return &dialects[api] }

// IndexHeader names the header that carries a reply's index.
func (api API) IndexHeader() string { return dialects[api].IndexHeader }

// ManagementOnly reports whether no rule of the API grants permission, and if so how to explain its lack.
func (api API) ManagementOnly(permission acl.Permission) (because, fix string, only bool) {
	resource := dialects[api].managementOnly
	only = resource != "" && permission.Resource() == resource
	return "only a management token may do that, whatever the policies say", "use a management token", only
}
