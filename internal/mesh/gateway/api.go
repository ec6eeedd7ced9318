package gateway

import (
	"cmp"
	"slices"

	"muster/internal/lib/proxyconf"
	"muster/internal/mesh/entry"
)

// apiConfig returns the config of an API gateway. Listeners that share a port become one.
func apiConfig(v *entry.View, e *entry.Entry) (c Config) {
	g := e.APIGateway
	for _, written := range g.Listeners {
		certificates, err := v.CertificatesOf(written)
		if err != nil {
			c.Faults = append(c.Faults, err.Error())
			continue
		}
		i := slices.IndexFunc(c.Listeners, func(l Listener) bool { return l.Port == written.Port })
		if i < 0 {
			i = len(c.Listeners)
			c.Listeners = append(c.Listeners, Listener{Port: written.Port, Protocol: written.Protocol})
		}
		l := &c.Listeners[i]
		l.MaxHeadersKB = max(l.MaxHeadersKB, written.MaxRequestHeadersKB)
		for _, certificate := range certificates {
			l.TLS = cmp.Or(l.TLS, &TLS{TLSVersions: g.VersionsOf(written)})
			l.TLS.add(certificate)
		}
		for n, route := range v.BoundRoutes(e.Name, written) {
			if route.HTTPRoute != nil {
				l.Hosts = append(l.Hosts, Host{route.HTTPRoute.HostsOn(written), httpRules(route.HTTPRoute, g.Defaults)})
			} else if n == 0 {
				s := route.TCPRoute.Services[0]
				l.Hosts = append(l.Hosts, only(Backend{Service: s.Name, Limits: proxyconf.MergeLimits(s.Limits, g.Defaults)}))
			}
		}
	}
	return c
}

func (t *TLS) add(certificate *entry.Entry) {
	if certificate.KeyFiles != nil {
		t.Files = append(t.Files, *certificate.KeyFiles)
	} else {
		t.Pairs = append(t.Pairs, KeyPair{certificate.KeyPair.Certificate, certificate.KeyPair.PrivateKey.Reveal()})
	}
}

func httpRules(route *entry.HTTPRules, defaults *proxyconf.Limits) (rules []Rule) {
	for _, written := range route.Rules {
		var rule Rule
		for _, m := range written.Matches {
			rule.Matches = append(rule.Matches, m.Conditions())
		}
		if rule.Matches == nil {
			rule.Matches = everyRequest
		}
		weighted := slices.ContainsFunc(written.Services, func(s entry.HTTPService) bool { return s.Weight > 0 })
		for _, s := range written.Services {
			b := httpBackend(written, s)
			b.Limits = proxyconf.MergeLimits(s.Limits, defaults)
			if !weighted {
				b.Weight = 1
			}
			rule.Backends = append(rule.Backends, b)
		}
		rules = append(rules, rule)
	}
	return rules
}

// httpBackend merges a service's filters with its rule's. The service's own come later, and so win.
func httpBackend(rule entry.HTTPRule, s entry.HTTPService) Backend {
	timeouts := cmp.Or(s.Filters.TimeoutFilter, rule.Filters.TimeoutFilter, new(entry.Timeouts))
	return Backend{
		Service: s.Name, Weight: s.Weight, Rewrite: cmp.Or(s.Filters.URLRewrite, rule.Filters.URLRewrite, new(entry.URLRewrite)).Path,
		Retries: cmp.Or(s.Filters.RetryFilter, rule.Filters.RetryFilter), RequestTimeout: timeouts.RequestTimeout, IdleTimeout: timeouts.IdleTimeout,
		RequestHeaders:  slices.Concat(rule.Filters.Headers, s.Filters.Headers),
		ResponseHeaders: slices.Concat(rule.ResponseFilters.Headers, s.ResponseFilters.Headers),
	}
}
