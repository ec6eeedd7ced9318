package proxy

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"muster/internal/lib/proxyconf"
	"muster/internal/mesh/chain"
	"muster/internal/mesh/gateway"
	"muster/internal/mesh/match"
)

// An entrance is a listener of an ingress or API gateway.
type entrance struct {
	protocol       string
	tls            *tls.Config // nil for plain text
	maxHeaderBytes int
	byHost         map[string][]rule // with the rule that wins first
	wildcards      []string          // the hosts with a *, the longest first
}

// A rule is one match of a gateway.Rule.
type rule struct {
	conditions *match.HTTP
	matcher    *match.Matcher
	backends   []backend
}

type backend struct {
	gateway.Backend
	upstream func() *upstream
}

// compare orders rules as Kubernetes' Gateway API does: an exact path, a regular expression, the longest prefix, and then the most other conditions.
func (r rule) compare(other rule) int {
	a, b := r.conditions, other.conditions
	return cmp.Or(
		cmp.Compare(len(b.PathExact), len(a.PathExact)), cmp.Compare(min(len(b.PathRegex), 1), min(len(a.PathRegex), 1)), cmp.Compare(len(b.PathPrefix), len(a.PathPrefix)),
		cmp.Compare(len(b.Methods), len(a.Methods)), cmp.Compare(len(b.Header), len(a.Header)), cmp.Compare(len(b.QueryParam), len(a.QueryParam)),
	)
}

func (b *builder) entrance(l gateway.Listener) (_ *entrance, err error) {
	e := &entrance{protocol: l.Protocol, maxHeaderBytes: cmp.Or(l.MaxHeadersKB<<10, b.maxHeaderBytes), byHost: map[string][]rule{}}
	for _, host := range l.Hosts {
		rules, err := b.rules(host.Rules)
		if err != nil {
			return nil, err
		}
		for _, name := range host.Names {
			e.byHost[name] = append(e.byHost[name], rules...)
		}
		if l.Protocol == chain.TCP {
			e.byHost[""] = rules
		}
	}
	for name, rules := range e.byHost {
		slices.SortStableFunc(rules, rule.compare)
		if strings.Contains(name, "*") {
			e.wildcards = append(e.wildcards, name)
		}
	}
	slices.SortFunc(e.wildcards, func(a, b string) int { return cmp.Or(cmp.Compare(len(b), len(a)), cmp.Compare(a, b)) })
	if l.TLS != nil {
		e.tls, err = b.listenerTLS(l)
	}
	return e, err
}

func (b *builder) rules(written []gateway.Rule) (rules []rule, _ error) {
	for _, w := range written {
		var backends []backend
		for _, to := range w.Backends {
			spec := b.upstreamSpec(destination{name: to.Service}, proxyconf.Upstream{Limits: &to.Limits}, "")
			spec.protocol = "" // the listener's decides
			backends = append(backends, backend{to, b.lazyUpstream(spec)})
		}
		for _, conditions := range w.Matches {
			matcher, err := conditions.Compile(match.Plain)
			if err != nil {
				return nil, err
			}
			rules = append(rules, rule{conditions, matcher, backends})
		}
	}
	return rules, nil
}

// serveEntrance takes a connection from outside the mesh.
func (p *Proxy) serveEntrance(conn net.Conn, port int) {
	allowed, uncount := p.countOutbound()
	defer uncount()
	current := p.plan.Load()
	e := current.entrances[port]
	if e == nil || !allowed {
		return
	}
	secure := e.tls != nil
	if secure {
		ctx, cancel := context.WithTimeout(p.alive, current.handshakeTimeout)
		secured := p.handshake(ctx, conn, e.tls, ingress)
		cancel()
		if secured == nil {
			return
		}
		conn = secured
	}
	if !chain.IsHTTP(e.protocol) {
		if rules := e.byHost[""]; len(rules) > 0 {
			p.carry(conn, rules[0].backends[0].upstream(), ingress)
		}
		return
	}
	p.serveHTTP(&httpConn{Conn: conn, set: &p.public, direction: ingress, source: current.credentials.leaf.service, secure: secure, handle: func(latest *plan, x *exchange) bool {
		e := latest.entrances[port]
		if e == nil || (e.tls != nil) != secure {
			return false
		}
		e.serveRequest(x)
		return true
	}}, e.maxHeaderBytes)
}

// find returns the first rule that matches, of the most specific host that has one. A host with a port comes before the same without.
func (e *entrance) find(r *match.Request) *rule {
	withPort := strings.ToLower(r.Host)
	bare := strings.TrimSuffix((&url.URL{Host: withPort}).Hostname(), ".")
	first := func(host string) *rule {
		rules := e.byHost[host]
		if i := slices.IndexFunc(rules, func(candidate rule) bool { return candidate.matcher.Matches(r) }); i >= 0 {
			return &rules[i]
		}
		return nil
	}
	if found := cmp.Or(first(withPort), first(bare)); found != nil {
		return found
	}
	for _, wildcard := range e.wildcards {
		prefix, suffix, _ := strings.Cut(wildcard, "*")
		if !strings.HasPrefix(bare, prefix) || !strings.HasSuffix(bare, suffix) && !strings.HasSuffix(withPort, suffix) {
			continue
		}
		if found := first(wildcard); found != nil {
			return found
		}
	}
	return nil
}

func (e *entrance) serveRequest(x *exchange) {
	x.noteCaller()
	r := e.find(&x.request)
	if r == nil {
		x.answer(http.StatusNotFound, stepRoute, "The gateway has no route for this host and path.")
		return
	}
	if len(r.backends) == 0 {
		x.fail(stepRoute, errors.New("the route's rule has no service"))
		return
	}
	to := pickWeighted(r.backends, func(b *backend) float64 { return float64(b.Weight) })
	if to.Rewrite != "" && !x.rewrite(r.conditions, to.Rewrite) {
		return
	}
	for i := range to.RequestHeaders {
		x.change(&to.RequestHeaders[i], nil)
	}
	for i := range slices.Backward(to.ResponseHeaders) {
		x.change(nil, &to.ResponseHeaders[i])
	}
	x.requestTimeout = to.RequestTimeout
	x.idleTimeout = to.IdleTimeout
	x.retries = to.Retries
	to.upstream().serveRequest(x)
}

// noteCaller tells the service where a request came from. What earlier proxies have said of that stays in front, for a service that trusts them.
func (x *exchange) noteCaller() {
	header := x.request.Header
	hops := append(header["X-Forwarded-For"], endpoint{address: x.peer}.host())
	x.dropHeader("X-Forwarded-For")
	x.dropHeader("X-Forwarded-Proto")
	x.dropHeader(clientCertHeader)
	header.Set("X-Forwarded-For", strings.Join(hops, ", "))
	header.Set("X-Forwarded-Proto", "http")
	if x.conn.secure {
		header.Set("X-Forwarded-Proto", "https")
	}
}
