package wire

import (
	"cmp"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
)

// Params are the query parameters of one request.
type Params struct {
	// Query is nil if there are none. It lacks the dialect's Switches that were given as false.
	Query url.Values

	api API
	raw string
}

// ParseParams reads a query string as the API does.
func ParseParams(api API, raw string) (Params, error) {
	if raw == "" {
		return Params{api: api}, nil
	}
	query, err := url.ParseQuery(raw)
	if err != nil {
		return Params{}, BadRequest("Invalid query string: %v", err)
	}
	dialect := api.Dialect()
	for name, values := range query {
		// CheckRepeats refuses a switch whose values differ.
		if values[0] == "" || differ(values) || !slices.Contains(dialect.Switches, name) {
			continue
		}
		on, err := parseBool(name, values[0])
		if err != nil {
			return Params{}, err
		}
		if !on {
			delete(query, name)
		}
	}
	for alias, name := range dialect.Aliases {
		if query.Has(alias) {
			query[name] = append(query[name], query[alias]...)
			delete(query, alias)
		}
	}
	return Params{Query: query, api: api, raw: raw}, nil
}

func differ(values []string) bool {
	return slices.ContainsFunc(values, func(value string) bool { return value != values[0] })
}

// API returns the protocol that the request came in.
func (p *Params) API() API { return p.api }

// CheckRepeats refuses a parameter that has different values, unless it is one of those allowed to.
func (p *Params) CheckRepeats(allowed []string) error {
	for name, values := range p.Query {
		if differ(values) && !slices.Contains(allowed, name) {
			return BadRequest("Invalid query string: %.64q is given more than once, with different values", name)
		}
	}
	return nil
}

// Uint returns a numeric parameter, or 0 if it is absent.
func (p *Params) Uint(name string) (uint64, error) {
	if !p.Query.Has(name) {
		return 0, nil
	}
	n, err := strconv.ParseUint(p.Query.Get(name), 10, 64)
	if err != nil {
		return 0, BadRequest("Invalid value for ?%s: %.64q is not a whole number of 0 or more", name, p.Query.Get(name))
	}
	return n, nil
}

// Index returns the ?index that a blocking query waits to be passed, or 0.
func (p *Params) Index() (uint64, error) {
	if p.Query.Get("index") == "" {
		return 0, nil
	}
	return p.Uint("index")
}

// Switch reads a parameter that is off when absent and on when given bare. Without EmptyMeansOn,
// "?name=" is off, and a DELETE takes nothing but a true value. Then ignored says that the caller should be warned.
func (p *Params) Switch(method, name string) (on, ignored bool, err error) {
	text := p.Query.Get(name)
	switch {
	case text != "":
		on, err = parseBool(name, text)
		return on, false, err
	case !p.Query.Has(name):
		return false, false, nil
	case p.api.Dialect().EmptyMeansOn, method != http.MethodDelete && p.isBare(name):
		return true, false, nil
	}
	return false, true, nil
}

// Flag returns a switch that any empty value turns on, for a parameter that other routes use otherwise.
func (p *Params) Flag(name string) (bool, error) {
	if text := p.Query.Get(name); text != "" {
		return parseBool(name, text)
	}
	return p.Query.Has(name), nil
}

func parseBool(name, text string) (bool, error) {
	on, err := strconv.ParseBool(text)
	if err != nil {
		return false, BadRequest("Invalid value for ?%s: %.64q is neither true nor false", name, text)
	}
	return on, nil
}

// isBare reports whether the parameter came with no equals sign.
func (p *Params) isBare(name string) bool {
	return slices.Contains(strings.Split(p.raw, "&"), name)
}

// EncodeQuery returns the query string without the named parameters.
// Where "?name" and "?name=" differ, a parameter that came bare stays so.
func (p *Params) EncodeQuery(without ...string) string {
	query := maps.Clone(p.Query)
	for _, name := range without {
		delete(query, name)
	}
	if p.api.Dialect().EmptyMeansOn {
		return query.Encode()
	}
	var bare string
	for pair := range strings.SplitSeq(p.raw, "&") {
		if query.Has(pair) && query.Get(pair) == "" && pair == url.QueryEscape(pair) {
			bare += "&" + pair
			delete(query, pair)
		}
	}
	return strings.TrimPrefix(query.Encode()+bare, "&")
}

// DefaultNamespace is the namespace of a request that names none.
const DefaultNamespace = "default"

// Namespace returns the Nomad namespace that the request names, which may be "*".
func (p *Params) Namespace() string { return cmp.Or(p.Query.Get("namespace"), DefaultNamespace) }
