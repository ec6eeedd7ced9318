package route

import (
	"cmp"
	"net/http"
	"net/url"
	"strings"
)

// An API is the protocol that a router speaks. The zero API is Consul's.
type API uint8

// The APIs.
const (
	Consul API = iota
	Nomad
)

// A dialect is one API's spelling of the headers that both have, in canonical form.
type dialect struct{ token, index, knownLeader, lastContact, filtered string }

var dialects = [...]dialect{
	Consul: {"X-Consul-Token", "X-Consul-Index", "X-Consul-Knownleader", "X-Consul-Lastcontact", FilteredHeader},
	Nomad:  {"X-Nomad-Token", "X-Nomad-Index", "X-Nomad-Knownleader", "X-Nomad-Lastcontact", NomadFilteredHeader},
}

func (r *Request) dialect() *dialect { return &dialects[r.router.config.API] }

// API returns the protocol that the request came in.
func (r *Request) API() API { return r.router.config.API }

// IndexHeader names the header that carries a reply's index.
func (api API) IndexHeader() string { return dialects[api].index }

// DefaultNamespace is the namespace of a request that names none.
const DefaultNamespace = "default"

// Namespace returns the Nomad namespace that the request names, which may be "*".
func (r *Request) Namespace() string { return cmp.Or(r.Query.Get("namespace"), DefaultNamespace) }

// CheckRegion refuses a Nomad region, named in a parameter or body, that this agent cannot reach.
func (r *Request) CheckRegion(name string) error {
	if name != "" && !strings.EqualFold(name, r.router.config.Datacenter) {
		return BadRequest("No path to region %.64q", name)
	}
	return nil
}

// ServeMux refuses to hold both /v1/node/{id}/allocations and /v1/node/pool/{name}.
const poolPrefix = "/v1/node/pool/"

func (router *Router) muxFor(path string) *http.ServeMux {
	if strings.HasPrefix(path, poolPrefix) {
		return router.pools
	}
	return router.mux
}

const (
	jobPrefix     = "/v1/job/"
	maxJobSlashes = 16
)

// longerJobID returns r with one more segment of its path taken for part of the
// job's ID, or nil. The IDs of child jobs hold a slash, which clients do not always escape.
func longerJobID(r *http.Request) *http.Request {
	rest, ok := strings.CutPrefix(r.URL.EscapedPath(), jobPrefix)
	if slashes := strings.Count(rest, "/"); !ok || slashes == 0 || slashes > maxJobSlashes {
		return nil
	}
	longer := r.WithContext(r.Context())
	longer.URL = &url.URL{Path: r.URL.Path, RawPath: jobPrefix + strings.Replace(rest, "/", "%2F", 1), RawQuery: r.URL.RawQuery}
	return longer
}
