package route

import (
	"cmp"
	"strings"

	"muster/internal/store"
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

// checkScope refuses parameters and headers that would send the request somewhere that Muster lacks.
func (r *Request) checkScope() error {
	if r.API() == Nomad {
		return r.checkNomadScope()
	}
	for _, name := range [...]string{"ns", "partition", "peer", "sameness-group"} {
		if err := checkConsulScope("query parameter", name, r.Query.Get(name)); err != nil {
			return err
		}
	}
	for _, name := range [...]string{"X-Consul-Namespace", "X-Consul-Partition"} {
		for _, value := range r.Header[name] {
			if err := checkConsulScope("header", name, value); err != nil {
				return err
			}
		}
	}
	if r.route.Local && !r.route.roams() {
		return nil
	}
	if err := r.CheckDatacenter(r.Query.Get("dc")); err != nil || !r.route.Global || r.router.config.Server == nil {
		return err
	}
	return r.CheckPrimary()
}

// checkConsulScope refuses any namespace or partition but the default one, and any peer or sameness group.
func checkConsulScope(what, name, value string) error {
	if value == "" {
		return nil
	}
	lower := strings.ToLower(name)
	if value == "default" && !strings.HasPrefix(lower, "peer") && !strings.HasPrefix(lower, "sameness") {
		return nil
	}
	return BadRequest("Invalid %s %.64q: Muster's Consul API has no namespaces, partitions or peers", what, name)
}

func (r *Request) checkNomadScope() error {
	if strings.Contains(r.Namespace(), store.Separator) {
		return BadRequest("Invalid namespace: it holds a control character")
	}
	for _, name := range r.Header["X-Nomad-Namespace"] {
		if err := r.CheckNamespace("the header X-Nomad-Namespace", name); err != nil {
			return err
		}
	}
	if r.route.Local {
		return nil
	}
	return r.CheckRegion(r.Query.Get("region"))
}

// CheckNamespace refuses a Nomad namespace, named in a header or body, that is not the request's.
func (r *Request) CheckNamespace(where, name string) error {
	if name != "" && name != r.Namespace() {
		return BadRequest("The request is for namespace %.128q, but %s names %.128q: give it as ?namespace", r.Namespace(), where, name)
	}
	return nil
}
