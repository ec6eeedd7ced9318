package entry

import (
	"cmp"
	"fmt"
	"math"
	"time"

	"muster/internal/lib/proxyconf"
	"muster/internal/mesh/chain"
	"muster/internal/mesh/match"
	"muster/internal/store"
)

// The kinds that lead from the listeners of API gateways to services.
const (
	HTTPRoute Kind = "http-route"
	TCPRoute  Kind = "tcp-route"
)

type (
	httpRouteDocument struct {
		*Header
		*HTTPRules
		Status *Status
	}
	tcpRouteDocument struct {
		*Header
		*TCPRules
		Status *Status
	}
)

func init() {
	register(kindSpec{
		name:      HTTPRoute,
		level:     store.Level2,
		order:     12,
		initBody:  func(e *Entry) { e.HTTPRoute = new(HTTPRules) },
		document:  documentFunc[httpRouteDocument](func(e *Entry) httpRouteDocument { return httpRouteDocument{&e.Header, e.HTTPRoute, e.status} }),
		normalize: normalizeHTTPRoute,
		status:    routeStatus,
		readNeeds: meshReadNeeds,
		writeNeed: meshWideWriteNeed,
	})
	register(kindSpec{
		name:      TCPRoute,
		level:     store.Level2,
		order:     13,
		initBody:  func(e *Entry) { e.TCPRoute = new(TCPRules) },
		document:  documentFunc[tcpRouteDocument](func(e *Entry) tcpRouteDocument { return tcpRouteDocument{&e.Header, e.TCPRoute, e.status} }),
		normalize: normalizeTCPRoute,
		status:    routeStatus,
		readNeeds: meshReadNeeds,
		writeNeed: meshWideWriteNeed,
	})
}

// TCPRules is the body of a tcp-route entry.
type TCPRules struct {
	Parents  []Reference
	Services []TCPService
}

// A TCPService is where a tcp-route leads.
type TCPService struct {
	Name   string
	Limits *proxyconf.Limits `json:",omitempty"`
}

// HTTPRules is the body of an http-route entry.
type HTTPRules struct {
	Parents   []Reference
	Rules     []HTTPRule
	Hostnames []string
}

// An HTTPRule divides among its services the requests that meet any of its matches.
type HTTPRule struct {
	Filters         Filters
	ResponseFilters ResponseFilters
	Matches         []HTTPMatch
	Services        []HTTPService
}

// An HTTPService gets a share of a rule's requests.
type HTTPService struct {
	Name            string
	Weight          int
	Filters         Filters
	ResponseFilters ResponseFilters
	Limits          *proxyconf.Limits `json:",omitempty"`
}

// Filters change a request, or how it is sent.
type Filters struct {
	Headers       []chain.HeaderChanges
	URLRewrite    *URLRewrite
	RetryFilter   *chain.Retries
	TimeoutFilter *Timeouts
}

// ResponseFilters change a response.
type ResponseFilters struct{ Headers []chain.HeaderChanges }

// A URLRewrite replaces the prefix that a request matched, or else its whole path.
type URLRewrite struct{ Path string }

// Timeouts bound a whole request, and its pauses.
type Timeouts struct{ RequestTimeout, IdleTimeout time.Duration }

// An HTTPMatch holds conditions, all of which a request must meet.
type HTTPMatch struct {
	Headers []Condition
	Method  string
	Path    struct{ Match, Value string }
	Query   []Condition
}

// A Condition is one on a header or a query parameter.
type Condition struct {
	Match, Name, Value string
	Invert             bool `json:",omitempty"`
}

// Conditions returns the match in the form that a router's has.
func (m HTTPMatch) Conditions() *match.HTTP {
	h := new(match.HTTP)
	switch m.Path.Match {
	case "exact":
		h.PathExact = m.Path.Value
	case "regex":
		h.PathRegex = m.Path.Value
	default:
		h.PathPrefix = cmp.Or(m.Path.Value, "/")
	}
	if m.Method != "" {
		h.Methods = []string{m.Method}
	}
	for _, c := range m.Headers {
		h.Header = append(h.Header, c.field())
	}
	for _, c := range m.Query {
		h.QueryParam = append(h.QueryParam, c.field())
	}
	return h
}

func (c Condition) field() match.Field {
	f := match.Field{Name: c.Name, Invert: c.Invert}
	switch c.Match {
	case "present":
		f.Present = true
	case "prefix":
		f.Prefix = c.Value
	case "suffix":
		f.Suffix = c.Value
	case "regex":
		f.Regex = c.Value
	default:
		f.Exact = c.Value
	}
	return f
}

// parents returns the gateways that a route names. An entry of another kind has none.
func (e *Entry) parents() []Reference {
	switch {
	case e.HTTPRoute != nil:
		return e.HTTPRoute.Parents
	case e.TCPRoute != nil:
		return e.TCPRoute.Parents
	}
	return nil
}

// RoutedServices returns the services that an http-route or a tcp-route leads to.
func (e *Entry) RoutedServices() (names []string) {
	if e.TCPRoute != nil {
		for _, s := range e.TCPRoute.Services {
			names = append(names, s.Name)
		}
		return names
	}
	for _, rule := range e.HTTPRoute.Rules {
		for _, s := range rule.Services {
			names = append(names, s.Name)
		}
	}
	return names
}

func normalizeParents(p *parser, e *Entry) {
	p.requireName(e.Name)
	each(p, "Parents", e.parents(), func(r *Reference) { p.requireLink(r, APIGateway) })
}

func normalizeTCPRoute(p *parser, e *Entry) {
	normalizeParents(p, e)
	p.require("Services", len(e.TCPRoute.Services) <= 1, "a tcp-route can have only one service")
	each(p, "Services", e.TCPRoute.Services, func(s *TCPService) {
		p.requireService("Services", s.Name)
		p.requireNoError("Services", s.Limits.Validate())
	})
}

const maxPerRule = 64 // matches, services or header filters

func normalizeHTTPRoute(p *parser, e *Entry) {
	normalizeParents(p, e)
	p.require("Hostnames", len(e.HTTPRoute.Hostnames) <= maxPerRule, "a route may have %d Hostnames", maxPerRule)
	for i := range e.HTTPRoute.Hostnames {
		p.requireHost("Hostnames", &e.HTTPRoute.Hostnames[i], false)
	}
	each(p, "Rules", e.HTTPRoute.Rules, func(rule *HTTPRule) {
		p.require("Rules", max(len(rule.Matches), len(rule.Services)) <= maxPerRule, "a rule may have %d Matches and as many Services", maxPerRule)
		p.checkFilters(rule.Filters, rule.ResponseFilters)
		for i := range rule.Matches {
			rule.Matches[i].normalize(p)
		}
		for _, s := range rule.Services {
			p.requireService("Rules", s.Name)
			p.requireRange("Weight", s.Weight, math.MaxInt32)
			p.requireNoError("Rules", s.Limits.Validate())
			p.checkFilters(s.Filters, s.ResponseFilters)
		}
	})
}

func (m *HTTPMatch) normalize(p *parser) {
	p.requireOneOf("Path.Match", &m.Path.Match, "exact", "prefix", "regex")
	p.require("Path", m.Path.Match == "" || m.Path.Value != "", "a Path with a Match needs a Value")
	for _, conditions := range [][]Condition{m.Headers, m.Query} {
		for i := range conditions {
			p.requireOneOf(fmt.Sprintf("the Match of %.64q", conditions[i].Name), &conditions[i].Match, "exact", "prefix", "suffix", "present", "regex")
		}
	}
	p.requireMatch(m.Conditions().Compile(match.Plain))
}

func (p *parser) checkFilters(request Filters, response ResponseFilters) {
	for _, all := range [][]chain.HeaderChanges{request.Headers, response.Headers} {
		p.require("Rules", len(all) <= maxPerRule, "filters may have %d Headers", maxPerRule)
		for _, changes := range all {
			p.requireNoError("Rules", changes.Validate())
		}
	}
	if request.URLRewrite != nil {
		p.require("Rules", !match.HasDots(request.URLRewrite.Path), "the Path of a URLRewrite cannot have . or .. as a segment")
	}
	if request.RetryFilter != nil {
		p.requireNoError("Rules", request.RetryFilter.Validate())
		p.warnOfRetries(*request.RetryFilter)
	}
}
