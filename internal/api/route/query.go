package route

import (
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
)

// flags are the parameters that clients turn on with any empty value, and that handlers
// and patterns test by their presence. One that is given as false is taken out of the query.
var flags = [...][]string{
	Consul: {"recurse", "keys", "raw", "stale", "consistent", "cached", "merge-central-config", "pretty", "redact", "local"},
	Nomad:  {"lock-acquire", "lock-renew", "lock-release", "stale", "consistent", "pretty", "redact", "local"},
}

func (api API) parseQuery(raw string) (url.Values, error) {
	if raw == "" {
		return nil, nil
	}
	query, err := url.ParseQuery(raw)
	if err != nil {
		return nil, BadRequest("Invalid query string: %v", err)
	}
	for name, values := range query {
		// checkQuery refuses one whose values differ.
		if values[0] == "" || differ(values) || !slices.Contains(flags[api], name) {
			continue
		}
		if on, err := parseBool(name, values[0]); err != nil {
			return nil, err
		} else if !on {
			delete(query, name)
		}
	}
	if api == Consul && query.Has("datacenter") { // another spelling of ?dc
		query["dc"] = append(query["dc"], query["datacenter"]...)
		delete(query, "datacenter")
	}
	return query, nil
}

func differ(values []string) bool {
	return slices.ContainsFunc(values, func(value string) bool { return value != values[0] })
}

// checkQuery refuses parameters that could be read in two ways, or that seem to narrow a delete and would not.
func (r *Request) checkQuery() error {
	for name, values := range r.Query {
		if differ(values) && !slices.Contains(r.route.Repeats, name) {
			return BadRequest("Invalid query string: %.64q is given more than once, with different values", name)
		}
	}
	if r.Method == http.MethodDelete {
		return r.RefuseParameters("prefix", "filter")
	}
	return nil
}

// RefuseParameters returns an error if the request has one of the parameters, which its route would ignore.
func (r *Request) RefuseParameters(names ...string) error {
	if i := slices.IndexFunc(names, r.Query.Has); i >= 0 {
		return BadRequest("Invalid query parameter %q: %s %s does not take it", names[i], r.Method, r.route.path)
	}
	return nil
}

// Uint returns a numeric parameter, or 0 if it is absent.
func (r *Request) Uint(name string) (uint64, error) {
	if !r.Query.Has(name) {
		return 0, nil
	}
	n, err := strconv.ParseUint(r.Query.Get(name), 10, 64)
	if err != nil {
		return 0, BadRequest("Invalid value for ?%s: %.64q is not a whole number of 0 or more", name, r.Query.Get(name))
	}
	return n, nil
}

// Bool returns a switch that is off when absent and on when given bare. Consul's clients
// turn one on with "?name=" too. On the Nomad API that is off, since an unset
// variable leaves it, and a DELETE takes nothing but a true value.
func (r *Request) Bool(name string) (bool, error) {
	switch text := r.Query.Get(name); {
	case text != "":
		return parseBool(name, text)
	case !r.Query.Has(name):
		return false, nil
	case r.API() == Consul, r.Method != http.MethodDelete && r.isBare(name):
		return true, nil
	}
	r.Warn(fmt.Sprintf("?%s has no value, so it is off: write ?%[1]s=true to turn it on", name))
	return false, nil
}

// Flag returns a switch that any empty value turns on, for a parameter that other routes use otherwise.
func (r *Request) Flag(name string) (bool, error) {
	if text := r.Query.Get(name); text != "" {
		return parseBool(name, text)
	}
	return r.Query.Has(name), nil
}

func parseBool(name, text string) (bool, error) {
	on, err := strconv.ParseBool(text)
	if err != nil {
		return false, BadRequest("Invalid value for ?%s: %.64q is neither true nor false", name, text)
	}
	return on, nil
}

// isBare reports whether the parameter came with no equals sign.
func (r *Request) isBare(name string) bool {
	return slices.Contains(strings.Split(r.URL.RawQuery, "&"), name)
}

// encodeQuery is query.Encode, except that on the Nomad API what came bare stays so.
func (r *Request) encodeQuery(query url.Values) string {
	if r.API() == Consul {
		return query.Encode()
	}
	valued, bare := maps.Clone(query), ""
	for pair := range strings.SplitSeq(r.URL.RawQuery, "&") {
		if valued.Has(pair) && valued.Get(pair) == "" && pair == url.QueryEscape(pair) {
			bare += "&" + pair
			delete(valued, pair)
		}
	}
	return strings.TrimPrefix(valued.Encode()+bare, "&")
}
